"""Addressing nested parameters by dotted keys, such as "train.threshold.rule"."""

import re
from typing import Any

from rarefold.parameters import methods

# The keys of these mappings are the user's columns and labels, so each counts as a single value.
_USER_KEYED = ("sentinels", "bands", "class_weight")


def assign(tree: Any, changes: dict[str, Any]) -> Any:
    """Set values by dotted key in nested mappings, in place, and return `tree`.

    A value that is itself a mapping is merged into its section, which keeps its other keys. The
    mappings `sentinels`, `bands` and `class_weight` are replaced whole.
    """
    for dotted, value in changes.items():
        *parents, key = _key_parts(str(dotted))
        branch = tree
        for parent in parents:
            if not isinstance(branch.get(parent), dict):
                branch[parent] = {}
            branch = branch[parent]
        if key == "options" and isinstance(value, dict) and isinstance(branch.get(key), dict):
            assign(branch, {f"options.{name}": options for name, options in value.items()})
        elif (
            isinstance(value, dict) and isinstance(branch.get(key), dict) and key not in _USER_KEYED
        ):
            assign(branch[key], value)
        else:
            branch[key] = value
    return tree


def _key_parts(dotted: str) -> list[str]:
    """Split a key at its dots, except those in the path of a class under `options`.

    >>> _key_parts("train.options.sklearn.svm.SVC.C"), _key_parts("train.options.svm.C")[2:]
    (['train', 'options', 'sklearn.svm.SVC', 'C'], ['svm', 'C'])
    """
    # The groups are: any section, a class's path, that path's first name, and any option.
    match = re.fullmatch(r"(\w+\.)?options\.(([a-z_]\w*)(?:\.[a-z_]\w*)*\.[A-Z]\w*)(\..+)?", dotted)
    if not match or match[3] in (*methods.IMPUTERS, *methods.SAMPLERS, *methods.CLASSIFIERS):
        return dotted.split(".")
    section, class_path, _, option = match.groups(default="")
    return [*section.split(".")[:-1], "options", class_path, *option.split(".")[1:]]


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested mappings as one mapping with dotted keys.

    `sentinels`, `bands`, `class_weight` and `options` stay whole, since their keys are the user's.
    """
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict) and key not in (*_USER_KEYED, "options"):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
