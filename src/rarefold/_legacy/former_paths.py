"""Where the modules, functions and classes of earlier releases are now.

Programs import these paths, and stored models name them. All are relative to `rarefold`.
"""

_READING = "cells dates delimited header numbers options parse read write"
_STAGES = "evaluate handover impute manifold_augment oversample split train validate"


def _moved(old_package: str, new_package: str, modules: str) -> dict[str, str]:
    """Return the old and new paths of modules, separated by spaces, that changed package."""
    return {
        f"{old_package}.{module}".lstrip("."): f"{new_package}.{module}"
        for module in modules.split()
    }


# Each old module, and the modules that took its place. These may have moved again since.
MODULES = {
    **_moved("", "_core", "cluster compact environment errors files frames"),
    **_moved("", "_core", "lifetime numerics progress"),
    **_moved("", "model", "live"),
    **_moved("", "project", "versions"),
    **_moved("", "project.run", "stages"),
    **_moved("", "schema", "channels repeats splits training_rows"),
    **_moved("", "schema.parsing", "layout_keys"),
    **_moved("", "schema.targets", "metrics"),
    **_moved("", "serving", "scoring service"),
    **_moved("datasets", "benchmark", "collection"),
    **_moved("datasets", "spectra", "gamma"),
    **_moved("project", "project.data", "held_out_rows inbox ledger overlap row_files rows"),
    **_moved("project", "project.data", "split stored_tables"),
    **_moved("project", "project.run", "assessment code_versions experiments overrides"),
    **_moved("project", "project.run", "processes refits training"),
    **_moved("reading", "schema.parsing", "cells dates limits notation numbers options"),
    **_moved("reading", "schema.parsing", "parse skipping"),
    **_moved("scoring", "serving.scoring", "answers cohort monitoring pieces predict spreading"),
    **_moved("service", "serving.service", "app export listening rows served"),
    **_moved("stages", "project.run", "running"),
    **_moved("stages", "project.run.stages", _STAGES),
    **_moved("versions", "project.versions", "folders gate intake learning migration outcome"),
    **_moved("versions", "project.versions", "publishing reading rebuilding record scored update"),
    "datasets": "spectra benchmark",
    "features.cross_fit": "features.folds",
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
    "classify.extremes": {"fit_value_members": "_legacy.blend_functions.fit_value_members"},
    "classify.trees": {"boosted_members": "_legacy.blend_functions.boosted_members"},
    "impute.standardised": {"Design": "impute.standardised.StandardisedColumns"},
    "evaluation.trials": {"shared": "model.variants.cached"},
    "model.building": {"build_steps": "model.procedure.build_steps"},
    "model.unusual": {"ShareOfBackground": "_legacy.background.ShareOfBackground"},
    "model.rare_classifier": {"RECORDED_SECTIONS": "model.engine.RECORDED_SECTIONS"},
    "model.model_file": {"Model": "model.rare_classifier.RareClassifier"},
    "project.data.split": {"Parts": "project.data.split.TrainTestSplit"},
    "project.run.training": {
        "imputation_of": "_legacy.stage_functions.imputation_of",
        "unfitted": "_legacy.stage_functions.unfitted",
    },
    "project.run.stages.handover": {
        "load_step": "_legacy.stage_functions.load_step",
        "save_step": "_legacy.stage_functions.save_step",
    },
    "schema.infer": {
        "find_classes": "schema.targets.classes.find_classes",
        "refuse_numeric_target": "schema.targets.classes.refuse_numeric_target",
        "with_cut": "schema.targets.extremes.with_cut",
    },
    "schema.source": {"read_source": "reading.training_table.read_source"},
    "schema.parsing.numbers": {
        name: f"_legacy.number_functions.{name}"
        for name in ("plain_numbers", "shows_point", "has_codes", "plain_columns")
    },
    "schema.parsing.dates": {"day_comes_first": "_legacy.date_functions.day_comes_first"},
    "reading.declared": {"read_statistics": "reading.statistics_files.read_statistics"},
    "reading.header": {"name_blanks": "schema.parsing.cells.name_blanks"},
    "project.run.experiments": {"benchmark": "benchmark.running.benchmark"},
    "schema.schema": {"VALUE": "schema.targets.extremes.VALUE"},
}
# For each module, the functions and classes that were renamed within it.
RENAMED = {
    "_core.numerics": {"thin_classes": "subsample_classes"},
    "classify.margin": {"fit_within": "feasible_coefficients"},
    "classify.members": {"in_pieces": "in_chunks"},
    "classify.scores": {"winners": "best_class_indices"},
    "classify.screening": {"telling_columns": "screened_columns"},
    "classify.weights": {"as_copies": "weights_as_repeats"},
    "evaluation.baselines": {
        "what_helped": "compare_with_baselines",
        "sample_at_real_rates": "stratified_subsample",
    },
    "evaluation.comparison": {"own_names": "baseline_names"},
    "evaluation.drift": {"drifting_columns": "columns_checked_for_drift"},
    "evaluation.importance": {
        "shares_lost": "permutation_importances",
        "leading_bands": "top_importances",
    },
    "evaluation.judged": {
        "Judged": "HeldOutPredictions",
        "judged_in_folds": "cross_validated_predictions",
    },
    "evaluation.subgroups": {"widest_gap": "largest_difference"},
    "explanation.screening": {"LoneEffects": "SingleColumnEffects"},
    "explanation.usual": {"usual_value": "typical_value"},
    "features.dates": {"counts_the_calendar": "follows_time"},
    "model.folds": {"own_folds": "default_folds", "given_folds": "user_folds"},
    "model.held_out": {"usual_shares": "member_weights", "joined": "combine_folds"},
    "model.live": {"number_of": "version_of_file"},
    "model.settings": {"warn_of_idle_keys": "warn_of_unused_keys"},
    "orchestration.tasks": {"is_passing": "is_transient"},
    "project.data.overlap": {"sort_batch": "new_rows_and_corrections"},
    "project.data.rows": {"supplied_rows": "read_test_file"},
    "project.data.split": {"divide": "split_train_test"},
    "project.run.running": {"live_since": "describe_live_version"},
    "project.tracking": {
        "mend_after_kill": "repair_after_kill",
        "note_git": "configure_dvc_for_git",
    },
    "project.versions.folders": {"show_report": "copy_report"},
    "project.versions.publishing": {"settled": "recovered_history"},
    "reading.header": {"layout_of": "find_layout"},
    "reading.parquet": {"parts_in": "dataset_files"},
    "reading.unpacking": {"text_of": "open_text"},
    "sampling.base": {"sound_rows": "rows_without_noise"},
    "schema.channels": {"other_axis": "channels_to_resample", "on_axis_of": "resampled_onto"},
    "schema.infer": {"cells_of": "storage_type", "cells_of_type": "storage_type_of_dtype"},
    "schema.parsing.cells": {"end_to_end": "concatenate_columns"},
    "schema.parsing.limits": {
        "found_limits": "find_limit_flags",
        "flags_made_from": "limit_flag_sources",
    },
    "schema.parsing.numbers": {"marks_shown": "count_decimal_marks"},
    "schema.repeats": {"find_units": "find_split_groups"},
    "serving.service.served": {"Following": "LiveModelWatcher"},
    "spectra.detector": {"limit_for_every_stretch": "threshold_for_every_period"},
    "spectra.exposure": {"usual_live_time": "median_live_time"},
    "spectra.ridge": {"scores_with_units_left_out": "leave_one_group_out_scores"},
}
for _module, _new_names in RENAMED.items():
    NAMES.setdefault(_module, {}).update(
        {old: f"{_module}.{new}" for old, new in _new_names.items()}
    )
# The classes in models of format 1 that have since moved or been renamed.
FORMAT_1_CLASSES = [
    "rarefold.classify.scores.Scored",
    "rarefold.impute.design.Design",
    "rarefold.recipe.decision.Calibration",
    "rarefold.recipe.decision.Decision",
    "rarefold.recipe.encode.Encoder",
]
