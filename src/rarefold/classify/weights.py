"""Class weights, as every classifier here reads them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rarefold.errors import require_choice, require_number
from rarefold.tables.columns import Array


def class_weights(setting: Any, classes: Array, counts: Array) -> Array:
    """A weight for each class.

    `setting` is None, "balanced", a weight for each label, or one number: what a row of any
    class but the largest weighs against a row of the largest.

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
