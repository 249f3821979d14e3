"""Columns as ranks, and the blend's linear member."""

import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from rarefold.numerics import Array, evenly, spread

KNOTS, SURVEY_ROWS = 101, 20_000


class Ranks:
    """Each value's place among the training values, from 0 to 1. A skewed column becomes even."""

    def __init__(self, X: Array) -> None:
        survey = np.sort(X[evenly(len(X), SURVEY_ROWS)], axis=0)
        self.curved = np.flatnonzero((np.diff(survey, axis=0) > 0).sum(axis=0) > 1)
        self.knots = survey[evenly(len(survey), KNOTS)][:, self.curved].T.copy()
        # Equal knots share their mean place.
        sums = [np.searchsorted(k, k) + np.searchsorted(k, k, "right") - 1 for k in self.knots]
        self.places = np.reshape(sums, self.knots.shape) / (2 * self.knots.shape[1] - 2)

    def __call__(self, X: Array) -> Array:
        ranks = np.array(X, dtype=np.float64, order="F")
        for slot, knots, places in zip(self.curved, self.knots, self.places, strict=True):
            ranks[:, slot] = np.interp(ranks[:, slot], knots, places)
        return ranks


class SplineScorer(BaseEstimator):
    """Logistic regression on each column, and on its rank with bends in the middle and tails."""

    STRENGTH = 0.1

    def fit(self, X: Array, target: Array, weights: Array | None) -> Self:
        """A target of floats is regressed on, and one of class codes is classified."""
        self.ranks_ = Ranks(X)
        curved = X[:, self.ranks_.curved]
        self.centre_, self.unit_ = curved.mean(axis=0), spread(curved)
        self.low_, self.high_ = X.min(axis=0), X.max(axis=0)
        is_class = target.dtype.kind != "f"
        regression = LogisticRegression(C=self.STRENGTH, max_iter=60) if is_class else Ridge(30.0)
        with warnings.catch_warnings():
            # Stopping early only adds to the shrinking.
            warnings.simplefilter("ignore", ConvergenceWarning)
            regression.fit(self._expanded(X), target, weights)
        self.slopes_, self.intercept_ = regression.coef_.T, regression.intercept_
        return self

    def decision_function(self, X: Array) -> Array:
        scores = self._expanded(X) @ self.slopes_ + self.intercept_
        return scores[:, 0] if scores.ndim == 2 and scores.shape[1] == 1 else scores

    def _expanded(self, X: Array) -> Array:
        X, curved = np.clip(X, self.low_, self.high_), self.ranks_.curved
        ranks = self.ranks_(X)[:, curved]
        flags = np.delete((X - self.low_) / np.maximum(self.high_ - self.low_, 1e-12), curved, 1)
        straight = np.clip((X[:, curved] - self.centre_) / self.unit_, -4, 4) / 2
        # Scaled so that each bend can matter about as much as a flag does.
        bends = 1.5 * (ranks - 0.5), 7 * (ranks - 0.9), 5 * (0.1 - ranks)
        return np.hstack([flags, straight, bends[0], *np.maximum(bends, 0)])
