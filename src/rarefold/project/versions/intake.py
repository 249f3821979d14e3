"""Checking a new batch of labelled rows, and then storing it or rejecting it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError, counted
from rarefold._core.files import file_digest, free_path, replacing, write_text
from rarefold.parameters.params import Params
from rarefold.project.data.inbox import StillChanging
from rarefold.project.data.ledger import Batch
from rarefold.project.data.rows import read_batch
from rarefold.project.layout import Project
from rarefold.project.tracking import track
from rarefold.quality.statistics import jumps, raw_statistics
from rarefold.quality.suites import Check, failures, run_suite
from rarefold.schema.repeats import row_hashes
from rarefold.tasks.base import Task

# These options are recorded with a batch as they were used on its arrival, so that a later
# training file cannot change how it is read.
RECORDED_OPTIONS = (
    "sheet", "encoding", "header", "skip", "quotes", "usual_decimal", "usual_dayfirst", "trace",
    "decimal", "dayfirst",
)  # fmt: skip


class Rejected(CheckFailed):
    """A batch could not be read or failed its checks, and was copied to `data/rejected/`."""

    def __init__(self, message: str, checks: list[Check], reasons: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.checks = checks
        self.reasons = reasons


def checked_batch(
    project: Project,
    params: Params,
    path: Path,
    task: Task,
    known: pd.DataFrame,
    reading: dict[str, Any],
    given: Path | None = None,
) -> tuple[Batch, pd.DataFrame, list[Check]]:
    """Read and check a batch, and return its ledger record, its conformed rows and the checks.

    It is compared with `known`, the rows that the project already has. `reading` has the user's
    options for this file. A batch that cannot be read or fails a check raises `Rejected`.
    `given` is the user's own file, if the batch was made from it.
    """
    schema = task.schema
    parser = schema.parser(**reading)
    checksum = file_digest(path)
    try:
        typed, n_unlabelled = read_batch(path, task, parser)
        rows = task.conform(typed)
    except RarefoldError as error:
        raise reject(project, given or path, [str(error)], []) from None
    if n_unlabelled:
        print(f"Left out {counted(n_unlabelled, 'row')} with no label.")
    features = rows[list(schema.features)]
    codes = rows[schema.target].clip(lower=0)  # an entity's row may have no label yet
    tables = raw_statistics(features, codes, schema.classes, params.checks.max_missing_per_row)
    limits = {**params.checks.model_dump(), **params.update.model_dump()}
    checks = run_suite(project.suite("raw"), {"rows": typed, **tables}, limits, is_batch=True)
    checks += run_suite(
        project.suite("batch"), {"rows": typed, "columns": jumps(features, known)}, limits
    )
    if reasons := failures(checks):
        raise reject(project, given or path, reasons, checks)

    batch_id = joblib.hash(np.sort(row_hashes(rows)))[:16]
    is_compressed = path.suffixes[-2:-1] in ([".csv"], [".tsv"], [".arff"])
    suffix = "".join(path.suffixes[-2:]) if is_compressed else path.suffix
    options = {key: getattr(parser.reading, key) for key in RECORDED_OPTIONS}
    options |= {key: value for key, value in reading.items() if key not in RECORDED_OPTIONS}
    batch = Batch(batch_id, f"{batch_id}-{checksum[:8]}{suffix.lower()}", checksum, options)
    return batch, rows, checks


def reject(project: Project, path: Path, reasons: list[str], checks: list[Check]) -> Rejected:
    """Copy the file to `data/rejected/` with the reasons beside it, and return the error."""
    copy = free_path(project.root / "data/rejected" / path.name)
    with replacing(copy) as scratch:
        shutil.copyfile(path, scratch)
    write_text(copy.with_name(f"{copy.name}.reason.txt"), "\n".join(reasons) + "\n")
    lines = "".join(f"\n- {reason}" for reason in reasons)
    return Rejected(
        f"{path.name} was rejected, and the model is unchanged:{lines}\nA copy is at {copy}.",
        checks,
        reasons,
    )


def keep(project: Project, path: Path, batch: Batch) -> None:
    """Store an exact, read-only copy of a batch's file under `data/batches/`, and add it to DVC."""
    stored = project.batches / batch.file
    if stored.is_symlink():
        stored.unlink()  # DVC may have linked it to its cache
    with replacing(stored) as scratch:
        shutil.copyfile(path, scratch)
        if file_digest(scratch) != batch.checksum:
            raise StillChanging(
                f"{path} changed while it was being read. Try again when it is complete."
            )
    track(project, stored)
    stored.chmod(0o444)
