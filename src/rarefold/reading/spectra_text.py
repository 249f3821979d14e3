"""Reading spectra from a table whose first column is the axis, and whose others are spectra."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from statistics import mode

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import is_number
from rarefold.reading.delimited import Dialect, find_separator
from rarefold.reading.signal_units import unit_in_header
from rarefold.reading.traces import Spectrum, role_named
from rarefold.reading.unpacking import open_text
from rarefold.schema.channels import MIN_CHANNELS
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import NUMBER, Parser

_STARTS_WITH_NUMBER = re.compile(r"\s*\"?[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\"?([\s;|,]|$)")
_BAD_NUMBER = re.compile(r"\d[.,．]?\d|^(nan|n/?a|-?inf\w*|#.*[!?]|#n/a)?$", re.IGNORECASE)


class NoSpectrum(RarefoldError):
    """A file has no axis with columns of numbers beside it."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} holds no spectrum. That takes at least {MIN_CHANNELS} rows of numbers, with "
            "an axis that only rises or only falls in the first column."
        )


def read_columns_of_text(path: Path, reading: Reading) -> list[Spectrum]:
    """Return the spectra in a text file that has an axis in its first column.

    The header is optional, and lines of notes above and below the numbers are ignored.
    """
    # A wrong guess at the encoding changes no number, and a folder would warn for every file.
    with open_text(path, reading, warns=False) as text:
        lines = [line.strip(" ") for line in text.read().splitlines()]
    numeric = [index for index, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)]
    if len(numeric) < MIN_CHANNELS:
        raise NoSpectrum(path)
    sample = "\n".join(lines[index].strip() for index in numeric)
    separator = reading.separator or find_separator(sample, reading)
    dialect = Dialect(path, reading, separator)
    if separator == " ":
        lines = [line.strip() for line in lines]
    rows = {
        index: next(dialect.rows(line.rstrip(f"{separator} ")))
        for index, line in enumerate(lines)
        if line.strip(f'{separator} "')
    }
    first, last, names, units = _table_among_notes(rows, numeric)

    columns = [f"column {number}" for number in range(1, len(names) + 1)]
    cells = dialect.cells("\n".join(lines[first : last + 1]), columns, first)
    if cells.faults:
        row_number = min(cells.faults)
        raise RarefoldError(
            f"Row {row_number} of {path} has {len(rows[row_number - 1])} cells and the others "
            f"have {len(names)}. Repair or delete the row; perhaps the file was cut off."
        )
    table = Parser(reading).parse(cells, dict.fromkeys(columns, NUMBER))
    return from_columns(table.set_axis(names if any(names) else columns, axis=1), path, units)


def _table_among_notes(
    rows: dict[int, list[str]], numeric: list[int]
) -> tuple[int, int, list[str], list[str]]:
    """Return the line indices of the first and last rows of values, the names and the units.

    `rows` has the cells of each line that is not empty, and `numeric` the indices of the lines
    that start with a number. The names are all "" if the file has no header. The units are the
    cells just above the values, which are the names again if there is no row of units.
    """
    width = mode(len(rows[index]) for index in numeric)
    first = next(index for index in numeric if len(rows[index]) == width)
    last = numeric[-1]
    above = [index for index in reversed(rows) if index < first]
    headers = list(takewhile(lambda index: len(rows[index]) == width, above))
    below = [index for index in rows if index > last]
    # A mistake in the first or the last axis value must not pass for a line of notes.
    if len(headers) > 1 and _has_bad_axis_value(rows[headers[0]]):
        first = headers[0]
    if below and len(rows[below[0]]) == width and _has_bad_axis_value(rows[below[0]]):
        last = below[0]
    # A row of units may follow the names. Units repeat, and names do not.
    named = [rows[index] for index in headers[:2] if len(set(rows[index][1:])) == width - 1]
    names = [name.strip() for name in named[-1]] if named else [""] * width
    return first, last, names, rows[headers[0]] if headers else names


def _has_bad_axis_value(cells: list[str]) -> bool:
    """Return whether a row has numbers beside a mistyped or missing axis value."""
    return bool(_BAD_NUMBER.search(cells[0].strip())) and all(
        _STARTS_WITH_NUMBER.match(cell) for cell in cells[1:]
    )


def has_axis_first(table: pd.DataFrame) -> bool:
    """Return whether a table is all numbers, with a first column that only rises or only falls."""
    if len(table) < MIN_CHANNELS or table.shape[1] < 2 or not all(map(is_number, table.dtypes)):
        return False
    steps = np.diff(table.iloc[:, 0].to_numpy(np.float64))
    return bool((steps > 0).all() or (steps < 0).all())


def from_columns(table: pd.DataFrame, path: Path, units: Sequence[str] = ()) -> list[Spectrum]:
    """Return a trace for each column after the first, which is their axis.

    `units` has a second header for each column, if the file has one.
    """
    if not has_axis_first(table):
        raise NoSpectrum(path)
    axis, *columns = table.to_numpy(np.float64).T
    axis_name, *names = map(str, table.columns)
    is_peak_table = "m/z" in axis_name.lower() and not (axis % 1).any()
    is_lone = len(columns) == 1
    return [
        Spectrum(
            axis,
            values,
            name=None if is_lone else name,
            trace="" if is_lone and name == "column 2" else name,
            role=role_named(name),
            unit=unit_in_header(f"{name} {unit}", values),
            is_peak_table=is_peak_table,
        )
        for name, unit, values in zip(names, list(units[1:]) or names, columns, strict=True)
    ]
