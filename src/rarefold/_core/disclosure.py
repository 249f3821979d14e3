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
# A random landmark is this many times as far from its centre as a typical row is.
LANDMARK_STEP = 1.5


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


def pooled_mean(X: Array, is_member: Array) -> Array:
    """Return the mean of a class's rows. A class of too few is joined by the rows nearest to it."""
    members = distinct_rows(X, np.flatnonzero(is_member))
    return X[is_member if len(members) >= POOLED_ROWS else _joined(X, members)].mean(axis=0)


class Pools:
    """Divides each class's rows into small groups of neighbours, whose centres stand in for them.

    This is microaggregation (Domingo-Ferrer and Mateo-Sanz, 2002). Copies of a row count once.

    Attributes
    ----------
    groups : list of ndarray
        The positions of each group's rows. There are `POOLED_ROWS`, and up to two more in a class's
        last group: a row that was left out would follow from the centres and the class's mean.
    codes : ndarray
        Each group's class.

    Examples
    --------
    >>> X = np.array([[0.0], [1], [2], [2], [10], [11], [12], [13]])
    >>> Pools(X).centres(X).T.tolist()
    [[1.0, 11.5]]
    """

    def __init__(self, X: Array, codes: Array | None = None) -> None:
        codes = np.zeros(len(X), np.intp) if codes is None else codes
        classes = np.unique(codes)
        by_class = [_groups(X, distinct_rows(X, np.flatnonzero(codes == code))) for code in classes]
        self.groups = [group for groups in by_class for group in groups]
        self.codes = classes.repeat([len(groups) for groups in by_class])

    def centres(self, X: Array) -> Array:
        """Return each group's mean. `X` has the same rows as at first, in any columns."""
        sizes = np.array([len(group) for group in self.groups])
        sums = np.add.reduceat(X[np.concatenate(self.groups)], sizes.cumsum() - sizes)
        return sums / sizes[:, None]

    def landmarks(self, X: Array, n_near: int = 1) -> Array:
        """Return the centres, and `n_near` random points near each, for a kernel to be built on.

        The random steps follow the rows' spread within all the groups together. Centres alone miss
        those directions.
        """
        centres = self.centres(X)
        positions = np.concatenate(self.groups)
        deviations = X[positions] - centres.repeat([len(group) for group in self.groups], axis=0)
        # The seed is stored nowhere. With it, the steps would be equations for the rows.
        rng = np.random.default_rng(positions)
        starts = np.tile(centres, (n_near, 1))
        mixtures = rng.standard_normal((len(starts), len(positions))) / np.sqrt(len(positions))
        step = LANDMARK_STEP / n_near**0.25  # more points need not reach as far
        return np.vstack([centres, starts + step * mixtures @ deviations])


def _groups(X: Array, members: Array) -> list[Array]:
    """Group the outermost free row with its nearest free ones, until one group's worth is left."""
    if len(members) < POOLED_ROWS:
        return [_joined(X, members)]
    rows = X[members] - X[members].mean(axis=0)
    rows /= np.abs(rows).max() or 1
    squares = np.square(rows).sum(axis=1)
    # The small slope settles ties, which rounding error would otherwise do.
    squares += 1e-12 * np.arange(len(rows))
    products = rows @ rows.T
    groups = []
    n_free = len(rows)
    for outermost in np.argsort(-squares).tolist():
        if n_free >= 2 * POOLED_ROWS and squares[outermost] < np.inf:
            distances = squares - 2 * products[outermost]
            nearest = np.sort(distances.argpartition(POOLED_ROWS)[:POOLED_ROWS])
            groups.append(members[nearest])
            squares[nearest] = np.inf
            n_free -= POOLED_ROWS
    return [*groups, members[squares < np.inf]]


def distinct_rows(X: Array, positions: Array) -> Array:
    """Return the positions without those that repeat an earlier one's row."""
    # Adding zero turns -0.0 into 0.0.
    first_of_row = {(X[row] + 0.0).tobytes(): row for row in positions[::-1].tolist()}
    return np.sort(np.fromiter(first_of_row.values(), np.intp))


def _joined(X: Array, members: Array) -> Array:
    """Return these few positions, and those of the distinct rows nearest to them."""
    nearest_first = np.argsort(np.square(X - X[members].mean(axis=0)).sum(axis=1), kind="stable")
    candidates = np.r_[members, nearest_first]
    return candidates[distinct_rows(X[candidates], np.arange(len(candidates)))[:POOLED_ROWS]]


def _mean(parts: list[Array]) -> Array:
    """Return the mean of the arrays, which is exact where they are equal."""
    return parts[0] + sum(part - parts[0] for part in parts) / len(parts)
