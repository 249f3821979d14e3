"""CSV and its relatives, a block of rows at a time."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from rarefold._core.errors import RarefoldError, listing, warn
from rarefold.reading.first_rows import is_number
from rarefold.reading.header import SURVEY_ROWS, layout_of
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import MAX_COLUMNS, Reading, refuse_size
from rarefold.schema.parsing.skipping import REMEDY

BLOCK, MAX_LINE = 2**23, 2**23
SEPARATORS = "\t;|,"
# A spreadsheet may pad every row with thousands of separators. Fewer are left to the parser.
PADDING_FROM = 16
# Spaces are the separator only if this share of the rows line up. The rest may be titles or notes.
ALIGNED_SHARE = 0.8


def read_delimited(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    # The first block has the whole survey, so that the layout does not depend on a block's size.
    block = _next_block(path, text)
    while (
        block.count("\n") < SURVEY_ROWS
        and len(block) < MAX_LINE
        and (more := _next_block(path, text))
    ):
        block += more
    if "\0" in block:
        raise RarefoldError(f"{path} is not text. Use CSV, Excel, Parquet or ARFF.")
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    declared, _, rest = block.partition("\n")
    if declared.strip('"').lower().startswith("sep=") and len(declared := declared.strip('"')) > 4:
        separator, block = reading.separator or declared[4], "\n" + rest
    else:
        separator = reading.separator or find_separator(block, reading)
    form = Dialect(path, reading, separator, _padding(block, separator))
    reader = form.rows(block := form.unpadded(block))
    survey = [(row, reader.line_num) for row in islice(_tolerant(reader), SURVEY_ROWS)]
    refuse_size(path, columns=max(len(row) for row, _ in [([], 0), *survey]) - MAX_COLUMNS)
    ends = [0, *(end for _, end in survey)]
    names, first = layout_of(path, [row for row, _ in survey], [end + 1 for end in ends], reading)
    block, line = "".join(block.split("\n", ends[first])[ends[first] :]), ends[first]
    while True:
        yield form.cells(block, names, line)
        line += block.count("\n")
        if not (block := form.unpadded(_next_block(path, text))):
            return


def _next_block(path: Path, text: IO[str]) -> str:
    parts = [text.read(BLOCK), text.readline(MAX_LINE)]
    quotes = sum(part.count('"') for part in parts)
    while quotes % 2 and len(parts) < 1_000 and (line := text.readline(MAX_LINE)):
        parts.append(line)
        quotes += line.count('"')
    if any(len(part) == MAX_LINE for part in parts[1:]):
        raise RarefoldError(f"{path} has a line past the limit of {MAX_LINE:,} characters.")
    return "".join(parts)


def _tolerant(reader: Any) -> Iterator[list[str]]:
    """Rows up to the first that cannot be parsed, which the full reading then reports."""
    try:
        yield from reader
    except csv.Error:
        return


def find_separator(block: str, reading: Reading) -> str:
    """Return the character that divides the most rows into the same number of cells."""

    def survey(separator: str) -> list[list[str]]:
        reader = Dialect(Path(), reading, separator).rows(block)
        return list(islice(_tolerant(reader), SURVEY_ROWS))

    def agreement(rows: list[list[str]]) -> int:
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {one: agreement(survey(one)) if one in block else 0 for one in SEPARATORS}
    # Decimal commas line up by chance and a title can add to their count, so commas go last.
    best = next(one for one in SEPARATORS if scores[one] >= 0.7 * max(scores.values()))
    if " " not in block:
        return best
    rows = [words for row in survey(" ") if (words := list(filter(None, row)))]
    # A column of sentences has spaces too, but neither one width nor numbers of its own.
    has_numbers = sum(any(map(is_number, row)) for row in rows) >= len(rows) / 2
    # In "1, 2, 3" the spaces only pad the real separator.
    padded = sum(any(word.endswith(best) for word in row) for row in rows)
    is_padding = scores[best] > 1 and padded >= scores[best] / 2
    lines_up = agreement(rows) > max(1, ALIGNED_SHARE * len(rows), *scores.values())
    # In "1,5 2,5" the commas line up as well as the spaces do, and are decimal marks.
    if best == "," and not lines_up:
        numeric_rows = [row for row in rows if all(map(is_number, row))]
        lines_up = agreement(numeric_rows) > ALIGNED_SHARE * len(rows)
    return " " if lines_up and has_numbers and not is_padding else best


def _padding(block: str, separator: str) -> str:
    """The separators with which every one of the first lines ends, if they are many."""
    lines = [line for line in block.split("\n", SURVEY_ROWS)[:SURVEY_ROWS] if line]
    count = min((len(line) - len(line.rstrip(separator)) for line in lines), default=0)
    return separator * count if count >= PADDING_FROM else ""


@dataclass
class Dialect:
    """How one file's lines are divided into cells."""

    path: Path
    reading: Reading
    separator: str
    padding: str = ""

    def unpadded(self, block: str) -> str:
        if not self.padding:
            return block
        return block.replace(f"{self.padding}\n", "\n").removesuffix(self.padding)

    def rows(self, block: str) -> Any:
        quoting: Any = csv.QUOTE_NONE if self.reading.quotes is False else csv.QUOTE_MINIMAL
        return csv.reader(
            io.StringIO(block), delimiter=self.separator, skipinitialspace=True, quoting=quoting
        )

    def cells(self, block: str, names: list[str], line: int) -> Cells:
        """`line` lines come before the block. Arrow takes regular blocks, and `csv` the rest."""
        count, slots = (
            block.count("\n") + (not block.endswith("\n")),
            list(map(str, range(len(names)))),
        )
        is_regular = block.count('"') % 2 == 0 and f'{self.separator} "' not in block
        if is_regular and self.separator != " " and self.reading.quotes is not False:
            with suppress(pa.ArrowInvalid):
                table = arrow_csv.read_csv(
                    pa.py_buffer(content := block.encode()),
                    arrow_csv.ReadOptions(
                        column_names=slots, use_threads=False, block_size=len(content) + 1
                    ),
                    arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(slots, pa.string())),
                )
                if len(table) == count:
                    rows = line + 1 + np.arange(count)
                    return Cells.build(self.path, names, table.columns, rows, self.separator)
        return self._ragged_cells(block, names, line)

    def _ragged_cells(self, block: str, names: list[str], line: int) -> Cells:
        width, named = len(names), max(slot for slot, name in enumerate(names) if name) + 1
        # The last line comes back whole unless a quote is still open when it is reached.
        reader, end, lines = self.rows(block + "\n\x1e"), 0, block.split("\n")
        kept, faults, comments = dict[int, list[str]](), {}, []
        for row in _tolerant(reader):
            if row == ["\x1e"]:
                break
            start, end = end, reader.line_num
            number = line + start + 1
            if row and row[-1].endswith("\x1e"):
                raise RarefoldError(
                    f'Row {number} of {self.path} opens a quote (") and never closes it. If quotes '
                    "are plain text there, set data.quotes (--quotes) to false."
                )
            if end > start + 1:
                self._refuse_swallowed_rows(lines[start:end], row, number)
            if not "".join(row).strip():
                continue
            if (
                len(row) < named
                and row[0].startswith(("# ", "##"))
                and not self.reading.skips_text(row[0])
            ):
                comments.append(number)
                continue
            kept[number] = row if len(row) == width else [*row, *[""] * width][:width]
            if len(row) < named or "".join(row[width:]).strip():
                faults[number] = self._wrong_width(number, len(row), named)
        if comments:
            warn(
                f"Row(s) {listing(comments)} of {self.path} start with # and are taken as comments."
            )
        columns = [
            pa.array(cells, pa.string())
            for cells in list(zip(*kept.values(), strict=True)) or [()] * width
        ]
        cells = Cells.build(
            self.path, names, columns, np.array(list(kept), int), self.separator, keep_empty=True
        )
        return replace(cells, faults=faults)

    def _wrong_width(self, number: int, found: int, named: int) -> str:
        cause = "the file was cut off" if found < named else f"a {self.separator!r} is unquoted"
        return (
            f"Row {number} of {self.path} has {found} cells and the header has {named}. Mend the "
            f"row; perhaps {cause}. {REMEDY}"
        )

    def _refuse_swallowed_rows(self, lines: list[str], row: list[str], number: int) -> None:
        """A quoted cell over several lines, each of which would be a row if quotes were text."""
        parts = [line.split(self.separator) for line in lines if line.strip()]
        if self.reading.quotes or len(row) < 2 or any(len(cells) != len(row) for cells in parts):
            return
        numbers = [slot for slot, cell in enumerate(row) if is_number(cell)]
        # Sentences hold commas too, so the lines must also agree in their numbers.
        agree = numbers and all(is_number(cells[slot]) for cells in parts for slot in numbers)
        if len(parts) > 1 and (agree or self.separator != ","):
            raise RarefoldError(
                f"A quote in row {number} of {self.path} joins {len(lines)} lines that look like "
                "rows. Set data.quotes (--quotes) to false if quotes are plain text, or to true if "
                "that is one cell."
            )
