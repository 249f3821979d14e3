"""How a model does from one period to the next, on rows that came after those that it learned."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import poisson

from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.evaluation.metrics import ranking
from rarefold.history.alarms import period_in_ticks
from rarefold.parameters.params import Threshold
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, ticks, time_value

# Enough periods to show a trend, in a table that is still read at a glance.
MAX_PERIODS = 12
# A limit on alarms is called broken if it is passed by this factor, and chance does not explain it.
OVER_LIMIT = 1.5
SIGNIFICANCE = 0.01


def first_and_last(rows: pd.DataFrame, schema: Schema) -> list[Any]:
    """Return the rows' earliest and latest time, as JSON can hold them."""
    times = ticks(rows[schema.time])
    return [time_value(end, schema.time_kind == parse.DATE) for end in (times.min(), times.max())]


def ranking_in_period(judged: HeldOutPredictions, schema: Schema) -> dict[str, Any]:
    """Return the dates and counts of these rows, and how well their probabilities rank them."""
    rows, codes, probabilities = judged.rows, judged.codes, judged.probabilities
    first, last = first_and_last(rows, schema)
    counts = {"rows": len(rows), "rare": int(np.isin(codes, schema.rare).sum())}
    scores = {"roc_auc": np.nan, "average_precision": np.nan} | ranking(codes, probabilities)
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
    table = pd.DataFrame(counts).groupby((times - start) // length).sum()
    table.insert(0, "first", [time_value(start + n * length, of_dates) for n in table.index])
    return table.reset_index(drop=True)


def alarms_over_limit(
    judged: HeldOutPredictions, schema: Schema, rule: Threshold
) -> dict[str, Any] | None:
    """Return how the rule's limit for each period was broken on these rows, or None if it was not.

    The result has the "observed" number and the "limit" for each "period", and the "rule", "key"
    and "value" that would keep the limit at these rows' volume.
    """
    if rule.rule == "alarms_per":
        limit = rule.max_alarms
        counted_rows = np.ones(len(judged.codes), bool)
        remedy = {"what": "alarms", "rule": "share", "key": "max_share"}
    elif rule.rule == "false_alarms_per":
        limit = rule.max_false_alarms
        counted_rows = ~judged.truth
        remedy = {"what": "false alarms", "rule": "false_alarm_rate", "key": "max_false_alarm_rate"}
    else:
        return None
    times = np.unique(ticks(judged.rows[schema.time]))
    if len(times) < 2:
        return None
    n_periods = len(times) * np.diff(times).mean() / period_in_ticks(rule.period, schema)
    n_alarms = int(judged.alarms[counted_rows].sum())
    allowed = limit * n_periods
    if n_alarms <= OVER_LIMIT * allowed or poisson.sf(n_alarms - 1, allowed) > SIGNIFICANCE:
        return None
    figures = {"observed": n_alarms / n_periods, "limit": limit, "period": rule.period}
    return figures | remedy | {"value": allowed / counted_rows.sum()}
