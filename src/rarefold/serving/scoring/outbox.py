"""What a scored file leaves behind: its predictions in the outbox, and a line in the log."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.files import free_path
from rarefold.metrics.live import SAMPLE, drift
from rarefold.project.data.inbox import unchanged
from rarefold.project.layout import Project
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.scored import log_scored
from rarefold.reading.write import write_table
from rarefold.serving.opening import StoredScorer
from rarefold.serving.scoring.predict import Scored, score_file

# Only the most drifted columns are logged, so that the log stays small for wide tables.
MAX_DRIFTED_COLUMNS = 5


def score_to_outbox(
    project: Project, scorer: StoredScorer, path: Path, outbox: Path, apart: bool
) -> tuple[Scored, Path]:
    """Score and log a file of the inbox, and return its summary and the path of its predictions.

    With `apart`, a file with doubtful rows gets another suffix, so that a program that collects
    `*.predictions.csv` and does not read their marks does not act on them.
    """
    outputs = []

    def write(tables: Iterator[pd.DataFrame], is_doubtful: bool) -> int:
        kind = "doubtful" if is_doubtful and apart else "predictions"
        outputs.append(free_path(outbox / f"{path.name}.{kind}.csv"))
        return write_table(unchanged(path, tables), outputs[-1])

    log = partial(note_scored, project, scorer, path)
    return score_file(scorer, path, write, afterwards=log), outputs[-1]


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
        "doubtful": scored.doubtful,
        "held": scored.held,
    }
    log_scored(project, entry)
