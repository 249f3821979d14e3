"""Fitted trees' answers without a Python call for each tree, or without a branch for each node."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rarefold._core.numerics import Array

# Up to this many rows, all the trees are walked together in NumPy.
FEW_ROWS = 24
# So many rows stay in the processor's cache while every tree reads them.
CACHED_ROWS = 4_096
MOST_LEAVES = 16
_DERIVED: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


def derived(fitted: Any, source: Any, make: Callable[[], Any]) -> Any:
    """What `make` gave for this estimator while it had this `source`. It is not saved."""
    if (kept := _DERIVED.get(fitted)) is None or kept[0] is not source:
        kept = _DERIVED[fitted] = source, make()
    return kept[1]


def forest_probabilities(forest: Any, X: Array) -> Array:
    """A scikit-learn forest's `predict_proba`, for rows without gaps."""
    X = np.ascontiguousarray(X, np.float32)
    if X.shape[1] != forest.n_features_in_:
        raise ValueError(f"The forest takes {forest.n_features_in_} columns, not {X.shape[1]}.")
    joined = derived(forest, forest.estimators_, lambda: _JoinedTrees(forest))
    if len(X) <= FEW_ROWS:
        return joined.votes[joined.walk(X)].mean(axis=0)
    total = np.zeros((len(X), joined.votes.shape[1]))
    for start in range(0, len(X), CACHED_ROWS):
        rows, votes = X[start : start + CACHED_ROWS], total[start : start + CACHED_ROWS]
        for tree, root in zip(joined.trees, joined.roots.tolist(), strict=True):
            votes += joined.votes[root:].take(tree.apply(rows), axis=0)
    return total / len(joined.trees)


class _JoinedTrees:
    """Every tree's nodes in one array. A leaf is its own child."""

    def __init__(self, forest: Any) -> None:
        self.trees = trees = [member.tree_ for member in forest.estimators_]
        sizes = [tree.node_count for tree in trees]
        self.roots = np.cumsum([0, *sizes[:-1]])
        children = np.hstack([[tree.children_left, tree.children_right] for tree in trees])
        is_leaf = children[0] < 0
        self.children = np.where(
            is_leaf, np.arange(len(is_leaf)), children + self.roots.repeat(sizes)
        )
        self.columns = np.where(is_leaf, 0, np.concatenate([tree.feature for tree in trees]))
        self.cuts = np.concatenate([tree.threshold for tree in trees])
        self.votes = np.concatenate([tree.value[:, 0] for tree in trees])

    def walk(self, X: Array) -> Array:
        """For each tree and row, its leaf."""
        nodes, rows = self.roots[:, None].repeat(len(X), axis=1), np.arange(len(X))
        while True:
            goes_right = X[rows, self.columns[nodes]] > self.cuts[nodes]
            if ((following := self.children[goes_right.view(np.int8), nodes]) == nodes).all():
                return nodes
            nodes = following


class LeafMasks:
    """Small boosted trees on binned columns, as a bit for each leaf (Lucchese and others, 2015).

    A row that goes right at a node can reach no leaf to its left. So each bin of each column rules
    some leaves out, and the row's leaf is the first that no column rules out.
    """

    def __init__(self, trees: list[Array], bins: int) -> None:
        used = [nodes["feature_idx"][nodes["is_leaf"] == 0] for nodes in trees]
        self.columns = np.unique(np.concatenate(used)).astype(np.intp)
        self.masks = np.full((len(self.columns), bins, len(trees)), 2**MOST_LEAVES - 1, np.uint16)
        self.values = np.zeros((len(trees), MOST_LEAVES))
        for number, nodes in enumerate(trees):
            self._add(number, nodes, 0, 0)

    def _add(self, tree: int, nodes: Array, at: int, first: int) -> int:
        """Number the leaves under a node from `first`, and return the next number."""
        if (node := nodes[at])["is_leaf"]:
            self.values[tree, first] = node["value"]
            return first + 1
        middle = self._add(tree, nodes, node["left"], first)
        lowest_right = int(min(np.floor(node["num_threshold"]) + 1, self.masks.shape[1]))
        slot, on_the_left = self.columns.searchsorted(node["feature_idx"]), 2**middle - 2**first
        self.masks[slot, lowest_right:, tree] &= np.uint16(2**MOST_LEAVES - 1 - on_the_left)
        return self._add(tree, nodes, node["right"], middle)

    def total(self, bins: Array) -> Array:
        """The sum of the trees, for the bins of `columns`."""
        starts, totals = MOST_LEAVES * np.arange(len(self.values)), []
        for start in range(0, len(bins), CACHED_ROWS // 4):
            rows = bins[start : start + CACHED_ROWS // 4]
            open_leaves = np.full((len(rows), len(self.values)), 2**MOST_LEAVES - 1, np.uint16)
            for masks, column in zip(self.masks, rows.T, strict=True):
                open_leaves &= masks.take(column, axis=0)
            first = np.bitwise_count(~open_leaves & (open_leaves - np.uint16(1)))
            totals.append(self.values.take(first + starts).sum(axis=1))
        return np.concatenate(totals)
