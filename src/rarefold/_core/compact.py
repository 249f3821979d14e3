"""Storing a wide table's long lists of names as one text, since skops is slow for each item."""

import json
from typing import Any

import numpy as np

LONG = 200
_LIST, _ARRAY = "rarefold:list", "rarefold:array"
_PLAIN = (str, int, type(None))


def packed(state: dict[str, Any]) -> dict[str, Any]:
    """
    >>> state = {"names": [f"gene {number}" for number in range(LONG)], "few": [1]}
    >>> unpacked(packed(state)) == state != packed(state)
    True
    """
    found = dict(state)
    for name, value in state.items():
        is_array = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
        is_long = (is_array or type(value) is list) and len(value) >= LONG
        if is_long and all(type(item) in _PLAIN for item in value):
            found[name] = {_ARRAY if is_array else _LIST: json.dumps(list(value))}
    return found


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    found = dict(state)
    for name, value in state.items():
        if isinstance(value, dict) and value.keys() in ({_LIST}, {_ARRAY}):
            items = json.loads(*value.values())
            found[name] = items if _LIST in value else np.array(items, object)
    return found


class CompactState:
    """For a class with a list of every column among its attributes."""

    def __getstate__(self) -> dict[str, Any]:
        return packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unpacked(state)
        state.pop("_sklearn_version", None)
        vars(self).update(state)
