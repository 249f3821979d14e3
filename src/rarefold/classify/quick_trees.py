"""Scoring small boosted trees on binned columns, without following any branch."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array
from rarefold.classify.tree_arrays import NO_CHILD, Trees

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
