"""Cross-validating the whole procedure: the steps, the blend's shares, calibration and threshold.

Each outer fold is judged by a model for which the other folds are the inner ones. The steps that
are fitted without two folds serve as an inner model for both, which halves the work.
"""

from itertools import combinations

import numpy as np

from rarefold.classify.stacking import weighted_sum
from rarefold.errors import RarefoldError
from rarefold.evaluation.judged import Judged
from rarefold.files import step_seed
from rarefold.model.building import threshold_rule
from rarefold.model.decision import Decision
from rarefold.model.held_out import fit_quietly, joined, usual_shares
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.steps import Steps, fitting_on
from rarefold.numerics import Array
from rarefold.parameters.params import Params
from rarefold.progress import progress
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


def nested_scores(model: RareClassifier, params: Params, rows: TrainingRows) -> Array:
    """By round, outer fold and row: a row's score from steps that saw neither it nor that fold."""
    steps, rounds = model.unfitted_steps(model.schema_, rows, params), []
    with fitting_on(rows.X):
        for round in range(params.split.rounds):
            rounds.append(_round(steps, rows, fold_numbers(rows, params, steps.classes, round)))
    folds = min(map(len, rounds))
    if any(len(scores) != folds for scores in rounds):
        raise RarefoldError(f"The groups do not fill every fold. Lower split.folds to {folds}.")
    return np.array(rounds)


def _round(steps: Steps, rows: TrainingRows, fold: Array) -> Array:
    numbers = range(fold.max() + 1)
    held, scored = [np.flatnonzero(fold == number) for number in numbers], {}
    left_out = [*zip(numbers, numbers, strict=True), *combinations(numbers, 2)]
    for one, other in progress(left_out, "Cross-validating the procedure", "fit"):
        is_held = (fold == one) | (fold == other)
        fitted = fit_quietly(steps, rows.take(np.flatnonzero(~is_held)))
        scores = fitted.scores(rows.X[is_held], steps.classifier.has_members)
        scored[one, other], scored[other, one] = (
            scores[fold[is_held] == at] for at in (other, one)
        )
    by_outer = []
    for outer in numbers:
        inner = [number for number in numbers if number != outer]
        parts = [scored[outer, number] for number in inner]
        seen = joined(parts, [held[number] for number in inner], rows, usual_shares(fitted))
        own = scored[outer, outer]
        own = own if seen.shares is None else weighted_sum(own, seen.shares)
        order = np.argsort(np.concatenate([seen.positions, held[outer]]))
        by_outer.append(np.concatenate([seen.scores, own])[order])
    return np.array(by_outer)


def judged_in_folds(
    model: RareClassifier, params: Params, rows: TrainingRows, scores: Array
) -> Judged:
    """From `nested_scores`. Each fold's calibration and threshold come from the other folds."""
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
