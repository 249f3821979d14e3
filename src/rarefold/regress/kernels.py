"""Kernel ridge regression on a Laplacian kernel, with fixed or learned length scales."""

from typing import Self

import numpy as np
from scipy.linalg import cho_factor
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize

from rarefold._core.numerics import Array, evenly
from rarefold.classify.kernel_ridge import Distances, LaplacianRidge, solve_ridge
from rarefold.classify.member import ones_if_none


class KernelRegressor(LaplacianRidge):
    """Kernel ridge regression that nearly interpolates, for targets with little noise."""

    # The kernel is exp(-RATE × distance), and distances between typical rows are about 1.
    RATE = 0.3
    RIDGE = 0.03

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        weights = ones_if_none(weights, len(X))
        # The root keeps the columns that trees overlook, since those are what this member adds.
        relevance = np.sqrt(ones_if_none(importance, X.shape[1]))
        relevance, self.rate_, ridge = self._settings(X, y, weights, relevance)
        self.distances_ = Distances(X, relevance)
        self.dual_ = solve_ridge(self._kernel(X), y, ridge, weights)
        return self

    def _settings(
        self, X: Array, y: Array, weights: Array, relevance: Array
    ) -> tuple[Array, float, float]:
        """Return the columns' weights in a distance, the kernel's rate and the ridge."""
        return relevance, self.RATE, self.RIDGE


class GaussianProcess(KernelRegressor):
    """The same, with the noise and a length scale for each column learned from the rows.

    They maximise the marginal likelihood, under a log-normal prior around their starting values.
    """

    # Each step inverts a matrix of this many rows. The first steps bring nearly all of the gain.
    TUNING_ROWS = 400
    STEPS = 12
    START_RATE = 0.2
    START_NOISE = 0.05
    # The prior's precisions. Columns are many and may be overfitted; the variances are only two.
    LENGTH_PRECISION = 1.0
    VARIANCE_PRECISION = 0.2
    # These keep the matrix well conditioned for a target with no noise.
    MIN_NOISE = 1e-4
    LOG_BOUNDS = (-12.0, 6.0)

    def _settings(
        self, X: Array, y: Array, weights: Array, relevance: Array
    ) -> tuple[Array, float, float]:
        sample = evenly(len(X), self.TUNING_ROWS)
        rates = self.START_RATE * Distances(X, relevance).unit
        start = np.log([*rates, 1, self.START_NOISE]).clip(*self.LOG_BOUNDS)
        precisions = np.r_[[self.LENGTH_PRECISION] * len(rates), [self.VARIANCE_PRECISION] * 2]

        def penalised(logs: Array) -> tuple[float, Array]:
            loss, gradient = self.negative_log_likelihood(
                logs, X[sample], y[sample], weights[sample]
            )
            pull = precisions * (logs - start)
            return loss + pull @ (logs - start) / 2, gradient + pull

        best = minimize(
            penalised,
            start,
            jac=True,
            bounds=[self.LOG_BOUNDS] * len(start),
            options={"maxfun": self.STEPS, "maxiter": self.STEPS},
        ).x
        relevance = np.exp(2 * best[:-2])
        signal, noise = np.exp(best[-2:]).tolist()
        rate = float(np.sqrt(relevance @ X.var(axis=0)))
        return relevance, rate, (noise + self.MIN_NOISE) / signal

    @classmethod
    def negative_log_likelihood(
        cls, logs: Array, X: Array, y: Array, weights: Array
    ) -> tuple[float, Array]:
        """Return the negative log marginal likelihood, up to a constant, and its gradient.

        `logs` has the logs of each column's inverse length scale, then of the signal's variance,
        and last of the noise's.
        """
        signal, noise = np.exp(logs[-2:])
        scaled = X * np.exp(logs[:-2])
        squares = np.square(scaled).sum(axis=1)
        distances = np.sqrt(np.maximum(squares + squares[:, None] - 2 * scaled @ scaled.T, 1e-8))
        kernel = signal * np.exp(-distances)
        factor, _ = cho_factor(kernel + 1 + np.diag((noise + cls.MIN_NOISE) / weights), lower=True)
        inverse = np.tril(dpotri(factor, lower=True)[0])
        inverse += np.tril(inverse, -1).T
        dual = inverse @ y
        # Twice the derivative of the loss by each entry of the covariance.
        by_entry = inverse - np.outer(dual, dual)
        by_kernel = by_entry * kernel
        by_pair = by_kernel / distances
        by_column = (scaled * (by_pair @ scaled)).sum(axis=0) - by_pair.sum(axis=1) @ scaled**2
        by_variance = by_kernel.sum() / 2, noise * (by_entry.diagonal() / weights).sum() / 2
        return y @ dual / 2 + np.log(factor.diagonal()).sum(), np.r_[by_column, by_variance]
