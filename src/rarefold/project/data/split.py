"""A project's training set and test set, and how they are made and stored."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import read_json, step_seed, write_json
from rarefold._core.numerics import generator
from rarefold.history.state import History
from rarefold.model.storage import dump_object, load_object
from rarefold.parameters.params import Params
from rarefold.project.data import sides
from rarefold.project.data.ledger import Batch
from rarefold.project.data.rows import BATCH, FIRST_LABEL
from rarefold.project.data.sides import NEITHER, TEST, TRAIN
from rarefold.project.data.stored_tables import load_table, save_table
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows
from rarefold.tasks.base import Task
from rarefold.tasks.registry import task_of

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
        return self.task.training_rows(rows, rows[UNIT].to_numpy(), self.method)

    def save(self, folder: Path) -> None:
        """Write the tables and a description of the split into `folder`."""
        about = {name: getattr(self, name) for name in ("method", "later", "set_aside", "batches")}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        for name in ("train", "test", "whole", *SERIES):
            if (table := getattr(self, name)) is not None:
                save_table(table, folder / f"{name}.parquet")
        if self.history:
            dump_object(self.history, folder / HISTORY)

    @classmethod
    def load(cls, folder: Path, history: bool = False) -> Self:
        """Read a saved split, and if it is wanted any `history`, with the tables behind it."""
        parts = read_json(folder / "split.json")
        for name in ("train", "test", "whole", *SERIES * history):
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
) -> TrainTestSplit:
    """Split the rows into a training set and a test set, as the `split` parameters say.

    `supplied` has the rows of `data.test`, which are then the only test rows. `log` has the events
    of `data.events`. Entities' histories are computed first, over all of the rows.
    """
    series = rows
    rows, task, history = task.for_split(params.split.method).examples(rows, log)
    if supplied is not None:
        supplied = task.later_examples(supplied, history, log)
    if rows is not series:  # an outcome has taken the label's place
        rows = rows.assign(**{FIRST_LABEL: rows[task.schema.target]})
    is_holdout = task.evaluation(params) == "holdout"
    method = sides.choose_method(rows, task, params)
    if is_holdout:
        side, groups, joined = sides.assign_sides(rows, task, params, method)
    else:
        side = np.repeat([TRAIN, TEST], [len(rows), 0 if supplied is None else len(supplied)])
        rows = pd.concat([rows, supplied])
        groups = sides.split_groups(rows, task, params, method)
        side[(side == TEST) & np.isin(groups, groups[side == TRAIN])] = NEITHER
        joined = rows[BATCH].to_numpy()
    rows, task = sides.with_target_fixed(rows.assign(**{UNIT: groups, JOINED: joined}), task, side)
    if problem := sides.class_shortage(task.codes(rows), side, task, params, method):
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
    )
    # After an update, a test of the latest rows would otherwise keep the new batch from the model.
    needs_refit = method == "time" and bool(batches)
    if is_holdout and (needs_refit if params.split.refit is None else params.split.refit):
        every_row = rows.assign(**{JOINED: rows[BATCH]})
        split.whole = _as_learned(every_row, batches, last_retrained, params.seed)
    if history:
        split.history, split.series, split.log = history, series, log
    return split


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
