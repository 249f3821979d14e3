"""Checking a new batch, and keeping it or setting it aside."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError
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
from rarefold.schema.schema import Schema


class Rejected(CheckFailed):
    """A batch that was set aside."""

    def __init__(self, message: str, checks: list[Check], reasons: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.checks, self.reasons = checks, reasons


def checked_batch(
    project: Project,
    params: Params,
    path: Path,
    schema: Schema,
    known: pd.DataFrame,
    reading: dict[str, Any],
) -> tuple[Batch, pd.DataFrame, list[Check]]:
    """The batch's record, its conformed rows and its checks. A bad one raises `Rejected`."""
    parser, checksum = schema.parser(**reading), file_digest(path)
    try:
        typed, unlabelled = read_batch(path, schema, parser)
        rows = schema.conform(typed)
    except RarefoldError as error:
        raise _set_aside(project, path, [str(error)], []) from None
    if unlabelled:
        print(f"{unlabelled:,} row(s) have no label and are set aside.")
    features = rows[list(schema.features)]
    tables = raw_statistics(
        features, rows[schema.target], schema.classes, params.checks.max_missing_per_row
    )
    limits = {**params.checks.model_dump(), **params.update.model_dump()}
    checks = run_suite(project.suite("raw"), {"rows": typed, **tables}, limits, is_batch=True)
    checks += run_suite(
        project.suite("batch"), {"rows": typed, "columns": jumps(features, known)}, limits
    )
    if reasons := failures(checks):
        raise _set_aside(project, path, reasons, checks)
    name = joblib.hash(np.sort(row_hashes(rows)))[:16]
    ending = "".join(
        path.suffixes[-2:]
        if path.suffixes[-2:-1] in ([".csv"], [".tsv"], [".arff"])
        else [path.suffix]
    )
    # As it was read now, whatever a later training file shows.
    keys = ("sheet", "encoding", "header", "skip", "quotes", "usual_decimal", "usual_dayfirst")
    settled = {key: getattr(parser.reading, key) for key in keys}
    settled |= {key: value for key, value in reading.items() if key not in keys}
    return Batch(name, f"{name}-{checksum[:8]}{ending.lower()}", checksum, settled), rows, checks


def _set_aside(project: Project, path: Path, reasons: list[str], checks: list[Check]) -> Rejected:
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
    """Store the file byte for byte, and put it under DVC."""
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
