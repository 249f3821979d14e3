"""A project's training set and test set, and how they are made and stored."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from rarefold._core.errors import RarefoldError
from rarefold._core.files import read_json, step_seed, write_json
from rarefold._core.numerics import Array, generator
from rarefold.history.state import History
from rarefold.model.storage import dump_object, load_object
from rarefold.parameters.params import Params
from rarefold.project.data.ledger import Batch
from rarefold.project.data.rows import BATCH, FIRST_LABEL
from rarefold.project.data.streaming import require_whole_table
from rarefold.schema.sampled import (
    STANDS_FOR,
    Pieces,
    SampledRows,
    draws,
    is_sampled,
    stands_for,
    usual_weights,
)
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Splitter, TrainingRows, first_test_time
from rarefold.tasks.base import Task
from rarefold.tasks.registry import task_of

# Deciding which side of the train/test split each of a project's rows is on.
# A split group is a set of rows that must stay on one side: those with the same `data.group`, the
# copies of a duplicated row, and an entity's rows where entities share no calendar.

# The sides that a row can be on. A row that would leak across the split is on neither.
TRAIN, TEST, NEITHER = 0, 1, 2
# Cross-validation needs one row of each class to fit on, and another to hold out.
MIN_TRAINING_ROWS_PER_CLASS = 2


def choose_method(rows: pd.DataFrame, task: Task, params: Params) -> str:
    """Return the first allowed split method that leaves enough rows of each class, or the last.

    Only the project's own table is looked at, so that no batch changes the method.
    """
    table = rows[rows[BATCH] == 0]
    methods = task.split_methods_for(table, params.split.method, bool(task.schema.group))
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
        if (side == TEST).any() and not class_shortage(codes, side, fixed, params, method):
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


# Storing the stages' tables as Parquet, with a compact layout for very wide tables.

# Parquet costs time and memory for every column. Past this many float columns, each row's floats
# are packed into one list. Narrower tables stay ordinary Parquet that any tool can read.
MAX_UNPACKED_COLUMNS = 1_000
PACKED = "rarefold:numbers"


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table and its index as Parquet, packing the float columns if there are very many."""
    is_float = np.array([dtype == np.float64 for dtype in table.dtypes])
    if is_float.sum() <= MAX_UNPACKED_COLUMNS:
        table.to_parquet(path)
        return
    stored = pa.Table.from_pandas(table.loc[:, ~is_float], preserve_index=True)
    floats = table.loc[:, is_float].to_numpy().ravel()
    stored = stored.append_column(PACKED, pa.FixedSizeListArray.from_arrays(floats, is_float.sum()))
    layout = {PACKED: json.dumps([table.columns.tolist(), is_float.tolist()])}
    parquet.write_table(stored.replace_schema_metadata(stored.schema.metadata | layout), path)


def load_table(path: Path) -> pd.DataFrame:
    """Read a table that `save_table` wrote, with its columns in their original order."""
    with parquet.ParquetFile(path) as file:
        stored = file.read()
    if PACKED not in stored.column_names:
        return stored.to_pandas()
    names, is_float = map(np.array, json.loads(stored.schema.metadata[PACKED.encode()]))
    others = stored.drop_columns(PACKED).to_pandas()
    values = stored[PACKED].combine_chunks().flatten().to_numpy()
    values = values.reshape(len(others), is_float.sum())
    floats = pd.DataFrame(values, others.index, names[is_float].tolist())
    return pd.concat([floats, others], axis=1)[names.tolist()]


# A project's training set and test set, and how they are made and stored.

# The column with each row's split group.
UNIT = "rarefold:unit"
# The column with the number of the batch with which a row joined the training rows. In a split by
# time that can be a later batch than its own.
JOINED = "rarefold:joined"
HISTORY = "history.skops"
# The tables that only entities have.
SERIES = ("series", "log")


@dataclass
class TrainTestSplit:
    """A project's training rows and test rows. Unless some are held out, `test` is empty.

    Attributes
    ----------
    task : Task
        The table's task, with any class boundary fixed on the training rows.
    train, test : DataFrame
        The task's examples. A weighted batch's rows are repeated in `train`, with the same index.
    method : {"stratified", "grouped", "time"}
        How the rows were split.
    later : list of int
        The numbers of the batches that are learned incrementally, after the initial fit.
    set_aside : int
        The number of rows on neither side, because they would have leaked across the split.
    batches : list of dict
        The ledger's records of the batches that the rows come from.
    whole : DataFrame, optional
        With `split.refit`, every row, which is what the published model learns.
    history : History, optional
        For entities, the history of all the rows.
    series, log : DataFrame, optional
        For entities, the conformed rows and any events, from which that history was made.
    cohort : DataFrame, optional
        With `data.follow_up`, all the conformed rows, the censored ones too.
    """

    task: Task
    train: pd.DataFrame
    test: pd.DataFrame
    method: str
    later: list[int]
    set_aside: int
    batches: list[dict[str, Any]] = field(default_factory=list)
    whole: pd.DataFrame | None = None
    history: History | None = None
    series: pd.DataFrame | None = None
    log: pd.DataFrame | None = None
    cohort: pd.DataFrame | None = None

    @property
    def schema(self) -> Schema:
        return self.task.schema

    @property
    def published(self) -> Self:
        """The split whose training rows the published model learns. The stages work on it."""
        if self.whole is None:
            return self
        task = self.task.changed(training_share=1.0)
        return replace(self, task=task, train=self.whole, test=self.test.iloc[:0], whole=None)

    @property
    def first(self) -> pd.DataFrame:
        """Return the rows of the initial fit: `train` without the batches learned incrementally."""
        return self.train[~self.train[JOINED].isin(self.later)] if self.later else self.train

    @property
    def unweighted(self) -> pd.DataFrame:
        """Return the training rows without the extra copies that give a batch its weight."""
        return self.train[~self.train.index.duplicated()]

    def training_rows(self, rows: pd.DataFrame) -> TrainingRows:
        """Return some of this split's rows as a fit takes them, with labels, groups and times."""
        training = self.task.training_rows(rows, rows[UNIT].to_numpy(), self.method)
        return SampledRows(**vars(training)) if is_sampled(rows) else training

    def save(self, folder: Path) -> None:
        """Write the tables and a description of the split into `folder`."""
        about = {name: getattr(self, name) for name in ("method", "later", "set_aside", "batches")}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        for name in ("train", "test", "whole", "cohort", *SERIES):
            if (table := getattr(self, name)) is not None:
                save_table(table, folder / f"{name}.parquet")
        if self.history:
            dump_object(self.history, folder / HISTORY)

    @classmethod
    def load(cls, folder: Path, history: bool = False) -> Self:
        """Read a saved split, and if it is wanted any `history`, with the tables behind it."""
        parts = read_json(folder / "split.json")
        for name in ("train", "test", "whole", "cohort", *SERIES * history):
            if (path := folder / f"{name}.parquet").exists():
                parts[name] = load_table(path)
        if history and (path := folder / HISTORY).exists():
            parts["history"] = load_object(path.read_bytes(), path)
        return cls(task_of(Schema.from_dict(parts.pop("schema"))), **parts)


def split_train_test(
    rows: pd.DataFrame,
    task: Task,
    params: Params,
    batches: list[Batch],
    supplied: pd.DataFrame | None = None,
    log: pd.DataFrame | None = None,
    left_out: Pieces | None = None,
) -> TrainTestSplit:
    """Split the rows into a training set and a test set, as the `split` parameters say.

    `supplied` has the rows of `data.test`, which are then the only test rows. `log` has the events
    of `data.events`. Entities' histories are computed first, over all of the rows, and any
    that their sample has `left_out`.
    """
    require_whole_table(rows, params)
    series = rows
    cohort = pd.concat([rows, supplied]) if task.schema.follow_up else None
    rows, task, history = task.for_split(params.split.method).examples(rows, log, left_out)
    if supplied is not None:
        supplied = task.later_examples(supplied, history, log)
    if rows is not series:  # an outcome has taken the label's place
        rows = rows.assign(**{FIRST_LABEL: rows[task.schema.target]})
    if STANDS_FOR in rows:
        rows = _with_batches_sampled(rows[stands_for(rows) > 0], task, params)
    is_holdout = task.evaluation(params) == "holdout"
    method = choose_method(rows, task, params)
    if is_holdout:
        side, groups, joined = assign_sides(rows, task, params, method)
    else:
        side = np.repeat([TRAIN, TEST], [len(rows), 0 if supplied is None else len(supplied)])
        rows = pd.concat([rows, supplied])
        groups = split_groups(rows, task, params, method)
        side[(side == TEST) & np.isin(groups, groups[side == TRAIN])] = NEITHER
        joined = rows[BATCH].to_numpy()
    rows, task = with_target_fixed(rows.assign(**{UNIT: groups, JOINED: joined}), task, side)
    if problem := class_shortage(task.codes(rows), side, task, params, method):
        raise RarefoldError(problem)
    is_train, is_set_aside = side == TRAIN, side == NEITHER
    if task.schema.time:
        times = rows[task.schema.time]
        in_training_period = times.between(times[is_train].min(), times[is_train].max())
        task = task.changed(training_share=float(is_train.sum() / in_training_period.sum()))
        if history and method == "time":  # the rows of the gap before the test are no leak
            is_set_aside &= (times >= times[side == TEST].min()).to_numpy()
    retrained = [number for number, batch in enumerate(batches, 1) if batch.mode == "retrain"]
    last_retrained = max(retrained, default=0)
    split = TrainTestSplit(
        task,
        _as_learned(rows[is_train], batches, last_retrained, params.seed),
        rows[side == TEST],
        method,
        later=list(range(last_retrained + 1, len(batches) + 1)),
        set_aside=int(is_set_aside.sum()),
        batches=[asdict(batch) for batch in batches],
        cohort=cohort,
    )
    # After an update, a test of the latest rows would otherwise keep the new batch from the model.
    needs_refit = method == "time" and bool(batches)
    if is_holdout and (needs_refit if params.split.refit is None else params.split.refit):
        every_row = rows.assign(**{JOINED: rows[BATCH]})
        split.whole = _as_learned(every_row, batches, last_retrained, params.seed)
    split.history = history
    if history and left_out is None:
        split.series, split.log = series, log
    return split


def _with_batches_sampled(rows: pd.DataFrame, task: Task, params: Params) -> pd.DataFrame:
    """Return a sampled table's examples, with a sample of its batches' where those are many.

    They may add half of `data.max_rows`, or more if the table's own rows are sampled less sparsely.
    """
    weights, codes, is_later = stands_for(rows), task.codes(rows), (rows[BATCH] > 0).to_numpy()
    n_later = np.bincount(codes, is_later)[codes]
    sparsest = np.minimum(usual_weights(weights, codes), 2 * n_later / params.data.max_rows)
    drawn = draws(rows.index.to_numpy(), step_seed(params.seed, "batches"))
    is_kept = ~is_later | (drawn * sparsest < 1)
    each = n_later / np.maximum(np.bincount(codes, is_later & is_kept)[codes], 1)
    return rows.assign(**{STANDS_FOR: np.where(is_later, each, weights)})[is_kept]


def _as_learned(
    train: pd.DataFrame, batches: list[Batch], last_retrained: int, seed: int
) -> pd.DataFrame:
    """Return training rows in the order learned, with recent batches' rows repeated by weight.

    Every sampler and classifier honours repeated rows, which is not true of sample weights. A
    fractional weight is rounded at random. `last_retrained` numbers the last retrained batch.
    """
    train = train.sort_values(JOINED, kind="stable")
    copies = np.ones(len(train), dtype=np.intp)
    for number, batch in enumerate(batches, start=1):
        if batch.weight == 1:
            continue
        # A batch loses its weight once a later update has retrained the model.
        if number > last_retrained or batch.update == batches[last_retrained - 1].update:
            in_batch = (train[BATCH] == number).to_numpy()
            rounding = generator(step_seed(seed, "weight", number)).random(in_batch.sum())
            copies[in_batch] = np.floor(batch.weight + rounding)
    if (copies != 1).any():
        train = train.iloc[np.repeat(np.arange(len(train)), copies)]
    # Renumber the groups, so that nothing about the test rows reaches the training rows.
    return train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
