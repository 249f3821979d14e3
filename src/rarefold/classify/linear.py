"""Columns as ranks, and the blend's linear member."""

import warnings
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from rarefold._core.numerics import Array, evenly, spread
from rarefold._core.solvers import lasso_logistic, logistic
from rarefold.classify.member import Member
from rarefold.classify.members import scored_classes
from rarefold.classify.sorted_columns import SortedColumns
from rarefold.classify.tree_arrays import derived

# Ranks are interpolated between percentiles, which so many rows estimate well enough.
KNOTS = 101
SURVEY_ROWS = 20_000
# A column's line may bend at its median and in each tail, where rare rows tend to lie.
BENDS = (0.5, 0.9, 0.1)
# Each bend is scaled so that it can matter about as much as a 0/1 column does. The ranks beyond a
# bend span only 0.5 in the middle and 0.1 in a tail, and the penalty would otherwise flatten them.
MIDDLE_GAIN = 1.5
UPPER_TAIL_GAIN = 7
LOWER_TAIL_GAIN = 5
# The straight part ends at so many standard deviations, so that one wild cell cannot decide a row.
STRAIGHT_LIMIT = 4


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


class SplineScorer(Member):
    """Logistic regression on each column, and on its rank with bends in the middle and tails.

    With `sparse`, a lasso: it keeps a few strong effects whole, where a ridge keeps many weak ones.
    """

    # Each column is expanded to five, and there may be few rare rows, so the penalties are strong.
    # The first two are scikit-learn's C, and the third is the alpha for a numeric target.
    RIDGE_STRENGTH = 0.1
    LASSO_STRENGTH = 0.3
    REGRESSION_RIDGE = 30.0

    def __init__(self, sparse: bool = False) -> None:
        self.sparse = sparse

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        """Regress on a `y` of floats, or classify a `y` of class codes."""
        self.ranks_ = Ranks(X)
        curved = X[:, self.ranks_.curved]
        self.centre_ = curved.mean(axis=0)
        self.unit_ = spread(curved)
        self.low_ = X.min(axis=0)
        self.high_ = X.max(axis=0)
        is_numeric = y.dtype.kind == "f"
        regression = Ridge(self.REGRESSION_RIDGE) if is_numeric else self._logistic()
        targets = [y] if is_numeric else [y == code for code in scored_classes(y)]
        expanded = self._expanded(X)
        with warnings.catch_warnings():
            # Stopping early only adds to the shrinking.
            warnings.simplefilter("ignore", ConvergenceWarning)
            fits = [clone(regression).fit(expanded, truth, weights) for truth in targets]
        self.slopes_ = np.column_stack([np.ravel(fit.coef_) for fit in fits])
        self.intercept_ = np.hstack([fit.intercept_ for fit in fits])
        return self

    def _logistic(self) -> LogisticRegression:
        if self.sparse:
            return lasso_logistic(self.LASSO_STRENGTH)
        return logistic(self.RIDGE_STRENGTH, max_iter=60)

    def score(self, columns: SortedColumns) -> Array:
        """Return the regression on `_expanded`, as a sum of one broken line for each column."""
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
        bends = (
            MIDDLE_GAIN * (ranks - BENDS[0]),
            UPPER_TAIL_GAIN * (ranks - BENDS[1]),
            LOWER_TAIL_GAIN * (BENDS[2] - ranks),
        )
        return np.hstack([flags, straight, bends[0], *np.maximum(bends, 0)])
