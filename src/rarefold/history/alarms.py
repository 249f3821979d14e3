"""Alarms as an engineer counts them: events caught, and runs of false alarms for each entity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.series import NO_LEVEL, entity_places, timeline_of
from rarefold.history.streams import places_of
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT

# An entity's ordinary rows within this many typical gaps are one case for an interval, since
# neighbouring rows tend to raise false alarms together.
GAPS_PER_BLOCK = 10


def period_in_ticks(period: str | float, schema: Schema) -> float:
    """Return the length of `train.threshold.period`, which for numeric times is a number."""
    if isinstance(period, str) != (schema.time_kind == parse.DATE):
        expected = "a number in its unit" if isinstance(period, str) else "hour, day, week or month"
        raise RarefoldError(
            f"train.threshold.period is {period}, and the time column {schema.time!r} needs "
            f"{expected}."
        )
    lengths = TICKS_PER_UNIT | {"month": 730 * TICKS_PER_UNIT["hour"]}
    return lengths[period] if isinstance(period, str) else float(period)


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
