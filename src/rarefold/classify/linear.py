"""A rank transform of the columns, and the blend's linear member, which is built on it."""

from typing import Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge

from rarefold._core.disclosure import pooled_knots
from rarefold._core.numerics import Array, evenly, spread
from rarefold._core.parallel import quietly
from rarefold._core.solvers import lasso_logistic, logistic
from rarefold.classify.member import Member, SortedColumns
from rarefold.classify.members import scored_classes
from rarefold.classify.tree_arrays import derived

# Ranks are interpolated between the percentiles, which a subsample of this size estimates well.
KNOTS = 101
SUBSAMPLE_ROWS = 20_000
# A column's spline may bend at its median, and in each tail, where rare rows tend to lie.
MIDDLE_BEND = 0.5
UPPER_BEND = 0.9
LOWER_BEND = 0.1
BENDS = (MIDDLE_BEND, UPPER_BEND, LOWER_BEND)
# Each bend is scaled so that it can matter about as much as a 0/1 column does. The ranks beyond a
# bend span only 0.5 in the middle and 0.1 in a tail, and the penalty would otherwise flatten them.
MIDDLE_GAIN = 1.5
UPPER_TAIL_GAIN = 7
LOWER_TAIL_GAIN = 5
# The linear term is clipped at this many standard deviations, so that one outlier cannot decide
# a row.
LINEAR_LIMIT = 4


class Ranks:
    """A quantile transform, which maps a value to its rank among the training values, from 0 to 1.

    A skewed column becomes uniform. A column with one or two distinct values is left as it is.

    Attributes
    ----------
    curved : ndarray
        The positions of the columns that are transformed.
    knots, places : ndarray of shape (len(curved), n_knots)
        Each such column's percentiles, and the rank that each maps to.
    """

    def __init__(self, X: Array) -> None:
        subsample = np.sort(X[evenly(len(X), SUBSAMPLE_ROWS)], axis=0)
        n_distinct = 1 + (np.diff(subsample, axis=0) > 0).sum(axis=0)
        self.curved = np.flatnonzero(n_distinct > 2)
        self.knots = pooled_knots(subsample, KNOTS)[:, self.curved].T.copy()
        # Tied knots all get the mean of the first and the last rank of their run.
        count = self.knots.shape[1]
        is_first = np.diff(self.knots, axis=1, prepend=-np.inf) > 0
        is_last = np.diff(self.knots, axis=1, append=np.inf) > 0
        first = np.maximum.accumulate(np.where(is_first, np.arange(count), 0), axis=1)
        last = np.minimum.accumulate(np.where(is_last, np.arange(count), count)[:, ::-1], axis=1)
        self.places = (first + last[:, ::-1]) / max(1, 2 * count - 2)

    def __call__(self, X: Array) -> Array:
        """Return a matrix like `X`, with ranks in the place of the values."""
        return self.of(SortedColumns(X))

    def of(self, columns: SortedColumns) -> Array:
        """Return a matrix like `columns.X`, with ranks in the place of the values."""
        ranks = columns.interpolated(self.curved, self.knots, self.places)
        if len(self.curved) == columns.X.shape[1]:
            return ranks
        all_columns = np.array(columns.X, dtype=np.float64, order="F")
        all_columns[:, self.curved] = ranks
        return all_columns


class SplineScorer(Member):
    """A linear model on each column's value and on a piecewise-linear spline of its rank.

    It is a logistic regression for classes, and a ridge regression for a numeric target. With
    `sparse`, the logistic regression has an L1 penalty. That keeps a few strong effects whole,
    where the L2 penalty keeps many weak ones.
    """

    # Each column is expanded to five, and there may be few rare rows, so the penalties are strong.
    RIDGE_C = 0.1
    LASSO_C = 0.3
    REGRESSION_ALPHA = 30.0
    # This bounds the time. Stopping before convergence only adds to the shrinkage.
    MAX_ITERATIONS = 60

    def __init__(self, sparse: bool = False) -> None:
        self.sparse = sparse

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        """Fit a regression if `y` holds floats, and one-vs-rest classifiers if class indices."""
        self.ranks_ = Ranks(X)
        ranked_columns = X[:, self.ranks_.curved]
        self.centre_ = ranked_columns.mean(axis=0)
        self.unit_ = spread(ranked_columns)
        self.low_ = X.min(axis=0)
        self.high_ = X.max(axis=0)
        # One extreme row may be the end of every column's range.
        self.low_[self.ranks_.curved], self.high_[self.ranks_.curved] = self.ranks_.knots.T[[0, -1]]
        is_numeric = y.dtype.kind == "f"
        regression = Ridge(self.REGRESSION_ALPHA) if is_numeric else self._logistic()
        targets = [y] if is_numeric else [y == index for index in scored_classes(y)]
        basis = self._expanded(X)
        with quietly():
            fits = [clone(regression).fit(basis, target, weights) for target in targets]
        self.slopes_ = np.column_stack([np.ravel(fit.coef_) for fit in fits])
        self.intercept_ = np.hstack([fit.intercept_ for fit in fits])
        return self

    def score(self, columns: SortedColumns) -> Array:
        """Return the linear model's output, as a sum of one interpolated curve for each column."""
        positions, knots, heights_by_class = derived(self, self.slopes_, self._column_curves)
        totals = [
            columns.interpolated(positions, knots, heights).sum(axis=1)
            for heights in heights_by_class
        ]
        scores = np.column_stack(totals) + self.intercept_
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _logistic(self) -> LogisticRegression:
        if self.sparse:
            return lasso_logistic(self.LASSO_C)
        return logistic(self.RIDGE_C, max_iter=self.MAX_ITERATIONS)

    def _column_curves(self) -> tuple[Array, Array, Array]:
        """Return the model as one piecewise-linear curve for each column, which is quick to score.

        The three arrays are the positions of the columns whose curve is not zero, each curve's
        knots, and its heights at those knots, with the shape (n_scores, n_curves, n_knots).
        """
        ranked = self.ranks_.curved
        n_columns = len(self.low_)
        knots = self._curve_knots()
        two_valued = np.delete(np.arange(n_columns), ranked)
        source_columns = np.concatenate([two_valued, np.tile(ranked, 2 + len(BENDS))])
        n_terms = len(source_columns)
        sum_by_column = csr_array(
            (np.ones(n_terms), (np.arange(n_terms), source_columns)), (n_terms, n_columns)
        )
        basis = self._expanded(knots)
        heights = np.array([(basis * slopes @ sum_by_column).T for slopes in self.slopes_.T])
        positions = np.flatnonzero(heights.any(axis=(0, 2)))
        return (
            positions,
            np.ascontiguousarray(knots.T[positions]),
            np.ascontiguousarray(heights[:, positions]),
        )

    def _curve_knots(self) -> Array:
        """Return every value at which a column's curve can bend, shaped (n_knots, n_columns)."""
        ranks = self.ranks_
        n_ranked = len(ranks.curved)
        bend_ranks = SortedColumns(np.repeat(np.array(BENDS)[:, None], n_ranked, axis=1))
        bend_values = bend_ranks.interpolated(np.arange(n_ranked), ranks.places, ranks.knots)
        limits = self.centre_ + np.outer([-LINEAR_LIMIT, LINEAR_LIMIT], self.unit_)
        inner = np.empty((len(self.low_), ranks.knots.shape[1] + len(BENDS) + 2))
        inner[:] = self.low_[:, None]
        inner[ranks.curved] = np.hstack([ranks.knots, bend_values.T, limits.T])
        knots = np.vstack([self.low_, inner.T, self.high_]).clip(self.low_, self.high_)
        return np.sort(knots, axis=0)

    def _expanded(self, X: Array) -> Array:
        """Return the basis that the linear model is fitted on, for rows clipped to training ranges.

        It has the two-valued columns as 0 and 1, and then five blocks for the other columns: the
        standardised value, the centred rank, and a hinge function of the rank at each bend.
        """
        X = np.clip(X, self.low_, self.high_)
        ranked = self.ranks_.curved
        ranks = self.ranks_(X)[:, ranked]
        zero_to_one = (X - self.low_) / np.maximum(self.high_ - self.low_, 1e-12)
        two_valued = np.delete(zero_to_one, ranked, axis=1)
        standardised = (X[:, ranked] - self.centre_) / self.unit_
        # Halved, it varies as much as a 0/1 column can.
        linear = np.clip(standardised, -LINEAR_LIMIT, LINEAR_LIMIT) / 2
        centred_ranks = MIDDLE_GAIN * (ranks - MIDDLE_BEND)
        past_bends = (
            centred_ranks,
            UPPER_TAIL_GAIN * (ranks - UPPER_BEND),
            LOWER_TAIL_GAIN * (LOWER_BEND - ranks),
        )
        return np.hstack([two_valued, linear, centred_ranks, *np.maximum(past_bends, 0)])
