"""Storing fitted estimators in a form that runs no code when it is read.

Rarefold's own estimators go into a plain archive of arrays. Anything that holds another library's
objects goes through skops, as every model of formats 1 to 3 did.
"""

from collections.abc import Iterable
from inspect import signature
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator

from rarefold._legacy.states import upgrade
from rarefold.model.plain_archive import NotPlain, is_plain, read_plain, write_plain
from rarefold.model.skops_archive import read_skops, untrusted_types, write_skops
from rarefold.model.soundness import check_trees, parts_of


def dump_object(content: Any, path: Path) -> None:
    """Write any object to a zip archive, which is a plain one if it can be."""
    try:
        write_plain(content, path)
    except NotPlain:
        write_skops(content, path)


def load_object(content: bytes, path: Path, trusted: Iterable[Any] = ()) -> Any:
    """Return the object in the bytes of an archive of any format, with its types and trees checked.

    `path` only names the file in messages. `trusted` has classes, their paths or "package.*" that
    may be loaded besides those of Rarefold and scikit-learn. Any other type raises `Untrusted`.
    """
    stored = read_plain(content) if is_plain(content) else read_skops(content, path, trusted)
    for part, _ in reversed(list(parts_of(stored))):
        upgrade(part)
    check_trees(stored)
    return stored


def foreign_types(content: bytes) -> list[str]:
    """Return the types in a model's file that the user must say they trust."""
    return [] if is_plain(content) else untrusted_types(content)


def add_new_arguments(stored: Any) -> None:
    """Give stored estimators the defaults of arguments that their library has gained since.

    Without them, an estimator could be neither printed nor cloned.
    """
    for part, _ in parts_of(stored):
        if isinstance(part, BaseEstimator):
            for name, argument in signature(type(part)).parameters.items():
                if argument.default is not argument.empty and not hasattr(part, name):
                    setattr(part, name, argument.default)


def library_estimators_in(stored: Any) -> list[str]:
    """Return the class names of the fitted estimators in `stored` that are not Rarefold's own."""
    kinds = {
        type(part)
        for part, _ in parts_of(stored)
        if isinstance(part, BaseEstimator) and "n_features_in_" in vars(part)
    }
    return sorted(kind.__name__ for kind in kinds if not kind.__module__.startswith("rarefold."))
