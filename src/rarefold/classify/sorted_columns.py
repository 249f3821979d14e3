"""Looking every cell of a matrix up in its own column's table of knots."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from rarefold._core.numerics import Array

# With fewer rows, comparing each cell with every knot is quicker than a call for each column.
FEW_ROWS = 64
COMPARED_AT_ONCE = 4_000_000


class SortedColumns:
    """A search runs ten times as fast on sorted values, so the blend's members share one sort."""

    def __init__(self, X: Array) -> None:
        self.X = X

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        columns = np.ascontiguousarray(self.X.T)
        order = columns.argsort(axis=1)
        return np.take_along_axis(columns, order, axis=1), order

    def _by_column(
        self, slots: Array, look_up: Callable[[int, Array], Array], dtype: type
    ) -> Array:
        values, order = self._sorted
        found: Array = np.empty((len(slots), len(self.X)), dtype)
        for place, slot in enumerate(slots.tolist()):
            found[place][order[slot]] = look_up(place, values[slot])
        return found.T

    def _is_few(self, knots: Array) -> bool:
        return len(self.X) < FEW_ROWS and len(self.X) * knots.size < COMPARED_AT_ONCE

    def bins(self, slots: Array, edges: Array) -> Array:
        """For those columns, how many of each one's `edges` lie below each value."""
        if self._is_few(edges):
            return (edges < self.X[:, slots, None]).sum(axis=2, dtype=np.uint8)
        return self._by_column(slots, lambda at, values: edges[at].searchsorted(values), np.uint8)

    def interpolated(self, slots: Array, knots: Array, heights: Array) -> Array:
        """`np.interp` on each of those columns.

        >>> knots, heights = np.array([[0.0, 2, 2, 4]]), np.array([[0.0, 1, 1, 5]])
        >>> columns = SortedColumns(np.array([[-1.0], [1], [3]]))
        >>> columns.interpolated(np.array([0]), knots, heights).T
        array([[0. , 0.5, 3. ]])
        """
        if not self._is_few(knots):
            return self._by_column(
                slots, lambda at, values: np.interp(values, knots[at], heights[at]), np.float64
            )
        values, each = np.maximum(self.X[:, slots], knots[:, 0]), np.arange(len(slots))
        left = (knots <= values[:, :, None]).sum(axis=2) - 1
        right = np.minimum(left + 1, knots.shape[1] - 1)
        run, rise = (table[each, right] - table[each, left] for table in (knots, heights))
        slope = np.divide(rise, run, out=np.zeros(run.shape), where=run > 0)
        return slope * (values - knots[each, left]) + heights[each, left]
