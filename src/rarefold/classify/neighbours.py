"""A new row's nearest training rows of one side, and its distance from their plane."""

from functools import cached_property

import numpy as np

from rarefold._core.numerics import Array

PLANE_RIDGE = 0.15
# Far above any sum of squares, so that a border keeps its matrix positive definite.
HUGE = 1e300


class Side:
    """The training rows of one class, or of all the others."""

    def __init__(self, rows: Array) -> None:
        self.centre = rows.mean(axis=0)
        self.rows = rows - self.centre
        self.squares = np.square(self.rows).sum(axis=1)
        self._to_keys = np.vstack([-2 * self.rows.T, self.squares])

    def _keys(self, X: Array) -> tuple[Array, Array]:
        """Each row's squared length, and the rest of each squared distance, which orders them."""
        X = X - self.centre
        return np.square(X).sum(axis=1), np.column_stack([X, np.ones(len(X))]) @ self._to_keys

    def log_distance(self, X: Array, count: int) -> Array:
        """Of the mean distance to the nearest rows."""
        return _log_distance(*self._keys(X), count)

    def log_distances(self, X: Array, count: int, on_plane: int) -> tuple[Array, Array]:
        """`log_distance`, and the log of the error of making each row from more of its nearest."""
        lengths, keys = self._keys(X)
        on_plane = min(on_plane, len(self.rows))
        near = np.argpartition(keys, on_plane - 1, axis=1)[:, :on_plane]
        keys = np.take_along_axis(keys, near, axis=1)
        error = lengths + self._plane_error(near, (self.squares[near] - keys) / 2)
        return _log_distance(lengths, keys, count), np.log(np.maximum(error, 0) + 0.01)

    @cached_property
    def _products(self) -> Array:
        """Those of the rows with the ridge, and two more lines: one to be filled, and ones."""
        size = len(self.rows)
        products = np.ones((size + 2, size + 2))
        products[:size, :size] = self.rows @ self.rows.T + PLANE_RIDGE * np.eye(size)
        products[size:, size:] = HUGE * np.eye(2)
        return products

    def _plane_error(self, near: Array, with_row: Array) -> Array:
        """Ridge regression round the neighbours' mean, less the row's squared length.

        Its weights a add up to 1 and minimise a'Ma - 2a'b. With M = LL', the answer needs only
        L⁻¹b and L⁻¹1, which are the last lines of the factor of M with b and 1 as its border.
        """
        size, count = len(self.rows), near.shape[1]
        lines = np.hstack([near, np.tile([size, size + 1], (len(near), 1))])
        bordered = self._products.take(lines[:, :, None] * (size + 2) + lines[:, None, :])
        bordered[:, count, :count] = with_row
        u, v = np.linalg.cholesky(bordered)[:, count:, :count].transpose(1, 0, 2)
        least = np.square(1 - np.vecdot(u, v)) / np.vecdot(v, v) - np.vecdot(u, u)
        return least - PLANE_RIDGE / count


def _log_distance(lengths: Array, keys: Array, count: int) -> Array:
    count = min(count, keys.shape[1])
    keys.partition(count - 1, axis=1)
    # The floor hides rounding error, which the root would magnify.
    distances = np.sqrt(np.maximum(keys[:, :count] + lengths[:, None], 1e-8))
    return np.log(distances.mean(axis=1) + 0.05)
