"""The `manifold-augment` stage, for the paper's experiment with added columns of noise."""

from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import FINGERPRINT, hand_on, resume_fit


def run(project: Project, params: Params) -> None:
    """Fit the step that adds columns of noise. With the default `p` of 0 it adds none."""
    split = TrainTestSplit.load(project.interim("split"), test=False)
    fit = resume_fit(project, params, split, "impute")
    n_added, seed = fit.fit_augmenter()
    imputed_hash = (project.interim("impute") / FINGERPRINT).read_text()
    hand_on(project, "manifold-augment", fit, f"{imputed_hash}{n_added} {seed}\n")
    print(f"Added {n_added} columns of noise.")
