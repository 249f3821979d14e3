"""Spectra as text or sheets: an axis in the first column, and a spectrum in each of the others."""

import csv
import re
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import is_number
from rarefold.reading.instruments import Spectrum
from rarefold.reading.unpacking import text_of
from rarefold.schema.channels import MIN_CHANNELS
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import NUMBER, Parser

_STARTS_WITH_NUMBER = re.compile(r"\s*\"?[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\"?([\s;|,]|$)")
_SPOILED_NUMBER = re.compile(r"\d[.,．]?\d|^(nan|n/?a|-?inf\w*|#.*[!?]|#n/a)?$", re.IGNORECASE)


class NoSpectrum(RarefoldError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} holds no spectrum. That takes at least {MIN_CHANNELS} rows of numbers, with "
            "an axis that only rises or only falls in the first column."
        )


def read_columns_of_text(path: Path, reading: Reading) -> list[Spectrum]:
    """Instruments write such text with no header, and with lines of notes above and below it."""
    with text_of(path, reading) as text:
        lines = text.read().splitlines()
    numbered = [at for at, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)]
    if len(numbered) < MIN_CHANNELS:
        raise NoSpectrum(path)
    usual = sorted((lines[at].strip() for at in numbered), key=len)[len(numbered) // 2]
    # A comma is a separator only if nothing else is, since it may be the decimal mark.
    has = [mark for mark in "\t;|" if mark in usual] or ["," if ", " in usual else " "]
    separator = reading.separator or (has[0] if has[0] in usual else ",")

    def cells_of(line: str) -> list[str]:
        line = line.strip() if separator == " " else line
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])

    width = len(cells_of(usual.rstrip(separator)))
    fitting = [at for at in numbered if len(cells_of(lines[at].rstrip(f"{separator} "))) == width]
    filled = [at for at, line in enumerate(lines) if line.strip(f'{separator} "')]
    above = [cells_of(lines[at].rstrip(f"{separator} ")) for at in filled if at < fitting[0]][::-1]
    below = [cells_of(lines[at].rstrip(f"{separator} ")) for at in filled if at > numbered[-1]]
    headers = list(takewhile(lambda row: len(row) == width, above))
    # A mistake in the first or the last axis value must not pass for a line of notes.
    first = filled.index(fitting[0]) - (len(headers) > 1 and _is_spoiled_row(headers[0]))
    last = filled.index(numbered[-1]) + any(
        len(row) == width and _is_spoiled_row(row) for row in below[:1]
    )
    places = filled[first : last + 1]
    rows = [cells_of(lines[at]) for at in places]
    for at, row in zip(places, rows, strict=True):
        if len(row) < width or any(cell.strip() for cell in row[width:]):
            raise RarefoldError(
                f"Row {at + 1} of {path} has {len(row)} cells and the others have {width}. Mend or "
                "delete the row; perhaps the file was cut off."
            )
    # A row of units may follow the names.
    named = [row for row in headers[:2] if len(set(row[1:])) == width - 1]
    header = [name.strip() for name in named[-1]] if named else []
    slots = [f"column {slot + 1}" for slot in range(width)]
    columns = [pa.array([row[slot] for row in rows], pa.string()) for slot in range(width)]
    cells = Cells.build(path, slots, columns, np.array(places) + 1, separator)
    table = Parser(reading).parse(cells, dict.fromkeys(slots, NUMBER))
    return from_columns(table.set_axis(header if len(header) == width else slots, axis=1), path)


def _is_spoiled_row(cells: list[str]) -> bool:
    """Values beside an axis value that is not a number, and not the name of a setting either."""
    return bool(_SPOILED_NUMBER.search(cells[0].strip())) and all(
        _STARTS_WITH_NUMBER.match(cell) for cell in cells[1:]
    )


def has_axis_first(table: pd.DataFrame) -> bool:
    if len(table) < MIN_CHANNELS or table.shape[1] < 2 or not all(map(is_number, table.dtypes)):
        return False
    steps = np.diff(table.iloc[:, 0].to_numpy(np.float64))
    return bool((steps > 0).all() or (steps < 0).all())


def from_columns(table: pd.DataFrame, path: Path) -> list[Spectrum]:
    if not has_axis_first(table):
        raise NoSpectrum(path)
    (axis, *spectra), names = table.to_numpy(np.float64).T, table.columns[1:]
    if len(spectra) == 1:
        return [Spectrum(axis, spectra[0])]
    return [
        Spectrum(axis, values, name=str(name)) for name, values in zip(names, spectra, strict=True)
    ]
