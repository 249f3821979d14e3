"""`JournalAccess`: how one model reads from a journal and records its answers there."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import Array
from rarefold.history.state import Recalled
from rarefold.model.answers import Answers
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Record, Rows
from rarefold.parameters.params import JournalKeys
from rarefold.project.layout import Project
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.cells import normal_ids, storable, stored_columns, to_cells

# SQLAlchemy is imported on first use, so that a model without ids or entities starts sooner.
if TYPE_CHECKING:
    from rarefold.serving.journal.following import Follower
    from rarefold.serving.journal.store import Journal

# A URL with a password belongs in this variable, since Git keeps params.yaml.
JOURNAL = "RAREFOLD_JOURNAL"
# Entries that wait for a file's check go to the disk beyond this size.
SPOOLED_BYTES = 2**24
Entries = list[dict[str, Any]]


@dataclass
class JournalAccess:
    """A journal that is opened when it is first needed. Threads may share it.

    Attributes
    ----------
    place : str
        The path of an SQLite file, or a PostgreSQL URL.
    keep_days : float or None
        How long a scored row is kept.
    dry_run : bool
        Whether the journal is only read.
    """

    place: str
    keep_days: float | None = None
    dry_run: bool = False
    _followed: "tuple[FittedModel, Follower] | None" = None
    _lock: Any = field(default_factory=threading.Lock)

    @classmethod
    def of(cls, project: Project, keys: JournalKeys, dry_run: bool = False) -> Self:
        """Return a project's journal: that of `JOURNAL`, of `journal.url`, or its own file."""
        url = keys.url or str(project.journal)
        place = os.environ.get(JOURNAL) or (url if "://" in url else str(project.root / url))
        if place == str(project.journal) and not os.access(project.state, os.W_OK):
            if not dry_run:
                warn(f"{project.state} cannot be written, so scored rows are not recorded.")
            dry_run = True
        return cls(place, keys.keep_days, dry_run)

    @property
    def exists(self) -> bool:
        """Whether there may be anything to read."""
        return "://" in self.place or Path(self.place).exists()

    @cached_property
    def journal(self) -> "Journal":
        """The open journal."""
        from rarefold.serving.journal.store import Journal

        return Journal(self.place, self.keep_days)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if "journal" in vars(self):
            self.journal.close()

    def follower(self, model: FittedModel) -> "Follower | None":
        """Return the reader of this model's history, or None if there is nothing to read."""
        if model.history is None or (self.dry_run and not self.exists):
            return None
        from rarefold.serving.journal.following import Follower

        with self._lock:
            if self._followed is None or self._followed[0] is not model:
                self._followed = model, Follower(model.history, model.schema, self.journal)
            return self._followed[1]

    def recall(
        self, model: FittedModel, rows: pd.DataFrame, doubtful: Array | None = None, ids: Any = None
    ) -> Recalled | None:
        """Return the history of conformed rows, or None if there is no journal to add to it."""
        follower = self.follower(model)
        return follower.recall(rows, doubtful) if follower else None

    def record(self, entries: Entries) -> None:
        """Store the result of `entries_for`, unless this is a dry run."""
        if entries and not self.dry_run:
            self.journal.record(entries)

    @contextmanager
    def recording(
        self, model: FittedModel, at_end: bool, file: str | None = None
    ) -> Iterator[Record]:
        """Yield a function that records rows: at once, or `at_end` if the block raises nothing."""
        if not at_end:
            yield lambda *answered: self.record(_entries(model, *answered))
            return
        with SpooledTemporaryFile(SPOOLED_BYTES, "w+") as waiting:
            yield lambda *answered: print(json.dumps(_entries(model, *answered)), file=waiting)
            waiting.seek(0)
            for line in waiting:
                self.record(json.loads(line))


def _entries(model: FittedModel, rows: Rows, answers: Answers) -> Entries:
    """Return `entries_for` answered rows, once their ids and their context are conformed."""
    schema = model.schema
    ids = normal_ids(rows.ids or (), schema)
    if not ids or not (schema.entity or any(ids)):
        return []
    context = None
    if rows.context:
        with suppress(RarefoldError):  # the rows are recorded all the same
            context = pd.DataFrame(schema.conform_context(pd.DataFrame(rows.context)))
    return entries_for(model, rows.conformed, context, ids, answers.risk, answers.usual_alarms)


def entries_for(
    model: FittedModel,
    rows: pd.DataFrame,
    context: pd.DataFrame | None,
    ids: list[str | None],
    risk: Array,
    alarms: Array,
) -> Entries:
    """Return what the journal stores of those conformed rows that have an id or an entity.

    `context` has their time and group, if the model itself does not read those.
    """
    schema = model.schema
    if context is not None:
        rows = rows.assign(**{name: values.array for name, values in context.items()})
    entities = rows[schema.entity].tolist() if schema.entity else [None] * len(rows)
    times = ticks(rows[schema.time]) if schema.time in rows else np.full(len(rows), np.nan)
    cells = to_cells(rows[[name for name in stored_columns(schema) if name in rows]])
    columns = zip(ids, entities, times.tolist(), risk.tolist(), alarms.tolist(), cells, strict=True)
    return [
        {
            "key": _key(id, row),
            "id": id,
            "entity": storable(entity),
            "time": time if time == time else None,
            "version": model.version,
            "probability": probability,
            "alarm": alarm,
            "cells": row,
        }
        for id, entity, time, probability, alarm, row in columns
        if id or schema.entity  # a row with no entity still adds to its categories' history
    ]


def _key(id: str | None, cells: str) -> int:
    """Return the number by which a row is known again. An id alone may name two rows."""
    digest = blake2b(f"{id}\n{cells}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)
