"""The blend's members that need few rare rows. Each takes class codes and needs no tuning.

They score the second of two classes, or else each class against the rest.
"""

from typing import Self

import numpy as np

from rarefold._core.numerics import Array, evenly, spread
from rarefold.classify.member import Member, ones_if_none
from rarefold.classify.neighbours import Blocks, Side
from rarefold.classify.sorted_columns import SortedColumns
from rarefold.classify.tree_arrays import derived
from rarefold.mixture.subspace import principal_axes

CHUNK_ROWS = 200


class Distances:
    """Distances to the training rows, in units of how far apart they usually are."""

    def __init__(self, X: Array, relevance: Array) -> None:
        self.unit = np.sqrt(relevance / (relevance @ X.var(axis=0) or 1))
        self.rows = X * self.unit
        self.squares = np.square(self.rows).sum(axis=1)

    def __call__(self, X: Array) -> Array:
        return np.sqrt(self.squared(X))

    def squared(self, X: Array) -> Array:
        rows = X * self.unit
        found = -2 * rows @ self.rows.T
        found += self.squares
        found += np.square(rows).sum(axis=1)[:, None]
        # The floor hides rounding error, which a root would magnify.
        return np.maximum(found, 1e-8, out=found)


def _ridge(kernel: Array, codes: Array, penalties: Array) -> Array:
    """Weighted least squares on ±1. Adding 1 to the kernel gives it an intercept."""
    targets = 2 * np.eye(codes.max() + 1)[codes] - 1
    system = kernel + 1 + np.diag(penalties)
    return np.linalg.solve(system, targets[:, 1] if codes.max() == 1 else targets)


def scored_classes(codes: Array) -> range:
    return range(int(codes.max() == 1), codes.max() + 1)


def in_pieces(X: Array) -> list[Array]:
    return [X[start : start + CHUNK_ROWS] for start in range(0, len(X), CHUNK_ROWS)]


class GivenScorer(Member):
    """A column that is already a score, in standard deviations of the rows it is fitted on."""

    def __init__(self, column: int) -> None:
        self.column = column

    def fit(
        self,
        X: Array,
        y: Array | None = None,
        weights: Array | None = None,
        importance: Array | None = None,
    ) -> Self:
        values = X[:, [self.column]]
        self.centre_ = float(values.mean())
        self.unit_ = float(spread(values)[0])
        return self

    def score(self, columns: SortedColumns) -> Array:
        return (columns.X[:, self.column] - self.centre_) / self.unit_


class KernelScorer(Member):
    """Kernel ridge regression on a wide Gaussian kernel. Fine detail is left to the neighbours."""

    # Distances are about 1 between typical rows, so this kernel is wide and needs little ridge.
    RATE = 0.5
    RIDGE = 0.05

    def _kernel(self, X: Array) -> Array:
        squared = self.distances_.squared(X)
        kernel = squared if self.power_ == 2 else squared ** (self.power_ / 2)
        kernel *= -self.rate_
        return np.exp(kernel, out=kernel)

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.distances_ = Distances(X, np.ones(X.shape[1]))
        self.rate_ = self.RATE
        self.power_ = 2
        self.dual_ = _ridge(self._kernel(X), y, self.RIDGE / ones_if_none(weights, len(X)))
        return self

    def score(self, columns: SortedColumns) -> Array:
        pieces = in_pieces(columns.X)
        scores = np.concatenate([self._kernel(piece) @ self.dual_ for piece in pieces])
        return scores + self.dual_.sum(axis=0)


class AdditiveScorer(Member):
    """A sum of one smooth curve for each important column, kept as a table of its values."""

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
        shares = importance[self.columns_] / importance[self.columns_].sum()
        self.unit_ = 2 * spread(X)[self.columns_]
        scaled = (X[:, self.columns_] / self.unit_).T
        kernel = np.zeros((len(X), len(X)), np.float32)
        for share, column in zip(shares.tolist(), scaled.astype(np.float32), strict=True):
            kernel += share * np.exp(-np.abs(column[:, None] - column))
        dual = _ridge(kernel, y, self.RIDGE / ones_if_none(weights, len(X))).reshape(len(X), -1)
        self.knots_ = np.sort(scaled, axis=1)[:, evenly(len(X), self.KNOTS)]
        near = np.exp(-np.abs(self.knots_[:, :, None] - scaled[:, None, :]))
        self.curves_ = shares[:, None, None] * (near + 1) @ dual
        return self

    def score(self, columns: SortedColumns) -> Array:
        knots = self.knots_ * self.unit_[:, None]
        by_class = self.curves_.transpose(2, 0, 1)
        totals = [
            columns.interpolated(self.columns_, knots, curves).sum(axis=1) for curves in by_class
        ]
        return totals[0] if len(totals) == 1 else np.column_stack(totals)


class EllipsoidScorer(Member):
    """How much nearer a row is to a class than to the rest, by Mahalanobis distance.

    It sees the thin directions, such as a small difference between two correlated columns, that
    plain distances miss. A class takes half of its covariance from the rest, since a few rows
    do not span the space.
    """

    # The axes bound the size of each covariance. A small ridge keeps the thin directions in view.
    AXES = 64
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
        for code in scored_classes(y):
            own = rows[y == code]
            rest = rows[y != code]
            of_rest = _covariance(rest)
            means.append([rest.mean(axis=0), own.mean(axis=0)])
            covariances.append([of_rest, (of_rest + _covariance(own)) / 2])
        self.means_ = np.array(means)
        self.precisions_ = np.linalg.inv(np.array(covariances) + self.RIDGE * np.eye(rows.shape[1]))
        return self

    def score(self, columns: SortedColumns) -> Array:
        return np.concatenate([self._score(piece) for piece in in_pieces(columns.X)])

    def _score(self, X: Array) -> Array:
        offsets = (X - self.centre_) @ self.axes_ - self.means_[:, :, None]
        squared = (offsets @ self.precisions_ * offsets).sum(axis=-1)
        # The log gives Student's tails, so that one wild cell cannot decide a row.
        logs = np.log1p(squared / max(1, self.axes_.shape[1]))
        scores = logs[:, 0] - logs[:, 1]
        return scores[0] if len(scores) == 1 else scores.T


def _covariance(rows: Array) -> Array:
    centred = rows - rows.mean(axis=0)
    return centred.T @ centred / max(1, len(rows) - 1)


class NeighbourScorer(Member):
    """How much nearer a row is to a class than to the rest: to their rows and their local planes.

    Distance from the rest also counts by itself, since an unusual row is more often a rare one.
    """

    # How many neighbours give a distance, and a plane. A rare class has fewer rows to spare.
    OWN_NEIGHBOURS = 2
    REST_NEIGHBOURS = 5
    OWN_PLANE_ROWS = 10
    REST_PLANE_ROWS = 20
    # A plane's error is squared, so its log varies more than the log of a distance does.
    PLANE_WEIGHT = 0.4

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.codes_ = y
        self.plain_ = Distances(X, np.ones(X.shape[1]))
        self.weighted_ = Distances(X, ones_if_none(importance, X.shape[1]))
        return self

    def score(self, columns: SortedColumns) -> Array:
        return np.concatenate([self._score(piece) for piece in in_pieces(columns.X)])

    def _score(self, X: Array) -> Array:
        plain, weighted, blocks = derived(self, self.plain_, self._sorted_by_class)
        in_plain = plain.measure(X * self.plain_.unit)
        in_weighted = weighted.measure(X * self.weighted_.unit)
        scores = []
        for own, rest in blocks:
            by_rows = in_weighted.log_distance(self.REST_NEIGHBOURS, rest)
            by_rows -= in_weighted.log_distance(self.OWN_NEIGHBOURS, own)
            from_rest, off_rest_plane = in_plain.log_distances(
                self.REST_NEIGHBOURS, self.REST_PLANE_ROWS, rest
            )
            _, off_own_plane = in_plain.log_distances(1, self.OWN_PLANE_ROWS, own)
            by_planes = off_rest_plane - off_own_plane
            scores.append(by_rows + self.PLANE_WEIGHT * by_planes + from_rest)
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def _sorted_by_class(self) -> tuple[Side, Side, list[tuple[Blocks, Blocks]]]:
        """Return the rows in both spaces, and where each class and its rest lie among them.

        All classes share these rows and their Gram matrix, so memory does not grow with classes.
        """
        order = np.argsort(self.codes_, kind="stable")
        bounds = [0, *np.bincount(self.codes_).cumsum().tolist()]
        blocks = []
        for code in scored_classes(self.codes_):
            start, stop = bounds[code : code + 2]
            blocks.append(([slice(start, stop)], [slice(0, start), slice(stop, len(order))]))
        return Side(self.plain_.rows[order]), Side(self.weighted_.rows[order]), blocks
