"""The blend's members that need few rare rows. Each takes class codes and needs no tuning.

They score the second of two classes, or else each class against the rest.
"""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from rarefold._core.numerics import Array, evenly, spread
from rarefold.classify.neighbours import Side
from rarefold.classify.quick_trees import derived
from rarefold.classify.sorted_columns import SortedColumns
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


class GivenScorer(BaseEstimator):
    """One column, in standard deviations of the usual rows."""

    def __init__(self, column: int) -> None:
        self.column = column

    def fit(self, usual: Array) -> Self:
        values = usual[:, [self.column]]
        self.centre_, self.unit_ = float(values.mean()), float(spread(values)[0])
        return self

    def decision_function(self, X: Array) -> Array:
        return (X[:, self.column] - self.centre_) / self.unit_


class KernelScorer(BaseEstimator):
    """Kernel ridge regression on a wide Gaussian kernel. Fine detail is left to the neighbours."""

    # The kernel of a stored model that does not record its own.
    rate_, power_ = 2.1, 1

    def _kernel(self, X: Array) -> Array:
        squared = self.distances_.squared(X)
        kernel = squared if self.power_ == 2 else squared ** (self.power_ / 2)
        kernel *= -self.rate_
        return np.exp(kernel, out=kernel)

    def fit(self, X: Array, codes: Array, weights: Array, importance: Array) -> Self:
        self.distances_ = Distances(X, np.ones(X.shape[1]))
        self.rate_, self.power_ = 0.5, 2
        self.dual_ = _ridge(self._kernel(X), codes, 0.05 / weights)
        return self

    def decision_function(self, X: Array) -> Array:
        scores = np.concatenate([self._kernel(piece) @ self.dual_ for piece in in_pieces(X)])
        return scores + self.dual_.sum(axis=0)


class AdditiveScorer(BaseEstimator):
    """A sum of one smooth curve for each important column, kept as a table of its values."""

    COLUMNS, KNOTS = 64, 100

    def fit(self, X: Array, codes: Array, weights: Array, importance: Array) -> Self:
        self.columns_ = np.argsort(-importance, kind="stable")[: self.COLUMNS]
        shares = importance[self.columns_] / importance[self.columns_].sum()
        self.unit_ = 2 * spread(X)[self.columns_]
        scaled = (X[:, self.columns_] / self.unit_).T
        kernel = np.zeros((len(X), len(X)), np.float32)
        for share, column in zip(shares.tolist(), scaled.astype(np.float32), strict=True):
            kernel += share * np.exp(-np.abs(column[:, None] - column))
        dual = _ridge(kernel, codes, 3 / weights).reshape(len(X), -1)
        self.knots_ = np.sort(scaled, axis=1)[:, evenly(len(X), self.KNOTS)]
        near = np.exp(-np.abs(self.knots_[:, :, None] - scaled[:, None, :]))
        self.curves_ = shares[:, None, None] * (near + 1) @ dual
        return self

    def decision_function(self, X: Array) -> Array:
        return self.scores(SortedColumns(X))

    def scores(self, columns: SortedColumns) -> Array:
        knots, by_class = self.knots_ * self.unit_[:, None], self.curves_.transpose(2, 0, 1)
        totals = [
            columns.interpolated(self.columns_, knots, curves).sum(axis=1) for curves in by_class
        ]
        return totals[0] if len(totals) == 1 else np.column_stack(totals)


class EllipsoidScorer(BaseEstimator):
    """How much nearer a row is to a class than to the rest, by Mahalanobis distance.

    It sees the thin directions, such as a small difference between two correlated columns, that
    plain distances miss. A class takes half of its covariance from the rest, since a few rows
    do not span the space.
    """

    AXES, RIDGE = 64, 0.003

    def fit(self, X: Array, codes: Array, weights: Array, importance: Array) -> Self:
        self.centre_ = X.mean(axis=0)
        axes = principal_axes(X - self.centre_)[1][: self.AXES].T
        self.axes_ = np.ascontiguousarray(axes / np.sqrt(X.var(axis=0).mean() or 1))
        rows, means, covariances = (X - self.centre_) @ self.axes_, [], []
        for code in scored_classes(codes):
            own, rest = rows[codes == code], rows[codes != code]
            usual = _covariance(rest)
            means.append([rest.mean(axis=0), own.mean(axis=0)])
            covariances.append([usual, (usual + _covariance(own)) / 2])
        self.means_ = np.array(means)
        self.precisions_ = np.linalg.inv(np.array(covariances) + self.RIDGE * np.eye(rows.shape[1]))
        return self

    def decision_function(self, X: Array) -> Array:
        return np.concatenate([self._score(piece) for piece in in_pieces(X)])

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


class NeighbourScorer(BaseEstimator):
    """How much nearer a row is to a class than to the rest: to their rows and their local planes.

    Distance from the rest also counts by itself, since an unusual row is more often a rare one.
    """

    def fit(self, X: Array, codes: Array, weights: Array, importance: Array) -> Self:
        self.plain_, self.codes_ = Distances(X, np.ones(X.shape[1])), codes
        self.weighted_ = Distances(X, importance)
        return self

    def decision_function(self, X: Array) -> Array:
        return np.concatenate([self._score(piece) for piece in in_pieces(X)])

    def _score(self, X: Array) -> Array:
        plain, weighted, scores = X * self.plain_.unit, X * self.weighted_.unit, []
        for own, rest, weighted_own, weighted_rest in derived(self, self.plain_, self._sides):
            by_rows = weighted_rest.log_distance(weighted, 5) - weighted_own.log_distance(
                weighted, 2
            )
            from_rest, off_its_plane = rest.log_distances(plain, 5, on_plane=20)
            by_planes = off_its_plane - own.log_distances(plain, 1, on_plane=10)[1]
            scores.append(by_rows + 0.4 * by_planes + from_rest)
        return scores[0] if len(scores) == 1 else np.column_stack(scores)

    def _sides(self) -> list[list[Side]]:
        return [
            [
                Side(space.rows[chosen])
                for space in (self.plain_, self.weighted_)
                for chosen in (self.codes_ == code, self.codes_ != code)
            ]
            for code in scored_classes(self.codes_)
        ]
