"""Columns as ranks, and the blend's linear member."""

import warnings
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from rarefold._core.numerics import Array, evenly, spread
from rarefold.classify.members import scored_classes
from rarefold.classify.quick_trees import derived
from rarefold.classify.sorted_columns import SortedColumns

KNOTS, SURVEY_ROWS = 101, 20_000
# The ranks at which a column's line may bend, and the standard deviations at which it ends.
BENDS, STRAIGHT_LIMIT = (0.5, 0.9, 0.1), 4


class Ranks:
    """Each value's place among the training values, from 0 to 1. A skewed column becomes even."""

    def __init__(self, X: Array) -> None:
        survey = np.sort(X[evenly(len(X), SURVEY_ROWS)], axis=0)
        self.curved = np.flatnonzero((np.diff(survey, axis=0) > 0).sum(axis=0) > 1)
        self.knots = survey[evenly(len(survey), KNOTS)][:, self.curved].T.copy()
        # Equal knots share their mean place.
        count = self.knots.shape[1]
        is_first = np.diff(self.knots, axis=1, prepend=-np.inf) > 0
        is_last = np.diff(self.knots, axis=1, append=np.inf) > 0
        first = np.maximum.accumulate(np.where(is_first, np.arange(count), 0), axis=1)
        last = np.minimum.accumulate(np.where(is_last, np.arange(count), count)[:, ::-1], axis=1)
        self.places = (first + last[:, ::-1]) / max(1, 2 * count - 2)

    def __call__(self, X: Array) -> Array:
        return self.of(SortedColumns(X))

    def of(self, columns: SortedColumns) -> Array:
        ranks = columns.interpolated(self.curved, self.knots, self.places)
        if len(self.curved) == columns.X.shape[1]:
            return ranks
        with_flags = np.array(columns.X, dtype=np.float64, order="F")
        with_flags[:, self.curved] = ranks
        return with_flags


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
        return self.scores(SortedColumns(X))

    def scores(self, columns: SortedColumns) -> Array:
        """The regression on `_expanded`, which is a sum of one broken line for each column."""
        slots, knots, by_class = derived(self, self.slopes_, self._broken_lines)
        totals = [columns.interpolated(slots, knots, heights).sum(axis=1) for heights in by_class]
        scores = np.column_stack(totals) + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _broken_lines(self) -> tuple[Array, Array, Array]:
        """The columns that count, each one's corners, and by class the heights at those."""
        ranks, width = self.ranks_, len(self.low_)
        inner = np.empty((width, ranks.knots.shape[1] + len(BENDS) + 2))
        inner[:] = self.low_[:, None]
        bent = SortedColumns(np.repeat(np.array(BENDS)[:, None], len(ranks.curved), axis=1))
        at_bends = bent.interpolated(np.arange(len(ranks.curved)), ranks.places, ranks.knots)
        limits = self.centre_ + np.outer([-STRAIGHT_LIMIT, STRAIGHT_LIMIT], self.unit_)
        inner[ranks.curved] = np.hstack([ranks.knots, at_bends.T, limits.T])
        corners = np.sort(
            np.vstack([self.low_, inner.T, self.high_]).clip(self.low_, self.high_), axis=0
        )
        flags = np.delete(np.arange(width), ranks.curved)
        owners = np.concatenate([flags, np.tile(ranks.curved, 2 + len(BENDS))])
        sums = csr_array(
            (np.ones(len(owners)), (np.arange(len(owners)), owners)), (len(owners), width)
        )
        expanded = self._expanded(corners)
        heights = np.array([(expanded * slopes @ sums).T for slopes in self.slopes_.T])
        slots = np.flatnonzero(heights.any(axis=(0, 2)))
        return (
            slots,
            np.ascontiguousarray(corners.T[slots]),
            np.ascontiguousarray(heights[:, slots]),
        )

    def _expanded(self, X: Array) -> Array:
        X, curved = np.clip(X, self.low_, self.high_), self.ranks_.curved
        ranks = self.ranks_(X)[:, curved]
        flags = np.delete((X - self.low_) / np.maximum(self.high_ - self.low_, 1e-12), curved, 1)
        straight = (
            np.clip((X[:, curved] - self.centre_) / self.unit_, -STRAIGHT_LIMIT, STRAIGHT_LIMIT) / 2
        )
        # Scaled so that each bend can matter about as much as a flag does.
        bends = 1.5 * (ranks - BENDS[0]), 7 * (ranks - BENDS[1]), 5 * (BENDS[2] - ranks)
        return np.hstack([flags, straight, bends[0], *np.maximum(bends, 0)])
