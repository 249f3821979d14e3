"""Scoring a raw file one chunk at a time, so that memory does not grow with its size."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import BatchWarning, CheckFailed, RarefoldError, warn
from rarefold._core.numerics import generator
from rarefold._core.progress import progress
from rarefold.evaluation.drift import columns_checked_for_drift
from rarefold.model.answers import Answers, Request, reason_columns
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Rows, Scorer
from rarefold.reading.write import stream_csv, write_table
from rarefold.serving.opening import StoredScorer
from rarefold.serving.scoring.by_sample import BySample
from rarefold.serving.scoring.pieces import pieces_of
from rarefold.serving.scoring.spreading import answered_in_order

# Drift is measured on this many of the file's rows, as many as a version keeps from training.
SAMPLE_ROWS = 2_000


class Held(CheckFailed):
    """A file has faults, such as a change of unit, so its predictions cannot be trusted."""


@dataclass
class Scored:
    """A summary of a scored file, for the project's log.

    `rows` and `alarms` are counts, and `findings` has the batch check's warnings. `sample` is a
    uniform random subsample of the conformed rows, for measuring drift. `faults` has the findings
    for which the file was held back, and is empty if it was not.
    """

    rows: int = 0
    alarms: int = 0
    findings: list[str] = field(default_factory=list)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)
    faults: list[str] = field(default_factory=list)

    def add(self, rows: pd.DataFrame, alarms: Any) -> None:
        """Add one chunk's rows and its mask of alarms to the counts and the subsample."""
        # Reservoir sampling: each row gets a random key, and the lowest keys so far are kept.
        keys = generator(self.rows).random(len(rows))
        lowest = np.argsort(keys)[:SAMPLE_ROWS]
        sample = pd.concat([self.sample, rows.iloc[lowest].set_axis(keys[lowest])])
        self.sample = sample.sort_index().iloc[:SAMPLE_ROWS]
        self.rows += len(rows)
        self.alarms += int(alarms.sum())


def predictions(
    scorer: Scorer,
    path: Path,
    strict: bool = False,
    id: str | None = None,
    *,
    threshold: float | None = None,
    top: int | None = None,
    explain: bool = False,
    by: str | None = None,
    quantiles: Sequence[float] | None = None,
    above: Sequence[float] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    afterwards: Callable[[Scored], None] | None = None,
    **reading: Any,
) -> Iterator[pd.DataFrame]:
    """Yield tables of predictions for a file: for every row, or for the `top` likeliest to be rare.

    The options are those of `rarefold predict`. After the last chunk, `afterwards` is called with
    a summary. Rows that are unlike the training rows then give a `BatchWarning`. With `strict`,
    a fault such as a change of unit raises `Held` instead.

    Rows are recorded in any journal before they are yielded. With `strict` they are recorded at
    the end, and only if the file is not held back, so that faulty rows enter no history.
    """
    model = scorer.model
    if by and (explain or id):
        raise RarefoldError("--by gives a row for each sample, so it takes no --explain or --id.")
    request = Request.of(model.task, threshold, quantiles, above, by_sample=bool(by))
    samples = BySample(scorer, by) if by else None
    if explain:
        model.explainer()  # build it once, before any thread needs it
    summary = Scored()
    top_rows = _TopRows(scorer, top or 0, explain)
    # With `top`, only the rows that are kept in the end are explained.
    explain_chunks = explain and not top
    tasks = (
        ((identifiers, rows), (rows.conformed, request, rows.given if explain_chunks else None))
        for identifiers, rows in pieces_of(scorer, path, id, by, **reading)
    )
    with scorer.batch(record_at_end=strict) as batch:
        with progress(None, "Predicting", " rows") as bar:
            for (identifiers, rows), answers in answered_in_order(scorer, tasks, jobs, scheduler):
                batch.add(rows, answers)
                if afterwards:
                    drifting = rows.conformed[columns_checked_for_drift(scorer.schema)]
                    summary.add(drifting, answers.usual_alarms)
                if samples:
                    samples.add(identifiers, answers)
                elif top:
                    top_rows.add(identifiers, rows, answers)
                else:
                    yield _output_table(model, identifiers, answers)
                bar.update(len(identifiers))
        if samples:
            names, answers = samples.answers(threshold)
            table = _output_table(model, names, answers)
            yield table.iloc[np.argsort(-answers.priority, kind="stable")[:top]] if top else table
        elif top:
            yield top_rows.table()
        findings = batch.check.findings()
        summary.findings = findings
        summary.faults = batch.check.faults() if strict else []
        if afterwards:
            afterwards(summary)
        if summary.faults:
            lines = "".join(f"\n- {fault}" for fault in summary.faults)
            raise Held(f"{path} is unlike the training rows, so it is held back:{lines}")
    if strict and not scorer.schema.training_rows:
        findings = ["This model has no record of its training columns. Train it again for checks."]
    for finding in findings:
        warn(finding, BatchWarning)


def _output_table(model: FittedModel, identifiers: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Return the identifying columns, followed by the predictions and the model's version."""
    columns = answers.columns | reason_columns(answers.reasons)
    if model.version is not None:
        # A user's own column called "version" keeps its name.
        name = "model_version" if "version" in identifiers else "version"
        columns[name] = model.version
    return identifiers.drop(columns=list(columns), errors="ignore").assign(**columns)


class _TopRows:
    """The `count` rows with the highest risk or expected loss so far. Ties keep the earlier row."""

    def __init__(self, scorer: Scorer, count: int, explain: bool) -> None:
        self.scorer = scorer
        self.count = count
        self.explain = explain
        self.tables: dict[str, pd.DataFrame] = {}

    def add(self, identifiers: pd.DataFrame, rows: Rows, answers: Answers) -> None:
        """Merge in one chunk's predictions."""
        model = self.scorer.model
        new = {"output": _output_table(model, identifiers, answers)}
        new["risk"] = pd.DataFrame({"risk": answers.priority})
        if self.explain:  # imputation may read the neighbours of a row, which are not kept
            new |= {"given": rows.given, "prepared": model.prepare(rows.conformed)}
        joined = {name: pd.concat([self.tables.get(name), part]) for name, part in new.items()}
        order = np.argsort(-joined["risk"]["risk"].to_numpy(), kind="stable")[: self.count]
        self.tables = {name: part.iloc[order] for name, part in joined.items()}

    def table(self) -> pd.DataFrame:
        """Return the kept rows' predictions, highest risk first, with reasons if `explain`."""
        table = self.tables["output"]
        if not self.explain:
            return table
        # All of these rows will be reviewed, so each is explained as if it were an alarm.
        alarms = np.ones(len(table), bool)
        reasons = self.scorer.reasons(self.tables["given"], self.tables["prepared"], alarms)
        return table.assign(**reason_columns(reasons))


def predict_file(
    scorer: StoredScorer, path: Path, output: Path | None, strict: bool = False, **options: Any
) -> int:
    """Write the predictions for a file, and return the number of rows written.

    They go to `output`, or else to standard output as CSV. `options` go to `predictions`.
    """
    inputs = [file for file in (path, scorer.path) if file.exists()]
    if output and output.exists() and any(output.samefile(file) for file in inputs):
        raise RarefoldError(
            f"{output} is one of the inputs, and would be lost. Name another output."
        )
    if output and path.is_dir() and output.resolve().is_relative_to(path.resolve()):
        raise RarefoldError(f"{output} would become part of {path}. Name an output outside it.")
    chunks = predictions(scorer, path, strict, **options)
    if output:
        return write_table(chunks, output)
    if not strict:
        return stream_csv(chunks, sys.stdout)
    # Buffer the output, so that a program that reads it never sees a rejected file's predictions.
    with TemporaryFile("w+", encoding="utf-8", newline="") as buffer:
        n_rows = stream_csv(chunks, buffer)
        buffer.seek(0)
        shutil.copyfileobj(buffer, sys.stdout)
    return n_rows
