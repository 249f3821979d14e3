"""Finding the header among a file's first rows."""

import re
from collections import Counter
from itertools import pairwise
from typing import Any

from rarefold.errors import RarefoldError, listing
from rarefold.numerics import unused_name
from rarefold.reading.options import Reading, refuse_size

SURVEY_ROWS = 200
_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")


def find_header(path: Any, rows: list[list[str]]) -> int:
    """The position of the first row that names every column in use. Titles name fewer."""
    filled = {
        position: cells
        for position, row in enumerate(rows)
        if (cells := {slot for slot, cell in enumerate(row) if cell.strip()})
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


def column_names(path: Any, header: list[str], reading: Reading, typed: bool = False) -> list[str]:
    """Tidy names, with '' for a blank. A `typed` format always has a header."""
    names = [" ".join(cell.split()) for cell in header]
    given = [name for name in names if name]
    refuse_size(path, columns=len(given))
    if not typed and len(given) > 1 and all(_NUMBER.fullmatch(name) for name in given):
        # Channels and wavelengths are numbers too, and they run one way.
        numbers = [float(name.replace(",", ".")) for name in given]
        if len({(b > a) - (b < a) for a, b in pairwise(numbers)}) > 1:
            raise RarefoldError(f"{path} starts with numbers. Add a header that names the columns.")
    counts = Counter(map(reading.fold, given))
    if repeated := [name for name in given if counts[reading.fold(name)] > 1]:
        by_case = len(set(repeated)) == len(repeated)
        raise RarefoldError(
            f"The header of {path} has repeated names: {listing(dict.fromkeys(repeated))}. "
            "Give each column its own name"
            + (", or set data.keep_case: true to tell them apart by case." if by_case else ".")
        )
    return names


def name_blanks(names: list[str]) -> list[str]:
    return [name or unused_name(f"unnamed_{slot + 1}", names) for slot, name in enumerate(names)]
