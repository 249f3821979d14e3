"""`History`: what a model remembers of its rows, and how later rows are added to that."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import counted, warn
from rarefold._core.numerics import Array
from rarefold.history.features import RECENT_TIMES, activity_topic, history_columns
from rarefold.history.streams import NO_LEVEL, Past, Series, Stream, places_of, timeline_of
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN, VALUE
from rarefold.schema.timeline import duration_text, squashed, time_value

# A stored level keeps its last time apart, since a later file may have more rows of that time.
KEPT_ROW_TIMES = 2
KEPT_LABEL_TIMES = KEPT_ROW_TIMES + max(RECENT_TIMES)
# A table that begins this many typical gaps after the history's end has left rows out. By then
# an entity's recent means have lost seven eighths of their weight.
MAX_GAPS_AFTER_END = 12
# A table with no known entity gets a warning if that has less than this chance.
SIGNIFICANCE = 0.002


def _no_ids() -> Array:
    return np.empty(0, np.uint64)


@dataclass
class Recalled:
    """The history columns of some rows, with `warnings` where they got less than they should.

    `n_early` counts the rows that come before the end of the history's sums.
    """

    columns: pd.DataFrame
    n_early: int
    warnings: list[str]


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
    """

    majority: int = 0
    streams: dict[str, Stream] = field(default_factory=dict)
    row_ids: Array = field(default_factory=_no_ids)
    label_ids: Array = field(default_factory=_no_ids)
    end: float = 0.0

    @classmethod
    def of(
        cls, rows: pd.DataFrame, schema: Schema, codes: Array, log: pd.DataFrame | None = None
    ) -> tuple[Self, pd.DataFrame]:
        """Return the history of conformed training rows, and each one's history columns.

        `codes` are the rows' own labels as class indices, and `log` has any logged events.
        """
        history = cls()
        if len(schema.classes) > 2:
            history.majority = int(np.bincount(codes[codes != UNKNOWN], minlength=1).argmax())
        reader = _Reader(cls(), history._series(rows, schema, codes, log), schema, keeps=True)
        columns = reader.columns(rows.index)
        series = reader.series
        history.streams = reader.tails
        history.row_ids = np.sort(series.ids[reader.is_first])
        history.label_ids = np.sort(series.ids[reader.is_label])
        history.end = float(series.places.imag[series.is_row].max())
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
        others: Series | None = None,
        codes: Array | None = None,
        log: pd.DataFrame | None = None,
    ) -> Recalled:
        """Return `columns_for` with its warnings. The rows also see those in `others`."""
        codes = np.full(len(rows), UNKNOWN) if codes is None else codes
        series = self._series(rows, schema, codes, log)
        if others is not None:
            series = Series.joined([series, others])
        reader = _Reader(self, series, schema)
        columns = reader.columns(rows.index)
        is_asked = series.order < len(rows)
        n_early = int(reader.lacks_past[is_asked].sum())
        return Recalled(columns, n_early, list(self._warnings(series, is_asked, n_early, schema)))

    def extended(self, series: Series, schema: Schema) -> Self:
        """Return a history that also has these unlabelled rows, which may be in any order."""
        reader = _Reader(self, series, schema, keeps=True)
        reader.columns(pd.RangeIndex(0))
        new_ids = np.sort(series.ids[reader.is_first & reader.is_new_row])
        return replace(
            self,
            streams=self.streams | reader.tails,
            row_ids=np.insert(self.row_ids, np.searchsorted(self.row_ids, new_ids), new_ids),
            end=max(self.end, float(series.places.imag.max())),
        )

    def _series(
        self, rows: pd.DataFrame, schema: Schema, codes: Array, log: pd.DataFrame | None
    ) -> Series:
        events = np.where(codes == UNKNOWN, np.nan, codes != self.majority)
        if scale := timeline_of(schema).value_scale:
            # A value counts as a fraction of an event, so that sums of events give its means.
            events = np.where(np.isnan(events), np.nan, squashed(rows.get(VALUE, events), *scale))
        return Series.of(rows, schema, events, log)

    def _warnings(
        self, series: Series, is_asked: Array, n_early: int, schema: Schema
    ) -> Iterator[str]:
        """Say where rows get less history than they should: too early, too late or unknown."""
        timeline = timeline_of(schema)
        of_dates = schema.time_kind == parse.DATE
        places = series.places[is_asked]
        others = series.places[series.is_row & ~is_asked]
        if n_early:
            yield (
                f"{counted(n_early, 'row is', 'rows are')} earlier than the end of the model's "
                "history, which cannot be wound back. What it no longer has is taken from this "
                "table alone, so those answers may differ from what they would have been then."
            )
        if not timeline.shared_calendar or not len(places):
            return
        end = others.imag.max(initial=self.end)
        silence = places.imag.min() - end
        if silence > MAX_GAPS_AFTER_END * timeline.gap:
            yield (
                f"The model's history ends at {time_value(end, of_dates)}, and these rows "
                f"begin {duration_text(silence, of_dates)} later. If there were rows in between, "
                "add them to the table or update the model with them."
            )
        entities = np.unique(places.real)
        if len(entities) == 1 or (1 - timeline.returning) ** len(entities) >= SIGNIFICANCE:
            return
        known = self.streams[activity_topic(timeline.entity)].of_levels(entities)
        if not len(known.places) and not np.isin(entities, others.real).any():
            yield (
                f"None of the {len(entities):,} values of {timeline.entity!r} is known to the "
                "model, so none has a stored history. Check that they are written as in training."
            )


class _Reader:
    """Reads the past of a series from its own entries and a stored history. See `Reader`.

    With `keeps`, the streams' `tails` are collected, and labels that are still too young at the
    series' end are left out of them.
    """

    def __init__(
        self, stored: History, series: Series, schema: Schema, keeps: bool = False
    ) -> None:
        self.stored = stored
        self.series = series
        self.schema = schema
        self.timeline = timeline_of(schema)
        self.keeps = keeps
        self.tails: dict[str, Stream] = {}
        self.lacks_past = np.zeros(len(series.ids), bool)
        times = series.places.imag
        self.known_at = times + self.timeline.delay
        self.is_first = ~pd.Index(series.ids).duplicated()
        self.events = series.events
        if not self.is_first.all():  # an event is an event, whatever a copy of its row says
            self.events = pd.Series(series.events).groupby(series.ids).transform("max").to_numpy()
        self.is_label = self.is_first & ~np.isnan(self.events)
        if keeps:
            calendars = (
                np.zeros(len(times)) if self.timeline.shared_calendar else series.places.real
            )
            row_times = pd.Series(np.where(series.is_row, times, np.nan))
            self.is_label &= (
                self.known_at <= row_times.groupby(calendars).transform("max").to_numpy()
            )
        if self.timeline.delay:  # a label is known at the very moment that its delay has passed
            self.known_at = np.nextafter(self.known_at, -np.inf)
        self.is_new_row = ~_is_among(series.ids, stored.row_ids)
        self.is_new_label = ~_is_among(series.ids, stored.label_ids)

    def columns(self, index: pd.Index) -> pd.DataFrame:
        """Return the history columns of the series' rows, in their original order."""
        positions = np.argsort(self.series.order)[: len(index)]
        computed = history_columns(self.series, self.schema, self)
        columns = {name: values[positions] for name, values in computed}
        return pd.DataFrame(np.array(list(columns.values())).T, index, list(columns), copy=False)

    def rows(self, name: str, levels: Array, values: list[Array], half_lives: list[float]) -> Past:
        counts = self.is_first & self.series.is_row
        items = places_of(levels, self.series.places.imag), np.array(values, float)
        return self._past(name, *items, half_lives, counts, self.is_new_row, ())

    def labels(self, name: str, levels: Array, half_lives: list[float]) -> Past:
        values = np.array([np.ones(len(levels)), self.events] * len(half_lives))
        items = places_of(levels, self.known_at), values
        doubled = np.repeat(half_lives, 2).tolist()
        return self._past(name, *items, doubled, self.is_label, self.is_new_label, RECENT_TIMES)

    def _past(
        self,
        name: str,
        places: Array,
        values: Array,
        half_lives: list[float],
        counts: Array,
        is_new: Array,
        n_recent: tuple[int, ...],
    ) -> Past:
        """Return the past of each entry, from the stored stream and the entries that `counts`."""
        n_kept = KEPT_LABEL_TIMES if n_recent else KEPT_ROW_TIMES
        counts = counts & (places.real != NO_LEVEL)
        asked = places_of(places.real, self.series.places.imag)

        def own_stream(chosen: Array) -> Stream:
            items = (places, values) if chosen.all() else (places[chosen], values[:, chosen])
            return Stream.of(*items, np.array(half_lives) * self.timeline.gap)

        stream = own_stream(counts & is_new)
        if name not in self.stored.streams:
            if self.keeps:
                self.tails[name] = stream.tail(n_kept)
            return stream.before(asked, n_recent)
        if self.keeps and len(stream.places):
            self.tails[name] = self.stored.streams[name].joined(stream).tail(n_kept)
        stored = self.stored.streams[name].of_levels(np.unique(places.real))
        past = stored.joined(stream).before(asked, n_recent)
        too_early = np.flatnonzero(stored.has_lost(asked, n_kept))
        if len(too_early):
            self.lacks_past[too_early] = True
            past.replace_rows(too_early, own_stream(counts).before(asked[too_early], n_recent))
        return past


def _is_among(ids: Array, sorted_ids: Array) -> Array:
    """Return whether each id is in `sorted_ids`, without reading all of those."""
    return np.searchsorted(sorted_ids, ids, "right") > np.searchsorted(sorted_ids, ids)
