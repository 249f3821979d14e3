"""A file of events in use, and the answers that a fact which cannot be read would bear on."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, StageFailed
from rarefold._core.numerics import Array
from rarefold.history.doubts import about_silent_logs, causes_of
from rarefold.history.state import History, Recalled
from rarefold.history.streams import NO_LEVEL, entity_places, hashed_levels
from rarefold.reading.inputs import read_cells, read_event_log
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks
from rarefold.serving.journal.cells import as_log, with_logged

if TYPE_CHECKING:
    from rarefold.serving.journal.store import Journal


class Log(NamedTuple):
    """The sound `events` of a file. For each bad row it has the cause and the hashed entity."""

    events: pd.DataFrame
    causes: dict[int, str]
    entities: dict[int, float]


def read_log(path: Path, schema: Schema, **reading: Any) -> Log:
    """Read a file of events, with the user's `reading` options, past any bad rows."""
    with doubting() as doubts:
        events = read_event_log(path, schema, **reading)
    causes = {int(row): doubt.cause for doubt in doubts for row in doubt.rows}
    if not causes:
        return Log(events, {}, {})
    name = str(schema.entity)
    cells = read_cells(path, schema.parser(**reading, expected=[name, schema.time]).reading)
    texts = cells.text(str(schema.reading.find(name, cells.names))).to_pylist()
    table = pd.DataFrame({name: texts}, cells.rows, dtype="str").loc[list(causes)]
    entities = hashed_levels(schema.conform_context(table)[name])
    return Log(events, causes, dict(zip(causes, entities.tolist(), strict=True)))


class LogFile:
    """The file that `data.events` names, which is read again once it changes."""

    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self._schema = schema
        self._read: tuple[Any, Log] | None = None

    def current(self) -> Log:
        """Return the log, as the same object while the file is unchanged."""
        if not self.path.exists():
            raise StageFailed(
                f"The log of events {self.path} is missing, and every answer depends on it. "
                "Restore it, as with `dvc pull`, or correct data.events."
            )
        status = self.path.stat()
        state = status.st_ino, status.st_mtime_ns, status.st_size
        if self._read is None or self._read[0] != state:
            try:
                self._read = state, read_log(self.path, self._schema)
            except RarefoldError as error:  # the rows that are being scored are not at fault
                raise StageFailed(str(error)) from None
        return self._read[1]


class Hole(NamedTuple):
    """A fact that cannot be read, of a hashed `entity`. With `NO_LEVEL` it may be anyone's.

    With `spellings`, which are a log's new names, it is of those who write one in another case.
    """

    entity: float
    time: float
    cause: str
    spellings: pd.Series | None = None


def logged_with_holes(
    history: History, file: LogFile | None, journal: "Journal", schema: Schema
) -> tuple[Array, list[Hole]]:
    """Return the places of the events that stand, and a hole for each bad row or skipped file.

    The events are the model's `later_events`, those of `data.events` and the journal's.
    """
    log, events = file and file.current(), journal.events()
    withdrawn = entity_places(as_log(events[~events["stands"]], schema), schema)
    given = entity_places(with_logged(log and log.events, events, schema), schema)
    logged = np.union1d(np.setdiff1d(history.logged(None, schema), withdrawn), given)
    holes = [
        Hole(NO_LEVEL, *found) for found in about_silent_logs(logged.imag, history.end, schema)
    ]
    if file and log:
        for row, entity in log.entities.items():
            cause = f"correct row {row} of {file.path.name}: {log.causes[row]}"
            holes.append(Hole(entity, -np.inf, cause))
        names, is_new = log.events[schema.entity], ticks(log.events[schema.time]) > history.end
        if len(new := names[is_new & ~names.isin(names[~is_new])].astype("str")):
            cause = f"{file.path.name} has this entity in another letter case. Write them alike"
            holes.append(Hole(NO_LEVEL, history.end, cause, new))
    files = journal.files()
    files = files[files["kind"] == "events"].drop_duplicates("name", keep="last")
    for name, entities in files.loc[files["state"] == "held", ["name", "reason"]].to_numpy():
        cause = (
            f"an event in {name} could not be read. Correct it and give it to `rarefold update` "
            "under that name, or use `rarefold journal accept`"
        )
        holes += [Hole(entity, -np.inf, cause) for entity in json.loads(entities)]
    return logged, holes


def with_holes(past: Recalled, holes: list[Hole], rows: pd.DataFrame, schema: Schema) -> Recalled:
    """Return the history of conformed rows, with a cause for each that a hole would be in."""
    if not holes:
        return past
    entities, times = hashed_levels(rows[schema.entity]), ticks(rows[schema.time])
    names, found = rows[schema.entity].astype("str"), []
    for entity, time, cause, spellings in holes:
        is_own = (entities == entity) | (entity == NO_LEVEL)
        if spellings is not None:
            strangers = spellings[~spellings.isin(names)]
            is_own = names.str.casefold().isin(strangers.str.casefold()).to_numpy()
        found.append((is_own & ~(times <= time), cause))
    causes = np.where(past.causes == "", causes_of(len(rows), found), past.causes)
    return Recalled(past.columns, causes)
