"""A model of entities judged by its events: those caught, how early, and the false alarms."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.history.alarms import Tracks, period_in_ticks
from rarefold.history.outcomes import EVENT_TIME
from rarefold.history.streams import places_of
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, duration_text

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
    if of_dates != isinstance(period, str):
        period = "day" if of_dates else 10 ** np.ceil(np.log10(GAPS_DRAWN * tracks.gap))
    is_caught = tracks.event_peaks(alarms).astype(bool)
    caught = proportion(is_caught, np.arange(len(is_caught)))
    assert caught is not None
    n_runs = int(tracks.false_alarm_runs(alarms.astype(float), np.ones(1))[0])
    metrics = {
        "count": len(is_caught),
        "caught": caught["share"],
        "caught_low": caught["low"],
        "caught_high": caught["high"],
        "false_alarm_runs": n_runs,
        "false_alarms_per_entity": n_runs / tracks.exposure() * period_in_ticks(period, schema),
        "period": period if isinstance(period, str) else float(period),
    }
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


def _window(tracks: Tracks) -> float:
    return max(HORIZONS_DRAWN * tracks.horizon, GAPS_DRAWN * tracks.gap)


def _unit_for(tracks: Tracks) -> str:
    """Return the largest unit of time of which the drawn window has several."""
    units = ("day", "hour", "minute")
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
