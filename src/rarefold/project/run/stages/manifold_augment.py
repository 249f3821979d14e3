"""The `manifold-augment` stage, for the paper's experiment with added columns of noise."""

from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import FINGERPRINT, hand_on, steps_so_far


def run(project: Project, params: Params) -> None:
    """Fit the step that adds columns of noise. With the default `p` of 0 it adds none."""
    split = TrainTestSplit.load(project.interim("split"))
    steps, rows = steps_so_far(project, params, split, "impute")
    # It learns only the columns' names, so one row is enough.
    noise = steps.augmenter.fit(steps.fill(rows.X.iloc[:1]))
    imputed = (project.interim("impute") / FINGERPRINT).read_text()
    hand_on(project, "manifold-augment", steps, f"{imputed}{noise.n_added_} {noise.seed_}\n")
    print(f"Added {noise.n_added_} columns of noise.")
