"""Live times, and how often spectra come."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

PERIODS = {"hour": "1h", "day": "24h", "week": "168h", "month": "730h"}


def usual_live_time(table: pd.DataFrame, name: Any) -> float:
    usual = np.nan if name is None else table[name].astype(np.float64).median()
    return float(usual) if usual > 0 else 1.0


def exposures_of(table: pd.DataFrame, name: Any, usual: float) -> Array:
    """Each row's live time over the usual one, which also stands in for a gap."""
    if name is None:
        return np.ones(len(table))
    seconds = table[name].to_numpy(np.float64, na_value=np.nan)
    if (wrong := seconds <= 0).any():
        raise RarefoldError(
            f"Row {table.index[wrong][0]} has a {name!r} of {seconds[wrong][0]:g}. A live time "
            "must be above 0; leave the cell empty if it is not known."
        )
    return np.nan_to_num(seconds / usual, nan=1.0)


def rate_for_limit(times: Any, alarms: float, period: str, with_pauses: bool = False) -> float:
    """The share of rows that may raise an alarm, for so many in each period while rows come.

    `with_pauses` counts nights and weekends into the periods.
    """
    if times is None or np.asarray(times).dtype.kind != "M":
        raise RarefoldError(
            f"A limit on alarms per {period} needs each row's time. Name a column of dates or "
            "timestamps as data.time."
        )
    moments = np.unique(pd.Series(times).dropna())
    if len(moments) < 2:
        raise RarefoldError(
            f"All rows have one time, so they do not tell how many come a {period}."
        )
    steps = np.diff(moments) / pd.Timedelta(PERIODS[period]).to_timedelta64()
    # No false alarm comes while an instrument is off.
    step = steps.mean() if with_pauses else steps[steps <= 10 * np.median(steps)].mean()
    return float(min(1.0, alarms * step * len(moments) / len(times)))
