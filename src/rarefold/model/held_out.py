"""Out-of-fold scores: each real training row is scored by steps that were fitted without it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from rarefold._core.cross_fit import cross_fit
from rarefold._core.errors import muted
from rarefold._core.numerics import Array
from rarefold.classify.stacking import fit_shares, weighted_sum
from rarefold.model.steps import Steps
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows


@dataclass
class HeldOut:
    """The out-of-fold scores of training rows.

    Attributes
    ----------
    positions : ndarray
        The position among the training rows of each row that was scored.
    scores : ndarray
        Their uncalibrated scores, in the same order.
    shares : ndarray, optional
        For a blend, the members' weights as fitted on all of these rows.
    had_comparisons : bool
        Whether at least half of the folds' models had ratios or differences among their features.
    """

    positions: Array
    scores: Array
    shares: Array | None = None
    had_comparisons: bool = True


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Rarefold's warnings and convergence warnings.

    This is for the fits in folds, since the final fit gives the same warnings once.
    """
    with warnings.catch_warnings(), muted():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def fit_quietly(steps: Steps, rows: TrainingRows) -> Steps:
    """Return a fitted copy of the steps, with warnings silenced."""
    with quietly():
        return steps.fit(rows)


def score_held_out(
    steps: Steps, rows: TrainingRows, folds: list[Fold], kept: list[Steps] | None = None
) -> HeldOut:
    """Cross-validate the unfitted steps, and return the out-of-fold scores.

    If `kept` is a list, each fold's fitted steps are appended to it.
    """

    compared: list[bool] = []

    def fit(train: TrainingRows) -> Steps:
        fitted = fit_quietly(steps, train)
        compared.append(bool(fitted.encoder.comparisons))
        if kept is not None:
            kept.append(fitted)
        return fitted

    scored = cross_fit(
        fit, score_by_member, rows.in_folds(folds), n_folds=len(folds), title="Cross-validating"
    )
    scores = [fold.scores for fold in scored]
    held_out = combine_folds(scores, [test for _, test in folds], rows, scored[-1].default_weights)
    return replace(held_out, had_comparisons=2 * sum(compared) >= len(compared))


class FoldScores(NamedTuple):
    """One fold's test scores. A blend's are by member, and come with the members' weights."""

    scores: Array
    default_weights: Array | None


def score_by_member(fitted: Steps, test: pd.DataFrame) -> FoldScores:
    """Return a fitted pipeline's uncalibrated prediction scores for one fold's test rows.

    If the classifier is a blend (a weighted ensemble), each member's scores are returned
    separately, with the members' default weights, so that better weights can be fitted afterwards.
    For any other classifier the weights are None.
    """
    return FoldScores(fitted.scores(test, fitted.classifier.has_members), member_weights(fitted))


def member_weights(steps: Steps) -> Array | None:
    """Return the weights of a fitted blend's members, or None for any other classifier."""
    return steps.classifier.estimator_.shares_ if steps.classifier.has_members else None


def combine_folds(
    parts: list[Array], held: list[Array], rows: TrainingRows, usual: Array | None
) -> HeldOut:
    """Combine the folds' test scores (`parts`) and test positions (`held`) into one `HeldOut`.

    For a blend, the scores are by member and `usual` has the members' default weights. The
    weights are then fitted to the scores, and the members' scores are summed with them.
    """
    positions = np.concatenate(held)
    scores = np.concatenate(parts)
    if usual is None:
        return HeldOut(positions, scores)

    def fit_member_weights(mask: Array) -> Array:
        if not mask.any():
            return usual
        row_weights = None if rows.weights is None else rows.weights[positions[mask]]
        return fit_shares(scores[mask], rows.codes[positions[mask]], usual, row_weights)

    # Each fold is blended with weights fitted on the other folds, so that no row sees its label.
    # Folds that follow time use only the earlier ones.
    may_teach = np.not_equal if rows.times is None else np.less
    fold_of_row = np.repeat(np.arange(len(parts)), [len(fold_scores) for fold_scores in parts])
    blended = [
        weighted_sum(fold_scores, fit_member_weights(may_teach(fold_of_row, fold)))
        for fold, fold_scores in enumerate(parts)
    ]
    return HeldOut(positions, np.concatenate(blended), fit_member_weights(fold_of_row >= 0))
