"""A register's history, which follows from its log of events and its dates alone.

No earlier row is read, so a row gets the same columns whatever was scored before it.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import exprel

from rarefold._core.errors import RarefoldError, counted
from rarefold._core.numerics import Array
from rarefold.history.features import FACTS, events_topic, topic_of
from rarefold.history.state import History, Recalled
from rarefold.history.streams import (
    Stream,
    entity_places,
    hashed_levels,
    logged_places,
    places_of,
    timeline_of,
)
from rarefold.schema.batch_check import OF_HISTORY
from rarefold.schema.column import DATE
from rarefold.schema.register import YEAR, Coverage, entity_starts
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import age_column, as_dates, duration_text, ticks

# In periods.
HALF_LIVES = {"just now": 1.0, "lately": 4.0, "in the long run": 16.0, "ever": np.inf}
# A rate is shrunk by this many periods without an event, and counts the events in this many. The
# water mains' years before 2015 chose rates over counts, which grow with the length of the log.
QUIET_PERIODS, RATE_PERIODS = 3, 10


@dataclass
class RegisterHistory(History):
    """The events of a log. They are all in `later_events`, and `end` is its last learned period.

    Attributes
    ----------
    start : float
        The time from which the log is complete.
    """

    start: float = 0.0

    @classmethod
    def of_log(cls, log: pd.DataFrame, schema: Schema, coverage: Coverage) -> Self:
        events = np.unique(entity_places(log, schema))
        return cls(end=float(coverage.periods[-1]), later_events=events, start=coverage.start)

    def recall(  # type: ignore[override]
        self, rows: pd.DataFrame, schema: Schema, *, log: pd.DataFrame | None = None, **others: Any
    ) -> Recalled:
        """Return the rows' ages, earlier events and time: by default, the coming period."""
        if others.get("codes") is not None:
            raise RarefoldError("A register has no labels. Give its events to `rarefold update`.")
        timeline = timeline_of(schema)
        events = logged_places(self.logged(log, schema), timeline)
        coverage = Coverage.of(events.imag, timeline)
        times = np.nan_to_num(ticks(rows[schema.time]), nan=coverage.coming)
        columns: dict[Any, Any] = {schema.time: as_dates(times)}
        for name in schema.of_kind(DATE):
            ages = (times - ticks(rows[name])) / YEAR
            if name != schema.time:  # a date that has not yet come is not yet in the register
                columns[age_column(name)] = np.where(
                    ages < 0, 0 if name == timeline.since else np.nan, ages
                )
        if timeline.since:  # what was built in one era is alike, whatever its age
            vintage = f"{topic_of(age_column(timeline.since))}: vintage"
            columns[vintage] = 1970 + ticks(rows[timeline.since]) / YEAR
        columns |= self._event_columns(rows, schema, times - timeline.delay, events)
        cause = (
            f"{OF_HISTORY}the log of events ends before this time. Give any later ones to "
            "`rarefold update`"
        )
        causes = np.where(times > coverage.stale, cause, "").astype(object)
        return Recalled(pd.DataFrame(columns, rows.index), causes)

    def _event_columns(
        self, rows: pd.DataFrame, schema: Schema, times: Array, events: Array
    ) -> dict[str, Any]:
        """Return the decayed rates of each entity's events from its start until these times."""
        timeline = timeline_of(schema)
        half_lives = np.array(list(HALF_LIVES.values())) * timeline.every
        stream = Stream.of(events, np.ones((len(half_lives), len(events))), half_lives)
        entities = hashed_levels(rows[timeline.entity])
        starts = np.minimum(np.maximum(entity_starts(rows, timeline), events.imag.min()), times)
        sums, of_former = (stream.before(places_of(entities, at)).sums for at in (times, starts))
        sums -= of_former * np.exp2((starts - times) / half_lives[:, None])
        periods = np.maximum(times - np.maximum(starts, self.start), 0) / timeline.every
        exposures = periods * exprel(-np.log(2) * periods * timeline.every / half_lives[:, None])
        rates = RATE_PERIODS * sums.round(9) / (exposures + QUIET_PERIODS)
        columns = dict(zip(HALF_LIVES, np.log1p(rates), strict=True))
        columns |= dict(zip(FACTS, (periods, sums[-1]), strict=True))
        return {f"{events_topic(timeline.entity)}: {name}": columns[name] for name in columns}


def describe_register(topic: str, row: dict[str, float], schema: Schema) -> str:
    """Return a phrase for one topic of a register's history columns."""
    timeline = timeline_of(schema)
    for name in schema.of_kind(DATE):
        if topic == topic_of(age_column(name)):
            age = row[age_column(name)]
            return f"it has no {name}" if np.isnan(age) else f"its {name} was {age:.3g} years ago"
    periods, events = (round(row[f"{topic}: {fact}"]) for fact in FACTS)
    span = duration_text(max(periods, 1) * timeline.every, True)
    return f"this {timeline.entity} has had {counted(events, 'event')} in {span}"
