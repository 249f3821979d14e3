"""Every file format as one stream of untyped cells."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rarefold.errors import RarefoldError, listing
from rarefold.reading.cells import Cells
from rarefold.reading.delimited import read_delimited, text_of
from rarefold.reading.header import SURVEY_ROWS, column_names, find_header
from rarefold.reading.instruments import reader_for
from rarefold.reading.options import Reading, refuse_size

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
PARQUET = {".parquet", ".pq"}
PIECE_CELLS = 2_000_000
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid, OSError)
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")


def read_table_pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    """The file's rows, in pieces of bounded size where the format allows."""
    if not path.is_file():
        problem = "is a folder" if path.is_dir() else "does not exist"
        raise RarefoldError(f"{path} {problem}. Name a CSV, Excel, Parquet or ARFF file.")
    if path.stat().st_size == 0:
        raise RarefoldError(f"{path} is empty. It needs a header and rows below it.")
    if reader_for(path):
        raise RarefoldError(f"{path} is an instrument's file. Read it with read_spectra.")
    suffix, any_rows = path.suffix.lower(), False
    if suffix in WORKBOOKS:
        pieces = _read_workbook(path, reading)
    elif suffix in PARQUET:
        pieces = _read_parquet(path, reading)
    elif ".arff" in [part.lower() for part in path.suffixes[-2:]]:
        pieces = _read_arff(path, reading)
    else:
        pieces = read_delimited(path, reading)
    try:
        for piece in pieces:
            if len(piece.rows):
                any_rows = True
                yield piece
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise _damaged(path, error) from None
    if not any_rows:
        raise RarefoldError(f"{path} has a header and no rows: the table is empty.")


def _damaged(path: Path, error: Exception) -> RarefoldError:
    return RarefoldError(
        f"{path} is cut off, damaged or not what its name says ({error}). Copy or save it again."
    )


def _read_parquet(path: Path, reading: Reading) -> Iterator[Cells]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, pre_buffer=False, buffer_size=2**20) as file:
        about, start = file.metadata, 1
        size = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        cells = about.num_rows * about.num_columns
        refuse_size(path, about.num_rows, about.num_columns, max(size, 4 * cells))
        wanted = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        names = column_names(path, wanted, reading, typed=True)
        for batch in file.iter_batches(max(1, PIECE_CELLS // max(1, len(names))), columns=wanted):
            rows = start + np.arange(len(batch))
            yield Cells.build(path, names, batch.columns, rows, keep_empty=True)
            start += len(batch)


def _read_workbook(path: Path, reading: Reading) -> Iterator[Cells]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        refuse_size(path, size=size, packed=path.stat().st_size)
    try:
        with CalamineWorkbook.from_path(path) as book:
            chosen = book.sheet_names
            if reading.sheet is not None:
                chosen = [reading.require("data.sheet", reading.sheet, chosen, "sheet")]
            sheets = [sheet for name in chosen if (sheet := book.get_sheet_by_name(name)).height]
            # A sheet with one row or one column is a note.
            tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
            if len(tables) > 1:
                raise RarefoldError(
                    f"{path} has several sheets: {listing(sheet.name for sheet in tables)}. "
                    "Set data.sheet (--sheet) to one of them."
                )
            cells = tables[0].to_python(skip_empty_area=False) if tables else []
    except CalamineError as error:
        raise _damaged(path, error) from None
    rows = [[_as_text(cell) for cell in row] for row in cells]
    at = find_header(path, rows[:SURVEY_ROWS])
    header = [
        str(cell) if isinstance(cell, float) and cell % 1 else _as_text(cell) for cell in cells[at]
    ]
    yield _from_rows(path, column_names(path, header, reading), rows[at + 1 :], at + 2)


def _read_arff(path: Path, reading: Reading) -> Iterator[Cells]:
    import arff

    with text_of(path, reading) as text:
        # The parser knows no date type, and dates are recognised later like any text.
        lines = (re.sub(r"(?i)^(@attribute\s+\S+\s+)date\b.*", r"\1string", line) for line in text)
        try:
            content = arff.load(lines)
        except arff.ArffException as error:
            raise RarefoldError(f"{path} is not valid ARFF: {error}") from None
    names = column_names(path, [name for name, _ in content["attributes"]], reading, typed=True)
    yield _from_rows(path, names, [[_as_text(cell) for cell in row] for row in content["data"]], 1)


def _from_rows(path: Path, names: list[str], rows: list[list[str]], first: int) -> Cells:
    columns = [pa.array([row[slot] for row in rows], pa.string()) for slot in range(len(names))]
    return Cells.build(path, names, columns, first + np.arange(len(rows)))


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A stored 1.234 must not be taken for a thousands separator.
        return text + "0" if _THREE_DECIMALS.fullmatch(text) else text
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return "" if cell is None else str(cell)
