"""Checking that a model can be loaded before it becomes the live one."""

from contextlib import suppress
from pathlib import Path

from rarefold._core.errors import RarefoldError
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe, with_settings


def require_loadable(project: Project, path: Path, recipe: Recipe, name: str) -> None:
    """Raise unless the model at `path` loads as `rarefold predict` would load it."""
    # Imported here, so that commands that publish nothing do not wait for scikit-learn.
    from rarefold.model.model_file import load_model

    params = Params()
    with suppress(RarefoldError):  # a mistake in params.yaml must not stop a rollback
        params = project.params()
    trusted = params.trusted_types()
    with suppress(RarefoldError):  # nor must settings that this release no longer accepts
        trusted += with_settings(params, recipe["settings"]).trusted_types()
    if trusted:
        project.allow_own_modules()
    try:
        load_model(path, trusted)
    except RarefoldError as error:
        raise RarefoldError(
            f"{name} cannot be loaded, so it was not made live and nothing has changed. {error}"
        ) from None
