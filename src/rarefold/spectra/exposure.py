"""Live times of spectra, and converting a limit on alarms per period to a rate per row."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

PERIODS = {"hour": "1h", "day": "24h", "week": "168h", "month": "730.5h", "year": "8766h"}
# An interval of more than this many times the median is taken for a pause in the measurements. A
# lower factor would mistake irregular arrivals for pauses.
PAUSE_FACTOR = 10


def median_live_time(table: pd.DataFrame, name: Any) -> float:
    """Return the median of the live-time column `name`, or 1 if there is none or it is empty."""
    median = np.nan if name is None else table[name].astype(np.float64).median()
    return float(median) if median > 0 else 1.0


def exposures_of(table: pd.DataFrame, name: Any, usual: float) -> Array:
    """Return each row's live time (column `name`) divided by the typical live time, `usual`.

    The result is 1 where the live time is missing, and for every row if `name` is None.
    """
    if name is None:
        return np.ones(len(table))
    seconds = table[name].to_numpy(np.float64, na_value=np.nan)
    is_invalid = seconds <= 0
    if is_invalid.any():
        raise RarefoldError(
            f"Row {table.index[is_invalid][0]} has a {name!r} of {seconds[is_invalid][0]:g}. "
            "A live time must be above 0; leave the cell empty if it is not known."
        )
    return np.nan_to_num(seconds / usual, nan=1.0)


def rate_for_limit(times: Any, alarms: float, period: Any, with_pauses: bool = False) -> float:
    """Return the false-alarm rate per row that gives `alarms` alarms per `period`.

    How often rows arrive is estimated from `times`. Long pauses, such as nights and weekends, are
    left out of that estimate unless `with_pauses` is true.
    """
    if times is None or np.asarray(times).dtype.kind != "M":
        raise RarefoldError(
            f"A limit on alarms per {period} needs each row's time. Name a column of dates or "
            "timestamps as data.time."
        )
    if period not in PERIODS:
        raise RarefoldError(f"For dates, the period must be one of {', '.join(PERIODS)}.")
    distinct_times = np.unique(pd.Series(times).dropna())
    if len(distinct_times) < 2:
        raise RarefoldError(
            f"All rows have one time, so the number of rows per {period} is unknown. "
            "Give the limit as a false-alarm rate instead."
        )
    intervals = np.diff(distinct_times) / pd.Timedelta(PERIODS[period]).to_timedelta64()
    # No false alarm comes while an instrument is off.
    mean_interval = (
        intervals.mean()
        if with_pauses
        else intervals[intervals <= PAUSE_FACTOR * np.median(intervals)].mean()
    )
    return float(min(1.0, alarms * mean_interval * len(distinct_times) / len(times)))
