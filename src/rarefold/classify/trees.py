"""The blend's members that are made of trees and need more than a few rare rows."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier

from rarefold._core.numerics import Array, draw_seed
from rarefold.classify.boosting import Boosting
from rarefold.classify.quick_trees import forest_probabilities
from rarefold.classify.scores import log_odds

# From this many rare rows, the deep member gets all its rounds and finer bins.
PLENTY_OF_RARE_ROWS = 1_000
# On a wide table, the cost of a split is bins × columns.
MOST_BINS_IN_ALL = 16_000


class ForestScorer(BaseEstimator):
    """A random forest's log-odds. Its exact cuts find the small pure corners that others blur."""

    def __init__(self, n_estimators: int, random_state: int) -> None:
        self.n_estimators = n_estimators
        self.random_state = random_state

    def fit(self, X: Array, codes: Array, weights: Array) -> Self:
        self.forest_ = RandomForestClassifier(
            self.n_estimators,
            criterion="entropy",
            max_features=max(1, round(min(X.shape[1] / 2, 1.5 * X.shape[1] ** 0.5))),
            min_samples_leaf=2 + len(X) // 4_000,
            max_samples=0.7,
            random_state=self.random_state,
        ).fit(X, codes, weights if np.ptp(weights) else None)
        # A vote of none counts as a fifth of the rarest class's rate.
        self.floor_ = 0.2 * np.bincount(codes).min() / len(codes)
        return self

    def decision_function(self, X: Array) -> Array:
        return log_odds(forest_probabilities(self.forest_, X), self.floor_)


def boosted_members(
    shape: tuple[int, ...], rare: float, rounds: int, rng: np.random.Generator
) -> list[Boosting]:
    """A deep one for columns that interact, and a shallow one for faint effects in noise."""
    is_plenty, fewer_rounds = rare >= PLENTY_OF_RARE_ROWS, max(1, 2 * rounds // 3)
    shared = {
        "max_bins": int(np.clip(MOST_BINS_IN_ALL // shape[1], 32, 255 if is_plenty else 64)),
        "early_stopping": False,
    }
    deep = Boosting(
        max_iter=rounds if is_plenty else max(1, rounds // 2),
        learning_rate=0.1,
        max_leaf_nodes=16,
        max_features=0.3,
        min_samples_leaf=10,
        l2_regularization=5,
        random_state=draw_seed(rng),
        **shared,
    )
    shallow = Boosting(
        max_iter=fewer_rounds,
        learning_rate=0.05,
        max_leaf_nodes=7,
        max_features=0.6,
        min_samples_leaf=3,
        l2_regularization=1,
        random_state=draw_seed(rng),
        **shared,
    )
    return [deep, shallow]
