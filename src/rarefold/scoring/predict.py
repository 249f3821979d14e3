"""Scoring a raw file, a piece at a time."""

import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from tqdm import tqdm

from rarefold.channels import MIN_CHANNELS, bare_numbers
from rarefold.errors import BatchWarning, CheckFailed, RarefoldError, warn
from rarefold.model.held_out import PROGRESS_AFTER_SECONDS
from rarefold.model.model_file import load_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.numerics import Array
from rarefold.reading.any_file import read_cells, read_pieces
from rarefold.reading.cells import Cells
from rarefold.reading.options import Reading
from rarefold.reading.spectra import holds_spectra
from rarefold.reading.spectra_text import NoSpectrum
from rarefold.reading.write import stream_csv, write_table
from rarefold.schema.column import DATE
from rarefold.schema.identifiers import is_named_as_id
from rarefold.schema.infer import EMPTY
from rarefold.schema.schema import Schema

MOST_COPIED = 5


def predictions(
    model: RareClassifier, path: Path, strict: bool = False, id: str | None = None, **reading: Any
) -> Iterator[pd.DataFrame]:
    """A row for each of the file's. Memory stays flat unless gaps are interpolated in time.

    After the last piece, a doubtful batch brings warnings, or with `strict` raises `CheckFailed`.
    """
    model.require_usable()
    schema, check, whole = model.schema_, model.batch_check(), model.reads_neighbours
    parser, copied = schema.parser(**reading), None
    pieces = _pieces(path, parser.reading, schema, whole)
    with tqdm(desc="Predicting", unit=" rows", delay=PROGRESS_AFTER_SECONDS) as progress:
        for cells in pieces:
            rows = schema.conform(schema.typed(cells, parser, context=whole))
            probabilities = model.probabilities(rows)
            answers, alarms = _answers(model, rows, probabilities)
            check.add(rows, alarms)
            copied = _copied_columns(schema, cells, id) if copied is None else copied
            identifiers = {
                name: cells.table[spelled].cast(pa.string()).to_pandas()
                for name, spelled in copied.items()
                if name not in answers
            }
            yield pd.DataFrame({"row": cells.rows, **identifiers, **answers})
            progress.update(len(cells.rows))
    findings = check.findings()
    if strict and findings:
        lines = "".join(f"\n- {finding}" for finding in findings)
        raise CheckFailed(f"{path} is unlike the training rows, so it was not scored:{lines}")
    if strict and not schema.training_rows:
        findings = ["This model has no record of its training columns. Train it again for checks."]
    for finding in findings:
        warn(finding, BatchWarning)


def _pieces(path: Path, reading: Reading, schema: Schema, whole: bool) -> Iterable[Cells]:
    if schema.axis is not None and not holds_spectra(path, reading):
        # A model of spectra also takes text or a sheet with an axis in its first column.
        with suppress(RarefoldError, StopIteration):
            if len(bare_numbers(next(read_pieces(path, reading)).names)) >= MIN_CHANNELS:
                return _in_pieces(path, reading, schema, whole)
        with suppress(NoSpectrum):
            return [read_cells(path, replace(reading, spectra_in_columns=True), schema.axis)]
    return _in_pieces(path, reading, schema, whole)


def _in_pieces(path: Path, reading: Reading, schema: Schema, whole: bool) -> Iterable[Cells]:
    return (
        [read_cells(path, reading, schema.axis)]
        if whole
        else read_pieces(path, reading, schema.axis)
    )


def _answers(
    model: RareClassifier, rows: pd.DataFrame, probabilities: Array
) -> tuple[dict[str, Array], Array]:
    """The columns of the output, and whether each row raises an alarm."""
    schema, codes = model.schema_, model.decision_.predict(probabilities)
    answers, alarms = (
        {"prediction": np.array(schema.classes, object)[codes]},
        np.isin(codes, schema.rare),
    )
    if len(schema.classes) > 2:
        names = [f"probability_{label}" for label in schema.classes]
        answers |= dict(zip(names, probabilities.T, strict=True))
    else:
        # With no rare row to learn from there is no probability of being one.
        answers["background_below" if schema.is_background else "probability"] = probabilities[:, 1]
    if model.unusual_:
        answers["unusual"] = model.unusual_(rows, alarms)
    return answers, alarms


def _copied_columns(schema: Schema, cells: Cells, id: str | None) -> dict[str, str]:
    """The columns by which a user finds a row again, each with its spelling in this file."""
    find = schema.reading.find
    if id:
        schema.reading.require("--id", id, cells.names)
    elif schema.id and not find(schema.id, cells.names):
        warn(f"{cells.source} has no {schema.id!r}, which data.id names, so it is not copied.")
    unused = [name for name, why in schema.left_out.items() if why != EMPTY]
    used = {schema.reading.fold(name) for name in (*schema.columns, schema.target)}
    named = [n for n in cells.names if is_named_as_id(n) and schema.reading.fold(n) not in used]
    of_spectra = ["file", "spectrum", "time"] if schema.is_spectrum else []
    roles = [id or schema.id, *of_spectra, *schema.context, schema.clock]
    copied: dict[str, str] = {}
    for name in (*roles, *schema.of_kind(DATE)[:1], *named, *unused, *schema.of_kind(DATE)):
        spelled = find(name, cells.names) if name and len(copied) < MOST_COPIED else None
        if name and spelled and spelled not in copied.values():
            copied[name] = spelled
    return copied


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
