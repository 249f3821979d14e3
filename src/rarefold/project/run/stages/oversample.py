"""The `oversample` stage, which rebalances the classes of the training rows."""

import pandas as pd

from rarefold._core.files import write_text
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.data.stored_tables import save_table
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import (
    DEVICE,
    EXTREMITY,
    FINGERPRINT,
    SEED_ROW,
    SYNTHETIC,
    fingerprint_of,
    resume_fit,
)
from rarefold.quality.statistics import changed_cells, class_statistics, column_statistics
from rarefold.quality.suites import guard, run_suite


def run(project: Project, params: Params) -> None:
    """Resample the training rows, mark each as real or synthetic, check them, and store them."""
    split = TrainTestSplit.load(project.interim("split"), test=False)
    schema = split.schema
    steps = resume_fit(project, params, split, "impute", "manifold-augment")
    training = steps.rows
    real = steps.prepare(training.X)
    rows, seeds = steps.resample(real)

    is_real = rows.is_real
    changed = changed_cells(real.iloc[seeds[is_real]], rows.X[is_real])
    marks = {schema.target: rows.codes, SYNTHETIC: ~is_real, SEED_ROW: real.index[seeds]}
    if schema.predicts_value:
        marks[EXTREMITY] = rows.extremity
    marked = pd.concat([rows.X, pd.DataFrame(marks, rows.X.index)], axis=1)
    n_mislabelled = (rows.codes != training.codes[seeds]).sum()
    tables = {
        "rows": marked,
        "columns": column_statistics(rows.X).assign(changed=changed).drop(index=steps.unfilled),
        "classes": class_statistics(rows.codes, schema.labelled_classes),
        "summary": pd.DataFrame({"mislabelled": [n_mislabelled]}, index=["the table"]),
    }
    checks = run_suite(project.suite("resampled"), tables, params.checks.model_dump())
    guard(checks, project.check_report("resampled"))

    folder = project.interim("oversample")
    write_text(folder / FINGERPRINT, fingerprint_of(marked))
    if steps.device:
        write_text(folder / DEVICE, steps.device)
    (folder / "train.parquet").unlink(missing_ok=True)
    if steps.resamples:
        save_table(marked, folder / "train.parquet")
    print(f"Kept {is_real.sum():,} real rows and made {(~is_real).sum():,} synthetic ones.")
