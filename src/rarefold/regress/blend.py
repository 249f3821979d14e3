"""The default regressor: six models of the value, and two measures of its spread."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV

from rarefold._core.numerics import Array, at_most, draw_seed, generator, spread
from rarefold.classify.boosted_trees import checked_copy
from rarefold.classify.boosting import threads_for
from rarefold.classify.forests import Forest
from rarefold.classify.linear import LINEAR_LIMIT, Ranks, SplineScorer
from rarefold.classify.member import Member, none_if_equal
from rarefold.classify.sorted_columns import SortedColumns
from rarefold.classify.tree_arrays import NO_CHILD
from rarefold.regress.kernels import GaussianProcess, KernelRegressor
from rarefold.regress.scale import Scale

# The members' weights before stacking, in the order of `ValueBlend.scores`. The linear member
# gets weight only where the held-out rows ask for it.
DEFAULT_WEIGHTS = np.array([0.25, 0.25, 0.2, 0.2, 0.1, 0.0])
# These bound the time of a fit and the size of the file. Only the boosting sees every row.
KERNEL_ROWS = 2_000
FOREST_ROWS = 20_000
MAX_LEAVES = 2_000
# Of a wide table, the boosting, the kernels and the splines get the columns that the forest used
# most, and each split of a forest tries at most so many.
MAX_COLUMNS = 128
MAX_TRIED_COLUMNS = 48
# Two rows in a leaf let each be predicted from the other. A spread needs more rows than a mean.
VALUE_LEAF_ROWS = 2
SPREAD_LEAF_ROWS = 10
SPREAD_TREES = 30
# From this many rows the boosting gets larger trees, since the kernels see only a part of them.
LARGE_ROWS = 5_000
# A lone giant is trimmed to this multiple of the next value, or it would rule the squared errors.
MEMBER_REACH = 2
RIDGES = np.logspace(-4, 5, 10)


class LinearRegressor(Member):
    """Ridge regression, with the penalty that has the least leave-one-out error.

    It alone follows a trend beyond the training range, for at most the width of that range.
    """

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        self.low_ = X.min(axis=0) - np.ptp(X, axis=0)
        self.high_ = X.max(axis=0) + np.ptp(X, axis=0)
        unit = spread(X)
        ridge = RidgeCV(RIDGES).fit(X / unit, y, weights)
        self.slopes_ = ridge.coef_ / unit
        self.intercept_ = float(ridge.intercept_)
        return self

    def score(self, columns: SortedColumns) -> Array:
        return np.clip(columns.X, self.low_, self.high_) @ self.slopes_ + self.intercept_


class ValueBlend(BaseEstimator):
    """Extra trees, boosting, two kernel ridges, a spline ridge and a linear ridge, unweighted.

    Their weights are left to `ValueCalibration`, which fits them on held-out rows.

    Parameters
    ----------
    n_estimators : int, default=60
        The number of extra trees.
    boosting_rounds : int, default=150
        The number of boosted trees. A large table gets twice as many.
    random_state : int, optional
        Makes the result repeatable.
    """

    def __init__(
        self, n_estimators: int = 60, boosting_rounds: int = 150, random_state: Any = None
    ) -> None:
        self.n_estimators = n_estimators
        self.boosting_rounds = boosting_rounds
        self.random_state = random_state

    def fit(self, X: Array, values: Array, weights: Array, scale: Scale) -> Self:
        """Fit the members. All but the linear one learn the values on this scale."""
        rng = generator(self.random_state)
        self.scale_ = scale
        self.ranks_ = Ranks(X)
        self.centre_ = X.mean(axis=0)
        self.unit_ = spread(X)
        evened = self._less_skewed(X)
        values = scale.trimmed(values, MEMBER_REACH)
        y = scale(values)
        many = at_most(np.arange(len(X)), FOREST_ROWS, rng)
        self._fit_forests(evened[many], y[many], weights[many], rng)
        self.linear_ = LinearRegressor().fit(X[many], values[many], weights[many])

        importance = self.forest_.feature_importances_ + 1e-6
        self.columns_ = np.sort(np.argsort(-importance, kind="stable")[:MAX_COLUMNS])
        evened = evened[:, self.columns_]
        self.boosting_ = self._boosted(evened, y, weights, draw_seed(rng))
        few = at_most(np.arange(len(X)), KERNEL_ROWS, rng)
        self.kernels_ = [
            kind().fit(evened[few], y[few], weights[few], importance[self.columns_])
            for kind in (KernelRegressor, GaussianProcess)
        ]
        self.splines_ = SplineScorer().fit(X[many][:, self.columns_], y[many], weights[many])
        return self

    def scores(self, X: Array) -> tuple[Array, Array]:
        """Return each member's prediction on the scale, and two measures of each row's spread.

        Those are the standard deviation within the forest's leaves, and the size of its errors.
        """
        evened = self._less_skewed(X)
        mean, mean_square = self.forest_.mean(evened).T
        chosen = SortedColumns(evened[:, self.columns_])
        locations = [
            mean,
            self.boosting_.predict(chosen.X),
            *(kernel.score(chosen) for kernel in self.kernels_),
            self.splines_.decision_function(X[:, self.columns_]),
            self.scale_.of_predictions(self.linear_.decision_function(X)),
        ]
        spreads = [np.sqrt(np.maximum(mean_square - mean**2, 0)), self.errors_.mean(evened)[:, 0]]
        return np.column_stack(locations), np.column_stack(spreads)

    def _less_skewed(self, X: Array) -> Array:
        """Return the mean of each clipped standard score and its standardised rank.

        Columns with two values are left as they are.
        """
        curved = self.ranks_.curved
        evened = self.ranks_(X)
        standard = (X[:, curved] - self.centre_[curved]) / self.unit_[curved]
        # A uniform rank has the variance 1/12.
        ranks = (evened[:, curved] - 0.5) * np.sqrt(12)
        evened[:, curved] = (ranks + np.clip(standard, -LINEAR_LIMIT, LINEAR_LIMIT)) / 2
        return np.ascontiguousarray(evened)

    def _fit_forests(self, X: Array, y: Array, weights: Array, rng: np.random.Generator) -> None:
        """Fit a forest on the values, and one on the size of its leave-one-out errors."""

        def fitted(target: Array, n_trees: int, leaf_rows: int) -> ExtraTreesRegressor:
            return ExtraTreesRegressor(
                n_trees,
                min_samples_leaf=max(leaf_rows, len(X) * leaf_rows // (2 * MAX_LEAVES)),
                max_features=min((X.shape[1] + 1) * 3 // 5 or 1, MAX_TRIED_COLUMNS),
                random_state=draw_seed(rng),
            ).fit(X, target, none_if_equal(weights))

        forest = fitted(y, self.n_estimators, VALUE_LEAF_ROWS)
        self.forest_ = Forest(forest)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        variances = np.concatenate(
            [tree.impurity[tree.children_left == NO_CHILD] for tree in trees]
        )
        means = self.forest_.trees.leaf_values[:, 0]
        self.forest_.trees.leaf_values = np.column_stack([means, variances + means**2])
        errors = np.zeros(len(y))
        for tree, leaves in zip(trees, forest.apply(X).T, strict=True):
            total = tree.weighted_n_node_samples[leaves]
            errors += (y - tree.value[leaves, 0, 0]) * total / np.maximum(total - weights, 1e-9)
        self.errors_ = Forest(fitted(np.abs(errors) / len(trees), SPREAD_TREES, SPREAD_LEAF_ROWS))

    def _boosted(self, X: Array, y: Array, weights: Array, seed: int) -> Any:
        """Return boosted trees as plain arrays. Small, slow and varied trees suit few rows."""
        is_large = len(X) >= LARGE_ROWS
        booster = HistGradientBoostingRegressor(
            max_iter=self.boosting_rounds * (2 if is_large else 1),
            learning_rate=0.07,
            max_leaf_nodes=31 if is_large else 12,
            min_samples_leaf=20 if is_large else 5,
            l2_regularization=3.0,
            max_features=0.3,
            max_bins=255 if is_large else 127,
            early_stopping=False,
            random_state=seed,
        )
        with threads_for(X):
            return checked_copy(booster.fit(X, y, none_if_equal(weights)), X)
