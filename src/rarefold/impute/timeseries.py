"""Imputation from a cell's neighbours in time, or along a spectrum."""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, require_choice, require_number, suggestion
from rarefold._core.numerics import Array, is_number
from rarefold.impute.base import Imputer


class TimeSeriesImputer(Imputer):
    """Interpolate gaps linearly in time, or along each row's channels.

    Only the rows of one call to `transform` are read, so nothing crosses a train/test split.
    Categories take the previous value, the ends take the nearest one, and whatever is left
    takes the training median.

    Parameters
    ----------
    time : str, optional
        A column of dates or numbers. Without one, a DatetimeIndex or else the row order.
    group : str, optional
        A column that tells series apart.
    max_gap : float or str, optional
        The longest distance between two observations that is bridged, and the farthest that
        one is carried: a duration such as "6h" for dates, else a number.
    past_only : bool, default=False
        Carry the last observation forward, and never read a later one.
    along : {"time", "channels"}, default="time"
        Down the rows in time, or across each row's columns.
    keep_context : bool, default=True
        Whether the output keeps the `time` and `group` columns.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with gaps in training.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, what a gap gets when nothing better is known.

    See Also
    --------
    EMImputer : Fills a gap from the rest of its row.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> table = pd.DataFrame({"hour": [0, 1, 4], "level": [0, None, 8]})
    >>> TimeSeriesImputer(time="hour").fit_transform(table)["level"].tolist()
    [0.0, 2.0, 8.0]
    """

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
        self._reach(self.along == "time" and self._times(frame)[1])

    def _times(self, frame: pd.DataFrame) -> tuple[Array, bool]:
        """Each row's time as a number, and whether that counts seconds."""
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

    def _reach(self, in_seconds: bool) -> float:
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
        is_text = np.array([bool(one) for one in self.categories_])
        if self.along == "channels":
            rows, channels = np.flatnonzero(np.isnan(values).any(axis=1)), np.flatnonzero(~is_text)
            at = np.ix_(rows, channels)
            places = np.tile(np.array(self.columns_, dtype=float)[channels], len(rows))
            series = np.repeat(rows, len(channels))
            filled = self._bridge(values[at].ravel(), places, series, self._reach(False), False)
            values[at] = filled.reshape(len(rows), len(channels))
            return values
        times, in_seconds = self._times(frame)
        series = (
            np.zeros(len(frame), np.intp)
            if self.group is None
            else pd.factorize(frame[self.group])[0]
        )
        order, reach = np.lexsort((times, series)), self._reach(in_seconds)
        for slot in np.flatnonzero(np.isnan(values).any(axis=0)):
            values[order, slot] = self._bridge(
                values[order, slot], times[order], series[order], reach, is_text[slot]
            )
        return values

    def _bridge(self, line: Array, at: Array, series: Array, reach: float, stepwise: bool) -> Array:
        """Fill one sorted line of values from the observations on either side of each gap."""
        known, gaps = np.flatnonzero(~np.isnan(line)), np.flatnonzero(np.isnan(line))
        if not len(known):
            return line
        slot = np.searchsorted(known, gaps)
        before, after = known[np.maximum(slot - 1, 0)], known[np.minimum(slot, len(known) - 1)]
        has_before = (before < gaps) & (series[before] == series[gaps])
        has_after = (after > gaps) & (series[after] == series[gaps]) & (not self.past_only)
        start, end = np.where(has_before, before, gaps), np.where(has_after, after, gaps)
        span = at[end] - at[start]
        share = np.divide(at[gaps] - at[start], span, out=np.full(len(gaps), 0.5), where=span > 0)
        between = line[start] + (0 if stepwise else share) * (line[end] - line[start])
        fills = np.where(has_before & has_after, between, np.fmax(line[start], line[end]))
        line[gaps] = np.where(span <= reach, fills, np.nan)
        return line
