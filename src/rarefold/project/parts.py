"""Dividing a project's rows into those that train and those that test."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from rarefold.errors import RarefoldError
from rarefold.files import read_json, step_seed, write_json
from rarefold.project.ledger import Batch
from rarefold.project.rows import BATCH
from rarefold.recipe.params import Params
from rarefold.recipe.splits import Splitter, find_units, row_hashes
from rarefold.tables.columns import Array, generator
from rarefold.tables.schema import Schema

UNIT = "rarefold:unit"
TRAIN, TEST, NEITHER = 0, 1, 2


@dataclass
class Parts:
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

    def splitter(self, rows: pd.DataFrame) -> Splitter:
        return _splitter(rows, rows[UNIT].to_numpy(), self.schema, self.method)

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


def divide(rows: pd.DataFrame, schema: Schema, params: Params, batches: list[Batch]) -> Parts:
    """Split the table, and each batch on its own, so that no earlier row ever changes sides."""
    method, problem = params.split.method, ""
    for needs, column in (("time", schema.time), ("grouped", schema.group)):
        if method == needs and not column:
            raise RarefoldError(
                f"split.method is {needs}, so data.{needs.removesuffix('ed')} must name a column."
            )
    # Groups that last the whole time, such as sensors, cannot also be split by time.
    offered = [
        name for name, column in (("time", schema.time), ("grouped", schema.group)) if column
    ]
    choices = [method] if method != "auto" else offered or ["stratified"]
    for method in choices:
        side, units = _sides(rows, schema, params, method)
        if not (problem := _lacking(rows[schema.target].to_numpy(), side, schema, method)):
            break
    else:
        raise RarefoldError(problem)
    rows = rows.assign(**{UNIT: units})
    retrained = max((n for n, one in enumerate(batches, 1) if one.mode == "retrain"), default=0)
    train = _weighted(rows[side == TRAIN], batches, retrained, params.seed)
    # Numbered afresh, so that nothing about the test rows reaches the training rows.
    train = train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
    later = list(range(retrained + 1, len(batches) + 1))
    return Parts(schema, train, rows[side == TEST], method, later, int((side == NEITHER).sum()))


def _splitter(rows: pd.DataFrame, units: Array, schema: Schema, method: str) -> Splitter:
    times = rows[schema.time].to_numpy() if method == "time" else None
    return Splitter(rows[schema.target].to_numpy(), units, times)


def _sides(rows: pd.DataFrame, schema: Schema, params: Params, method: str) -> tuple[Array, Array]:
    # In a series, equal readings at different times are different rows.
    compared = [*schema.features, *([schema.time] if method == "time" else [])]
    hashes, batch = row_hashes(rows[compared]), rows[BATCH].to_numpy()
    side = np.full(len(rows), NEITHER)
    for number in np.unique(batch):
        start, end = np.searchsorted(batch, [number, number + 1])
        units = find_units(hashes[:end], rows[schema.group].iloc[:end] if schema.group else None)
        trains, tests = (
            np.isin(units[start:], units[:start][side[:start] == one]) for one in (TRAIN, TEST)
        )
        side[start:end] = np.select(
            [trains & tests, trains, tests], [NEITHER, TRAIN, TEST], NEITHER
        )
        if len(fresh := start + np.flatnonzero(~trains & ~tests)):
            splitter = _splitter(rows.iloc[fresh], units[fresh], schema, method)
            fit, held = splitter.holdout(
                params.split.test_size, step_seed(params.seed, "split", int(number))
            )
            side[fresh[fit]], side[fresh[held]] = TRAIN, TEST
    return side, units


def _lacking(codes: Array, side: Array, schema: Schema, method: str) -> str:
    for which, name, least in ((TRAIN, "training", 2), (TEST, "test", 1)):
        counts = np.bincount(codes[side == which], minlength=len(schema.classes))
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
