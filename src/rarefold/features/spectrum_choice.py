"""Letting held-out rows decide whether whole numbers are counts or a continuous spectrum."""

from copy import copy
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.numerics import Array, as_floats, evenly
from rarefold.features.folds import FeatureFolds
from rarefold.features.spectrum import ContinuousFeatures, CountsFeatures

# The likelier model is kept unless the other has at most this fraction of its misranked pairs, and
# this much more AUC. With few rare rows a smaller lead is chance, and the folds would disagree.
ERROR_RATIO = 0.7
MIN_AUC_GAIN = 0.02
# A background is steady if a typical row's chi-square for each channel, against the mean's shape,
# is under this. Gamma backgrounds have 1 to 2, and fluorescence gives tens or more.
STEADY_CHI_SQUARE = 4.0
# A gamma spectrum dies away: a tenth of its channels have under this fraction of its high counts.
TAIL_FRACTION = 0.03
# The continuous model is tried on this many rows, since its time is cubic in them.
TRIAL_ROWS = 300


class EitherFeatures:
    """The features of whichever model of spectra separates the held-out rows better.

    A camera's counts have Poisson noise, as a gamma detector's do. A steady background that dies
    away along the axis is a detector's. With one of those signs counts are likelier, and with
    neither a continuous spectrum is. Every fold makes its own choice, so no figure profits.
    """

    def __init__(self, counts: CountsFeatures, continuous: ContinuousFeatures) -> None:
        self.chosen: CountsFeatures | ContinuousFeatures = counts
        self.alternative: ContinuousFeatures | None = continuous

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Choose the model by its out-of-fold scores, and return its features."""
        assert self.alternative is not None
        counts = copy(self.chosen)
        continuous = copy(self.alternative)
        self.alternative = None
        majority = folds.real[~folds.targets[folds.real].any(axis=1)]
        majority = majority[evenly(len(majority), TRIAL_ROWS)] if len(majority) else folds.real
        n_signs = _signs_of_counts(as_floats(X.iloc[majority][counts.channels]))

        def tried(model: Any) -> Array:
            limit = {"most_rows": TRIAL_ROWS} if model is continuous else {}
            return model.fit_transform(X, folds, **limit)

        self.chosen, rival = (counts, continuous) if n_signs else (continuous, counts)
        features = tried(self.chosen)
        error = _misranked(self.chosen, features, folds)
        error_to_beat = min(ERROR_RATIO * error, error - MIN_AUC_GAIN)
        if n_signs < 2 and error_to_beat > 0:
            rival_features = tried(rival)
            if _misranked(rival, rival_features, folds) < error_to_beat:
                self.chosen = rival
                features = rival_features
        if self.chosen is continuous and len(folds.real) > TRIAL_ROWS:
            return continuous.fit_transform(X, folds)
        return features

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
        return str(self.chosen)


def _signs_of_counts(background: Array) -> int:
    """Return how many of two signs these spectra have: they are steady, and they die away."""
    background = np.maximum(background, 0)
    mean = background.mean(axis=0)
    expected = np.outer(background.sum(axis=1), mean / (mean.sum() + 1e-12))
    chi_square = np.median(((background - expected) ** 2 / (expected + 1)).mean(axis=1))
    low, high = np.quantile(mean, [0.1, 0.95])
    return int(chi_square < STEADY_CHI_SQUARE) + int(low < TAIL_FRACTION * high)


def _misranked(model: Any, features: Array, folds: FeatureFolds) -> float:
    """Return 1 minus the AUC with which a model's scores tell the real rare rows from the rest."""
    is_rare = folds.targets[folds.real].any(axis=1)
    scores = features[folds.real, -model.n_scores :]
    if scores.shape[1] > 1:
        scores = np.delete(scores, folds.majority, axis=1)
    return 1 - float(roc_auc_score(is_rare, scores.max(axis=1)))
