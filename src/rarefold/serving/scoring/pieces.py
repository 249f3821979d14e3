"""Reading a file to be scored in chunks of typed rows, with the columns that identify each row."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold._core.errors import RarefoldError, warn
from rarefold.model.answers import naming_columns
from rarefold.model.scorer import Rows, Scorer
from rarefold.reading.inputs import read_cells, read_pieces
from rarefold.reading.spectra import NoSpectrum, holds_spectra
from rarefold.schema.channels import MIN_CHANNELS, bare_numbers
from rarefold.schema.column import DATE
from rarefold.schema.infer import EMPTY, is_named_as_id
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.serving.journal.cells import context_columns, id_column
from rarefold.steps.capacity import TOP_PER

# Enough columns to find a row again, without copying a wide table into the predictions.
MAX_COPIED_COLUMNS = 5


def pieces_of(
    scorer: Scorer, path: Path, id: str | None, by: str | None = None, **reading: Any
) -> Iterator[tuple[pd.DataFrame, Rows]]:
    """Yield the file's chunks: the columns to copy into the predictions, and the rows to score.

    `id` names a column to copy. `by` names the column of samples, which is then the only one that
    is copied. If the model imputes from neighbouring rows in time, or reads entities' history, or
    ranks each period's rows, the whole file is one chunk.
    """
    model, schema = scorer.model, scorer.schema
    needs_whole_file = model.reads_neighbours or scorer.has_history or model.rule["rule"] == TOP_PER
    parser = schema.parser(**reading)
    context_parser = schema.parser(**reading)
    id_name = id or id_column(schema)
    copied = None
    for cells in _read_for_model(path, parser.reading, schema, needs_whole_file):
        if by:
            copied = {by: schema.reading.require("--by", by, cells.names)}
        elif copied is None:
            copied = _copied_columns(schema, cells, id)
        texts = {name: cells.text(spelling).to_pandas() for name, spelling in copied.items()}
        spelling = id_name and schema.reading.find(id_name, cells.names)
        ids = None
        if scorer.journal and (spelling or scorer.has_history):
            ids = cells.text(spelling).to_pylist() if spelling else [None] * len(cells.rows)
        typed = partial(schema.typed, cells, parser, context=model.reads_neighbours)
        rows = scorer.conform(typed, ids=ids, is_file=True)
        if scorer.records and ids:
            with doubting() as doubts:
                rows.context = _context(schema, cells, context_parser)
            for doubt in doubts:
                rows.doubt(rows.given.index.isin(doubt.rows), doubt.cause)
            scorer.doubt_times(rows)
        yield pd.DataFrame({"row": cells.rows, **texts}), rows


def _context(schema: Schema, cells: Cells, parser: Parser) -> dict[str, pd.Series]:
    """Return those of the `context_columns` that the file has."""
    wanted = context_columns(schema)
    found = {
        name: spelling for name in wanted if (spelling := schema.reading.find(name, cells.names))
    }
    with suppress(RarefoldError):  # the rows are scored all the same
        if found:
            table = parser.parse(cells, {found[name]: wanted[name] for name in found})
            return {name: table.iloc[:, position] for position, name in enumerate(found)}
    return {}


def _read_for_model(path: Path, reading: Reading, schema: Schema, whole: bool) -> Iterable[Cells]:
    """Return the file's chunks, detecting for a model of spectra whether those lie in columns."""
    if schema.axis is not None and not holds_spectra(path, reading):
        # Column names that are numbers are the axis, so each row is a spectrum.
        with suppress(RarefoldError, StopIteration):
            if len(bare_numbers(next(read_pieces(path, reading)).names)) >= MIN_CHANNELS:
                return _read_chunks(path, reading, schema, whole)
        # Otherwise the axis may be the first column.
        with suppress(NoSpectrum):
            return [read_cells(path, replace(reading, spectra_in_columns=True), schema.axis)]
    return _read_chunks(path, reading, schema, whole)


def _read_chunks(path: Path, reading: Reading, schema: Schema, whole: bool) -> Iterable[Cells]:
    """Return the file's cells in chunks, or with `whole` as a single chunk."""
    if whole:
        return [read_cells(path, reading, schema.axis)]
    return read_pieces(path, reading, schema.axis)


def _copied_columns(schema: Schema, cells: Cells, id: str | None) -> dict[str, str]:
    """Return the columns that help a user to find a row again, with their spelling in this file."""
    find = schema.reading.find
    fold = schema.reading.fold
    if id:
        schema.reading.require("--id", id, cells.names)
    elif schema.id and not find(schema.id, cells.names):
        warn(f"{cells.source} has no {schema.id!r}, which data.id names, so it is not copied.")
    unused = [name for name, reason in schema.left_out.items() if reason != EMPTY]
    used = {fold(name) for name in (*schema.columns, schema.target)}
    id_like = [name for name in cells.names if is_named_as_id(name) and fold(name) not in used]
    roles = [id or schema.id, *naming_columns(schema)]
    dates = schema.of_kind(DATE)
    most_useful_first = (*roles, *dates[:1], *id_like, *unused, *dates)
    copied: dict[str, str] = {}
    for name in most_useful_first:
        if name and len(copied) < MAX_COPIED_COLUMNS:
            spelling = find(name, cells.names)
            if spelling and spelling not in copied.values():
                copied[name] = spelling
    return copied
