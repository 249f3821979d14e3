"""Weighted least squares with an exponential kernel."""

from typing import Self

import numpy as np
from scipy.linalg import solve
from sklearn.base import BaseEstimator

from rarefold.tables.columns import Array

CHUNK_ROWS = 200


class KernelScorer(BaseEstimator):
    """Regress ±1 for each class on exp(−distance), with each column scaled by `relevance`.

    Unlike a Gaussian kernel, this one works at every scale of distance, so it needs no tuning.
    """

    def __init__(self, relevance: Array, ridge: float) -> None:
        self.relevance = relevance
        self.ridge = ridge

    def _kernel(self, X: Array) -> Array:
        rows = X * self.relevance
        squared = np.square(rows).sum(axis=1)[:, None] + self.squares_ - 2 * rows @ self.rows_.T
        # The floor hides rounding error, which the root would magnify. The 1 is an intercept.
        return np.exp(-np.sqrt(np.maximum(squared, 1e-8))) + 1

    def fit(self, X: Array, codes: Array, sample_weight: Array) -> Self:
        self.rows_ = X * self.relevance
        self.squares_ = np.square(self.rows_).sum(axis=1)
        targets = 2 * np.eye(codes.max() + 1)[codes] - 1
        system = self._kernel(X) + np.diag(self.ridge / sample_weight)
        self.dual_ = solve(system, targets[:, 1] if codes.max() == 1 else targets, assume_a="pos")
        return self

    def decision_function(self, X: Array) -> Array:
        pieces = np.array_split(X, 1 + len(X) // CHUNK_ROWS)
        return np.concatenate([self._kernel(piece) @ self.dual_ for piece in pieces])
