"""Nested cross-validation of the whole procedure: the steps, the blend's weights and the head.

Each outer fold is evaluated with a model whose inner folds are the other outer folds. Steps that
are fitted without two folds serve as an inner model for both, which halves the work.
"""

from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd

from rarefold._core.cross_fit import cross_fit
from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.classify.stacking import weighted_sum
from rarefold.model.held_out import FoldScores, combine_folds, fit_quietly, score_by_member
from rarefold.model.procedure import procedure_for
from rarefold.model.steps import Steps, fitting_on
from rarefold.parameters.params import Params
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows

# With two folds left out, a class must still have a third to be fitted on.
MIN_FOLDS_PER_CLASS = 3


def fold_numbers(rows: TrainingRows, params: Params, classes: list[str], round: int) -> Array:
    """Return each row's outer fold in this round."""
    seed = step_seed(params.seed, "outer folds", round)
    numbers = np.empty(len(rows), np.intp)
    for number, (_, test) in enumerate(rows.splitter.folds(params.split.folds, seed, classes)):
        numbers[test] = number
    for code, label in enumerate(classes):
        if len(np.unique(numbers[rows.codes == code])) < MIN_FOLDS_PER_CLASS:
            raise RarefoldError(
                f"The rows of {label!r} lie in fewer than three folds, which is too few to "
                "cross-validate the whole procedure. Add rows, or set split.evaluation to holdout."
            )
    return numbers


def nested_scores(params: Params, schema: Schema, rows: TrainingRows) -> Array:
    """Run nested cross-validation, and return scores of shape (rounds, outer folds, rows, ...).

    The score at `[round, fold, row]` comes from steps fitted without that outer fold and without
    the row's own fold. So it is a test score for the rows in the outer fold, and an inner
    out-of-fold score for the others.
    """
    procedure = procedure_for(params, schema)
    rounds = [
        fold_numbers(rows, params, schema.classes, round) for round in range(params.split.rounds)
    ]
    n_folds = min(numbers.max() + 1 for numbers in rounds)
    if any(numbers.max() + 1 != n_folds for numbers in rounds):
        raise RarefoldError(f"The groups do not fill every fold. Lower split.folds to {n_folds}.")
    left_out = list(combinations_with_replacement(range(n_folds), 2))
    test_masks = [np.isin(numbers, pair) for numbers in rounds for pair in left_out]
    folds = [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in test_masks]
    scored = iter(
        cross_fit(
            partial(_fit, procedure.steps(rows)),
            _score,
            rows.in_folds(folds),
            n_folds=len(folds),
            title="Cross-validating the procedure",
            allow_processes=procedure.allows_processes(rows),
        )
    )
    with fitting_on(rows.X):
        by_round = [
            _blended_round(rows, numbers, {pair: next(scored) for pair in left_out})
            for numbers in rounds
        ]
    return np.array(by_round)


def _fit(steps: Steps, train: TrainingRows) -> Steps:
    with fitting_on(train.X):
        return fit_quietly(steps, train)


def _score(fitted: Steps, test: pd.DataFrame) -> FoldScores:
    with fitting_on(test):
        return score_by_member(fitted, test)


def _blended_round(
    rows: TrainingRows, fold_of_row: Array, by_pair: dict[tuple[int, int], FoldScores]
) -> Array:
    """Return one round's scores by outer fold and row.

    `by_pair` has the scores from each fit that left out two folds. A blend's members are weighted
    for each outer fold by its inner folds alone.
    """
    folds = range(fold_of_row.max() + 1)
    positions = [np.flatnonzero(fold_of_row == fold) for fold in folds]
    # scores[a, b] are those of fold b, from the steps that were fitted without folds a and b.
    scores = {}
    for (first, second), scored in by_pair.items():
        fold_of_scored = fold_of_row[np.isin(fold_of_row, (first, second))]
        scores[first, second] = scored.scores[fold_of_scored == second]
        scores[second, first] = scored.scores[fold_of_scored == first]
    default_weights = by_pair[folds[-2], folds[-1]].default_weights
    by_outer_fold = []
    for outer in folds:
        inner_folds = [fold for fold in folds if fold != outer]
        inner = combine_folds(
            [scores[outer, fold] for fold in inner_folds],
            [positions[fold] for fold in inner_folds],
            rows,
            default_weights,
        )
        outer_scores = scores[outer, outer]
        if inner.shares is not None:
            outer_scores = weighted_sum(outer_scores, inner.shares)
        row_order = np.argsort(np.concatenate([inner.positions, positions[outer]]))
        by_outer_fold.append(np.concatenate([inner.scores, outer_scores])[row_order])
    return np.array(by_outer_fold)


def nested_predictions(
    params: Params, schema: Schema, rows: TrainingRows, scores: Array
) -> tuple[Array, Array, Array]:
    """Return the probabilities, predicted classes and any forecasts of values for `nested_scores`.

    They come round after round. Each outer fold gets a head that was fitted on the other folds.
    """
    procedure = procedure_for(params, schema)
    rule = procedure.threshold_rule(rows)
    parts = []
    for round, by_outer_fold in enumerate(scores):
        fold_of_row = fold_numbers(rows, params, schema.classes, round)
        for outer, row_scores in enumerate(by_outer_fold):
            is_test = fold_of_row == outer
            head = procedure.fit_head(row_scores[~is_test], rows, np.flatnonzero(~is_test), rule)
            chances = head.probabilities(row_scores[is_test])
            entries = round * len(rows) + np.flatnonzero(is_test)
            parts.append(
                (entries, chances, head.predict(chances), head.forecasts(row_scores[is_test]))
            )
    entries, probabilities, predicted, forecasts = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(entries)
    return probabilities[order], predicted[order], forecasts[order]
