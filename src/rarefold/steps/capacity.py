"""The threshold rule `top_per`, which flags the riskiest so many rows of each period."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.outcomes import period_in_ticks
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import period_numbers, ticks
from rarefold.steps.heads import classes_for

TOP_PER = "top_per"
# Rows are a whole period's if they are this fraction of the fewest that the latest periods had.
WHOLE_FRACTION = 0.75
LATEST_PERIODS = 7
# The keys of `train.threshold`.
Rule = Mapping[str, Any]


def check_capacity(schema: Schema, rule: Rule) -> None:
    """Raise unless the rows to score will have periods by which the rule can count."""
    timeline = schema.timeline
    if not (timeline.shared_calendar if timeline else schema.time in schema.given):
        raise RarefoldError(
            "The threshold rule top_per needs data.time to name a column of dates, or entities "
            "that share a calendar. Otherwise use the rule share, or `rarefold predict --top`."
        )
    length = period_in_ticks(rule["period"], schema)
    if timeline and 0 < timeline.every < length:
        raise RarefoldError(
            "A register is ranked for one period of data.every at a time, so with the rule top_per "
            f"train.threshold.period cannot be a {rule['period']}. Shorten it, and max_alarms too."
        )
    if rule["max_alarms"] < 1:
        raise RarefoldError("The rule top_per needs train.threshold.max_alarms of 1 or more.")


def _periods(rows: pd.DataFrame, schema: Schema, rule: Rule) -> pd.Series:
    """Return the number of each row's period, or NaN for a row without a time."""
    times = ticks(rows[schema.time])
    numbers = period_numbers(np.nan_to_num(times), period_in_ticks(rule["period"], schema))
    return pd.Series(numbers).where(np.isfinite(times))


def riskiest(probabilities: Array, rows: pd.DataFrame, schema: Schema, rule: Rule) -> Array:
    """Return each row's class: a rare one for each period's riskiest. Ties go to earlier rows."""
    risk = pd.Series(probabilities[:, schema.rare].sum(axis=1))
    ranks = risk.groupby(_periods(rows, schema, rule)).rank(method="first", ascending=False)
    return classes_for((ranks <= rule["max_alarms"]).to_numpy(), probabilities, schema.rare)


def whole_period(rows: pd.DataFrame, schema: Schema, rule: Rule) -> int:
    """Return how many later rows make a whole period, from these training rows."""
    sizes = _periods(rows, schema, rule).value_counts().sort_index()
    if schema.timeline and schema.timeline.every:
        return round(WHOLE_FRACTION * sizes.iloc[-1])
    # The table may begin and end in the middle of a period.
    inner = sizes.iloc[1:-1] if len(sizes) > 2 else sizes.nlargest(1)
    return round(WHOLE_FRACTION * inner.iloc[-LATEST_PERIODS:].min())


def in_partial_periods(rows: pd.DataFrame, schema: Schema, rule: Rule, whole: int) -> Array:
    """Return which rows are of a period that has fewer than `whole` rows here."""
    periods = _periods(rows, schema, rule)
    return ~(periods.map(periods.value_counts()) >= whole).to_numpy()
