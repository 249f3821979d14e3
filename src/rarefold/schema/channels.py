"""Which columns of a table are a spectrum's channels, and moving spectra to another axis."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, evenly

COUNTS, CONTINUOUS = "counts", "continuous"
MIN_CHANNELS = 20
SURVEY_ROWS = 500
# Spectra are put on another axis only if they span this share of it.
LEAST_COVERAGE = 0.8
_NUMBER = re.compile(r"(?:^-)?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")
_LIVE_TIME = re.compile(r"(?i)live[\W_]*time([\W_]+(s|sec|seconds))?\W*")


def axis_value(name: Any) -> float:
    """The number in a channel's name.

    >>> axis_value("ch012"), axis_value("1450,5 nm"), axis_value(-0.3)
    (12.0, 1450.5, -0.3)
    """
    numbers = _NUMBER.findall(str(name))
    return float(numbers[-1].replace(",", ".")) if numbers else np.nan


def bare_numbers(names: Iterable[Any]) -> list[Any]:
    """The names that are nothing but an axis value."""
    return [name for name in names if _NUMBER.fullmatch(str(name))]


def named_alike(names: Iterable[Any]) -> list[Any]:
    """The largest set of names that differ only by a number, in the order of that number."""
    by_pattern: dict[str, list[Any]] = {}
    for name in names:
        by_pattern.setdefault(_NUMBER.sub("0", str(name)), []).append(name)
    largest: list[Any] = max(by_pattern.values(), key=len, default=[])
    return sorted(largest, key=axis_value)


def live_time_among(names: Iterable[Any]) -> Any:
    return next((name for name in names if _LIVE_TIME.fullmatch(str(name))), None)


def is_channel_numbers(axis: Array) -> bool:
    """Whether an axis only counts the channels, and so has no calibration."""
    return bool(axis[0] in (0, 1) and (np.diff(axis) == 1).all())


def find_channels(table: pd.DataFrame, numbers: list[Any]) -> list[Any]:
    """Among the numeric columns, those of a spectrum, if the table holds one."""
    alike = named_alike(numbers)
    # A few readings by the hour among many other columns are no spectrum.
    if len(alike) < max(MIN_CHANNELS, 2 * len(numbers) / 3):
        return []
    axis = np.array([axis_value(name) for name in alike])
    if bare_numbers(alike) == alike and (axis % 1).any():
        return alike
    rows = table[alike].iloc[evenly(len(table), SURVEY_ROWS)].astype(np.float64)
    return alike if has_smooth_mean(rows) else []


def has_smooth_mean(spectra: Any) -> bool:
    """Whether each column's mean is much like its neighbour's, as it is along an axis."""
    with np.errstate(all="ignore"):
        curve = pd.DataFrame(spectra).mean().dropna()
        return bool(curve.nunique() > 2 and curve.rank().autocorr() > 0.8)


def are_counts(spectra: Any) -> bool:
    """Whether the values are whole counts whose noise from channel to channel is Poisson's."""
    rows = np.asarray(spectra, dtype=np.float64)[evenly(len(spectra), SURVEY_ROWS)]
    present = rows[np.isfinite(rows)]
    if min(rows.shape) < 5 or rows.shape[1] < MIN_CHANNELS or not len(present):
        return False
    # Filled gaps need not be whole.
    if present.min() < 0 or (present % 1 == 0).mean() < 0.8:
        return False
    rows = np.nan_to_num(rows, nan=0, posinf=0)
    # Rows with like totals have like spectra, so the difference between two is mostly noise.
    rows = rows[np.argsort(rows.sum(axis=1), kind="stable")]
    left, middle, right = rows[:, :-2], rows[:, 1:-1], rows[:, 2:]
    bends, variances = left - 2 * middle + right, left + 4 * middle + right
    noise, expected = np.diff(bends, axis=0) ** 2, variances[1:] + variances[:-1]
    if (judged := expected >= 6).sum() < 50:
        return False
    # The median of a squared normal is 0.455. Spectra that were rebinned have less noise.
    ratios, level = noise[judged] / expected[judged] / 0.455, expected[judged]
    halves = ratios[level <= np.median(level)], ratios[level >= np.median(level)]
    return all(0.2 < np.median(half) < 1.8 for half in halves)


def regridded(values: Array, axis: Array, target: Array, is_counts: bool, source: Any) -> Array:
    """Spectra on `target`, with gaps where `axis` does not reach. `source` names them in errors.

    Counts are shared out by the overlap of the channels, whose lower edges the axes give, and stay
    whole. Other values are interpolated.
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
        values, axis = values[:, ::-1], axis[::-1]
    order = np.argsort(target)
    moved = (_rebinned if is_counts else _interpolated)(values, axis, target[order])
    covered = (target >= axis[0] - np.diff(axis)[0]) & (target <= axis[-1] + np.diff(axis)[-1])
    if covered.mean() < LEAST_COVERAGE:
        raise RarefoldError(
            f"{source} has {_describe(axis)}, which covers too little of the other spectra's "
            f"{_describe(target)}. Check that both are in the same unit."
        )
    return moved[:, np.argsort(order)]


def _describe(axis: Array) -> str:
    if is_channel_numbers(axis):
        return f"{len(axis):,} channels without a calibration"
    return f"{len(axis):,} channels from {axis[0]:g} to {axis[-1]:g}"


def _interpolated(values: Array, axis: Array, target: Array) -> Array:
    moved = np.array([np.interp(target, axis, row) for row in values])
    step = np.abs(np.diff(axis)).max()
    return np.where((target < axis[0] - step) | (target > axis[-1] + step), np.nan, moved)


def _rebinned(counts: Array, axis: Array, target: Array) -> Array:
    edges, new_edges = (np.append(lower, 2 * lower[-1] - lower[-2]) for lower in (axis, target))

    def shared_out(values: Array) -> Array:
        below = np.cumsum(np.pad(values, ((0, 0), (1, 0))), axis=1)
        return np.array([np.interp(new_edges, edges, row) for row in below])

    below, gaps = shared_out(np.nan_to_num(counts)), np.diff(shared_out(np.isnan(counts) * 1.0))
    if not (np.nan_to_num(counts) % 1).any():
        below = np.round(below)
    is_outside = (new_edges[1:] <= edges[0]) | (new_edges[:-1] >= edges[-1])
    return np.where(is_outside | (gaps > 1e-9), np.nan, np.diff(below))


def binned(spectra: Array, most: int) -> Array:
    """The sums of neighbouring channels, as few at a time as leave at most `most`."""
    step = -(-spectra.shape[1] // most)
    if step == 1:
        return spectra
    padded = np.pad(spectra, ((0, 0), (0, -spectra.shape[1] % step)), mode="reflect")
    return padded.reshape(len(spectra), -1, step).sum(axis=2)


def other_axis(present: Iterable[Any], wanted: list[str]) -> list[Any]:
    """The channels among `present`, if they lie on another axis than the wanted ones."""
    given = sorted(bare_numbers(present), key=axis_value)
    if min(len(given), len(wanted)) < MIN_CHANNELS or bare_numbers(wanted) != wanted:
        return []
    have, want = ({axis_value(name) for name in names} for names in (given, wanted))
    steps = np.diff([axis_value(name) for name in given])
    # Channels that are only missing from the same axis are a fault, which the caller reports.
    is_even = steps.max() < 1.5 * steps.min() and len(have) <= len(want) / 2 + 1
    return [] if want <= have or (have < want and not is_even) else given


def on_axis_of(
    frame: pd.DataFrame, wanted: list[str], is_counts: bool, source: Any = "The table"
) -> pd.DataFrame:
    """The frame with its channels moved to the axis that the wanted names give."""
    if not (given := other_axis(frame.columns, wanted)):
        return frame
    axis, target = (np.array([axis_value(name) for name in names]) for names in (given, wanted))
    values = frame[given].to_numpy(np.float64, na_value=np.nan)
    moved = pd.DataFrame(regridded(values, axis, target, is_counts, source), frame.index, wanted)
    return pd.concat([frame.drop(columns=given), moved], axis=1)
