"""Finding the header among a file's first rows, and refusing those rows where they are unclear."""

from collections import Counter
from typing import Any

from rarefold._core.errors import RarefoldError, listing
from rarefold.reading.first_rows import SURVEY_COLUMNS, FirstRows, is_number
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.options import Reading, refuse_size

SURVEY_ROWS = 200
HEADER_KEY = "data.header (--header) to the number of the row that has the names, or to none."


def layout_of(
    path: Any, rows: list[list[str]], numbers: list[int], reading: Reading
) -> tuple[list[str], int]:
    """The columns' names, and the position of the row after them. `numbers` are the rows' lines."""
    rows = _without_skipped(rows, numbers, reading)
    filled = [at for at, row in enumerate(rows) if any(map(str.strip, row))]
    at = _declared_header(path, rows, numbers, reading)
    if at is None and reading.header == NONE and filled:
        width = Counter(len(rows[at]) for at in filled).most_common(1)[0][0]
        refuse_size(path, columns=width)
        return [f"column_{slot + 1}" for slot in range(width)], 0
    is_found = at is None
    at = _above_row_names(rows, filled, find_header(path, rows) if at is None else at, is_found)
    header, body = rows[at], [rows[below] for below in filled if below > at]
    if (
        body
        and all(len(row) == len(header) + 1 for row in body)
        and any(row[-1].strip() for row in body[:1])
        and len(body) > 1
    ):
        header = ["", *header]  # R writes no name above the rows' names
    if reading.skip != NONE and body:
        survey = FirstRows(header, [row for row in body if row != header], reading)
        if is_found and survey.is_data(header):
            raise RarefoldError(
                f"Row {numbers[at]} of {path} looks like data, and not like names. Add a header, "
                f"or set {HEADER_KEY}"
            )
        if survey.starts_with_header():
            raise RarefoldError(
                f"Row {numbers[rows.index(body[0], at + 1)]} of {path} is unlike the rows below "
                f"it: it has {listing(filter(str.strip, body[0]), 3)}. If it holds units or more "
                "names, list its number or its first cell under data.skip (--skip), or name it as "
                "data.header (--header). If it is data, list a word for a gap under data.missing, "
                "or set data.skip to none."
            )
    return column_names(path, header, reading, f"Or set {HEADER_KEY}"), at + 1


def _without_skipped(
    rows: list[list[str]], numbers: list[int], reading: Reading
) -> list[list[str]]:
    if not reading.skipped:
        return rows
    firsts = {at: cell for at, row in enumerate(rows) if (cell := next(filter(str.strip, row), ""))}
    from_end = range(-len(firsts), 0) if len(rows) < SURVEY_ROWS else [0] * len(firsts)
    skipped = {
        at
        for (at, cell), place in zip(firsts.items(), from_end, strict=True)
        if {numbers[at], place} & set(reading.skipped) or reading.skips_text(cell)
    }
    return [[] if at in skipped else row for at, row in enumerate(rows)]


def _declared_header(
    path: Any, rows: list[list[str]], numbers: list[int], reading: Reading
) -> int | None:
    """The row that the key names or, in a later file, the first with most of the model's names."""
    if isinstance(reading.header, int):
        at = numbers.index(reading.header) if reading.header in numbers[: len(rows)] else None
        if at is None or not any(map(str.strip, rows[at])):
            raise RarefoldError(
                f"data.header is {reading.header}, and {path} has no names in that row."
            )
        return at
    expected = {reading.fold(name) for name in reading.expected[:SURVEY_COLUMNS]}
    for at, row in enumerate(rows[:20] if expected else ()):
        if len(expected & set(map(reading.fold, row))) > max(
            len(expected) / 2, len(expected) < len(list(filter(None, row))) / 2
        ):
            return at
    return None


def _above_row_names(rows: list[list[str]], filled: list[int], at: int, is_found: bool) -> int:
    """A header that lacks the rows' names is one cell short, and so passes for a title."""
    if is_found and filled[1:2] == [at] and any(map(is_number, rows[at])):
        above = rows[filled[0]]
        if len(above) == len(rows[at]) - 1 > 1 and all(map(str.strip, above)):
            return filled[0]
    return at


def find_header(path: Any, rows: list[list[str]]) -> int:
    """The position of the first row that names every column in use. Titles name fewer."""
    filled = {
        position: cells
        for position, row in enumerate(rows)
        if (cells := {slot for slot, cell in enumerate(row) if cell and not cell.isspace()})
    }
    if not filled:
        raise RarefoldError(f"{path} is empty. It needs a header and rows below it.")
    used = set().union(*list(filled.values())[len(filled) // 2 :])
    wide = [position for position, cells in filled.items() if 2 * len(cells & used) > len(used)]
    # A table saved with its index leaves the first name out.
    needed = used - {0} if len(used) > 2 else used
    header = next((position for position in wide if filled[position] >= needed), None)
    if header is None:
        return (wide or list(filled))[0]

    def all_words(position: int) -> bool:
        return not any(cell.strip()[:1].isdigit() for cell in rows[position])

    if not all_words(header):
        # That was a row of data, under a header with blanks in it.
        header = next((above for above in wide if above < header and all_words(above)), header)
    for below in [position for position in wide if position > header][:8]:
        # Notes above a narrow table are as wide as its header, and an empty row ends them.
        if below - 1 not in filled and all_words(below) and below + 1 in wide:
            return header if all_words(below + 1) else below
    return header


def column_names(path: Any, header: list[str], reading: Reading, remedy: str = "") -> list[str]:
    """Tidy names, with '' for a blank."""
    refuse_size(path, columns=len(header) - header.count(""))
    names = [" ".join(cell.split()) for cell in header]
    given = [name for name in names if name]
    counts = Counter(map(reading.fold, given))
    if repeated := [name for name in given if counts[reading.fold(name)] > 1]:
        by_case = len(set(repeated)) == len(repeated)
        raise RarefoldError(
            f"The header of {path} has repeated names: {listing(dict.fromkeys(repeated))}. "
            "Give each column its own name"
            + (", or set data.keep_case: true to tell them apart by case." if by_case else ".")
            + (f" {remedy}" if remedy and not by_case else "")
        )
    return names
