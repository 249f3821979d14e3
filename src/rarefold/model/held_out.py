"""Scoring each real training row with steps that were fitted without it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from tqdm import tqdm

from rarefold.classify.stacking import fit_shares, weighted_sum
from rarefold.errors import RarefoldError, RarefoldWarning, warn
from rarefold.model.steps import Steps
from rarefold.numerics import Array
from rarefold.splits import Fold
from rarefold.training_rows import TrainingRows

PROGRESS_AFTER_SECONDS = 10


@dataclass
class HeldOut:
    """The rows that were scored, by position. `shares` are those that a blend should take."""

    positions: Array
    scores: Array
    shares: Array | None = None


def given_folds(cv: Any, rows: TrainingRows, groups: Any, classes: list[str]) -> list[Fold]:
    """The folds of a scikit-learn splitter or list, once they are known to be usable."""
    splitter = check_cv(cv, rows.codes, classifier=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        pairs = list(splitter.split(rows.X, rows.codes, groups))
    everyone = np.arange(len(rows))
    folds = [(everyone[fit], everyone[held]) for fit, held in pairs]
    if any(np.intersect1d(fit, held).size for fit, held in folds):
        raise RarefoldError("A fold of cv scores rows that it also fits on. Keep them apart.")
    scored = np.concatenate([everyone[:0], *(held for _, held in folds)])
    for side in (*(fit for fit, _ in folds), scored):
        if not (counts := np.bincount(rows.codes[side], minlength=len(classes))).all():
            raise RarefoldError(
                f"The folds of cv leave no row of {classes[counts.argmin()]!r} to fit on or to "
                "score. Use a stratified splitter, or fewer folds."
            )
    if groups is not None:
        units = rows.units
        if any(np.isin(units[held], units[fit]).any() for fit, held in folds):
            warn("cv parts rows of one group, which flatters the model. Use StratifiedGroupKFold.")
    return folds


def score_held_out(steps: Steps, rows: TrainingRows, folds: list[Fold]) -> HeldOut:
    parts, by_member = [], steps.classifier.has_members
    for fit, held in tqdm(folds, "Cross-validating", unit="fold", delay=PROGRESS_AFTER_SECONDS):
        with warnings.catch_warnings():
            # The final fit gives the same warnings, once.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.simplefilter("ignore", RarefoldWarning)
            fitted = steps.fit(rows.take(fit))
        parts.append(fitted.scores(rows.X.iloc[held], by_member))
    positions, scores = np.concatenate([held for _, held in folds]), np.concatenate(parts)
    if not by_member:
        return HeldOut(positions, scores)

    usual, scored = fitted.classifier.estimator_.shares_, rows.take(positions)

    def shares_from(chosen: Array) -> Array:
        weights = None if scored.weights is None else scored.weights[chosen]
        return fit_shares(scores[chosen], scored.codes[chosen], usual, weights)

    # Each fold is weighed by the shares that the others choose, so that no row sees its label.
    fold = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    blended = [weighted_sum(part, shares_from(fold != at)) for at, part in enumerate(parts)]
    return HeldOut(positions, np.concatenate(blended), shares_from(fold >= 0))
