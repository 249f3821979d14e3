"""A project's training set and test set, and how they are made and stored."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.files import read_json, step_seed, write_json
from rarefold._core.numerics import Array, generator
from rarefold.history.censoring import weights_of
from rarefold.history.examples import (
    columns_without_new_labels,
    examples,
    later_examples,
    with_calendar,
    with_times,
)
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

# The column with each row's split group.
UNIT = "rarefold:unit"
# The column with the number of the batch with which a row joined the training rows. In a split by
# time that can be a later batch than its own.
JOINED = "rarefold:joined"
HISTORY = "history.skops"
WITHOUT_LABELS = "without_labels.parquet"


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
    whole : TrainTestSplit, optional
        With `split.refit`, the split in which every row trains. It gives the published model.
    history : History, optional
        For entities, the history of all the rows.
    without_labels : DataFrame, optional
        For entities, the test rows' history columns had no label come in after the training rows.
    """

    schema: Schema
    train: pd.DataFrame
    test: pd.DataFrame
    method: str
    later: list[int]
    set_aside: int
    batches: list[dict[str, Any]] = field(default_factory=list)
    whole: "TrainTestSplit | None" = None
    history: History | None = None
    without_labels: pd.DataFrame | None = None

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
        schema = self.schema
        training_rows = TrainingRows(
            rows[list(dict.fromkeys([*schema.columns, *schema.context]))],
            rows[schema.target].to_numpy(),
            rows[UNIT].to_numpy(),
            weights_of(rows),
            extremity=schema.target_type.extremity(rows),
        )
        return with_times(training_rows, rows, schema, self.method)

    def save(self, folder: Path) -> None:
        """Write both tables and a description of the split into `folder`."""
        about = {name: getattr(self, name) for name in ("method", "later", "set_aside", "batches")}
        write_json(folder / "split.json", {"schema": self.schema.to_dict(), **about})
        save_table(self.train, folder / "train.parquet")
        save_table(self.test, folder / "test.parquet")
        if self.whole:
            replace(self.whole, history=None).save(folder / "whole")
        if self.history:
            dump_object(self.history, folder / HISTORY)
        if self.without_labels is not None:
            save_table(self.without_labels, folder / WITHOUT_LABELS)

    @classmethod
    def load(cls, folder: Path, test: bool = True) -> Self:
        """Read a saved split. With `test=False` the test rows are not read, and `test` is empty."""
        about = read_json(folder / "split.json")
        train_rows = load_table(folder / "train.parquet")
        test_rows = load_table(folder / "test.parquet") if test else train_rows.iloc[:0]
        if test and (folder / WITHOUT_LABELS).exists():
            about["without_labels"] = load_table(folder / WITHOUT_LABELS)
        return cls(Schema.from_dict(about.pop("schema")), train_rows, test_rows, **about)

    @classmethod
    def load_for_training(cls, folder: Path) -> Self:
        """Read a saved split without its `test`, but with its `whole` and its `history`."""
        split = cls.load(folder, test=False)
        if (path := folder / HISTORY).exists():
            split.history = load_object(path.read_bytes(), path)
        if (folder / "whole").exists():
            split.whole = replace(cls.load(folder / "whole", test=False), history=split.history)
        return split


def split_train_test(
    rows: pd.DataFrame,
    schema: Schema,
    params: Params,
    batches: list[Batch],
    supplied: pd.DataFrame | None = None,
    log: pd.DataFrame | None = None,
) -> TrainTestSplit:
    """Split the rows into a training set and a test set, as the `split` parameters say.

    `supplied` has the rows of `data.test`, which are then the only test rows. `log` has the events
    of `data.events`. Entities' histories are computed first, over all of the rows.
    """
    raw_rows = rows
    rows, schema, history = examples(rows, with_calendar(schema, params.split.method), log)
    if supplied is not None:
        supplied = later_examples(supplied, schema, history, log)
    if history or schema.follow_up:
        rows = rows.assign(**{FIRST_LABEL: rows[schema.target]})
    method = sides.choose_method(rows, schema, params)
    is_holdout = supplied is None and params.split.evaluation != "cross_validation"
    if is_holdout:
        side, groups, joined = sides.assign_sides(rows, schema, params, method)
    else:
        side = np.repeat([TRAIN, TEST], [len(rows), 0 if supplied is None else len(supplied)])
        rows = pd.concat([rows, supplied])
        groups = sides.split_groups(rows, schema, params, method)
        side[(side == TEST) & np.isin(groups, groups[side == TRAIN])] = NEITHER
        joined = rows[BATCH].to_numpy()
    rows = rows.assign(**{UNIT: groups, JOINED: joined})
    rows, schema = sides.with_target_fixed(rows, schema, side)
    if problem := sides.class_shortage(
        rows[schema.target].to_numpy(), side, schema, params, method
    ):
        raise RarefoldError(problem)

    split = _split_by(side, rows, schema, method, batches, params.seed)
    split.history = history
    # After an update, a test of the latest rows would otherwise keep the new batch from the model.
    needs_refit = method == "time" and bool(batches)
    if is_holdout and (needs_refit if params.split.refit is None else params.split.refit):
        every_row = rows.assign(**{JOINED: rows[BATCH]})
        whole = _split_by(
            np.full(len(rows), TRAIN), every_row, schema, method, batches, params.seed
        )
        split.whole = replace(whole, history=history)
    if is_holdout and history:
        split.without_labels = columns_without_new_labels(raw_rows, split.test, schema, log)
    return split


def _split_by(
    side: Array, rows: pd.DataFrame, schema: Schema, method: str, batches: list[Batch], seed: int
) -> TrainTestSplit:
    """Return the split in which each row is on its `side`."""
    is_train = side == TRAIN
    is_set_aside = side == NEITHER
    if schema.time:
        times = rows[schema.time]
        in_training_period = times.between(times[is_train].min(), times[is_train].max())
        schema = replace(schema, training_share=float(is_train.sum() / in_training_period.sum()))
        if schema.timeline and method == "time":  # the rows of the gap before the test are no leak
            is_set_aside &= (times >= times[side == TEST].min()).to_numpy()
    retrained = [number for number, batch in enumerate(batches, 1) if batch.mode == "retrain"]
    last_retrained = max(retrained, default=0)
    in_order_learned = rows[is_train].sort_values(JOINED, kind="stable")
    train = _repeat_by_weight(in_order_learned, batches, last_retrained, seed)
    # Renumber the groups, so that nothing about the test rows reaches the training rows.
    train = train.assign(**{UNIT: pd.factorize(train[UNIT])[0]})
    return TrainTestSplit(
        schema,
        train,
        rows[side == TEST],
        method,
        later=list(range(last_retrained + 1, len(batches) + 1)),
        set_aside=int(is_set_aside.sum()),
        batches=[asdict(batch) for batch in batches],
    )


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
