"""Fit the classifier, calibrate it on real held-out rows, and write the model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefold.metrics import headline
from rarefold.model.steps import Steps, working_on
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import TrainTestSplit
from rarefold.project.training import train_model, unfitted
from rarefold.stages.handover import SEED_ROW, SYNTHETIC, load_step


def run(project: Project, params: Params) -> None:
    split = TrainTestSplit.load(project.interim("split"), test=False)
    model = train_model(split, params, _fitted_steps(project, params, split))
    model.save(project.trained)
    print(f"Cross-validated {headline(model.about_['cross_validation'])}.")


def _fitted_steps(project: Project, params: Params, split: TrainTestSplit) -> Steps:
    """The earlier stages' steps, and a classifier fitted on the rows that they made."""
    steps, real = unfitted(split, params)
    steps.imputer, steps.augmenter = (
        load_step(project.interim(stage), params.trusted_types())
        for stage in ("impute", "manifold-augment")
    )
    marked = pd.read_parquet(project.interim("oversample") / "train.parquet")
    numbers, first_copies = np.unique(real.X.index, return_index=True)
    seeds = first_copies[np.searchsorted(numbers, marked.pop(SEED_ROW))]
    synthetic = marked.pop(SYNTHETIC).to_numpy()
    rows = real.take(seeds, marked.drop(columns=split.schema.target))
    with working_on(rows.X):
        steps.fit_classifier(replace(rows, synthetic=synthetic))
    return steps
