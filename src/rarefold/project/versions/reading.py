"""Finding the live model, without changing the project."""

from contextlib import suppress
from pathlib import Path

from rarefold._core.errors import RarefoldError, listing
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.recipe import differing, model_settings
from rarefold.project.versions import migration
from rarefold.project.versions.folders import is_intact
from rarefold.project.versions.record import (
    FORMAT,
    Record,
    model_file,
    parsed_record,
    stored_record,
)


def read_record(project: Project) -> Record:
    if (stored := stored_record(project)) is None:
        return Record(None, updates=ledger.log_of_format_1(project))
    read = parsed_record if stored["format"] == FORMAT else migration.from_format_1
    return read(project, stored)


def current_model(project: Project, record: Record | None = None) -> Path:
    """The live version's model, and never another in its place."""
    if (live := (record or read_record(project)).live) is None:
        if migration.is_pulled_clone(project):
            return project.trained
        raise RarefoldError(f"{project.root} has published no model. Run `rarefold run`.")
    if not is_intact(project, live):
        raise RarefoldError(
            f"Version {live['version']} is the live model, and "
            f"{model_file(project, live['version'])} is missing or damaged. Restore it with "
            "`dvc pull` or `dvc checkout --force`, or train it again with `rarefold run`."
        )
    return model_file(project, live["version"])


def folder_with_fit(project: Project, fit: str) -> Path | None:
    """The latest version whose model differs from one with this `fit` at most in its threshold."""
    same = (version for version in read_record(project).versions[::-1] if version["fit"] == fit)
    found = next((version for version in same if is_intact(project, version)), None)
    return model_file(project, found["version"]).parent if found else None


def highest_published(project: Project) -> int:
    """In this folder. Git does not keep it, so a number is not used again when Git goes back."""
    path = project.state / "highest_version"
    return int(path.read_text()) if path.exists() else 0


def notices(project: Project, record: Record) -> list[str]:
    """Where the live model may not be the one that the user expects."""
    found: list[str] = []
    live = record.live
    if live is None:
        return found
    if (highest := highest_published(project)) and not record.version(highest):
        found.append(
            f"This folder had published version {highest}, which the history no longer lists: Git "
            f"or `dvc exp apply` has put back an older one. Version {live['version']} is served. "
            f"If its folder is still there, `rarefold rollback {highest}` restores it."
        )
    with suppress(RarefoldError):  # a slip in params.yaml must not stop the scoring
        settings = model_settings(project.params())
        keys = differing(settings, live["recipe"]["settings"]) if live["recipe"]["table"] else []
        left = filter(None, map(record.version, record.held_back))
        if keys and all(settings != one["recipe"]["settings"] for one in left):
            found.append(
                f"params.yaml differs in {listing(keys)} from version {live['version']}, which is "
                "the live model. Run `rarefold run` to publish those settings."
            )
    return found
