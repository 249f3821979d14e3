"""The history's features: which sums are kept, and the columns that are made from them.

A column's name is its topic, a colon, and what it measures. A topic's columns are explained
together. Half-lives are in the entities' typical gap between rows. They were chosen on five of the
sets in `benchmarks/README.md`, where their exact values mattered little.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, evenly
from rarefold.history.streams import Past, Series, timeline_of
from rarefold.schema.column import FAR_OUT_WIDTHS, HISTORY, Column
from rarefold.schema.conform import TRUTH
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import Timeline, duration_text, restored

ENTITY_HALF_LIFE = 4.0
# A key's level, such as a terminal or an airport, has rows of many entities within one gap.
KEY_HALF_LIVES = {"just now": 1 / 8, "lately": 2.0, "in the long run": 64.0}
# Labels are also counted over the last few times at which a level had any.
RECENT_TIMES = (3, 20)
# A rate is shrunk to the base rate by this many events, so that one event in one row is not 100%.
PRIOR_EVENTS = 0.5
# The base rate until labels say otherwise, and always where entities share no calendar.
PRIOR_RATE = 0.05
# The same for a model of values, whose labels are `squashed`. It also follows the latest values.
PRIOR_FRACTION = 0.5
LATEST_HALF_LIFE = 0.4
# An entity's first row has no gap. It gets that of a silence so long that nothing is remembered.
FIRST_ROW_GAP = 200.0
# An entity's spread starts as that of one earlier row, this many of the column's deviations away.
PRIOR_SPREAD = 0.5
# Its recent spread starts as this much of a row, one deviation away.
PRIOR_SPREAD_ROWS = 0.1
# It is noise, and is left out, unless most examples have this many earlier rows.
MIN_SPREAD_ROWS = 5
# Past this, one wild value would dominate a linear model or a distance.
MAX_Z_SCORE = 20.0
# After a long silence the recent weights vanish, and this much of the long-run mean takes over.
LONG_RUN_WEIGHT = 1e-6
# A mean is rounded to this many decimals of its column's deviation. A number that has not varied
# yet then has a constant mean, whose rounding error no model can scale up.
MEAN_DECIMALS = 4
# Numbers are summed in blocks of this many, which bounds the memory.
NUMBERS_AT_ONCE = 4
# Above this rank correlation with the calendar, on this many rows, an entity's age says little
# besides the date.
CLOCK_CORRELATION = 0.8
CLOCK_ROWS = 5_000
# A short panel has at most this many periods. If its rows are spread within them, it is one only if
# it also spans fewer than this many waits for an outcome, which each fold in time must leave out.
SHORT_PERIODS = 5
MIN_WAITS = 4
# With this many periods or fewer, a column is left out if they explain this much of its variance.
FEW_PERIODS = 12
PERIOD_VARIANCE = 0.25
# All are, if under this fraction of the examples have an earlier row. Later rows will all have one.
MIN_RETURNING = 0.1

OVERALL = "recent events overall"
# These are computed for the words of a reason, and are not features.
FACTS = ("labels seen", "events seen")
Columns = Iterator[tuple[str, Array]]


class Reader(Protocol):
    """Sums values over earlier rows.

    Its arguments have an entry for each of the series' entries, and its results one for each of
    those that are `asked` about.
    """

    asked: Array
    # For how long no label at all has come, beyond the usual gap.
    silence: Array

    def rows(self, name: str, levels: Array, values: list[Array], half_lives: list[float]) -> Past:
        """Return the past of these values, each with its half-life, under the stream's `name`."""

    def labels(self, name: str, levels: Array, half_lives: list[float]) -> Past:
        """Return the past of the known labels: for each half-life, their count and the events'."""


def activity_topic(name: str) -> str:
    return f"earlier rows of {name}"


def events_topic(name: str) -> str:
    return f"earlier events of {name}"


def number_topic(name: str) -> str:
    return f"history of {name}"


def late_column(timeline: Timeline) -> str:
    """Return the column that says by how many gaps a row's labels are late. -1 is for none yet."""
    return f"{events_topic(timeline.entity)}: late by"


def follows_each_entity(timeline: Timeline) -> bool:
    """Return whether an entity's labels are held, and are late, by themselves and not with all."""
    return bool(timeline.value_scale) or not timeline.shared_calendar


def topic_of(column: str) -> str:
    """Return the topic of a history column."""
    return column.rpartition(": ")[0]


def topics(schema: Schema) -> dict[str, list[str]]:
    """Return the schema's history columns by topic."""
    by_topic: dict[str, list[str]] = {}
    for name in schema.of_kind(HISTORY):
        by_topic.setdefault(topic_of(name), []).append(name)
    return by_topic


def event_columns(schema: Schema) -> list[str]:
    """Return the history columns that hold a rate of earlier events, or the log of one."""
    about_events = (OVERALL, events_topic(""))
    names = [name for name in schema.of_kind(HISTORY) if name.startswith(about_events)]
    return [name for name in names if not name.rpartition(": ")[2].startswith(("mean", "late by"))]


def is_short_panel(times: Array, timeline: Timeline) -> bool:
    """Return whether examples at these times span too few periods for folds in time."""
    if not (timeline.shared_calendar and len(times)):
        return False
    waited = MIN_WAITS * (timeline.horizon + timeline.delay)
    is_brief = np.ptp(times) < min(waited, (SHORT_PERIODS - 0.5) * timeline.gap)
    return bool(is_brief) or len(np.unique(times)) <= SHORT_PERIODS


def chosen_columns(columns: pd.DataFrame, times: Array, timeline: Timeline) -> list[str]:
    """Return the names of the examples' history columns that are worth learning from.

    Those that only count the time since the table began are not: every later row lies beyond their
    range, so the alarms would drift from what was tested. Nor, with few periods, are those that
    differ much between periods: they only name the period, and the next one is new.
    """
    n_earlier = np.expm1(columns[f"{activity_topic(timeline.entity)}: ever"]).round()
    if n_earlier.median() < MIN_SPREAD_ROWS:
        columns = columns[[name for name in columns if not name.endswith(": spread")]]
    if not timeline.shared_calendar:
        return list(columns)
    distinct, ranks = np.unique(times, return_inverse=True)
    if len(distinct) <= FEW_PERIODS or is_short_panel(times, timeline):
        if (n_earlier > 0).mean() < MIN_RETURNING:
            return []
        by_period = columns.groupby(ranks * FEW_PERIODS // len(distinct))
        names_period = by_period.transform("mean").var() > PERIOD_VARIANCE * columns.var()
        return [name for name in columns if not (names_period[name] or topic_of(name) == OVERALL)]
    counters = [f"{activity_topic(timeline.entity)}: {name}" for name in ("ever", "age")]
    sample = columns[counters].assign(time=times).iloc[evenly(len(times), CLOCK_ROWS)]
    with_time = sample.corr("spearman")["time"][counters]
    return list(columns.columns.drop(with_time.index[with_time > CLOCK_CORRELATION]))


def with_history_columns(schema: Schema, names: list[str]) -> Schema:
    """Return the schema with these computed columns as features, but for the `FACTS`."""
    features = [name for name in names if not name.endswith(FACTS)]
    added = {name: Column(HISTORY, parse.NUMBER) for name in features}
    return replace(schema, columns=schema.given | added)


def history_columns(series: Series, schema: Schema, read: Reader) -> Columns:
    """Yield each history column's name, and its values for the entries that are asked about."""
    timeline = timeline_of(schema)
    prior_rate = PRIOR_FRACTION if timeline.value_scale else PRIOR_RATE
    base_rate = np.full(len(read.asked), prior_rate)
    if timeline.shared_calendar:
        everyone = np.zeros(len(series.places))
        sums = read.labels(OVERALL, everyone, [1 / 8, 2.0, np.inf]).sums
        base_rate = (sums[5] + PRIOR_EVENTS) / (sums[4] + PRIOR_EVENTS / prior_rate)
        # Held for ever, one spell of many events would raise every later answer. So while no label
        # comes it fades to the usual rate, except in a model from before the `late_column`.
        fades = late_column(timeline) in schema.columns or not schema.of_kind(HISTORY)
        kept = np.exp2(-fades * np.round(read.silence / timeline.gap) / ENTITY_HALF_LIFE)
        yield f"{OVERALL}: just now", kept * _log_lift(sums[0:2], base_rate)
        yield f"{OVERALL}: lately", kept * _log_lift(sums[2:4], base_rate)
    yield from _entity_columns(series, timeline, read, base_rate)
    for key, levels in series.levels.items():
        yield from _key_columns(key, levels, read, base_rate)
    names = list(timeline.numbers)
    for start in range(0, len(names), NUMBERS_AT_ONCE):
        yield from _number_columns(names[start : start + NUMBERS_AT_ONCE], series, schema, read)


def _log_lift(labels_and_events: Array, base_rate: Array) -> Array:
    """Return the log of the events that were seen over those expected at the base rate."""
    labels, events = labels_and_events
    return np.log((events + PRIOR_EVENTS) / (labels * base_rate + PRIOR_EVENTS))


def _facts(topic: str, past: Past) -> Columns:
    for fact, values in zip(FACTS, past.recent[max(RECENT_TIMES)], strict=True):
        yield f"{topic}: {fact}", values


def _entity_columns(series: Series, timeline: Timeline, read: Reader, base_rate: Array) -> Columns:
    """Yield the columns about an entity's own rows and events."""
    entities = series.places.real
    half_lives = [ENTITY_HALF_LIFE, np.inf]
    topic = activity_topic(timeline.entity)
    rows = read.rows(topic, entities, [np.ones(len(entities))] * 2, half_lives)
    yield f"{topic}: lately", np.log1p(rows.sums[0])
    yield f"{topic}: ever", np.log1p(rows.sums[1])
    yield f"{topic}: gap", np.log(np.nan_to_num(rows.since_last / timeline.gap, nan=FIRST_ROW_GAP))
    yield f"{topic}: age", np.log1p(np.nan_to_num(rows.since_first) / timeline.gap)
    topic = events_topic(timeline.entity)
    latest = [LATEST_HALF_LIFE] if timeline.value_scale else []
    past = read.labels(topic, entities, half_lives + latest)
    for period, start in (
        (("mean lately", 0), ("mean ever", 2), ("mean just now", 4)) if latest else ()
    ):
        labels, total = past.sums[start : start + 2]
        mean = (total + LONG_RUN_WEIGHT * PRIOR_FRACTION) / (labels + LONG_RUN_WEIGHT)
        yield f"{topic}: {period}", restored(mean, *timeline.value_scale)
    yield f"{topic}: lately", _log_lift(past.sums[0:2], base_rate)
    yield f"{topic}: ever", _log_lift(past.sums[2:4], base_rate)
    yield late_column(timeline), _late_by(rows, past, timeline, read.silence)
    yield from _facts(topic, past)


def _late_by(rows: Past, labels: Past, timeline: Timeline, silence: Array) -> Array:
    """Return the `late_column`, from the past of an entity's rows and of its labels."""
    if not follows_each_entity(timeline):
        return np.round(silence / timeline.gap)
    # If the label of the entity's last row is due, it is known how far behind that its labels are.
    behind = labels.since_last + timeline.delay - rows.since_last
    late = np.round(np.where(rows.since_last >= timeline.delay, behind, silence) / timeline.gap)
    has_none = np.isnan(labels.since_last)
    return np.where(has_none, -1.0 * (rows.since_first >= timeline.delay), late.clip(0)) + 0.0


def _key_columns(key: str, levels: Array, read: Reader, base_rate: Array) -> Columns:
    """Yield the columns about the rows and events of each level of a category."""
    topic = activity_topic(key)
    periods = list(KEY_HALF_LIVES)
    half_lives = list(KEY_HALF_LIVES.values())
    past = read.rows(topic, levels, [np.ones(len(levels))] * 2, half_lives[:2])
    for period, counts in zip(periods, past.sums, strict=False):
        yield f"{topic}: {period}", np.log1p(counts)
    topic = events_topic(key)
    past = read.labels(topic, levels, [*half_lives, np.inf])
    for position, period in enumerate(periods):
        yield f"{topic}: {period}", _log_lift(past.sums[2 * position :][:2], base_rate)
    for n, (labels, events) in past.recent.items():
        yield f"{topic}: last {n}", events / np.maximum(labels, 1)
    yield from _facts(topic, past)


def _is_remembered(values: Array, name: str, schema: Schema) -> Array:
    """Return which standardised values enter the sums. A wild one would rule them for ever."""
    column = schema.columns.get(name)
    if column is None or column.low is None or column.high is None:
        return ~np.isnan(values)
    centre, scale = timeline_of(schema).numbers[name]
    reach = (FAR_OUT_WIDTHS + 0.5) * (column.high - column.low)
    return np.abs(centre + scale * values - (column.low + column.high) / 2) <= reach


def _number_columns(names: list[str], series: Series, schema: Schema, read: Reader) -> Columns:
    """Yield each number's recent mean and spread, and the row's distance from earlier values."""
    timeline = timeline_of(schema)
    summed = []
    for name in names:
        is_filled = _is_remembered(series.numbers[name], name, schema)
        value = np.where(is_filled, series.numbers[name], 0)
        summed += [is_filled, value, is_filled, value, value**2]
    half_lives = ([ENTITY_HALF_LIFE] * 2 + [np.inf] * 3) * len(names)
    sums = read.rows(number_topic(names[0]), series.places.real, summed, half_lives).sums
    # These have a stream of their own, which a history of an earlier format lacks.
    dense = [position for position, name in enumerate(names) if name in timeline.dense_numbers]
    if dense:
        squared = [summed[5 * position + 4] for position in dense]
        stream = f"{number_topic(names[0])}: squares"
        past = read.rows(stream, series.places.real, squared, [ENTITY_HALF_LIFE] * len(dense))
    for position, name in enumerate(names):
        own = series.numbers[name][read.asked]
        is_filled = ~np.isnan(own)
        value = np.where(is_filled, own, 0)
        recent_count, recent_total, count, total, squares = sums[5 * position :][:5]
        long_run_mean = total / np.maximum(count, 1)
        mean = (recent_total + value + LONG_RUN_WEIGHT * long_run_mean) / (
            recent_count + is_filled + LONG_RUN_WEIGHT
        )
        centre, scale = timeline.numbers[name]
        yield f"{number_topic(name)}: mean", centre + scale * mean.round(MEAN_DECIMALS)
        if name in timeline.dense_numbers:
            scatter = np.maximum(squares - total * long_run_mean, 0)
            spread = np.sqrt((scatter + PRIOR_SPREAD**2) / (count + 1))
            z_score = (value - long_run_mean) / spread * (is_filled & (count > 0))
            yield f"{number_topic(name)}: z-score", z_score.clip(-MAX_Z_SCORE, MAX_Z_SCORE)
            weight = recent_count + is_filled
            scatter = past.sums[dense.index(position)] + value**2
            scatter -= (recent_total + value) ** 2 / np.maximum(weight, LONG_RUN_WEIGHT)
            variance = (scatter.clip(0) + PRIOR_SPREAD_ROWS) / (weight + PRIOR_SPREAD_ROWS)
            yield f"{number_topic(name)}: spread", (np.log(variance) / 2).round(MEAN_DECIMALS)


# Saying in words what a row's history holds, for the reasons behind its prediction.


def describe_history(topic: str, row: dict[str, float], schema: Schema) -> str:
    """Return a phrase for one topic of a row's history columns."""
    timeline = timeline_of(schema)
    if topic == OVERALL:
        lift = np.exp(max(row[f"{topic}: just now"], row[f"{topic}: lately"], key=abs))
        if timeline.value_scale:
            return f"{schema.target} has lately been {'high' if lift > 1 else 'low'} overall"
        return f"events have been coming at {lift:.2g} times their usual rate"
    if topic == activity_topic(timeline.entity):
        return _describe_activity(topic, row, schema)
    for name in (timeline.entity, *timeline.keys):
        if topic == events_topic(name):
            labels, events = (round(row[f"{topic}: {fact}"]) for fact in FACTS)
            if not labels:
                return f"this {name} has no earlier row whose label is known"
            if timeline.value_scale:
                typical = restored(row[f"{topic}: {FACTS[1]}"] / labels, *timeline.value_scale)
                unit = f" per {schema.exposure}" if schema.exposure else ""
                return (
                    f"this {name}'s last {labels:,} values of {schema.target}{unit} "
                    f"were about {typical:.4g}"
                )
            return (
                f"{events:,} of this {name}'s last {labels:,} labelled rows were {_event(schema)}"
            )
        if topic == activity_topic(name):
            return f"this {name} has had about {np.expm1(row[f'{topic}: lately']):,.0f} rows lately"
    name = next(name for name in timeline.numbers if topic == number_topic(name))
    phrase = f"this {timeline.entity}'s {name} has averaged {row[f'{topic}: mean']:.4g} lately"
    z_score = row.get(f"{topic}: z-score", 0)
    if abs(z_score) < 1:
        return phrase
    side = "above" if z_score > 0 else "below"
    return f"{phrase}, and is now {abs(z_score):.1f} standard deviations {side} its earlier mean"


def _describe_activity(topic: str, row: dict[str, float], schema: Schema) -> str:
    timeline = timeline_of(schema)
    n_rows = round(np.expm1(row[f"{topic}: ever"]))
    if not n_rows:
        return f"this is the first row of this {timeline.entity}"
    age, gap = (
        duration_text(length * timeline.gap, schema.time_kind == parse.DATE)
        for length in (np.expm1(row[f"{topic}: age"]), np.exp(row[f"{topic}: gap"]))
    )
    return f"this {timeline.entity} has had {n_rows:,} in {age}, the last of them {gap} before"


def _event(schema: Schema) -> str:
    """Return what to call the rare rows. For a label such as 1 or yes, it is the column's name."""
    if len(schema.classes) > 2:
        return "of a rare class"
    label = schema.classes[1]
    if schema.cut:
        return f"{schema.target} {label}"
    is_yes = TRUTH.get(label.lower().removesuffix(".0")) == "true"
    name = schema.target if is_yes else label
    return "events" if name.lower() in ("event", "class", "label", "target", "y") else name
