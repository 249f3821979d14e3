"""Making a record again from the versions' folders, when it was lost or Git took it back."""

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
    """List a stored version that the record lacks, and its batches."""
    if not (path := version_folder(project.models, number) / STAMP).exists():
        return None
    version = read_json(path, FORMAT)
    del version["format"]
    record.versions = sorted([*record.versions, version], key=lambda one: one["version"])
    logged = {batch["id"] for entry in record.updates for batch in entry["batches"]}
    record.updates += [
        _entry(batch, "published", "") | {"version": number}
        for batch in version["batches"]
        if batch["id"] not in logged
    ]
    return version


def rebuilt_record(project: Project, current: int) -> Record:
    """With `current` live and its parents before it. The damaged file is kept beside it."""
    if project.history.exists():
        copy_file(project.history, free_path(project.models / "history.damaged"))
    record = Record(current)
    for number in stored_versions(project):
        adopt(project, record, number)
    version = record.live
    while version and (version := record.version(version["parent"])):
        record.earlier.insert(0, version["version"])
    record.withdrawn = [one["version"] for one in record.versions if one["version"] > current]
    live = record.live
    record.held_back = [
        one["version"]
        for one in record.versions
        if live and one["version"] > current and one["recipe"] != live["recipe"]
    ]
    logged = {batch["file"] for entry in record.updates for batch in entry["batches"]}
    for path in sorted(project.batches.glob("[!.]*-*")):
        if path.name not in logged and path.suffix != ".dvc":
            batch = Batch(path.name.partition("-")[0], path.name, file_digest(path), {})
            record.updates.append(_entry(asdict(batch), "declined", UNKNOWN))
    return record


def _entry(batch: dict[str, Any], status: str, reason: str) -> Entry:
    file = f"data/batches/{batch['file']}"
    return {"time": now(), "file": file, "status": status, "reason": reason, "batches": [batch]}
