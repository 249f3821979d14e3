"""Scoring a raw file one chunk at a time, so that memory does not grow with its size."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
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
from rarefold.model.model_file import load_model
from rarefold.model.table_model import TableModel
from rarefold.reading.write import stream_csv, write_table
from rarefold.serving.journal.access import JournalAccess, entries_for, recording
from rarefold.serving.scoring.answers import (
    Answers,
    Asked,
    answer,
    check_threshold,
    filled,
    reason_columns,
    reasons_for,
)
from rarefold.serving.scoring.by_sample import BySample
from rarefold.serving.scoring.pieces import Piece, pieces_of
from rarefold.serving.scoring.spreading import in_order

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
    model: TableModel,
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
    journal: JournalAccess | None = None,
    **reading: Any,
) -> Iterator[pd.DataFrame]:
    """Yield tables of predictions for a file: for every row, or for the `top` likeliest to be rare.

    The options are those of `rarefold predict`. After the last chunk, `afterwards` is called with
    a summary. Rows that are unlike the training rows then give a `BatchWarning`. With `strict`,
    a fault such as a change of unit raises `Held` instead.

    Rows are recorded in the `journal` before they are yielded. With `strict` they are recorded at
    the end, and only if the file is not held back, so that faulty rows enter no history.
    """
    model.require_usable()
    check_threshold(threshold)
    if by and (explain or id):
        raise RarefoldError("--by gives a row for each sample, so it takes no --explain or --id.")
    asked = Asked.of(model, quantiles, above)
    if by and (model.schema_.amount or model.schema_.predicts_value):
        raise RarefoldError("--by pools the odds of replicates, and not their amounts or values.")
    samples = BySample(model, by) if by else None
    if explain:
        model.explainer()  # build it once, before any thread needs it
    check = model.batch_check()
    summary = Scored()
    top_rows = _TopRows(top or 0)
    # With `top`, only the rows that are kept in the end are explained.
    explain_chunks = explain and not top
    tasks = (
        (chunk, (chunk.rows, threshold, chunk.given if explain_chunks else None, asked))
        for chunk in pieces_of(model, path, id, journal, by, **reading)
    )
    scored = in_order(_score_chunk, model, tasks, jobs, scheduler)
    with recording(journal, at_end=strict) as record:
        with progress(None, "Predicting", " rows") as bar:
            for chunk, (answers, reasons) in scored:
                alarms = answers.usual_alarms
                check.add(chunk.rows, alarms)
                if afterwards:
                    summary.add(chunk.rows[columns_checked_for_drift(model.schema_)], alarms)
                if chunk.ids is not None:
                    rows = chunk.rows, chunk.context, chunk.ids
                    record(entries_for(model, *rows, answers.risk, alarms))
                table = _output_table(model, chunk.identifiers, answers.columns | reasons)
                if samples:
                    samples.add(chunk.identifiers, answers)
                elif top:
                    imputed = filled(model, chunk.rows) if explain else None
                    top_rows.add(table, answers, chunk, imputed)
                else:
                    yield table
                bar.update(len(table))
        if samples:
            names, answers = samples.answers(threshold)
            table = _output_table(model, names, answers.columns)
            yield table.iloc[np.argsort(-answers.risk, kind="stable")[:top]] if top else table
        elif top:
            yield top_rows.table(model, explain)
        findings = check.findings()
        summary.findings = findings
        summary.faults = check.faults() if strict else []
        if afterwards:
            afterwards(summary)
        if summary.faults:
            lines = "".join(f"\n- {fault}" for fault in summary.faults)
            raise Held(f"{path} is unlike the training rows, so it is held back:{lines}")
    if strict and not model.schema_.training_rows:
        findings = ["This model has no record of its training columns. Train it again for checks."]
    for finding in findings:
        warn(finding, BatchWarning)


def _score_chunk(
    model: TableModel,
    rows: pd.DataFrame,
    threshold: float | None,
    as_written: pd.DataFrame | None,
    asked: Asked | None = None,
) -> tuple[Answers, dict[str, Any]]:
    """Return the rows' predictions, and their reason columns if `as_written` has the raw values."""
    answers = answer(model, rows, threshold, asked)
    if as_written is None:
        return answers, {}
    reasons = reasons_for(model, as_written, filled(model, rows), answers.alarms)
    return answers, reason_columns(reasons)


def _output_table(
    model: TableModel, identifiers: pd.DataFrame, columns: dict[str, Any]
) -> pd.DataFrame:
    """Return the identifying columns, followed by the predictions and the model's version."""
    if model.version_ is not None:
        # A user's own column called "version" keeps its name.
        name = "model_version" if "version" in identifiers else "version"
        columns = columns | {name: model.version_}
    return identifiers.drop(columns=list(columns), errors="ignore").assign(**columns)


class _TopRows:
    """The `count` rows with the highest risk or expected loss so far. Ties keep the earlier row."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.tables: dict[str, pd.DataFrame] = {}

    def add(
        self, table: pd.DataFrame, answers: Answers, chunk: Piece, imputed: pd.DataFrame | None
    ) -> None:
        """Merge in one chunk's predictions. `imputed` is needed only to explain them later."""
        risk = answers.columns.get("expected_loss", answers.risk)
        new = {"output": table, "risk": pd.DataFrame({"risk": risk})}
        if imputed is not None:
            new |= {"as_written": chunk.given, "imputed": imputed}
        joined = {name: pd.concat([self.tables.get(name), rows]) for name, rows in new.items()}
        order = np.argsort(-joined["risk"]["risk"].to_numpy(), kind="stable")[: self.count]
        self.tables = {name: rows.iloc[order] for name, rows in joined.items()}

    def table(self, model: TableModel, explain: bool) -> pd.DataFrame:
        """Return the kept rows' predictions, highest risk first, with reasons if `explain`."""
        table = self.tables["output"]
        if not explain:
            return table
        # All of these rows will be reviewed, so each is explained as if it were an alarm.
        alarms = np.ones(len(table), bool)
        reasons = reasons_for(model, self.tables["as_written"], self.tables["imputed"], alarms)
        return table.assign(**reason_columns(reasons))


def predict_file(
    model_path: Path,
    path: Path,
    output: Path | None,
    trusted: Iterable[str] = (),
    strict: bool = False,
    **options: Any,
) -> int:
    """Load a model, write its predictions for a file, and return the number of rows written.

    They go to `output`, or else to standard output as CSV. `options` go to `predictions`.
    """
    inputs = [file for file in (path, model_path) if file.exists()]
    if output and output.exists() and any(output.samefile(file) for file in inputs):
        raise RarefoldError(
            f"{output} is one of the inputs, and would be lost. Name another output."
        )
    if output and path.is_dir() and output.resolve().is_relative_to(path.resolve()):
        raise RarefoldError(f"{output} would become part of {path}. Name an output outside it.")
    chunks = predictions(load_model(model_path, trusted), path, strict, **options)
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
