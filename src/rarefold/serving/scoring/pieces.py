"""A file to be scored, as pieces of typed rows with the columns that identify them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, warn
from rarefold.model.rare_classifier import RareClassifier
from rarefold.reading.any_file import read_cells, read_pieces
from rarefold.reading.spectra import holds_spectra
from rarefold.reading.spectra_text import NoSpectrum
from rarefold.schema.channels import MIN_CHANNELS, bare_numbers
from rarefold.schema.column import DATE
from rarefold.schema.identifiers import is_named_as_id
from rarefold.schema.infer import EMPTY
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.schema import Schema

MOST_COPIED = 5


@dataclass
class Piece:
    """`given` is as the user wrote it, and `rows` is conformed."""

    identifiers: pd.DataFrame
    given: pd.DataFrame
    rows: pd.DataFrame


def pieces_of(model: RareClassifier, path: Path, id: str | None, **reading: Any) -> Iterator[Piece]:
    """One piece has the whole file if gaps are interpolated in time."""
    schema, whole = model.schema_, model.reads_neighbours
    parser, copied = schema.parser(**reading), None
    for cells in _cells(path, parser.reading, schema, whole):
        given = schema.typed(cells, parser, context=whole)
        copied = _copied_columns(schema, cells, id) if copied is None else copied
        texts = {name: cells.table[at].cast(pa.string()).to_pandas() for name, at in copied.items()}
        yield Piece(pd.DataFrame({"row": cells.rows, **texts}), given, schema.conform(given))


def _cells(path: Path, reading: Reading, schema: Schema, whole: bool) -> Iterable[Cells]:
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
