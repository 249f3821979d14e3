"""What the batch check must allow for, as measured on the training rows.

A `Column` describes all the rows together. A file to be scored is seldom a random sample of them:
it may hold one machine's day, the rare class alone, or merchants that opened last week. The norms
record how far such parts of the training rows differed from the whole.
"""

from math import ceil, floor
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.disclosure import pooled_quantiles
from rarefold._core.numerics import Array, as_floats, columns_of, evenly
from rarefold.schema.column import (
    CATEGORY,
    CELLS_AT_ONCE,
    DATE,
    FREE_TEXT,
    MEASURED,
    NUMBER,
    Column,
)
from rarefold.schema.texts import text_norms
from rarefold.schema.timeline import ticks

# Each column's norms by name. One that does not apply to a column is left out.
#   rare_usual   the rare rows' 5th, 50th and 95th percentiles, without zeros
#   sizes        the percentiles in `SIZE_QUANTILES` of all the absolute values, without zeros
#   rare_gaps    the fraction of rare rows in which it was missing
#   longest_gap  the most consecutive rows in which it was missing
#   top_share    for two levels, the least and the greatest fraction that the commoner one has, in
#                any stretch of `STRETCH_ROWS` or among the rare rows
#   seldom_zero  for a fine measurement, that it was seldom exactly zero, in any such stretch too
#   turnover     the fraction of the latest rows whose category the earlier rows never had
#   trend        1 if it rose with time, as an age does, and -1 if it fell
#   span         for the time column, its first and last time in ticks
#   silence      for the time column, the longest time between two rows
# A column of free text also has those of `text_norms`.
Norms = dict[str, dict[str, Any]]
SIZE_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]
# The turnover is measured on this last fraction of the rows, which is the default test size.
LATEST_FRACTION = 0.25
# Fewer new categories than this are a change of coding within the training rows, not a turnover.
MIN_NEWCOMERS = 5
# Percentiles are taken from at least this many rows, however wide the table is.
MIN_SUBSAMPLE_ROWS = 200
# A fraction of rows is measured on this many, and is stored in these steps.
STRETCH_ROWS, FRACTION_STEPS = 100, 20
# A measurement is seldom zero in this fraction of the rows.
SELDOM_ZERO = 0.01
# A column has a trend from this rank correlation with time, or else with the order of the rows.
MIN_TREND = 0.7
# A silence is unusual from this many times the longest in training.
SILENCE_MARGIN = 2
# A time is mistyped if it lies this many times their spread from nearly all of a batch's, and a
# tenth of the training rows' span. Up to this many rows have no spread of their own.
FAR_OFF_SPREADS = 5
FEW_ROWS = 5


def training_norms(
    columns: dict[str, Column],
    rows: pd.DataFrame,
    is_rare: Array,
    time: str | None = None,
    series: str | None = None,
) -> Norms:
    """Return the norms of conformed training rows, whose statistics `columns` already has.

    `time` names the column that orders the rows, and `series` the one that says whose they are.
    """
    norms: Norms = {name: {} for name in columns}
    measured = [name for name, column in columns.items() if column.kind in MEASURED]
    if measured:
        numbers = columns_of(rows, measured)
        sizes = pooled_quantiles(np.abs(_non_zero_subsample(numbers)), SIZE_QUANTILES)
        _record(norms, "sizes", measured, sizes)
        if is_rare.any():
            rare_usual = pooled_quantiles(_non_zero_subsample(numbers[is_rare]), [0.05, 0.5, 0.95])
            _record(norms, "rare_usual", measured, rare_usual)
    dates = [name for name, column in columns.items() if column.kind == DATE]
    times = [name for name in (time, *dates[:1]) if name in rows]
    in_time = _sorted_positions(rows, times[:1])
    in_series = _sorted_positions(rows, [name for name in (series, time) if name in rows])
    if measured:
        trends = _trends(as_floats(numbers.iloc[in_time[evenly(len(rows), MIN_SUBSAMPLE_ROWS)]]))
        for position in np.flatnonzero(np.abs(trends) >= MIN_TREND):
            norms[measured[position]]["trend"] = int(np.sign(trends[position]))
    for name, column in columns.items():
        if column.gap_share:
            gaps = column.gaps(rows[name])
            norms[name]["longest_gap"] = _longest_run(gaps[in_series])
            norms[name]["rare_gaps"] = float(gaps[is_rare].mean()) if is_rare.any() else 0.0
        if len(column.levels) == 2 and len(rows) >= STRETCH_ROWS:
            norms[name]["top_share"] = _fractions(column.is_top(rows[name]), in_series, is_rare)
        if column.kind == NUMBER and _is_seldom_zero(rows[name], in_series, is_rare):
            norms[name]["seldom_zero"] = True
        if column.kind == FREE_TEXT:
            norms[name] |= text_norms(rows[name])
        n_levels = len(column.levels) + column.pooled_levels
        if column.kind == CATEGORY and n_levels > MIN_NEWCOMERS:
            levels = pd.factorize(rows[name])[0]
            # In a table that is sorted by this column, the last rows only seem to be new.
            is_sorted = np.count_nonzero(np.diff(levels[levels >= 0])) < n_levels
            norms[name]["turnover"] = max(
                _turnover(levels[in_time]) if times else 0.0,
                0.0 if is_sorted else _turnover(levels),
            )
    if time in rows and len(known := np.unique(ticks(rows[time].dropna()))) > 1:
        span = {"span": known[[0, -1]].tolist(), "silence": float(np.diff(known).max())}
        norms[str(time)] = norms.get(str(time), {}) | span
    return {name: column_norms for name, column_norms in norms.items() if column_norms}


def _fractions(values: Array, in_series: Array, is_rare: Array) -> list[float]:
    """Return the range of a mean over stretches of rows and the rare rows, rounded out."""
    sums = np.append(0, values[in_series].cumsum())
    fractions = (sums[STRETCH_ROWS:] - sums[:-STRETCH_ROWS]) / STRETCH_ROWS
    steps = FRACTION_STEPS * np.append(fractions, values[is_rare].mean() if is_rare.any() else [])
    return [floor(steps.min()) / FRACTION_STEPS, ceil(steps.max()) / FRACTION_STEPS]


def _is_seldom_zero(values: pd.Series, in_series: Array, is_rare: Array) -> bool:
    numbers = values.to_numpy()
    is_zero, first = numbers == 0, numbers[: 10 * STRETCH_ROWS]
    # A count may be zero in a whole sound file, as new customers' months are.
    if len(numbers) < STRETCH_ROWS or not ((first < 0) | (first % 1 > 0)).any():
        return False
    return not is_zero.any() or bool(
        is_zero.mean() <= SELDOM_ZERO
        and _fractions(is_zero, in_series, is_rare)[1] <= 2 / FRACTION_STEPS
    )


def is_far_off(times: Array, norms: dict[str, Any], are_later: bool) -> Array:
    """Return which of a batch's times lie far from both its others and the training rows'.

    `norms` are the time column's. If the rows `are_later` than training, one alone can be early,
    and more than a few that lie apart have followed a silence.
    """
    if "span" not in norms or np.isnan(times).all():
        return np.zeros(len(times), bool)
    first, last = norms["span"]
    low, high = np.nanquantile(times, [0.1, 0.9], method="nearest")
    if are_later and len(times) <= FEW_ROWS:
        low = max(low, first)
    spread = FAR_OFF_SPREADS * (high - low)
    reach = max(spread, SILENCE_MARGIN * norms["silence"], (last - first) / 10)
    is_far = (times < min(low, first) - reach) | (times > max(high, last) + reach)
    return is_far & (is_far.sum() <= FEW_ROWS or not are_later)


def _non_zero_subsample(numbers: pd.DataFrame) -> Array:
    """Return evenly spaced rows as a float matrix, with NaN in place of zero."""
    n_rows = max(MIN_SUBSAMPLE_ROWS, CELLS_AT_ONCE // numbers.shape[1])
    values = as_floats(numbers.iloc[evenly(len(numbers), n_rows)])
    return np.where(values == 0, np.nan, values)


def _trends(values: Array) -> Array:
    """Return each column's rank correlation with the order of the rows. A gap has the mean rank."""
    ranks = pd.DataFrame(values).rank()
    ranks = np.nan_to_num(ranks - ranks.mean())
    order = np.arange(len(values)) - (len(values) - 1) / 2
    return order @ ranks / np.maximum(np.linalg.norm(order) * np.linalg.norm(ranks, axis=0), 1)


def _record(norms: Norms, key: str, names: list[str], quantiles: Array) -> None:
    """Store each column's quantiles under `key`, unless it had no values."""
    for name, values in zip(names, quantiles.T.tolist(), strict=True):
        if np.isfinite(values[0]):
            norms[name][key] = values


def _sorted_positions(rows: pd.DataFrame, by: list[Any]) -> Array:
    """Return the positions that sort the rows by these columns. Ties keep their order."""
    if not by:
        return np.arange(len(rows))
    return np.lexsort([pd.factorize(rows[name], sort=True)[0] for name in reversed(by)])


def _longest_run(mask: Array) -> int:
    """Return the greatest number of consecutive true values.

    >>> _longest_run(np.array([True, False, True, True, True, False]))
    3
    """
    breaks = np.flatnonzero(~np.r_[False, mask, False])
    return int(np.diff(breaks).max()) - 1


def _turnover(levels: Array) -> float:
    """Return the fraction of the latest values that no earlier row had. -1 is a missing value."""
    levels = levels[levels >= 0]
    earlier, latest = np.split(levels, [int((1 - LATEST_FRACTION) * len(levels))])
    is_new = ~np.isin(latest, earlier)
    return float(is_new.mean()) if len(np.unique(latest[is_new])) >= MIN_NEWCOMERS else 0.0


# Telling a change of unit from the level of one entity, or of the rare class.
# All three put most of a column's values outside its typical range. A change of unit multiplies
# them, so it leaves them far from every training value, or else as varied as the whole population.
# One machine's readings stay near values that training had, and vary less than the whole fleet's.

# Common changes of unit multiply by more than this: miles to kilometres by 1.6, and kilograms to
# pounds by 2.2.
MIN_UNIT_FACTOR = 1.5
# Values this many times smaller than nearly all in training are in another unit, even if the
# training range reaches to zero. It is a judgement, which lets a factor of 100 be seen.
TINY_FACTOR = 10
# Values that are at least this varied, relative to training, are taken for a whole population.
MIN_RELATIVE_SPREAD = 0.6
# The quartiles of fewer values than this say little about their spread. Less evidence is needed
# for values that have left the whole training range.
MIN_VALUES_IN_RANGE = 30
MIN_VALUES_OUT_OF_RANGE = 8


def is_like_rare_class(typical: float, column: Column, norms: dict[str, Any]) -> bool:
    """Return whether a batch's median lies in the typical range of the rare training rows.

    On a side where the rare rows stand out from the rest, that range runs to the end of the
    training range, since a failure ends with its most extreme readings.
    """
    if "rare_usual" not in norms:
        return False
    assert column.low is not None and column.high is not None
    lies_below, lies_above = rare_class_lies(column, norms)
    low = column.low if lies_below else norms["rare_usual"][0]
    high = column.high if lies_above else norms["rare_usual"][2]
    return bool(low <= typical <= high)


def rare_class_lies(column: Column, norms: dict[str, Any]) -> tuple[bool, bool]:
    """Return whether the median rare row lies below the typical range, and whether above it."""
    if "rare_usual" not in norms or not column.usual:
        return False, False
    median = norms["rare_usual"][1]
    return median < column.usual[0], median > column.usual[2]


def is_other_unit(values: Array, column: Column, norms: dict[str, Any]) -> bool:
    """Return whether non-zero values that have left the typical range were likely rescaled."""
    assert column.low is not None and column.high is not None
    typical = float(np.median(values))
    nearest = min(max(typical, column.low), column.high)
    if _differ_by_a_unit(typical, nearest) or is_tiny(values, column, norms):
        return True
    medians = [column.usual[1], *norms.get("rare_usual", [])[1:2]]
    low, middle, high = column.usual
    if typical == nearest and low < 0 < high and typical * middle < 0:
        return False  # it has wandered across zero, which no change of unit does
    is_rescaled = all(_differ_by_a_unit(typical, median) for median in medians)
    min_values = MIN_VALUES_IN_RANGE if typical == nearest else MIN_VALUES_OUT_OF_RANGE
    return is_rescaled and len(values) >= min_values and _is_whole_population(values, norms)


def is_tiny(values: Array, column: Column, norms: dict[str, Any]) -> bool:
    """Return whether most of these non-zero values are far smaller than nearly all in training."""
    # Without norms, the size of the small values is known only where all are positive.
    small = norms["sizes"][0] if "sizes" in norms else column.usual[0]
    return bool(np.median(np.abs(values)) < small / TINY_FACTOR)


def _differ_by_a_unit(value: float, reference: float) -> bool:
    """Return whether two numbers differ in sign, or by a factor that a change of unit could be."""
    smaller, larger = sorted((abs(value), abs(reference)))
    return value * reference < 0 or larger > MIN_UNIT_FACTOR * smaller


def _is_whole_population(values: Array, norms: dict[str, Any]) -> bool:
    """Return whether the values are about as varied as in training, whatever their unit.

    The spread is the logarithm of the ratio of the quartiles, which rescaling does not change.
    """
    if "sizes" not in norms:
        return True
    lower, upper = np.quantile(np.abs(values), [0.25, 0.75])
    _, usual_lower, _, usual_upper, _ = norms["sizes"]
    usual_spread = np.log(usual_upper / usual_lower)
    return bool(upper > lower and np.log(upper / lower) >= MIN_RELATIVE_SPREAD * usual_spread)
