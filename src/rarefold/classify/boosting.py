"""Gradient boosting that is as quick with class weights as without."""

from typing import Any, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import check_array, check_X_y
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.numerics import Array, evenly, thread_pools
from rarefold.classify.quick_trees import MOST_LEAVES, LeafMasks, derived
from rarefold.classify.sorted_columns import SortedColumns
from rarefold.classify.weights import as_copies

SURVEY_ROWS = 50_000
THREADED_FROM_ROWS = 50_000


def threads_for(X: Array) -> Any:
    """On few rows threads gain little, and on a busy machine they wait ten times as long."""
    return thread_pools().limit(
        limits=1 if len(X) < THREADED_FROM_ROWS else None, user_api="openmp"
    )


class Boosting(HistGradientBoostingClassifier):
    """scikit-learn's histogram boosting, on columns that are binned beforehand.

    Its own search for weighted bins sorts a column once for each bin, which on a wide table
    takes ten times as long as the boosting.

    Parameters
    ----------
    loss, learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization
        As in `HistGradientBoostingClassifier`.
    max_features, max_bins, categorical_features, monotonic_cst, interaction_cst, warm_start
        The same.
    early_stopping, scoring, validation_fraction, n_iter_no_change, tol, verbose, random_state
        The same.
    class_weight : "balanced" or dict, optional
        The same.

    Attributes
    ----------
    edges_ : ndarray
        The edges of each column's bins.

    See Also
    --------
    BlendClassifier : Has two of these among its members.

    References
    ----------
    .. [1] scikit-learn's user guide, "Histogram-Based Gradient Boosting".

    Examples
    --------
    >>> X, y = np.arange(60.0)[:, None], np.arange(60) >= 40
    >>> Boosting(min_samples_leaf=5).fit(X, y).predict([[5], [55]]).tolist()
    [False, True]
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._validate_params()
        X, y = check_X_y(X, y, dtype=np.float64, estimator=self)
        self.n_features_in_ = X.shape[1]
        check_classification_targets(y)
        if sample_weight is not None:
            order, sample_weight = as_copies(X, y, sample_weight)
            X, y = X[order], y[order]
        each = [np.flatnonzero(y == label) for label in np.unique(y)]
        # Every class has its say, so that the bins are fine where the rare rows are.
        size = min(len(X), SURVEY_ROWS)
        own = [np.resize(rows[evenly(len(rows), size)], size // len(each)) for rows in each]
        survey = np.sort(X[np.concatenate([evenly(len(X), size), *own])], axis=0)
        self.edges_ = np.full((X.shape[1], self.max_bins - 1), np.inf)
        for edges, column in zip(self.edges_, survey.T, strict=True):
            values = np.unique(column)
            below = np.arange(len(values) - 1)
            if len(values) > self.max_bins:
                cuts = np.searchsorted(values, column[evenly(len(column), self.max_bins + 1)[1:-1]])
                below = np.unique(np.minimum(cuts, len(values) - 2))
            edges[: len(below)] = (values[below] + values[below + 1]) / 2
        with threads_for(X):
            return super().fit(self._binned(X), y, sample_weight=sample_weight)

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self, "edges_")
        X = check_array(X, dtype=np.float64)
        validate_data(self, X, reset=False, skip_check_array=True)
        return X

    def _binned(self, X: Any) -> Array:
        return SortedColumns(self._checked(X)).bins(np.arange(len(self.edges_)), self.edges_)

    def decision_function(self, X: Any) -> Array:
        return self.scores(SortedColumns(self._checked(X)))

    def scores(self, columns: SortedColumns) -> Array:
        """`decision_function` for a matrix that is known to be sound."""
        by_class = derived(self, self.edges_, self._leaf_masks)
        if by_class is None:
            with threads_for(bins := self._binned(columns.X)):
                return super().decision_function(bins)
        totals = [
            masks.total(columns.bins(masks.columns, self.edges_[masks.columns]))
            for masks in by_class
        ]
        scores = np.column_stack(totals) + self._baseline_prediction
        return scores[:, 0] if len(totals) == 1 else scores

    def _leaf_masks(self) -> list[LeafMasks] | None:
        by_class = [[tree.nodes for tree in trees] for trees in zip(*self._predictors, strict=True)]
        is_small = all(len(nodes) < 2 * MOST_LEAVES for trees in by_class for nodes in trees)
        if not is_small or self.is_categorical_ is not None:
            return None
        return [LeafMasks(trees, self.max_bins) for trees in by_class]

    def predict_proba(self, X: Any) -> Array:
        with threads_for(bins := self._binned(X)):
            return super().predict_proba(bins)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags
