"""Scoring a raw file, a piece at a time."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import BatchWarning, CheckFailed, RarefoldError, warn
from rarefold._core.numerics import generator
from rarefold._core.progress import progress
from rarefold.evaluation.drift import drifting_columns
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.reading.write import stream_csv, write_table
from rarefold.serving.scoring.answers import (
    Answers,
    answer,
    check_threshold,
    filled,
    reason_columns,
    reasons_for,
)
from rarefold.serving.scoring.pieces import Piece, pieces_of
from rarefold.serving.scoring.spreading import in_order

SAMPLE_ROWS = 2_000


@dataclass
class Scored:
    """What a whole file came to. `sample` is an even draw of its conformed rows."""

    rows: int = 0
    alarms: int = 0
    findings: list[str] = field(default_factory=list)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)

    def add(self, rows: pd.DataFrame, alarms: Any) -> None:
        lots = generator(self.rows).random(len(rows))
        drawn = np.argsort(lots)[:SAMPLE_ROWS]
        sample = pd.concat([self.sample, rows.iloc[drawn].set_axis(lots[drawn])])
        self.sample = sample.sort_index().iloc[:SAMPLE_ROWS]
        self.rows, self.alarms = self.rows + len(rows), self.alarms + int(alarms.sum())


def predictions(
    model: RareClassifier,
    path: Path,
    strict: bool = False,
    id: str | None = None,
    *,
    threshold: float | None = None,
    top: int | None = None,
    explain: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    afterwards: Callable[[Scored], None] | None = None,
    **reading: Any,
) -> Iterator[pd.DataFrame]:
    """A row for each of the file's, or for the `top` likeliest. Memory stays flat.

    After the last piece, a doubtful batch brings warnings, or with `strict` raises `CheckFailed`.
    """
    model.require_usable()
    check_threshold(threshold)
    if explain:
        model.explainer()  # made once, and before any thread needs it
    check, scored, best = model.batch_check(), Scored(), _Likeliest(top or 0)
    tasks = (
        (piece, (piece.rows, threshold, piece.given if explain and not top else None))
        for piece in pieces_of(model, path, id, **reading)
    )
    with progress(None, "Predicting", " rows") as bar:
        for piece, (answers, reasons) in in_order(_score, model, tasks, jobs, scheduler):
            check.add(piece.rows, answers.usual_alarms)
            if afterwards:
                scored.add(piece.rows[drifting_columns(model.schema_)], answers.usual_alarms)
            table = _table(model, piece.identifiers, answers.columns | reasons)
            if top:
                best.add(table, answers, piece, filled(model, piece.rows) if explain else None)
            else:
                yield table
            bar.update(len(table))
    if top:
        yield best.table(model, explain)
    scored.findings = findings = check.findings()
    if afterwards:
        afterwards(scored)
    if strict and findings:
        lines = "".join(f"\n- {finding}" for finding in findings)
        raise CheckFailed(f"{path} is unlike the training rows, so it was not scored:{lines}")
    if strict and not model.schema_.training_rows:
        findings = ["This model has no record of its training columns. Train it again for checks."]
    for finding in findings:
        warn(finding, BatchWarning)


def _score(
    model: RareClassifier, rows: pd.DataFrame, threshold: float | None, given: pd.DataFrame | None
) -> tuple[Answers, dict[str, Any]]:
    """With the reasons' columns if the rows are also `given` as they were written."""
    answers = answer(model, rows, threshold)
    if given is None:
        return answers, {}
    return answers, reason_columns(reasons_for(model, given, filled(model, rows), answers.alarms))


def _table(
    model: RareClassifier, identifiers: pd.DataFrame, columns: dict[str, Any]
) -> pd.DataFrame:
    if model.version_ is not None:
        # A column of the user's own keeps its name.
        name = "model_version" if "version" in identifiers else "version"
        columns = columns | {name: model.version_}
    return identifiers.drop(columns=list(columns), errors="ignore").assign(**columns)


class _Likeliest:
    """The rows of highest risk so far. Of equal ones, the earlier."""

    def __init__(self, count: int) -> None:
        self.count, self.parts = count, dict[str, pd.DataFrame]()

    def add(
        self, table: pd.DataFrame, answers: Answers, piece: Piece, rows: pd.DataFrame | None
    ) -> None:
        new = {"table": table, "risk": pd.DataFrame({"risk": answers.risk})}
        new |= {} if rows is None else {"given": piece.given, "filled": rows}
        joined = {name: pd.concat([self.parts.get(name), part]) for name, part in new.items()}
        order = np.argsort(-joined["risk"]["risk"].to_numpy(), kind="stable")[: self.count]
        self.parts = {name: part.iloc[order] for name, part in joined.items()}

    def table(self, model: RareClassifier, explain: bool) -> pd.DataFrame:
        table = self.parts["table"]
        if not explain:
            return table
        # These are the rows to be reviewed, so their reasons are those for an alarm.
        reasons = reasons_for(
            model, self.parts["given"], self.parts["filled"], np.ones(len(table), bool)
        )
        return table.assign(**reason_columns(reasons))


def predict_file(
    model_path: Path,
    path: Path,
    output: Path | None,
    trusted: Iterable[str] = (),
    strict: bool = False,
    **options: Any,
) -> int:
    """Write the predictions to `output` or standard output, and count them."""
    inputs = [given for given in (path, model_path) if given.exists()]
    if output and output.exists() and any(output.samefile(given) for given in inputs):
        raise RarefoldError(
            f"{output} is one of the inputs, and would be lost. Name another output."
        )
    if output and path.is_dir() and output.resolve().is_relative_to(path.resolve()):
        raise RarefoldError(f"{output} would become part of {path}. Name an output outside it.")
    pieces = predictions(load_model(model_path, trusted), path, strict, **options)
    if output:
        return write_table(pieces, output)
    if not strict:
        return stream_csv(pieces, sys.stdout)
    # Held back, so that a program that reads them never sees a rejected batch's.
    with TemporaryFile("w+", encoding="utf-8", newline="") as held:
        count = stream_csv(pieces, held)
        held.seek(0)
        shutil.copyfileobj(held, sys.stdout)
    return count
