"""An additive classifier: a logistic regression on one piecewise-linear curve for each column."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array, generator, subsample_classes
from rarefold._core.parallel import quietly
from rarefold._core.solvers import logistic
from rarefold.classify.members import scored_classes
from rarefold.classify.scores import best_class_indices, class_weights, weights_as_repeats

# A curve may bend at these quantiles, and is flat beyond the outer two.
KNOT_QUANTILES = np.array([0.005, 0.03, 0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.995])
# A knot's normal score is limited to this rank, so that a lone extreme value cannot rule a trend.
OUTERMOST_RANK = 0.0005
# The prior's standard deviations, in log-odds: of a trend over one standard deviation of a column,
# of a curve's wandering over the same distance, of a 0/1 column, and of a score that is given. They
# were chosen on public tables, where the mean ROC AUC is nearly flat around them.
TREND_PRIOR = 0.18
BEND_PRIOR = 0.4
FLAG_PRIOR = 0.6
SCORE_PRIOR = 1.0
# With more columns than this, each gets a narrower prior, so that their sum's stays the same.
MANY_COLUMNS = 50
# Each refit sets a column's prior variance to the size of its last effect, which approaches a group
# lasso: strong curves bend freely, and weak ones flatten. The floor keeps weak ones from vanishing.
REFITS = 3
VARIANCE_FLOOR = 0.05
# The basis of a fit has at most this many cells, unless that would leave too few rows.
FIT_CELLS = 20_000_000
MIN_FIT_ROWS = 2_000
MAX_ITERATIONS = 200


class _Shapes(NamedTuple):
    """One column's basis: its knots, and each basis function's heights at them as a column."""

    knots: Array
    heights: Array

    def at(self, values: Array) -> Array:
        return np.column_stack([np.interp(values, self.knots, shape) for shape in self.heights.T])


class AdditiveClassifier(ClassifierMixin, BaseEstimator):
    """Add up one curve for each column, to give the log-odds.

    A curve is straight between at most nine knots, and flat beyond them. Its prior is a trend, in
    the column's values and in their normal scores, plus a random walk. A column of two values gets
    a straight line. With more than two classes, each is fitted against the rest.

    Parameters
    ----------
    flexibility : float, default=1.0
        Multiplies the prior's standard deviations. A lower value gives flatter curves.
    class_weight : "balanced", dict or float, optional
        The weights are scaled so that the largest is 1, and never stand for more evidence.
    rare_rows : float, optional
        The number of real rare rows, if some are synthetic. The rows then weigh less to match.
    random_state : int, optional
        The seed of the subsample that a large table is fitted on.

    Attributes
    ----------
    intercept_ : ndarray of shape (n_scores,)
        There is one score for two classes, and otherwise one for each class.
    slopes_ : ndarray of shape (n_scores, n_features)
        The slopes of the columns that have a straight line, and 0 for the others.
    curved_ : ndarray
        The positions of the columns that have a curve.
    knots_, heights_ : ndarray of shape (n_curves, 9) and (n_scores, n_curves, 9)
        Each curve's points. One with fewer knots repeats its last.

    See Also
    --------
    RareClassifier.equation : The fitted curves as a table, in the columns' own units.

    References
    ----------
    .. [1] Rarefold's manual, "A study": an equation.

    Examples
    --------
    >>> X = np.arange(300.0)[:, None]
    >>> model = AdditiveClassifier().fit(X, (X[:, 0] < 60) | (X[:, 0] > 240))
    >>> model.predict([[20], [150], [280]]).tolist()
    [True, False, True]
    """

    def __init__(
        self,
        flexibility: float = 1.0,
        *,
        class_weight: Any = None,
        rare_rows: float | None = None,
        random_state: Any = None,
    ) -> None:
        self.flexibility = flexibility
        self.class_weight = class_weight
        self.rare_rows = rare_rows
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, given_scores: Any = None) -> Self:
        """Fit the curves. The columns at the positions in `given_scores` get a straight line."""
        require_number("flexibility", self.flexibility, above=True)
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        positions, weights = weights_as_repeats(X, y, sample_weight)
        self.classes_, codes = np.unique(y[positions], return_inverse=True)
        if len(self.classes_) < 2:
            raise RarefoldError("A classifier needs rows of more than one class.")
        kept, frequencies, weights = self._subsample(codes, weights)
        X = X[positions[kept]]
        codes = codes[kept]
        scale = self.flexibility * min(1, np.sqrt(MANY_COLUMNS / X.shape[1]))
        shapes = {
            column: _shapes(values, frequencies, weights, scale, column in (given_scores or ()))
            for column, values in enumerate(X.T)
            if np.ptp(values) > 0
        }
        basis = np.hstack([X[:, :0], *(shapes[column].at(X[:, column]) for column in shapes)])
        sizes = [column_shapes.heights.shape[1] for column_shapes in shapes.values()]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        fits = [_fit_one(basis, owners, codes == code, weights) for code in scored_classes(codes)]
        self.intercept_ = np.array([intercept for _, intercept in fits])
        coefficients = np.array([slopes for slopes, _ in fits])
        self._store_curves(shapes, np.split(coefficients, np.cumsum(sizes, dtype=int), axis=1))
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second of two classes, or of each of several."""
        check_is_fitted(self)
        X = validate_data(self, X, dtype=np.float64, reset=False)
        scores = X @ self.slopes_.T + self.intercept_
        for score, curves in zip(scores.T, self.heights_, strict=True):
            for column, knots, heights in zip(self.curved_, self.knots_, curves, strict=True):
                score += np.interp(X[:, column], knots, heights)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, under the class weights."""
        scores = self.decision_function(X)
        chances = expit(np.column_stack([-scores, scores]) if scores.ndim == 1 else scores)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> Array:
        """Return the class with the highest log-odds."""
        indices = best_class_indices(self.decision_function(X))
        return self.classes_[indices]

    def _subsample(self, codes: Array, weights: Array) -> tuple[Array, Array, Array]:
        """Return the rows to fit on, and their weights without and with those of the classes."""
        by_class = class_weights(self.class_weight, self.classes_, np.bincount(codes, weights))
        by_class = by_class / by_class.max()
        counts = np.bincount(codes)
        if self.rare_rows:
            by_class *= min(1, self.rare_rows / np.median(np.sort(counts)[:-1]))
        most = max(MIN_FIT_ROWS, FIT_CELLS // (self.n_features_in_ * len(KNOT_QUANTILES)))
        kept = subsample_classes(codes, most, generator(self.random_state))
        frequencies = weights[kept] * (counts / np.bincount(codes[kept]))[codes[kept]]
        return kept, frequencies, frequencies * by_class[codes[kept]]

    def _store_curves(self, shapes: dict[int, _Shapes], coefficients: list[Array]) -> None:
        """Sum each column's basis functions into one line or one curve."""
        n_scores = len(self.intercept_)
        self.slopes_ = np.zeros((n_scores, self.n_features_in_))
        self.curved_ = np.array([key for key in shapes if len(shapes[key].knots) > 2], np.intp)
        self.knots_ = np.empty((len(self.curved_), len(KNOT_QUANTILES)))
        self.heights_ = np.empty((n_scores, *self.knots_.shape))
        for (column, (knots, basis)), slopes in zip(shapes.items(), coefficients, strict=False):
            heights = slopes @ basis.T
            if len(knots) == 2:
                self.slopes_[:, column] = np.diff(heights)[:, 0] / np.ptp(knots)
                self.intercept_ += heights[:, 0] - self.slopes_[:, column] * knots[0]
            else:
                curve = self.curved_.searchsorted(column)
                padded = np.arange(len(KNOT_QUANTILES)).clip(max=len(knots) - 1)
                self.knots_[curve] = knots[padded]
                self.heights_[:, curve] = heights[:, padded]


def _shapes(
    values: Array, frequencies: Array, weights: Array, scale: float, is_score: bool
) -> _Shapes:
    """Return a column's basis, scaled so that its coefficients have a standard normal prior."""
    distinct, index = np.unique(values, return_inverse=True)
    mass = np.bincount(index, frequencies) / frequencies.sum()

    def centred(heights: Array) -> Array:
        return heights - mass @ np.interp(distinct, knots, heights)

    def standardised(heights: Array) -> Array:
        heights = centred(heights)
        return heights / np.sqrt(mass @ np.interp(distinct, knots, heights) ** 2)

    if is_score or len(distinct) == 2:
        knots = distinct[[0, -1]]
        line = SCORE_PRIOR * standardised(knots) if is_score else FLAG_PRIOR * centred(np.arange(2))
        return _Shapes(knots, scale * line[:, None])
    # The margin keeps rounding from choosing between two values whose mass ends at a quantile.
    quantiles = KNOT_QUANTILES - 1e-9
    chosen = mass.cumsum().searchsorted(quantiles)
    # A very rare class may lie wholly beyond the outer quantiles, so those follow the weights too.
    weighted = (np.bincount(index, weights) / weights.sum()).cumsum().searchsorted(quantiles)
    chosen[0] = min(chosen[0], weighted[1])
    chosen[-1] = max(chosen[-1], weighted[-2])
    chosen = np.unique(chosen)
    if len(chosen) < 3:  # nearly every row has one value
        chosen = np.unique([0, *chosen, len(distinct) // 2, len(distinct) - 1])
    knots = distinct[chosen]
    normal_scores = ndtri(
        (mass.cumsum() - mass / 2)[chosen].clip(OUTERMOST_RANK, 1 - OUTERMOST_RANK)
    )
    steps = np.tri(len(knots) - 1, len(knots), dtype=int) ^ 1
    trends = [TREND_PRIOR * standardised(heights) for heights in (knots, normal_scores)]
    bends = BEND_PRIOR * np.sqrt(np.diff(normal_scores))[:, None] * [*map(centred, steps)]
    return _Shapes(knots, scale * np.vstack([trends, bends]).T)


def _fit_one(basis: Array, owners: Array, is_class: Array, weights: Array) -> tuple[Array, float]:
    """Return the coefficients and the intercept for one class. `owners` group the basis."""
    if not len(owners):
        return np.empty(0), float(np.log(weights[is_class].sum() / weights[~is_class].sum()))
    spreads = np.ones(len(owners))
    for _ in range(1 + REFITS):
        with quietly():
            # Stopping early only adds to the shrinkage.
            fit = logistic(1.0, max_iter=MAX_ITERATIONS).fit(basis * spreads, is_class, weights)
        coefficients = fit.coef_[0] * spreads
        effects = np.sqrt(np.bincount(owners, coefficients**2))
        spreads = np.sqrt(effects + VARIANCE_FLOOR)[owners]
    return coefficients, float(fit.intercept_[0])
