"""Deciding which side of the train/test split each of a project's rows is on.

A split group is a set of rows that must stay on one side: those with the same `data.group`, the
copies of a duplicated row, and an entity's rows where entities share no calendar.
"""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.history.examples import allowed_splits, with_times, with_whole_entities
from rarefold.parameters.params import Params
from rarefold.project.data.rows import BATCH, FIRST_LABEL
from rarefold.schema.repeats import find_split_groups, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Splitter, first_test_time
from rarefold.schema.training_rows import TrainingRows

# The sides that a row can be on. A row that would leak across the split is on neither.
TRAIN, TEST, NEITHER = 0, 1, 2
# Cross-validation needs one row of each class to fit on, and another to hold out.
MIN_TRAINING_ROWS_PER_CLASS = 2


def choose_method(rows: pd.DataFrame, schema: Schema, params: Params) -> str:
    """Return the first allowed split method that leaves enough rows of each class, or the last.

    Only the project's own table is looked at, so that no batch changes the method.
    """
    table = rows[rows[BATCH] == 0]
    methods = allowed_splits(schema, params.split.method, bool(schema.group))
    if params.split.evaluation == "cross_validation":
        methods = [method for method in methods if method != "time"]
        if not methods or params.data.test or not schema.target_type.has_rare_rows:
            raise RarefoldError(
                "split.evaluation is cross_validation, which cannot go with a split by time, with "
                "data.test or with background alone. Set it to holdout."
            )
    for method in methods[:-1]:
        side, _, _ = assign_sides(table, schema, params, method)
        labelled, fixed_schema = with_target_fixed(table, schema, side)
        class_indices = labelled[schema.target if schema.cut else FIRST_LABEL].to_numpy()
        if not class_shortage(class_indices, side, fixed_schema, params, method):
            return method
    return methods[-1]


def split_groups(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> Array:
    """Return a number for each row, equal for rows that must stay on the same side."""
    compared = rows[schema.compared(by_time=method == "time")]
    copies = number_copies(compared, rows[FIRST_LABEL].to_numpy(), params.split.repeats)
    groups = find_split_groups(copies, rows[schema.group] if schema.group else None)
    return with_whole_entities(groups, rows, schema)


def with_target_fixed(
    rows: pd.DataFrame, schema: Schema, side: Array
) -> tuple[pd.DataFrame, Schema]:
    """Return the rows and the schema with any class boundary, such as "top 5%", made a number.

    The boundary comes from the training rows of the project's own table, so no batch moves it.
    """
    return schema.target_type.fixed_on(rows, (side == TRAIN) & (rows[BATCH] == 0).to_numpy())


def assign_sides(
    rows: pd.DataFrame, schema: Schema, params: Params, method: str
) -> tuple[Array, Array, Array]:
    """Return each row's side, its split group, and the batch with which it joined that side.

    A row whose group is already on one side joins it, and the batch's other rows are split afresh.
    So a new batch moves no earlier row, except in a split by time.
    """
    if method == "time":
        return _sides_in_time(rows, schema, params)
    # Stratify by the original labels, so that a corrected label moves no row.
    class_indices = rows[FIRST_LABEL].to_numpy()
    batch_numbers = rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch_numbers):
        start, end = np.searchsorted(batch_numbers, [number, number + 1])
        groups = split_groups(rows.iloc[:end], schema, params, method)
        joins_train = np.isin(groups[start:], groups[:start][side[:start] == TRAIN])
        joins_test = np.isin(groups[start:], groups[:start][side[:start] == TEST])
        side[start:end] = np.select(
            [joins_train & joins_test, joins_train, joins_test], [NEITHER, TRAIN, TEST], NEITHER
        )
        undecided = start + np.flatnonzero(~joins_train & ~joins_test)
        if not len(undecided):
            continue
        in_row_order = schema.target_type.keeps_row_order and method == "stratified"
        splitter = Splitter(
            class_indices[undecided], groups[undecided], undecided if in_row_order else None
        )
        seed = step_seed(params.seed, "split", int(number))
        train, test = splitter.holdout(params.split.test_size, seed)
        side[undecided[train]] = TRAIN
        side[undecided[test]] = TEST
    return side, groups, batch_numbers


def _sides_in_time(
    rows: pd.DataFrame, schema: Schema, params: Params
) -> tuple[Array, Array, Array]:
    """Return `assign_sides` for a test of the latest rows, which rolls forward with each batch.

    The rows that it leaves behind join the training rows.
    """
    groups = split_groups(rows, schema, params, "time")
    all_rows = TrainingRows(rows, rows[FIRST_LABEL].to_numpy(), groups)
    splitter = with_times(all_rows, rows, schema, "time").splitter
    assert splitter.times is not None
    batch_numbers = rows[BATCH].to_numpy()
    joined = np.full(len(rows), batch_numbers.max())
    test_start = splitter.times.min()
    for number in np.unique(batch_numbers):
        so_far = np.flatnonzero(batch_numbers <= number)
        # A batch of old rows must not move the test back onto rows that have been learned.
        test_start = max(
            test_start, first_test_time(splitter.times[so_far], params.split.test_size)
        )
        train, test = splitter.take(so_far).holdout_from(test_start)
        joined[train] = np.minimum(joined[train], number)
    side = np.full(len(rows), NEITHER)
    side[train] = TRAIN
    side[test] = TEST
    return side, groups, joined


def class_shortage(
    class_indices: Array, side: Array, schema: Schema, params: Params, method: str
) -> str:
    """Return an error message if a class has too few training or test rows, and otherwise ""."""
    requirements = [(TRAIN, "training", MIN_TRAINING_ROWS_PER_CLASS)]
    if params.split.evaluation == "holdout":
        requirements.append((TEST, "test", 1))
    for checked_side, name, minimum in requirements:
        on_side = class_indices[side == checked_side]
        counts = np.bincount(on_side, minlength=len(schema.labelled_classes))
        if counts.min() >= minimum:
            continue
        label = schema.classes[counts.argmin()]
        if params.data.test and checked_side == TEST:
            return (
                f"data.test has no row of {label!r} whose copy or group is not also in training. "
                "Give a file of other cases, or set data.test to null."
            )
        remedy = "Change split.method or split.test_size, or add rows."
        if method == "time" and schema.group:
            remedy += f" If a {schema.group!r} recurs over time, name it as data.entity instead."
        return (
            f"The {method} split leaves too few rows of {label!r} for {name}: {counts.min()} of "
            f"{(class_indices == counts.argmin()).sum()}. Repeated rows and groups stay on one "
            f"side. {remedy}"
        )
    return ""
