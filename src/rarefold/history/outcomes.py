"""Entities' events: what each row is to predict, and alarms counted by event."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold.history.streams import NO_LEVEL, entity_places, logged_places, places_of, timeline_of
from rarefold.schema.parsing import parse
from rarefold.schema.register import Coverage
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN
from rarefold.schema.timeline import TICKS_PER_UNIT, later

# What each row of an entity is to predict, and which rows cannot know that yet.

# The column with the time, in ticks, of the event that makes a row rare. It is NaN in other rows.
EVENT_TIME = "rarefold:event_time"
# With a log, the column that counts that event and those which follow before the entity's next row.
EVENT_COUNT = "rarefold:event_count"


def outcomes(
    rows: pd.DataFrame, schema: Schema, codes: Array, log: pd.DataFrame | None = None
) -> tuple[Array, Array]:
    """Return each row's outcome as a class index or `UNKNOWN`, and the time of its event.

    `codes` are the rows' own labels. With a horizon, the outcome is whether the entity has an event
    after the row's time and within the horizon. Otherwise it is the label, and an entity's run of
    rare rows is one event, at the time of the first.
    """
    timeline = timeline_of(schema)
    places, ends = _horizons(rows, schema)
    times = places.imag
    is_young = is_too_young = np.zeros(len(rows), bool)
    if timeline.shared_calendar and len(rows):
        present = times.max()
        if timeline.every and log is not None and len(log):
            present = coverage_of(log, schema).end
        is_young = later(times, timeline.delay) > present
        # These go even if their event has come, or the last period would hold only rare rows.
        is_too_young = later(ends, timeline.delay) > present
    if not timeline.horizon:
        codes = np.where(is_young, UNKNOWN, codes)
        return codes, _run_starts(places, codes, schema)
    if len(schema.classes) > 2:
        raise RarefoldError(
            f"data.horizon needs one kind of event, and the labels are {listing(schema.classes)}. "
            "Name those that are events under data.positive (--positive)."
        )
    events = places[(codes == 1) & ~is_young]
    if log is not None:
        events = np.append(events, entity_places(log, schema))
    # An infinite last event gives every row a next one.
    events = np.append(logged_places(events, timeline), complex(np.inf, np.inf))
    following = events[np.searchsorted(events, places, "right")]
    has_later_event = following.real == places.real
    is_warned = has_later_event & (following.imag <= ends)
    observed = pd.Series(np.where((codes != UNKNOWN) | is_young, times, -np.inf))
    last_observed = observed.groupby(places.real).transform("max").to_numpy()
    is_followed = has_later_event | (ends <= last_observed) | bool(timeline.every)
    is_event = events[np.searchsorted(events, places)] == places
    is_known = is_followed & ~is_event & ~is_too_young & (places.real != NO_LEVEL)
    event_times = np.where(is_warned & is_known, following.imag, np.nan)
    return np.where(is_known, is_warned, UNKNOWN), event_times


def coverage_of(log: pd.DataFrame, schema: Schema) -> Coverage:
    """Return the time that a register's log covers. A repeated event counts once."""
    timeline = timeline_of(schema)
    return Coverage.of(logged_places(entity_places(log, schema), timeline).imag, timeline)


def _horizons(rows: pd.DataFrame, schema: Schema) -> tuple[Array, Array]:
    """Return the place after which each row's events count, and the last time at which they do.

    A register's row stands for a period, which includes its first moment and not the next one's.
    """
    timeline = timeline_of(schema)
    places = entity_places(rows, schema)
    ends = later(places.imag, timeline.horizon)
    return (places - 1j, ends - 1) if timeline.every else (places, ends)


def with_event_counts(known: pd.DataFrame, schema: Schema, log: pd.DataFrame) -> pd.DataFrame:
    """Return rows that have their `EVENT_TIME` with their `EVENT_COUNT`, within the horizon."""
    places, ends = _horizons(known, schema)
    events = logged_places(entity_places(log, schema), timeline_of(schema))
    first = places_of(places.real, known[EVENT_TIME].fillna(np.inf).to_numpy())
    in_order = np.append(np.sort(places), complex(np.inf, np.inf))
    next_row = in_order[np.searchsorted(in_order, first)]
    ends = np.where(next_row.real == places.real, np.minimum(ends, next_row.imag), ends)
    n_by_end = np.searchsorted(events, places_of(places.real, ends), "right")
    return known.assign(**{EVENT_COUNT: np.maximum(n_by_end - np.searchsorted(events, first), 0)})


def _run_starts(places: Array, codes: Array, schema: Schema) -> Array:
    """Return, for each rare row, the time at which its entity's run of rare rows began."""
    known = np.flatnonzero(codes != UNKNOWN)
    majority = 0 if len(schema.classes) == 2 else np.bincount(codes[known], minlength=1).argmax()
    order = known[np.lexsort((codes[known], places.imag[known], places.real[known]))]
    is_rare = codes[order] != majority
    entities = places.real[order]
    continues = np.zeros(len(order), bool)
    continues[1:] = is_rare[:-1] & (np.diff(entities) == 0) & (entities[1:] != NO_LEVEL)
    run_start = np.maximum.accumulate(np.where(continues, 0, np.arange(len(order))))
    event_times = np.full(len(codes), np.nan)
    event_times[order[is_rare]] = places.imag[order[run_start[is_rare]]]
    return event_times


# Alarms as an engineer counts them: events caught, and runs of false alarms for each entity.

# An entity's ordinary rows within this many typical gaps are one case for an interval, since
# neighbouring rows tend to raise false alarms together.
GAPS_PER_BLOCK = 10


def period_in_ticks(period: str | float, schema: Schema) -> float:
    """Return the length of `train.threshold.period`, which for numeric times is a number."""
    if isinstance(period, str) != (schema.time_kind == parse.DATE):
        expected = "a number in its unit" if isinstance(period, str) else "a word, such as day"
        raise RarefoldError(
            f"train.threshold.period is {period}, and the time column {schema.time!r} needs "
            f"{expected}."
        )
    return TICKS_PER_UNIT[period] if isinstance(period, str) else float(period)


@dataclass
class Tracks:
    """Rows with known outcomes, laid out along each entity's time.

    Attributes
    ----------
    places : ndarray of complex
        Each row's entity and time. A row without an entity is an entity of its own.
    event_times : ndarray
        The time of the event that makes each row rare, or NaN.
    gap, horizon : float
        Those of the timeline.
    """

    places: Array
    event_times: Array
    gap: float
    horizon: float

    @classmethod
    def of(cls, rows: pd.DataFrame, schema: Schema, event_times: Array) -> Self:
        timeline = timeline_of(schema)
        places = entity_places(rows, schema)
        own_levels = NO_LEVEL - np.arange(len(places))
        places.real = np.where(places.real == NO_LEVEL, own_levels, places.real)
        return cls(places, event_times, timeline.gap, timeline.horizon)

    @property
    def is_rare(self) -> Array:
        return ~np.isnan(self.event_times)

    @property
    def event_numbers(self) -> Array:
        """For each rare row, the number of its event, counted from 0."""
        return pd.factorize(places_of(self.places.real, self.event_times)[self.is_rare])[0]

    def cases(self) -> Array:
        """Return each row's case for an interval: its event, or its entity's block of time."""
        blocks = self.places.imag // max(GAPS_PER_BLOCK * self.gap, self.horizon)
        cases = pd.factorize(places_of(self.places.real, blocks))[0]
        cases[self.is_rare] = len(cases) + self.event_numbers
        return cases

    def exposure(self) -> float:
        """Return the entities' total time, each from its first row to a gap past its last."""
        times = pd.Series(self.places.imag).groupby(self.places.real)
        return float((times.max() - times.min() + self.gap).sum())

    def event_peaks(self, scores: Array) -> Array:
        """Return the highest score among each event's rows. It is caught if that is an alarm."""
        return pd.Series(scores[self.is_rare]).groupby(self.event_numbers).max().to_numpy()

    def lead_times(self, alarms: Array) -> Array:
        """Return how long before each caught event its first alarm within the horizon came."""
        leads = np.where(alarms, self.event_times - self.places.imag, np.nan)[self.is_rare]
        return pd.Series(leads).groupby(self.event_numbers).max().dropna().to_numpy()

    def false_alarm_runs(self, scores: Array, thresholds: Array) -> Array:
        """Return the number of runs of false alarms at each threshold.

        A run is an entity's consecutive rows that reach the threshold and have no event.
        """
        order = np.lexsort((scores, self.is_rare, self.places.imag, self.places.real))
        scores = scores[order]
        is_ordinary = ~self.is_rare[order]
        is_pair = is_ordinary[1:] & is_ordinary[:-1] & (np.diff(self.places.real[order]) == 0)
        # Each alarm starts a run, but for those that follow another.
        n_alarms, n_following = (
            len(values) - np.searchsorted(np.sort(values), thresholds)
            for values in (scores[is_ordinary], np.minimum(scores[1:], scores[:-1])[is_pair])
        )
        return n_alarms - n_following

    def threshold_for_events(self, probabilities: Array, fraction: float) -> float:
        """Return the highest threshold that catches this fraction of the events."""
        peaks = np.sort(self.event_peaks(probabilities))[::-1]
        return float(peaks[int(np.ceil(fraction * len(peaks) - 1e-9)) - 1])

    def threshold_for_false_alarms(self, probabilities: Array, runs_per_tick: float) -> float:
        """Return the lowest threshold down to which the runs of false alarms keep to this rate.

        Far below it the runs merge and become few again, but then the alarm is always on.
        """
        thresholds = np.unique(probabilities)[::-1]
        is_over = self.false_alarm_runs(probabilities, thresholds) > runs_per_tick * self.exposure()
        if not is_over.any():
            raise RarefoldError(
                "No threshold gives as many runs of false alarms as train.threshold."
                "max_false_alarms allows, so every row would be an alarm. Lower it, or lengthen "
                "train.threshold.period."
            )
        return float(np.nextafter(thresholds[is_over.argmax()], 2))
