"""Whether what was taken for the header is data, or what was taken for data is another header."""

import re
from itertools import pairwise

from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading

_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
# So many of a wide table's columns show as much as all of them.
SURVEY_COLUMNS = 60


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


class FirstRows:
    """The first rows under a header, and which columns hold numbers from the second of them on."""

    def __init__(self, header: list[str], body: list[list[str]], reading: Reading) -> None:
        gaps = reading.gap_words(["", *GAPS, *NUMBER_GAPS])
        self.header, self.body = header, [row for row in body if len(row) >= len(header)]
        self.is_gap = lambda cell: cell.strip().lower() in gaps
        self.slots = range(min(len(header), SURVEY_COLUMNS))
        self.numbers = {}
        for slot in self.slots:
            cells = [row[slot] for row in self.body[1:] if not self.is_gap(row[slot])]
            if cells and all(map(is_number, cells)):
                self.numbers[slot] = [_value(cell) for cell in cells]

    def is_data(self, header: list[str]) -> bool:
        named = [slot for slot in self.numbers if not self.is_gap(header[slot])]
        words = [slot for slot in self.slots if slot not in self.numbers and header[slot].strip()]
        repeated = [slot for slot in words if any(row[slot] == header[slot] for row in self.body)]
        if len(self.body) < 2:
            cells = [cell for cell in header if cell.strip()]
            return len(cells) > 1 and all(map(is_number, cells)) and not _runs_one_way(cells)
        if not named:
            return len(repeated) > max(1, len(words) / 2)
        if not all(is_number(header[slot]) for slot in named):
            return False
        # Channels and years are numbers too, and they run one way.
        names = [header[slot] for slot in named]
        is_counted = [_value(name) for name in names] == list(range(len(names))) and len(names) > 1
        is_within = all(self._widths_out(slot, header[slot]) <= 0.5 for slot in named)
        # A last column of labels or totals may break the run.
        is_axis = _runs_one_way(names) or (len(names) > 10 and _runs_one_way(names[:-1]))
        return not is_counted and (bool(repeated) or not is_axis or (is_within and len(names) < 10))

    def starts_with_header(self) -> bool:
        cells = {slot: self.body[0][slot] for slot in self.numbers} if len(self.body) > 2 else {}
        if not (cells := {slot: cell for slot, cell in cells.items() if not self.is_gap(cell)}):
            return False
        bare = [cell.strip(" <>≤≥$€£%()") for cell in cells.values()]
        if not any(is_number(cell) or _INFINITY.fullmatch(cell) for cell in bare):
            return len(cells) > 1 or not any(letter.isdigit() for letter in "".join(cells.values()))
        # A second axis, under the first.
        axes = [self.header[slot] for slot in cells], list(cells.values())
        are_axes = len(cells) > 2 and all(
            all(map(is_number, one)) and _runs_one_way(one) for one in axes
        )
        return (
            are_axes
            and len(self.body) > 5
            and all(self._widths_out(*pair) > 10 for pair in cells.items())
        )

    def _widths_out(self, slot: int, cell: str) -> float:
        low, high, value = min(self.numbers[slot]), max(self.numbers[slot]), _value(cell)
        return max(low - value, value - high) / (high - low or 1e-12)


def _value(cell: str) -> float:
    return float(cell.replace(",", "."))


def _runs_one_way(cells: list[str]) -> bool:
    return {(b > a) - (b < a) for a, b in pairwise(map(_value, cells))} in ({1}, {-1}, set())
