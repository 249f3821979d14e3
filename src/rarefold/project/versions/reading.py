"""Reading a project's history and finding its live model, without changing any file."""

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
    """Return the project's history in any known format. It has no versions before the first run."""
    stored = stored_record(project)
    if stored is None:
        return Record(None, updates=ledger.log_of_format_1(project))
    if stored["format"] == FORMAT:
        return parsed_record(project, stored)
    return migration.from_format_1(project, stored)


def current_model(project: Project, record: Record | None = None) -> Path:
    """Return the path of the live version's model file.

    If that file is missing or damaged this raises, and never falls back to another version.
    """
    live = (record or read_record(project)).live
    if live is None:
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
    """Return the folder of the latest undamaged version with this `fit` hash, or None.

    Models with the same hash differ at most in their threshold, so its fit can be reused.
    """
    for version in reversed(read_record(project).versions):
        if version["fit"] == fit and is_intact(project, version):
            return model_file(project, version["version"]).parent
    return None


def highest_published(project: Project) -> int:
    """Return the highest version number that this copy of the project has ever published, or 0.

    It is kept outside Git, so that no number is reused after Git restores an older history.
    """
    try:
        return int((project.state / "highest_version").read_bytes())
    except (FileNotFoundError, ValueError):  # the next run writes it again
        return 0


def notices(project: Project, record: Record) -> list[str]:
    """Return warnings that the live model may not be the one that the user expects.

    That is so if an older history was restored, if it has learned a withdrawn file, or if
    `params.yaml` has unpublished changes.
    """
    messages: list[str] = []
    live = record.live
    if live is None:
        return messages
    highest = highest_published(project)
    if highest and not record.version(highest):
        messages.append(
            f"This folder had published version {highest}, which the history no longer lists: Git "
            f"or `dvc exp apply` has put back an older one. Version {live['version']} is served. "
            f"If its folder is still there, `rarefold rollback {highest}` restores it."
        )
    learned = {batch["id"] for batch in live["batches"]}
    entries = [one for one in record.updates if learned & {batch["id"] for batch in one["batches"]}]
    # An update after the withdrawal has taken the file's facts out.
    if entries and entries[-1]["status"] == "withdrawn":
        messages.append(
            f"Version {live['version']} has learned {entries[-1]['file']}, which was withdrawn. "
            "Give the right file to `rarefold update`, or use `rarefold rollback`."
        )
    with suppress(RarefoldError):  # a mistake in params.yaml must not stop the scoring
        settings = model_settings(project.params())
        has_recipe = bool(live["recipe"]["table"])  # format 1 recorded none
        keys = differing(settings, live["recipe"]["settings"]) if has_recipe else []
        rolled_back = [version["recipe"]["settings"] for version in record.held_back_versions]
        if keys and settings not in rolled_back:
            messages.append(
                f"params.yaml differs in {listing(keys)} from version {live['version']}, which is "
                "the live model. Run `rarefold run` to publish those settings."
            )
    return messages
