"""Functions with which release 0.3 fitted a model in stages. `StagedFit` has taken their place."""

from pathlib import Path
from typing import Any

from rarefold._core.files import write_text
from rarefold.model.procedure import build_steps
from rarefold.model.steps import Steps, describe_imputer
from rarefold.model.storage import dump_object, load_object
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.run.stages.handover import FINGERPRINT, STEP
from rarefold.schema.training_rows import TrainingRows


def unfitted(split: TrainTestSplit, params: Params) -> tuple[Steps, TrainingRows]:
    """Return the unfitted steps that `params` describe, and the split's training rows."""
    rows = split.training_rows(split.first)
    return build_steps(params, split.schema, rows), rows


def imputation_of(imputer: Any, params: Params) -> dict[str, Any]:
    """Return the summary of a fitted imputer that the reports show."""
    return describe_imputer(imputer, params.impute.method)


def save_step(folder: Path, step: Any, fingerprint: str) -> None:
    """Write a fitted step and its fingerprint to a stage's folder."""
    write_text(folder / FINGERPRINT, fingerprint)
    dump_object(step, folder / STEP)


def load_step(folder: Path, trusted: list[str]) -> Any:
    """Return the fitted step that `save_step` wrote to a stage's folder."""
    return load_object((folder / STEP).read_bytes(), folder / STEP, trusted)
