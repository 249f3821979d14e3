"""`Timeline`: how a table's rows form series over time, one for each entity.

Times and durations are held as floats, called ticks here. A tick is a microsecond if the time
column holds dates, and otherwise that column's own unit.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

# The mean length of a month. A span of a whole number of these follows the calendar: see `later`.
MONTH = 2_629_746e6
TICKS_PER_UNIT = {
    "year": 12 * MONTH,
    "month": MONTH,
    "week": 604_800e6,
    "day": 86_400e6,
    "hour": 3_600e6,
    "minute": 60e6,
    "second": 1e6,
}
_UNIT_OF_SPELLING = {
    **{spelling: unit for unit in TICKS_PER_UNIT for spelling in (unit, f"{unit}s")},
    **{"y": "year", "yr": "year", "mo": "month"},
    **{"w": "week", "d": "day", "h": "hour", "hr": "hour", "min": "minute", "s": "second"},
}
_DURATION = re.compile(r"(\d+(?:\.\d*)?(?:e[-+]?\d+)?|\.\d+)\s*([a-z]*)")
# Times count from a Thursday, and weeks from this long after it.
MONDAY = 4 * TICKS_PER_UNIT["day"]


@dataclass
class Timeline:
    """The entities of a table, and which of their past values become features.

    Attributes
    ----------
    entity : str
        The column that names the card, machine or patient of each row.
    horizon : float
        How long before an event the model warns, in ticks. With 0 it predicts the row's own label.
    delay : float
        How long a label takes to be known, in ticks.
    shared_calendar : bool
        Whether equal times of two entities are the same moment. They are not where each entity
        counts from its own start, as the hours of a hospital stay do.
    gap : float
        The median time between an entity's rows. Half-lives are multiples of it.
    keys : list of str
        The categories and ids whose recent past is summed, on a shared calendar.
    numbers : dict
        The [centre, scale] of each numeric column that varies within entities.
    dense_numbers : list of str
        Those of `numbers` that are filled and varied enough to be given a z-score.
    returning : float
        The fraction of a later period's entities that an earlier period has too.
    value_scale : list of float
        For a model of values, the [centre, unit] with which its past values are `squashed`.
    exact_entities : bool
        Whether entities are told apart as `as_key` does. Otherwise letter case is ignored.
    every : float
        For a register, the length of its periods, in ticks. Otherwise 0.
    since : str, optional
        For a register, the column with the date on which each entity starts.
    log_names : dict
        The names that the log of events has for the entity and the time, where they differ.
    """

    entity: str
    horizon: float = 0.0
    delay: float = 0.0
    shared_calendar: bool = True
    gap: float = 1.0
    keys: list[str] = field(default_factory=list)
    numbers: dict[str, list[float]] = field(default_factory=dict)
    dense_numbers: list[str] = field(default_factory=list)
    returning: float = 0.0
    value_scale: list[float] = field(default_factory=list, compare=False)
    exact_entities: bool = False
    every: float = 0.0
    since: str | None = None
    log_names: dict[str, str] = field(default_factory=dict, compare=False)

    @property
    def shared_keys(self) -> list[str]:
        """The keys that have a history, which takes a calendar that all entities share."""
        return self.keys if self.shared_calendar else []


def ticks(times: Any) -> Array:
    """Return conformed dates or numbers as ticks, with NaN for a missing one."""
    values = np.asarray(times)
    if values.dtype.kind != "M":
        return values.astype(np.float64)
    return (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "us")


def as_dates(times: Array) -> Array:
    """Return finite ticks as dates."""
    return np.asarray(times).astype(np.int64).astype("datetime64[us]")


def later(times: Any, span: float) -> Any:
    """Return the ticks that come a span after these. Months and years follow the calendar.

    The last day of a month leads to the last day of the other.

    >>> print(*as_dates(later(ticks(pd.to_datetime(["2024-01-30", "2024-02-29"])), MONTH)))
    2024-02-29T00:00:00.000000 2024-03-31T00:00:00.000000
    """
    if not span or span % MONTH:
        return times + span
    days = as_dates(np.where(np.isfinite(times), times, 0)).astype("datetime64[D]")
    month = days.astype("datetime64[M]")
    target = month + round(span / MONTH)
    own_last, last = ((each + 1).astype("datetime64[D]") - 1 for each in (month, target))
    moved = np.where(days == own_last, last, np.minimum(target + (days - month), last))
    return times + (moved - days) / np.timedelta64(1, "us")


def period_numbers(times: Any, length: float) -> Array:
    """Return the number of each finite time's period. Weeks, months and years are a calendar's."""
    if length % MONTH:
        return ((np.asarray(times) - _origin(length)) // length).astype(np.int64)
    return as_dates(times).astype("datetime64[M]").astype(np.int64) // round(length / MONTH)


def period_starts(numbers: Any, length: float) -> Array:
    """Return the time at which each of these `period_numbers` begins."""
    if length % MONTH:
        return np.asarray(numbers) * length + _origin(length)
    return ticks(np.asarray(numbers * round(length / MONTH)).astype("datetime64[M]"))


def _origin(length: float) -> float:
    return 0.0 if length % TICKS_PER_UNIT["week"] else MONDAY


def age_column(date: str) -> str:
    """Return the name of the column with the age of a register's date at each row's time."""
    return f"age of {date}: years"


def duration_in_ticks(key: str, text: Any, of_dates: bool) -> float:
    """Return the duration in the parameter `key` as ticks. None is 0.

    >>> duration_in_ticks("data.horizon", "2 min", of_dates=True)
    120000000.0
    """
    if text is None:
        return 0.0
    # A small m could be a minute too, so it is no unit.
    parts = _DURATION.fullmatch(re.sub(r"M$", "mo", str(text).strip()).lower())
    if parts and np.isfinite(amount := float(parts[1])):
        if not parts[2] and (not of_dates or amount == 0):
            return amount
        if of_dates and parts[2] in _UNIT_OF_SPELLING:
            return amount * TICKS_PER_UNIT[_UNIT_OF_SPELLING[parts[2]]]
    expected = (
        "holds dates, so give a number and a unit (s, min, h, D, W, M or Y), such as 7D"
        if of_dates
        else "holds numbers, so give a number of 0 or more in that column's own unit"
    )
    raise RarefoldError(f"{key} cannot be {text!r}. The time column {expected}.")


def duration_text(length: float, of_dates: bool) -> str:
    """Return a duration in ticks as a reader would say it.

    >>> duration_text(36 * 3600e6, True), duration_text(12, False)
    ('1.5 days', '12')
    """
    if not of_dates:
        return f"{length:.4g}" if length < 1e4 else f"{length:,.0f}"
    units = ("day", "hour", "minute")
    unit = next((unit for unit in units if length >= TICKS_PER_UNIT[unit]), "second")
    if length and not length % MONTH:
        unit = "month" if length % TICKS_PER_UNIT["year"] else "year"
    amount = f"{round(length / TICKS_PER_UNIT[unit], 1):,g}"
    return f"{amount} {unit}{'' if amount == '1' else 's'}"


def time_value(tick: float, of_dates: bool) -> str | int | float:
    """Return a time in ticks as JSON can hold it: an ISO date or timestamp, or the number."""
    if not of_dates:
        return int(tick) if tick % 1 == 0 else float(tick)
    return pd.Timestamp(int(tick), unit="us").isoformat(sep=" ").removesuffix(" 00:00:00")


def squashed(values: Any, centre: float, unit: float) -> Array:
    """Return values mapped into (0, 1), where a giant cannot rule a mean. `restored` undoes it.

    >>> restored(squashed(np.array([1.0, 500.0]), 2, 3), 2, 3).round(6).tolist()
    [1.0, 500.0]
    """
    return 0.5 + np.arctan((np.asarray(values) - centre) / unit) / np.pi


def restored(fractions: Any, centre: float, unit: float) -> Array:
    return centre + unit * np.tan(np.pi * (np.asarray(fractions) - 0.5))
