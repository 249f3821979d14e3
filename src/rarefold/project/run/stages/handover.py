"""What a transforming stage leaves for the next: its fitted step, and rows only if it made any.

Imputed values and noise columns follow from the fitted step, so later stages compute them again
instead of reading a copy of the table.
"""

from dataclasses import replace

import joblib
import numpy as np
import pandas as pd

from rarefold._core.files import write_text
from rarefold.model.storage import dump_object, load_object
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit, load_table
from rarefold.project.layout import Project
from rarefold.quality.suites import (
    Check,
    changed_cells,
    class_statistics,
    column_statistics,
    run_suite,
)
from rarefold.schema.repeats import row_hashes
from rarefold.schema.splits import TrainingRows
from rarefold.steps.steps import Steps
from rarefold.tasks.base import Task

# The columns that mark a synthetic row, and give the number of the real row that it was made from.
SYNTHETIC = "rarefold:synthetic"
SEED_ROW = "rarefold:seed_row"
# For a numeric target, the column with each row's value, signed so that the rare tail is high.
EXTREMITY = "rarefold:extremity"
# This file has a hash of a stage's rows, by which DVC sees that the later stages must rerun.
FINGERPRINT = "rows.txt"
STEP = "step.skops"
RESAMPLED = "train.parquet"
# This file has the `searches_` of a sampler that trains networks.
SEARCHES = "searches.json"
# The step that each stage fits and saves for the later ones.
STEP_OF_STAGE = {"impute": "imputer", "manifold-augment": "augmenter"}


def hand_on(project: Project, stage: str, steps: Steps, fingerprint: str) -> None:
    """Write the step that this stage has fitted, and the hash of its output rows."""
    write_text(project.interim(stage) / FINGERPRINT, fingerprint)
    dump_object(getattr(steps, STEP_OF_STAGE[stage]), project.interim(stage) / STEP)


def steps_so_far(
    project: Project, params: Params, split: TrainTestSplit, *stages: str
) -> tuple[Steps, TrainingRows]:
    """Return the published model's steps, as far as these stages fitted them, and its rows."""
    split = split.published
    rows = split.training_rows(split.first)
    steps = split.task.steps(params, rows)
    for stage in stages:
        path = project.interim(stage) / STEP
        step = load_object(path.read_bytes(), path, params.trusted_types())
        setattr(steps, STEP_OF_STAGE[stage], step)
    return steps, rows


def fingerprint_of(rows: pd.DataFrame) -> str:
    """Return a hash of a table's column names and values, as a line of text."""
    return joblib.hash((list(rows.columns), row_hashes(rows))) + "\n"


def as_marked_table(rows: TrainingRows, seed_rows: pd.Index, target: str) -> pd.DataFrame:
    """Return resampled rows with their labels, marked as real or synthetic.

    A synthetic row's seed is the number of the real row that it was made from, and a real row is
    its own seed.
    """
    marks = {target: rows.codes, SYNTHETIC: ~rows.is_real, SEED_ROW: seed_rows}
    if rows.extremity is not None:  # a synthetic row may have a value of its own
        marks[EXTREMITY] = rows.extremity
    return pd.concat([rows.X, pd.DataFrame(marks, rows.X.index)], axis=1)


def resampled_rows(project: Project, real: TrainingRows, target: str) -> TrainingRows | None:
    """Return the rows that the oversample stage made of the `real` ones, if it changed any."""
    path = project.interim("oversample") / RESAMPLED
    if not path.exists():
        return None
    table = load_table(path).drop(columns=target)
    marks = {
        name: table.pop(name).to_numpy()
        for name in (SEED_ROW, SYNTHETIC, EXTREMITY)
        if name in table
    }
    # Each resampled row takes its label and its split group from its seed row.
    row_numbers, first_copies = np.unique(real.X.index, return_index=True)
    rows = real.take(first_copies[np.searchsorted(row_numbers, marks[SEED_ROW])], table)
    return replace(rows, synthetic=marks[SYNTHETIC], extremity=marks.get(EXTREMITY))


# Running the suites that guard imputation and resampling, for the stages and for an update.


def check_imputed(
    project: Project,
    params: Params,
    steps: Steps,
    before: list[pd.DataFrame],
    after: list[pd.DataFrame],
) -> list[Check]:
    """Return the results of the `imputed` suite, for tables from before and after imputation."""
    filled = pd.concat(after)
    changed = sum(
        changed_cells(old[steps.inputs], new) for old, new in zip(before, after, strict=True)
    )
    columns = column_statistics(filled).assign(changed=changed).drop(index=steps.unfilled)
    tables = {"rows": filled, "columns": columns}
    return run_suite(project.suite("imputed"), tables, params.checks.model_dump())


def resample_and_check(
    project: Project, params: Params, task: Task, steps: Steps, real: TrainingRows
) -> tuple[TrainingRows, pd.DataFrame, list[Check]]:
    """Return prepared rows resampled, also as a marked table, and the results of their suite."""
    rows, seeds = steps.resample(real)
    changed = changed_cells(real.X.iloc[seeds[rows.is_real]], rows.X[rows.is_real])
    marked = as_marked_table(rows, real.X.index[seeds], task.schema.target)
    n_mislabelled = (rows.codes != real.codes[seeds]).sum()
    tables = {
        "rows": marked,
        "columns": column_statistics(rows.X).assign(changed=changed).drop(index=steps.unfilled),
        "classes": class_statistics(rows.codes, task.training_classes),
        "summary": pd.DataFrame({"mislabelled": [n_mislabelled]}, index=["the table"]),
    }
    return rows, marked, run_suite(project.suite("resampled"), tables, params.checks.model_dump())
