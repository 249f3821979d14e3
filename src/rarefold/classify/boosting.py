"""Gradient boosting that is as quick with class weights as without."""

from functools import cache
from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import ThreadpoolController

from rarefold.tables.columns import Array, evenly

SURVEY_ROWS = 50_000
THREADED_FROM_ROWS = 50_000


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def _threads_for(X: Array) -> Any:
    """On few rows threads gain little, and on a busy machine they wait ten times as long."""
    return _pools().limit(limits=1 if len(X) < THREADED_FROM_ROWS else None, user_api="openmp")


class Boosting(HistGradientBoostingClassifier):
    """scikit-learn's histogram boosting, on columns that are binned beforehand.

    Its own search for weighted bins sorts a column once for each bin, which on a wide table
    takes ten times as long as the boosting.
    """

    def fit(self, X: Array, y: Array, sample_weight: Any = None) -> Self:
        each = [np.flatnonzero(y == label) for label in np.unique(y)]
        # Every class has its say, so that the bins are fine where the rare rows are.
        size = min(len(X), SURVEY_ROWS)
        own = [np.resize(rows[evenly(len(rows), size)], size // len(each)) for rows in each]
        survey = np.sort(X[np.concatenate([evenly(len(X), size), *own])], axis=0)
        self.edges_ = np.full((X.shape[1], self.max_bins - 1), np.inf)
        for edges, column in zip(self.edges_, survey.T, strict=True):
            values = np.unique(column)
            below = np.arange(len(values) - 1)
            if len(values) > self.max_bins:
                cuts = np.searchsorted(values, column[evenly(len(column), self.max_bins + 1)[1:-1]])
                below = np.unique(np.minimum(cuts, len(values) - 2))
            edges[: len(below)] = (values[below] + values[below + 1]) / 2
        with _threads_for(X):
            return super().fit(self._binned(X), y, sample_weight=sample_weight)

    def _binned(self, X: Array) -> Array:
        columns = zip(self.edges_, np.ascontiguousarray(X.T), strict=True)
        return np.array([np.searchsorted(edges, one) for edges, one in columns], np.uint8).T

    def decision_function(self, X: Array) -> Array:
        with _threads_for(X):
            return super().decision_function(self._binned(X))

    def predict_proba(self, X: Array) -> Array:
        with _threads_for(X):
            return super().predict_proba(self._binned(X))

    def predict(self, X: Array) -> Array:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
