"""Columns as ranks, and the blend's linear member."""

import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from rarefold.classify.members import scored_classes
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
    """Logistic regression on each column, and on its rank with bends in the middle and tails.

    With `sparse`, a lasso: it keeps a few strong effects whole, where a ridge keeps many weak ones.
    """

    # scikit-learn's C for each, and its alpha for a target of numbers.
    RIDGE_STRENGTH, LASSO_STRENGTH, REGRESSION_RIDGE = 0.1, 0.3, 30.0

    def __init__(self, sparse: bool = False) -> None:
        self.sparse = sparse

    def fit(self, X: Array, target: Array, weights: Array | None) -> Self:
        """A target of floats is regressed on, and one of class codes is classified."""
        self.ranks_ = Ranks(X)
        curved = X[:, self.ranks_.curved]
        self.centre_, self.unit_ = curved.mean(axis=0), spread(curved)
        self.low_, self.high_ = X.min(axis=0), X.max(axis=0)
        if target.dtype.kind == "f":
            regression, targets = Ridge(self.REGRESSION_RIDGE), [target]
        else:
            regression, targets = self._logistic(), [target == c for c in scored_classes(target)]
        expanded = self._expanded(X)
        with warnings.catch_warnings():
            # Stopping early only adds to the shrinking.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fits = [clone(regression).fit(expanded, truth, weights) for truth in targets]
        self.slopes_ = np.column_stack([np.ravel(fit.coef_) for fit in fits])
        self.intercept_ = np.hstack([fit.intercept_ for fit in fits])
        return self

    def _logistic(self) -> LogisticRegression:
        if not self.sparse:
            return LogisticRegression(C=self.RIDGE_STRENGTH, max_iter=60)
        return LogisticRegression(
            C=self.LASSO_STRENGTH, l1_ratio=1, solver="liblinear", tol=0.01, random_state=0
        )

    def decision_function(self, X: Array) -> Array:
        scores = self._expanded(X) @ self.slopes_ + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _expanded(self, X: Array) -> Array:
        X, curved = np.clip(X, self.low_, self.high_), self.ranks_.curved
        ranks = self.ranks_(X)[:, curved]
        flags = np.delete((X - self.low_) / np.maximum(self.high_ - self.low_, 1e-12), curved, 1)
        straight = np.clip((X[:, curved] - self.centre_) / self.unit_, -4, 4) / 2
        # Scaled so that each bend can matter about as much as a flag does.
        bends = 1.5 * (ranks - 0.5), 7 * (ranks - 0.9), 5 * (0.1 - ranks)
        return np.hstack([flags, straight, bends[0], *np.maximum(bends, 0)])
