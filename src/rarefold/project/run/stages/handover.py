"""What a transforming stage leaves for the next: its fitted step, and rows only if it made any.

Filling gaps and adding noise follow from the fitted step, so later stages do them again in place of
reading a copy of the table.
"""

import joblib
import numpy as np
import pandas as pd

from rarefold._core.files import write_text
from rarefold._core.numerics import Array
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.staged import StagedFit
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.data.stored_tables import load_table
from rarefold.project.layout import Project
from rarefold.project.run.training import staged_fit
from rarefold.schema.repeats import row_hashes

SYNTHETIC, SEED_ROW = "rarefold:synthetic", "rarefold:seed_row"
# By this file DVC sees that a stage's rows have changed, and that the later stages must run.
FINGERPRINT = "rows.txt"
STEP = "step.skops"


def hand_on(project: Project, stage: str, fit: StagedFit, fingerprint: str) -> None:
    """Write the step that this stage has fitted, and the fingerprint of its rows."""
    write_text(project.interim(stage) / FINGERPRINT, fingerprint)
    fit.save_step(stage, project.interim(stage) / STEP)


def resume_fit(project: Project, params: Params, split: TrainTestSplit, *stages: str) -> StagedFit:
    """Return the model's steps, with those that these earlier stages have fitted."""
    fit = staged_fit(split, params)
    for stage in stages:
        fit.load_step(stage, project.interim(stage) / STEP, params.trusted_types())
    return fit


def fingerprint_of(rows: pd.DataFrame) -> str:
    return joblib.hash((list(rows.columns), row_hashes(rows))) + "\n"


def resampled_rows(
    project: Project, split: TrainTestSplit, steps: StagedFit | RareClassifier
) -> tuple[pd.DataFrame, Array, Array]:
    """The rows for the classifier, the number of each or of its seed, and which are synthetic."""
    if not (path := project.interim("oversample") / "train.parquet").exists():
        rows = steps.prepare(split.first)
        return rows, rows.index.to_numpy(), np.zeros(len(rows), bool)
    rows = load_table(path).drop(columns=split.schema.target)
    seeds, synthetic = (rows.pop(name).to_numpy() for name in (SEED_ROW, SYNTHETIC))
    return rows, seeds, synthetic
