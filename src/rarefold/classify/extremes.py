"""The blend's members for a numeric target, which learn from the values and not only the labels."""

from typing import Any, Self

import numpy as np
from scipy.stats import rankdata

from rarefold._core.numerics import Array
from rarefold.classify.boosting import threads_for
from rarefold.classify.kernel_ridge import LaplacianRidge
from rarefold.classify.linear import LINEAR_LIMIT, Ranks
from rarefold.classify.member import Member, SortedColumns
from rarefold.classify.tree_arrays import BoostedTrees, Forest, checked_copy

# Near misses teach too, so this many of the highest rows for each rare one get a target above 0.
ROWS_FOR_EACH_RARE = 6


def extremeness(values: Array, rare_share: float) -> Array:
    """Return a regression target that is 0 for ordinary values and grows in the upper tail.

    The tail holds `ROWS_FOR_EACH_RARE` times the fraction `rare_share` of the rows. Within it, the
    target is the log of the tail's fraction over the fraction of rows with a higher value. Only
    ranks are used, so that one huge value does not outweigh the rest.
    """
    fraction_above = 1 - rankdata(values) / (len(values) + 1)
    return np.maximum(np.log(min(1, ROWS_FOR_EACH_RARE * rare_share) / fraction_above), 0)


def as_arrays(regressor: Any, X: Array | None = None) -> Any:
    """Return a fitted forest or histogram booster as plain arrays, and any other regressor as is.

    A booster's copy is checked on `X`, if that is given.
    """
    if hasattr(regressor, "_predictors"):
        return BoostedTrees(regressor) if X is None else checked_copy(regressor, X)
    is_forest = hasattr(regressor, "n_outputs_") and hasattr(regressor, "estimators_")
    return Forest(regressor) if is_forest else regressor


class ValueTrees(Member):
    """A tree regressor's prediction from the columns' ranks.

    Fitting replaces `regressor` by its plain arrays, so a member is fitted only once.
    """

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.ranks_ = Ranks(X)
        ranks = self.ranks_(X)
        with threads_for(X):
            self.regressor = as_arrays(self.regressor.fit(ranks, y, weights), ranks)
        return self

    def score(self, columns: SortedColumns) -> Array:
        return self.regressor.predict(self.ranks_.of(columns))


class ValueKernel(LaplacianRidge):
    """Kernel ridge regression, with distances in the columns that a fitted forest relies on."""

    # Distances are about 1 between typical rows, so the kernel is wide and the fit is smooth.
    rate_ = 0.5
    RIDGE = 0.2

    def __init__(self, forest: ValueTrees) -> None:
        self.forest = forest

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        # The forest that learned the values knows their columns better than the extra trees do.
        relevance = self.forest.regressor.feature_importances_ + 1e-9
        self._solve(self._less_skewed(X), y, weights, relevance, self.RIDGE)
        return self

    def score(self, columns: SortedColumns) -> Array:
        return super().score(SortedColumns(self._less_skewed(columns.X)))

    def _less_skewed(self, X: Array) -> Array:
        """Return the mean of each clipped value and its standardised rank, which reduces skew."""
        ranks = self.forest.ranks_(X)
        curved = self.forest.ranks_.curved
        # A uniform rank has the variance 1/12.
        ranks[:, curved] = (ranks[:, curved] - 0.5) * np.sqrt(12)
        return (ranks + np.clip(X, -LINEAR_LIMIT, LINEAR_LIMIT)) / 2
