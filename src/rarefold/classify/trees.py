"""The blend's members that are made of trees and learn from the class labels."""

from typing import Any, Self

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

from rarefold._core.numerics import Array
from rarefold.classify.boosting import Boosting
from rarefold.classify.linear import Ranks
from rarefold.classify.member import Member, SortedColumns, none_if_equal
from rarefold.classify.scores import log_odds
from rarefold.classify.tree_arrays import Forest
from rarefold.mixture.subspace import principal_axes

# A leaf needs one more row for each so many training rows, which bounds the size of a tree.
ROWS_FOR_EACH_LEAF_ROW = 4_000
# From this many rare rows, the deep booster joins, and the shallow one gets finer steps and bins.
PLENTY_OF_RARE_ROWS = 1_000
# The cost of a split is bins × columns, so a wide table gets fewer bins.
MOST_BINS_IN_ALL = 16_000


def fewest_leaf_rows(n_rows: int) -> int:
    """Return `min_samples_leaf` for a forest that is fitted on `n_rows` rows."""
    return 2 + n_rows // ROWS_FOR_EACH_LEAF_ROW


class ExtraTreesScorer(Member):
    """The log-odds of extra trees, which see the columns and their leading principal components.

    With `ranks`, the trees see each column's ranks, so that their random splits fall among the rows
    of a skewed column. `importance_` tells the other members which columns matter.
    """

    # Components let a tree split across correlated columns. Later ones are mostly noise.
    COMPONENTS = 10
    # No vote among a few hundred trees is not certainty, so it counts as this fraction of them.
    VOTE_FLOOR = 0.02

    def __init__(self, n_estimators: int, random_state: int, ranks: Ranks | None = None) -> None:
        self.n_estimators = n_estimators
        self.random_state = random_state
        self.ranks = ranks

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.centre_ = X.mean(axis=0)
        self.axes_ = np.ascontiguousarray(principal_axes(X - self.centre_)[1][: self.COMPONENTS].T)
        width = X.shape[1] + self.axes_.shape[1]
        forest = ExtraTreesClassifier(
            self.n_estimators,
            criterion="entropy",
            # Random splits need many columns to choose from. The square root bounds the cost.
            max_features=max(1, round(min(0.4 * width, 3 * width**0.5))),
            min_samples_leaf=fewest_leaf_rows(len(X)),
            random_state=self.random_state,
        )
        self.forest_ = Forest(forest.fit(self._with_components(SortedColumns(X)), y, weights))
        return self

    @property
    def importance_(self) -> Array:
        """How much the trees rely on each column. It is never zero, since others divide by it."""
        return self.forest_.feature_importances_[: len(self.centre_)] + 1e-12

    def score(self, columns: SortedColumns) -> Array:
        return log_odds(self.forest_.mean(self._with_components(columns)), self.VOTE_FLOOR)

    def _with_components(self, columns: SortedColumns) -> Array:
        """Return the columns, or their ranks, followed by the leading principal components."""
        plain = columns.X if self.ranks is None else self.ranks.of(columns)
        components = (columns.X - self.centre_) @ self.axes_
        return np.hstack([plain, components], dtype=np.float32)


class ForestScorer(Member):
    """A random forest's log-odds. Its exact splits find small regions of one class."""

    def __init__(self, n_estimators: int, random_state: int) -> None:
        self.n_estimators = n_estimators
        self.random_state = random_state

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        forest = RandomForestClassifier(
            self.n_estimators,
            criterion="entropy",
            # Exact splits cost more than random ones, so a tree sees fewer columns and rows.
            max_features=max(1, round(min(X.shape[1] / 2, 1.5 * X.shape[1] ** 0.5))),
            max_samples=0.7,
            min_samples_leaf=fewest_leaf_rows(len(X)),
            random_state=self.random_state,
        )
        self.forest_ = Forest(forest.fit(X, y, none_if_equal(weights)))
        # A class with no votes counts as having a fifth of the rarest class's rate.
        self.floor_ = 0.2 * np.bincount(y).min() / len(y)
        return self

    def score(self, columns: SortedColumns) -> Array:
        return log_odds(self.forest_.mean(columns.X), self.floor_)


class BoostedScorer(Member):
    """The log-odds of gradient boosting. `booster` is an unfitted `Boosting`."""

    def __init__(self, booster: Boosting) -> None:
        self.booster = booster

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.booster.fit(X, y, none_if_equal(weights))
        return self

    def score(self, columns: SortedColumns) -> Array:
        return self.booster.log_odds(columns)


def deep_booster(n_columns: int, rare_rows: float, rounds: int, seed: int) -> Boosting:
    """Return an unfitted booster of deeper trees, for columns that interact."""
    return Boosting(
        max_iter=rounds,
        learning_rate=0.1,
        max_leaf_nodes=16,
        max_features=0.3,
        min_samples_leaf=10,
        l2_regularization=5,
        **_shared_settings(n_columns, rare_rows, seed),
    )


def shallow_booster(n_columns: int, rare_rows: float, rounds: int, seed: int) -> Boosting:
    """Return an unfitted booster of small trees, for weak, noisy effects.

    With plenty of `rare_rows` (real rows in a rare class) it gets two thirds of `rounds`. With
    fewer, half as many steps of twice the size are as good. It also gets fewer histogram bins
    then, and for a wide table.
    """
    steps = 2 if rare_rows >= PLENTY_OF_RARE_ROWS else 1
    return Boosting(
        max_iter=max(1, steps * rounds // 3),
        learning_rate=0.1 / steps,
        max_leaf_nodes=7,
        max_features=0.6,
        min_samples_leaf=3,
        l2_regularization=1,
        **_shared_settings(n_columns, rare_rows, seed),
    )


def weighted_booster(n_columns: int, rare_rows: float, rounds: int, seed: int) -> Boosting:
    """Return the shallow booster for weights that add up to a large table's rows.

    At the true rate of rare rows a leaf has little curvature, so it needs a strong penalty.
    """
    return shallow_booster(n_columns, rare_rows, rounds, seed).set_params(
        max_iter=8 * rounds // 3,
        learning_rate=0.1,
        max_features=0.3,
        min_samples_leaf=20,
        l2_regularization=50,
    )


def _shared_settings(n_columns: int, rare_rows: float, seed: int) -> dict[str, Any]:
    """Return the arguments that the deep and the shallow booster have in common."""
    finest = 255 if rare_rows >= PLENTY_OF_RARE_ROWS else 64
    return {
        "max_bins": int(np.clip(MOST_BINS_IN_ALL // n_columns, 32, finest)),
        # Early stopping would take rare rows away from the fit.
        "early_stopping": False,
        "random_state": seed,
    }
