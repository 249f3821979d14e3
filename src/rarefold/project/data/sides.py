"""Deciding which side of the train/test split each of a project's rows is on.

A split group is a set of rows that must stay on one side: those with the same `data.group`, the
copies of a duplicated row, and an entity's rows where entities share no calendar.
"""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.parameters.params import Params
from rarefold.project.data.rows import BATCH, FIRST_LABEL
from rarefold.schema.splits import Splitter, first_test_time
from rarefold.tasks.base import Task

# The sides that a row can be on. A row that would leak across the split is on neither.
TRAIN, TEST, NEITHER = 0, 1, 2
# Cross-validation needs one row of each class to fit on, and another to hold out.
MIN_TRAINING_ROWS_PER_CLASS = 2


def choose_method(rows: pd.DataFrame, task: Task, params: Params) -> str:
    """Return the first allowed split method that leaves enough rows of each class, or the last.

    Only the project's own table is looked at, so that no batch changes the method.
    """
    table = rows[rows[BATCH] == 0]
    methods = task.split_methods(params.split.method, bool(task.schema.group))
    if params.split.evaluation == "cross_validation":
        methods = [method for method in methods if method != "time"]
        if not methods or params.data.test:
            raise RarefoldError(
                "split.evaluation is cross_validation, which cannot go with a split by time or "
                "with data.test. Set it to folds or holdout."
            )
    for method in methods[:-1]:
        side, _, _ = assign_sides(table, task, params, method)
        labelled, fixed = with_target_fixed(table, task, side)
        codes = labelled[FIRST_LABEL].to_numpy() if fixed is task else fixed.codes(labelled)
        if not class_shortage(codes, side, fixed, params, method):
            return method
    return methods[-1]


def split_groups(rows: pd.DataFrame, task: Task, params: Params, method: str) -> Array:
    """Return a number for each row, equal for rows that must stay on the same side."""
    return task.split_groups(rows, rows[FIRST_LABEL].to_numpy(), method, params.split.repeats)


def with_target_fixed(rows: pd.DataFrame, task: Task, side: Array) -> tuple[pd.DataFrame, Task]:
    """Return the rows and the task with any class boundary, such as "top 5%", made a number.

    The boundary comes from the training rows of the project's own table, so no batch moves it.
    """
    return task.fixed_on(rows, (side == TRAIN) & (rows[BATCH] == 0).to_numpy())


def assign_sides(
    rows: pd.DataFrame, task: Task, params: Params, method: str
) -> tuple[Array, Array, Array]:
    """Return each row's side, its split group, and the batch with which it joined that side.

    A row whose group is already on one side joins it, and the batch's other rows are split afresh.
    So a new batch moves no earlier row, except in a split by time.
    """
    if method == "time":
        return _sides_in_time(rows, task, params)
    # Stratify by the original labels, so that a corrected label moves no row.
    class_indices = rows[FIRST_LABEL].to_numpy()
    batch_numbers = rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch_numbers):
        start, end = np.searchsorted(batch_numbers, [number, number + 1])
        groups = split_groups(rows.iloc[:end], task, params, method)
        joins_train = np.isin(groups[start:], groups[:start][side[:start] == TRAIN])
        joins_test = np.isin(groups[start:], groups[:start][side[:start] == TEST])
        side[start:end] = np.select(
            [joins_train & joins_test, joins_train, joins_test], [NEITHER, TRAIN, TEST], NEITHER
        )
        undecided = start + np.flatnonzero(~joins_train & ~joins_test)
        if not len(undecided):
            continue
        in_row_order = task.keeps_row_order and method == "stratified"
        splitter = Splitter(
            class_indices[undecided], groups[undecided], undecided if in_row_order else None
        )
        seed = step_seed(params.seed, "split", int(number))
        train, test = splitter.holdout(params.split.test_size, seed)
        side[undecided[train]] = TRAIN
        side[undecided[test]] = TEST
    return side, groups, batch_numbers


def _sides_in_time(rows: pd.DataFrame, task: Task, params: Params) -> tuple[Array, Array, Array]:
    """Return `assign_sides` for a test of the latest rows, which rolls forward with each batch.

    The rows that it leaves behind join the training rows.
    """
    groups = split_groups(rows, task, params, "time")
    splitter = task.training_rows(rows, groups, "time").splitter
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
    class_indices: Array, side: Array, task: Task, params: Params, method: str
) -> str:
    """Return an error message if a class has too few training or test rows, and otherwise ""."""
    requirements = [(TRAIN, "training", MIN_TRAINING_ROWS_PER_CLASS)]
    schema = task.schema
    if task.evaluation(params) in ("holdout", "file") or (side == TEST).any():
        requirements.append((TEST, "test", 1))
    for checked_side, name, minimum in requirements:
        on_side = class_indices[side == checked_side]
        counts = np.bincount(on_side, minlength=len(task.training_classes))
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
