"""Scoring each real training row with steps that were fitted without it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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

    def fit(train: TrainingRows) -> Steps:
        fitted = fit_quietly(steps, train)
        if kept is not None:
            kept.append(fitted)
        return fitted

    scored = cross_fit(
        fit, score_by_member, rows.in_folds(folds), n_folds=len(folds), title="Cross-validating"
    )
    scores = [fold.scores for fold in scored]
    return joined(scores, [test for _, test in folds], rows, scored[-1].default_weights)


class FoldScores(NamedTuple):
    """One fold's test scores. A blend's are by member, and come with the members' weights."""

    scores: Array
    default_weights: Array | None


def score_by_member(fitted: Steps, test: pd.DataFrame) -> FoldScores:
    """Score a fold, and keep a blend's members apart so that they can be weighted afterwards."""
    return FoldScores(fitted.scores(test, fitted.classifier.has_members), usual_shares(fitted))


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
