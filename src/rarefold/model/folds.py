"""Choosing the cross-validation folds on whose out-of-fold scores a model is calibrated."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.files import step_seed
from rarefold.history.examples import allowed_splits, with_times, with_whole_entities
from rarefold.parameters.params import Params
from rarefold.schema.repeats import find_split_groups, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

# With this many rows, and this many in every class, a fit on two thirds of them is nearly the final
# one. So the default five folds become three.
LARGE_ROWS = 100_000
LARGE_CLASS_ROWS = 1_000
LARGE_TABLE_FOLDS = 3


def choose_folds(
    cv: Any, params: Params, schema: Schema, rows: TrainingRows, groups: Any
) -> tuple[TrainingRows, list[Fold]]:
    """Return the rows with their split groups and times set, and the folds over those rows.

    `cv` and `groups` are those given to `RareClassifier`. Unless `cv` is a splitter or a list of
    folds, the first method allowed by `split.method` that gives usable folds is taken.
    """
    grouping = None if groups is None else pd.Series(np.asarray(groups))
    methods = allowed_splits(schema, params.split.method, groups is not None)
    has_own_folds = cv is not None and not isinstance(cv, int | np.integer | str)
    if has_own_folds and schema.timeline:
        raise RarefoldError(
            "With entity, the folds must follow time and leave out the rows whose outcome is not "
            "known, so cv cannot be a splitter. Give a number of folds, 'time' or 'grouped'."
        )
    for method in methods:
        compared = rows.X[schema.compared(by_time=method == "time")]
        copies = number_copies(compared, rows.codes, params.split.repeats)
        units = with_whole_entities(find_split_groups(copies, grouping), rows.X, schema)
        rows = with_times(replace(rows, units=units), rows.X, schema, method)
        if has_own_folds:
            return rows, user_folds(cv, rows, groups, schema.classes)
        try:
            return rows, default_folds(params, schema, rows)
        except RarefoldError:
            if method == methods[-1]:
                raise
    raise AssertionError("There is always a method.")


def default_folds(params: Params, schema: Schema, rows: TrainingRows) -> list[Fold]:
    """Return up to `train.folds` folds as (train, test) positions, without rows of zero weight."""
    weighted = np.flatnonzero(rows.has_weight)
    seed = step_seed(params.seed, "folds")
    n_folds = params.train.folds
    is_large = len(weighted) >= LARGE_ROWS and np.bincount(rows.codes).min() >= LARGE_CLASS_ROWS
    if is_large and n_folds == Params().train.folds:
        n_folds = LARGE_TABLE_FOLDS
    folds = rows.splitter.take(weighted).folds(n_folds, seed, schema.classes)
    return [(weighted[train], weighted[test]) for train, test in folds]


def user_folds(cv: Any, rows: TrainingRows, groups: Any, classes: list[str]) -> list[Fold]:
    """Return the folds of the user's scikit-learn splitter or list, as (train, test) positions.

    Raise if a fold tests on rows that it trains on, or if a class is absent from a fold's training
    rows or from all the test rows. Warn if a group is split.
    """
    splitter = check_cv(cv, rows.codes, classifier=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        pairs = list(splitter.split(rows.X, rows.codes, groups))
    positions = np.arange(len(rows))
    folds = [(positions[train], positions[test]) for train, test in pairs]
    if any(np.intersect1d(train, test).size for train, test in folds):
        raise RarefoldError("A fold of cv scores rows that it also fits on. Keep them apart.")
    tested = np.concatenate([positions[:0], *(test for _, test in folds)])
    for side in (*(train for train, _ in folds), tested):
        counts = np.bincount(rows.codes[side], minlength=len(classes))
        if not counts.all():
            raise RarefoldError(
                f"The folds of cv leave no row of {classes[counts.argmin()]!r} to fit on or to "
                "score. Use a stratified splitter, or fewer folds."
            )
    if groups is not None:
        split_groups = rows.units
        if any(np.isin(split_groups[test], split_groups[train]).any() for train, test in folds):
            warn(
                "cv puts one group in both training and test folds, so scores will be too high. "
                "Use StratifiedGroupKFold."
            )
    return folds
