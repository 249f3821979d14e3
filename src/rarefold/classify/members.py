"""The blend's members for few rare rows: kernel, additive and distance models with no tuning.

They score the second of two classes, or else each class against the rest.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from rarefold._core.disclosure import POOLED_ROWS, Pools, distinct_rows, pooled_knots, pooled_mean
from rarefold._core.numerics import Array, spread
from rarefold.classify.kernel_ridge import Distances, solve_on_centres, solve_ridge
from rarefold.classify.member import Member, SortedColumns, in_chunks, ones_if_none
from rarefold.classify.tree_arrays import derived
from rarefold.mixture.subspace import principal_axes

# A new row's distance from its nearest training rows, and from the local plane through them.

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


# The blend's members for few rare rows: kernel, additive and distance models with no tuning.

# The rows of a kernel matrix that are computed at once.
BLOCK_ROWS = 100


def _signs(y: Array) -> Array:
    """Return one-vs-rest targets of ±1, with a column for each class that gets a score."""
    return np.where(y[:, None] == scored_classes(y), 1.0, -1.0)


def scored_classes(y: Array) -> range:
    """Return the class indices that get a score: only 1 of two classes, and all of more."""
    return range(int(y.max() == 1), y.max() + 1)


class GivenScorer(Member):
    """An input column that is already a score, standardised on the rows outside its class.

    With more than two classes, `column` is a tuple with one for each.
    """

    def __init__(self, column: Any) -> None:
        self.column = column

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        columns = zip(scored_classes(y), np.atleast_1d(self.column), strict=True)
        others = [X[y != index, column][:, None] for index, column in columns]
        self.centre_ = np.array([values.mean() for values in others])
        self.unit_ = np.array([spread(values)[0] for values in others])
        return self

    def score(self, columns: SortedColumns) -> Array:
        return (columns.X[:, self.column] - self.centre_) / self.unit_


class KernelScorer(Member):
    """Kernel ridge regression on Gaussian kernels round the centres of each class's `Pools`."""

    # The kernel is exp(-RATE × squared distance). Distances between typical rows are about 1.
    RATE = 1.5
    RIDGE = 0.2

    def _kernel(self, X: Array | None) -> Array:
        """Return the kernel between `X`, or else the centres, and the centres."""
        squared = self.distances_.squared(X)
        kernel = squared if self.power_ == 2 else squared ** (self.power_ / 2)
        kernel *= -self.rate_
        return np.exp(kernel, out=kernel)

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.distances_ = Distances(X, np.ones(X.shape[1]), Pools(X, y).centres(X))
        self.rate_ = self.RATE
        self.power_ = 2
        kernels = self._kernel(X) + 1, self._kernel(None) + 1
        self.dual_ = solve_on_centres(*kernels, _signs(y), self.RIDGE, weights)
        self.dual_ = self.dual_[:, 0] if y.max() == 1 else self.dual_
        return self

    def score(self, columns: SortedColumns) -> Array:
        chunks = in_chunks(columns.X)
        scores = np.concatenate([self._kernel(chunk) @ self.dual_ for chunk in chunks])
        return scores + self.dual_.sum(axis=0)


class AdditiveScorer(Member):
    """An additive model, with one smooth curve for each of the most important columns.

    It is a kernel ridge regression on a weighted sum of one Laplacian kernel for each column. Each
    curve is stored as its values at some knots, so scoring needs no training rows.
    """

    # Each column costs a kernel matrix to fit, and each knot a stored value for each class.
    COLUMNS = 64
    KNOTS = 100
    # The kernel of one column is rough, so it needs a strong ridge.
    RIDGE = 3

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        importance = ones_if_none(importance, X.shape[1])
        self.columns_ = np.argsort(-importance, kind="stable")[: self.COLUMNS]
        column_weights = importance[self.columns_] / importance[self.columns_].sum()
        self.unit_ = 2 * spread(X)[self.columns_]
        scaled = (X[:, self.columns_] / self.unit_).T
        self.knots_ = pooled_knots(np.sort(scaled.T, axis=0), self.KNOTS).T.copy()
        dual = solve_ridge(
            _additive_kernel(scaled, column_weights) + 1, _signs(y), self.RIDGE, weights
        )
        curves = [_laplacian(*pair) @ dual for pair in zip(self.knots_, scaled, strict=True)]
        self.curves_ = column_weights[:, None, None] * (np.array(curves) + dual.sum(axis=0))
        return self

    def score(self, columns: SortedColumns) -> Array:
        knots = self.knots_ * self.unit_[:, None]
        by_class = self.curves_.transpose(2, 0, 1)
        totals = [
            columns.interpolated(self.columns_, knots, curves).sum(axis=1) for curves in by_class
        ]
        return totals[0] if len(totals) == 1 else np.column_stack(totals)


def _laplacian(first: Array, second: Array) -> Array:
    """Return the Laplacian kernel between two sets of values of one column."""
    kernel = np.abs(first[:, None] - second)
    return np.exp(np.negative(kernel, out=kernel), out=kernel)


def _additive_kernel(columns: Array, weights: Array) -> Array:
    """Return the weighted sum of the Laplacian kernels of `columns`, which has a row for each.

    It is symmetric, so only one half is computed, in blocks that stay in the processor's cache.
    """
    columns = np.ascontiguousarray(columns, np.float32)
    n_rows = columns.shape[1]
    kernel = np.zeros((n_rows, n_rows), np.float32)
    for start in range(0, n_rows, BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        for weight, column in zip(weights.tolist(), columns, strict=True):
            kernel[rows, start:] += weight * _laplacian(column[rows], column[start:])
        kernel[start:, rows] = kernel[rows, start:].T
    return kernel


class EllipsoidScorer(Member):
    """How much nearer a row is to a class's mean than to the rest's, by Mahalanobis distance.

    It sees directions of low variance, such as a small difference between two correlated columns,
    that Euclidean distances miss. A class's covariance is averaged with that of the other rows,
    since a few rows do not span the space.
    """

    # The number of principal components, which bounds the size of each covariance.
    AXES = 64
    # The ridge is small, so that it does not hide the directions of low variance.
    RIDGE = 0.003

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.centre_ = X.mean(axis=0)
        axes = principal_axes(X - self.centre_)[1][: self.AXES].T
        self.axes_ = np.ascontiguousarray(axes / np.sqrt(X.var(axis=0).mean() or 1))
        rows = (X - self.centre_) @ self.axes_
        means = []
        covariances = []
        for index in scored_classes(y):
            other_covariance, own_covariance = map(
                _covariance, (rows[y != index], rows[y == index])
            )
            means.append([pooled_mean(rows, y != index), pooled_mean(rows, y == index)])
            covariances.append([other_covariance, (other_covariance + own_covariance) / 2])
        self.means_: Array = np.array(means)
        self.precisions_ = np.linalg.inv(np.array(covariances) + self.RIDGE * np.eye(rows.shape[1]))
        return self

    def score(self, columns: SortedColumns) -> Array:
        return np.concatenate([self._score_chunk(chunk) for chunk in in_chunks(columns.X)])

    def _score_chunk(self, X: Array) -> Array:
        offsets = (X - self.centre_) @ self.axes_ - self.means_[:, :, None]
        squared = (offsets @ self.precisions_ * offsets).sum(axis=-1)
        # The log gives the tails of Student's t, so that one outlier cannot decide a row.
        logs = np.log1p(squared / max(1, self.axes_.shape[1]))
        scores = logs[:, 0] - logs[:, 1]
        return scores[0] if len(scores) == 1 else scores.T


def _covariance(rows: Array) -> Array:
    """Return the covariance, which is even off one principal axis for each `POOLED_ROWS` rows.

    All the axes of a few rows would span just those rows, and two rows would follow from theirs.
    """
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / max(1, len(rows) - 1))
    n_even = len(variances) - len(distinct_rows(rows, np.arange(len(rows)))) // POOLED_ROWS
    if n_even > 0:
        variances[:n_even] = variances[:n_even].mean()
    return axes * variances @ axes.T


class NeighbourScorer(Member):
    """How much nearer a row is to its neighbours in a class than to its neighbours in the rest.

    The score adds up three terms: the log-ratio of the distances, with columns weighted by
    importance; the log-ratio of the errors when the row is reconstructed from each side's
    neighbours (its distance from their local plane); and the log of the distance from the rest,
    since an outlying row is more often a rare one. The neighbours are the centres of `Pools`.
    """

    # How many neighbours give a distance, and a plane: in a class, and in the rest, which has more.
    NEIGHBOURS = (1, 2)
    ON_PLANE = (5, 10)
    # A plane's error is squared, so its log varies more than the log of a distance does.
    PLANE_WEIGHT = 0.4

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        pools = Pools(X, y)
        centres = pools.centres(X)
        self.codes_ = pools.codes
        self.counts_ = (*self.NEIGHBOURS, *self.ON_PLANE)
        self.plain_ = Distances(X, np.ones(X.shape[1]), centres)
        self.weighted_ = Distances(X, ones_if_none(importance, X.shape[1]), centres)
        return self

    def score(self, columns: SortedColumns) -> Array:
        return np.concatenate([self._score_chunk(chunk) for chunk in in_chunks(columns.X)])

    def _score_chunk(self, X: Array) -> Array:
        plain, weighted, blocks = derived(self, self.plain_, self._sorted_by_class)
        plain_distances = plain.measure(X * self.plain_.unit)
        weighted_distances = weighted.measure(X * self.weighted_.unit)
        n_class, n_rest, class_plane, rest_plane = self.counts_
        scores = []
        for in_class, in_rest in blocks:
            distance_ratio = weighted_distances.log_distance(n_rest, in_rest)
            distance_ratio -= weighted_distances.log_distance(n_class, in_class)
            rest_distance, rest_error = plain_distances.log_distances(n_rest, rest_plane, in_rest)
            _, class_error = plain_distances.log_distances(1, class_plane, in_class)
            error_ratio = rest_error - class_error
            scores.append(distance_ratio + self.PLANE_WEIGHT * error_ratio + rest_distance)
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def _sorted_by_class(self) -> tuple[Side, Side, list[tuple[Blocks, Blocks]]]:
        """Return the centres sorted by class, first unweighted and then weighted.

        The third item has, for each scored class, the slices of its rows and of all the others.
        The classes share the rows and their Gram matrix, so memory does not grow with their number.
        """
        order = np.argsort(self.codes_, kind="stable")
        bounds = [0, *np.bincount(self.codes_).cumsum().tolist()]
        blocks: list[tuple[Blocks, Blocks]] = []
        for index in scored_classes(self.codes_):
            start, stop = bounds[index : index + 2]
            blocks.append(([slice(start, stop)], [slice(0, start), slice(stop, len(order))]))
        return Side(self.plain_.rows[order]), Side(self.weighted_.rows[order]), blocks
