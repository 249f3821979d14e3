"""The base class of the blend's members."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator

from rarefold._core.numerics import Array, thread_pools

# Fast binning and piecewise-linear interpolation of a matrix, with a table for each column.

# With fewer rows, comparing each cell with every knot is quicker than a call for each column.
FEW_ROWS = 64
# The most comparisons that are made in that way, which bounds their temporary array.
COMPARED_AT_ONCE = 4_000_000


class SortedColumns:
    """A matrix `X` whose columns are sorted on first use, to speed up searches in lookup tables.

    A binary search runs about ten times as fast on sorted values, so all the members of a blend
    are given one of these and share its sort. Results are always in the original order of rows.
    """

    def __init__(self, X: Array) -> None:
        self.X = X

    def bins(self, slots: Array, edges: Array) -> Array:
        """Return each value's bin number, which is the count of its column's edges below it.

        `slots` holds the positions of the columns to bin, and `edges` a sorted row for each. The
        result has the shape (n_rows, len(slots)) and the type uint8.
        """
        if self._is_small_job(edges):
            return (edges < self.X[:, slots, None]).sum(axis=2, dtype=np.uint8)
        return self._by_column(
            slots, lambda index, values: edges[index].searchsorted(values), np.uint8
        )

    def interpolated(self, slots: Array, knots: Array, heights: Array) -> Array:
        """Return `np.interp` of each chosen column, with the shape (n_rows, len(slots)).

        `slots` holds the positions of the columns. `knots` and `heights` have a row for each,
        with the x and y coordinates of its piecewise-linear function.

        >>> knots, heights = np.array([[0.0, 2, 2, 4]]), np.array([[0.0, 1, 1, 5]])
        >>> columns = SortedColumns(np.array([[-1.0], [1], [3]]))
        >>> columns.interpolated(np.array([0]), knots, heights).T
        array([[0. , 0.5, 3. ]])
        """
        if not self._is_small_job(knots):
            return self._by_column(
                slots,
                lambda index, values: np.interp(values, knots[index], heights[index]),
                np.float64,
            )
        values = np.maximum(self.X[:, slots], knots[:, 0])
        table_rows = np.arange(len(slots))
        left = (knots <= values[:, :, None]).sum(axis=2) - 1
        right = np.minimum(left + 1, knots.shape[1] - 1)
        run = knots[table_rows, right] - knots[table_rows, left]
        rise = heights[table_rows, right] - heights[table_rows, left]
        slope = np.divide(rise, run, out=np.zeros(run.shape), where=run > 0)
        return slope * (values - knots[table_rows, left]) + heights[table_rows, left]

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        """Each column's sorted values and their row numbers, both shaped (n_columns, n_rows)."""
        columns = np.ascontiguousarray(self.X.T)
        order = columns.argsort(axis=1)
        return np.take_along_axis(columns, order, axis=1), order

    def _by_column(
        self, positions: Array, look_up: Callable[[int, Array], Array], dtype: type
    ) -> Array:
        """Call `look_up(index in positions, sorted values)` for each column, and undo the sort."""
        sorted_values, order = self._sorted
        results: Array = np.empty((len(positions), len(self.X)), dtype)
        for index, column in enumerate(positions.tolist()):
            results[index][order[column]] = look_up(index, sorted_values[column])
        return results.T

    def _is_small_job(self, knots: Array) -> bool:
        """Return whether comparing every cell with every knot is quicker than sorting."""
        return len(self.X) < FEW_ROWS and len(self.X) * knots.size < COMPARED_AT_ONCE


# The base class of the blend's members.

# Rows are scored in chunks, so that their distances to the centres stay in the cache.
CHUNK_ROWS = 200
# Threads share a large batch in chunks of this many rows. The size does not follow the number of
# cores, so neither does the rounding of the scores.
THREAD_CHUNK_ROWS = 5_000


class Member(BaseEstimator):
    """One scorer of the blend. A subclass writes `fit` and `score`, and gets a line in `MEMBERS`.

    A fitted member must hold only arrays, numbers, text, lists and dicts, and the classes in
    `STORED_CLASSES`, where it gets a line too.
    """

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        """Fit this member to the given rows, which the blend has drawn from its training rows.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_columns)
            Scaled numbers, with no missing values.
        y : ndarray of shape (n_rows,)
            Class indices from 0, or floats for a member that learns from a numeric target.
        weights : ndarray of shape (n_rows,), optional
            The rows' weights, which are equal by default.
        importance : ndarray of shape (n_columns,), optional
            The feature importances of the blend's first member, `ExtraTreesScorer` (extremely
            randomised trees). They are equal by default, and a member may ignore them.
        """
        raise NotImplementedError

    def score(self, columns: SortedColumns) -> Array:
        """Return a score for the second of two classes, or a column of scores for each of several.

        `columns.X` holds the rows. The members share `columns`, so that it is sorted only once.
        """
        raise NotImplementedError

    def decision_function(self, X: Array) -> Array:
        """Return `score` for a plain matrix."""
        return threaded_scores(self.score, X)


def in_chunks(X: Array, chunk_rows: int = CHUNK_ROWS) -> list[Array]:
    """Split the rows of `X` into chunks of at most `chunk_rows`."""
    return [X[start : start + chunk_rows] for start in range(0, len(X), chunk_rows)]


def threaded_scores(score: Callable[[SortedColumns], Array], X: Array) -> Array:
    """Return `score` of all the rows, on as many threads as joblib's configuration allows."""
    if len(X) <= THREAD_CHUNK_ROWS:
        return score(SortedColumns(X))
    chunks = map(SortedColumns, in_chunks(X, THREAD_CHUNK_ROWS))
    with thread_pools().limit(limits=1, user_api="blas"):  # its threads would compete with these
        return np.concatenate(Parallel(require="sharedmem")(map(delayed(score), chunks)))


def ones_if_none(values: Array | None, count: int) -> Array:
    """Return the weights or importances, which are all 1 if none were given."""
    return np.ones(count) if values is None else values


def none_if_equal(weights: Array | None) -> Array | None:
    """Return the weights, or None if they are all equal, since scikit-learn then fits faster."""
    return weights if weights is not None and np.ptp(weights) else None
