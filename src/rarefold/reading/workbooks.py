"""Reading a sheet of an Excel or OpenDocument workbook."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from rarefold._core.errors import RarefoldError, listing
from rarefold.reading.header import HEAD_ROWS, find_layout
from rarefold.reading.unpacking import CHUNK_BYTES
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
# A sheet is loaded as a full grid up to its furthest cell, so one stray cell can exhaust memory.
# A grid of up to this many cells is always loaded. A larger one must not be almost empty.
MAX_UNCHECKED_AREA = 3_000_000
MAX_AREA_PER_FILLED_CELL = 30
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def is_workbook(path: Path) -> bool:
    """Return whether a file is a workbook. Exports often have the suffix of another format."""
    with path.open("rb") as file:
        head = file.read(512)
    if path.suffix.lower() in WORKBOOKS:
        is_text = head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" not in head
        return head.startswith(b"PK") or not is_text
    return head.startswith(b"PK\x03\x04") and path.suffix.lower() in (".csv", ".tsv", ".txt")


def read_workbook(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield a workbook's table as one chunk of text. Excel's merged cells fill all they cover."""
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        _refuse_too_large(path)
    try:
        # Given a path, the library would trust the suffix and not the content.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheet, merged = _chosen_sheet(path, book, reading)
            cells = sheet.to_python(skip_empty_area=False) if sheet else []
    except CalamineError as error:
        raise OSError(str(error)) from None
    head = [[_header_text(cell) for cell in row] for row in cells[:HEAD_ROWS]]
    names, first_row = find_layout(path, head, list(range(1, len(head) + 1)), reading)
    for (top, left), (bottom, right) in merged:
        if top < first_row:
            continue
        for row in cells[top : bottom + 1]:
            row[left : right + 1] = cells[top][left : left + 1] * len(row[left : right + 1])
    body = cells[first_row:]
    columns = [
        pa.array([as_text(row[column], reading.decimal) for row in body], pa.string())
        for column in range(len(names))
    ]
    yield Cells.build(path, names, columns, first_row + 1 + np.arange(len(body)))


def _chosen_sheet(path: Path, book: Any, reading: Reading) -> tuple[Any, list[Any]]:
    """Return the sheet that `data.sheet` names, or the only visible table, and its merged ranges.

    The sheet is None if it is empty.
    """
    from python_calamine import SheetVisibleEnum

    if reading.sheet is None:
        visible = SheetVisibleEnum.Visible
        names = [sheet.name for sheet in book.sheets_metadata if sheet.visible == visible]
    else:
        names = [reading.require("data.sheet", reading.sheet, book.sheet_names, "sheet")]
    loaded = {name: _load_sheet(book, name) for name in names}
    sheets = [sheet for sheet, _ in loaded.values() if sheet.height]
    # A sheet with one row or one column is a note.
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    if len(tables) > 1:
        raise RarefoldError(
            f"{path} has several sheets: {listing(sheet.name for sheet in tables)}. "
            "Set data.sheet (--sheet) to one of them."
        )
    return loaded[tables[0].name] if tables else (None, [])


def _load_sheet(book: Any, name: str) -> tuple[Any, list[Any]]:
    """Return a sheet and its merged ranges, which the library cannot give for OpenDocument."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(name, load_merged_cells=False), []
    return sheet, sheet.merged_cell_ranges


def _refuse_too_large(path: Path) -> None:
    """Raise an error if a zipped workbook is too large, or has a huge and almost empty sheet."""
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        refuse_size(path, size=size, packed=path.stat().st_size)
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            with archive.open(name) as stream:
                last_column, last_row, n_filled = _extent(stream)
            area = _column_number(last_column) * last_row
            if area > max(MAX_UNCHECKED_AREA, MAX_AREA_PER_FILLED_CELL * n_filled):
                raise RarefoldError(
                    f"A sheet of {path} reaches to {last_column}{last_row} with only {n_filled:,} "
                    "cells filled, which is past the limit. Delete the stray cells outside the "
                    "table."
                )


def _extent(sheet_xml: IO[bytes]) -> tuple[str, int, int]:
    """Return the letters of a sheet's last column, its last row, and its number of filled cells."""
    columns = {b"A"}
    last_row = n_filled = 0
    while block := sheet_xml.read(CHUNK_BYTES) + sheet_xml.readline(1_000):
        addresses = _FILLED_CELL.findall(block)
        columns |= {column for column, _ in addresses}
        last_row = max([last_row, *(int(row) for _, row in addresses)])
        n_filled += len(addresses)
    last_column = max(columns, key=lambda column: (len(column), column))
    return last_column.decode(), last_row, n_filled


def _column_number(letters: str) -> int:
    """Return 1 for column A, 27 for column AA, and so on."""
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number


def _header_text(cell: Any) -> str:
    """Return a cell as text that may become a column's name, so a number gains no digit."""
    return str(cell) if isinstance(cell, float) and cell % 1 else as_text(cell)


def as_text(cell: Any, decimal: str | None = None) -> str:
    """Return a spreadsheet cell as text that the parser will read back as the same value."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A stored 1.234 must not be taken for a thousands separator.
        text += "0" if _THREE_DECIMALS.fullmatch(text) else ""
        return text.replace(".", decimal or ".")
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return "" if cell is None else str(cell)
