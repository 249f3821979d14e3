"""Dividing a project's rows into those that train and those that test."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from rarefold.errors import RarefoldError
from rarefold.files import read_json, step_seed, write_json
from rarefold.numerics import Array, generator
from rarefold.parameters.params import Params
from rarefold.project.ledger import Batch
from rarefold.project.rows import BATCH
from rarefold.repeats import find_units, number_copies
from rarefold.schema.schema import VALUE, Schema
from rarefold.splits import Splitter, split_methods
from rarefold.training_rows import TrainingRows

UNIT = "rarefold:unit"
TRAIN, TEST, NEITHER = 0, 1, 2


@dataclass
class TrainTestSplit:
    """The rows on each side.

    Attributes
    ----------
    later : list of int
        The batches among the training rows that are learned one by one, after the rest.
    set_aside : int
        Rows on neither side, because they would have straddled the split.
    """

    schema: Schema
    train: pd.DataFrame
    test: pd.DataFrame
    method: str
    later: list[int]
    set_aside: int

    @property
    def first(self) -> pd.DataFrame:
        """The rows that the pipeline is fitted on."""
        return self.train[~self.train[BATCH].isin(self.later)] if self.later else self.train

    def training_rows(self, rows: pd.DataFrame) -> TrainingRows:
        """Some of this split's rows, as a model is fitted on them."""
        schema, cut = self.schema, self.schema.cut
        return TrainingRows(
            rows[list(dict.fromkeys([*schema.columns, *schema.context]))],
            rows[schema.target].to_numpy(),
            rows[UNIT].to_numpy(),
            times=rows[schema.time].to_numpy() if self.method == "time" else None,
            extremity=cut.direction * rows[VALUE].to_numpy() if cut else None,
        )

    def save(self, folder: Path) -> None:
        about = {"method": self.method, "later": self.later, "set_aside": self.set_aside}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        self.train.to_parquet(folder / "train.parquet")
        self.test.to_parquet(folder / "test.parquet")

    @classmethod
    def load(cls, folder: Path, test: bool = True) -> Self:
        about, train = read_json(folder / "split.json"), pd.read_parquet(folder / "train.parquet")
        held = pd.read_parquet(folder / "test.parquet") if test else train.iloc[:0]
        return cls(Schema.from_dict(about.pop("schema")), train, held, **about)


def divide(
    rows: pd.DataFrame, schema: Schema, params: Params, batches: list[Batch]
) -> TrainTestSplit:
    """Split the table, and each batch on its own, so that no earlier row ever changes sides."""
    for method in split_methods(params.split.method, bool(schema.time), bool(schema.group)):
        side, units = _sides(rows, schema, params, method)
        labelled, fixed = _with_cut_from_training(rows, schema, side)
        if not (problem := _lacking(labelled[schema.target].to_numpy(), side, fixed, method)):
            break
    else:
        raise RarefoldError(problem)
    rows, schema = labelled.assign(**{UNIT: units}), fixed
    retrained = max((n for n, batch in enumerate(batches, 1) if batch.mode == "retrain"), default=0)
    train = _weighted(rows[side == TRAIN], batches, retrained, params.seed)
    # Numbered afresh, so that nothing about the test rows reaches the training rows.
    train = train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
    later = list(range(retrained + 1, len(batches) + 1))
    return TrainTestSplit(
        schema, train, rows[side == TEST], method, later, int((side == NEITHER).sum())
    )


def _with_cut_from_training(
    rows: pd.DataFrame, schema: Schema, side: Array
) -> tuple[pd.DataFrame, Schema]:
    """A share becomes a bound on the first table's training rows, so that no batch moves it."""
    if not schema.cut:
        return rows, schema
    schema = schema.with_cut_fixed_on(rows[VALUE][(side == TRAIN) & (rows[BATCH] == 0)])
    assert schema.cut is not None
    return rows.assign(**{schema.target: schema.cut.codes(rows[VALUE].to_numpy())}), schema


def _sides(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> tuple[Array, Array]:
    compared = rows[schema.compared(by_time=method == "time")]
    codes, batch = rows[schema.target].to_numpy(), rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch):
        start, end = np.searchsorted(batch, [number, number + 1])
        copies = number_copies(compared.iloc[:end], codes[:end], params.split.repeats)
        units = find_units(copies, rows[schema.group].iloc[:end] if schema.group else None)
        trains, tests = (
            np.isin(units[start:], units[:start][side[:start] == which]) for which in (TRAIN, TEST)
        )
        side[start:end] = np.select(
            [trains & tests, trains, tests], [NEITHER, TRAIN, TEST], NEITHER
        )
        if len(fresh := start + np.flatnonzero(~trains & ~tests)):
            times = rows[schema.time].to_numpy()[fresh] if method == "time" else None
            if schema.is_background and method == "stratified":
                times = fresh  # the last rows, since a monitor must hold on later background
            fit, held = Splitter(codes[fresh], units[fresh], times).holdout(
                params.split.test_size, step_seed(params.seed, "split", int(number))
            )
            side[fresh[fit]], side[fresh[held]] = TRAIN, TEST
    return side, units


def _lacking(codes: Array, side: Array, schema: Schema, method: str) -> str:
    for which, name, least in ((TRAIN, "training", 2), (TEST, "test", 1)):
        counts = np.bincount(codes[side == which], minlength=len(schema.labelled_classes))
        if counts.min() < least:
            return (
                f"The {method} split leaves too few rows of {schema.classes[counts.argmin()]!r} "
                f"for {name}: {counts.min()} of {(codes == counts.argmin()).sum()}. Repeated rows "
                "and groups stay on one side. Change split.method or split.test_size, or add rows."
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
