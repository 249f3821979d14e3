"""Changing which model is live: publishing, rolling back, and recovering after a kill."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rarefold._core.errors import CheckFailed, RarefoldError, suggestion, warn
from rarefold._core.files import file_digest, free_path, read_json, write_text
from rarefold.model.live import STAMP, version_folder
from rarefold.parameters.params import Params
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe, recipe_of
from rarefold.project.tracking import commit_reports, repair_after_kill
from rarefold.project.versions import folders, migration
from rarefold.project.versions.folders import copy_file
from rarefold.project.versions.loading import require_loadable
from rarefold.project.versions.reading import current_model, highest_published, read_record
from rarefold.project.versions.record import (
    FORMAT,
    DamagedRecord,
    Record,
    Version,
    model_file,
    now,
    parsed_record,
    stored_record,
    stored_versions,
)

# Rebuilding the history from the versions' folders, when it is lost or Git restored an old one.

UNKNOWN = "The history was rebuilt, and does not say why. Give the file again to learn it."


def adopt(project: Project, record: Record, number: int) -> Version | None:
    """Add a version that is on disk but not in `record` to it, with its batches, and return it.

    The result is None if there is no such version on disk.
    """
    path = version_folder(project.models, number) / STAMP
    if not path.exists():
        return None
    version = read_json(path, FORMAT)
    del version["format"]
    record.versions = sorted([*record.versions, version], key=lambda listed: listed["version"])
    logged_ids = {batch["id"] for entry in record.updates for batch in entry["batches"]}
    record.updates += [
        _log_entry(batch, "published", "") | {"version": number}
        for batch in version["batches"]
        if batch["id"] not in logged_ids
    ]
    return version


def rebuilt_record(project: Project, current: int) -> Record:
    """Return a history built from the versions' folders, in which version `current` is live.

    Its ancestors become the earlier versions, and higher numbers count as withdrawn. The damaged
    file is copied to `models/history.damaged`.
    """
    if project.history.exists():
        copy_file(project.history, free_path(project.models / "history.damaged"))
    record = Record(current)
    for number in stored_versions(project):
        adopt(project, record, number)
    live = record.live
    ancestor = record.version(live["parent"]) if live else None
    while ancestor:
        record.earlier.insert(0, ancestor["version"])
        ancestor = record.version(ancestor["parent"])
    newer = [version for version in record.versions if version["version"] > current]
    record.withdrawn = [version["version"] for version in newer]
    record.held_back = [
        version["version"] for version in newer if live and version["recipe"] != live["recipe"]
    ]
    # A stored batch that no version learned may have been waiting or harmful, so it is declined.
    logged_files = {batch["file"] for entry in record.updates for batch in entry["batches"]}
    for path in sorted(project.batches.glob("[!.]*-*")):
        if path.name not in logged_files and path.suffix != ".dvc":
            batch = Batch(path.name.partition("-")[0], path.name, file_digest(path), {})
            record.updates.append(_log_entry(asdict(batch), "declined", UNKNOWN))
    return record


def _log_entry(batch: dict[str, Any], status: str, reason: str) -> Entry:
    file = f"data/batches/{batch['file']}"
    return {"time": now(), "file": file, "status": status, "reason": reason, "batches": [batch]}


# Changing which model is live: publishing, rolling back, and recovering after a kill.

__all__ = ["History", "current_model", "now", "publish_trained", "recovered_history", "roll_back"]
# While a version is going live, this file under .rarefold/ has its number and then "new" or
# "stored". After a kill it tells `History.finish` what to complete or undo.
UNFINISHED = "publishing"
# These files under .rarefold/ have the hash of the table that a run last declined, and of the one
# that the user last accepted.
DECLINED, ACCEPTED = "declined_table", "accepted_table"
REMEDY = (
    "Correct the table and run again, or restore the one of your last commit with `git checkout "
    "HEAD -- data/raw && dvc checkout --force data/raw/*.dvc`. If it is right as it is, publish "
    "its model with `rarefold run --accept`."
)


class History:
    """The operations that change `history.json`. Their caller holds the project's lock."""

    def __init__(self, project: Project, record: Record | None = None) -> None:
        self.project = project
        self.record = record or read_record(project)
        self._unfinished = project.state / UNFINISHED

    @property
    def current(self) -> int | None:
        """Return the live version's number, or None if nothing has been published."""
        return self.record.current

    @property
    def versions(self) -> list[Version]:
        return self.record.versions

    def file(self, version: Version) -> Path:
        """Return the path of a version's model file."""
        return model_file(self.project, version["version"])

    def holding_back(self, recipe: Recipe) -> Version | None:
        """Return the rolled-back version that these recorded settings would bring back, or None."""
        live = self.record.live
        for version in self.record.held_back_versions:
            withdrawn = version["recipe"]
            # Withdrawn settings stay withdrawn when the table grows.
            was_for_settings = (
                live is not None and withdrawn["settings"] != live["recipe"]["settings"]
            )
            has_same_settings = recipe["settings"] == withdrawn["settings"]
            if recipe == withdrawn or (was_for_settings and has_same_settings):
                return version
        return None

    def publish(
        self, model: Path, draft: Path, source: str, decisions: Iterable[Entry] = ()
    ) -> int:
        """Make a model live, and return its version number. An equal model keeps its old number.

        `draft` is the folder of its evaluation results, and `source` is "run" or "update". The
        `decisions` on batches that led to it are recorded in the same write.
        """
        record = self.record
        description = read_json(draft / STAMP)
        version = self._intact_version_with(description["identity"])
        if version is None:
            require_loadable(self.project, model, description["recipe"], "The new model")
            version = self._store_new_version(model, draft, {**description, "source": source})
        elif version["version"] != record.current:
            _require_servable(self.project, version)
        number = version["version"]
        record_before = asdict(record)
        record.updates += [
            entry | ({"version": number} if entry["status"] == "published" else {})
            for entry in decisions
        ]
        if version not in record.versions:
            record.versions.append(version)
        if source == "run":
            record.held_back = []
            # Other settings or another file may give an equal model.
            version["recipe"] = description["recipe"]
        if number != record.current:
            if record.current:
                record.earlier.append(record.current)
            self._go_live(number, draft)
        elif asdict(record) != record_before:
            record.commit(self.project)
        return number

    def _intact_version_with(self, identity: str) -> Version | None:
        """Return the latest version with this identity hash whose model file is undamaged."""
        for version in reversed(self.record.versions):
            if version["identity"] == identity and folders.is_intact(self.project, version):
                return version
        return None

    def _store_new_version(self, model: Path, draft: Path, description: dict[str, Any]) -> Version:
        """Write a version's folder under the next unused number, without yet publishing it."""
        record = self.record
        project = self.project
        if not project.history.exists():
            record.commit(project)  # so that a version without a history always means damage
        listed = [version["version"] for version in record.versions]
        number = max([highest_published(project), *stored_versions(project), *listed]) + 1
        version: Any = {"version": number, "parent": record.current, "published": now()}
        version |= description
        write_text(self._unfinished, f"{number} new")
        folders.store_version(project, version, model, model.parent, draft)
        return version

    def note(self, decisions: Iterable[Entry]) -> None:
        """Record decisions on batches that leave the live model as it is."""
        self.record.updates += decisions
        self.record.commit(self.project)

    def roll_back(self, number: int | None) -> int:
        """Make a stored version live again, with its batches, and return its number.

        If `number` is None, it is the version that was live before the current one.
        """
        record = self.record
        if number is None:
            others = [earlier for earlier in record.earlier if earlier != record.current]
            if not others:
                raise RarefoldError("There is no earlier model to return to.")
            number = others[-1]
        version = record.version(number) or adopt(self.project, record, number)
        if not version:
            choices = suggestion(number, [listed["version"] for listed in record.versions])
            raise RarefoldError(f"There is no version {number}. {choices}")
        _require_servable(self.project, version)
        if record.current not in (None, number):
            self._withdraw_in_favour_of(version)
        self._go_live(number)
        return number

    def _withdraw_in_favour_of(self, restored: Version) -> None:
        """Mark as withdrawn the versions that a rollback to `restored` leaves behind."""
        record = self.record
        number = restored["version"]
        assert record.current is not None
        lineage = [*record.earlier, record.current]
        if number in lineage:
            last_position = len(lineage) - 1 - lineage[::-1].index(number)
            abandoned = set(lineage[last_position + 1 :])
            record.earlier = [kept for kept in lineage[:last_position] if kept not in abandoned]
        else:
            abandoned = {record.current}
            # After a rollback is undone, it must be possible to roll back again.
            if restored["parent"] == record.current:
                record.earlier = lineage
        record.withdrawn = sorted({*record.withdrawn, *abandoned})
        # The stages train on the live version's batches, so they cannot bring back a version that
        # differs from it only in its batches. Any other must be held back.
        unwanted = {*record.held_back, *abandoned} - {number}
        record.held_back = [
            version["version"]
            for version in record.versions
            if version["version"] in unwanted
            and (
                version["recipe"] != restored["recipe"] or version["batches"] == restored["batches"]
            )
        ]

    def _go_live(self, number: int, report: Path | None = None) -> None:
        """Commit the history with this version live, and then update the copies of its files."""
        record = self.record
        record.current = number
        record.withdrawn = [withdrawn for withdrawn in record.withdrawn if withdrawn != number]
        if not self._unfinished.exists():
            write_text(self._unfinished, f"{number} stored")
        record.commit(self.project)
        try:
            self.finish(report)
        except (OSError, RarefoldError) as error:
            warn(
                f"Version {number} is live, but its copies under models/ and reports/ could not be "
                f"written ({error}). `rarefold run` writes them."
            )

    def finish(self, report: Path | None = None) -> None:
        """Make the project's other files agree with the history. It is safe to repeat.

        This deletes a version that a kill left unpublished, and updates the copies of the live
        model, its list of batches and its report. `report` is a folder to copy the report from,
        in place of the version's own.
        """
        record = self.record
        project = self.project
        going_live = 0
        # If the marker is damaged, an unpublished version's folder stays and its number is skipped.
        with suppress(FileNotFoundError, ValueError):
            number, kind = self._unfinished.read_text().split()
            going_live = int(number)
        if going_live and kind == "new" and not record.version(going_live):
            folders.discard_version(project, going_live)
        highest = max((version["version"] for version in record.versions), default=0)
        if highest > highest_published(project):
            write_text(project.state / "highest_version", str(highest))
        folders.refresh_copies(project, record)
        if going_live and going_live == record.current:
            folders.copy_report(project, report or version_folder(project.models, going_live))
        self._unfinished.unlink(missing_ok=True)


def _require_servable(project: Project, version: Version) -> None:
    """Raise unless a stored version's file is unchanged and loads here."""
    path = model_file(project, version["version"])
    if not folders.is_intact(project, version):
        raise RarefoldError(
            f"{path} is missing or damaged. Restore it with `dvc pull` or "
            "`dvc checkout --force`, or choose another version."
        )
    require_loadable(project, path, version["recipe"], f"Version {version['version']}")


def recovered_history(project: Project) -> History:
    """Return the project's history, after migrating an old format and cleaning up after a kill.

    This writes files, so the caller holds the project's lock.
    """
    repair_after_kill(project)
    for folder in (project.models, project.models / "versions", project.batches, project.reports):
        for leftover in folder.glob(".partial-*"):
            if leftover.is_dir():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
    stored = stored_record(project)
    if stored is not None and stored["format"] == FORMAT:
        record = parsed_record(project, stored)
    else:
        record = migration.migrate(project, stored)
    if project.history.exists():
        migration.remove_format_1(project, record)
    history = History(project, record)
    history.finish()
    return history


def roll_back(project: Project, number: int | None) -> int:
    """Make a stored version live, by default the previous one, and return its number.

    If `history.json` is damaged and a version is named, it is rebuilt from the versions' folders.
    """
    try:
        history = recovered_history(project)
    except DamagedRecord:
        if number is None or not (version_folder(project.models, number) / STAMP).exists():
            raise
        # Check first, since rebuilding the history writes files.
        _require_servable(project, read_json(version_folder(project.models, number) / STAMP))
        history = History(project, rebuilt_record(project, number))
        (project.state / UNFINISHED).unlink(missing_ok=True)
    number = history.roll_back(number)
    try:
        commit_reports(project)
    except (OSError, RarefoldError) as error:
        warn(f"dvc.lock still names the withdrawn report ({error}). Run `rarefold run`.")
    return number


def accept_table(project: Project) -> None:
    """Note that the user vouches for the present table, so that the gate lets its model pass."""
    write_text(project.state / ACCEPTED, recipe_of(project, project.params())["table"])
    (project.state / DECLINED).unlink(missing_ok=True)


def require_table_not_declined(project: Project, params: Params) -> None:
    """Raise if the table is the one that a run has declined, which an update would train on too."""
    path = project.state / DECLINED
    if path.exists() and path.read_text() == recipe_of(project, params)["table"]:
        raise RarefoldError(
            f"`rarefold run` has declined the model of {params.data.path}. {REMEDY}"
        )


def _require_no_harm(
    project: Project, live: Version, recipe: Recipe, objection: Callable[[Version], str]
) -> None:
    """Raise if only the table has changed since the live version, and the gate objects to that."""
    table, accepted = recipe["table"], project.state / ACCEPTED
    # Format 1 recorded no table.
    is_new_table = live["recipe"]["table"] not in ("", table)
    if not is_new_table or recipe | {"table": live["recipe"]["table"]} != live["recipe"]:
        return
    if not (accepted.exists() and accepted.read_text() == table) and (reason := objection(live)):
        write_text(project.state / DECLINED, table)
        folders.copy_report(project, version_folder(project.models, live["version"]))
        report = project.interim("evaluate") / folders.REPORT
        raise CheckFailed(
            f"The table has changed, and its model is declined. {reason}\n"
            f"Version {live['version']} stays live. The declined model's report is {report}.\n"
            f"{REMEDY}"
        )


def publish_trained(
    project: Project, objection: Callable[[Version], str] | None = None
) -> int | None:
    """Publish the model that the pipeline has evaluated, and return the live version's number.

    It is not published if its batches differ from the live model's, if it has columns of noise, or
    if it would bring back a version that was rolled back. `objection` gives the gate's reason to
    prefer the live version, for which `CheckFailed` is raised if the settings are unchanged.
    """
    history = recovered_history(project)
    draft = project.interim("evaluate")
    description = read_json(draft / STAMP)
    live = history.record.live
    if description["batches"] != [asdict(batch) for batch in history.record.learned(project)]:
        warn("The pipeline's model has other batches than the live one. Run `rarefold run`.")
        return history.current
    if description["recipe"]["settings"].get("manifold-augment.p"):
        print("A model with columns of noise is an experiment, so it is not published.")
        return history.current
    withdrawn = history.holding_back(description["recipe"])
    if live is None or withdrawn is None:
        if live and objection:
            _require_no_harm(project, live, description["recipe"], objection)
        (project.state / DECLINED).unlink(missing_ok=True)
        return history.publish(project.trained, draft, "run")
    if live["identity"] != description["identity"]:
        print(
            f"The pipeline makes the model of version {withdrawn['version']} again, which was "
            f"rolled back, so version {live['version']} stays live and reports/ describes that. "
            "Change params.yaml or the table, or restore it with "
            f"`rarefold rollback {withdrawn['version']}`."
        )
        folders.copy_report(project, version_folder(project.models, live["version"]))
    return history.current
