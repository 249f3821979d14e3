"""Storing long lists, such as a wide table's column names, as single JSON strings.

skops spends time on each item of a list, but little on one long string.
"""

import json
from typing import Any

import numpy as np

# Shorter lists are quick to store as they are.
MIN_PACKED_LENGTH = 200
_LIST = "rarefold:list"
_ARRAY = "rarefold:array"
_JSON_TYPES = (str, int, type(None))


def packed(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's state with each long list or object array replaced by a JSON string.

    Only those that hold nothing but strings, integers and None are replaced.

    >>> state = {"names": [f"gene {number}" for number in range(MIN_PACKED_LENGTH)], "few": [1]}
    >>> unpacked(packed(state)) == state != packed(state)
    True
    """
    result = dict(state)
    for name, value in state.items():
        is_array = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
        is_long = (is_array or type(value) is list) and len(value) >= MIN_PACKED_LENGTH
        if is_long and all(type(item) in _JSON_TYPES for item in value):
            result[name] = {_ARRAY if is_array else _LIST: json.dumps(list(value))}
    return result


def unpacked(state: dict[str, Any]) -> dict[str, Any]:
    """Return an object's state with the lists and arrays that `packed` replaced restored."""
    result = dict(state)
    for name, value in state.items():
        if isinstance(value, dict) and value.keys() in ({_LIST}, {_ARRAY}):
            items = json.loads(*value.values())
            result[name] = items if _LIST in value else np.array(items, object)
    return result


class CompactState:
    """A mixin that stores an object's long lists as JSON, for classes that list every column."""

    def __getstate__(self) -> dict[str, Any]:
        return packed(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = unpacked(state)
        state.pop("_sklearn_version", None)
        vars(self).update(state)
