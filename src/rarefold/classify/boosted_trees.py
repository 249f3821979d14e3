"""A fitted histogram booster, copied out of scikit-learn into plain arrays."""

from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.classify.tree_arrays import NO_CHILD, Trees, node_table

# scikit-learn keeps a set of categories in this many bits.
CATEGORY_BITS = 256
# It allows one category fewer, which leaves this code for a missing one.
MISSING_CATEGORY = CATEGORY_BITS - 1
# A copy is compared with its original on this many rows.
COMPARED_ROWS = 16
# A categorical split becomes an added column, so rows are scored in chunks of this many.
WIDENED_ROWS = 1_024


class BoostedTrees:
    """A baseline and a sum of trees for each output of a histogram booster.

    A split on a set of categories becomes a split on an added column, which is 1 for a row that
    goes right. Categories must be coded 0, 1, 2 and so on, as bins are, or `MISSING_CATEGORY`.

    Attributes
    ----------
    baseline : ndarray of shape (n_outputs,)
    by_output : list of Trees
        One for a regressor or two classes, and otherwise one for each class.
    category_columns : ndarray of shape (n_added,)
        The column that each categorical split reads.
    categories_going_right : ndarray of shape (n_added, 256)
    """

    def __init__(self, booster: Any) -> None:
        self.n_features_in_ = int(booster.n_features_in_)
        self.baseline = np.ravel(booster._baseline_prediction)
        self.category_columns = np.empty(0, np.int64)
        self.categories_going_right = np.empty((0, CATEGORY_BITS), bool)
        columns = np.arange(self.n_features_in_)
        if booster.is_categorical_ is not None:
            # scikit-learn moves the categorical columns to the front.
            columns = np.argsort(~booster.is_categorical_, kind="stable")
        copies = [
            [self._copy_tree(tree, columns) for tree in trees]
            for trees in zip(*booster._predictors, strict=True)
        ]
        width = self.n_features_in_ + len(self.category_columns)
        self.by_output = [
            Trees([nodes for nodes, _ in trees], [values for _, values in trees], width)
            for trees in copies
        ]

    def _copy_tree(self, tree: Any, columns: Array) -> tuple[Array, Array]:
        """Return a tree's nodes and leaf values, and note its categorical splits."""
        source = tree.nodes
        is_leaf = source["is_leaf"] != 0
        features = np.where(is_leaf, 0, source["feature_idx"])
        if ((features < 0) | (features >= len(columns))).any():
            raise ValueError("a tree reads a column that does not exist")
        features = columns[features]
        thresholds = source["num_threshold"].astype(np.float64)
        for node in np.flatnonzero(~is_leaf & (source["is_categorical"] != 0)):
            words = tree.raw_left_cat_bitsets[source["bitset_idx"][node]].astype("<u4")
            goes_left = np.unpackbits(words.view(np.uint8), bitorder="little").astype(bool)
            goes_left[MISSING_CATEGORY] = source["missing_go_to_left"][node]
            self.categories_going_right = np.vstack([self.categories_going_right, ~goes_left])
            self.category_columns = np.append(self.category_columns, features[node])
            features[node] = self.n_features_in_ + len(self.category_columns) - 1
            thresholds[node] = 0.5
        left = np.where(is_leaf, NO_CHILD, source["left"].astype(np.int64))
        nodes = node_table(left, source["right"], features, thresholds)
        return nodes, source["value"][is_leaf, None]

    def raw_scores(self, X: Array) -> Array:
        """Return the baseline plus all the trees, with a column for each output."""
        chunks: Any = [X]
        if len(self.category_columns):
            starts = range(0, len(X), WIDENED_ROWS)
            chunks = (self._widened(X[start : start + WIDENED_ROWS]) for start in starts)
        totals = [np.hstack([trees.total(rows) for trees in self.by_output]) for rows in chunks]
        return self.baseline + np.vstack(totals)

    def predict(self, X: Array) -> Array:
        """Return a regressor's prediction."""
        return self.raw_scores(X)[:, 0]

    def _widened(self, X: Array) -> Array:
        """Return `X` with an added column for each categorical split: 1 if the row goes right."""
        categories = X[:, self.category_columns].astype(np.intp)
        splits = np.arange(len(self.category_columns))
        return np.hstack([X, self.categories_going_right[splits, categories]])


def checked_copy(booster: Any, X: Array) -> BoostedTrees:
    """Copy a booster that was just fitted on `X`, and make sure that the copy scores as it does.

    scikit-learn has no public way to read these trees, so a new release may change their meaning.
    """
    copy = BoostedTrees(booster)
    rows = X[:: max(1, len(X) // COMPARED_ROWS)]
    expected = getattr(booster, "decision_function", booster.predict)(rows)
    if not np.allclose(copy.raw_scores(rows), expected.reshape(len(rows), -1)):
        raise RarefoldError(
            "Rarefold cannot read the boosted trees of this release of scikit-learn. "
            "Upgrade Rarefold, or install a scikit-learn that it lists among its requirements."
        )
    return copy
