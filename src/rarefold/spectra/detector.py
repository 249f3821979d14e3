"""Finding what is unlike the background, with no rare row to learn from."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.errors import RarefoldError, listing, require_choice, require_number, warn
from rarefold._core.frames import as_pandas
from rarefold._core.numerics import Array, as_floats, evenly, is_number, refuse_infinity, spread
from rarefold.mixture.subspace import components_for, principal_axes
from rarefold.schema import channels
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.exposure import PERIODS, exposures_of, rate_for_limit, usual_live_time
from rarefold.spectra.sources import MOST_CHANNELS, peak_shapes

STRETCHES, FEWEST_ROWS, FIT_ROWS = 5, 10, 5_000
# The highest scores, from which the tail beyond them is judged.
TAIL_ROWS = 10
# A stretch with fewer alarms than this to expect says too little about its own rate.
FEWEST_ALARMS = 3


class PeakSearch:
    """For counts: the significance of any peak above the background, or of any other misfit."""

    # A misfit must be this many times as significant as a peak, since drift also makes one.
    MISFIT_DISCOUNT = 3.0

    def __init__(self, counts: Array, exposures: Array, resolution: float | None) -> None:
        self.background, self.resolution = CountsBackground(counts, exposures), resolution
        misfits = self._misfits(counts, exposures)
        self.usual_misfit, self.misfit_unit = np.median(misfits), np.sqrt(2 / counts.shape[1])

    def _misfits(self, counts: Array, exposures: Array) -> Array:
        residuals = self.background.residuals(self.background.whitened(counts, exposures))
        return np.log(np.square(residuals).mean(axis=1) + 1e-3)

    def __call__(self, counts: Array, exposures: Array) -> Array:
        shapes = peak_shapes(self.background, self.resolution)
        peaks = self.background.significance(counts, exposures, shapes, np.ones(len(shapes)))
        misfits = (self._misfits(counts, exposures) - self.usual_misfit) / self.misfit_unit
        return np.maximum(peaks, misfits / self.MISFIT_DISCOUNT)


class SubspaceDistance:
    """For other values: how far a row lies within the leading components, and off them."""

    SHARE, MOST_AXES = 0.9999, 20

    def __init__(self, values: Array) -> None:
        present = ~np.isnan(values)
        self.centre = np.nansum(values, axis=0) / np.maximum(present.sum(axis=0), 1)
        self.unit = spread(np.where(present, values, self.centre))
        variances, axes = principal_axes(self._standardised(values))
        kept = min(components_for(variances, self.SHARE), self.MOST_AXES, max(1, len(values) // 5))
        self.axes, self.variances = np.ascontiguousarray(axes[:kept].T), variances[:kept].copy()
        left = max(variances[kept:].sum(), 1e-3)
        # As many degrees of freedom as a chi-square with the residual's mean and variance has.
        self.freedom = np.array([max(kept, 1), left**2 / max(np.sum(variances[kept:] ** 2), 1e-6)])
        self.usual = np.array([max(kept, 1), left])

    def _standardised(self, values: Array) -> Array:
        return np.nan_to_num((values - self.centre) / self.unit)

    def __call__(self, values: Array, exposures: Any = None) -> Array:
        rows = self._standardised(values)
        within = (np.square(places := rows @ self.axes) / self.variances).sum(axis=1)
        off = np.square(rows - places @ self.axes.T).sum(axis=1)
        # Wilson and Hilferty's cube root makes a chi-square nearly normal.
        roots = np.cbrt(np.column_stack([within, off]) / self.usual)
        return ((roots - 1) * np.sqrt(4.5 * self.freedom)).max(axis=1)


class BackgroundDetector(OutlierMixin, BaseEstimator):
    """Flag spectra that are unlike the background, at a stated false-alarm rate.

    It is fitted on ordinary rows alone. Counts are searched for peaks above a model of the
    background, allowing for Poisson noise and for a `live_time` column. Other values are judged by
    their distance from the leading principal components. Of a frame it reads the channels, or
    every column of numbers if there are none.

    The threshold comes from scoring each fifth of the rows, in their order, with a model of the
    others. Give the rows in the order of time, and it allows for drift.

    Parameters
    ----------
    false_alarm_rate : float or str, default=0.01
        The share of ordinary rows that may be flagged. Where a frame has a column of timestamps,
        also a limit such as "2 per day" or "1 per hour".
    kind : {"auto", "counts", "continuous"}, default="auto"
        By default, counts are known by their noise.
    resolution : float, optional
        A peak's full width at half height in mid-axis, as a share of the axis. By default
        several are tried.

    Attributes
    ----------
    offset_ : float
        A row is flagged when `score_samples` is below it.
    false_alarm_rate_ : float
        The rate as a share of the rows.
    kind_ : str
        "counts" or "continuous".
    held_out_scores_ : ndarray
        Each training row's `score_samples`, from a model that had not seen its stretch.

    See Also
    --------
    RareClassifier : Also learns from rare rows.

    References
    ----------
    .. [1] Rarefold's manual, "Spectra".

    Examples
    --------
    >>> from rarefold import make_gamma_spectra
    >>> X, y = make_gamma_spectra(700, n_channels=64, snr=(20, 30), return_X_y=True, random_state=0)
    >>> BackgroundDetector().fit(X[y == "background"]).predict(X[y == "isotope"]).tolist()
    [-1, -1, -1, -1, -1, -1, -1]
    """

    def __init__(
        self,
        false_alarm_rate: float | str = 0.01,
        *,
        kind: str = "auto",
        resolution: float | None = None,
    ) -> None:
        self.false_alarm_rate = false_alarm_rate
        self.kind = kind
        self.resolution = resolution

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` is ignored: every row is taken to be ordinary."""
        require_choice("kind", self.kind, ("auto", channels.COUNTS, channels.CONTINUOUS))
        if self.resolution is not None:
            require_number("resolution", self.resolution, 0, 0.5, above=True)
        frame = self._frame(X, reset=True)
        if len(frame) < FEWEST_ROWS:
            raise RarefoldError(f"It needs {FEWEST_ROWS} rows or more, and n_samples={len(frame)}.")
        self.false_alarm_rate_ = self._rate(frame)
        self.usual_time_ = usual_live_time(frame, self.live_time_)
        is_counts = self.kind == "auto" and channels.are_counts(as_floats(frame[self.columns_]))
        chosen = channels.COUNTS if is_counts else channels.CONTINUOUS
        self.kind_ = chosen if self.kind == "auto" else self.kind
        values, exposures = self._values(frame)

        def fitted_on(rows: Array) -> Any:
            rows = rows[evenly(len(rows), FIT_ROWS)]
            if self.kind_ == channels.COUNTS:
                return PeakSearch(values[rows], exposures[rows], self.resolution)
            return SubspaceDistance(values[rows])

        everyone = np.arange(len(frame))
        scores = out_of_fold(
            fitted_on,
            lambda scorer, test: scorer(values[test], exposures[test]),
            [(np.delete(everyone, test), test) for test in np.array_split(everyone, STRETCHES)],
        )
        self.scorer_, self.held_out_scores_ = fitted_on(everyone), -scores
        self.offset_ = -limit_for_every_stretch(scores, self.false_alarm_rate_)
        if self.false_alarm_rate_ * (len(frame) + 1) < 1:
            warn(
                f"{len(frame):,} rows cannot show a false-alarm rate of "
                f"{self.false_alarm_rate_:.2g}, so the threshold is extrapolated. It takes about "
                f"{1 / self.false_alarm_rate_:,.0f} rows to check."
            )
        return self

    def _rate(self, frame: pd.DataFrame) -> float:
        if not isinstance(self.false_alarm_rate, str):
            require_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5, above=True)
            return float(self.false_alarm_rate)
        limit = re.fullmatch(
            rf"(\d*\.?\d+) *(?:per|/) *({'|'.join(PERIODS)})", self.false_alarm_rate
        )
        if not limit or not float(limit[1]):
            raise RarefoldError("false_alarm_rate must be a share, or a limit such as '2 per day'.")
        dates = [values for _, values in frame.items() if values.dtype.kind == "M"]
        times = dates[0].to_numpy("datetime64[us]") if dates else None
        return min(0.5, rate_for_limit(times, float(limit[1]), limit[2]))

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        if not isinstance(frame := as_pandas(X), pd.DataFrame):
            array = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
            if reset:
                self.columns_, self.live_time_ = [str(at) for at in range(array.shape[1])], None
                self.names_ = self.columns_
            return pd.DataFrame(array, columns=self.names_)
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
        if reset:
            validate_data(self, frame, skip_check_array=True)
            numbers = [name for name, dtype in frame.dtypes.items() if is_number(dtype)]
            spectrum = channels.find_channels(frame, numbers)
            self.names_, self.columns_ = list(frame.columns), spectrum or numbers
            self.live_time_ = channels.live_time_among(numbers) if spectrum else None
            if not self.columns_:
                raise RarefoldError("The table has no column of numbers.")
            return frame
        frame = channels.on_axis_of(frame, self.columns_, self.kind_ == channels.COUNTS)
        needed = [*self.columns_, *([self.live_time_] if self.live_time_ else [])]
        if absent := [name for name in needed if name not in frame]:
            raise RarefoldError(
                f"The table lacks columns that were there in fit: {listing(absent)}."
            )
        return frame

    def _values(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        values = as_floats(frame[self.columns_])
        refuse_infinity(values, self.columns_)
        exposures = exposures_of(frame, self.live_time_, self.usual_time_)
        return channels.binned(values, MOST_CHANNELS), exposures

    def score_samples(self, X: Any) -> Array:
        """Lower for a less ordinary row: about minus its number of standard deviations."""
        check_is_fitted(self, "scorer_")
        return -self.scorer_(*self._values(self._frame(X, reset=False)))

    def decision_function(self, X: Any) -> Array:
        """Below 0 for a row that is flagged."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """-1 for a row that is flagged, and 1 for an ordinary one."""
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def limit_for_every_stretch(scores: Array, rate: float) -> float:
    """`upper_limit`, raised until no stretch of the rows passes it at over twice the rate."""
    long_enough = [
        stretch
        for stretch in np.array_split(scores, STRETCHES)
        if 2 * rate * len(stretch) >= FEWEST_ALARMS
    ]
    return max([upper_limit(scores, rate), *(upper_limit(part, 2 * rate) for part in long_enough)])


def upper_limit(scores: Array, rate: float) -> float:
    """The score that a new ordinary row passes with at most this chance.

    Beyond what so many rows can show, the tail is taken to fall off exponentially.
    """
    ranked, allowed = np.sort(scores)[::-1], rate * (len(scores) + 1)
    if allowed >= 1:
        return float(ranked[int(allowed) - 1])
    tail = ranked[: TAIL_ROWS + 1]
    # The tail's slope is itself uncertain, so the limit lies further out than the slope alone says.
    further = (len(tail) / allowed) ** (1 / (len(tail) - 1)) - 1
    return float(max(ranked[0], tail[-1] + further * np.sum(tail - tail[-1])))
