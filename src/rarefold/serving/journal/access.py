"""`JournalAccess`: how one model reads from a journal and records its answers there."""

import os
import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, warn
from rarefold._core.numerics import Array
from rarefold.history.doubts import STRANGERS
from rarefold.history.register import RegisterHistory
from rarefold.history.state import Recalled
from rarefold.model.answers import Answers
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Record, Rows
from rarefold.parameters.params import JournalKeys
from rarefold.project.layout import Project
from rarefold.project.versions.reading import read_record
from rarefold.schema.batch_check import is_broken
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, ticks
from rarefold.serving.journal.cells import (
    counts_in_dates,
    label_delay,
    normal_ids,
    storable,
    stored_columns,
    to_cells,
    with_logged,
)
from rarefold.serving.journal.log_file import LogFile, logged_with_holes, with_holes
from rarefold.tasks.registry import task_of

# SQLAlchemy is imported on first use, so that a model without ids or entities starts sooner.
if TYPE_CHECKING:
    from rarefold.serving.journal.following import Follower
    from rarefold.serving.journal.store import Journal

# A URL with a password belongs in this variable, since Git keeps params.yaml.
JOURNAL = "RAREFOLD_JOURNAL"
# The journal that `export` starts beside its model.
EXPORTED = "journal.db"
# Entries that wait for a file's check go to the disk beyond this size.
SPOOLED_BYTES = 2**24
SECONDS_PER_DAY = 86_400
Entries = list[dict[str, Any]]


@dataclass
class JournalAccess:
    """A journal that is opened when it is first needed. Threads may share it.

    Attributes
    ----------
    place : str
        The path of an SQLite file, or a PostgreSQL URL.
    dry_run : bool
        Whether the journal is only read.
    replaces : bool
        Whether a row without an id replaces a recorded row of its entity and time.
    project, keys : optional
        The project whose `data.events` is read, and whose `keep_days` the journal is given.
    """

    place: str
    dry_run: bool = False
    replaces: bool = False
    project: Project | None = None
    keys: JournalKeys | None = None
    _followed: "tuple[FittedModel, Follower] | None" = None
    _log: tuple[Schema, LogFile | None] | None = None
    _pruned_at: float = 0.0
    _lock: Any = field(default_factory=threading.Lock)

    @classmethod
    def of(
        cls,
        project: Project,
        keys: JournalKeys,
        dry_run: bool = False,
        place: str | None = None,
        replaces: bool = False,
    ) -> Self:
        """Return a project's journal: at `place`, `JOURNAL` or `journal.url`, or its own file."""
        url = keys.url or str(project.journal)
        place = (
            place or os.environ.get(JOURNAL) or (url if "://" in url else str(project.root / url))
        )
        return cls(place, dry_run, replaces, project, keys)

    @property
    def exists(self) -> bool:
        """Whether there may be anything to read."""
        return "://" in self.place or Path(self.place).exists()

    @cached_property
    def journal(self) -> "Journal":
        """The open journal."""
        from rarefold.serving.journal.store import Journal

        journal = Journal(self.place, read_only=self.dry_run)
        if self.keys and not self.dry_run:
            journal.set_retention(self.keys.keep_days, self._data_keys().get("label_delay"))
        return journal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if "journal" in vars(self):
            self.journal.close()

    def events(self, schema: Schema) -> pd.DataFrame | None:
        """Return the events of `data.events` and of the journal, or None for a model of no log."""
        if not task_of(schema).needs_log:
            return None
        log = self._log_file(schema)
        return with_logged(log and log.current().events, self.journal.events(), schema)

    def _data_keys(self) -> dict[str, Any]:
        """Return the keys under `data` of any project. A mistake there must not stop scoring."""
        if self.project is None:
            return {}
        try:
            return self.project.params().data.model_dump()
        except RarefoldError:
            live = read_record(self.project).live
            settings = live["recipe"]["settings"] if live else {}
            return {key.removeprefix("data."): value for key, value in settings.items()}

    def _log_file(self, schema: Schema) -> LogFile | None:
        """Return any project's `data.events`. Its name is looked up once for each model."""
        if self._log is None or self._log[0] is not schema:
            name = task_of(schema).needs_log and self._data_keys().get("events")
            file = LogFile(self.project.root / name, schema) if self.project and name else None
            self._log = schema, file
        return self._log[1]

    def follower(self, model: FittedModel) -> "Follower | None":
        """Return the reader of this model's history, or None if there is nothing to read."""
        if model.schema.is_register:  # its history is its events alone
            return None
        if model.history is None or (self.dry_run and not (self.exists or model.task.needs_log)):
            return None
        from rarefold.serving.journal.following import Follower

        journal = self.journal
        with self._lock:
            if self._followed is None or self._followed[0] is not model:
                log = self._log_file(model.schema)
                self._followed = model, Follower(model.history, model.task, journal, log)
            return self._followed[1]

    def recall(
        self,
        model: FittedModel,
        rows: pd.DataFrame,
        doubtful: Array | None = None,
        ids: Sequence[Any] | None = None,
    ) -> Recalled | None:
        """Return the history of conformed rows, or None if there is no journal to add to it."""
        if isinstance(model.history, RegisterHistory):
            log = self._log_file(model.schema)
            logged, holes = logged_with_holes(model.history, log, self.journal, model.schema)
            past = replace(model.history, later_events=logged).recall(rows, model.schema)
            return with_holes(past, holes, rows, model.schema)
        if not (follower := self.follower(model)):
            return None
        keys = normal_ids(ids or [None] * len(rows))
        replaced = []
        if self.replaces or any(keys):
            entries = entries_for(model.schema, rows, keys, probability=np.zeros(len(rows)))
            replaced = self.journal.replaced_by(entries, self.replaces)
            # A row that a later one of the same file corrects is seen by no other.
            if own := {id(row) for row in replaced if "number" not in row}:
                is_corrected = np.array([id(entry) in own for entry in entries])
                doubtful = is_corrected if doubtful is None else doubtful | is_corrected
        return follower.recall(rows, doubtful, [row for row in replaced if "number" in row])

    @contextmanager
    def recording(
        self, model: FittedModel, at_end: bool, file: str | None = None
    ) -> Iterator[Record]:
        """Yield a function that records rows: at once, or `at_end` if the block raises nothing."""
        number = cache(lambda: self.journal.add_file(file, "rows") if file else None)

        def store(entries: Entries) -> None:
            if entries and not self.dry_run:
                self.journal.record(entries, number(), self.replaces)
                self._prune(model)

        if not at_end:
            yield lambda *answered: store(_entries(model, *answered))
            return
        with SpooledTemporaryFile(SPOOLED_BYTES) as waiting:
            yield lambda *answered: pickle.dump(_entries(model, *answered), waiting)
            end = waiting.tell()
            waiting.seek(0)
            while waiting.tell() < end:
                store(pickle.load(waiting))

    def _prune(self, model: FittedModel) -> None:
        """Once a day, delete the rows that the journal need no longer keep, and say so."""
        if time.time() - self._pruned_at < SECONDS_PER_DAY:
            return
        self._pruned_at = time.time()
        days, delay = self.journal.retention()
        if days is None:
            return
        schema = model.schema
        wait = (
            schema.timeline.horizon + schema.timeline.delay
            if schema.timeline
            else schema.label_delay
        )
        with suppress(RarefoldError):  # it may be another model's
            wait = max(wait, label_delay(schema, delay))
        if counts_in_dates(schema):  # a label may well come as late again as it is due
            days = max(days, 2 * wait / TICKS_PER_UNIT["day"])
            wait = 0
        oldest = time.time() - days * SECONDS_PER_DAY
        if n_rows := self.journal.prune(oldest, wait, model.task.needs_log):
            warn(
                f"Deleted {counted(n_rows, 'row')} from the journal {self.journal.name}, scored "
                f"over {days:g} days ago. journal.keep_days says how long rows are kept."
            )


def _entries(model: FittedModel, rows: Rows, answers: Answers) -> Entries:
    """Return `entries_for` answered rows, once their ids and their context are conformed."""
    schema = model.schema
    ids = normal_ids(rows.ids or ())
    if not ids or not (schema.entity or any(ids)):
        return []
    table = rows.conformed
    # The rows are recorded all the same.
    with suppress(RarefoldError), doubting():
        context = schema.conform_context(pd.DataFrame(rows.context)) if rows.context else {}
        table = table.assign(**{name: values.array for name, values in context.items()})
    # A sound row still counts for later ones, although its own history was incomplete.
    is_doubtful = is_broken(answers.doubtful) | (answers.doubtful == STRANGERS)
    answer = {
        "version": np.full(len(table), model.version),
        # A row without a flag is no missed case, so it is recorded as one that was not scored.
        "probability": _blanked(answers.risk, answers.unflagged),
        "alarm": answers.usual_alarms,
        "doubtful": _blanked(answers.doubtful, ~is_doubtful),
    }
    if "expected" in answers.columns:
        answer["expected"] = answers.columns["expected"]
    return entries_for(schema, table, ids, **answer)


def _blanked(values: Array, mask: Array | None) -> Array:
    """Return the values with None wherever any mask is true."""
    return values if mask is None else np.where(mask, np.array(None), values)


def entries_for(
    schema: Schema, rows: pd.DataFrame, ids: list[str | None], **answer: Array
) -> Entries:
    """Return what the journal stores of those conformed rows that have an id or an entity.

    `answer` has the journal's columns about the rows' answers, if they were scored.
    """
    from rarefold.serving.journal.matching import place_of

    entities = list(map(storable, rows[schema.entity] if schema.entity else [None] * len(rows)))
    rows = rows[[name for name in stored_columns(schema) if name in rows]]
    times: list[float | None] = [None] * len(rows)
    if schema.time in rows:
        times = [tick if np.isfinite(tick) else None for tick in ticks(rows[schema.time]).tolist()]
        # One blank time makes floats of a file's whole numbers, and its rows must stay the same.
        if rows[schema.time].dtype.kind == "f":
            whole = [int(tick) if tick.is_integer() else tick for tick in rows[schema.time]]
            rows = rows.assign(**{str(schema.time): np.array(whole, object)})
    columns: dict[str, Any] = {
        "id": ids,
        "entity": entities,
        "time": times,
        "cells": to_cells(rows),
    }
    columns["place"] = map(place_of, entities, times) if schema.entity else entities
    columns |= {name: values.tolist() for name, values in answer.items()}
    entries = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    # A row with no entity still adds to its categories' history.
    return [entry for entry in entries if entry["id"] or schema.entity]
