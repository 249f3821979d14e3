"""Telling a change of unit from the level of one entity, or of the rare class.

All three put most of a column's values outside its typical range. A change of unit multiplies them,
so it leaves them far from every training value, or else as varied as the whole population. One
machine's readings stay near values that training had, and vary less than the whole fleet's.
"""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array
from rarefold.schema.column import Column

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
    low, median, high = norms["rare_usual"]
    if median < column.usual[0]:
        low = column.low
    if median > column.usual[2]:
        high = column.high
    return bool(low <= typical <= high)


def is_other_unit(values: Array, column: Column, norms: dict[str, Any]) -> bool:
    """Return whether non-zero values that have left the typical range were likely rescaled."""
    assert column.low is not None and column.high is not None
    typical = float(np.median(values))
    nearest = min(max(typical, column.low), column.high)
    if _differ_by_a_unit(typical, nearest) or is_tiny(values, column, norms):
        return True
    medians = [column.usual[1], *norms.get("rare_usual", [])[1:2]]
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
