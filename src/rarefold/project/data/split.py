"""Dividing a project's rows into those that train and those that test."""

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
from rarefold.schema.repeats import find_units, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Splitter, split_methods
from rarefold.schema.training_rows import TrainingRows

UNIT = "rarefold:unit"
TRAIN, TEST, NEITHER = 0, 1, 2


@dataclass
class TrainTestSplit:
    """The rows on each side. Where the whole procedure is cross-validated, all are in `train`.

    Attributes
    ----------
    later : list of int
        The batches among the training rows that are learned one by one, after the rest.
    set_aside : int
        Rows on neither side, because they would have straddled the split.
    batches : list of dict
        The batches that the rows come from, as the ledger has them.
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
        """The rows that the pipeline is fitted on."""
        return self.train[~self.train[BATCH].isin(self.later)] if self.later else self.train

    @property
    def unweighted(self) -> pd.DataFrame:
        """The training rows without the copies that weigh a batch."""
        return self.train[~self.train.index.duplicated()]

    def training_rows(self, rows: pd.DataFrame) -> TrainingRows:
        """Some of this split's rows, as a model is fitted on them."""
        schema = self.schema
        return TrainingRows(
            rows[list(dict.fromkeys([*schema.columns, *schema.context]))],
            rows[schema.target].to_numpy(),
            rows[UNIT].to_numpy(),
            times=rows[schema.time].to_numpy() if self.method == "time" else None,
            extremity=schema.target_type.extremity(rows),
        )

    def save(self, folder: Path) -> None:
        about = {name: getattr(self, name) for name in ("method", "later", "set_aside", "batches")}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        save_table(self.train, folder / "train.parquet")
        save_table(self.test, folder / "test.parquet")

    @classmethod
    def load(cls, folder: Path, test: bool = True) -> Self:
        about, train = read_json(folder / "split.json"), load_table(folder / "train.parquet")
        held = load_table(folder / "test.parquet") if test else train.iloc[:0]
        return cls(Schema.from_dict(about.pop("schema")), train, held, **about)


def divide(
    rows: pd.DataFrame,
    schema: Schema,
    params: Params,
    batches: list[Batch],
    supplied: pd.DataFrame | None = None,
) -> TrainTestSplit:
    """Split the table, and each batch on its own, so that no earlier row ever changes sides.

    `supplied` has the rows of `data.test`, which are then the only test rows.
    """
    method, in_folds = _method(rows, schema, params), params.split.evaluation == "cross_validation"
    if supplied is None and not in_folds:
        side, units = _sides(rows, schema, params, method)
    else:
        side = np.repeat([TRAIN, TEST], [len(rows), 0 if supplied is None else len(supplied)])
        rows = pd.concat([rows, supplied])
        units = _units(rows, schema, params, method)
        side[(side == TEST) & np.isin(units, units[side == TRAIN])] = NEITHER
    rows, schema = _with_target_fixed(rows.assign(**{UNIT: units}), schema, side)
    if problem := _lacking(rows[schema.target].to_numpy(), side, schema, params, method):
        raise RarefoldError(problem)
    if schema.time:
        times = rows[schema.time]
        meanwhile = times.between(times[side == TRAIN].min(), times[side == TRAIN].max())
        schema = replace(schema, training_share=float((side == TRAIN).sum() / meanwhile.sum()))
    retrained = max((n for n, batch in enumerate(batches, 1) if batch.mode == "retrain"), default=0)
    train = _weighted(rows[side == TRAIN], batches, retrained, params.seed)
    # Numbered afresh, so that nothing about the test rows reaches the training rows.
    train = train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
    later = list(range(retrained + 1, len(batches) + 1))
    set_aside, learned = int((side == NEITHER).sum()), [asdict(batch) for batch in batches]
    return TrainTestSplit(schema, train, rows[side == TEST], method, later, set_aside, learned)


def _method(rows: pd.DataFrame, schema: Schema, params: Params) -> str:
    """Decided on the first table alone, so that no batch changes it."""
    wanted, first = params.split, rows[rows[BATCH] == 0]
    methods = split_methods(wanted.method, bool(schema.time), bool(schema.group))
    if wanted.evaluation == "cross_validation":
        methods = [method for method in methods if method != "time"]
        if not methods or params.data.test or not schema.target_type.has_rare_rows:
            raise RarefoldError(
                "split.evaluation is cross_validation, which cannot go with a split by time, with "
                "data.test or with background alone. Set it to holdout."
            )
    for method in methods[:-1]:
        side = _sides(first, schema, params, method)[0]
        labelled, fixed = _with_target_fixed(first, schema, side)
        codes = labelled[schema.target if schema.cut else FIRST_LABEL].to_numpy()
        if not _lacking(codes, side, fixed, params, method):
            return method
    return methods[-1]


def _units(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> Array:
    compared, codes = rows[schema.compared(by_time=method == "time")], rows[FIRST_LABEL].to_numpy()
    copies = number_copies(compared, codes, params.split.repeats)
    return find_units(copies, rows[schema.group] if schema.group else None)


def _with_target_fixed(
    rows: pd.DataFrame, schema: Schema, side: Array
) -> tuple[pd.DataFrame, Schema]:
    """Set any class boundary on the first table's training rows, so that no batch moves it."""
    return schema.target_type.fixed_on(rows, (side == TRAIN) & (rows[BATCH] == 0).to_numpy())


def _sides(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> tuple[Array, Array]:
    # By the labels as they came, so that a correction moves no row.
    codes, batch = rows[FIRST_LABEL].to_numpy(), rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch):
        start, end = np.searchsorted(batch, [number, number + 1])
        units = _units(rows.iloc[:end], schema, params, method)
        trains, tests = (
            np.isin(units[start:], units[:start][side[:start] == which]) for which in (TRAIN, TEST)
        )
        side[start:end] = np.select(
            [trains & tests, trains, tests], [NEITHER, TRAIN, TEST], NEITHER
        )
        if len(fresh := start + np.flatnonzero(~trains & ~tests)):
            times = rows[schema.time].to_numpy()[fresh] if method == "time" else None
            if schema.target_type.keeps_row_order and method == "stratified":
                times = fresh
            fit, held = Splitter(codes[fresh], units[fresh], times).holdout(
                params.split.test_size, step_seed(params.seed, "split", int(number))
            )
            side[fresh[fit]], side[fresh[held]] = TRAIN, TEST
    return side, units


def _lacking(codes: Array, side: Array, schema: Schema, params: Params, method: str) -> str:
    needs = [(TRAIN, "training", 2)] + [(TEST, "test", 1)] * (params.split.evaluation == "holdout")
    for which, name, least in needs:
        counts = np.bincount(codes[side == which], minlength=len(schema.labelled_classes))
        if counts.min() >= least:
            continue
        label = schema.classes[counts.argmin()]
        if params.data.test and which == TEST:
            return (
                f"data.test has no row of {label!r} whose copy or group is not also in training. "
                "Give a file of other cases, or set data.test to null."
            )
        return (
            f"The {method} split leaves too few rows of {label!r} for {name}: {counts.min()} of "
            f"{(codes == counts.argmin()).sum()}. Repeated rows and groups stay on one side. "
            "Change split.method or split.test_size, or add rows."
        )
    return ""


def _weighted(train: pd.DataFrame, batches: list[Batch], retrained: int, seed: int) -> pd.DataFrame:
    """Repeat new rows by their weight, which every sampler and classifier then honours."""
    copies = np.ones(len(train), dtype=np.intp)
    for number, batch in enumerate(batches, start=1):
        # Once the model is retrained on newer rows, a batch is old.
        if batch.weight != 1 and (
            number > retrained or batch.update == batches[retrained - 1].update
        ):
            chosen = (train[BATCH] == number).to_numpy()
            chance = generator(step_seed(seed, "weight", number)).random(chosen.sum())
            copies[chosen] = np.floor(batch.weight + chance)
    return train if (copies == 1).all() else train.iloc[np.repeat(np.arange(len(train)), copies)]
