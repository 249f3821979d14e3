"""Add the paper's columns of noise. With the default p of 0, none."""

from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.split import TrainTestSplit
from rarefold.project.training import unfitted
from rarefold.stages.handover import FINGERPRINT, load_step, save_step


def run(project: Project, params: Params) -> None:
    steps, rows = unfitted(TrainTestSplit.load(project.interim("split"), test=False), params)
    steps.imputer = load_step(project.interim("impute"), params.trusted_types())
    # It learns only the columns' names.
    step = steps.augmenter.fit(steps.fill(rows.X.iloc[:1]))
    filled = (project.interim("impute") / FINGERPRINT).read_text()
    save_step(project.interim("manifold-augment"), step, f"{filled}{step.n_added_} {step.seed_}\n")
    print(f"Added {step.n_added_} columns of noise.")
