"""A new row's distance from its nearest training rows, and from the local plane through them."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from rarefold._core.numerics import Array

# Without a ridge, enough neighbours would span the whole space and reconstruct any row.
PLANE_RIDGE = 0.15
# Far above any sum of squares, so that a bordered Gram matrix stays positive definite.
BORDER_DIAGONAL = 1e300
# These are added before taking logs, so that a copy of a training row gets a finite score.
DISTANCE_FLOOR = 0.05
PLANE_ERROR_FLOOR = 0.01

# Runs of consecutive training rows, among which neighbours are sought.
Blocks = Sequence[slice]
EVERY_ROW = (slice(None),)


class Side:
    """Training rows, prepared for a brute-force search for the nearest neighbours of new rows."""

    def __init__(self, rows: Array) -> None:
        self.centre = rows.mean(axis=0)
        self.rows = rows - self.centre
        self.squares = np.square(self.rows).sum(axis=1)
        self._to_keys = np.vstack([-2 * self.rows.T, self.squares])

    def measure(self, X: Array) -> "QueryDistances":
        """Return the squared distances from each row of `X` to every training row."""
        X = X - self.centre
        keys = np.column_stack([X, np.ones(len(X))]) @ self._to_keys
        return QueryDistances(self, np.square(X).sum(axis=1), keys)

    def log_distance(self, X: Array, count: int) -> Array:
        """Return the log of each row's mean distance to its `count` nearest training rows."""
        return self.measure(X).log_distance(count)

    def log_distances(self, X: Array, count: int, on_plane: int) -> tuple[Array, Array]:
        """Return `log_distance`, and the log of each row's local reconstruction error.

        The error is that of a ridge regression of the row on its `on_plane` nearest training rows.
        """
        return self.measure(X).log_distances(count, on_plane)

    @cached_property
    def _bordered_gram(self) -> Array:
        """The regularised Gram matrix, bordered by a row for the query and a row of ones."""
        size = len(self.rows)
        gram = np.ones((size + 2, size + 2))
        gram[:size, :size] = self.rows @ self.rows.T
        gram[np.arange(size), np.arange(size)] += PLANE_RIDGE
        gram[size:, size:] = BORDER_DIAGONAL * np.eye(2)
        return gram

    def plane_error(self, neighbours: Array, products: Array) -> Array:
        """Return each query row's reconstruction error, less the row's own squared norm.

        `neighbours` has the positions of each query's nearest training rows, and `products` its
        dot products b with them. The row is reconstructed with weights a that add up to 1 and
        minimise a'Ma - 2a'b, where M is the neighbours' regularised Gram matrix. With M = LL', the
        minimum needs only u = L⁻¹b and v = L⁻¹1. Those are the last two rows of the Cholesky
        factor of M bordered by b and 1, so one batched factorisation serves all the queries.
        """
        size = len(self.rows)
        count = neighbours.shape[1]
        border = np.tile([size, size + 1], (len(neighbours), 1))
        indices = np.hstack([neighbours, border])
        bordered = self._bordered_gram.take(indices[:, :, None] * (size + 2) + indices[:, None, :])
        bordered[:, count, :count] = products
        u, v = np.linalg.cholesky(bordered)[:, count:, :count].transpose(1, 0, 2)
        minimum = np.square(1 - np.vecdot(u, v)) / np.vecdot(v, v) - np.vecdot(u, u)
        # The ridge should penalise only the departure from equal weights.
        return minimum - PLANE_RIDGE / count


class QueryDistances:
    """Squared distances from query rows to training rows, held as `norms[:, None] + keys`.

    A query's own squared norm does not change which rows are nearest, so it is added last.
    """

    def __init__(self, side: Side, norms: Array, keys: Array) -> None:
        self.side = side
        self.norms = norms
        self.keys = keys

    def log_distance(self, count: int, among: Blocks = EVERY_ROW) -> Array:
        """Return the log of the mean distance to the `count` nearest rows in the slices `among`."""
        return self._log_mean_distance(self._keys_among(among), count)

    def log_distances(
        self, count: int, on_plane: int, among: Blocks = EVERY_ROW
    ) -> tuple[Array, Array]:
        """Return `log_distance`, and the log of the reconstruction error from `on_plane` rows."""
        candidates = np.hstack([np.arange(self.keys.shape[1])[block] for block in among])
        keys = self._keys_among(among)
        on_plane = min(on_plane, len(candidates))
        nearest = np.argpartition(keys, on_plane - 1, axis=1)[:, :on_plane]
        keys = np.take_along_axis(keys, nearest, axis=1)
        neighbours = candidates[nearest]
        products = (self.side.squares[neighbours] - keys) / 2
        error = self.norms + self.side.plane_error(neighbours, products)
        log_error = np.log(np.maximum(error, 0) + PLANE_ERROR_FLOOR)
        return self._log_mean_distance(keys, count), log_error

    def _keys_among(self, blocks: Blocks) -> Array:
        """Return a copy of the keys of the training rows in these slices."""
        return np.hstack([self.keys[:, block] for block in blocks])

    def _log_mean_distance(self, keys: Array, count: int) -> Array:
        """Return the log of the mean of the `count` smallest distances. `keys` is reordered."""
        count = min(count, keys.shape[1])
        keys.partition(count - 1, axis=1)
        # The floor hides rounding error, which the root would magnify.
        distances = np.sqrt(np.maximum(keys[:, :count] + self.norms[:, None], 1e-8))
        return np.log(distances.mean(axis=1) + DISTANCE_FLOOR)
