"""Add the paper's columns of noise. With the default p of 0, none."""

import pandas as pd

from rarefold.model.building import augmenter
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.stages.handover import save_step


def run(project: Project, params: Params) -> None:
    train, test = (
        pd.read_parquet(project.interim("impute") / f"{part}.parquet") for part in ("train", "test")
    )
    step = augmenter(params).fit(train)
    save_step(
        project.interim("manifold-augment"), step, step.transform(train), step.transform(test)
    )
    print(f"Added {step.n_added_} columns of noise.")
