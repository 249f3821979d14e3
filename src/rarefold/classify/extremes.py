"""The blend's members for a numeric target, which learn from the values and not only the labels."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor

from rarefold.classify.boosting import threads_for
from rarefold.classify.linear import Ranks, SplineScorer
from rarefold.numerics import Array, at_most, draw_seed

FOREST_ROWS, BOOSTING_ROWS = 12_000, 200_000
# Beside a share of 1 for all the members that learn from the labels.
FOREST_SHARE, BOOSTING_SHARE, LINEAR_SHARE = 0.7, 0.5, 0.3


class ValueScorer(BaseEstimator):
    """A regressor's prediction from the columns' ranks, as a score."""

    def __init__(self, regressor: Any) -> None:
        self.regressor = regressor

    def fit(self, X: Array, target: Array, weights: Array | None) -> "ValueScorer":
        self.ranks_ = Ranks(X)
        with threads_for(X):
            self.regressor.fit(self.ranks_(X), target, weights)
        return self

    def decision_function(self, X: Array) -> Array:
        with threads_for(X):
            return self.regressor.predict(self.ranks_(X))


def fit_value_members(
    X: Array, target: Array, weights: Array, rng: np.random.Generator
) -> list[tuple[float, Any]]:
    forest = ExtraTreesRegressor(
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
    members = []
    for share, member, most in (
        (FOREST_SHARE, ValueScorer(forest), FOREST_ROWS),
        (BOOSTING_SHARE, ValueScorer(boosting), BOOSTING_ROWS),
        (LINEAR_SHARE, SplineScorer(), FOREST_ROWS),
    ):
        rows = at_most(np.arange(len(X)), most, rng)
        own = None if np.ptp(weights) == 0 else weights[rows]
        members.append((share, member.fit(X[rows], target[rows], own)))
    return members
