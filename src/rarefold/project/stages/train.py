"""Fit the classifier, calibrate it on real held-out rows, and write the model."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from rarefold.project.layout import Project
from rarefold.project.parts import Parts
from rarefold.project.stages.handover import SEED_ROW, SYNTHETIC, load_step
from rarefold.project.training import train_model
from rarefold.recipe.fitting import fit_steps
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import build_pipeline, check_options, check_scale


def run(project: Project, params: Params) -> None:
    check_options(params)
    parts = Parts.load(project.interim("split"), test=False)
    check_scale(params, np.bincount(parts.first[parts.schema.target]))
    earlier = [
        (name, load_step(project.interim(stage)))
        for name, stage in (("impute", "impute"), ("augment", "manifold-augment"))
    ]
    model = train_model(parts, params, Pipeline([*earlier, *_last_steps(project, params, parts)]))
    model.save(project.trained)
    found = model.about["cross_validation"]
    print(
        f"Cross-validated ROC AUC {found['roc_auc']:.3f}, average precision "
        f"{found['average_precision']:.3f}."
    )


def _last_steps(project: Project, params: Params, parts: Parts) -> list[tuple[str, Any]]:
    rows = pd.read_parquet(project.interim("oversample") / "train.parquet")
    codes = rows.pop(parts.schema.target).to_numpy()
    last = build_pipeline(params, parts.schema)[-2:]
    return fit_steps(last, rows.drop(columns=[SYNTHETIC, SEED_ROW]), codes).steps
