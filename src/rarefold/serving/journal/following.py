"""Reading entities' history from a model and from the journal's facts together."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.history.state import History, Recalled, is_among
from rarefold.history.streams import Series, hashed_levels, timeline_of
from rarefold.schema.parsing import parse
from rarefold.schema.timeline import later, ticks, time_value
from rarefold.serving.journal.cells import from_cells, with_labels
from rarefold.serving.journal.log_file import Hole, Log, LogFile, logged_with_holes, with_holes
from rarefold.serving.journal.matching import Entry
from rarefold.serving.journal.store import Journal, Position
from rarefold.tasks.base import Task

# A stretch has this many entries, and is divided when it has twice as many.
STRETCH = 500
# This many stretches before a row are left out of the sums, so that a row which is a little late is
# as quick as any other. They are folded in when there are twice as many.
KEPT_APART = 2
# At most this many stretches are folded at once, which bounds the memory.
FOLDED_AT_ONCE = 100
# A request waits this long for another, which may be reading a long journal for a new model.
TURN_SECONDS = 30
# The `order` of a logged event. That of a row or its label is minus the row's number.
LOGGED = -(2**62)
_NOTHING = np.empty(0, complex)
# The sums of all entries before a stretch, by that stretch's start.
Sums = dict[float, History]


class Follower:
    """A model's history, kept up to date with the journal. Threads may share it.

    The journal's rows, labels and events are held in stretches, in the order of the times from
    which each counts. The sums of all before a stretch are kept for a few stretches, at doubling
    distances from the end. So a late or a corrected row costs in proportion to how late it is.
    Where entities share no calendar, the stretches are of entities, and no sums are needed.

    `log_file` is the project's `data.events`, if it has one.
    """

    def __init__(
        self,
        history: History,
        task: Task,
        journal: Journal,
        log_file: LogFile | None,
    ) -> None:
        self._of_model = history
        self._task = task
        self._schema = task.schema
        self._timeline = timeline_of(task.schema)
        self._journal = journal
        self._log_file = log_file
        self._lock = threading.Lock()
        self._start_again()

    def _start_again(self) -> None:
        self._position = Position()
        self._highest_number = 0
        self._log: Log | None = None
        self._unread_events: list[Hole] = []
        self._damaged_rows: dict[int, Hole] = {}
        self._logged: Array | None = None
        self._starts = np.array([-np.inf])
        self._stretches = [self._series([])]
        self._sums: Sums = {-np.inf: replace(self._of_model, later_events=None)}
        # A row from before the model's end may have only the journal to go by.
        self._sums_alone: Sums = {-np.inf: History(holds=self._of_model.holds)}

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        """Take this thread's turn, and read what any process has written since."""
        if not self._lock.acquire(timeout=TURN_SECONDS):
            raise self._journal.unavailable("it is still being read")
        try:
            self._read_changes()
            yield
        finally:
            self._lock.release()

    def catch_up(self) -> None:
        """Read the journal and fold it, so that the next row need not wait for that."""
        with self._up_to_date():
            if self._timeline.shared_calendar:
                self._folded(self._sums, max(len(self._stretches) - 1 - KEPT_APART, 0))

    def recall(
        self, rows: pd.DataFrame, doubtful: Array | None = None, replaced: Sequence[Entry] = ()
    ) -> Recalled:
        """Return the history columns of conformed rows, from the facts that come before them.

        `doubtful` is as for `History.recall`. The journal's rows in `replaced` are not seen.
        """
        times = ticks(rows[self._schema.time])
        times = times[np.isfinite(times)]
        times = times if len(times) else np.array([self._of_model.end])
        earliest = min([np.min(times), *(row["time"] or np.inf for row in replaced)])
        fallback = None
        with self._up_to_date():
            if self._timeline.shared_calendar:
                first, last = self._positions([earliest, np.max(times)])
                summed = self._latest_summed(self._sums, first)
                start = summed if first - summed <= 2 * KEPT_APART else first - KEPT_APART
                history, others = self._folded(self._sums, start), self._stretches[start : last + 1]
                if earliest < self._of_model.end:
                    fallback = self._folded(self._sums_alone, start)
            else:
                positions = np.unique(self._positions(hashed_levels(rows[self._timeline.entity])))
                history, others = self._sums[-np.inf], [self._stretches[at] for at in positions]
            damaged = self._damaged_rows.keys() - {row["number"] for row in replaced}
            holes = [*self._unread_events, *map(self._damaged_rows.__getitem__, sorted(damaged))]
        if replaced:
            unseen = [-row["number"] for row in replaced]
            others = [part.where(~np.isin(part.order, unseen)) for part in others]
        past = history.recall(rows, self._schema, others, doubtful=doubtful, fallback=fallback)
        return with_holes(past, holes, rows, self._schema)

    # Following the journal

    def _read_changes(self) -> None:
        writes = self._journal.writes_after(self._position)
        if writes is None:  # it has been restored from a backup
            self._start_again()
            writes = self._journal.writes_after(self._position) or []
        if self._task.needs_log:
            log = self._log_file.current() if self._log_file else None
            has_events = any(write.kind != "rows" for write in writes)
            if self._logged is None or log is not self._log or has_events:
                logged, self._unread_events = logged_with_holes(
                    self._of_model, self._log_file, self._journal, self._schema
                )
                if not self._of_model.assumes_quiet and (logged.imag > self._of_model.end).any():
                    # Before format 5, a model counted no later row among its labels.
                    self._of_model = replace(self._of_model, assumes_quiet=True)
                    self._start_again()
                    return self._read_changes()
                self._set_logged(logged)
                self._log = log
        if not writes:
            return None
        self._drop_rows(
            [number for write in writes for number in json.loads(write.removed or "[]")]
        )
        for chunk in self._journal.changed_rows(self._position.number):
            self._drop_rows([row.number for row in chunk])
            self._highest_number = max(self._highest_number, *(row.number for row in chunk))
            self._add(self._series([row for row in chunk if row.is_current and not row.doubtful]))
        self._position = Position(writes[-1].number, writes[-1].token)
        return None

    def _set_logged(self, logged: Array) -> None:
        before = _NOTHING if self._logged is None else self._logged
        if len(gone := np.setdiff1d(before, logged)):
            self._drop(lambda part: (part.order == LOGGED) & is_among(part.places, gone))
        self._add(self._series([], np.setdiff1d(logged, before)))
        self._logged = logged

    def _series(self, stored: Sequence[Any], logged: Array = _NOTHING) -> Series:
        """Return the entries of stored rows, with the labels that may be used, and of events."""
        schema, timeline = self._schema, self._timeline
        names = [timeline.entity, str(schema.time), *timeline.shared_keys, *timeline.numbers]
        names += [schema.exposure] if schema.exposure else []
        rows = from_cells([row.cells for row in stored], schema, names)
        labels = [row.label if row.settled and not row.suspect else None for row in stored]
        codes = None
        if any(labels):
            rows = with_labels(rows, labels, self._task)
            codes = rows[schema.target].to_numpy()
        numbers = np.array([row.number for row in stored], np.int64)
        if not (has_time := np.isfinite(ticks(rows[schema.time]))).all():
            self._note_damaged(list(compress(stored, ~has_time)))
            rows, numbers = rows[has_time], numbers[has_time]
            codes = None if codes is None else codes[has_time]
        series = self._of_model.series(rows, schema, codes, logged)
        series.order = np.append(-numbers, np.full(len(logged), LOGGED))[series.order]
        is_labelled = series.is_row & ~np.isnan(series.events)
        if not (timeline.delay and is_labelled.any()):
            return series
        # A label counts from a later time than its row, so it is an entry of its own.
        of_labels = series.where(is_labelled)
        of_labels.is_row[:] = False
        series.events[is_labelled] = np.nan
        return Series.joined([series, of_labels])

    def _note_damaged(self, unread: Sequence[Any]) -> None:
        """Note a hole for each of these stored rows that had a time when it was recorded."""
        entities = hashed_levels(pd.Series([row.entity for row in unread], dtype="str"))
        cause = "the journal's row of {} is damaged. Score that row again, with --replace"
        for row, entity in zip(unread, entities.tolist(), strict=True):
            if row.time is not None and row.entity is not None:
                when = time_value(row.time, self._schema.time_kind == parse.DATE)
                self._damaged_rows[row.number] = Hole(entity, row.time, cause.format(when))

    # The stretches and their sums

    def _keys(self, series: Series) -> Array:
        """Return what orders the entries: the time from which each counts, or else its entity."""
        if not self._timeline.shared_calendar:
            return series.places.real
        times = series.places.imag
        return np.where(series.is_row, times, later(times, self._timeline.delay))

    def _positions(self, keys: Any) -> Array:
        return np.searchsorted(self._starts, keys, "right") - 1

    def _add(self, series: Series) -> None:
        # From the last, so that dividing a stretch moves none of those that are still to come.
        for position, part in _divided(series, self._positions(self._keys(series)))[::-1]:
            joined = Series.joined([self._stretches[position], part])
            self._replace(position, joined)
            if len(joined.ids) > 2 * STRETCH:
                keys = self._keys(joined)
                cuts = np.setdiff1d(np.sort(keys)[STRETCH : 1 - STRETCH : STRETCH], keys.min())
                parts = _divided(joined, np.searchsorted(cuts, keys, "right"))
                self._stretches[position : position + 1] = [part for _, part in parts]
                self._starts = np.insert(self._starts, position + 1, cuts)

    def _drop_rows(self, numbers: list[int]) -> None:
        for number in self._damaged_rows.keys() & numbers:
            del self._damaged_rows[number]
        if orders := sorted(-number for number in numbers if number <= self._highest_number):
            chosen = np.array(orders)
            self._drop(lambda part: is_among(part.order, chosen))

    def _drop(self, choose: Callable[[Series], Array]) -> None:
        for position, stretch in enumerate(self._stretches):
            if (is_dropped := choose(stretch)).any():
                self._replace(position, stretch.where(~is_dropped))

    def _replace(self, position: int, stretch: Series) -> None:
        """Put in a changed stretch, and forget the sums that had the old one."""
        self._stretches[position] = stretch
        for sums in (self._sums, self._sums_alone):
            for start in [start for start in sums if start > self._starts[position]]:
                del sums[start]

    def _latest_summed(self, sums: Sums, position: int) -> int:
        """Return the latest stretch up to this one before which the sums are kept."""
        return int(self._positions(max(start for start in sums if start <= self._starts[position])))

    def _folded(self, sums: Sums, position: int) -> History:
        """Return the sums of all that comes before a stretch, and keep some for later."""
        while (done := self._latest_summed(sums, position)) < position:
            distance = position - done
            step = distance if distance <= 4 * KEPT_APART else min(distance // 2, FOLDED_AT_ONCE)
            entries = Series.joined(self._stretches[done : done + step])
            folded = sums[self._starts[done]].extended(entries, self._schema)
            oldest_by_distance = {
                int(len(self._stretches) - self._positions(start)).bit_length(): start
                for start in sorted(sums, reverse=True)
            }
            for start in sums.keys() - oldest_by_distance.values():
                del sums[start]
            sums[self._starts[done + step]] = folded
        return sums[self._starts[position]]


def _divided(series: Series, groups: Array) -> list[tuple[int, Series]]:
    """Return each group's number with its entries, in the order of the numbers."""
    order = np.argsort(groups, kind="stable")
    numbers, starts = np.unique(groups[order], return_index=True)
    parts = map(series.where, np.split(order, starts[1:]))
    return list(zip(numbers.tolist(), parts, strict=False))
