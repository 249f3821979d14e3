"""The paths of release 0.1, which programs import and stored models name."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_READING = "cells dates delimited header numbers options parse read write"
_STAGES = "evaluate handover impute manifold_augment oversample split train validate"
# Each old module, and the modules that now hold its names.
MODULES = {
    "evaluation.metrics": "metrics",
    "evaluation.protocol": "benchmark.protocol",
    "evaluation.summary": "benchmark.summary",
    "impute.design": "impute.standardised",
    "project.fingerprints": "project.layout",
    "project.intake": "versions.intake",
    "project.parts": "project.split",
    "project.predict": "scoring.predict",
    "project.publishing": "versions.publishing",
    "project.running": "stages.running project.processes project.tracking",
    "project.stages": "stages",
    "project.update": "versions.update",
    "recipe": "model",
    "recipe.decision": "model.decision",
    "recipe.encode": "features.encode",
    "recipe.methods": "parameters.methods",
    "recipe.model": "model.model_file",
    "recipe.params": "parameters.params",
    "recipe.pipeline": "model.building",
    "recipe.rare_classifier": "model.rare_classifier",
    "recipe.splits": "splits repeats",
    "recipe.storage": "model.storage",
    "tables": "reading",
    "tables.columns": "numerics",
    "tables.frames": "frames",
    "tables.roles": "schema.infer schema.source",
    "tables.schema": "schema.schema",
    **{f"tables.{name}": f"reading.{name}" for name in _READING.split()},
    "tables.delimited": "reading.delimited reading.unpacking",
    "tables.sources": "reading.sources reading.any_file",
    **{f"project.stages.{name}": f"stages.{name}" for name in _STAGES.split()},
}
RENAMED = {"Design": "StandardisedColumns", "Model": "RareClassifier", "Parts": "TrainTestSplit"}
# The classes in models of format 1 that have since moved or been renamed.
FORMAT_1_CLASSES = [
    "rarefold.classify.scores.Scored",
    "rarefold.impute.design.Design",
    "rarefold.recipe.decision.Calibration",
    "rarefold.recipe.decision.Decision",
    "rarefold.recipe.encode.Encoder",
]


class _OldPaths:
    """A finder and a loader. Importing their base classes would slow the start of each command."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        old = name.removeprefix("rarefold.")
        if old == name or old not in MODULES:
            return None
        is_package = any(key.startswith(f"{old}.") for key in MODULES)
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        for new in reversed(MODULES[module.__name__.removeprefix("rarefold.")].split()):
            names = vars(import_module(f"rarefold.{new}"))
            if not hasattr(module, "__path__"):
                vars(module).update({key: names[key] for key in names if not key.startswith("__")})
                vars(module).update(
                    {old: names[now] for old, now in RENAMED.items() if now in names}
                )


def keep_old_paths_working() -> None:
    sys.meta_path.append(_OldPaths())
