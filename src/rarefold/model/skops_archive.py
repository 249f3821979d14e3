"""A skops archive, for objects that hold another library's classes or a user's own.

skops names each class by its import path. Ours are given their stable names as the file is
written, and their present paths as it is read.
"""

import io
import json
import zipfile
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError, listing
from rarefold._legacy.stand_ins import use_stand_ins
from rarefold.model.stored_classes import STORED_CLASSES, class_path, present_path, stable_name
from rarefold.parameters.methods import CLASSIFIERS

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
