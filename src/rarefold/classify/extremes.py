"""The blend's members for a numeric target, which learn from the values and not only the labels."""

from typing import Any, Self

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from rarefold._core.numerics import Array, draw_seed, thin_classes
from rarefold.classify.boosting import threads_for
from rarefold.classify.linear import Ranks, SplineScorer
from rarefold.classify.members import Distances, in_pieces

FOREST_ROWS, KERNEL_ROWS, BOOSTING_ROWS = 12_000, 1_500, 200_000
# Beside a share of 1 for all the members that learn from the labels.
FOREST_SHARE, KERNEL_SHARE, BOOSTING_SHARE, LINEAR_SHARE = 1.0, 1.0, 0.75, 0.6
# The near misses that teach most: so many rows for each rare one, counted from the extreme.
ROWS_FOR_EACH_RARE = 6


def extremeness(values: Array, rare_share: float) -> Array:
    """0 for ordinary values, and then the log of how rare a value so extreme is.

    It reads only the order, so that one huge loss does not outweigh the rest.
    """
    beyond = 1 - rankdata(values) / (len(values) + 1)
    return np.maximum(np.log(min(1, ROWS_FOR_EACH_RARE * rare_share) / beyond), 0)


class ValueScorer(BaseEstimator):
    """A tree regressor's prediction from the columns' ranks, as a score."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: Array, target: Array, weights: Array | None) -> Self:
        self.ranks_ = Ranks(X)
        with threads_for(X):
            self.regressor.fit(self.ranks_(X), target, weights)
        return self

    def decision_function(self, X: Array) -> Array:
        with threads_for(X):
            return self.regressor.predict(self.ranks_(X))


class ValueKernel(BaseEstimator):
    """Kernel ridge regression, with distances in the columns that a fitted forest relies on."""

    RATE, RIDGE = 0.5, 0.2

    def __init__(self, forest: ValueScorer) -> None:
        self.forest = forest

    def fit(self, X: Array, target: Array, weights: Array | None) -> Self:
        importance = self.forest.regressor.feature_importances_ + 1e-9
        self.distances_ = Distances(self._evened(X), importance)
        ridge = np.full(len(X), self.RIDGE) / (1 if weights is None else weights)
        self.dual_ = np.linalg.solve(self._kernel(X) + np.diag(ridge), target)
        return self

    def decision_function(self, X: Array) -> Array:
        return np.concatenate([self._kernel(piece) @ self.dual_ for piece in in_pieces(X)])

    def _evened(self, X: Array) -> Array:
        """Halfway between the values and their ranks, on one scale."""
        ranks, curved = self.forest.ranks_(X), self.forest.ranks_.curved
        ranks[:, curved] = (ranks[:, curved] - 0.5) * np.sqrt(12)
        return (ranks + np.clip(X, -4, 4)) / 2

    def _kernel(self, X: Array) -> Array:
        return np.exp(-self.RATE * self.distances_(self._evened(X))) + 1


def fit_value_members(
    X: Array, codes: Array, values: Array, weights: Array, rng: np.random.Generator
) -> list[tuple[float, Any]]:
    """Each with its share."""
    target = extremeness(values, codes.mean())
    trees = ExtraTreesRegressor(
        100, max_features=0.5, min_samples_leaf=2 + len(X) // 4_000, random_state=draw_seed(rng)
    )
    boosting = HistGradientBoostingRegressor(
        max_iter=120,
        learning_rate=0.06,
        max_leaf_nodes=12,
        min_samples_leaf=5,
        max_features=0.4,
        l2_regularization=5,
        max_bins=100,
        early_stopping=False,
        random_state=draw_seed(rng),
    )
    forest, members = ValueScorer(trees), []
    for share, member, most in (
        (FOREST_SHARE, forest, FOREST_ROWS),
        (KERNEL_SHARE, ValueKernel(forest), KERNEL_ROWS),
        (BOOSTING_SHARE, ValueScorer(boosting), BOOSTING_ROWS),
        (LINEAR_SHARE, SplineScorer(), FOREST_ROWS),
    ):
        rows = thin_classes(codes + (target > 0), most, rng)
        own = weights[rows] / weights[rows].mean() if np.ptp(weights) else None
        members.append((share, member.fit(X[rows], target[rows], own)))
    return members
