"""Reading a file to be scored in chunks of typed rows, with the columns that identify each row."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, warn
from rarefold.model.table_model import TableModel
from rarefold.reading.any_file import read_cells, read_pieces
from rarefold.reading.spectra import holds_spectra
from rarefold.reading.spectra_text import NoSpectrum
from rarefold.schema.channels import MIN_CHANNELS, bare_numbers
from rarefold.schema.column import DATE
from rarefold.schema.identifiers import is_named_as_id
from rarefold.schema.infer import EMPTY
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import id_column, normal_ids
from rarefold.serving.scoring.answers import conformed

# Enough columns to find a row again, without copying a wide table into the predictions.
MAX_COPIED_COLUMNS = 5


@dataclass
class Piece:
    """One chunk of a file's rows, in three forms.

    `identifiers` has the columns that are copied into the predictions. `given` has the values as
    the user wrote them, and `rows` has them conformed to the model's schema. If the rows are to be
    recorded, `ids` has their ids, and `context` their time and group where the file has them.
    """

    identifiers: pd.DataFrame
    given: pd.DataFrame
    rows: pd.DataFrame
    ids: list[str | None] | None = None
    context: pd.DataFrame | None = None


def pieces_of(
    model: TableModel,
    path: Path,
    id: str | None,
    journal: JournalAccess | None = None,
    by: str | None = None,
    **reading: Any,
) -> Iterator[Piece]:
    """Yield the file's rows in chunks that are ready to score. `id` names a column to copy.

    `by` names the column of samples, which is then the only one that is copied.
    If the model imputes from neighbouring rows in time, or reads entities' history, the whole file
    is one chunk.
    """
    schema = model.schema_
    needs_whole_file = model.reads_neighbours or bool(schema.timeline)
    parser = schema.parser(**reading)
    context_parser = schema.parser(**reading)
    id_name = id or id_column(schema)
    copied = None
    for cells in _read_for_model(path, parser.reading, schema, needs_whole_file):
        as_written = schema.typed(cells, parser, context=model.reads_neighbours)
        if by:
            copied = {by: schema.reading.require("--by", by, cells.names)}
        elif copied is None:
            copied = _copied_columns(schema, cells, id)
        texts = {
            name: cells.table[spelling].cast(pa.string()).to_pandas()
            for name, spelling in copied.items()
        }
        identifiers = pd.DataFrame({"row": cells.rows, **texts})
        as_written, rows, warnings = conformed(model, as_written, journal)
        for warning in warnings:
            warn(warning)
        piece = Piece(identifiers, as_written, rows)
        spelling = id_name and schema.reading.find(id_name, cells.names)
        if journal and not journal.dry_run and (spelling or schema.entity):
            ids = cells.table[spelling].cast(pa.string()).to_pylist() if spelling else None
            piece.ids = normal_ids(ids or [None] * len(rows), schema)
            piece.context = _context(schema, cells, context_parser)
        yield piece


def _context(schema: Schema, cells: Cells, parser: Parser) -> pd.DataFrame | None:
    """Return the time and group that learning from the rows will need, and scoring does not."""
    needed = schema.needed(context=True)
    wanted = {name: needed[name] for name in needed.keys() - schema.needed().keys()}
    spellings = {name: schema.reading.find(name, cells.names) for name in wanted}
    kinds = {spelling: wanted[name] for name, spelling in spellings.items() if spelling}
    with suppress(RarefoldError):  # the rows are scored all the same
        if kinds:
            names = [name for name, spelling in spellings.items() if spelling]
            table = parser.parse(cells, kinds).set_axis(names, axis=1)
            return pd.DataFrame(schema.conform_context(table))
    return None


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
    spectrum_details = ["file", "spectrum", "time"] if schema.is_spectrum else []
    roles = [id or schema.id, *spectrum_details, *schema.context, schema.clock]
    dates = schema.of_kind(DATE)
    most_useful_first = (*roles, *dates[:1], *id_like, *unused, *dates)
    copied: dict[str, str] = {}
    for name in most_useful_first:
        if name and len(copied) < MAX_COPIED_COLUMNS:
            spelling = find(name, cells.names)
            if spelling and spelling not in copied.values():
                copied[name] = spelling
    return copied
