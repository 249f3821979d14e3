"""Figures over time: by event, and by period."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import poisson

from rarefold._core.numerics import Array
from rarefold.history.outcomes import EVENT_COUNT, EVENT_TIME, Tracks, period_in_ticks
from rarefold.history.streams import places_of, timeline_of
from rarefold.metrics.classification import ranking
from rarefold.metrics.intervals import proportion
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.parameters.params import Threshold
from rarefold.schema.parsing import parse
from rarefold.schema.sampled import is_sampled, stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import MONTH, TICKS_PER_UNIT, duration_text, ticks, time_value

# A model of entities judged by its events: those caught, how early, and the false alarms.

# The score is drawn for this many horizons before an event, or this many typical gaps if longer.
HORIZONS_DRAWN = 3
GAPS_DRAWN = 10
LEAD_BINS = 30


def by_event(judged: HeldOutPredictions, schema: Schema, period: str | float) -> dict[str, Any]:
    """Return the "metrics" by event, the "lead_up" table, and the words that the report needs.

    `period` is the threshold rule's. Of several rounds of cross-validation, the first is used.
    """
    rows = judged.rows
    alarms = judged.alarms[: len(rows)]
    tracks = Tracks.of(rows, schema, rows[EVENT_TIME].to_numpy())
    of_dates = schema.time_kind == parse.DATE
    period, length = _own_period(period, tracks, schema)
    # Events that follow each other before their entity's next row are one case for an interval.
    counts = np.asarray(rows.get(EVENT_COUNT, np.ones(len(rows), int)))
    n_events, n_caught = (tracks.event_peaks(each) for each in (counts, counts * alarms))
    cases = np.repeat(np.arange(len(n_events)), n_events)
    is_caught = np.arange(len(cases)) - np.searchsorted(cases, cases) < n_caught[cases]
    caught = proportion(is_caught, cases)
    assert caught is not None
    weights = stands_for(rows)
    events_each = weights[tracks.is_rare].mean()
    false_alarms = {}
    if not is_sampled(rows):  # a sample shows neither runs, nor how long each entity was watched
        n_runs = int(tracks.false_alarm_runs(alarms.astype(float), np.ones(1))[0])
        rate = n_runs / tracks.exposure()
        false_alarms = {"false_alarm_runs": n_runs, "false_alarms_per_entity": rate * length}
    metrics = {
        "count": round(events_each * len(is_caught)),
        "caught": caught["share"],
        "caught_low": caught["low"],
        "caught_high": caught["high"],
        **false_alarms,
        "period": period,
    }
    if timeline_of(schema).shared_calendar:
        times = np.unique(tracks.places.imag)
        step = np.diff(times).mean() if len(times) > 1 else tracks.gap
        n_periods = len(times) * (_calendar_step(tracks, schema) or step) / length
        totals = {
            "alarms": weights @ alarms,
            "events": events_each * len(cases),
            "caught": events_each * is_caught.sum(),
        }
        metrics["per_period"] = {name: float(n / n_periods) for name, n in totals.items()}
    unit = _unit_for(tracks) if of_dates else None
    leads = []
    if tracks.horizon and is_caught.any():
        quartiles = np.quantile(tracks.lead_times(alarms), [0.25, 0.5, 0.75])
        leads = [duration_text(lead, of_dates) for lead in quartiles]
        metrics["median_lead"] = quartiles[1] / (TICKS_PER_UNIT["day"] if of_dates else 1)
    return {
        "metrics": metrics,
        "caught": caught,
        "leads": leads,
        "lead_up": _lead_up(tracks, judged.risk[: len(rows)], TICKS_PER_UNIT[unit] if unit else 1),
        "unit": f"{unit}s" if unit else schema.time,
        "ordinary_risk": float(np.median(judged.risk[~judged.truth])),
        "horizon": duration_text(tracks.horizon, of_dates) if tracks.horizon else "",
        "period": period if isinstance(period, str) else f"{period:g} of “{schema.time}”",
    }


def _own_period(period: str | float, tracks: Tracks, schema: Schema) -> tuple[str | float, float]:
    """Return the period to speak in and its length: the rule's, unless rows come less often."""
    of_dates = schema.time_kind == parse.DATE
    if of_dates != isinstance(period, str):
        period = "day" if of_dates else 10 ** np.ceil(np.log10(GAPS_DRAWN * tracks.gap))
    length = period_in_ticks(period, schema)
    if not of_dates:
        return length, length
    own = _calendar_step(tracks, schema)
    return (duration_text(own, True).removeprefix("1 "), own) if own > length else (period, length)


def _calendar_step(tracks: Tracks, schema: Schema) -> float:
    """Return a register's period, or the whole months from one of the rows' times to the next.

    It is 0 for other rows.
    """
    steps = np.diff(np.unique(tracks.places.imag))
    months = (np.median(steps) if len(steps) else tracks.gap) / MONTH
    is_monthly = schema.time_kind == parse.DATE and abs(months - round(months)) < 0.1
    return timeline_of(schema).every or is_monthly * round(months) * MONTH


def _window(tracks: Tracks) -> float:
    return max(HORIZONS_DRAWN * tracks.horizon, GAPS_DRAWN * tracks.gap)


def _unit_for(tracks: Tracks) -> str:
    """Return the largest unit of time of which the drawn window has several."""
    units = ("year", "day", "hour", "minute")
    return next((unit for unit in units if _window(tracks) >= 3 * TICKS_PER_UNIT[unit]), "second")


def _lead_up(tracks: Tracks, risk: Array, unit: float) -> pd.DataFrame:
    """Return the quartiles of the risk by the time that is left until an entity's next event."""
    events = np.unique(places_of(tracks.places.real, tracks.event_times)[tracks.is_rare])
    following = events[np.minimum(np.searchsorted(events, tracks.places), len(events) - 1)]
    lead = following.imag - tracks.places.imag
    is_drawn = (following.real == tracks.places.real) & (lead >= 0) & (lead <= _window(tracks))
    width = max(tracks.gap, _window(tracks) / LEAD_BINS)
    table = pd.DataFrame({"before": lead / unit, "risk": risk})[is_drawn]
    by_bin = table.groupby(np.ceil(lead[is_drawn] / width - 1e-9))
    quartiles = {"low": 0.25, "median": 0.5, "high": 0.75}
    columns = {name: by_bin["risk"].quantile(level) for name, level in quartiles.items()}
    return pd.DataFrame({"before": by_bin["before"].mean(), "rows": by_bin.size(), **columns})


# How a model does from one period to the next, on rows that came after those that it learned.

# Enough periods to show a trend, in a table that is still read at a glance.
MAX_PERIODS = 12
# Rows at no more distinct times than this are in the user's own periods, such as years.
MAX_OWN_PERIODS = 40
# A limit on alarms is called broken if it is passed by this factor, and chance does not explain it.
OVER_LIMIT = 1.5
SIGNIFICANCE = 0.01


def first_and_last(rows: pd.DataFrame, schema: Schema) -> list[Any]:
    """Return the rows' earliest and latest time, as JSON can hold them."""
    times = ticks(rows[schema.time])
    return [time_value(end, schema.time_kind == parse.DATE) for end in (times.min(), times.max())]


def ranking_in_period(judged: HeldOutPredictions, schema: Schema) -> dict[str, Any]:
    """Return the dates and counts of these rows, and how well their probabilities rank them."""
    first, last = first_and_last(judged.rows, schema)
    counts = {
        "rows": round(judged.weights.sum()),
        "rare": round(judged.weights[judged.truth].sum()),
    }
    scores = {"roc_auc": np.nan, "average_precision": np.nan}
    scores |= ranking(judged.codes, judged.probabilities, judged.weights)
    return {"first": first, "last": last, **counts, **scores}


def alarms_by_period(judged: HeldOutPredictions, schema: Schema) -> pd.DataFrame:
    """Return the counts of rows, alarms and rare rows in periods of equal length."""
    times = ticks(judged.rows[schema.time])
    of_dates = schema.time_kind == parse.DATE
    units = [unit for unit in TICKS_PER_UNIT.values() if unit <= np.ptp(times)] if of_dates else []
    unit = next((unit for unit in units if unit <= TICKS_PER_UNIT["day"]), 1.0)
    if not of_dates and (times % 1).any():
        unit = 10 ** np.floor(np.log10(np.ptp(times) / MAX_PERIODS or 1))
    start = times.min() // unit * unit
    length = unit * ((times.max() - start) // unit // MAX_PERIODS + 1)
    counts = {
        "rows": 1,
        "alarms": judged.alarms,
        "rare": judged.truth,
        "caught": judged.alarms & judged.truth,
    }
    if len(np.unique(times)) > MAX_OWN_PERIODS:
        times = start + (times - start) // length * length
    table = (
        pd.DataFrame(counts).mul(judged.weights, axis=0).groupby(times).sum().round().astype(int)
    )
    table.insert(0, "first", [time_value(first, of_dates) for first in table.index])
    return table.reset_index(drop=True)


def alarms_over_limit(
    judged: HeldOutPredictions, schema: Schema, rule: Threshold
) -> dict[str, Any] | None:
    """Return how the rule's limit for each period was broken on these rows, or None if it was not.

    The result has the "observed" number and the "limit" for each "period", and the threshold
    "value" that would have kept the limit. Either the volume or the risk may have risen.
    """
    if rule.rule == "alarms_per":
        limit = rule.max_alarms
        counted_rows = np.ones(len(judged.codes), bool)
        what = "alarms"
    elif rule.rule == "false_alarms_per":
        limit = rule.max_false_alarms
        counted_rows = ~judged.truth
        what = "false alarms"
    else:
        return None
    times = np.unique(ticks(judged.rows[schema.time]))
    if len(times) < 2:
        return None
    n_periods = len(times) * np.diff(times).mean() / period_in_ticks(rule.period, schema)
    weights, alarms = judged.weights[counted_rows], judged.alarms[counted_rows]
    n_alarms, n_seen = weights @ alarms, alarms.sum()
    allowed = limit * n_periods
    if (
        n_alarms <= OVER_LIMIT * allowed
        or poisson.sf(n_seen - 1, allowed * n_seen / n_alarms) > SIGNIFICANCE
    ):
        return None
    figures = {"observed": n_alarms / n_periods, "limit": limit, "period": rule.period}
    order = np.argsort(-judged.risk[counted_rows])
    n_within = np.searchsorted(weights[order].cumsum(), allowed * (1 - 1 / weights.sum()), "right")
    value = judged.risk[counted_rows][order[n_within]]
    return figures | {"what": what, "value": float(value)}
