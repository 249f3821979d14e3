"""The folds whose held-out rows calibrate a model."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rarefold.errors import RarefoldError
from rarefold.files import step_seed
from rarefold.model.held_out import given_folds
from rarefold.parameters.params import Params
from rarefold.repeats import find_units, number_copies
from rarefold.schema.schema import Schema
from rarefold.splits import Fold, split_methods
from rarefold.training_rows import TrainingRows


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
    counted = np.flatnonzero(np.ones(len(rows)) if rows.weights is None else rows.weights)
    seed = step_seed(params.seed, "folds")
    folds = rows.splitter.take(counted).folds(params.train.folds, seed, schema.classes)
    return [(counted[fit], counted[held]) for fit, held in folds]
