"""What a model may store of its training rows: summaries of several, and never one alone.

Fitted parts keep levels, quantiles, ranges and reference rows only as these functions give them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rarefold._core.numerics import Array, evenly

# A stored centre or quantile is a mean of at least this many rows.
POOLED_ROWS = 3
# A word or a level is stored only if this many rows have it.
NAMED_ROWS = 10
# A column with no more levels than this is a list of options and hardly of people. Half as many
# rows name a level there, so that a small table keeps its categories.
FEW_LEVELS = 20


def named_levels(counts: Mapping[Any, int]) -> list[Any]:
    """Return the levels that enough rows have for a model to store them, in the order given.

    >>> named_levels({"north": 40, "south": 5, "Ada's farm": 4})
    ['north', 'south']
    """
    fewest = NAMED_ROWS if len(counts) > FEW_LEVELS else NAMED_ROWS // 2
    return [level for level, count in counts.items() if count >= fewest]


def rounded_range(low: Array, high: Array) -> tuple[Array, Array]:
    """Return round numbers that enclose each range, since its exact ends are single rows' values.

    An end keeps its sign and its first digit, and moves by less than half of the range's width.

    >>> [end.tolist() for end in rounded_range(np.array([3012.5, 7]), np.array([181_250.0, 7]))]
    [[3000.0, 7.0], [190000.0, 7.0]]
    """

    def outwards(end: Array, direction: np.ufunc) -> Array:
        with np.errstate(all="ignore"):
            digits = -np.floor(np.log10(np.minimum((high - low) / 2, np.abs(end))))
            # Whole powers of ten are exact, and their inverses are not.
            up, down = 10 ** np.maximum(digits, 0), 10 ** np.maximum(-digits, 0)
            rounded = direction(end * up / down) * down / up
        return np.where(np.isfinite(rounded), rounded, end)

    return np.minimum(outwards(low, np.floor), low), np.maximum(outwards(high, np.ceil), high)


def pooled_quantiles(values: Array, shares: list[float]) -> Array:
    """Return each column's quantiles, ignoring NaN, as means of `POOLED_ROWS` neighbouring values.

    There is a row for each probability in `shares`. A column with fewer values gives NaN.

    >>> pooled_quantiles(np.array([[0.0], [1], [8], [np.nan], [9], [10]]), [0, 0.5]).tolist()
    [[3.0], [6.0]]
    """
    padding = np.full((POOLED_ROWS, values.shape[1]), np.nan)
    ordered = np.sort(np.vstack([values, padding]), axis=0)
    counts = (~np.isnan(values)).sum(axis=0)
    starts = np.rint(np.outer(shares, counts - 1)).astype(np.intp) - POOLED_ROWS // 2
    starts = np.maximum(np.minimum(starts, counts - POOLED_ROWS), 0)
    return _mean([np.take_along_axis(ordered, starts + step, 0) for step in range(POOLED_ROWS)])


def pooled_knots(ordered: Array, most: int) -> Array:
    """Return at most `most` evenly spaced quantiles of sorted columns, from one end to the other.

    Each is the mean of `POOLED_ROWS` neighbouring values. From twice as many rows, none is in two.

    >>> pooled_knots(np.arange(9.0)[:, None], 100).T.tolist()
    [[1.0, 4.0, 7.0]]
    """
    size = min(POOLED_ROWS, len(ordered))
    starts = evenly(len(ordered) - size + 1, min(most, max(2, len(ordered) // size)))
    return _mean([ordered[starts + step] for step in range(size)])


def _mean(parts: list[Array]) -> Array:
    """Return the mean of the arrays, which is exact where they are equal."""
    return parts[0] + sum(part - parts[0] for part in parts) / len(parts)
