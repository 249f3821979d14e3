"""Kernel ridge regression, as the blends and the features of spectra all use it."""

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from rarefold._core.disclosure import Pools
from rarefold._core.numerics import Array
from rarefold.classify.member import Member, SortedColumns, in_chunks, ones_if_none

# This is added to the diagonal of the centres' kernel matrix, which a wide kernel makes singular.
JITTER = 1e-6


def solve_ridge(kernel: Array, targets: Array, alpha: float, weights: Array | None) -> Array:
    """Return the dual coefficients of a kernel ridge regression with the penalty `alpha`.

    A constant that is added to the kernel gives the regression an intercept.
    """
    return np.linalg.solve(kernel + np.diag(alpha / ones_if_none(weights, len(kernel))), targets)


def whitening(among_centres: Array) -> Array:
    """Return the matrix that turns kernels with some centres into Nyström's features.

    The dot products of those features approximate the kernel between any two rows.
    """
    identity = np.eye(len(among_centres))
    return solve_triangular(cholesky(among_centres + JITTER * identity), identity)


def solve_on_centres(
    to_centres: Array, among_centres: Array, targets: Array, alpha: float, weights: Array | None
) -> Array:
    """Return the coefficients of a kernel ridge regression that needs only centres to predict.

    It is fitted to all the rows, whose kernels with the centres are `to_centres`.
    """
    roots = np.sqrt(ones_if_none(weights, len(targets)))
    design = to_centres * roots[:, None]
    penalty = alpha * (among_centres + JITTER * np.eye(len(among_centres)))
    return np.linalg.solve(design.T @ design + penalty, (design.T * roots) @ targets)


def distance_unit(X: Array, relevance: Array) -> Array:
    """Return the columns' factors that give the rows a mean squared distance of 1 from the mean."""
    return np.sqrt(relevance / (relevance @ X.var(axis=0) or 1))


class Distances:
    """Euclidean distances to `centres`, with the columns of the rows `X` weighted by `relevance`.

    Attributes
    ----------
    unit : ndarray
        Each column's factor.
    rows : ndarray
        The centres, times `unit`. Before format 5 they were the training rows.
    """

    def __init__(self, X: Array, relevance: Array, centres: Array) -> None:
        self.unit = distance_unit(X, relevance)
        self.rows = centres * self.unit
        self.squares = np.square(self.rows).sum(axis=1)

    def squared(self, X: Array | None = None) -> Array:
        """Return the squared distances of the rows `X`, or else among the centres themselves."""
        rows = self.rows if X is None else X * self.unit
        squared = -2 * rows @ self.rows.T
        squared += self.squares
        squared += np.square(rows).sum(axis=1)[:, None]
        # The floor hides rounding error, which a root would magnify.
        return np.maximum(squared, 1e-8, out=squared)


class LaplacianRidge(Member):
    """A member that is a ridge regression on the kernel exp(-rate × distance), and on the columns.

    The kernels are round the landmarks of the rows' `Pools`. A subclass's `fit` sets `rate_`, and
    then calls `_solve`.
    """

    # The prior variance of a slope, against 1 for the kernel. Slopes bring back the trends along
    # which the landmarks differ too little.
    SLOPE_VARIANCE = 0.3
    # Landmarks smooth a fit themselves, so it needs only this fraction of the penalty on all rows.
    PENALTY_FRACTION = 0.4

    rate_: float
    distances_: Distances
    dual_: Array
    # There were none before format 5.
    slopes_: Array | None = None

    def score(self, columns: SortedColumns) -> Array:
        scores = np.concatenate([self._kernel(rows) @ self.dual_ for rows in in_chunks(columns.X)])
        return scores if self.slopes_ is None else scores + self._linear(columns.X) @ self.slopes_

    def _solve(
        self, X: Array, y: Array, weights: Array | None, relevance: Array, alpha: float
    ) -> None:
        """Set the landmarks, their coefficients and the slopes."""
        pools = Pools(X * distance_unit(X, relevance))
        self.distances_ = Distances(X, relevance, pools.landmarks(X))
        design = np.hstack([self._kernel(X), self._linear(X)])
        penalties = block_diag(self._kernel(None), np.eye(X.shape[1]) / self.SLOPE_VARIANCE)
        solution = solve_on_centres(design, penalties, y, self.PENALTY_FRACTION * alpha, weights)
        self.dual_, self.slopes_ = np.split(solution, [-X.shape[1]])

    def _kernel(self, X: Array | None) -> Array:
        """Return the kernel between `X`, or else the landmarks, and the landmarks."""
        kernel = np.sqrt(self.distances_.squared(X))
        kernel *= -self.rate_
        return np.exp(kernel, out=kernel) + 1

    def _linear(self, X: Array) -> Array:
        """Return the weighted columns, kept within the landmarks' range and centred on it."""
        low, high = self.distances_.rows.min(axis=0), self.distances_.rows.max(axis=0)
        return np.clip(X * self.distances_.unit, low, high) - (low + high) / 2
