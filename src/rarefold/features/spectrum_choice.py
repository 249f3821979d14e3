"""Letting held-out rows decide whether whole numbers are counts or a continuous spectrum."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.numerics import Array
from rarefold.features.folds import CrossFit
from rarefold.features.spectrum import ContinuousFeatures, CountsFeatures

# The model of counts is kept unless the other has at most this fraction of its misranked pairs, and
# this much more AUC. It alone knows a source at another strength, and the other's scores are a
# little too good, since it has chosen its views on the same rows.
ERROR_RATIO = 0.85
MIN_AUC_GAIN = 0.01
# The continuous model is tried on this many rows, since its time is cubic in them.
TRIAL_ROWS = 300


class EitherFeatures:
    """The features of whichever model of spectra separates the held-out rows better.

    A camera's counts have Poisson noise, as a gamma detector's do, but on a baseline that differs
    from sample to sample. The choice is made again in every fold, so no figure profits from it.
    """

    def __init__(self, counts: CountsFeatures, continuous: ContinuousFeatures) -> None:
        self.chosen: CountsFeatures | ContinuousFeatures = counts
        self.alternative: ContinuousFeatures | None = continuous

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        """Choose the model by its out-of-fold scores, and return its features."""
        assert self.alternative is not None
        continuous = copy(self.alternative)
        self.alternative = None
        self.chosen = copy(self.chosen)
        features = self.chosen.fit_transform(X, cross_fit)
        error = _misranked(self.chosen, features, cross_fit)
        error_to_beat = min(ERROR_RATIO * error, error - MIN_AUC_GAIN)
        if error_to_beat <= 0:
            return features
        trial = continuous.fit_transform(X, cross_fit, TRIAL_ROWS)
        if _misranked(continuous, trial, cross_fit) >= error_to_beat:
            return features
        self.chosen = continuous
        return continuous.fit_transform(X, cross_fit) if len(cross_fit.real) > TRIAL_ROWS else trial

    def transform(self, X: pd.DataFrame) -> Array:
        return self.chosen.transform(X)

    def owners(self) -> list[Any]:
        return self.chosen.owners()

    def columns(self) -> list[Any]:
        return self.chosen.columns()

    kind = property(lambda self: self.chosen.kind)
    width = property(lambda self: self.chosen.width)
    score_shares = property(lambda self: self.chosen.score_shares)
    n_scores = property(lambda self: self.chosen.n_scores)

    def __str__(self) -> str:
        return f"{self.chosen}. Its whole numbers allowed either model, and held-out rows decided"


def _misranked(model: Any, features: Array, cross_fit: CrossFit) -> float:
    """Return 1 minus the AUC with which a model's scores tell the real rare rows from the rest."""
    is_rare = cross_fit.targets[cross_fit.real].any(axis=1)
    scores = features[cross_fit.real, -model.n_scores :]
    if scores.shape[1] > 1:
        scores = np.delete(scores, cross_fit.majority, axis=1)
    return 1 - float(roc_auc_score(is_rare, scores.max(axis=1)))
