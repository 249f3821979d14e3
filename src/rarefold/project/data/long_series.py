"""Sampling a large table of entities, whose history must still see every row in order of time."""

import pickle
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from io import SEEK_END
from tempfile import TemporaryFile

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.history.outcomes import outcomes
from rarefold.history.streams import entity_places, timeline_of
from rarefold.schema.infer import with_timeline
from rarefold.schema.sampled import STANDS_FOR, chances_for, draws, final_weights
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.splits import UNKNOWN
from rarefold.schema.timeline import ticks
from rarefold.tasks.base import Task

# A piece has about this many cells and at most so many rows, which bounds its history's memory.
PIECE_CELLS = 10_000_000
PIECE_ROWS = 600_000


class TimePieces:
    """Conformed rows in a temporary file, which come back in pieces between these `edges` in time.

    The rows whose numbers are `taken` do not come back.
    """

    def __init__(self, time: str, edges: Array) -> None:
        self.time, self.edges = time, edges
        self.taken = pd.Index([], np.int64)
        self._offsets: dict[int, list[int]] = defaultdict(list)
        # The file has no name, so that no rows stay behind, even after a kill.
        self._file = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, rows: pd.DataFrame) -> None:
        for number, part in rows.groupby(np.searchsorted(self.edges, ticks(rows[self.time]))):
            self._offsets[number].append(self._file.seek(0, SEEK_END))
            pickle.dump(part, self._file)

    def __iter__(self) -> Iterator[pd.DataFrame]:
        for number in sorted(self._offsets):
            rows = pd.concat(map(self._read, self._offsets[number]))
            yield rows[~rows.index.isin(self.taken)]

    def _read(self, offset: int) -> pd.DataFrame:
        self._file.seek(offset)
        return pickle.load(self._file)


def sample_of_series(
    pieces: Iterable[pd.DataFrame], pilot: Source, task: Task, log: pd.DataFrame | None, seed: int
) -> tuple[Task, pd.DataFrame, TimePieces]:
    """Return the task with the whole table's timeline, its conformed sample, and the other rows."""
    schema = task.schema
    assert pilot.weights is not None and schema.time
    piece_rows = min(PIECE_ROWS, PIECE_CELLS / pilot.table.shape[1])
    levels = np.arange(piece_rows, pilot.weights.sum(), piece_rows) / pilot.weights.sum()
    times = ticks(schema.conform_context(pilot.table)[schema.time])
    weights = pilot.weights[pilot.table.index]
    stored = TimePieces(
        schema.time, np.quantile(times, levels, weights=weights, method="inverted_cdf")
    )

    def keys_of(table: pd.DataFrame) -> pd.DataFrame:
        stored.add(rows := task.conform(table))
        return rows[[schema.entity, schema.time, schema.target]].copy()

    keys = pd.concat(map(keys_of, pieces))
    # The pilot's rows lie too far apart to show the entities' pace.
    whole = timeline_of(with_timeline(replace(schema, columns={}), replace(pilot, table=keys)))
    pace = {name: getattr(whole, name) for name in ("gap", "returning", "shared_calendar")}
    task = task.changed(timeline=replace(timeline_of(schema), **pace))
    weights = _weights(keys, task.schema, log, pilot.roles.max_rows, seed)
    del keys
    rows = pd.concat(piece[piece.index.isin(weights.index)] for piece in stored).sort_index()
    stored.taken = weights.index
    return task, rows.assign(**{STANDS_FOR: weights}), stored


def _weights(
    keys: pd.DataFrame, schema: Schema, log: pd.DataFrame | None, most: int, seed: int
) -> pd.Series:
    """Return the weights of the rows to keep, by row number. An event's rows go together.

    A row of weight 0 is no example, and is only there for the others' outcomes.
    """
    labels = keys[schema.target].to_numpy()
    codes, event_times = outcomes(keys, schema, labels, log)
    is_unknown = codes == UNKNOWN
    common = np.bincount(codes[~is_unknown], minlength=1).argmax()
    # A label that is too young will be an outcome once later rows have come.
    codes = np.where(is_unknown & (not timeline_of(schema).horizon), labels, codes)
    codes[codes == UNKNOWN] = common
    chances = chances_for(np.bincount(codes), most)[codes]
    drawn = draws(np.arange(len(keys)), seed)
    places = entity_places(keys, schema)
    in_event = ~np.isnan(event_times)
    events = pd.factorize(places.real[in_event] + 1j * event_times[in_event])[0]
    drawn[in_event] = draws(len(keys) + events, seed)
    strata = 2 * codes + is_unknown
    weights = final_weights(drawn, chances, strata, np.bincount(strata), most)
    is_kept = weights > 0
    is_kept[_settling(places, labels, is_kept & (codes != common), schema)] = True
    return pd.Series(weights[is_kept], keys.index[is_kept])


def _settling(places: Array, labels: Array, is_rare: Array, schema: Schema) -> Array:
    """Return the positions of the rows with which a sample has the whole table's outcomes.

    With a horizon, those are the events and where each series ends. Otherwise they are the rows
    that part a run of rare ones from the run before.
    """
    order = np.lexsort((labels, places.imag, places.real))
    labelled = order[labels[order] != UNKNOWN]
    needed = [[places.imag.argmin(), places.imag.argmax()]]
    if timeline_of(schema).horizon:
        ends = (each[np.diff(places.real[each], append=np.inf) != 0] for each in (order, labelled))
        return np.concatenate([*needed, *ends, np.flatnonzero(labels == 1)])
    return np.concatenate([*needed, labelled[:-1][is_rare[labelled[1:]]]])
