"""Fast binning and piecewise-linear interpolation of a matrix, with a table for each column."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rarefold._core.numerics import Array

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
