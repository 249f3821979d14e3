"""Noting a scored file in its project's log, with how far it has drifted."""

from pathlib import Path

import pandas as pd

from rarefold.evaluation.drift import SAMPLE, drift
from rarefold.project.layout import Project
from rarefold.project.versions.scored import log_scored
from rarefold.serving.scoring.predict import Scored


def note_scored(
    project: Project, model: Path, version: int | None, path: Path, scored: Scored
) -> None:
    """`model` is the file of that version, whose folder has a sample of its training rows."""
    moved = pd.Series(dtype=float)
    if (known := model.with_name(SAMPLE)).exists():
        moved = drift(scored.sample, pd.read_parquet(known))
    entry = {
        "file": path.resolve().name,
        "version": version,
        "rows": scored.rows,
        "alarms": scored.alarms,
        "drift": moved[moved > 0].head(5).to_dict() if len(moved) else None,
        "findings": len(scored.findings),
    }
    log_scored(project, entry)
