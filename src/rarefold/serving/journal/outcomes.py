"""The known outcome of each row in the journal, and the promise of the version that scored it."""

import json

import numpy as np
import pandas as pd

from rarefold.evaluation.promises import Rates, promised
from rarefold.history.outcomes import EVENT_TIME, outcomes
from rarefold.model.live import version_folder
from rarefold.project.layout import Project
from rarefold.schema.timeline import ticks
from rarefold.schema.training_rows import UNKNOWN
from rarefold.tasks.base import Task


def with_truth(scored: pd.DataFrame, task: Task, log: pd.DataFrame | None) -> pd.DataFrame:
    """Return `Journal.table` with the columns "truth" and "unit" that `evaluation.live` reads."""
    truth = scored["rare"].where(scored["settled"])
    scored = scored.assign(truth=truth, unit=np.arange(len(scored)))
    schema = task.schema
    timeline = schema.timeline
    dated = scored[scored["time"].notna()]
    if not timeline or dated.empty:
        return scored
    rows = pd.DataFrame({schema.entity: dated["entity"], schema.time: dated["time"]})
    labels = dated["truth"].fillna(UNKNOWN if log is None else 0).to_numpy(int)
    codes, rows[EVENT_TIME] = outcomes(rows, schema, labels, log)
    if log is not None and timeline.shared_calendar:
        # The log may not have been kept up, and every later alarm would then look false.
        is_past_log = dated["time"] + timeline.horizon > ticks(log[schema.time]).max()
        codes = np.where(is_past_log, UNKNOWN, codes)
    scored.loc[dated.index, "truth"] = np.where(codes == UNKNOWN, np.nan, codes)
    cases = task.cases(rows, np.arange(len(rows)))
    scored.loc[dated.index, "unit"] = len(scored) + cases
    return scored


def promise_of_version(project: Project, version: int) -> Rates:
    """Return what a version's report promised, or nothing if this machine lacks its metrics."""
    try:
        path = version_folder(project.models, version) / "metrics.json"
        return promised(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
