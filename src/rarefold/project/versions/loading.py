"""Loading a project's models. This is the one place that decides which types they may hold."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from rarefold._core.errors import RarefoldError
from rarefold.parameters.dotted_keys import flattened
from rarefold.parameters.params import Params
from rarefold.project.layout import Project, read_yaml
from rarefold.project.recipe import Recipe, Settings
from rarefold.project.versions.record import Version, model_file

# The model is imported on first use, so that commands without one do not wait for scikit-learn.
if TYPE_CHECKING:
    from rarefold.model.fitted import FittedModel

# The keys that `Params.trusted_types` reads.
TRUSTING_KEYS = ("trusted", "impute.method", "oversample.method", "train.classifier")


def load_version(
    project: Project, version: Version | None, path: Path | None = None, trusted: Iterable[str] = ()
) -> "FittedModel":
    """Open a model of the user's own project, whatever `params.yaml` has become since.

    Parameters
    ----------
    project : Project
        The types that its `params.yaml` names are trusted, and its modules become importable.
    version : Version or None
        So are the types that its settings named. None is for a model that is not published.
    path : Path, optional
        The file, such as the version's tested fit. By default it is the version's own model.
    trusted : list of str, optional
        Further types, which the user named.

    Returns
    -------
    FittedModel
    """
    if version is None:
        assert path is not None
        return _load(project, path, [], trusted)
    published = model_file(project, version["version"])
    # The recipe has no `trusted`, and a version of format 1 has no `params.yaml`.
    settings = [version["recipe"]["settings"], _settings_in(published.parent)]
    return _load(project, path or published, settings, trusted)


def require_loadable(project: Project, path: Path, recipe: Recipe, name: str) -> None:
    """Raise unless the model at `path` loads as `rarefold predict` would load it."""
    try:
        _load(project, path, [recipe["settings"], _settings_in(path.parent)])
    except RarefoldError as error:
        raise RarefoldError(
            f"{name} cannot be loaded, so it was not made live and nothing has changed. {error}"
        ) from None


def _load(
    project: Project, path: Path, trained_with: list[Settings], trusted: Iterable[str] = ()
) -> "FittedModel":
    """Open a model, trusting what the project's present settings or these earlier ones name."""
    from rarefold.model.model_file import read_model

    types = list(trusted)
    for settings in (_settings_in(project.root), *trained_with):
        # Each key is read alone, so that neither a mistake in another nor a setting that this
        # release no longer accepts stops the scoring or a rollback.
        for key in settings.keys() & TRUSTING_KEYS:
            with suppress(RarefoldError):
                types += Params().changed({key: settings[key]}).trusted_types()
    if types:
        project.allow_own_modules()
    return read_model(path, types)


def _settings_in(folder: Path) -> Settings:
    """Return the unchecked values in a folder's `params.yaml`, or none if it cannot be read."""
    with suppress(OSError, ValueError, RecursionError):
        content = read_yaml(folder / "params.yaml")
        if isinstance(content, dict):
            return flattened(content)
    return {}
