"""The `train` stage, which fits the classifier and calibrates it on real held-out rows."""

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
    """Train the model, or reuse a version's fit if only the threshold changed, and write it."""
    split = TrainTestSplit.load(project.interim("split"), test=False)
    model = _reuse_earlier_fit(project, params, split, identities(split, params)["fit"])
    if model is None:
        model = train_model(split, params, _fitted_steps(project, params, split))
    model.save(project.trained)
    save_held_out(model.held_out, project.trained.parent)
    print(f"Cross-validated {headline(model.about_['cross_validation'])}.")


def _reuse_earlier_fit(
    project: Project, params: Params, split: TrainTestSplit, fit_hash: str
) -> RareClassifier | None:
    """Return a published model that has this fit, with its threshold set afresh, or else None."""
    folder = folder_with_fit(project, fit_hash)
    if folder is None:
        return None
    held_out = load_held_out(folder)
    if held_out is None:
        return None
    print(f"Version {int(folder.name)} has this fit, so only the threshold is set again.")
    model = load_model(folder / "model.skops", params.trusted_types())
    return decided_again(model, held_out, split, params)


def _fitted_steps(project: Project, params: Params, split: TrainTestSplit) -> StagedFit:
    """Return the earlier stages' fitted steps, with a classifier fitted on the resampled rows."""
    steps = resume_fit(project, params, split, "impute", "manifold-augment")
    real = steps.rows
    X, seed_rows, is_synthetic = resampled_rows(project, split, steps)
    # Each resampled row takes its label and its split group from its seed row.
    row_numbers, first_copies = np.unique(real.X.index, return_index=True)
    rows = real.take(first_copies[np.searchsorted(row_numbers, seed_rows)], X)
    steps.fit_classifier(replace(rows, synthetic=is_synthetic))
    return steps
