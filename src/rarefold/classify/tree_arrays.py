"""Decision trees as plain arrays, which need no library to be stored or to score rows."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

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
