"""Detecting a table that has no header, or that has a second header such as a row of units."""

import re
from itertools import pairwise

from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading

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
            len(names) > MIN_AXIS_LENGTH and _is_monotonic(names[:-1])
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


def _is_monotonic(cells: list[str]) -> bool:
    """Return whether the numbers strictly rise or strictly fall."""
    steps = list(pairwise(map(_as_float, cells)))
    return all(left < right for left, right in steps) or all(left > right for left, right in steps)
