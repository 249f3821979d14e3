"""The `train` stage, which fits the classifier and calibrates it on real held-out rows."""

from dataclasses import replace

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold.model.staged import StagedFit
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.fits import Fits
from rarefold.project.run.stages.handover import resampled_extremity, resampled_rows, resume_fit
from rarefold.project.run.training import fits_decided_again, identities, train_fits
from rarefold.project.versions.reading import folder_with_fit
from rarefold.schema.targets.metrics import headline


def run(project: Project, params: Params) -> None:
    """Train the model, or reuse a version's fit if only the threshold changed, and write it."""
    split = TrainTestSplit.load_for_training(project.interim("split"))
    fits = _reuse_earlier_fits(project, params, split, identities(split, params)["fit"])
    if fits is None:
        fits = train_fits(split, params, _fitted_steps(project, params, split))
    fits.save(project.trained.parent)
    print(f"Cross-validated {headline(fits.tested.model.about_['cross_validation'])}.")
    if split.whole:
        print(
            f"The model to publish was fitted again, on all {len(split.whole.unweighted):,} rows."
        )


def _reuse_earlier_fits(
    project: Project, params: Params, split: TrainTestSplit, fit_hash: str
) -> Fits | None:
    """Return a version's fits that have this hash, with thresholds set afresh, or else None."""
    folder = folder_with_fit(project, fit_hash)
    if folder is None:
        return None
    try:
        fits = Fits.load(folder, params.trusted_types())
    except RarefoldError:
        return None
    if fits.tested.held_out is None or fits.published.held_out is None:
        return None
    print(f"Version {int(folder.name)} has this fit, so only the threshold is set again.")
    return fits_decided_again(fits, split, params)


def _fitted_steps(project: Project, params: Params, split: TrainTestSplit) -> StagedFit:
    """Return the earlier stages' fitted steps, with a classifier fitted on the resampled rows."""
    steps = resume_fit(project, params, split, "impute", "manifold-augment")
    real = steps.rows
    X, seed_rows, is_synthetic = resampled_rows(project, split, steps)
    # Each resampled row takes its label and its split group from its seed row.
    row_numbers, first_copies = np.unique(real.X.index, return_index=True)
    rows = real.take(first_copies[np.searchsorted(row_numbers, seed_rows)], X)
    if split.schema.predicts_value and steps.resamples:  # a synthetic row has a value of its own
        rows = replace(rows, extremity=resampled_extremity(project))
    steps.fit_classifier(replace(rows, synthetic=is_synthetic))
    return steps
