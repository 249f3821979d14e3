"""The `train` stage, which completes the model to publish, and fits its folds."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from rarefold._core.errors import RarefoldError
from rarefold._core.parallel import fitting_on
from rarefold.metrics.classification import headline
from rarefold.model.fitting import Staged
from rarefold.model.model_file import read_model
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.layout import Project
from rarefold.project.run.stages.handover import STEP_OF_STAGE, resampled_rows, steps_so_far
from rarefold.project.run.training import Trained, identities, train
from rarefold.project.versions.reading import folder_with_fit


def run(project: Project, params: Params) -> None:
    """Train the model, or reuse a version's fit if only the threshold changed, and write it."""
    split = TrainTestSplit.load(project.interim("split"), history=True)
    earlier = _stored_fit(project, params, identities(split, params)["fit"])
    trained = train(split, params, None if earlier else _staged(project, params, split), earlier)
    trained.save(project.trained.parent)
    if in_folds := trained.tested.about["cross_validation"]:
        print(f"Cross-validated {headline(in_folds)}.")
    if trained.is_refitted:
        print(f"The model to publish has learned all {len(split.published.unweighted):,} rows.")


def _stored_fit(project: Project, params: Params, fit_hash: str) -> Trained | None:
    """Return what a version with this hash holds of its training, if any is whole."""
    if folder := folder_with_fit(project, fit_hash):
        with suppress(RarefoldError):
            stored = Trained.load(folder, partial(read_model, trusted=params.trusted_types()))
            if stored.model.cross_fit and stored.tested.cross_fit:
                print(
                    f"Version {int(folder.name)} has this fit, so only the threshold is set again."
                )
                return stored
    return None


def _staged(project: Project, params: Params, split: TrainTestSplit) -> Staged:
    """Return the steps that the earlier stages have fitted, and the rows that they have made."""
    steps, real = steps_so_far(project, params, split, *STEP_OF_STAGE)
    with fitting_on(real.X):
        rows = resampled_rows(project, real, split.schema.target)
        return steps, rows or replace(real, X=steps.prepare(real.X))
