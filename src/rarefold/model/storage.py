"""Storing fitted estimators in a form that runs no code when it is read.

Rarefold's own estimators go into a plain archive of arrays. Anything that holds another library's
objects goes through skops, as every model of formats 1 to 3 did.
"""

import io
import json
import zipfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import BaseEnsemble

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold._core.stored_classes import (
    STORED_CLASSES,
    class_at,
    class_path,
    present_path,
    stable_name,
)
from rarefold._legacy.stand_ins import use_stand_ins
from rarefold._legacy.states import upgrade
from rarefold.classify.tree_arrays import Trees
from rarefold.parameters.methods import CLASSIFIERS

# A zip archive of JSON and NumPy arrays, for objects that are all of Rarefold's own classes.
# Reading it takes nothing but NumPy, so no upgrade of a modelling library can stop it from opening.
# `objects.json` lists each object's stable name and attributes, with every object after those that
# it holds. Each array of numbers is a `.npy` file.

OBJECTS = "objects.json"
_COLLECTIONS = {"tuple": tuple, "set": set}


class NotPlain(TypeError):
    """An object holds something other than arrays, plain values and the stored classes."""


def write_plain(content: Any, path: Path) -> None:
    """Write `content` as an archive, or raise `NotPlain` before writing anything."""
    encoder = _Encoder()
    root = encoder.encode(content)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        # Unlike `writestr`, `open` records no time, so DVC sees that an equal step is unchanged.
        with archive.open(OBJECTS, "w") as file:
            file.write(json.dumps({"objects": encoder.objects, "root": root}).encode())
        for number, array in enumerate(encoder.arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def is_plain(content: bytes) -> bool:
    """Return whether these bytes are an archive that `write_plain` wrote."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return OBJECTS in archive.namelist()


def read_plain(content: bytes) -> Any:
    """Return the object in an archive, or raise if it names a class that is not a stored one."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        stored = json.loads(archive.read(OBJECTS))
        decoder = _Decoder(archive)
        for name, state in stored["objects"]:
            path = present_path(name)
            if path is None:
                raise NotPlain(f"it names the class {name!r:.80}")
            decoder.objects.append(_new_object(class_at(path), decoder.decode(state)))
        return decoder.decode(stored["root"])


def _new_object(kind: type, state: dict[str, Any] | None) -> Any:
    """Return an object of this class with these attributes, as unpickling would."""
    instance: Any = object.__new__(kind)
    if hasattr(instance, "__setstate__"):
        instance.__setstate__(state or {})
    else:
        vars(instance).update(state or {})
    return instance


class _Encoder:
    """Turns values into JSON, and collects their objects and arrays. A shared one is kept once."""

    def __init__(self) -> None:
        self.objects: list[Any] = []
        self.arrays: list[np.ndarray] = []
        # Each value is kept beside its reference, so that no other value can get its id.
        self.references: dict[int, tuple[Any, dict[str, int]]] = {}

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is list:
            return [self.encode(item) for item in value]
        if kind in _COLLECTIONS.values():
            return {kind.__name__: self.encode(list(value))}
        if kind is dict:
            return {"dict": [self.encode([key, item]) for key, item in value.items()]}
        if isinstance(value, np.number | np.bool_ | np.str_):
            return {"scalar": [value.dtype.str, value.item()]}
        if kind is np.ndarray and value.dtype == object:
            return {"items": [value.shape, self.encode(value.ravel().tolist())]}
        if id(value) not in self.references:
            self.references[id(value)] = value, self._collect(value)
        return self.references[id(value)][1]

    def _collect(self, value: Any) -> dict[str, int]:
        """Add an array or an object to its list, and return a reference to it."""
        if type(value) is np.ndarray:
            self.arrays.append(value)
            return {"array": len(self.arrays) - 1}
        path = class_path(type(value))
        name = stable_name(path)
        if name is None:
            raise NotPlain(path)
        self.objects.append([name, self.encode(value.__getstate__())])
        return {"object": len(self.objects) - 1}


class _Decoder:
    """The inverse of `_Encoder`. `objects` has those that have been rebuilt so far."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.objects: list[Any] = []
        self.arrays = {
            name: np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
            for name in archive.namelist()
            if name.endswith(".npy")
        }

    def decode(self, node: Any) -> Any:
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        [(kind, content)] = node.items()
        if kind == "object":
            return self.objects[content]
        if kind == "array":
            return self.arrays[f"{content}.npy"]
        if kind == "dict":
            return dict(self.decode(content))
        if kind == "scalar":
            return np.dtype(content[0]).type(content[1])
        if kind == "items":
            return np.fromiter(self.decode(content[1]), object).reshape(content[0])
        return _COLLECTIONS[kind](self.decode(content))


# A skops archive, for objects that hold another library's classes or a user's own.
# skops names each class by its import path. Ours are given their stable names as the file is
# written, and their present paths as it is read.

SCHEMA = "schema.json"
# The module of each of our classes, as it is written.
PACKAGE = "rarefold"
# What every model may hold, besides our stored classes and the types that skops itself trusts.
_LIBRARY_TYPES = [
    *(method.path for method in CLASSIFIERS.values()),
    "collections.OrderedDict",
    "imblearn.pipeline.Pipeline",
    "numpy.dtype",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.impute._iterative.IterativeImputer",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]


class Untrusted(RarefoldError):
    """A file holds a type that the user has not said they trust."""


def import_skops() -> Any:
    """Return `skops.io`, which is imported on first use because that takes seconds.

    skops lists scikit-learn's estimators, and that walk imports torch if torch is installed.
    """
    return import_module("skops.io")


def write_skops(content: Any, path: Path) -> None:
    """Write `content` as an archive, with the fastest level of compression."""
    with (
        zipfile.ZipFile(io.BytesIO(import_skops().dumps(content))) as archive,
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy,
    ):
        schema = json.loads(archive.read(SCHEMA))
        _rename_own_classes(schema, _written_path)
        _copy_with(schema, archive, copy)


def read_skops(content: bytes, path: Path, trusted: Iterable[Any]) -> Any:
    """Return the object in an archive. `storage.load_object` describes the arguments."""
    skops = import_skops()
    content = with_present_classes(content)
    try:
        return skops.loads(content, trusted=_known_types())
    except skops.exceptions.UntrustedTypesFoundException:
        trusted = [trusted] if isinstance(trusted, str | type) else trusted
        trusted_paths = [name if isinstance(name, str) else class_path(name) for name in trusted]
        others = _other_types(content)
        refused = [name for name in others if not _is_trusted(name, trusted_paths)]
        if refused:
            raise Untrusted(
                f"{path} holds untrusted types, so it was not loaded: {listing(refused)}. If you "
                "would run their code, name each with --trust, in load_model's `trusted`, or "
                "under `trusted` in params.yaml."
            ) from None
        return skops.loads(content, trusted=_known_types() + others)


def untrusted_types(content: bytes) -> list[str]:
    """Return the types in an archive that the user must say they trust."""
    others = _other_types(with_present_classes(content))
    return [name for name in others if name not in _library_estimators()]


def with_present_classes(content: bytes) -> bytes:
    """Return an archive of any format as skops is to read it, which then audits every type."""
    rewritten = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, zipfile.ZipFile(rewritten, "w") as copy:
        schema = json.loads(archive.read(SCHEMA))
        use_stand_ins(schema)
        _rename_own_classes(schema, present_path)
        _copy_with(schema, archive, copy)
    return rewritten.getvalue()


def _copy_with(schema: Any, archive: zipfile.ZipFile, copy: zipfile.ZipFile) -> None:
    """Copy an archive's files, with this schema in the place of its own."""
    copy.writestr(SCHEMA, json.dumps(schema))
    for name in sorted(set(archive.namelist()) - {SCHEMA}):
        copy.writestr(name, archive.read(name))


def _written_path(path: str) -> str | None:
    name = stable_name(path)
    return name and f"{PACKAGE}.{name}"


def _rename_own_classes(node: Any, new_path: Callable[[str], str | None]) -> None:
    """Give each of our classes under a node of skops's schema its `new_path`, if it has one."""
    if isinstance(node, dict):
        module = node.get("__module__")
        is_ours = isinstance(module, str) and module.partition(".")[0] == PACKAGE
        if is_ours and (path := new_path(f"{module}.{node['__class__']}")):
            node["__module__"], _, node["__class__"] = path.rpartition(".")
        node = list(node.values())
    if isinstance(node, list):
        for part in node:
            _rename_own_classes(part, new_path)


def _known_types() -> list[str]:
    return [*STORED_CLASSES.values(), *_LIBRARY_TYPES]


def _other_types(content: bytes) -> list[str]:
    """Return the types in an archive that neither skops nor Rarefold knows."""
    return sorted(set(import_skops().get_untrusted_types(data=content)) - set(_known_types()))


def _is_trusted(name: str, trusted_paths: list[str]) -> bool:
    """Return whether the type at the path `name` may be loaded, given the paths that a user trusts.

    "package.*" covers the classes that the package defines, and not those that it imports.
    """
    if name in trusted_paths or name in _library_estimators():
        return True
    if not any(entry.endswith(".*") and name.startswith(entry[:-1]) for entry in trusted_paths):
        return False
    module, _, attribute = name.rpartition(".")
    if "__main__" in module.split("."):
        return False
    kind = getattr(import_module(module), attribute, None)
    return isinstance(kind, type) and class_path(kind) == name


@cache
def _library_estimators() -> set[str]:
    """Return the paths of imbalanced-learn's estimators and of scikit-learn's splitters."""
    from imblearn import combine, ensemble, over_sampling, under_sampling
    from sklearn import model_selection

    modules = (combine, ensemble, over_sampling, under_sampling)
    samplers = [getattr(module, name) for module in modules for name in module.__all__]
    splitters = [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
    return {class_path(kind) for kind in samplers + splitters}


# Checks that refuse a stored tree with an index out of bounds or a path that loops.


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


# Storing fitted estimators in a form that runs no code when it is read.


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
