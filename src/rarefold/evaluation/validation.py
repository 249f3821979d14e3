"""The ways of giving rows predictions by a whole procedure that never saw them."""

from functools import partial
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array, at_most, generator
from rarefold._core.parallel import fitting_on, quietly, run_fits
from rarefold.metrics.subgroups import MIN_CASES
from rarefold.model.fitting import fit_model
from rarefold.model.held_out import CrossFit, FoldFit, HeldOut, OutOfFold, fold_jobs
from rarefold.parameters.dotted_keys import assign
from rarefold.parameters.params import Params, parse_params
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.tasks.base import Task

# With two folds left out, a class must still have a third to be fitted on.
MIN_FOLDS_PER_CLASS = 3
# Each site costs a fit of the whole procedure, so more than this many are left out in bundles.
MAX_SITE_FOLDS = 20


def in_own_folds(task: Task, params: Params, rows: TrainingRows) -> OutOfFold:
    """Return what a model's `cross_fit` would predict, without the fit on all the rows."""
    folds = task.folds(params, rows)
    jobs = fold_jobs(task.steps(params, rows), rows, folds)
    fits = run_fits(jobs, rows.X, "Cross-validating", params.side_by_side)
    with fitting_on(rows.X):
        return CrossFit.of(task, params, rows, HeldOut.of_fits(folds, fits)).predictions


def in_outer_folds(task: Task, params: Params, rows: TrainingRows, folds: list[Fold]) -> OutOfFold:
    """Return each fold's predictions by a whole model of its training rows. A holdout is one."""

    def predict(train: Array, test: Array) -> OutOfFold:
        with quietly():
            model = fit_model(task, params, rows.take(train), with_odds=False)
            scores = model.scores(rows.X.iloc[test])
        return OutOfFold.by(task, params, model.head, scores, rows.X, test)

    jobs = [partial(predict, train, test) for train, test in folds]
    by_fold = run_fits(jobs, rows.X, "Outer folds", params.side_by_side, params.train.folds + 1)
    return OutOfFold.joined(task, dict(enumerate(by_fold)))


def site_folds(rows: TrainingRows, schema: Schema) -> list[Fold]:
    """Return (train, test) positions that leave out each site, with the groups that it shares.

    This is internal-external cross-validation (Royston, Parmar and Sylvester, 2004).
    """
    names = rows.X[schema.site]
    site = pd.factorize(names, use_na_sentinel=False)[0] % MAX_SITE_FOLDS
    if not site.any():
        raise RarefoldError(
            f"Every row has the same {schema.site!r}, so none can be left out. Leave data.site "
            "out. To test on another site's file, use `rarefold evaluate`."
        )
    folds = []
    for number in range(site.max() + 1):
        test = np.flatnonzero(site == number)
        train = np.flatnonzero(~np.isin(rows.units, rows.units[test]))
        if np.bincount(rows.codes[train], minlength=len(schema.classes)).min() < MIN_CASES:
            raise RarefoldError(
                f"Without {names.iloc[test[0]]!r}, a class has too few rows to learn from. Join "
                "sites, or leave data.site out."
            )
        folds.append((train, test))
    return folds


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
                "cross-validate the whole procedure. Add rows, or set split.evaluation to folds."
            )
    return numbers


def nested_scores(task: Task, params: Params, rows: TrainingRows) -> Array:
    """Run nested cross-validation, and return scores of shape (rounds, outer folds, rows, ...).

    The score at `[round, fold, row]` comes from steps fitted without that outer fold and without
    the row's own fold. So it is a test score for the rows in the outer fold, and an inner
    out-of-fold score for the others. Steps without two folds serve both, which halves the work.
    """
    classes = task.schema.classes
    rounds = [fold_numbers(rows, params, classes, round) for round in range(params.split.rounds)]
    n_folds = min(numbers.max() + 1 for numbers in rounds)
    if any(numbers.max() + 1 != n_folds for numbers in rounds):
        raise RarefoldError(f"The groups do not fill every fold. Lower split.folds to {n_folds}.")
    left_out = list(combinations_with_replacement(range(n_folds), 2))
    test_masks = [np.isin(numbers, pair) for numbers in rounds for pair in left_out]
    folds = [(np.flatnonzero(~is_test), np.flatnonzero(is_test)) for is_test in test_masks]
    jobs = fold_jobs(task.steps(params, rows), rows, folds)
    fits = iter(run_fits(jobs, rows.X, "Cross-validating the procedure", params.side_by_side))
    with fitting_on(rows.X):
        by_round = [
            _blended_round(rows, numbers, {pair: next(fits) for pair in left_out})
            for numbers in rounds
        ]
    return np.array(by_round)


def _blended_round(
    rows: TrainingRows, fold_of_row: Array, by_pair: dict[tuple[int, int], FoldFit]
) -> Array:
    """Return one round's scores by outer fold and row, from the fits that left out two folds.

    A blend's members are weighted for each outer fold by its inner folds alone.
    """
    by_outer_fold = []
    for outer in range(fold_of_row.max() + 1):
        tests, scores = [], []
        for pair, fit in by_pair.items():
            if outer in pair:
                other = sum(pair) - outer
                tests.append(np.flatnonzero(fold_of_row == other))
                scores.append(fit.scores[fold_of_row[np.isin(fold_of_row, pair)] == other])
        held_out = HeldOut.of(tests, scores, fit.steps.member_weights)
        weights = held_out.where(fold_of_row[held_out.positions] != outer).fit_member_weights(rows)
        by_outer_fold.append(held_out.blended(weights)[np.argsort(held_out.positions)])
    return np.array(by_outer_fold)


def nested_predictions(task: Task, params: Params, rows: TrainingRows, scores: Array) -> OutOfFold:
    """Return the predictions for `nested_scores`. Each outer fold's head is of the other folds."""
    rule = task.threshold_rule(params, rows)
    parts = []
    for round, by_outer_fold in enumerate(scores):
        fold_of_row = fold_numbers(rows, params, task.schema.classes, round)
        for outer, row_scores in enumerate(by_outer_fold):
            inner, test = np.flatnonzero(fold_of_row != outer), np.flatnonzero(fold_of_row == outer)
            head = task.fit_head(params, rule, row_scores[inner], rows, inner)
            parts.append(OutOfFold.by(task, params, head, row_scores[test], rows.X, test))
    return OutOfFold.joined(task, dict(enumerate(parts)))


# The report's baselines: other settings, judged on the same rows and in the same way.

# To save time, the baselines are fitted on a subsample of this many rows,
REFIT_ROWS = 50_000
# or on a larger one if that is needed to keep this many rows of the rarest class.
REFIT_RARE_ROWS = 500


def baselines_for(task: Task, params: Params) -> dict[str, Params]:
    """Return the parameters of each baseline that `evaluate.baselines` asks for, by its name."""
    wanted = params.evaluate.baselines
    changes = task.baselines(params, every=wanted == "all") if wanted else {}
    baselines = {name: _with_methods(params, keys) for name, keys in changes.items()}
    return {name: changed for name, changed in baselines.items() if changed != params}


def _with_methods(params: Params, changes: dict[str, Any]) -> Params:
    """Return the parameters with another sampler or classifier."""
    # Options under the bare name of the user's own class are invalid once it is replaced.
    tree = assign(params.to_dict(), changes)
    for section, key in (("oversample", "method"), ("train", "classifier")):
        user_class = params.class_paths().get(section)
        if user_class and user_class != tree[section][key]:
            tree[section]["options"].pop(user_class.rpartition(".")[2], None)
    return parse_params(tree)


def stratified_subsample(codes: Array, seed: int) -> Array:
    """Return the positions of a stratified subsample of a large table, or all of a small one.

    Every class keeps the same fraction, since keeping more rare rows would itself rebalance.
    """
    rng = generator(seed)
    counts = np.bincount(codes)
    fraction = max(REFIT_ROWS / len(codes), REFIT_RARE_ROWS / counts.min())
    by_class = [np.flatnonzero(codes == code) for code in range(len(counts))]
    kept = [at_most(positions, round(fraction * len(positions)), rng) for positions in by_class]
    return np.sort(np.concatenate(kept))
