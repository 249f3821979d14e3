"""The default regressor: six models of the value, and two measures of its spread."""

from typing import Any, Self

import numpy as np
from scipy.linalg import cho_factor
from scipy.linalg.lapack import dpotri
from scipy.optimize import minimize
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingRegressor
from sklearn.linear_model import RidgeCV
from sklearn.utils.validation import has_fit_parameter

from rarefold._core.disclosure import pooled_knots
from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, at_most, draw_seed, evenly, generator, spread
from rarefold.classify.boosting import threads_for
from rarefold.classify.kernel_ridge import LaplacianRidge, distance_unit
from rarefold.classify.linear import LINEAR_LIMIT, Ranks, SplineScorer
from rarefold.classify.member import Member, SortedColumns, none_if_equal, ones_if_none
from rarefold.classify.scores import MOST_COPIES
from rarefold.classify.tree_arrays import Forest, checked_copy
from rarefold.regress.scale import Scale, Support

# Kernel ridge regression on a Laplacian kernel, with fixed or learned length scales.


class KernelRegressor(LaplacianRidge):
    """Kernel ridge regression with a slight penalty, for targets with little noise."""

    # The kernel is exp(-RATE × distance), and distances between typical rows are about 1.
    RATE = 0.3
    RIDGE = 0.03

    def fit(
        self, X: Array, y: Array, weights: Array | None = None, importance: Array | None = None
    ) -> Self:
        weights = ones_if_none(weights, len(X))
        # The root keeps the columns that trees overlook, since those are what this member adds.
        relevance = np.sqrt(ones_if_none(importance, X.shape[1]))
        relevance, self.rate_, ridge = self._settings(X, y, weights, relevance)
        self._solve(X, y, weights, relevance, ridge)
        return self

    def _settings(
        self, X: Array, y: Array, weights: Array, relevance: Array
    ) -> tuple[Array, float, float]:
        """Return the columns' weights in a distance, the kernel's rate and the ridge."""
        return relevance, self.RATE, self.RIDGE


class GaussianProcess(KernelRegressor):
    """The same, with the noise and a length scale for each column learned from the rows.

    They maximise the marginal likelihood, under a log-normal prior around their starting values.
    """

    # Each step inverts a matrix of this many rows. The first steps bring nearly all of the gain.
    TUNING_ROWS = 400
    STEPS = 12
    START_RATE = 0.2
    START_NOISE = 0.05
    # The prior's precisions. Columns are many and may be overfitted; the variances are only two.
    LENGTH_PRECISION = 1.0
    VARIANCE_PRECISION = 0.2
    # These keep the matrix well conditioned for a target with no noise.
    MIN_NOISE = 1e-4
    LOG_BOUNDS = (-12.0, 6.0)

    def _settings(
        self, X: Array, y: Array, weights: Array, relevance: Array
    ) -> tuple[Array, float, float]:
        sample = evenly(len(X), self.TUNING_ROWS)
        rates = self.START_RATE * distance_unit(X, relevance)
        start = np.log([*rates, 1, self.START_NOISE]).clip(*self.LOG_BOUNDS)
        precisions = np.r_[[self.LENGTH_PRECISION] * len(rates), [self.VARIANCE_PRECISION] * 2]

        def penalised(logs: Array) -> tuple[float, Array]:
            loss, gradient = self.negative_log_likelihood(
                logs, X[sample], y[sample], weights[sample]
            )
            pull = precisions * (logs - start)
            return loss + pull @ (logs - start) / 2, gradient + pull

        best = minimize(
            penalised,
            start,
            jac=True,
            bounds=[self.LOG_BOUNDS] * len(start),
            options={"maxfun": self.STEPS, "maxiter": self.STEPS},
        ).x
        relevance = np.exp(2 * best[:-2])
        signal, noise = np.exp(best[-2:]).tolist()
        rate = float(np.sqrt(relevance @ X.var(axis=0)))
        return relevance, rate, (noise + self.MIN_NOISE) / signal

    @classmethod
    def negative_log_likelihood(
        cls, logs: Array, X: Array, y: Array, weights: Array
    ) -> tuple[float, Array]:
        """Return the negative log marginal likelihood, up to a constant, and its gradient.

        `logs` has the logs of each column's inverse length scale, then of the signal's variance,
        and last of the noise's.
        """
        signal, noise = np.exp(logs[-2:])
        scaled = X * np.exp(logs[:-2])
        squares = np.square(scaled).sum(axis=1)
        distances = np.sqrt(np.maximum(squares + squares[:, None] - 2 * scaled @ scaled.T, 1e-8))
        kernel = signal * np.exp(-distances)
        factor, _ = cho_factor(kernel + 1 + np.diag((noise + cls.MIN_NOISE) / weights), lower=True)
        inverse = np.tril(dpotri(factor, lower=True)[0])
        inverse += np.tril(inverse, -1).T
        dual = inverse @ y
        # Twice the derivative of the loss by each entry of the covariance.
        by_entry = inverse - np.outer(dual, dual)
        by_kernel = by_entry * kernel
        by_pair = by_kernel / distances
        by_column = (scaled * (by_pair @ scaled)).sum(axis=0) - by_pair.sum(axis=1) @ scaled**2
        by_variance = by_kernel.sum() / 2, noise * (by_entry.diagonal() / weights).sum() / 2
        return y @ dual / 2 + np.log(factor.diagonal()).sum(), np.r_[by_column, by_variance]


# The default regressor: six models of the value, and two measures of its spread.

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
        low, high = pooled_knots(np.sort(X, axis=0), 2)[[0, -1]]
        self.low_ = 2 * low - high
        self.high_ = 2 * high - low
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

        Those are the standard deviation among the forest's trees, and the size of its errors.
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
        # A leaf's own variance is left out, since with its mean it would give its two rows' values.
        means = self.forest_.trees.leaf_values
        self.forest_.trees.leaf_values = np.hstack([means, means**2])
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


# Turning the output of any regressor into the scores that a distribution is calibrated on.


def as_row_counts(weights: Array | None, n_rows: int) -> Array:
    """Return the number of rows that each row counts as.

    Small whole weights are copies. Large ones, such as exposures, are scaled down, since the rows
    would otherwise seem to be far more evidence than they are.
    """
    weights = ones_if_none(weights, n_rows)
    return weights / weights.mean() if weights.mean() > MOST_COPIES else weights


class ValueScorer(BaseEstimator):
    """A wrapper that fits a regressor to the values, and another to any large point mass.

    The first then leaves out the rows at that mass, and the second learns 1 for them and 0 for the
    others. The blend learns the values on `scale`, and any other regressor in their own unit.
    """

    # The head weighs the members, so cross-validation does not.
    has_members = False

    def __init__(self, estimator: Any, scale: Scale, support: Support) -> None:
        self.estimator = estimator
        self.scale = scale
        self.support = support

    def fit(self, X: Array, values: Array, weights: Array | None = None) -> Self:
        """Fit on a numeric matrix and the target's values."""
        rows = self.support.regressed(values)
        row_weights = None if weights is None else weights[rows]
        self.estimator_ = self._fitted(X[rows], values[rows], row_weights, self.scale)
        self.mass_estimator_ = None
        if self.support.is_separate:
            at_mass = self.support.at_mass(values).astype(np.float64)
            self.mass_estimator_ = self._fitted(X, at_mass, weights, Scale())
        return self

    def decision_function(self, X: Array) -> Array:
        """Return a record for each row, whose fields each have a column for each model.

        `locations` are the predictions on the scale, `spreads` are measures of their uncertainty,
        and `chances` are the predictions of the point mass. The last two may have no columns.
        """
        locations, spreads = self._scores(self.estimator_, X, self.scale)
        fields = {"locations": locations, "spreads": spreads, "chances": np.empty((len(X), 0))}
        if self.mass_estimator_ is not None:
            fields["chances"] = self._scores(self.mass_estimator_, X, Scale())[0]
        scores = np.empty(len(X), [(name, "f8", part.shape[1:]) for name, part in fields.items()])
        for name, part in fields.items():
            scores[name] = part
        return scores

    def _fitted(self, X: Array, values: Array, weights: Array | None, scale: Scale) -> Any:
        estimator, values = clone(self.estimator), scale.tamed(values)
        if isinstance(estimator, ValueBlend):
            return estimator.fit(X, values, as_row_counts(weights, len(X)), scale)
        if weights is None:
            return estimator.fit(X, values)
        if not has_fit_parameter(estimator, "sample_weight"):
            raise RarefoldError(
                f"{type(estimator).__name__} takes no sample_weight. Leave out the weights or the "
                "exposure, or choose another regressor."
            )
        return estimator.fit(X, values, sample_weight=weights)

    @staticmethod
    def _scores(estimator: Any, X: Array, scale: Scale) -> tuple[Array, Array]:
        if isinstance(estimator, ValueBlend):
            return estimator.scores(X)
        predictions = np.asarray(estimator.predict(X), np.float64).reshape(len(X), 1)
        if not np.isfinite(predictions).all():
            raise RarefoldError(f"{type(estimator).__name__} predicted NaN or infinity.")
        return scale.of_predictions(predictions), np.empty((len(X), 0))
