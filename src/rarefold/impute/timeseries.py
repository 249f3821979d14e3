"""Imputation from a cell's neighbours in time, or along a spectrum."""

from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, require_choice, require_number, suggestion
from rarefold._core.findings import mended
from rarefold._core.frames import checked_frame
from rarefold._core.numerics import Array, is_number
from rarefold.impute.base import Imputer

# Two series that are read at the same times repeat half of them. One series repeats only a few.
MAX_SHARED_TIMES = 0.3


class TimeSeriesImputer(Imputer):
    """Interpolate missing values linearly in time, or along each row's channels.

    Only the rows of one call to `transform` are read, so nothing crosses a train/test split.
    A missing category takes the previous value, and a missing value at either end of a series
    takes the nearest one. Any that remain take the training median or most frequent category.
    So do all of them if, without a `group`, many rows share a time, as several machines' would.

    Parameters
    ----------
    time : str, optional
        A column of dates or numbers. Without one, a DatetimeIndex or else the row order.
    group : str, optional
        A column that tells series apart.
    max_gap : float or str, optional
        The longest distance between two observations that is interpolated, and the farthest that
        one is carried forward or back. It is a duration such as "6h" for dates, else a number.
    past_only : bool, default=False
        Carry the last observation forward, and never read a later one.
    along : {"time", "channels"}, default="time"
        Down the rows in time, or across each row's columns.
    keep_context : bool, default=True
        Whether the output keeps the `time` and `group` columns.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, the value that is imputed when nothing better is known.

    See Also
    --------
    EMImputer : Estimates a missing value from the rest of its row.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> table = pd.DataFrame({"hour": [0, 1, 4], "level": [0, None, 8]})
    >>> TimeSeriesImputer(time="hour").fit_transform(table)["level"].tolist()
    [0.0, 2.0, 8.0]
    """

    # One that was stored without this goes on filling as its classifier was trained.
    checks_times_ = False
    reason_ = ""

    def __init__(
        self,
        time: str | None = None,
        group: str | None = None,
        *,
        max_gap: float | str | None = None,
        past_only: bool = False,
        along: str = "time",
        keep_context: bool = True,
        add_indicator: bool = False,
    ) -> None:
        self.time = time
        self.group = group
        self.max_gap = max_gap
        self.past_only = past_only
        self.along = along
        self.keep_context = keep_context
        self.add_indicator = add_indicator

    def _context(self) -> list[str]:
        return [name for name in (self.time, self.group) if name is not None]

    def _dropped(self) -> list[str]:
        return [] if self.keep_context else self._context()

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        require_choice("along", self.along, ("time", "channels"))
        for name in self._context():
            if name not in frame:
                raise RarefoldError(f"There is no column {name!r}. {suggestion(name, frame)}")
        self._max_distance(self.along == "time" and self._times(frame)[1])

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each column's typical value, and whether the rows can be one series.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        super().fit(X)
        self.checks_times_, self.reason_ = True, ""
        if self._mixes_series(checked_frame(self, X, reset=False)):
            self.reason_ = (
                "Many rows share a time, as several machines' would, so gaps get the median and "
                "not a neighbour's value. To fill each from its own rows, name data.entity."
            )
            mended(self.reason_)
        return self

    def _mixes_series(self, frame: pd.DataFrame) -> bool:
        """Return whether a row's neighbours in time may be another machine's."""
        if not self.checks_times_ or self.group is not None or self.along != "time":
            return False
        times = pd.Series(self._times(frame)[0])
        if times.duplicated().mean() < MAX_SHARED_TIMES:
            return False
        is_copy = frame.duplicated().to_numpy() & times.duplicated()
        return bool(times[~is_copy].duplicated().mean() >= MAX_SHARED_TIMES)

    def _times(self, frame: pd.DataFrame) -> tuple[Array, bool]:
        """Return each row's time as a number, and whether that number is in seconds."""
        if self.time is None and not isinstance(frame.index, pd.DatetimeIndex):
            return np.arange(len(frame), dtype=np.float64), False
        times = frame.index.to_series() if self.time is None else frame[self.time]
        if times.isna().any() or not (is_number(times.dtype) or times.dtype.kind == "M"):
            raise RarefoldError(
                f"The time column {self.time!r} must hold a date or number in every row."
            )
        if times.dtype.kind == "M":
            return (times - times.min()).dt.total_seconds().to_numpy(), True
        return times.to_numpy(np.float64), False

    def _max_distance(self, in_seconds: bool) -> float:
        """Return `max_gap` as a number in the unit of the times, or raise an error if invalid."""
        if self.max_gap is None:
            return np.inf
        if not in_seconds:
            require_number("max_gap", self.max_gap)
            return float(self.max_gap)
        try:
            if not isinstance(self.max_gap, int | float):
                return float(pd.Timedelta(self.max_gap).total_seconds())
        except ValueError:
            pass
        raise RarefoldError(
            f"With dates, max_gap is a duration such as '6h', not {self.max_gap!r}."
        )

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        is_text = np.array([bool(categories) for categories in self.categories_])
        if self.along == "channels":
            return self._fill_along_channels(values, np.flatnonzero(~is_text))
        if self.reason_ or self._mixes_series(frame):
            return values
        times, in_seconds = self._times(frame)
        if self.group is None:
            series = np.zeros(len(frame), np.intp)
        else:
            series = pd.factorize(frame[self.group])[0]
        order = np.lexsort((times, series))
        max_distance = self._max_distance(in_seconds)
        for column in np.flatnonzero(np.isnan(values).any(axis=0)):
            values[order, column] = self._interpolate(
                values[order, column], times[order], series[order], max_distance, is_text[column]
            )
        return values

    def _fill_along_channels(self, values: Array, channels: Array) -> Array:
        """Interpolate each incomplete row across the columns `channels`, as a series of its own."""
        rows = np.flatnonzero(np.isnan(values).any(axis=1))
        block = np.ix_(rows, channels)
        positions = np.tile(np.array(self.columns_, dtype=float)[channels], len(rows))
        series = np.repeat(rows, len(channels))
        filled = self._interpolate(
            values[block].ravel(), positions, series, self._max_distance(False), stepwise=False
        )
        values[block] = filled.reshape(len(rows), len(channels))
        return values

    def _interpolate(
        self, values: Array, times: Array, series: Array, max_distance: float, stepwise: bool
    ) -> Array:
        """Fill each NaN, in place, from the observations on either side of it in its own series.

        The arrays are sorted by `series` and then by `times`. With `stepwise`, a NaN between two
        observations takes the earlier one. It stays NaN if they are over `max_distance` apart.
        """
        observed = np.flatnonzero(~np.isnan(values))
        missing = np.flatnonzero(np.isnan(values))
        if not len(observed):
            return values
        n_earlier = np.searchsorted(observed, missing)
        before = observed[np.maximum(n_earlier - 1, 0)]
        after = observed[np.minimum(n_earlier, len(observed) - 1)]
        has_before = (before < missing) & (series[before] == series[missing])
        has_after = (after > missing) & (series[after] == series[missing]) & (not self.past_only)
        # A side without an observation points at the NaN itself, which `fmax` then ignores.
        start = np.where(has_before, before, missing)
        end = np.where(has_after, after, missing)
        span = times[end] - times[start]
        halfway = np.full(len(missing), 0.5)
        fraction = np.divide(times[missing] - times[start], span, out=halfway, where=span > 0)
        linear = values[start] + (0 if stepwise else fraction) * (values[end] - values[start])
        fills = np.where(has_before & has_after, linear, np.fmax(values[start], values[end]))
        values[missing] = np.where(span <= max_distance, fills, np.nan)
        return values
