"""What a transforming stage leaves for the next: its fitted step, and rows only if it made any.

Filling gaps and adding noise follow from the fitted step, so later stages do them again in place of
reading a copy of the table.
"""

from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from rarefold.files import write_text
from rarefold.model.steps import Steps
from rarefold.model.storage import dump_object, load_object
from rarefold.numerics import Array
from rarefold.project.layout import Project
from rarefold.project.split import TrainTestSplit
from rarefold.project.stored_tables import load_table
from rarefold.repeats import row_hashes

SYNTHETIC, SEED_ROW = "rarefold:synthetic", "rarefold:seed_row"
# By this file DVC sees that a stage's rows have changed, and that the later stages must run.
FINGERPRINT = "rows.txt"


def save_step(folder: Path, step: Any, fingerprint: str) -> None:
    write_text(folder / FINGERPRINT, fingerprint)
    dump_object(step, folder / "step.skops")


def fingerprint_of(rows: pd.DataFrame) -> str:
    return joblib.hash((list(rows.columns), row_hashes(rows))) + "\n"


def load_step(folder: Path, trusted: list[str]) -> Any:
    path = folder / "step.skops"
    return load_object(path.read_bytes(), path, trusted)


def resampled_rows(
    project: Project, split: TrainTestSplit, steps: Steps
) -> tuple[pd.DataFrame, Array, Array]:
    """The rows for the classifier, the number of each or of its seed, and which are synthetic."""
    if not (path := project.interim("oversample") / "train.parquet").exists():
        rows = steps.prepare(split.first)
        return rows, rows.index.to_numpy(), np.zeros(len(rows), bool)
    rows = load_table(path).drop(columns=split.schema.target)
    seeds, synthetic = (rows.pop(name).to_numpy() for name in (SEED_ROW, SYNTHETIC))
    return rows, seeds, synthetic
