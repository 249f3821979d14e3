"""Scoring each real training row with steps that were fitted without it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from rarefold.classify.stacking import fit_shares, weighted_sum
from rarefold.errors import muted
from rarefold.model.steps import Steps
from rarefold.numerics import Array
from rarefold.progress import progress
from rarefold.splits import Fold
from rarefold.training_rows import TrainingRows


@dataclass
class HeldOut:
    """The rows that were scored, by position. `shares` are those that a blend should take."""

    positions: Array
    scores: Array
    shares: Array | None = None


@contextmanager
def quietly() -> Iterator[None]:
    """For the fits beside the final one, which gives the same warnings once."""
    with warnings.catch_warnings(), muted():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def fit_quietly(steps: Steps, rows: TrainingRows) -> Steps:
    with quietly():
        return steps.fit(rows)


def score_held_out(
    steps: Steps, rows: TrainingRows, folds: list[Fold], kept: list[Steps] | None = None
) -> HeldOut:
    """Each fold's fitted steps are appended to `kept`, if that is given."""
    parts = []
    for fit, held in progress(folds, "Cross-validating", "fold"):
        fitted = fit_quietly(steps, rows.take(fit))
        parts.append(fitted.scores(rows.X.iloc[held], steps.classifier.has_members))
        if kept is not None:
            kept.append(fitted)
    return joined(parts, [held for _, held in folds], rows, usual_shares(fitted))


def usual_shares(steps: Steps) -> Array | None:
    return steps.classifier.estimator_.shares_ if steps.classifier.has_members else None


def joined(
    parts: list[Array], held: list[Array], rows: TrainingRows, usual: Array | None
) -> HeldOut:
    """From each fold's scores. Those of a blend, which has `usual` shares, are by member."""
    positions, scores = np.concatenate(held), np.concatenate(parts)
    if usual is None:
        return HeldOut(positions, scores)

    def shares_from(chosen: Array) -> Array:
        weights = None if rows.weights is None else rows.weights[positions[chosen]]
        return fit_shares(scores[chosen], rows.codes[positions[chosen]], usual, weights)

    # Each fold is weighed by the shares that the others choose, so that no row sees its label.
    fold = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    blended = [weighted_sum(part, shares_from(fold != at)) for at, part in enumerate(parts)]
    return HeldOut(positions, np.concatenate(blended), shares_from(fold >= 0))
