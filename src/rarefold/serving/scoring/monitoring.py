"""Recording each scored file in its project's log, with its alarm count and its drift."""

from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold.evaluation.drift import SAMPLE, drift
from rarefold.project.layout import Project
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.scored import log_scored
from rarefold.serving.opening import StoredScorer
from rarefold.serving.scoring.predict import Scored

# Only the most drifted columns are logged, so that the log stays small for wide tables.
MAX_DRIFTED_COLUMNS = 5


def note_scored(project: Project, scorer: StoredScorer, path: Path, scored: Scored) -> None:
    """Log that the file `path` was scored, with its alarms and its drift from the training rows.

    Drift is measured against the subsample of training rows beside the model's file, and is logged
    as None if that is missing or damaged.
    """
    column_drift = pd.Series(dtype=float)
    training_sample = scorer.path.with_name(SAMPLE)
    if training_sample.exists():
        try:
            training_rows = read_stored_table(training_sample, list(scored.sample.columns))
        except RarefoldError as error:  # the predictions do not depend on it
            warn(f"Drift was not measured. {error}")
        else:
            column_drift = drift(scored.sample, training_rows)
    most_drifted = column_drift[column_drift > 0].head(MAX_DRIFTED_COLUMNS)
    entry = {
        "file": path.resolve().name,
        "version": scorer.model.version,
        "rows": scored.rows,
        "alarms": scored.alarms,
        "drift": most_drifted.to_dict() if len(column_drift) else None,
        "findings": len(scored.findings),
        "held": bool(scored.faults),
    }
    log_scored(project, entry)
