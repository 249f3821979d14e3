"""Cross-validating the whole procedure: the steps, the blend's shares, calibration and threshold.

Each outer fold is judged by a model for which the other folds are the inner ones. The steps that
are fitted without two folds serve as an inner model for both, which halves the work.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from rarefold.aside import Job, results_of
from rarefold.classify.stacking import weighted_sum
from rarefold.errors import RarefoldError
from rarefold.evaluation.judged import Judged
from rarefold.evaluation.sharing import job_maker
from rarefold.files import step_seed
from rarefold.model.building import threshold_rule
from rarefold.model.decision import Decision
from rarefold.model.held_out import joined, quietly, usual_shares
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.steps import Steps, fitting_on
from rarefold.numerics import Array
from rarefold.parameters.params import Params
from rarefold.training_rows import TrainingRows


def fold_numbers(rows: TrainingRows, params: Params, classes: list[str], round: int) -> Array:
    seed, numbers = step_seed(params.seed, "outer folds", round), np.empty(len(rows), np.intp)
    for number, (_, held) in enumerate(rows.splitter.folds(params.split.folds, seed, classes)):
        numbers[held] = number
    for code, label in enumerate(classes):
        if len(np.unique(numbers[rows.codes == code])) < 3:
            raise RarefoldError(
                f"The rows of {label!r} lie in fewer than three folds, which is too few to "
                "cross-validate the whole procedure. Add rows, or set split.evaluation to holdout."
            )
    return numbers


def start_nested_scores(steps: Steps, params: Params, rows: TrainingRows) -> Job:
    """By round, outer fold and row: a row's score from steps that saw neither it nor that fold."""
    rounds = [fold_numbers(rows, params, steps.classes, at) for at in range(params.split.rounds)]
    folds = min(fold.max() + 1 for fold in rounds)
    if any(fold.max() + 1 != folds for fold in rounds):
        raise RarefoldError(f"The groups do not fill every fold. Lower split.folds to {folds}.")
    left_out = list(combinations_with_replacement(range(folds), 2))
    start = job_maker(params, rows)
    jobs = [
        start(_fit_without, steps, rows, np.isin(fold, pair))
        for fold in rounds
        for pair in left_out
    ]

    def scores() -> Array:
        fits = iter(results_of(jobs, "Cross-validating the procedure", "fit"))
        with fitting_on(rows.X):
            return np.array(
                [_round(rows, fold, {pair: next(fits) for pair in left_out}) for fold in rounds]
            )

    return scores


class _Fit(NamedTuple):
    """The scores of the rows that were left out. A blend's are by member, and it has `shares`."""

    scores: Array
    shares: Array | None


def _fit_without(steps: Steps, rows: TrainingRows, is_held: Array) -> _Fit:
    with fitting_on(rows.X), quietly():
        fitted = steps.fit(rows.take(np.flatnonzero(~is_held)))
        scores = fitted.scores(rows.X[is_held], steps.classifier.has_members)
    return _Fit(scores, usual_shares(fitted))


def _round(rows: TrainingRows, fold: Array, fits: dict[tuple[int, int], _Fit]) -> Array:
    numbers = range(fold.max() + 1)
    held, scored = [np.flatnonzero(fold == number) for number in numbers], {}
    for (one, other), fit in fits.items():
        of_held = fold[np.isin(fold, (one, other))]
        scored[one, other] = fit.scores[of_held == other]
        scored[other, one] = fit.scores[of_held == one]
    usual = fits[numbers[-2], numbers[-1]].shares
    by_outer = []
    for outer in numbers:
        inner = [number for number in numbers if number != outer]
        parts = [scored[outer, number] for number in inner]
        seen = joined(parts, [held[number] for number in inner], rows, usual)
        own = scored[outer, outer]
        own = own if seen.shares is None else weighted_sum(own, seen.shares)
        order = np.argsort(np.concatenate([seen.positions, held[outer]]))
        by_outer.append(np.concatenate([seen.scores, own])[order])
    return np.array(by_outer)


def judged_in_folds(
    model: RareClassifier, params: Params, rows: TrainingRows, scores: Array
) -> Judged:
    """From the nested scores. Each fold's calibration and threshold come from the other folds."""
    schema, rule = model.schema_, threshold_rule(params, model.schema_, rows)
    probabilities = np.empty((len(scores), len(rows), len(schema.classes)))
    predicted = np.empty((len(scores), len(rows)), np.intp)
    for round, by_outer in enumerate(scores):
        fold = fold_numbers(rows, params, schema.classes, round)
        for outer, of_rows in enumerate(by_outer):
            held, method = fold == outer, params.train.calibration
            decision = Decision.fit(of_rows[~held], rows.codes[~held], method, rule)
            probabilities[round, held] = decision.probabilities(of_rows[held])
            predicted[round, held] = decision.predict(probabilities[round, held])
    codes, units = (np.tile(values, len(scores)) for values in (rows.codes, rows.units))
    return Judged(
        rows.X, codes, units, np.vstack(list(probabilities)), predicted.ravel(), schema.rare
    )
