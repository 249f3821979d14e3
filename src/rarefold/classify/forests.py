"""Fitted forests and single trees, copied out of scikit-learn into plain arrays."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from rarefold._core.numerics import Array
from rarefold.classify.tree_arrays import NO_CHILD, Trees, node_table

# The classifiers whose prediction is the plain mean of their trees' leaf values.
FOREST_CLASSIFIERS = {
    "BalancedRandomForestClassifier",
    "DecisionTreeClassifier",
    "ExtraTreeClassifier",
    "ExtraTreesClassifier",
    "RandomForestClassifier",
}


class Forest:
    """The mean of the trees of a fitted scikit-learn forest, or a single fitted tree.

    Attributes
    ----------
    trees : Trees
    classes_ : ndarray or None
        None for a regressor.
    feature_importances_ : ndarray
        Each column's fraction of the decrease in impurity, as in scikit-learn.
    """

    def __init__(self, fitted: Any) -> None:
        trees = [estimator.tree_ for estimator in getattr(fitted, "estimators_", [fitted])]
        self.n_features_in_ = int(fitted.n_features_in_)
        self.classes_ = getattr(fitted, "classes_", None)
        self.trees = Trees(
            [_nodes_of(tree) for tree in trees],
            [tree.value[tree.children_left == NO_CHILD, 0] for tree in trees],
            self.n_features_in_,
        )
        importances = np.mean([_importances(tree, self.n_features_in_) for tree in trees], axis=0)
        self.feature_importances_ = importances / (importances.sum() or 1)

    def mean(self, X: Array) -> Array:
        """Return the mean of the trees' leaf values, for rows that are known to be finite."""
        return self.trees.total(X) / len(self.trees.sizes)

    def predict_proba(self, X: Any) -> Array:
        """Return each class's fraction of the leaf that a row reaches, averaged over the trees."""
        return self.mean(check_array(X, dtype=np.float32))

    def predict(self, X: Any) -> Array:
        """Return the most probable class, or a regressor's prediction."""
        means = self.mean(check_array(X, dtype=np.float32))
        return means[:, 0] if self.classes_ is None else self.classes_[means.argmax(axis=1)]


class NamedForest(Forest):
    """A forest or tree that is a model's whole classifier, as it is saved.

    It also keeps the settings that are plain values, such as `n_estimators`, for inspection.
    """

    def __init__(self, fitted: Any) -> None:
        for name, value in vars(fitted).items():
            is_plain = isinstance(value, int | float | str | dict | None)
            if is_plain and not name.startswith("_"):
                setattr(self, name, value)
        super().__init__(fitted)


def is_plain_forest(fitted: Any) -> bool:
    """Return whether this classifier can be saved as a `NamedForest` with equal predictions.

    That holds for the trees and forests of scikit-learn and imbalanced-learn. It does not hold for
    a user's subclass of one, or for trees with categorical splits.
    """
    kind = type(fitted)
    is_from_library = kind.__module__.partition(".")[0] in ("sklearn", "imblearn")
    if not is_from_library or kind.__name__ not in FOREST_CLASSIFIERS:
        return False
    trees = getattr(fitted, "estimators_", [fitted])
    return all(getattr(tree, "is_categorical_", None) is None for tree in trees)


def _nodes_of(tree: Any) -> Array:
    """Return the tree's nodes, with thresholds in float32.

    scikit-learn compares float32 values with float64 thresholds. Rounding the thresholds down
    sends every float32 value the same way.
    """
    nearest = tree.threshold.astype(np.float32)
    below = np.nextafter(nearest, np.float32(-np.inf))
    thresholds = np.where(nearest > tree.threshold, below, nearest)
    return node_table(tree.children_left, tree.children_right, tree.feature, thresholds)


def _importances(tree: Any, n_columns: int) -> Array:
    """Return each column's fraction of one tree's decrease in weighted impurity."""
    impurity = tree.weighted_n_node_samples * tree.impurity
    splits = np.flatnonzero(tree.children_left != NO_CHILD)
    decrease = impurity[splits] - impurity[tree.children_left[splits]]
    decrease -= impurity[tree.children_right[splits]]
    by_column = np.bincount(tree.feature[splits], decrease, minlength=n_columns)
    return by_column / (by_column.sum() or 1)
