"""Rebuilding the history from the versions' folders, when it is lost or Git restored an old one."""

from dataclasses import asdict
from typing import Any

from rarefold._core.files import file_digest, free_path, read_json
from rarefold.model.live import STAMP, version_folder
from rarefold.project.data.ledger import Batch, Entry
from rarefold.project.layout import Project
from rarefold.project.versions.folders import copy_file
from rarefold.project.versions.record import FORMAT, Record, Version, now, stored_versions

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
