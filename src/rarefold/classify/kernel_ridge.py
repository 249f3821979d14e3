"""Kernel ridge regression, as the blends and the features of spectra all use it."""

import numpy as np

from rarefold._core.numerics import Array
from rarefold.classify.member import Member, SortedColumns, in_chunks, ones_if_none


def solve_ridge(kernel: Array, targets: Array, alpha: float, weights: Array | None) -> Array:
    """Return the dual coefficients of a kernel ridge regression with the penalty `alpha`.

    A constant that is added to the kernel gives the regression an intercept.
    """
    return np.linalg.solve(kernel + np.diag(alpha / ones_if_none(weights, len(kernel))), targets)


class Distances:
    """Euclidean distances to the training rows `X`, with the columns weighted by `relevance`.

    They are scaled so that the training rows' mean squared distance from their centre is 1.
    """

    def __init__(self, X: Array, relevance: Array) -> None:
        self.unit = np.sqrt(relevance / (relevance @ X.var(axis=0) or 1))
        self.rows = X * self.unit
        self.squares = np.square(self.rows).sum(axis=1)

    def __call__(self, X: Array) -> Array:
        """Return the distances, with the shape (len(X), n_training_rows)."""
        return np.sqrt(self.squared(X))

    def squared(self, X: Array) -> Array:
        """Return the squared distances, with the shape (len(X), n_training_rows)."""
        rows = X * self.unit
        squared = -2 * rows @ self.rows.T
        squared += self.squares
        squared += np.square(rows).sum(axis=1)[:, None]
        # The floor hides rounding error, which a root would magnify.
        return np.maximum(squared, 1e-8, out=squared)


class LaplacianRidge(Member):
    """A member that is a ridge regression on the kernel exp(-rate × distance), with an intercept.

    A subclass's `fit` sets `rate_` and `distances_`, and then solves for `dual_`.
    """

    rate_: float
    distances_: Distances
    dual_: Array

    def score(self, columns: SortedColumns) -> Array:
        return np.concatenate([self._kernel(chunk) @ self.dual_ for chunk in in_chunks(columns.X)])

    def _kernel(self, X: Array) -> Array:
        """Return the kernel between `X` and the training rows."""
        kernel = self.distances_(X)
        kernel *= -self.rate_
        return np.exp(kernel, out=kernel) + 1
