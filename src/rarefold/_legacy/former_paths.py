"""Where the modules, functions and classes of earlier releases are now.

Programs import these paths, and stored models name them. All are relative to `rarefold`.
"""

_READING = "cells dates delimited header numbers options parse read write"
_STAGES = "evaluate handover impute manifold_augment oversample split train validate"
# Each old module, and the modules that now hold its names.
MODULES = {
    "evaluation.metrics": "metrics",
    "evaluation.nested": "model.nested evaluation.judged",
    "evaluation.protocol": "benchmark.protocol",
    "impute.design": "impute.standardised",
    "moved": "_legacy.former_paths _legacy.import_paths",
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
# For each of today's modules, the names that it used to have, and where each one is now.
NAMES = {
    "impute.standardised": {"Design": "impute.standardised.StandardisedColumns"},
    "evaluation.trials": {"shared": "model.variants.cached"},
    "model.building": {"build_steps": "model.procedure.build_steps"},
    "model.unusual": {"ShareOfBackground": "_legacy.background.ShareOfBackground"},
    "model.rare_classifier": {"RECORDED_SECTIONS": "model.engine.RECORDED_SECTIONS"},
    "model.model_file": {"Model": "model.rare_classifier.RareClassifier"},
    "project.split": {"Parts": "project.split.TrainTestSplit"},
    "project.training": {
        "imputation_of": "_legacy.stage_functions.imputation_of",
        "unfitted": "_legacy.stage_functions.unfitted",
    },
    "stages.handover": {
        "load_step": "_legacy.stage_functions.load_step",
        "save_step": "_legacy.stage_functions.save_step",
    },
    "schema.infer": {
        "find_classes": "schema.targets.classes.find_classes",
        "refuse_numeric_target": "schema.targets.classes.refuse_numeric_target",
        "with_cut": "schema.targets.extremes.with_cut",
    },
    "schema.source": {"read_source": "reading.training_table.read_source"},
    "reading.header": {"name_blanks": "reading.cells.name_blanks"},
    "project.experiments": {"benchmark": "benchmark.running.benchmark"},
    "schema.schema": {"VALUE": "schema.targets.extremes.VALUE"},
}
# The classes in models of format 1 that have since moved or been renamed.
FORMAT_1_CLASSES = [
    "rarefold.classify.scores.Scored",
    "rarefold.impute.design.Design",
    "rarefold.recipe.decision.Calibration",
    "rarefold.recipe.decision.Decision",
    "rarefold.recipe.encode.Encoder",
]
