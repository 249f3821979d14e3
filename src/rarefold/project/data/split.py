"""Splitting a project's rows into a training set and a test set.

A split group is a set of rows that must stay on one side: those with the same `data.group`, and
the copies of a duplicated row.
"""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import read_json, step_seed, write_json
from rarefold._core.numerics import Array, generator
from rarefold.parameters.params import Params
from rarefold.project.data.ledger import Batch
from rarefold.project.data.rows import BATCH, FIRST_LABEL
from rarefold.project.data.stored_tables import load_table, save_table
from rarefold.schema.repeats import find_split_groups, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Splitter, split_methods
from rarefold.schema.training_rows import TrainingRows

# The column with each row's split group.
UNIT = "rarefold:unit"
# The sides that a row can be on. A row that would leak across the split is on neither.
TRAIN, TEST, NEITHER = 0, 1, 2
# Cross-validation needs one row of each class to fit on, and another to hold out.
MIN_TRAINING_ROWS_PER_CLASS = 2


@dataclass
class TrainTestSplit:
    """A project's training rows and test rows.

    With `split.evaluation: cross_validation`, every row is in `train` and `test` is empty.

    Attributes
    ----------
    schema : Schema
        The table's schema, with any class boundary fixed on the training rows.
    train, test : DataFrame
        The conformed rows. A weighted batch's rows are repeated in `train`, with the same index.
    method : {"stratified", "grouped", "time"}
        How the rows were split.
    later : list of int
        The numbers of the batches that are learned incrementally, after the initial fit.
    set_aside : int
        The number of rows on neither side, because they would have leaked across the split.
    batches : list of dict
        The ledger's records of the batches that the rows come from.
    """

    schema: Schema
    train: pd.DataFrame
    test: pd.DataFrame
    method: str
    later: list[int]
    set_aside: int
    batches: list[dict[str, Any]] = field(default_factory=list)

    @property
    def first(self) -> pd.DataFrame:
        """Return the rows of the initial fit: `train` without the batches learned incrementally."""
        return self.train[~self.train[BATCH].isin(self.later)] if self.later else self.train

    @property
    def unweighted(self) -> pd.DataFrame:
        """Return the training rows without the extra copies that give a batch its weight."""
        return self.train[~self.train.index.duplicated()]

    def training_rows(self, rows: pd.DataFrame) -> TrainingRows:
        """Return some of this split's rows as a fit takes them, with labels, groups and times."""
        schema = self.schema
        return TrainingRows(
            rows[list(dict.fromkeys([*schema.columns, *schema.context]))],
            rows[schema.target].to_numpy(),
            rows[UNIT].to_numpy(),
            times=rows[schema.time].to_numpy() if self.method == "time" else None,
            extremity=schema.target_type.extremity(rows),
        )

    def save(self, folder: Path) -> None:
        """Write both tables and a description of the split into `folder`."""
        about = {name: getattr(self, name) for name in ("method", "later", "set_aside", "batches")}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        save_table(self.train, folder / "train.parquet")
        save_table(self.test, folder / "test.parquet")

    @classmethod
    def load(cls, folder: Path, test: bool = True) -> Self:
        """Read a saved split. With `test=False` the test rows are not read, and `test` is empty."""
        about = read_json(folder / "split.json")
        train_rows = load_table(folder / "train.parquet")
        test_rows = load_table(folder / "test.parquet") if test else train_rows.iloc[:0]
        return cls(Schema.from_dict(about.pop("schema")), train_rows, test_rows, **about)


def split_train_test(
    rows: pd.DataFrame,
    schema: Schema,
    params: Params,
    batches: list[Batch],
    supplied: pd.DataFrame | None = None,
) -> TrainTestSplit:
    """Split the rows into a training set and a test set, as the `split` parameters say.

    The table and each batch are split separately, so a new batch never moves an earlier row to the
    other side. `supplied` has the rows of `data.test`, which are then the only test rows.
    """
    method = _choose_method(rows, schema, params)
    if supplied is None and params.split.evaluation != "cross_validation":
        side, groups = _assign_sides(rows, schema, params, method)
    else:
        side = np.repeat([TRAIN, TEST], [len(rows), 0 if supplied is None else len(supplied)])
        rows = pd.concat([rows, supplied])
        groups = _split_groups(rows, schema, params, method)
        side[(side == TEST) & np.isin(groups, groups[side == TRAIN])] = NEITHER
    rows, schema = _with_target_fixed(rows.assign(**{UNIT: groups}), schema, side)
    if problem := _class_shortage(rows[schema.target].to_numpy(), side, schema, params, method):
        raise RarefoldError(problem)
    is_train = side == TRAIN
    if schema.time:
        times = rows[schema.time]
        in_training_period = times.between(times[is_train].min(), times[is_train].max())
        schema = replace(schema, training_share=float(is_train.sum() / in_training_period.sum()))

    retrained = [number for number, batch in enumerate(batches, 1) if batch.mode == "retrain"]
    last_retrained = max(retrained, default=0)
    train = _repeat_by_weight(rows[is_train], batches, last_retrained, params.seed)
    # Renumber the groups, so that nothing about the test rows reaches the training rows.
    train = train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
    return TrainTestSplit(
        schema,
        train,
        rows[side == TEST],
        method,
        later=list(range(last_retrained + 1, len(batches) + 1)),
        set_aside=int((side == NEITHER).sum()),
        batches=[asdict(batch) for batch in batches],
    )


def _choose_method(rows: pd.DataFrame, schema: Schema, params: Params) -> str:
    """Return the first allowed split method that leaves enough rows of each class, or the last.

    Only the project's own table is looked at, so that no batch changes the method.
    """
    table = rows[rows[BATCH] == 0]
    methods = split_methods(params.split.method, bool(schema.time), bool(schema.group))
    if params.split.evaluation == "cross_validation":
        methods = [method for method in methods if method != "time"]
        if not methods or params.data.test or not schema.target_type.has_rare_rows:
            raise RarefoldError(
                "split.evaluation is cross_validation, which cannot go with a split by time, with "
                "data.test or with background alone. Set it to holdout."
            )
    for method in methods[:-1]:
        side, _ = _assign_sides(table, schema, params, method)
        labelled, fixed_schema = _with_target_fixed(table, schema, side)
        class_indices = labelled[schema.target if schema.cut else FIRST_LABEL].to_numpy()
        if not _class_shortage(class_indices, side, fixed_schema, params, method):
            return method
    return methods[-1]


def _split_groups(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> Array:
    """Return a number for each row, equal for rows that must stay on the same side."""
    compared = rows[schema.compared(by_time=method == "time")]
    copies = number_copies(compared, rows[FIRST_LABEL].to_numpy(), params.split.repeats)
    return find_split_groups(copies, rows[schema.group] if schema.group else None)


def _with_target_fixed(
    rows: pd.DataFrame, schema: Schema, side: Array
) -> tuple[pd.DataFrame, Schema]:
    """Return the rows and the schema with any class boundary, such as "top 5%", made a number.

    The boundary comes from the training rows of the project's own table, so no batch moves it.
    """
    return schema.target_type.fixed_on(rows, (side == TRAIN) & (rows[BATCH] == 0).to_numpy())


def _assign_sides(
    rows: pd.DataFrame, schema: Schema, params: Params, method: str
) -> tuple[Array, Array]:
    """Return each row's side (TRAIN, TEST or NEITHER) and its split group, batch by batch.

    A row whose group is already on one side joins it. The batch's other rows are split afresh.
    """
    # Stratify by the original labels, so that a corrected label moves no row.
    class_indices = rows[FIRST_LABEL].to_numpy()
    batch_numbers = rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch_numbers):
        start, end = np.searchsorted(batch_numbers, [number, number + 1])
        groups = _split_groups(rows.iloc[:end], schema, params, method)
        joins_train = np.isin(groups[start:], groups[:start][side[:start] == TRAIN])
        joins_test = np.isin(groups[start:], groups[:start][side[:start] == TEST])
        side[start:end] = np.select(
            [joins_train & joins_test, joins_train, joins_test], [NEITHER, TRAIN, TEST], NEITHER
        )
        undecided = start + np.flatnonzero(~joins_train & ~joins_test)
        if not len(undecided):
            continue
        times = rows[schema.time].to_numpy()[undecided] if method == "time" else None
        if schema.target_type.keeps_row_order and method == "stratified":
            times = undecided
        splitter = Splitter(class_indices[undecided], groups[undecided], times)
        seed = step_seed(params.seed, "split", int(number))
        train, test = splitter.holdout(params.split.test_size, seed)
        side[undecided[train]] = TRAIN
        side[undecided[test]] = TEST
    return side, groups


def _class_shortage(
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
        return (
            f"The {method} split leaves too few rows of {label!r} for {name}: {counts.min()} of "
            f"{(class_indices == counts.argmin()).sum()}. Repeated rows and groups stay on one "
            "side. Change split.method or split.test_size, or add rows."
        )
    return ""


def _repeat_by_weight(
    train: pd.DataFrame, batches: list[Batch], last_retrained: int, seed: int
) -> pd.DataFrame:
    """Return the training rows, with the recent batches' rows repeated by their weight.

    Every sampler and classifier honours repeated rows, which is not true of sample weights. A
    fractional weight is rounded at random. `last_retrained` numbers the last retrained batch.
    """
    copies = np.ones(len(train), dtype=np.intp)
    for number, batch in enumerate(batches, start=1):
        if batch.weight == 1:
            continue
        # A batch loses its weight once a later update has retrained the model.
        if number > last_retrained or batch.update == batches[last_retrained - 1].update:
            in_batch = (train[BATCH] == number).to_numpy()
            rounding = generator(step_seed(seed, "weight", number)).random(in_batch.sum())
            copies[in_batch] = np.floor(batch.weight + rounding)
    return train if (copies == 1).all() else train.iloc[np.repeat(np.arange(len(train)), copies)]
