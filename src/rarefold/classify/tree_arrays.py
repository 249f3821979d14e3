"""Decision trees as plain arrays, which need no library to be stored or to score rows."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils import check_array

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

# The child of a leaf.
NO_CHILD = -1
# This many rows, and this many paths of a row through a tree, stay in the processor's cache.
CACHED_ROWS = 4_096
CACHED_PATHS = 32_768
# Dropping the paths that have ended costs about as much as a step, so it is not done at each.
STEPS_BETWEEN_DROPS = 4

_DERIVED: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def derived(fitted: Any, source: Any, make: Callable[[], Any]) -> Any:
    """Return `make()`, cached for the object `fitted` until it is called with another `source`.

    This holds lookup tables that speed up scoring. `source` is an attribute that each fit replaces,
    so a refit empties the cache. The cache is outside the object, so it is never saved with it.
    """
    cached = _DERIVED.get(fitted)
    if cached is None or cached[0] is not source:
        cached = _DERIVED[fitted] = (source, make())
    return cached[1]


def node_table(left: Array, right: Array, feature: Array, threshold: Array) -> Array:
    """Return one tree's nodes as a structured array, with the root first."""
    fields = {
        "left_child": left.astype(np.int64),
        "right_child": right.astype(np.int64),
        "feature": feature.astype(np.int64),
        "threshold": threshold,
    }
    nodes = np.empty(len(left), [(name, values.dtype) for name, values in fields.items()])
    for name, values in fields.items():
        nodes[name] = values
    return nodes


class Trees:
    """Several trees whose leaf values are added up.

    Attributes
    ----------
    nodes : structured ndarray
        Every tree's `node_table`, one after another. A row goes to the right child if its value
        in the column `feature` is above `threshold`. Children are numbered within their tree.
    sizes : ndarray
        The number of nodes of each tree.
    leaf_values : ndarray of shape (n_leaves, n_outputs)
        What each leaf predicts, in the order of `nodes`.
    n_columns : int
        The width of the rows that the trees read.
    """

    def __init__(self, nodes: list[Array], leaf_values: list[Array], n_columns: int) -> None:
        self.nodes = np.concatenate(nodes)
        self.sizes = np.array([len(tree) for tree in nodes])
        self.leaf_values = np.concatenate(leaf_values)
        self.n_columns = int(n_columns)
        self.check()

    def check(self) -> None:
        """Raise ValueError unless every path ends at a leaf and reads only columns that exist."""
        if (self.sizes < 1).any() or self.sizes.sum() != len(self.nodes):
            raise ValueError("a tree has the wrong count of nodes")
        is_split = self.nodes["left_child"] != NO_CHILD
        splits = self.nodes[is_split]
        node_numbers = (np.arange(len(self.nodes)) - self.roots.repeat(self.sizes))[is_split]
        tree_sizes = self.sizes.repeat(self.sizes)[is_split]
        for children in (splits["left_child"], splits["right_child"]):
            # Children come after their parent, so no path can loop.
            if ((children <= node_numbers) | (children >= tree_sizes)).any():
                raise ValueError("a tree has a branch that leads nowhere")
        if ((splits["feature"] < 0) | (splits["feature"] >= self.n_columns)).any():
            raise ValueError("a tree reads a column that does not exist")
        if self.leaf_values.ndim != 2 or len(self.leaf_values) != (~is_split).sum():
            raise ValueError("a tree has the wrong count of leaves")
        if np.isnan(splits["threshold"]).any() or not np.isfinite(self.leaf_values).all():
            raise ValueError("a tree has a threshold or a leaf that is not a number")

    @property
    def roots(self) -> Array:
        """The position in `nodes` of each tree's root."""
        return self.sizes.cumsum() - self.sizes

    def total(self, X: Array) -> Array:
        """Return the sum of the trees' predictions, for rows without missing values."""
        if X.shape[1] != self.n_columns:
            raise ValueError(f"The trees take {self.n_columns} columns, not {X.shape[1]}.")
        walker = derived(self, self.nodes, lambda: _Walker(self))
        tree_numbers = np.arange(len(self.sizes))
        totals = np.zeros((len(X), self.leaf_values.shape[1]))
        for start in range(0, len(X), CACHED_ROWS):
            rows = np.ascontiguousarray(X[start : start + CACHED_ROWS], walker.thresholds.dtype)
            running = totals[start : start + CACHED_ROWS]
            trees_at_once = CACHED_PATHS // len(rows)
            for first in range(0, len(tree_numbers), trees_at_once):
                leaves = walker.leaves(rows, tree_numbers[first : first + trees_at_once])
                values = self.leaf_values.take(leaves, axis=0)
                # Adding tree after tree rounds as scikit-learn does.
                values[0] += running
                values.sum(axis=0, out=running)
        return totals


class _Walker:
    """The nodes, reordered so that many rows can descend many trees in vectorised steps.

    The roots come first, and a right child follows its left sibling. A leaf is its own left
    child and has an infinite threshold, so a path that reaches it stays there.
    """

    def __init__(self, trees: Trees) -> None:
        nodes = trees.nodes
        is_split = nodes["left_child"] != NO_CHILD
        children = np.column_stack([nodes["left_child"], nodes["right_child"]])
        children += trees.roots.repeat(trees.sizes)[:, None]
        order = np.concatenate([trees.roots, children[is_split].ravel()])
        left_children = len(trees.sizes) + 2 * (is_split.cumsum() - 1)
        self.is_split = is_split[order]
        self.left_children = np.where(self.is_split, left_children[order], np.arange(len(order)))
        self.features = np.where(self.is_split, nodes["feature"][order], 0)
        self.thresholds = np.where(self.is_split, nodes["threshold"][order], np.inf)
        self.leaf_numbers = ((~is_split).cumsum() - 1)[order]

    def leaves(self, rows: Array, tree_numbers: Array) -> Array:
        """Return the number of the leaf that each row reaches, shaped (n_trees, n_rows)."""
        cells = rows.ravel()
        row_starts = np.tile(np.arange(0, rows.size, rows.shape[1]), len(tree_numbers))
        nodes = tree_numbers.repeat(len(rows))
        reached = np.empty_like(nodes)
        paths = np.arange(len(nodes))
        while len(paths):
            for _ in range(STEPS_BETWEEN_DROPS):
                # `Trees.check` has checked the positions, and "wrap" is NumPy's quickest mode.
                positions = self.features.take(nodes, mode="wrap")
                positions += row_starts
                values = cells.take(positions, mode="wrap")
                goes_right = values > self.thresholds.take(nodes, mode="wrap")
                nodes = self.left_children.take(nodes, mode="wrap")
                nodes += goes_right
            reached[paths] = nodes
            unfinished = self.is_split.take(nodes, mode="wrap").nonzero()[0]
            paths = paths.take(unfinished, mode="wrap")
            nodes = nodes.take(unfinished, mode="wrap")
            row_starts = row_starts.take(unfinished, mode="wrap")
        return self.leaf_numbers.take(reached).reshape(len(tree_numbers), len(rows))


# Fitted forests and single trees, copied out of scikit-learn into plain arrays.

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


# Scoring small boosted trees on binned columns, without following any branch.

# Each leaf of a tree has one bit of a uint16.
MOST_LEAVES = 16
ALL_LEAVES = 2**MOST_LEAVES - 1
# The masks of this many rows stay in the processor's cache.
MASKED_ROWS = 1_024


class LeafMasks:
    """Small boosted trees on binned columns, as a bit for each leaf (Lucchese and others, 2015).

    A row that goes right at a node can reach no leaf to its left. So each bin of each column rules
    some leaves out, and the row's leaf is the first that no column rules out.
    """

    def __init__(self, trees: Trees, bins: int) -> None:
        is_leaf = trees.nodes["left_child"] == NO_CHILD
        node_values = np.zeros(len(is_leaf))
        node_values[is_leaf] = trees.leaf_values[:, 0]
        self.columns = np.unique(trees.nodes["feature"][~is_leaf])
        self.masks = np.full((len(self.columns), bins, len(trees.sizes)), ALL_LEAVES, np.uint16)
        self.values = np.zeros((len(trees.sizes), MOST_LEAVES))
        for tree, (root, size) in enumerate(zip(trees.roots, trees.sizes, strict=True)):
            span = slice(root, root + size)
            self._add(tree, trees.nodes[span].tolist(), node_values[span], node=0, first_leaf=0)

    def _add(self, tree: int, nodes: list[Any], values: Array, node: int, first_leaf: int) -> int:
        """Number the leaves under a node from `first_leaf`, and return the next free number."""
        left, right, feature, threshold = nodes[node]
        if left == NO_CHILD:
            self.values[tree, first_leaf] = values[node]
            return first_leaf + 1
        first_right_leaf = self._add(tree, nodes, values, left, first_leaf)
        left_leaves = 2**first_right_leaf - 2**first_leaf
        lowest_right_bin = int(min(np.floor(threshold) + 1, self.masks.shape[1]))
        position = self.columns.searchsorted(feature)
        self.masks[position, lowest_right_bin:, tree] &= np.uint16(ALL_LEAVES - left_leaves)
        return self._add(tree, nodes, values, right, first_right_leaf)

    def total(self, bins: Array) -> Array:
        """Return the sum of the trees' predictions, from each row's bins in `self.columns`."""
        tree_starts = MOST_LEAVES * np.arange(len(self.values))
        totals = []
        for start in range(0, len(bins), MASKED_ROWS):
            rows = bins[start : start + MASKED_ROWS]
            open_leaves = np.full((len(rows), len(self.values)), ALL_LEAVES, np.uint16)
            for masks, column in zip(self.masks, rows.T, strict=True):
                open_leaves &= masks.take(column, axis=0)
            first_open = np.bitwise_count(~open_leaves & (open_leaves - np.uint16(1)))
            totals.append(self.values.take(first_open + tree_starts).sum(axis=1))
        return np.concatenate(totals)


# A fitted histogram booster, copied out of scikit-learn into plain arrays.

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
