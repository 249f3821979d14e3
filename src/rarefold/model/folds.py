"""The folds whose held-out rows calibrate a model."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.files import step_seed
from rarefold.parameters.params import Params
from rarefold.schema.repeats import find_units, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold, split_methods
from rarefold.schema.training_rows import TrainingRows


def choose_folds(
    cv: Any, params: Params, schema: Schema, rows: TrainingRows, groups: Any
) -> tuple[TrainingRows, list[Fold]]:
    """The rows with their units and times, and the folds over them."""
    grouping = None if groups is None else pd.Series(np.asarray(groups))
    methods = split_methods(params.split.method, bool(schema.time), groups is not None)
    for method in methods:
        compared = rows.X[schema.compared(by_time=method == "time")]
        copies = number_copies(compared, rows.codes, params.split.repeats)
        times = rows.X[schema.time].to_numpy() if method == "time" else None
        rows = replace(rows, units=find_units(copies, grouping), times=times)
        if cv is not None and not isinstance(cv, int | np.integer | str):
            return rows, given_folds(cv, rows, groups, schema.classes)
        try:
            return rows, own_folds(params, schema, rows)
        except RarefoldError:
            if method == methods[-1]:
                raise
    raise AssertionError("There is always a method.")


def own_folds(params: Params, schema: Schema, rows: TrainingRows) -> list[Fold]:
    counted = np.flatnonzero(rows.has_weight)
    seed = step_seed(params.seed, "folds")
    folds = rows.splitter.take(counted).folds(params.train.folds, seed, schema.classes)
    return [(counted[fit], counted[held]) for fit, held in folds]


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
