"""Gradient boosting that is as fast with class weights as without."""

from typing import Any, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, evenly, thread_pools
from rarefold.classify.member import SortedColumns
from rarefold.classify.scores import best_class_indices, weights_as_repeats
from rarefold.classify.tree_arrays import (
    MISSING_CATEGORY,
    MOST_LEAVES,
    LeafMasks,
    checked_copy,
    derived,
)

# The edges of at most 255 bins hardly move with a larger subsample than this.
BINNING_ROWS = 50_000
# On fewer rows, threads gain little, and on a busy machine they can take ten times as long.
THREADED_FROM_ROWS = 50_000


def threads_for(X: Array) -> Any:
    """Return a context manager that limits OpenMP to one thread if `X` has few rows."""
    return thread_pools().limit(
        limits=1 if len(X) < THREADED_FROM_ROWS else None, user_api="openmp"
    )


class Boosting(ClassifierMixin, BaseEstimator):
    """scikit-learn's histogram boosting, on columns that are binned beforehand.

    Its own search for weighted bins sorts a column once for each bin, which on a wide table
    takes ten times as long as the boosting.

    Parameters
    ----------
    loss, learning_rate, max_iter, max_leaf_nodes, max_depth, min_samples_leaf, l2_regularization
        As in `HistGradientBoostingClassifier`.
    max_features, max_bins, categorical_features, monotonic_cst, interaction_cst
        The same.
    early_stopping, scoring, validation_fraction, n_iter_no_change, tol, verbose, random_state
        The same.
    class_weight : "balanced" or dict, optional
        The same.

    Attributes
    ----------
    edges_ : ndarray
        The edges of each column's bins.
    trees_ : BoostedTrees
        The fitted trees, which read bins.
    levels_ : dict
        For the position of each categorical column that the trees split, its values in training.
        Any other value scores as a missing one.
    classes_, n_iter_
        As in `HistGradientBoostingClassifier`.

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

    def __init__(
        self,
        loss: Any = "log_loss",
        *,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        early_stopping: bool | str = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        class_weight: Any = None,
    ) -> None:
        self.loss = loss
        self.learning_rate = learning_rate
        self.max_iter = max_iter
        self.max_leaf_nodes = max_leaf_nodes
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.l2_regularization = l2_regularization
        self.max_features = max_features
        self.max_bins = max_bins
        self.categorical_features = categorical_features
        self.monotonic_cst = monotonic_cst
        self.interaction_cst = interaction_cst
        self.early_stopping = early_stopping
        self.scoring = scoring
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Bin the columns and boost on the bins.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Numbers, with no missing values.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            The rows' weights.

        Returns
        -------
        self
        """
        require_number("max_bins", self.max_bins, 2, 255, whole=True)
        X, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        if sample_weight is not None:
            order, sample_weight = weights_as_repeats(X, y, sample_weight)
            X = X[order]
            y = y[order]
        self.edges_ = _bin_edges(X, y, self.max_bins)
        bins = SortedColumns(X).bins(np.arange(X.shape[1]), self.edges_)
        booster = HistGradientBoostingClassifier(**self.get_params(deep=False))
        with threads_for(X):
            booster.fit(bins, y, sample_weight=sample_weight)
            self.trees_ = checked_copy(booster, bins)
        categorical = set(self.trees_.category_columns.tolist())
        self.levels_ = {column: np.unique(X[:, column]) for column in sorted(categorical)}
        self.classes_: Array = booster.classes_
        self.n_iter_ = booster.n_iter_
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds of the second of two classes, or a logit for each of several."""
        check_is_fitted(self, "trees_")
        return self.log_odds(SortedColumns(validate_data(self, X, dtype=np.float64, reset=False)))

    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability."""
        scores = self.decision_function(X)
        if scores.ndim == 1:
            return np.column_stack([expit(-scores), expit(scores)])
        return softmax(scores, axis=1)

    def predict(self, X: Any) -> Array:
        """Return the most probable class."""
        best = best_class_indices(self.decision_function(X))
        return self.classes_[best]

    def log_odds(self, columns: SortedColumns) -> Array:
        """Return `decision_function` for rows that have already been checked."""
        masks_by_output = derived(self, self.trees_, self._leaf_masks)
        if masks_by_output is None:
            return _flat_if_single(self.trees_.raw_scores(self._bins(columns)))
        totals = [
            masks.total(columns.bins(masks.columns, self.edges_[masks.columns]))
            for masks in masks_by_output
        ]
        return _flat_if_single(np.column_stack(totals) + self.trees_.baseline)

    def _bins(self, columns: SortedColumns) -> Array:
        """Return the bin number of every cell."""
        bins = columns.bins(np.arange(len(self.edges_)), self.edges_)
        for column, levels in self.levels_.items():
            bins[~np.isin(columns.X[:, column], levels), column] = MISSING_CATEGORY
        return bins

    def _leaf_masks(self) -> list[LeafMasks] | None:
        """Return the trees as bit masks, or None if they are large or have categorical splits."""
        by_output = self.trees_.by_output
        are_small = all(trees.sizes.max() < 2 * MOST_LEAVES for trees in by_output)
        if not are_small or len(self.trees_.category_columns):
            return None
        return [LeafMasks(trees, self.edges_.shape[1] + 1) for trees in by_output]


def _bin_edges(X: Array, y: Array, max_bins: int) -> Array:
    """Return each column's bin edges, padded with infinity.

    The edges are quantiles of a subsample. Half of it has the classes in equal numbers, so that
    the bins are narrow where the rare rows are.
    """
    rows_by_class = [np.flatnonzero(y == label) for label in np.unique(y)]
    size = min(len(X), BINNING_ROWS)
    balanced = [
        np.resize(rows[evenly(len(rows), size)], size // len(rows_by_class))
        for rows in rows_by_class
    ]
    sample = np.sort(X[np.concatenate([evenly(len(X), size), *balanced])], axis=0)
    all_edges = np.full((X.shape[1], max_bins - 1), np.inf)
    for edges, column in zip(all_edges, sample.T, strict=True):
        values = np.unique(column)
        below = np.arange(len(values) - 1)
        if len(values) > max_bins:
            quantiles = column[evenly(len(column), max_bins + 1)[1:-1]]
            below = np.unique(np.minimum(np.searchsorted(values, quantiles), len(values) - 2))
        edges[: len(below)] = (values[below] + values[below + 1]) / 2
    return all_edges


def _flat_if_single(scores: Array) -> Array:
    """Return a single column of scores as a 1-D array, and several as they are."""
    return scores[:, 0] if scores.shape[1] == 1 else scores
