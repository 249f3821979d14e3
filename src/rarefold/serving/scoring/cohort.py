"""External validation: a report on a labelled file that the model was not trained on."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import CheckFailed, RarefoldError, counted, listing, warn
from rarefold._core.findings import gathering
from rarefold._core.numerics import Array
from rarefold.evaluation.importance import permutation_importances
from rarefold.evaluation.summary import evaluate
from rarefold.evaluation.unseen import unknown_figures, without_unseen, write_unseen_only
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.live import version_folder
from rarefold.model.scorer import Rows
from rarefold.model.sketch import rows_in_common
from rarefold.parameters.params import Evaluate
from rarefold.project.data.held_out_rows import SPLIT
from rarefold.project.data.overlap import row_keys
from rarefold.project.data.row_files import columns_for
from rarefold.project.data.rows import ROW, numbered, read_batch
from rarefold.project.layout import Project
from rarefold.project.run.assessment import METRICS_FORMAT, write_results
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.reading import read_record
from rarefold.reading.inputs import read_event_log, read_pieces
from rarefold.schema.batch_check import WRONG_NUMBERS
from rarefold.schema.repeats import row_hashes
from rarefold.serving.opening import StoredScorer

# A few stray cells hardly move a figure.
MAX_MISREAD_FRACTION = 0.02
# The standard errors allowed for on a count of rows that are equal by chance.
CHANCE_ERRORS = 3


def evaluate_file(
    scorer: StoredScorer,
    path: Path,
    out: Path,
    wanted: Evaluate,
    events: Path | None = None,
    independent: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Evaluate the model on a labelled file, write a report into `out`, and return the metrics.

    Nothing is fitted, and rows that the model has learned are left out.
    `wanted` has the `evaluate` parameters, and `reading` has options for
    reading the file. `events` is the log of the file's events, for a model that was trained on one.
    `independent` says that each row is a separate case, so that the file needs no group.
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
    typed, unseen = without_unseen(model, typed)
    if bool(events) != task.needs_log:
        raise RarefoldError(
            "A model that was trained on a log of events needs --events, and no other takes it."
        )
    log = read_event_log(events, schema) if events else None
    given = numbered(task.conform(typed), schema, 0)
    if schema.group and schema.group not in given and not independent:
        raise CheckFailed(
            f"In training, the rows of one {schema.group!r} were one case, and {path} has no such "
            "column. Without it the intervals would be too narrow. Add it, or give --independent "
            "if each row is a separate case."
        )
    n_given = len(given)
    with gathering() as gathered:
        given = task.in_reach(given)
        rows = task.later_examples(given, model.history, log)
    n_without_outcome = len(given) - rows[ROW].nunique()  # a register's row has many periods
    is_learned = _learned_rows(scorer, rows, path)
    # A paper counts the censored rows too.
    cohort = (given if schema.follow_up else rows).drop(rows.index[is_learned])
    rows = rows[~is_learned]
    n_learned = int(is_learned.sum())
    if n_learned and "sampled_from" in model.about:
        raise CheckFailed(
            f"{path} has {counted(n_learned, 'row')} that the model has learned. Its table passed "
            "data.max_rows, so the rows that its sample left out would pass for new ones, and "
            "nearly all are common. Give only rows that were not in that table."
        )
    class_indices = rows[schema.target].to_numpy()
    has_both = len(np.unique(np.isin(class_indices, schema.rare))) == 2
    unknown = unknown_figures(model, rows, unseen)
    if unknown and not has_both:
        return write_unseen_only(out, path, {"format": METRICS_FORMAT, **unknown})
    if not len(rows) and n_learned:
        raise RarefoldError(
            f"The model has learned all {n_learned:,} rows of {path}, so they cannot test it. Its "
            "own report has its figures on rows that were held out."
        )
    if task.has_rare_rows and not has_both:
        besides = f", besides the {n_learned:,} that it has learned" if n_learned else ""
        raise RarefoldError(
            f"{path} must have both rare and common rows to evaluate a model on{besides}."
        )
    cases = task.cases(rows, task.split_groups(rows, class_indices, "", "auto"))

    notes = [f"Left out {counted(n_unlabelled, 'row')} with no label."] if n_unlabelled else []
    if n_learned:
        notes.append(f"Left out {counted(n_learned, 'row')} that the model has learned.")
    notes += gathered.mends
    answers, caveats = scorer.score(Rows(rows, rows))
    predicted = answers.probabilities, answers.predicted, schema.rare
    forecasts = model.head.forecasts(answers.scores)
    predictions = HeldOutPredictions(rows, class_indices, cases, *predicted, forecasts)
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
    split |= {"unlabelled": n_unlabelled, "without_outcome": n_without_outcome}
    split["out_of_reach"] = n_given - len(given)
    summary |= {"split": split, "checks": {}, "doubts": caveats, "notes": notes}
    files = {0: (path, parser.reading)}
    read_columns = partial(columns_for, cohort, schema=schema, files=files, key="evaluate.by")
    importances = permutation_importances([(model, rows)], rows)
    summary |= evaluate(model, predictions, rows, importances, wanted, read_columns, cohort)
    summary["metrics"] |= unknown
    if n_learned:
        summary["metrics"]["learned_rows_left_out"] = n_learned
    if model.version is not None:
        summary["metrics"]["version"] = model.version
    write_results(out, model, str(path), summary, {"external": cohort})
    # Another site's categories and gaps are what such a file is there to test.
    n_misread = sum(cause.endswith(WRONG_NUMBERS) for cause in answers.doubtful)
    if n_misread > MAX_MISREAD_FRACTION * len(rows):
        raise CheckFailed(
            f"{n_misread:,} of the {len(rows):,} rows of {path} have numbers that look broken, so "
            f"the figures in {out} may not be the model's. Correct the columns named above."
        )
    return summary["metrics"]


def _learned_rows(scorer: StoredScorer, rows: pd.DataFrame, path: Path) -> Array:
    """Return a mask of the rows that the model has learned, from its version's record of them.

    A model's file tells only about how many there are, so this raises if it has others.
    """
    model, schema = scorer.model, scorer.schema
    is_learned = np.zeros(len(rows), bool)
    record = _record_of_rows(scorer)
    if record and all(name in rows for name in schema.context):
        recorded = read_stored_table(record, columns=["key", "side"])
        if not model.about.get("refitted"):
            recorded = recorded[recorded["side"] == "train"]
        is_known = np.isin(row_keys(rows, schema), recorded["key"])
        is_learned = is_known
        if is_known.sum() < len(recorded):
            is_learned = _beyond_chance(rows[schema.compared()], is_known, len(recorded))
    sketch = model.about.get("sketch")
    if sketch and not is_learned.all() and (n := rows_in_common(sketch, rows[~is_learned], schema)):
        needed = f", with the columns {listing(schema.context)}" if schema.context else ""
        raise CheckFailed(
            f"The model has learned about {n:,} of the {len(rows):,} rows of {path}, which would "
            "inflate every figure, and its file cannot tell which. Remove them, or evaluate the "
            f"file in the project that trained the model{needed}."
        )
    return is_learned


def _beyond_chance(rows: pd.DataFrame, is_known: Array, n_learned: int) -> Array:
    """Return those of the rows that equal a learned one, where chance does not explain how many do.

    Fresh rows equal learned ones as often as they equal each other. That is far more often if they
    have gaps, so each pattern of gaps is judged apart.
    """
    patterns = row_hashes(rows.isna())
    copies = pd.Series(row_hashes(rows))
    n_pairs = copies.groupby(copies).cumcount().groupby(patterns).transform("sum").to_numpy()
    by_chance = 2 * (n_pairs + CHANCE_ERRORS * np.sqrt(n_pairs)) * n_learned / len(rows)
    return is_known & (
        pd.Series(is_known).groupby(patterns).transform("sum").to_numpy() > by_chance
    )


def _record_of_rows(scorer: StoredScorer) -> Path | None:
    """Return the model's `split.parquet`: beside it, or in its own project or the current one."""
    folders = [scorer.path.parent]
    for place in (scorer.path.parent, Path.cwd()):
        with suppress(RarefoldError):
            project = Project.find(place)
            folders += [
                version_folder(project.models, version["version"])
                for version in read_record(project).versions
                if version["identity"] == scorer.model.about.get("identity")
            ]
    return next((folder / SPLIT for folder in folders if (folder / SPLIT).exists()), None)
