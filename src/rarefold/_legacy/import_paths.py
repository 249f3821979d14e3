"""An import hook that keeps the import paths of earlier releases working."""

import sys
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

from rarefold._legacy.former_paths import MODULES, NAMES


def keep_old_paths_working() -> None:
    """Install the hook. It answers only for the modules that `former_paths` lists."""
    sys.meta_path.insert(0, _FormerPathFinder())


class _FormerPathFinder:
    """An import finder for modules that have moved, or that have lost some of their names.

    It does without importlib's base class, whose import would slow every command's start.
    """

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package, _, module = name.partition(".")
        if package != "rarefold":
            return None
        if module in MODULES:
            loader: Any = _MovedModuleLoader()
            return ModuleSpec(name, loader, is_package=_was_package(module))
        spec = PathFinder.find_spec(name, path) if module in NAMES else None
        if spec and spec.origin:
            spec.loader = _FormerNamesLoader(name, spec.origin)
            return spec
        return None


def _was_package(module: str) -> bool:
    return any(former.startswith(f"{module}.") for former in MODULES)


class _MovedModuleLoader:
    """A loader that answers an old path with the module or modules that took its place."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        former = module.__name__.removeprefix("rarefold.")
        successors = [import_module(f"rarefold.{name}") for name in MODULES[former].split()]
        if len(successors) == 1 and not _was_package(former):
            sys.modules[module.__name__] = successors[0]
        else:
            vars(module)["__getattr__"] = partial(_attribute_of_any, module.__name__, successors)


def _attribute_of_any(module: str, successors: list[ModuleType], name: str) -> Any:
    """Return an old module's attribute from the first of its successors that has it."""
    for successor in successors:
        if not name.startswith("__") and hasattr(successor, name):
            return getattr(successor, name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


class _FormerNamesLoader(SourceFileLoader):
    """A loader whose module also answers to the names that it had in earlier releases."""

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__getattr__"] = partial(_renamed_attribute, module.__name__)


def _renamed_attribute(module: str, name: str) -> Any:
    """Return a name that has left a module from the place that `NAMES` gives for it."""
    path = NAMES[module.removeprefix("rarefold.")].get(name)
    if path is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    new_module, _, new_name = path.rpartition(".")
    return getattr(import_module(f"rarefold.{new_module}"), new_name)
