"""Anomaly detection for spectra, trained on background rows alone."""

import re
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import (
    CheckFailed,
    RarefoldError,
    is_muted,
    listing,
    require_choice,
    require_number,
)
from rarefold._core.findings import mended
from rarefold._core.frames import as_pandas
from rarefold._core.numerics import (
    Array,
    as_floats,
    evenly,
    is_number,
    out_of_fold,
    refuse_infinity,
    spread,
)
from rarefold.mixture.subspace import components_for, principal_axes
from rarefold.schema import channels
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.exposure import PERIODS, exposures_of, median_live_time, rate_for_limit
from rarefold.spectra.sources import MOST_CHANNELS, peak_shapes

# The rows are cut into this many consecutive periods, each scored by a model of the others. More
# periods train on more rows, but test less drift and take longer.
N_PERIODS = 5
# Two rows for each period.
FEWEST_ROWS = 10
# Each model is fitted on a subsample, to bound its time.
FIT_ROWS = 5_000
# An exponential tail is fitted to this many of the highest scores. More would give a steadier
# slope, but from scores that are less like the tail.
TAIL_ROWS = 10
# A period with fewer expected alarms than this says too little about its own rate.
MIN_EXPECTED_ALARMS = 3
# A threshold is extrapolated to at most this many times the rarity that the rows can show.
MAX_EXTRAPOLATION = 10


class PeakSearch:
    """An anomaly score for counts: the significance of a peak above the background, or of a misfit.

    It is fitted on construction, from background rows. A misfit is any other departure from the
    background model, measured by the mean squared residual.
    """

    # A misfit must be this many times as significant as a peak, since drift also makes one.
    MISFIT_DISCOUNT = 3.0

    def __init__(self, counts: Array, exposures: Array, resolution: float | None) -> None:
        self.background = CountsBackground(counts, exposures)
        self.resolution = resolution
        misfits = self._misfits(counts, exposures)
        self.usual_misfit = np.median(misfits)
        self.misfit_unit = np.sqrt(2 / counts.shape[1])

    def _misfits(self, counts: Array, exposures: Array) -> Array:
        """Return the log of each row's mean squared residual under the background model."""
        residuals = self.background.residuals(self.background.whitened(counts, exposures))
        return np.log(np.square(residuals).mean(axis=1) + 1e-3)

    def __call__(self, counts: Array, exposures: Array) -> Array:
        """Return each row's anomaly score, which is about its number of standard deviations."""
        shapes = peak_shapes(self.background, self.resolution)
        peaks = self.background.significance(counts, exposures, shapes, np.ones(len(shapes)))
        misfits = (self._misfits(counts, exposures) - self.usual_misfit) / self.misfit_unit
        return np.maximum(peaks, misfits / self.MISFIT_DISCOUNT)


class SubspaceDistance:
    """An anomaly score for values that are not counts, from a PCA of the background rows.

    It is the larger of Hotelling's T² within the leading components and the squared residual (Q)
    off them, each converted to a z-score. It is fitted on construction.
    """

    # Smooth spectra have nearly all their variance in a few components, so the fraction is high.
    # The other two limits keep the components to those that the rows can estimate.
    VARIANCE_FRACTION = 0.9999
    MAX_AXES = 20
    ROWS_PER_AXIS = 5

    def __init__(self, values: Array) -> None:
        present = ~np.isnan(values)
        self.centre = np.nansum(values, axis=0) / np.maximum(present.sum(axis=0), 1)
        self.unit = spread(np.where(present, values, self.centre))
        variances, axes = principal_axes(self._standardised(values))
        n_kept = min(
            components_for(variances, self.VARIANCE_FRACTION),
            self.MAX_AXES,
            max(1, len(values) // self.ROWS_PER_AXIS),
        )
        self.axes = np.ascontiguousarray(axes[:n_kept].T)
        self.variances = variances[:n_kept].copy()
        residual_variance = max(variances[n_kept:].sum(), 1e-3)
        # Each distance is treated as a scaled chi-square, with these degrees of freedom and means.
        # The residual's are matched to its mean and variance (Satterthwaite).
        self.freedom = np.array(
            [max(n_kept, 1), residual_variance**2 / max(np.sum(variances[n_kept:] ** 2), 1e-6)]
        )
        self.usual = np.array([max(n_kept, 1), residual_variance])

    def _standardised(self, values: Array) -> Array:
        return np.nan_to_num((values - self.centre) / self.unit)

    def __call__(self, values: Array, exposures: Any = None) -> Array:
        """Return each row's anomaly score. `exposures` is only there to match `PeakSearch`."""
        rows = self._standardised(values)
        coordinates = rows @ self.axes
        within = (np.square(coordinates) / self.variances).sum(axis=1)
        off = np.square(rows - coordinates @ self.axes.T).sum(axis=1)
        # Wilson and Hilferty's cube root makes a chi-square nearly normal.
        roots = np.cbrt(np.column_stack([within, off]) / self.usual)
        return ((roots - 1) * np.sqrt(4.5 * self.freedom)).max(axis=1)


class BackgroundDetector(OutlierMixin, BaseEstimator):
    """Flag spectra that are unlike the background, at a stated false-alarm rate.

    It is fitted on background rows alone. Counts are searched for peaks above a model of the
    background, allowing for Poisson noise and for a `live_time` column. Other values are scored by
    their distance within and from the leading principal components. From a frame it reads the
    channels, or every numeric column if there are none.

    The threshold comes from held-out scores: each consecutive fifth of the rows is scored by a
    model of the others. Give the rows in time order, and the threshold allows for drift.

    Parameters
    ----------
    false_alarm_rate : float or str, default=0.01
        The fraction of background rows that may be flagged. If a frame has a column of
        timestamps, it can also be a limit such as "2 per day" or "1 per hour".
    kind : {"auto", "counts", "continuous"}, default="auto"
        By default, counts are recognised by their Poisson noise.
    resolution : float, optional
        A peak's full width at half maximum in the middle of the axis, as a fraction of the axis.
        By default several are tried.

    Attributes
    ----------
    offset_ : float
        A row is flagged when `score_samples` is below it.
    false_alarm_rate_ : float
        The allowed false-alarm rate, as a fraction of the rows.
    kind_ : str
        "counts" or "continuous".
    held_out_scores_ : ndarray
        Each training row's `score_samples`, from a model that had not seen its period.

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
        """Fit the model and its threshold.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Spectra of background, in time order, with any live time and time.
        y : ignored

        Returns
        -------
        self
        """
        require_choice("kind", self.kind, ("auto", channels.COUNTS, channels.CONTINUOUS))
        if self.resolution is not None:
            require_number("resolution", self.resolution, 0, 0.5, above=True)
        frame = self._checked_frame(X, reset=True)
        if len(frame) < FEWEST_ROWS:
            raise RarefoldError(
                f"BackgroundDetector needs {FEWEST_ROWS} rows or more, and n_samples={len(frame)}."
            )
        self.false_alarm_rate_ = self._rate_as_fraction(frame)
        self._review_rate(len(frame))
        self.usual_time_ = median_live_time(frame, self.live_time_)
        is_counts = self.kind == "auto" and channels.are_counts(as_floats(frame[self.columns_]))
        detected_kind = channels.COUNTS if is_counts else channels.CONTINUOUS
        self.kind_ = detected_kind if self.kind == "auto" else self.kind
        values, exposures = self._values_and_exposures(frame)

        def fitted_on(rows: Array) -> Any:
            rows = rows[evenly(len(rows), FIT_ROWS)]
            if self.kind_ == channels.COUNTS:
                return PeakSearch(values[rows], exposures[rows], self.resolution)
            return SubspaceDistance(values[rows])

        all_rows = np.arange(len(frame))
        scores = out_of_fold(
            fitted_on,
            lambda scorer, test: scorer(values[test], exposures[test]),
            [(np.delete(all_rows, test), test) for test in np.array_split(all_rows, N_PERIODS)],
        )
        self.scorer_ = fitted_on(all_rows)
        self.held_out_scores_ = -scores
        self.offset_ = -threshold_for_every_period(scores, self.false_alarm_rate_)
        return self

    def _review_rate(self, n_rows: int) -> None:
        """Stop if the rate is far beyond what these rows can show, or say that it is beyond."""
        rate = self.false_alarm_rate_
        n_expected = rate * (n_rows + 1)
        text = f"{n_rows:,} rows cannot show a false-alarm rate of {rate:.2g}"
        # A muted fit is of a fold or of a side check, whose rate the user did not choose.
        if n_expected * MAX_EXTRAPOLATION < 1 and not is_muted():
            raise CheckFailed(
                f"{text}. Ask for {1.05 / (MAX_EXTRAPOLATION * n_rows):.2g} or more, or train on "
                f"{1 / (MAX_EXTRAPOLATION * rate):,.0f} rows."
            )
        if n_expected < 1:
            mended(f"{text}, so the threshold is extrapolated beyond them.")

    def _rate_as_fraction(self, frame: pd.DataFrame) -> float:
        """Return `false_alarm_rate` as a fraction of rows, even if it is given per period."""
        if not isinstance(self.false_alarm_rate, str):
            require_number("false_alarm_rate", self.false_alarm_rate, 0, 0.5, above=True)
            return float(self.false_alarm_rate)
        limit = re.fullmatch(
            rf"(\d*\.?\d+) *(?:per|/) *({'|'.join(PERIODS)})", self.false_alarm_rate
        )
        if not limit or not float(limit[1]):
            raise RarefoldError(
                "false_alarm_rate must be a fraction, or a limit such as '2 per day'."
            )
        dates = [values for _, values in frame.items() if values.dtype.kind == "M"]
        times = dates[0].to_numpy("datetime64[us]") if dates else None
        return min(0.5, rate_for_limit(times, float(limit[1]), limit[2]))

    def _checked_frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a frame with the training columns. With `reset`, choose those columns."""
        if not isinstance(frame := as_pandas(X), pd.DataFrame):
            array = validate_data(self, X, reset=reset, ensure_all_finite="allow-nan")
            if reset:
                self.columns_ = [str(position) for position in range(array.shape[1])]
                self.live_time_ = None
                self.names_ = self.columns_
            return pd.DataFrame(array, columns=self.names_)
        frame = frame.set_axis([str(name) for name in frame.columns], axis=1)
        if reset:
            validate_data(self, frame, skip_check_array=True)
            numbers = [name for name, dtype in frame.dtypes.items() if is_number(dtype)]
            spectrum = channels.find_channels(frame, numbers)
            self.names_ = list(frame.columns)
            self.columns_ = spectrum or numbers
            self.live_time_ = channels.live_time_among(numbers) if spectrum else None
            if not self.columns_:
                raise RarefoldError("The table has no column of numbers.")
            return frame
        frame = channels.resampled_onto(frame, self.columns_, self.kind_ == channels.COUNTS)
        needed = [*self.columns_, *([self.live_time_] if self.live_time_ else [])]
        if absent := [name for name in needed if name not in frame]:
            raise RarefoldError(
                f"The table lacks columns that were there in fit: {listing(absent)}."
            )
        return frame

    def _values_and_exposures(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """Return the spectra, binned to at most `MOST_CHANNELS`, and the rows' exposures."""
        values = as_floats(frame[self.columns_])
        refuse_infinity(values, self.columns_)
        exposures = exposures_of(frame, self.live_time_, self.usual_time_)
        return channels.binned(values, MOST_CHANNELS), exposures

    def score_samples(self, X: Any) -> Array:
        """Return about minus each row's z-score, so that a lower score is more anomalous.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Spectra with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        check_is_fitted(self, "scorer_")
        return -self.scorer_(*self._values_and_exposures(self._checked_frame(X, reset=False)))

    def decision_function(self, X: Any) -> Array:
        """Return each row's score relative to the threshold: negative for a row that is flagged.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Spectra with the training columns.

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Any) -> Array:
        """Return -1 for a row that is flagged, and 1 for one that is like the background.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Spectra with the training columns.

        Returns
        -------
        ndarray of int, of shape (n_samples,)
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def threshold_for_every_period(scores: Array, rate: float) -> float:
    """Return an alarm threshold for background scores in time order, allowing for drift.

    It gives a false-alarm rate of at most `rate` overall, and of at most twice that in each
    consecutive fifth of the rows that is long enough to tell. Higher scores are more anomalous.
    """
    limits = [upper_limit(scores, rate)]
    for period_scores in np.array_split(scores, N_PERIODS):
        if 2 * rate * len(period_scores) >= MIN_EXPECTED_ALARMS:
            limits.append(upper_limit(period_scores, 2 * rate))
    return max(limits)


def upper_limit(scores: Array, rate: float) -> float:
    """Return the threshold that a new background score exceeds with probability at most `rate`.

    This is a conformal quantile of the background `scores`. If there are too few of them to show so
    low a rate, their upper tail is extrapolated as an exponential.
    """
    ranked = np.sort(scores)[::-1]
    n_allowed = rate * (len(scores) + 1)
    if n_allowed >= 1:
        return float(ranked[int(n_allowed) - 1])
    tail = ranked[: TAIL_ROWS + 1]
    # The tail's slope is itself uncertain, so the limit lies further out than the slope alone says.
    extension = (len(tail) / n_allowed) ** (1 / (len(tail) - 1)) - 1
    return float(max(ranked[0], tail[-1] + extension * np.sum(tail - tail[-1])))
