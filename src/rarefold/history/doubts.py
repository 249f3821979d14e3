"""Where a row gets less history than the rows in training had, so that its answer is doubtful."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.stats import binom

from rarefold._core.numerics import Array
from rarefold.history.streams import NO_LEVEL, Series, timeline_of
from rarefold.schema.batch_check import OF_HISTORY, SIGNIFICANCE
from rarefold.schema.norms import SILENCE_MARGIN
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, duration_text, later, time_value

# In this many of their typical gaps, entities' recent means lose seven eighths of their weight. So
# a longer silence has left rows out, and it takes as long to make up for them.
FORGOTTEN_AFTER = 12
# Fewer events than this say little about how long the wait for the next may be.
MIN_EVENTS = 5
# A file of events is missing if a silence lacks this many, beyond the longest usual one.
MISSING_EVENTS = 10
# Entities are written differently if under this fraction of the usual number are known.
KNOWN_FRACTION = 0.1
STRANGERS = (
    f"{OF_HISTORY}hardly any entity is known. Check that they are written as in training, or "
    "accept them with `rarefold journal accept`"
)
# What a history remembers of the pace of its facts, in ticks. Each key may be absent.
#   silent_from, resumed  the ends of the latest unusual silence of all entities
#   last_event            the time of the latest logged event
#   longest_wait          the longest time from a logged event to a training row, with none between
Pace = dict[str, float]


def pace_of_log(series: Series, schema: Schema) -> Pace:
    """Return the pace of the events that were known to a series of training rows."""
    events = _event_times(series, {})
    if len(events) < MIN_EVENTS:
        return {}
    waits = _waits(series.places.imag[series.is_row], events, schema)[0]
    return {"last_event": float(events[-1]), "longest_wait": float(np.nan_to_num(waits).max())}


def pace_after(pace: Pace, end: float, series: Series, schema: Schema) -> Pace:
    """Return the pace of a history that ends at `end`, once it has the entries of a series."""
    starts, ends = _silences(series, pace, end, schema)
    pace = pace | ({"silent_from": starts[-1], "resumed": ends[-1]} if len(ends) else {})
    return pace | ({"last_event": _event_times(series, pace)[-1]} if "last_event" in pace else {})


def of_time(
    places: Array, lacks_past: Array, series: Series, pace: Pace, end: float, schema: Schema
) -> Iterator[tuple[Array, str]]:
    """Yield a mask and a cause for the rows at `places` that are too early, or after a silence.

    They see the `series`, and a history of this `pace` and `end`, which for some `lacks_past`.
    """
    timeline, times = timeline_of(schema), places.imag
    of_dates = schema.time_kind == parse.DATE
    # A table that begins where training did is its own history. An older model has no record of
    # that time, so a table as long as its own must do.
    unrecorded = [np.inf if len(times) >= schema.training_rows else -np.inf]
    first = schema.norms.get(str(schema.time), {}).get("span", unrecorded)[0]
    if times.min(initial=np.inf) > first + timeline.gap:
        yield lacks_past, "the model's own has gone past this time, and cannot be wound back"
    if not timeline.shared_calendar:
        return
    for start, resumed in zip(*_silences(series, pace, end, schema), strict=True):
        yield (
            (resumed <= times) & (times < resumed + FORGOTTEN_AFTER * timeline.gap),
            f"no row is known for {duration_text(resumed - start, of_dates)} after "
            f"{time_value(start, of_dates)}. Score any rows in between first",
        )
    if "last_event" in pace:
        waits, latest = _waits(times, _event_times(series, pace), schema)
        is_stale = waits >= max(SILENCE_MARGIN * pace["longest_wait"], timeline.horizon)
        for time in np.unique(latest[is_stale]):
            yield (
                is_stale & (latest == time),
                f"the log has no event after {time_value(time, of_dates)}. Bring it up to date",
            )


def about_silent_logs(events: Array, end: float, schema: Schema) -> Iterator[tuple[float, str]]:
    """Yield the start of each silence in a log's times after `end` that a skipped file would leave.

    A sentence on it comes second. The events up to `end` show what is usual.
    """
    times = np.unique(events)
    end = later(end, timeline_of(schema).every)  # a register's is the start of its last period
    silences, is_usual = np.diff(times), times[1:] <= end
    if is_usual.sum() < MIN_EVENTS or not timeline_of(schema).shared_calendar:
        return
    usual = silences[is_usual][is_usual.sum() // 50 :]  # a log may begin with a few stray events
    longest, rate = usual.max(), (events <= end).sum() / usual.sum()
    # Nearly twice will do, since calendar periods differ in length.
    is_long = ~is_usual & (silences > 0.95 * SILENCE_MARGIN * longest)
    for at in np.flatnonzero(is_long & (rate * (silences - longest) >= MISSING_EVENTS)):
        start, resumed = (time_value(t, schema.time_kind == parse.DATE) for t in times[at : at + 2])
        advice = "Give the missing file to `rarefold update`, or if there were none, use --force"
        yield times[at], f"the log has no event between {start} and {resumed}. {advice}"


def strangers(entities: Array, known: Array, schema: Schema) -> Array:
    """Return a mask of the hashed entities that are not `known`, if far too few of them are."""
    timeline = timeline_of(schema)
    distinct = np.setdiff1d(entities, NO_LEVEL)
    n_known = np.isin(distinct, known).sum()
    are_few = len(distinct) > 1 and n_known < KNOWN_FRACTION * timeline.returning * len(distinct)
    is_unlikely = are_few and binom.cdf(n_known, len(distinct), timeline.returning) < SIGNIFICANCE
    return ~np.isin(entities, known) & (is_unlikely and timeline.shared_calendar)


def causes_of(n_rows: int, found: Iterable[tuple[Array, str]]) -> Array:
    """Return for each row the first of the causes whose mask has it, or ""."""
    causes = np.full(n_rows, "", object)
    for mask, cause in found:
        causes[mask & (causes == "")] = OF_HISTORY + cause.removeprefix(OF_HISTORY)
    return causes


def _silences(series: Series, pace: Pace, end: float, schema: Schema) -> tuple[list, list]:
    """Return the starts and the ends of the unusual silences from a history's latest one on."""
    times = np.unique(np.append(series.places.imag[series.is_row], end).clip(min=end))
    # An older model has no record of its silences, and must allow for a long weekend.
    weekend = 4 * TICKS_PER_UNIT["day"] * (schema.time_kind == parse.DATE)
    usual = SILENCE_MARGIN * schema.norms.get(str(schema.time), {}).get("silence", weekend)
    at = np.flatnonzero(np.diff(times) > max(FORGOTTEN_AFTER * timeline_of(schema).gap, usual))
    start, resumed = ([pace[key]] if key in pace else [] for key in ("silent_from", "resumed"))
    return start + times[at].tolist(), resumed + times[at + 1].tolist()


def _event_times(series: Series, pace: Pace) -> Array:
    logged = series.places.imag[~series.is_row & (series.events == 1)]
    return np.unique(np.append(logged, [pace["last_event"]] if "last_event" in pace else []))


def _waits(times: Array, events: Array, schema: Schema) -> tuple[Array, Array]:
    """Return for each time how long the latest event has been known, and its time, or NaN."""
    known_at = later(events, timeline_of(schema).delay)
    latest = np.searchsorted(known_at, times, "right") - 1
    return times - np.append(known_at, np.nan)[latest], np.append(events, np.nan)[latest]
