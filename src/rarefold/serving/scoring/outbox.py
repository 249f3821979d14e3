"""What a scored file leaves behind: its predictions in the outbox, and a line in the log."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile

import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.files import free_path, replacing
from rarefold.metrics.live import SAMPLE, drift
from rarefold.project.layout import Project
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.scored import log_scored
from rarefold.reading.write import stream_csv, write_table
from rarefold.serving.opening import StoredScorer
from rarefold.serving.scoring.predict import Held, Scored

# Writing a file's predictions to the outbox, even if the batch check holds the file back.

# A held file's predictions are marked this many rows at a time, which bounds the memory.
ROWS_AT_ONCE = 100_000


def write_to_outbox(chunks: Iterable[pd.DataFrame], outbox: Path, name: str) -> Path:
    """Write the chunks from `predictions` for the file `name`, and return their path.

    If the file is held back they get a column `doubtful` and another suffix, so that a program that
    collects `*.predictions.csv` does not act on them. `Held` is then raised with their path.
    """
    outbox.mkdir(parents=True, exist_ok=True)
    # Whether the file is held is known only after its last row.
    with TemporaryFile("w+", encoding="utf-8", newline="", dir=outbox) as buffer:
        try:
            stream_csv(chunks, buffer)
        except Held as held:
            buffer.seek(0)
            output = free_path(outbox / f"{name}.doubtful.csv")
            with pd.read_csv(buffer, dtype=str, na_filter=False, chunksize=ROWS_AT_ONCE) as tables:
                write_table((table.assign(doubtful=True) for table in tables), output)
            raise Held(f"{held}\nIts predictions are in {output}, marked as doubtful.") from None
        buffer.seek(0)
        output = free_path(outbox / f"{name}.predictions.csv")
        with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            shutil.copyfileobj(buffer, file)
    return output


# Recording each scored file in its project's log, with its alarm count and its drift.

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
