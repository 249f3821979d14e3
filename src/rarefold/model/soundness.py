"""Checks that refuse a stored tree with an index out of bounds or a path that loops."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.ensemble import BaseEnsemble

from rarefold._core.numerics import Array
from rarefold.classify.tree_arrays import Trees


def check_trees(stored: Any) -> None:
    """Raise ValueError for any tree, however deep in the object, whose arrays are damaged.

    Our own trees check themselves. Those of scikit-learn can be in a user's own estimator, and
    its compiled code trusts their arrays.
    """
    for part, width in parts_of(stored):
        if isinstance(part, Trees):
            part.check()
        elif type(part).__name__ in _CHECKS:
            _CHECKS[type(part).__name__](part, width)


def parts_of(stored: Any) -> Iterator[tuple[Any, int | None]]:
    """Yield every object that is nested in `stored`, with the number of columns of its input.

    That number is the `n_features_in_` of the nearest estimator around the object, or None.
    Containers, arrays and plain values are searched but not yielded.
    """
    stack: list[tuple[Any, int | None, bool]] = [(stored, None, False)]
    seen = set()
    while stack:
        value, width, is_in_ensemble = stack.pop()
        if isinstance(value, str | float | int | type) or (id(value), width) in seen:
            continue
        seen.add((id(value), width))
        if isinstance(value, np.ndarray):
            inner = value.ravel().tolist() if value.dtype == object else []
        elif isinstance(value, dict | list | tuple):
            inner = list(value.values() if isinstance(value, dict) else value)
        else:
            yield value, width
            attributes = getattr(value, "__dict__", {})
            inner = list(attributes.values())
            declared_width = attributes.get("n_features_in_")
            # A forest checks the rows' width itself, and tells its trees not to.
            if declared_width is not None:
                width = min(declared_width, width) if is_in_ensemble and width else declared_width
            is_in_ensemble = is_in_ensemble or isinstance(value, BaseEnsemble)
        stack += [(part, width, is_in_ensemble) for part in inner]


def _check_nodes(left: Array, right: Array, feature: Array, is_leaf: Array, width: Any) -> None:
    """Raise ValueError unless each split reads one of `width` columns and has valid children.

    A child must come after its parent, so that every path ends.
    """
    parents = np.flatnonzero(~is_leaf)
    children = np.array([left[parents], right[parents]], dtype=np.int64)
    columns = feature[parents]
    if not len(is_leaf) or ((children <= parents) | (children >= len(is_leaf))).any():
        raise ValueError("a tree has a branch that leads nowhere")
    if width is None or ((columns < 0) | (columns >= width)).any():
        raise ValueError("a tree reads a column that does not exist")


def _check_forest_tree(tree: Any, width: int | None) -> None:
    """Check a scikit-learn `Tree`, as its forests and decision trees hold."""
    if tree.node_count != tree.capacity:
        raise ValueError("a tree has the wrong count of nodes")
    left = tree.children_left
    _check_nodes(left, tree.children_right, tree.feature, left == -1, width)


def _check_boosting_tree(tree: Any, width: int | None) -> None:
    """Check a scikit-learn `TreePredictor`, as its histogram boosters hold."""
    nodes = tree.nodes
    _check_nodes(nodes["left"], nodes["right"], nodes["feature_idx"], nodes["is_leaf"] != 0, width)
    if (nodes["bitset_idx"][nodes["is_categorical"] != 0] >= len(tree.raw_left_cat_bitsets)).any():
        raise ValueError("a tree reads a set of categories that does not exist")


_CHECKS = {"Tree": _check_forest_tree, "TreePredictor": _check_boosting_tree}
