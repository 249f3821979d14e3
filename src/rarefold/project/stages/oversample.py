"""Rebalance the training rows, mark each real or synthetic, and check them."""

import numpy as np
import pandas as pd

from rarefold.project.layout import Project
from rarefold.project.parts import Parts
from rarefold.project.stages.handover import SEED_ROW, SYNTHETIC
from rarefold.quality.statistics import changed_cells, class_statistics, column_statistics
from rarefold.quality.suites import guard, run_suite
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import (
    SAMPLING_STEPS,
    SKIP,
    build_pipeline,
    check_options,
    check_scale,
)


def run(project: Project, params: Params) -> None:
    check_options(params)
    parts = Parts.load(project.interim("split"), test=False)
    schema, codes = parts.schema, parts.first[parts.schema.target].to_numpy()
    check_scale(params, np.bincount(codes))
    real = pd.read_parquet(project.interim("manifold-augment") / "train.parquet")
    pipeline = build_pipeline(params, schema)
    rows, labels, seeds, synthetic = real, codes, np.arange(len(real)), np.zeros(len(real), bool)
    for sampler in (pipeline[name] for name in SAMPLING_STEPS if pipeline[name] != SKIP):
        rows, labels = sampler.fit_resample(rows, labels)
        seeds, synthetic = seeds[sampler.seed_indices_], sampler.is_synthetic_

    changed = changed_cells(real.iloc[seeds[~synthetic]], rows[~synthetic])
    marks = {schema.target: labels, SYNTHETIC: synthetic, SEED_ROW: real.index[seeds]}
    marked = pd.concat([rows, pd.DataFrame(marks, rows.index)], axis=1)
    tables = {
        "rows": marked,
        "columns": column_statistics(rows).assign(changed=changed),
        "classes": class_statistics(labels, schema.classes),
        "summary": pd.DataFrame(
            {"mislabelled": [(labels != codes[seeds]).sum()]}, index=["the table"]
        ),
    }
    guard(
        run_suite(project.suite("resampled"), tables, params.checks.model_dump()),
        project.check_report("resampled"),
    )
    project.interim("oversample").mkdir(exist_ok=True)
    marked.to_parquet(project.interim("oversample") / "train.parquet")
    print(f"Kept {(~synthetic).sum():,} real rows and made {synthetic.sum():,} synthetic ones.")
