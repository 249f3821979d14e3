"""`History`: what a model remembers of its rows, and how later rows are added to that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import warn
from rarefold._core.numerics import Array
from rarefold.history import doubts
from rarefold.history.features import (
    OVERALL,
    RECENT_TIMES,
    activity_topic,
    events_topic,
    follows_each_entity,
    history_columns,
)
from rarefold.history.streams import (
    NO_LEVEL,
    Past,
    Series,
    Stream,
    entity_places,
    places_of,
    timeline_of,
)
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN, VALUE
from rarefold.schema.timeline import later, squashed, ticks

# A stored level keeps its last time apart, since a later file may have more rows of that time.
KEPT_ROW_TIMES = 2
KEPT_LABEL_TIMES = KEPT_ROW_TIMES + max(RECENT_TIMES)


def _no_ids() -> Array:
    return np.empty(0, np.uint64)


@dataclass
class Recalled:
    """The history columns of some rows, and for each why it got less than it should, or ""."""

    columns: pd.DataFrame
    causes: Array

    @property
    def warnings(self) -> list[str]:
        return [f"Some rows have an {cause}." for cause in dict.fromkeys(self.causes) if cause]


@dataclass
class History:
    """The decayed sums of a model's rows and labels, in a small fixed space for each level.

    Attributes
    ----------
    majority : int
        The class index of the rows that are no event.
    streams : dict
        The tail of each stream that `features.history_columns` reads, by name.
    row_ids, label_ids : ndarray
        The sorted ids of the rows and of the labels in the sums, so that none is counted again.
    end : float
        The time of the latest row, in ticks.
    later_events : ndarray of complex, optional
        The places of the logged events that were not yet known at `end`.
    holds : bool
        Whether the sums of labels stop decaying while no label comes.
    assumes_quiet : bool
        Whether a later row without a label counts as one with no event.
    per_exposure : bool
        Whether values are summed for each unit of the schema's exposure.
    pace : dict, optional
        Its `doubts.Pace`, by which a gap in later rows or a stale log shows.
    """

    majority: int = 0
    streams: dict[str, Stream] = field(default_factory=dict)
    row_ids: Array = field(default_factory=_no_ids)
    label_ids: Array = field(default_factory=_no_ids)
    end: float = 0.0
    later_events: Array | None = None
    holds: bool = False
    assumes_quiet: bool = False
    pace: doubts.Pace | None = None
    per_exposure: bool = False

    @classmethod
    def of(
        cls, rows: pd.DataFrame, schema: Schema, codes: Array, log: pd.DataFrame | None = None
    ) -> tuple[Self, pd.DataFrame]:
        """Return the history of conformed training rows, and each one's history columns.

        `codes` are the rows' own labels as class indices, and `log` has any logged events.
        """
        timeline = timeline_of(schema)
        history = cls(holds=True, per_exposure=bool(schema.exposure))
        if len(schema.classes) > 2:
            history.majority = int(np.bincount(codes[codes != UNKNOWN], minlength=1).argmax())
        series = history.series(rows, schema, codes, history.logged(log, schema))
        # Labels that are still too young at the rows' end may yet change, so none is kept.
        times = series.places.imag
        is_young = are_young(series, schema)
        series.events[is_young] = np.nan
        reader = SeriesReader(history, series, schema, rows.index, keeps=True)
        columns = reader.columns()
        history.streams = reader.tails
        history.row_ids = np.sort(series.ids[reader.is_row])
        history.label_ids = np.sort(series.ids[reader.is_label])
        history.end = float(times[series.is_row].max())
        history.pace = None if log is None else doubts.pace_of_log(series, schema)
        history.later_events = series.places[is_young & ~series.is_row]
        # An entity with its own calendar has no label until its event, or until it has left.
        is_followed_alone = bool(timeline.horizon) and not timeline.shared_calendar
        history.assumes_quiet = log is not None or is_followed_alone
        return history, columns

    def columns_for(
        self,
        rows: pd.DataFrame,
        schema: Schema,
        codes: Array | None = None,
        log: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """Return the history columns of later rows, from this history and their own earlier rows.

        With `codes` or a `log`, each row also sees those labels that were known by its time. The
        history is not changed.
        """
        recalled = self.recall(rows, schema, codes=codes, log=log)
        for message in recalled.warnings:
            warn(message)
        return recalled.columns

    def recall(
        self,
        rows: pd.DataFrame,
        schema: Schema,
        others: Sequence[Series] = (),
        codes: Array | None = None,
        log: pd.DataFrame | None = None,
        doubtful: Array | None = None,
        fallback: "History | None" = None,
    ) -> Recalled:
        """Return `columns_for` with the causes for doubt.

        The rows also see the entries of `others`. Those that are `doubtful` are seen by none, and
        need no time. A row that is too early for the sums reads those of `fallback` instead.
        """
        if doubtful is not None:
            times = ticks(rows[schema.time])
            latest = times[np.isfinite(times)].max(initial=self.end)
            is_undated = doubtful & ~np.isfinite(times)
            rows = rows.assign(**{str(schema.time): np.where(is_undated, latest, times)})
        series = self.series(rows, schema, codes, self.logged(log, schema))
        if doubtful is not None:
            is_unseen = np.isin(series.order, np.flatnonzero(doubtful))
            series.is_row[is_unseen] = False
            series.events[is_unseen] = np.nan
        if others:
            series = Series.joined([series, *others])
        reader = SeriesReader(self, series, schema, rows.index, fallback=fallback)
        return Recalled(reader.columns(), self._doubts(reader))

    def extended(self, series: Series, schema: Schema) -> Self:
        """Return a history whose sums also have these entries, none of which may come again."""
        reader = SeriesReader(self, series, schema, pd.RangeIndex(0), keeps=True)
        reader.columns()
        end = float(series.places.imag[series.is_row].max(initial=self.end))
        pace = doubts.pace_after(self.pace or {}, self.end, series, schema)
        return replace(self, streams=self.streams | reader.tails, end=end, pace=pace)

    def logged(self, log: pd.DataFrame | None, schema: Schema) -> Array:
        """Return the places of the events in any `log`, and of the `later_events`."""
        places = np.empty(0, complex) if self.later_events is None else self.later_events
        return places if log is None else np.append(places, entity_places(log, schema))

    def series(
        self, rows: pd.DataFrame, schema: Schema, codes: Array | None, logged: Array
    ) -> Series:
        """Return the series of conformed rows with any class indices, and of `logged` places."""
        codes = np.full(len(rows), UNKNOWN) if codes is None else codes
        unknown = 0.0 if self.assumes_quiet else np.nan
        events = np.where(codes == UNKNOWN, unknown, codes != self.majority)
        if scale := timeline_of(schema).value_scale:
            # A value counts as a fraction of an event, so that sums of events give its means.
            values = rows.get(VALUE, events)
            if self.per_exposure and VALUE in rows:
                values = rates_of(rows, schema)
            events = np.where(np.isnan(events), np.nan, squashed(values, *scale))
        return Series.of(rows, schema, events, logged)

    def _doubts(self, reader: "SeriesReader") -> Array:
        """Return why each row that was asked about gets less history than it should, or ""."""
        series, schema = reader.series, reader.schema
        places = series.places[reader.asked]
        stored = self.streams[activity_topic(reader.timeline.entity)]
        others = series.places[series.is_row & (series.order < 0)]
        known = np.append(stored.of_levels(np.unique(places.real)).places, others)
        found = [
            (doubts.strangers(places.real, known.real, schema), doubts.STRANGERS),
            *doubts.of_time(places, reader.lacks_past, series, self.pace or {}, self.end, schema),
        ]
        return doubts.causes_of(len(places), found)[np.argsort(series.order[reader.asked])]


def are_young(series: Series, schema: Schema) -> Array:
    """Return which entries' labels are not yet known at the end of their calendar's rows."""
    timeline, times = timeline_of(schema), series.places.imag
    calendars = np.zeros(len(times)) if timeline.shared_calendar else series.places.real
    ends = pd.Series(np.where(series.is_row, times, np.nan)).groupby(calendars).transform("max")
    return ~(later(times, timeline.delay) <= ends.to_numpy())


class SeriesReader:
    """Reads the past of a series' rows from its own entries and a stored history. See `Reader`.

    The rows that are asked about have this `index`. With `keeps`, the streams' `tails` are
    collected.
    """

    def __init__(
        self,
        stored: History,
        series: Series,
        schema: Schema,
        index: pd.Index,
        keeps: bool = False,
        fallback: History | None = None,
    ) -> None:
        self.stored = stored
        self.series = series
        self.schema = schema
        self.timeline = timeline_of(schema)
        self.index = index
        self.keeps = keeps
        self.fallback = fallback or History()
        self.tails: dict[str, Stream] = {}
        self.asked = np.flatnonzero((series.order >= 0) & (series.order < len(index)))
        self.lacks_past = np.zeros(len(index), bool)
        self.silence = np.zeros(len(index))
        self.known_at = later(series.places.imag, self.timeline.delay)
        if self.timeline.delay:  # a label is known at the very moment that its delay has passed
            self.known_at = np.nextafter(self.known_at, -np.inf)
        self.events = series.events
        has_label = ~np.isnan(self.events)
        self.is_row = _first_copies(series.ids, series.is_row)
        self.is_label = _first_copies(series.ids, has_label)
        if (self.is_label != has_label).any():  # an event is one, whatever a copy of its row says
            self.events = pd.Series(series.events).groupby(series.ids).transform("max").to_numpy()
        self.is_new_row = ~is_among(series.ids, stored.row_ids)
        self.is_new_label = ~is_among(series.ids, stored.label_ids)

    def columns(self) -> pd.DataFrame:
        """Return the history columns of the rows that are asked about, in their original order."""
        positions = np.argsort(self.series.order[self.asked])
        computed = history_columns(self.series, self.schema, self)
        columns = {name: values[positions] for name, values in computed}
        values = np.array(list(columns.values())).T
        return pd.DataFrame(values, self.index, list(columns), copy=False)

    def rows(self, name: str, levels: Array, values: list[Array], half_lives: list[float]) -> Past:
        items = places_of(levels, self.series.places.imag), np.array(values, float)
        return self._past(name, *items, half_lives, self.is_row, self.is_new_row)

    def labels(self, name: str, levels: Array, half_lives: list[float]) -> Past:
        """Hold the last known state while labels are late, since training saw no faded one."""
        timeline = self.timeline
        values = np.array([np.ones(len(levels)), self.events] * len(half_lives))
        items = places_of(levels, self.known_at), values, np.repeat(half_lives, 2).tolist()
        is_alone = follows_each_entity(timeline)
        sets_own_clock = name == OVERALL or (is_alone and name == events_topic(timeline.entity))
        longest = timeline.gap if self.stored.holds and sets_own_clock else np.inf
        paused = None if sets_own_clock else self.silence
        counted_once = self.is_label, self.is_new_label
        past = self._past(name, *items, *counted_once, RECENT_TIMES, paused, longest)
        if name == OVERALL:
            self.silence = np.maximum(np.nan_to_num(past.since_last) - longest, 0)
        return past

    def _past(
        self,
        name: str,
        places: Array,
        values: Array,
        half_lives: list[float],
        counts: Array,
        is_new: Array,
        n_recent: tuple[int, ...] = (),
        paused: Array | None = None,
        longest: float = np.inf,
    ) -> Past:
        """Return each asked row's past, from the stored stream and the entries that `counts`."""
        n_kept = KEPT_LABEL_TIMES if n_recent else KEPT_ROW_TIMES
        asked = places_of(places.real[self.asked], self.series.places.imag[self.asked])
        levels = np.unique(asked.real)
        counts = counts & (places.real != NO_LEVEL)
        if not self.keeps and len(asked) < len(places):
            counts &= np.isin(places.real, levels)

        def own_stream(chosen: Array) -> Stream:
            items = (places, values) if chosen.all() else (places[chosen], values[:, chosen])
            return Stream.of(*items, np.array(half_lives) * self.timeline.gap)

        def past_in(history: History, own: Stream, rows: Array | slice) -> Past:
            stored = history.streams.get(name)
            stream = own if stored is None else stored.of_levels(levels).joined(own)
            return stream.before(
                asked[rows], n_recent, 0.0 if paused is None else paused[rows], longest
            )

        stream = own_stream(counts & is_new)
        stored = self.stored.streams.get(name)
        if self.keeps and (stored is None or len(stream.places)):
            tail = (stream if stored is None else stored.joined(stream)).tail(n_kept)
            # A model's identity hashes the layout too, so it must be one that a file gives back.
            self.tails[name] = replace(tail, values=tail.values.copy())
        past = past_in(self.stored, stream, slice(None))
        if stored is not None and len(too_early := np.flatnonzero(stored.has_lost(asked, n_kept))):
            self.lacks_past[too_early] = True
            past.replace_rows(too_early, past_in(self.fallback, own_stream(counts), too_early))
        return past


def rates_of(rows: pd.DataFrame, schema: Schema) -> pd.Series:
    """Return conformed rows' values for each unit of any exposure. Without some, there is none."""
    exposures = rows[schema.exposure] if schema.exposure else pd.Series(1.0, rows.index)
    return rows[VALUE] / exposures.where(exposures > 0)


def _first_copies(ids: Array, chosen: Array) -> Array:
    """Return the mask `chosen` without the entries whose id an earlier chosen one has."""
    is_first = chosen.copy()
    is_first[chosen] = ~pd.Index(ids[chosen]).duplicated()
    return is_first


def is_among(ids: Array, sorted_ids: Array) -> Array:
    """Return whether each id is in `sorted_ids`, without reading all of those."""
    return np.searchsorted(sorted_ids, ids, "right") > np.searchsorted(sorted_ids, ids)
