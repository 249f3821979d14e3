"""Rebalance the training rows, mark each real or synthetic, and check them."""

from dataclasses import replace

import pandas as pd

from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import TrainTestSplit
from rarefold.project.training import unfitted
from rarefold.quality.statistics import changed_cells, class_statistics, column_statistics
from rarefold.quality.suites import guard, run_suite
from rarefold.stages.handover import SEED_ROW, SYNTHETIC


def run(project: Project, params: Params) -> None:
    split = TrainTestSplit.load(project.interim("split"), test=False)
    steps, given = unfitted(split, params)
    real, schema = (
        pd.read_parquet(project.interim("manifold-augment") / "train.parquet"),
        split.schema,
    )
    rows, seeds = steps.resample(replace(given, X=real))

    is_real = rows.is_real
    changed = changed_cells(real.iloc[seeds[is_real]], rows.X[is_real])
    marks = {schema.target: rows.codes, SYNTHETIC: ~is_real, SEED_ROW: real.index[seeds]}
    marked = pd.concat([rows.X, pd.DataFrame(marks, rows.X.index)], axis=1)
    mislabelled = (rows.codes != given.codes[seeds]).sum()
    tables = {
        "rows": marked,
        "columns": column_statistics(rows.X).assign(changed=changed).drop(index=steps.unfilled),
        "classes": class_statistics(rows.codes, schema.labelled_classes),
        "summary": pd.DataFrame({"mislabelled": [mislabelled]}, index=["the table"]),
    }
    guard(
        run_suite(project.suite("resampled"), tables, params.checks.model_dump()),
        project.check_report("resampled"),
    )
    project.interim("oversample").mkdir(exist_ok=True)
    marked.to_parquet(project.interim("oversample") / "train.parquet")
    print(f"Kept {is_real.sum():,} real rows and made {(~is_real).sum():,} synthetic ones.")
