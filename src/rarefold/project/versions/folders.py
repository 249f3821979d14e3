"""Each version's immutable folder, and the copies of the live version's files that users open."""

import hashlib
import shutil
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rarefold._core.errors import RarefoldError
from rarefold._core.files import file_digest, read_json, replacing, write_json, write_text
from rarefold.model.live import MODEL, STAMP, stamp, version_folder
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.tracking import pointer, track
from rarefold.project.versions.record import FORMAT, Record, Version, model_file

# pandas is imported where it is used, so that `history` and `rollback` start sooner.
if TYPE_CHECKING:
    import pandas as pd

REPORT = "report.html"
METRICS = "metrics.json"
OUT_OF_FOLD = "out_of_fold.csv"
EQUATION = "equation.csv"
SUMMARY = "summary.json"
# The folders in which only some models' reports have files.
FOLDERS = ("plots", "paper")
# DVC expects these tables of every run, so a model that has none gets the header alone.
EMPTY_TABLES = {OUT_OF_FOLD: "row\n", EQUATION: "term,coefficient\n"}
# What `dvc metrics show` and `dvc exp show` give of `metrics.json`, as far as a task has them.
SHOWN = (
    "roc_auc", "average_precision", "recall", "false_alarm_rate", "precision", "brier",
    "calibration_slope", "threshold", "cross_validation.roc_auc",
    "cross_validation.average_precision", "events.caught", "events.false_alarms_per_entity",
    "value.rmse", "value.pinball", "value.beyond_95",
)  # fmt: skip


def copy_file(source: Path, target: Path) -> None:
    """Copy a file atomically. If `target` is a symbolic link, the link itself is replaced."""
    if target.is_symlink():
        target.unlink()  # DVC may have linked it to its cache, which must not be written
    with replacing(target) as scratch:
        shutil.copyfile(source, scratch)


def store_version(project: Project, version: Version, model: Path, *drafts: Path) -> None:
    """Write a version's folder atomically, add it to DVC, and set `version["checksum"]`.

    It gets the file `model`, and the other files in the folders `drafts`. The version is not
    published until the history lists it.
    """
    folder = version_folder(project.models, version["version"])
    scratch = folder.with_name(f".partial-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)
    try:
        for source in drafts:
            for path in source.rglob("*.*"):
                if path != model:
                    copy_file(path, scratch / path.relative_to(source))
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
    """Delete the folder and the `.dvc` file of a version that was stored but never published."""
    folder = version_folder(project.models, number)
    pointer(folder).unlink(missing_ok=True)
    shutil.rmtree(folder, ignore_errors=True)


def is_intact(project: Project, version: Version) -> bool:
    """Return whether the version's model file exists and has its recorded checksum."""
    path = model_file(project, version["version"])
    return path.is_file() and file_digest(path) == version["checksum"]


def read_stored_table(path: Path, columns: list[str] | None = None) -> "pd.DataFrame":
    """Return a Parquet file from a version's folder, or raise an error that names a damaged one."""
    import pandas as pd
    from pyarrow import ArrowException

    try:
        return pd.read_parquet(path, columns=columns)
    except (ArrowException, OSError, ValueError, LookupError, TypeError):
        raise RarefoldError(
            f"{path} is damaged. Restore it with `dvc checkout --force {path.parent}.dvc`."
        ) from None


def refresh_copies(project: Project, record: Record) -> None:
    """Make `models/model.skops` and `data/batches/learned.json` match the live version."""
    live = record.live
    if live is None:
        return
    learned = record.learned(project)
    try:
        is_up_to_date = ledger.learned(project) == learned
    except ledger.DamagedLedger:
        is_up_to_date = False
    if not is_up_to_date:
        ledger.set_learned(project, learned)
    if not is_intact(project, live):
        return
    if not project.model.is_file() or file_digest(project.model) != live["checksum"]:
        copy_file(model_file(project, live["version"]), project.model)
    dvc_hash = hashlib.md5(project.model.read_bytes(), usedforsecurity=False).hexdigest()
    dvc_file = pointer(project.model)
    if not dvc_file.exists() or dvc_hash.encode() not in dvc_file.read_bytes():
        track(project, project.model)


def copy_report(project: Project, folder: Path) -> None:
    """Copy a model's report and the files that go with it from `folder` to `reports/`."""
    if not (folder / REPORT).exists():
        return
    reports = project.reports
    for name in FOLDERS:
        (reports / name).mkdir(parents=True, exist_ok=True)
        for stale in (reports / name).iterdir():
            stale.unlink()
        for path in (folder / name).glob("*"):
            copy_file(path, reports / name / path.name)
    for name in (*EMPTY_TABLES, REPORT, METRICS):
        if (folder / name).exists():
            copy_file(folder / name, reports / name)
        else:
            (reports / name).unlink(missing_ok=True)  # DVC may have linked it to its cache
            write_text(reports / name, EMPTY_TABLES[name])
    write_json(reports / SUMMARY, _shown(read_json(folder / METRICS)))


def _shown(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the few metrics that DVC shows, under the same keys."""
    shown: dict[str, Any] = {}
    for key in SHOWN:
        group, _, name = key.rpartition(".")
        if (value := (metrics.get(group, {}) if group else metrics).get(name)) is not None:
            (shown.setdefault(group, {}) if group else shown)[name] = value
    return shown
