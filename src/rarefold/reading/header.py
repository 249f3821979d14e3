"""Finding the header among a file's first rows, and refusing a layout that is ambiguous."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median
from typing import Any

from rarefold._core.errors import RarefoldError, listing
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading, refuse_size

# The layout is decided from this many rows: enough to get past a long block of notes.
HEAD_ROWS = 200
# A later file is searched this far for the model's column names, which is slow in a wide table.
ROWS_SEARCHED_FOR_NAMES = 20
# Notes above a narrow table are taken to end within this many rows.
MAX_NOTE_ROWS = 8
HEADER_KEY = "data.header (--header) to the number of the row that has the names, or to none."


def find_layout(
    path: Any, rows: list[list[str]], numbers: list[int], reading: Reading
) -> tuple[list[str], int]:
    """Return a table's column names, and the position in `rows` at which its data start.

    `rows` are the file's first rows as text, and `numbers` their row numbers in the file.
    """
    rows = _blank_skipped(rows, numbers, reading)
    filled = [position for position, row in enumerate(rows) if any(map(str.strip, row))]
    header_position = _declared_header(path, rows, numbers, reading)
    if header_position is None and reading.header == NONE and filled:
        width = Counter(len(rows[position]) for position in filled).most_common(1)[0][0]
        refuse_size(path, columns=width)
        return [f"column_{number}" for number in range(1, width + 1)], 0
    is_inferred = header_position is None
    if header_position is None:
        header_position = _allow_for_row_names(rows, filled, find_header(path, rows))
    header = rows[header_position]
    below = [position for position in filled if position > header_position]
    first_position = header_position + 1
    if reading.skip != NONE and len(below) > 1 and _is_dashes(rows[below[0]]):
        first_position = below.pop(0) + 1
    body = [rows[position] for position in below]
    is_one_short = len(body) > 1 and all(len(row) == len(header) + 1 for row in body)
    if is_one_short and body[0][-1].strip():
        header = ["", *header]  # R writes no name above the rows' names
    if reading.skip != NONE and body:
        first_rows = FirstRows(header, [row for row in body if row != header], reading)
        if is_inferred and first_rows.is_data(header):
            raise RarefoldError(
                f"Row {numbers[header_position]} of {path} looks like data, and not like names. "
                f"Add a header, or set {HEADER_KEY}"
            )
        if first_rows.starts_with_header():
            row_number = numbers[rows.index(body[0], header_position + 1)]
            raise RarefoldError(
                f"Row {row_number} of {path} is unlike the rows below it: it has "
                f"{listing(filter(str.strip, body[0]), 3)}. If it holds units or more names, list "
                "its number or its first cell under data.skip (--skip), or name it as data.header "
                "(--header). If it is data, list any word that means a missing value under "
                "data.missing, or set data.skip to none."
            )
    return column_names(path, header, reading, f"Or set {HEADER_KEY}"), first_position


def _is_dashes(row: list[str]) -> bool:
    """Return whether a row has only dashes: a rule under the header, or units that are all none."""
    return len(row) > 1 and all(re.fullmatch(r"\s*([(\[]?[-–—]+[)\]]?)?\s*", cell) for cell in row)


def _blank_skipped(
    rows: list[list[str]], row_numbers: list[int], reading: Reading
) -> list[list[str]]:
    """Return the rows with an empty one in place of each that `data.skip` names."""
    if not reading.skipped:
        return rows
    filled = [position for position, row in enumerate(rows) if any(map(str.strip, row))]
    is_whole_file = len(rows) < HEAD_ROWS
    blanked = list(rows)
    for from_end, position in enumerate(filled, start=-len(filled)):
        if (
            row_numbers[position] in reading.skipped
            or (is_whole_file and from_end in reading.skipped)
            or reading.skips_text(next(filter(str.strip, rows[position])))
        ):
            blanked[position] = []
    return blanked


def _declared_header(
    path: Any, rows: list[list[str]], row_numbers: list[int], reading: Reading
) -> int | None:
    """Return the header's position if the settings reveal it, and otherwise None.

    It is the row that `data.header` names or, in a later file, the first row that has most of the
    model's column names.
    """
    if isinstance(reading.header, int):
        for position, row in enumerate(rows):
            if row_numbers[position] == reading.header and any(map(str.strip, row)):
                return position
        raise RarefoldError(
            f"data.header is {reading.header}, and {path} has no names in that row."
        )
    expected = {reading.fold(name) for name in reading.expected[:HEAD_COLUMNS]}
    if not expected:
        return None
    for position, row in enumerate(rows[:ROWS_SEARCHED_FOR_NAMES]):
        n_matches = len(expected & set(map(reading.fold, row)))
        # In a much wider row, a single match may be chance.
        is_much_wider = len(list(filter(None, row))) > 2 * len(expected)
        if n_matches > len(expected) / 2 and (n_matches > 1 or not is_much_wider):
            return position
    return None


def _allow_for_row_names(rows: list[list[str]], filled: list[int], header_position: int) -> int:
    """Return the header's position, moved up if the row above is a header as R writes it.

    R gives the column of row names no name. So its header is one cell short, and passes for a
    title. `filled` has the positions of the rows that are not empty.
    """
    if filled[1:2] == [header_position] and any(map(is_number, rows[header_position])):
        above = rows[filled[0]]
        if len(above) == len(rows[header_position]) - 1 > 1 and all(map(str.strip, above)):
            return filled[0]
    return header_position


def find_header(path: Any, rows: list[list[str]]) -> int:
    """Return the position of the first row that names every column in use. Titles name fewer."""
    filled_columns = {}
    for position, row in enumerate(rows):
        columns = {column for column, cell in enumerate(row) if cell and not cell.isspace()}
        if columns:
            filled_columns[position] = columns
    if not filled_columns:
        raise RarefoldError(f"{path} is empty. It needs a header and rows below it.")
    # The later half of the rows are data, so they show which columns are in use.
    in_use = set().union(*list(filled_columns.values())[len(filled_columns) // 2 :])
    wide_rows = [
        position
        for position, columns in filled_columns.items()
        if 2 * len(columns & in_use) > len(in_use)
    ]
    # A table saved with its index leaves the first name out.
    needed = in_use - {0} if len(in_use) > 2 else in_use
    header = next((position for position in wide_rows if filled_columns[position] >= needed), None)
    if header is None:
        return (wide_rows or list(filled_columns))[0]

    def is_all_words(position: int) -> bool:
        return not any(cell.strip()[:1].isdigit() for cell in rows[position])

    if not is_all_words(header):
        # That was a row of data, under a header with blanks in it.
        rows_above = (above for above in wide_rows if above < header and is_all_words(above))
        header = next(rows_above, header)
    for below in [position for position in wide_rows if position > header][:MAX_NOTE_ROWS]:
        # Notes above a narrow table are as wide as its header, and an empty row ends them.
        if below - 1 not in filled_columns and is_all_words(below) and below + 1 in wide_rows:
            return header if is_all_words(below + 1) else below
    return header


def column_names(path: Any, header: list[str], reading: Reading, remedy: str = "") -> list[str]:
    """Return the header's cells as trimmed names, with "" for a blank one.

    Repeated names raise an error, whose message ends with `remedy`.
    """
    refuse_size(path, columns=len(header) - header.count(""))
    names = [" ".join(cell.split()) for cell in header]
    counts = Counter(reading.fold(name) for name in names if name)
    repeated = [name for name in names if name and counts[reading.fold(name)] > 1]
    if not repeated:
        return names
    if len(set(repeated)) == len(repeated):
        advice = ", or set data.keep_case: true to tell them apart by case."
    else:
        advice = f". {remedy}".rstrip()
    raise RarefoldError(
        f"The header of {path} has repeated names: {listing(dict.fromkeys(repeated))}. "
        f"Give each column its own name{advice}"
    )


# Detecting a table that has no header, or that has a second header such as a row of units.

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
# This many of a wide table's columns reveal its layout as well as all of them.
HEAD_COLUMNS = 60
# The rest are judgements that trade a missed header against refusing a good file.
# A number this close to a column's range, in widths of that range, could be one of its values.
NEAR_WIDTHS = 0.5
# A number this far from a column's range is not one of its values.
FAR_WIDTHS = 10
# A range needs more rows than this before it can show that a number is far from it.
MIN_ROWS_FOR_RANGE = 5
# From this many numbers, a rising or falling row is an axis and not a coincidence.
MIN_AXIS_LENGTH = 10


def is_number(cell: str) -> bool:
    """Return whether a text is an unformatted number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell.strip()))


class FirstRows:
    """The first rows under a supposed header, against which the header can be checked.

    Attributes
    ----------
    numbers : dict
        The values of each numeric column, by position. They leave out the first row of the body,
        since that may be a second header.
    """

    def __init__(self, header: list[str], body: list[list[str]], reading: Reading) -> None:
        missing_words = reading.gap_words(["", *GAPS, *NUMBER_GAPS])
        self.header = header
        self.body = [row for row in body if len(row) >= len(header)]
        self.is_gap = lambda cell: cell.strip().lower() in missing_words
        self.slots = range(min(len(header), HEAD_COLUMNS))
        self.numbers = {}
        for column in self.slots:
            cells = [row[column] for row in self.body[1:] if not self.is_gap(row[column])]
            if cells and all(map(is_number, cells)):
                self.numbers[column] = [_as_float(cell) for cell in cells]

    def is_data(self, header: list[str]) -> bool:
        """Return whether the supposed header looks like a row of data, and not like names."""
        if len(self.body) < 2:
            cells = [cell for cell in header if cell.strip()]
            return len(cells) > 1 and all(map(is_number, cells)) and not _is_monotonic(cells)
        numeric = [column for column in self.numbers if not self.is_gap(header[column])]
        textual = [
            column for column in self.slots if column not in self.numbers and header[column].strip()
        ]
        # A name seldom comes again as a value of its column, while a category does.
        repeated = [
            column for column in textual if any(row[column] == header[column] for row in self.body)
        ]
        if not numeric:
            return len(repeated) > max(1, len(textual) / 2)
        names = [header[column] for column in numeric]
        if not all(map(is_number, names)):
            return False
        # pandas names columns 0, 1, 2, … by default.
        if len(names) > 1 and [_as_float(name) for name in names] == list(range(len(names))):
            return False
        # Channels and years are numeric names too, and they rise or fall steadily. A last column
        # of labels or totals may break the run.
        is_axis = _is_monotonic(names) or (
            len(names) > MIN_AXIS_LENGTH and (_is_monotonic(names[:-1]) or _has_even_steps(names))
        )
        is_like_values = all(
            self._distance_from_range(column, header[column]) <= NEAR_WIDTHS for column in numeric
        )
        return bool(repeated) or not is_axis or (is_like_values and len(names) < MIN_AXIS_LENGTH)

    def starts_with_header(self) -> bool:
        """Return whether the first row of the body is a second header, such as a row of units."""
        if len(self.body) <= 2:
            return False
        first_row = self.body[0]
        columns = [column for column in self.numbers if not self.is_gap(first_row[column])]
        if not columns:
            return False
        cells = [first_row[column] for column in columns]
        unformatted = [cell.strip(" <>≤≥$€£%()") for cell in cells]
        if not any(is_number(cell) or _INFINITY.fullmatch(cell) for cell in unformatted):
            # A single word with a digit in it is more likely a mistyped number.
            return len(cells) > 1 or not any(letter.isdigit() for letter in cells[0])
        # The row may be a second axis under the first, such as energies under channel numbers.
        names = [self.header[column] for column in columns]
        are_axes = len(cells) > 2 and all(
            all(map(is_number, row)) and _is_monotonic(row) for row in (names, cells)
        )
        if not are_axes or len(self.body) <= MIN_ROWS_FOR_RANGE:
            return False
        return all(
            self._distance_from_range(column, first_row[column]) > FAR_WIDTHS for column in columns
        )

    def _distance_from_range(self, column: int, cell: str) -> float:
        """Return how far a number lies outside a column's range, in widths of that range."""
        low, high = min(self.numbers[column]), max(self.numbers[column])
        value = _as_float(cell)
        return max(low - value, value - high) / (high - low or 1e-12)


def _as_float(cell: str) -> float:
    return float(cell.replace(",", "."))


def _has_even_steps(cells: list[str]) -> bool:
    """Return whether nine steps in ten are alike, as on an axis that two detectors overlap on."""
    steps = [right - left for left, right in pairwise(map(_as_float, cells))]
    usual = median(steps)
    return sum(abs(step - usual) < abs(usual) / 10 for step in steps) >= 0.9 * len(steps)


def _is_monotonic(cells: list[str]) -> bool:
    """Return whether the numbers strictly rise or strictly fall."""
    steps = list(pairwise(map(_as_float, cells)))
    return all(left < right for left, right in steps) or all(left > right for left, right in steps)
