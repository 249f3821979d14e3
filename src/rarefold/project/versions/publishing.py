"""Changing which model is live: publishing, rolling back, and finishing after a kill."""

import shutil
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError, suggestion, warn
from rarefold._core.files import read_json, write_text
from rarefold.model.live import STAMP, version_folder
from rarefold.project.data.ledger import Entry
from rarefold.project.layout import Project
from rarefold.project.recipe import Recipe
from rarefold.project.tracking import mend_after_kill
from rarefold.project.versions import folders, migration
from rarefold.project.versions.loading import require_loadable
from rarefold.project.versions.reading import current_model, highest_published, read_record
from rarefold.project.versions.rebuilding import adopt, rebuilt_record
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

__all__ = ["History", "current_model", "now", "publish_trained", "roll_back", "settled"]
# This file names the version that is going live, until its copies are in place.
UNFINISHED = "publishing"


class History:
    """A project's record. Whoever changes it holds the project's lock."""

    def __init__(self, project: Project, record: Record | None = None) -> None:
        self.project, self.record = project, record or read_record(project)
        self._unfinished = project.state / UNFINISHED

    @property
    def current(self) -> int | None:
        return self.record.current

    @property
    def versions(self) -> list[Version]:
        return self.record.versions

    def file(self, version: Version) -> Path:
        return model_file(self.project, version["version"])

    def holding_back(self, recipe: Recipe) -> Version | None:
        """The version that was rolled back, if a model from this recipe would bring it back."""
        live = self.record.live
        for version in filter(None, map(self.record.version, self.record.held_back)):
            left = version["recipe"]
            # Withdrawn settings stay withdrawn when the table grows.
            is_other = live is not None and left["settings"] != live["recipe"]["settings"]
            if recipe == left or (is_other and recipe["settings"] == left["settings"]):
                return version
        return None

    def publish(
        self, model: Path, draft: Path, source: str, decisions: Iterable[Entry] = ()
    ) -> int:
        """Make a model live, with the decisions that led to it. An equal model keeps its version.

        `draft` is the folder of its assessment.
        """
        record, project, described = self.record, self.project, read_json(draft / STAMP)
        equal = (one for one in record.versions[::-1] if one["identity"] == described["identity"])
        version = next((one for one in equal if folders.is_intact(project, one)), None)
        if version is None:
            require_loadable(project, model, described["recipe"], "The new model")
            version = self._store(model, draft, {**described, "source": source})
        elif version["version"] != record.current:
            _require_servable(project, version)
        number, before = version["version"], asdict(record)
        record.updates += [
            entry | ({"version": number} if entry["status"] == "published" else {})
            for entry in decisions
        ]
        if version not in record.versions:
            record.versions.append(version)
        if source == "run":
            record.held_back = []
            # Other settings or another file may give an equal model.
            version["recipe"] = described["recipe"]
        if number != record.current:
            record.earlier += [record.current] if record.current else []
            self._go_live(number, draft)
        elif asdict(record) != before:
            record.commit(project)
        return number

    def _store(self, model: Path, draft: Path, described: dict[str, Any]) -> Version:
        record, project = self.record, self.project
        if not project.history.exists():
            record.commit(project)  # so that a version without a record always means damage
        taken = [*stored_versions(project), *(one["version"] for one in record.versions)]
        number = max([highest_published(project), *taken]) + 1
        first = {"version": number, "parent": record.current, "published": now()}
        version: Any = {**first, **described}
        write_text(self._unfinished, f"{number} new")
        folders.store_version(project, version, model, draft)
        return version

    def note(self, decisions: Iterable[Entry]) -> None:
        """Record decisions that leave the live model as it is."""
        self.record.updates += decisions
        self.record.commit(self.project)

    def roll_back(self, number: int | None) -> int:
        """Return to a version, by default the one that was live before, and to its batches."""
        record, project = self.record, self.project
        if number is None:
            others = [one for one in record.earlier if one != record.current]
            if not others:
                raise RarefoldError("There is no earlier model to return to.")
            number = others[-1]
        if not (version := record.version(number) or adopt(project, record, number)):
            choices = suggestion(number, [one["version"] for one in record.versions])
            raise RarefoldError(f"There is no version {number}. {choices}")
        _require_servable(project, version)
        if record.current not in (None, number):
            self._withdraw_for(version)
        self._go_live(number)
        return number

    def _withdraw_for(self, version: Version) -> None:
        record, number = self.record, version["version"]
        assert record.current is not None
        lineage = [*record.earlier, record.current]
        if number in lineage:
            place = len(lineage) - 1 - lineage[::-1].index(number)
            left = set(lineage[place + 1 :])
            record.earlier = [one for one in lineage[:place] if one not in left]
        else:
            left = {record.current}
            # Undoing a rollback leaves the way back open.
            record.earlier = lineage if version["parent"] == record.current else record.earlier
        record.withdrawn = sorted({*record.withdrawn, *left})
        # The stages follow the live version's batches by themselves.
        record.held_back = [
            one["version"]
            for one in record.versions
            if one["version"] in {*record.held_back, *left} - {number}
            and (one["recipe"] != version["recipe"] or one["batches"] == version["batches"])
        ]

    def _go_live(self, number: int, report: Path | None = None) -> None:
        record = self.record
        record.current, record.withdrawn = (
            number,
            [one for one in record.withdrawn if one != number],
        )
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
        """Bring all that follows from the record into line with it. It can be repeated."""
        record, project = self.record, self.project
        number, kind = (
            self._unfinished.read_text().split() if self._unfinished.exists() else (0, "")
        )
        if (going_live := int(number)) and kind == "new" and not record.version(going_live):
            folders.discard_version(project, going_live)
        highest = max((one["version"] for one in record.versions), default=0)
        if highest > highest_published(project):
            write_text(project.state / "highest_version", str(highest))
        folders.refresh_copies(project, record)
        if going_live and going_live == record.current:
            folders.show_report(project, report or version_folder(project.models, going_live))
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


def settled(project: Project) -> History:
    """The history, after any migration and after finishing what a kill cut short."""
    mend_after_kill(project)
    for folder in (project.models, project.models / "versions", project.batches, project.reports):
        for leftover in folder.glob(".partial-*"):
            shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink()
    stored = stored_record(project)
    is_migrated = stored is not None and stored["format"] == FORMAT
    record = (
        parsed_record(project, stored or {}) if is_migrated else migration.migrate(project, stored)
    )
    if project.history.exists():
        migration.remove_format_1(project, record)
    history = History(project, record)
    history.finish()
    return history


def roll_back(project: Project, number: int | None) -> int:
    """Naming a version also rebuilds a record that is damaged."""
    try:
        history = settled(project)
    except DamagedRecord:
        if number is None or not (version_folder(project.models, number) / STAMP).exists():
            raise
        # Checked first, since rebuilding the record writes files.
        _require_servable(project, read_json(version_folder(project.models, number) / STAMP))
        history = History(project, rebuilt_record(project, number))
        (project.state / UNFINISHED).unlink(missing_ok=True)
    return history.roll_back(number)


def publish_trained(project: Project) -> int | None:
    """Publish the pipeline's evaluated model, unless it must not be. Returns the live version."""
    history, draft = settled(project), project.interim("evaluate")
    described, live = read_json(draft / STAMP), history.record.live
    is_live = live is not None and live["identity"] == described["identity"]
    if described["batches"] != [asdict(batch) for batch in history.record.learned(project)]:
        warn("The pipeline's model has other batches than the live one. Run `rarefold run`.")
    elif described["recipe"]["settings"].get("manifold-augment.p"):
        print("A model with columns of noise is an experiment, so it is not published.")
    elif live and not is_live and (left := history.holding_back(described["recipe"])):
        print(
            f"The pipeline makes the model of version {left['version']} again, which was rolled "
            f"back, so version {live['version']} stays live and reports/ describes that. Change "
            f"params.yaml or the table, or restore it with `rarefold rollback {left['version']}`."
        )
        folders.show_report(project, version_folder(project.models, live["version"]))
    elif not (is_live and history.holding_back(described["recipe"])):
        return history.publish(project.trained, draft, "run")
    return history.current
