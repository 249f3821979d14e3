"""A version's immutable folder, and the copies of it that people and programs open."""

import hashlib
import shutil
from pathlib import Path

from rarefold._core.files import file_digest, replacing, write_json, write_text
from rarefold.model.live import MODEL, STAMP, stamp, version_folder
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.tracking import pointer, track
from rarefold.project.versions.record import FORMAT, Record, Version, model_file

REPORT, METRICS, OUT_OF_FOLD = "report.html", "metrics.json", "out_of_fold.csv"


def copy_file(source: Path, target: Path) -> None:
    if target.is_symlink():
        target.unlink()  # DVC may have linked it to its cache, which must not be written
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def store_version(project: Project, version: Version, model: Path, draft: Path) -> None:
    """Write the folder from a model and its assessment. It counts once the record lists it."""
    folder = version_folder(project.models, version["version"])
    scratch = folder.with_name(f".partial-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        for path in draft.rglob("*.*"):
            copy_file(path, scratch / path.relative_to(draft))
        with replacing(scratch / MODEL) as copy:
            shutil.copyfile(model, copy)
            stamp(copy, version["version"])
        version["checksum"] = file_digest(scratch / MODEL)
        write_json(scratch / STAMP, {"format": FORMAT, **version})
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    pointer(folder).unlink(missing_ok=True)
    track(project, folder)


def discard_version(project: Project, number: int) -> None:
    """For a folder that the record never came to list."""
    folder = version_folder(project.models, number)
    pointer(folder).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def is_intact(project: Project, version: Version) -> bool:
    path = model_file(project, version["version"])
    return path.is_file() and file_digest(path) == version["checksum"]


def refresh_copies(project: Project, record: Record) -> None:
    """Make `models/model.skops` and the stages' list of batches those of the live version."""
    if (live := record.live) is None:
        return
    learned, listed = record.learned(project), project.batches / "learned.json"
    if not listed.exists() or ledger.learned(project) != learned:
        ledger.set_learned(project, learned)
    if not is_intact(project, live):
        return
    if not project.model.is_file() or file_digest(project.model) != live["checksum"]:
        copy_file(model_file(project, live["version"]), project.model)
    in_dvc = hashlib.md5(project.model.read_bytes(), usedforsecurity=False).hexdigest()
    if not pointer(project.model).exists() or in_dvc not in pointer(project.model).read_text():
        track(project, project.model)


def show_report(project: Project, folder: Path) -> None:
    """Put a model's report, metrics and plots under `reports/`."""
    if not (folder / REPORT).exists():
        return
    for stale in project.reports.glob("plots/*"):
        stale.unlink()
    (project.reports / "plots").mkdir(parents=True, exist_ok=True)
    for path in (*folder.glob("plots/*"), folder / OUT_OF_FOLD, folder / REPORT, folder / METRICS):
        target = project.reports / path.relative_to(folder)
        if path.exists():
            copy_file(path, target)
        else:
            write_text(target, "row\n")  # DVC expects the file, and format 1 had none
