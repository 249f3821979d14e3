"""Finding the columns that are a spectrum's channels, and resampling spectra onto another axis."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, evenly

COUNTS, CONTINUOUS = "counts", "continuous"
# Fewer numbered columns than this are more likely to be ordinary features than a spectrum.
MIN_CHANNELS = 20
# So many evenly spaced numbers as names are an axis. Fewer may be years or ages.
LONG_AXIS = 80
# Spectra are recognised from this many evenly spaced rows, to save time.
SUBSAMPLE_ROWS = 500
# Spectra are resampled only onto an axis of which they cover this fraction. Less suggests that
# the two axes are in different units.
MIN_COVERAGE = 0.8
# Neighbouring channels have similar means, and unrelated columns have an autocorrelation near 0.
MIN_AUTOCORRELATION = 0.8
# On a flat baseline, a column belongs to a peak from this fraction of the highest one's height.
MIN_PEAK_FRACTION = 0.03
# The median of a squared standard normal variable.
_MEDIAN_CHI_SQUARED = 0.455
_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
_LIVE_TIME = re.compile(r"(?i)live[\W_]*time([\W_]+(s|sec|seconds))?\W*")


def axis_value(name: Any) -> float:
    """Return the last number in a channel's name, or NaN if it has none.

    >>> axis_value("ch012"), axis_value("1450,5 nm"), axis_value(-0.3)
    (12.0, 1450.5, -0.3)
    """
    numbers = _NUMBER.findall(str(name))
    return float(numbers[-1].replace(",", ".")) if numbers else np.nan


def bare_numbers(names: Iterable[Any]) -> list[Any]:
    """Return the names that consist only of a number, such as "400.5"."""
    return [name for name in names if _NUMBER.fullmatch(str(name))]


def named_alike(names: Iterable[Any]) -> list[Any]:
    """Return the largest set of names that differ only in their numbers, sorted by axis value."""
    by_pattern: dict[str, list[Any]] = {}
    for name in names:
        by_pattern.setdefault(_NUMBER.sub("0", str(name)), []).append(name)
    largest: list[Any] = max(by_pattern.values(), key=len, default=[])
    return sorted(largest, key=axis_value)


def live_time_among(names: Iterable[Any]) -> Any:
    """Return the first name that means live time, such as "Live time (s)", or None."""
    return next((name for name in names if _LIVE_TIME.fullmatch(str(name))), None)


def is_channel_numbers(axis: Array) -> bool:
    """Return whether an axis only counts 0, 1, 2... or 1, 2, 3..., and so is uncalibrated."""
    return bool(axis[0] in (0, 1) and (np.diff(axis) == 1).all())


def find_channels(table: pd.DataFrame, numbers: list[Any]) -> list[Any]:
    """Return the columns among the numeric ones (`numbers`) that form a spectrum, or an empty list.

    They must be named alike and be most of the numeric columns. Their mean must also look like a
    spectrum, unless their names are plainly axis values.
    """
    alike = named_alike(numbers)
    # Hourly readings among many other numeric columns are not a spectrum.
    if len(alike) < max(MIN_CHANNELS, 2 * len(numbers) / 3):
        return []
    axis = np.array([axis_value(name) for name in alike])
    if bare_numbers(alike) == alike and ((axis % 1).any() or _is_long_even_axis(axis)):
        return alike
    rows = table[alike].iloc[evenly(len(table), SUBSAMPLE_ROWS)].astype(np.float64)
    return alike if has_smooth_mean(rows) else []


def _is_long_even_axis(axis: Array) -> bool:
    """Return whether whole numbers are many and evenly spaced, and do more than count columns."""
    steps = np.diff(axis)
    return bool(len(axis) >= LONG_AXIS and steps.max() <= 2 * steps.min() and axis[0] > 1)


def has_smooth_mean(spectra: Any) -> bool:
    """Return whether the columns' means form a smooth curve, or peaks on a flat line."""
    with np.errstate(all="ignore"):
        table = pd.DataFrame(spectra)
        curve = table.mean().dropna()
        if curve.nunique() <= 2:
            return False
        return bool(curve.rank().autocorr() > MIN_AUTOCORRELATION) or _has_flat_baseline(table)


def _has_flat_baseline(table: pd.DataFrame) -> bool:
    """Return whether most columns hold only noise round one level, and the rest form peaks.

    The ranks of such means are mostly noise. Unrelated columns that stand out do so one by one,
    where a peak rises to its top and falls again over several neighbours.
    """
    heights = (table.mean() - table.mean().median()).dropna().to_numpy()
    noise = table.std().median()
    if not np.median(np.abs(heights)) <= noise:
        return False
    heights = heights * np.sign(heights[np.abs(heights).argmax()])
    is_raised = heights > max(noise, MIN_PEAK_FRACTION * heights.max())
    has_raised_neighbour = np.convolve(is_raised, [1, 0, 1], "same") > 0
    if is_raised.sum() < 3 or has_raised_neighbour[is_raised].mean() < 0.8:
        return False
    # A block of columns on another scale is a step, and a peak has flanks on both sides.
    top = heights.argmax()
    left, right = heights[max(top - 1, 0)], heights[min(top + 1, len(heights) - 1)]
    is_in_peak = heights[is_raised] < 0.6 * heights[top]
    return bool(min(left, right) > MIN_PEAK_FRACTION * heights[top] and is_in_peak.any())


def are_counts(spectra: Any) -> bool:
    """Return whether spectra hold counts: whole numbers whose noise is about Poisson."""
    rows = np.asarray(spectra, dtype=np.float64)[evenly(len(spectra), SUBSAMPLE_ROWS)]
    present = rows[np.isfinite(rows)]
    if min(rows.shape) < 5 or rows.shape[1] < MIN_CHANNELS or not len(present):
        return False
    # Most values must be whole, but not all, since imputed ones need not be.
    if present.min() < 0 or (present % 1 == 0).mean() < 0.8:
        return False
    rows = np.nan_to_num(rows, nan=0, posinf=0)
    # Second differences along the axis remove the smooth signal. Rows with similar totals have
    # similar peaks, so the difference between two such rows then leaves mostly noise.
    rows = rows[np.argsort(rows.sum(axis=1), kind="stable")]
    left, middle, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    second_differences = left - 2 * middle + right
    poisson_variances = left + 4 * middle + right
    squared_noise = np.diff(second_differences, axis=0) ** 2
    expected = poisson_variances[1:] + poisson_variances[:-1]
    # With very few counts the noise is far from normal, and cannot be compared in this way.
    has_enough_counts = expected >= 6
    if has_enough_counts.sum() < 50:
        return False
    expected = expected[has_enough_counts]
    ratios = squared_noise[has_enough_counts] / expected / _MEDIAN_CHI_SQUARED
    # The ratio must be near 1 at both low and high counts. Rebinning lowers it.
    halves = ratios[expected <= np.median(expected)], ratios[expected >= np.median(expected)]
    return all(0.2 < np.median(half) < 1.8 for half in halves)


def regridded(values: Array, axis: Array, target: Array, is_counts: bool, source: Any) -> Array:
    """Return spectra resampled from `axis` onto `target`, with NaN where `axis` does not reach.

    Counts are rebinned in proportion to the overlap of the channels, whose lower edges the axes
    give, and stay whole. Other values are interpolated. `source` names the spectra in errors.
    """
    if len(axis) == len(target) and np.allclose(axis, target, rtol=1e-9, atol=0):
        return values
    if is_channel_numbers(axis) or is_channel_numbers(target):
        raise RarefoldError(
            f"{source} has {_describe(axis)}, and the other spectra have {_describe(target)}. "
            "Without a calibration on both sides the channels cannot be matched, and none is "
            "made up. Calibrate them, or keep them apart."
        )
    if (np.diff(axis) < 0).all():
        values = values[:, ::-1]
        axis = axis[::-1]
    order = np.argsort(target)
    resample = _rebinned if is_counts else _interpolated
    resampled = resample(values, axis, target[order])
    covered = (target >= axis[0] - np.diff(axis)[0]) & (target <= axis[-1] + np.diff(axis)[-1])
    if covered.mean() < MIN_COVERAGE:
        raise RarefoldError(
            f"{source} has {_describe(axis)}, which covers too little of the other spectra's "
            f"{_describe(target)}. Check that both are in the same unit."
        )
    return resampled[:, np.argsort(order)]


def _describe(axis: Array) -> str:
    if is_channel_numbers(axis):
        return f"{len(axis):,} channels without a calibration"
    return f"{len(axis):,} channels from {axis[0]:g} to {axis[-1]:g}"


def _interpolated(values: Array, axis: Array, target: Array) -> Array:
    """Interpolate each row linearly, with NaN more than one step beyond the ends of `axis`."""
    moved = np.array([np.interp(target, axis, row) for row in values])
    step = np.abs(np.diff(axis)).max()
    return np.where((target < axis[0] - step) | (target > axis[-1] + step), np.nan, moved)


def _rebinned(counts: Array, axis: Array, target: Array) -> Array:
    """Redistribute counts over new channels. One that overlaps a missing value is missing too."""
    # The last channel is taken to be as wide as the one before it.
    edges, new_edges = (np.append(lower, 2 * lower[-1] - lower[-2]) for lower in (axis, target))

    def cumulative_at_new_edges(values: Array) -> Array:
        cumulative = np.cumsum(np.pad(values, ((0, 0), (1, 0))), axis=1)
        return np.array([np.interp(new_edges, edges, row) for row in cumulative])

    cumulative_counts = cumulative_at_new_edges(np.nan_to_num(counts))
    missing_overlap = np.diff(cumulative_at_new_edges(np.isnan(counts) * 1.0))
    if not (np.nan_to_num(counts) % 1).any():
        cumulative_counts = np.round(cumulative_counts)
    is_outside = (new_edges[1:] <= edges[0]) | (new_edges[:-1] >= edges[-1])
    return np.where(is_outside | (missing_overlap > 1e-9), np.nan, np.diff(cumulative_counts))


def binned(spectra: Array, most: int) -> Array:
    """Return spectra with neighbouring channels summed, to leave at most `most` channels."""
    step = -(-spectra.shape[1] // most)
    if step == 1:
        return spectra
    padded = np.pad(spectra, ((0, 0), (0, -spectra.shape[1] % step)), mode="reflect")
    return padded.reshape(len(spectra), -1, step).sum(axis=2)


def gaps_interpolated(spectra: Array) -> Array:
    """Return a copy with NaN interpolated along each row. A row without any value becomes 0."""
    spectra = spectra.astype(np.float64)
    channels = np.arange(spectra.shape[1])
    for row in np.flatnonzero(np.isnan(spectra).any(axis=1)):
        present = np.flatnonzero(~np.isnan(spectra[row]))
        spectra[row] = np.interp(channels, present, spectra[row, present]) if len(present) else 0
    return spectra


def channels_to_resample(present: Iterable[Any], wanted: list[str]) -> list[Any]:
    """Return the channels among `present` if they must be resampled onto the `wanted` ones.

    The list is empty if the wanted channels are all present, or if either side's names are not
    axis values.
    """
    channels = sorted(bare_numbers(present), key=axis_value)
    if min(len(channels), len(wanted)) < MIN_CHANNELS or bare_numbers(wanted) != wanted:
        return []
    present_values = {axis_value(name) for name in channels}
    wanted_values = {axis_value(name) for name in wanted}
    if wanted_values <= present_values:
        return []
    steps = np.diff([axis_value(name) for name in channels])
    is_even = steps.max() < 1.5 * steps.min()
    is_coarser_axis = is_even and len(present_values) <= len(wanted_values) / 2 + 1
    # Channels that are only missing from the same axis are a fault, which the caller reports.
    if present_values < wanted_values and not is_coarser_axis:
        return []
    return channels


def resampled_onto(
    frame: pd.DataFrame, wanted: list[str], is_counts: bool, source: Any = "The table"
) -> pd.DataFrame:
    """Return the frame with its channels resampled onto the `wanted` ones, if they differ."""
    channels = channels_to_resample(frame.columns, wanted)
    if not channels:
        return frame
    axis, target = (np.array([axis_value(name) for name in names]) for names in (channels, wanted))
    values = frame[channels].to_numpy(np.float64, na_value=np.nan)
    resampled = pd.DataFrame(
        regridded(values, axis, target, is_counts, source), frame.index, wanted
    )
    return pd.concat([frame.drop(columns=channels), resampled], axis=1)
