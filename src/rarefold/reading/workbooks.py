"""Excel and OpenDocument sheets, as the user sees them."""

import re
import zipfile
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from rarefold._core.errors import RarefoldError, listing
from rarefold.reading.header import SURVEY_ROWS, layout_of
from rarefold.reading.unpacking import CHUNK_BYTES
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size

WORKBOOKS = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
# A sheet is loaded as a full grid up to its furthest cell, so a large one must not be mostly empty.
FREE_AREA, MOST_AREA_FOR_EACH_CELL = 3_000_000, 30
_THREE_DECIMALS = re.compile(r"-?\d+\.\d{3}")
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>')


def read_workbook(path: Path, reading: Reading) -> Iterator[Cells]:
    from python_calamine import CalamineError, CalamineWorkbook

    if zipfile.is_zipfile(path):
        _refuse_vast(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheet = _chosen_sheet(path, book, reading)
            cells = sheet.to_python(skip_empty_area=False) if sheet else []
            merged = (sheet.merged_cell_ranges if sheet else None) or []
    except CalamineError as error:
        raise OSError(str(error)) from None
    # A name that is a number keeps the digits that it shows.
    survey = [[_shown(cell) for cell in row] for row in cells[:SURVEY_ROWS]]
    names, first = layout_of(path, survey, list(range(1, len(survey) + 1)), reading)
    for (top, left), (bottom, right) in merged:
        for row in cells[top : bottom + 1] if top >= first else ():
            row[left : right + 1] = cells[top][left : left + 1] * len(row[left : right + 1])
    body = cells[first:]
    columns = [
        pa.array([as_text(row[slot]) for row in body], pa.string()) for slot in range(len(names))
    ]
    yield Cells.build(path, names, columns, first + 1 + np.arange(len(body)))


def _chosen_sheet(path: Path, book: Any, reading: Reading) -> Any:
    from python_calamine import SheetVisibleEnum

    chosen = [one.name for one in book.sheets_metadata if one.visible == SheetVisibleEnum.Visible]
    if reading.sheet is not None:
        chosen = [reading.require("data.sheet", reading.sheet, book.sheet_names, "sheet")]
    sheets = [sheet for name in chosen if (sheet := book.get_sheet_by_name(name)).height]
    # A sheet with one row or one column is a note.
    tables = [sheet for sheet in sheets if min(sheet.height, sheet.width) > 1] or sheets
    if len(tables) > 1:
        raise RarefoldError(
            f"{path} has several sheets: {listing(sheet.name for sheet in tables)}. "
            "Set data.sheet (--sheet) to one of them."
        )
    return next(iter(tables), None)


def _refuse_vast(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(entry.file_size for entry in archive.infolist())
        refuse_size(path, size=size, packed=path.stat().st_size)
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            letters, lowest, count = {b"A"}, 0, 0
            with archive.open(name) as stream:
                while block := stream.read(CHUNK_BYTES) + stream.readline(1_000):
                    found = _FILLED_CELL.findall(block)
                    letters |= {column for column, _ in found}
                    lowest, count = (
                        max([lowest, *(int(row) for _, row in found)]),
                        count + len(found),
                    )
            rightmost = max(letters, key=lambda column: (len(column), column)).decode()
            width = sum((ord(letter) - 64) * 26**at for at, letter in enumerate(rightmost[::-1]))
            if width * lowest > max(FREE_AREA, MOST_AREA_FOR_EACH_CELL * count):
                raise RarefoldError(
                    f"A sheet of {path} reaches to {rightmost}{lowest} with only {count:,} cells "
                    "filled, which is past the limit. Delete the stray cells outside the table."
                )


def _shown(cell: Any) -> str:
    return str(cell) if isinstance(cell, float) and cell % 1 else as_text(cell)


def as_text(cell: Any) -> str:
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        # A stored 1.234 must not be taken for a thousands separator.
        return text + "0" if _THREE_DECIMALS.fullmatch(text) else text
    if isinstance(cell, datetime):
        return cell.isoformat(" ")
    return "" if cell is None else str(cell)
