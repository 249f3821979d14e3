"""What a transforming stage leaves for the next: its fitted step, and rows only if it made any.

Imputed values and noise columns follow from the fitted step, so later stages compute them again
instead of reading a copy of the table.
"""

import joblib
import numpy as np
import pandas as pd

from rarefold._core.files import write_text
from rarefold._core.numerics import Array
from rarefold.model.staged import StagedFit
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.data.stored_tables import load_table
from rarefold.project.layout import Project
from rarefold.project.run.training import staged_fit
from rarefold.schema.repeats import row_hashes

# The columns that mark a synthetic row, and give the number of the real row that it was made from.
SYNTHETIC = "rarefold:synthetic"
SEED_ROW = "rarefold:seed_row"
# For a model of values, the column with each row's value, signed so that the rare tail is high.
EXTREMITY = "rarefold:extremity"
# This file has a hash of a stage's rows, by which DVC sees that the later stages must rerun.
FINGERPRINT = "rows.txt"
STEP = "step.skops"
# This file names the device that trained the sampler's network.
DEVICE = "device.txt"


def hand_on(project: Project, stage: str, fit: StagedFit, fingerprint: str) -> None:
    """Write the step that this stage has fitted, and the hash of its output rows."""
    write_text(project.interim(stage) / FINGERPRINT, fingerprint)
    fit.save_step(stage, project.interim(stage) / STEP)


def resume_fit(project: Project, params: Params, split: TrainTestSplit, *stages: str) -> StagedFit:
    """Return the model's steps, with those that the named earlier stages fitted loaded into it."""
    fit = staged_fit(split, params)
    for stage in stages:
        fit.load_step(stage, project.interim(stage) / STEP, params.trusted_types())
    return fit


def fingerprint_of(rows: pd.DataFrame) -> str:
    """Return a hash of a table's column names and values, as a line of text."""
    return joblib.hash((list(rows.columns), row_hashes(rows))) + "\n"


def resampled_rows(
    project: Project, split: TrainTestSplit, steps: StagedFit | TableModel
) -> tuple[pd.DataFrame, Array, Array]:
    """Return the rows that the classifier is fitted on, their seed rows, and a synthetic mask.

    A synthetic row's seed is the number of the real row that it was made from, and a real row is
    its own seed. If the oversample stage stored no rows, `steps` prepares the training rows.
    """
    path = project.interim("oversample") / "train.parquet"
    if not path.exists():
        rows = steps.prepare(split.first)
        return rows, rows.index.to_numpy(), np.zeros(len(rows), bool)
    rows = load_table(path).drop(columns=[split.schema.target, EXTREMITY], errors="ignore")
    seed_rows = rows.pop(SEED_ROW).to_numpy()
    is_synthetic = rows.pop(SYNTHETIC).to_numpy()
    return rows, seed_rows, is_synthetic


def resampled_extremity(project: Project) -> Array:
    """Return the signed values of the rows that the oversample stage stored."""
    return load_table(project.interim("oversample") / "train.parquet")[EXTREMITY].to_numpy()
