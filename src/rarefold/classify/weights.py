"""Class weights and sample weights, as every classifier in Rarefold reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.utils import check_array

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array

# Whole weights become repeated rows only while that makes the table at most this many times as
# long, which bounds the time of a fit.
MOST_COPIES = 4


def class_weights(setting: Any, classes: Array, counts: Array) -> Array:
    """Return a weight for each of `classes`, whose numbers of rows are `counts`.

    `setting` is None, "balanced", a dict from label to weight, or one number. A number is the
    weight of every class but the majority class, which gets 1.

    >>> class_weights("balanced", np.array([0, 1]), np.array([30, 10])).round(2).tolist()
    [0.67, 2.0]
    """
    if setting is None:
        return np.ones(len(classes))
    if isinstance(setting, str):
        require_choice("class_weight", setting, ["balanced"])
        return counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1e-12))
    if isinstance(setting, Mapping):
        for label, weight in setting.items():
            require_number(f"class_weight[{label!r}]", weight, above=True)
        return np.array([setting.get(label, 1.0) for label in classes.tolist()], dtype=float)
    require_number("class_weight", setting, above=True)
    return np.where(np.arange(len(classes)) == counts.argmax(), 1.0, setting)


def checked_weights(sample_weight: Any, count: int) -> Array:
    """Return the weights of `count` rows as floats. Refuse a negative one, or only zeros."""
    weights = check_array(np.asarray(sample_weight), ensure_2d=False, input_name="sample_weight")
    if weights.shape != (count,) or (weights < 0).any() or not weights.any():
        raise RarefoldError(
            f"sample_weight must have a number of at least 0 for each of the {count:,} rows, and "
            "not every weight can be zero."
        )
    return weights.astype(np.float64)


def weights_as_repeats(X: Array, y: Array, sample_weight: Any) -> tuple[Array, Array]:
    """Return the positions of the rows to fit on and their weights, with whole weights as repeats.

    Trees count the rows in a leaf and draw rows at random, so a weight of 3 gives the same fit as
    three copies only if it becomes three copies, in the same order. The positions are therefore
    sorted by the rows' values. Rows of weight 0 are left out. If any weight is fractional, or the
    weights are large, no row is repeated and the weights are returned as they are.
    """
    weights = np.ones(len(X)) if sample_weight is None else checked_weights(sample_weight, len(X))
    # Each column has a factor of its own, so that different rows seldom get the same key.
    sort_keys = (X * np.sqrt(np.arange(2, X.shape[1] + 2))).sum(axis=1)
    class_indices = np.unique(y, return_inverse=True)[1]
    order = np.lexsort((class_indices, sort_keys))
    order = order[weights[order] > 0]
    if (weights % 1).any() or weights.sum() > MOST_COPIES * len(X):
        return order, weights[order]
    order = np.repeat(order, weights[order].astype(np.intp))
    return order, np.ones(len(order))
