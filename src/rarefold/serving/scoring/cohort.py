"""External validation: a report on a labelled file that the model was not trained on."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, warn
from rarefold.evaluation.importance import permutation_importances
from rarefold.evaluation.summary import evaluate
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Rows
from rarefold.parameters.params import Evaluate
from rarefold.project.data.held_out_rows import SPLIT
from rarefold.project.data.overlap import MAX_DUPLICATE_RATE, row_keys
from rarefold.project.data.row_files import columns_for
from rarefold.project.data.rows import numbered, read_batch
from rarefold.project.run.assessment import write_results
from rarefold.project.versions.folders import read_stored_table
from rarefold.reading.inputs import read_event_log, read_pieces
from rarefold.serving.opening import StoredScorer


def evaluate_file(
    scorer: StoredScorer,
    path: Path,
    out: Path,
    wanted: Evaluate,
    events: Path | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Evaluate the model on a labelled file, write a report into `out`, and return the metrics.

    Nothing is fitted. `wanted` has the `evaluate` parameters, and `reading` has options for
    reading the file. `events` is the log of the file's events, for a model that was trained on one.
    """
    model = scorer.model
    if out.exists() and not out.is_dir():
        raise RarefoldError(f"--out must name a folder, and {out} is a file.")
    task = model.task
    schema = task.schema
    parser = schema.parser(**reading)
    file_columns = next(read_pieces(path, parser.reading, schema.axis)).names
    if not schema.reading.find(schema.site or "", file_columns):
        task = task.changed(site=None)  # one outside site need not name itself
        schema = task.schema
    has_context = all(schema.reading.find(name, file_columns) for name in schema.context)
    typed, n_unlabelled = read_batch(path, task, parser, has_context or model.reads_neighbours)
    if bool(events) != task.needs_log:
        raise RarefoldError(
            "A model that was trained on a log of events needs --events, and no other takes it."
        )
    log = read_event_log(events, schema) if events else None
    rows = task.later_examples(numbered(task.conform(typed), schema, 0), model.history, log)
    class_indices = rows[schema.target].to_numpy()
    if task.has_rare_rows and len(np.unique(np.isin(class_indices, schema.rare))) < 2:
        raise RarefoldError(f"{path} must have both rare and common rows to evaluate a model on.")
    cases = task.cases(rows, task.split_groups(rows, class_indices, "", "auto"))

    notes = [f"Left out {counted(n_unlabelled, 'row')} with no label."] if n_unlabelled else []
    caveats = []
    if schema.group and schema.group not in rows:
        caveats.append(
            f"The file has no {schema.group!r}, so the intervals treat the rows as independent."
        )
    has_all_context = has_context and schema.site == model.schema.site
    n_trained_on = _count_training_rows(rows, model, scorer.path.parent) if has_all_context else 0
    if n_trained_on:
        caveats.append(
            f"{n_trained_on:,} of these rows are among the training rows, which inflates the "
            "scores."
        )
    answers, findings = scorer.score(Rows(rows, rows))
    predicted = answers.probabilities, answers.predicted, schema.rare
    forecasts = model.head.forecasts(answers.scores)
    predictions = HeldOutPredictions(rows, class_indices, cases, *predicted, forecasts)
    caveats += findings
    for caveat in (*notes, *caveats):
        warn(caveat)

    model_name = "the model" if model.version is None else f"version {model.version}"
    split = {
        "evaluation": "external",
        "train": 0,
        "test": len(rows),
        "set_aside": 0,
        "rounds": 0,
        "model": model_name,
    }
    summary: dict[str, Any] = dict.fromkeys(("profile", "synthetic", "helped"))
    split |= {"unlabelled": n_unlabelled, "without_outcome": len(typed) - len(rows)}
    summary |= {"split": split, "checks": {}, "doubts": caveats, "notes": notes}
    files = {0: (path, parser.reading)}
    read_columns = partial(columns_for, rows, schema=schema, files=files, key="evaluate.by")
    importances = permutation_importances([(model, rows)], rows)
    summary |= evaluate(model, predictions, rows, importances, wanted, read_columns)
    if model.version is not None:
        summary["metrics"]["version"] = model.version
    write_results(out, model, str(path), summary, {"external": rows})
    return summary["metrics"]


def _count_training_rows(rows: pd.DataFrame, model: FittedModel, version_folder: Path) -> int:
    """Return how many of these rows the model was trained on.

    The result is 0 if the version has no record of its rows, or if duplicates are so common that
    rows would match by chance.
    """
    if not (version_folder / SPLIT).exists():
        return 0
    recorded = read_stored_table(version_folder / SPLIT, columns=["key", "side"])
    if not model.about.get("refitted"):
        recorded = recorded[recorded["side"] == "train"]
    is_known = np.isin(row_keys(rows, model.schema), recorded["key"])
    duplicate_rate = rows[model.schema.compared()].duplicated().mean()
    return int(is_known.sum()) if duplicate_rate < MAX_DUPLICATE_RATE else 0
