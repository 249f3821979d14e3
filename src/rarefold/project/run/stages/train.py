"""Fit the classifier, calibrate it on real held-out rows, and write the model."""

from dataclasses import replace

import numpy as np

from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.staged import StagedFit
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.refits import load_held_out, save_held_out
from rarefold.project.run.stages.handover import resampled_rows, resume_fit
from rarefold.project.run.training import decided_again, identities, train_model
from rarefold.project.versions.reading import folder_with_fit
from rarefold.schema.targets.metrics import headline


def run(project: Project, params: Params) -> None:
    split = TrainTestSplit.load(project.interim("split"), test=False)
    fit = identities(split, params)["fit"]
    if (model := _without_refitting(project, params, split, fit)) is None:
        model = train_model(split, params, _fitted_steps(project, params, split))
    model.save(project.trained)
    save_held_out(model.held_out, project.trained.parent)
    print(f"Cross-validated {headline(model.about_['cross_validation'])}.")


def _without_refitting(
    project: Project, params: Params, split: TrainTestSplit, fit: str
) -> RareClassifier | None:
    folder = folder_with_fit(project, fit)
    if folder is None or (held_out := load_held_out(folder)) is None:
        return None
    print(f"Version {int(folder.name)} has this fit, so only the threshold is set again.")
    model = load_model(folder / "model.skops", params.trusted_types())
    return decided_again(model, held_out, split, params)


def _fitted_steps(project: Project, params: Params, split: TrainTestSplit) -> StagedFit:
    """The earlier stages' steps, and a classifier fitted on the rows that they made."""
    steps = resume_fit(project, params, split, "impute", "manifold-augment")
    real = steps.rows
    X, seed_rows, synthetic = resampled_rows(project, split, steps)
    numbers, first_copies = np.unique(real.X.index, return_index=True)
    rows = real.take(first_copies[np.searchsorted(numbers, seed_rows)], X)
    steps.fit_classifier(replace(rows, synthetic=synthetic))
    return steps
