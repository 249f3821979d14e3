"""Reading CSV and other delimited text, a block of rows at a time."""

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

from rarefold._core.errors import RarefoldError, counted, listing
from rarefold._core.findings import mended
from rarefold.reading.header import HEAD_ROWS, find_layout, is_number
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import MAX_COLUMNS, Reading, refuse_size
from rarefold.schema.parsing.skipping import REMEDY

# The characters in a block, and in the longest line. Both bound the memory that streaming needs.
BLOCK = 2**23
MAX_LINE = 2**23
# A block grows until its quotes are closed. One stray quote must not pull in the whole file.
MAX_QUOTED_LINES = 1_000
# In order of preference. Decimal commas line up by chance, so the comma comes last.
SEPARATORS = "\t;|,"
# A preferred separator wins if it lines up this fraction of the rows that the best one does, since
# a title with commas in it can add to their count.
PREFERENCE_MARGIN = 0.7
# Spaces are the separator only if this fraction of the rows line up. The rest may be notes.
ALIGNED_FRACTION = 0.8
# A spreadsheet may pad every row with thousands of separators. Fewer are left to the parser.
MIN_PADDING = 16
# Appended to a block as a last line. It comes back as a row of its own unless a quote is open.
_END_MARKER = "\x1e"


def read_delimited(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """Find the separator and the header of a delimited text file, and yield its rows in chunks."""
    # The first block has all the rows that decide the layout, whatever the size of a block.
    block = _next_block(path, text)
    while block.count("\n") < HEAD_ROWS and len(block) < MAX_LINE:
        more = _next_block(path, text)
        if not more:
            break
        block += more
    if "\0" in block:
        raise RarefoldError(f"{path} is not text. Use CSV, Excel, Parquet or ARFF.")
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))

    # Excel understands a first line such as "sep=;".
    first_line, _, rest = block.partition("\n")
    first_line = first_line.strip('"')
    if first_line.lower().startswith("sep=") and len(first_line) > len("sep="):
        separator = reading.separator or first_line[len("sep=")]
        block = "\n" + rest
    else:
        separator = reading.separator or find_separator(block, reading)
    dialect = Dialect(path, reading, separator, _padding(block, separator))
    block = dialect.unpadded(block)

    reader = dialect.rows(block)
    head = []
    lines_before = [0]  # by row, since a quoted cell may span several lines
    for row in islice(_until_error(reader), HEAD_ROWS):
        head.append(row)
        lines_before.append(reader.line_num)
    # Empty columns do not count towards the limit, so only twice as many are refused this early.
    refuse_size(path, columns=max(map(len, head), default=0) - MAX_COLUMNS)
    names, first_row = find_layout(path, head, [count + 1 for count in lines_before], reading)

    n_lines_read = lines_before[first_row]
    block = "".join(block.split("\n", n_lines_read)[n_lines_read:])
    while True:
        yield dialect.cells(block, names, n_lines_read)
        n_lines_read += block.count("\n")
        block = dialect.unpadded(_next_block(path, text))
        if not block:
            return


def _next_block(path: Path, text: IO[str]) -> str:
    """Read about `BLOCK` characters, up to the end of a line that is not inside quotes."""
    parts = [text.read(BLOCK), text.readline(MAX_LINE)]
    n_quotes = sum(part.count('"') for part in parts)
    while n_quotes % 2 and len(parts) < MAX_QUOTED_LINES:
        line = text.readline(MAX_LINE)
        if not line:
            break
        parts.append(line)
        n_quotes += line.count('"')
    if any(len(part) == MAX_LINE for part in parts[1:]):
        raise RarefoldError(f"{path} has a line past the limit of {MAX_LINE:,} characters.")
    return "".join(parts)


def _until_error(reader: Any) -> Iterator[list[str]]:
    """Yield the rows of a `csv.reader`, and stop at the first that it cannot parse."""
    try:
        yield from reader
    except csv.Error:
        return


def find_separator(block: str, reading: Reading) -> str:
    """Return the character that divides the most rows into the same number of cells."""

    def first_rows(separator: str) -> list[list[str]]:
        reader = Dialect(Path(), reading, separator).rows(block)
        return list(islice(_until_error(reader), HEAD_ROWS))

    def count_aligned(rows: list[list[str]]) -> int:
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {mark: count_aligned(first_rows(mark)) if mark in block else 0 for mark in SEPARATORS}
    good_enough = PREFERENCE_MARGIN * max(scores.values())
    best = next(mark for mark in SEPARATORS if scores[mark] >= good_enough)
    if " " not in block:
        return best
    rows = [list(filter(None, row)) for row in first_rows(" ") if any(row)]
    # A column of sentences has spaces too, but neither one width nor numbers of its own.
    has_numbers = sum(any(map(is_number, row)) for row in rows) >= len(rows) / 2
    # In "1, 2, 3" the spaces only pad the real separator.
    n_padded = sum(any(word.endswith(best) for word in row) for row in rows)
    is_padding = scores[best] > 1 and n_padded >= scores[best] / 2
    lines_up = count_aligned(rows) > max(1, ALIGNED_FRACTION * len(rows), *scores.values())
    # In "1,5 2,5" the commas line up as well as the spaces do, and are decimal marks.
    if best == "," and not lines_up:
        numeric_rows = [row for row in rows if all(map(is_number, row))]
        lines_up = count_aligned(numeric_rows) > ALIGNED_FRACTION * len(rows)
    return " " if lines_up and has_numbers and not is_padding else best


def _padding(block: str, separator: str) -> str:
    """Return the run of separators that ends each of the first lines, or "" if it is short."""
    lines = [line for line in block.split("\n", HEAD_ROWS)[:HEAD_ROWS] if line]
    count = min((len(line) - len(line.rstrip(separator)) for line in lines), default=0)
    return separator * count if count >= MIN_PADDING else ""


@dataclass
class Dialect:
    """How one file's lines are split into cells. `padding` is cut from the end of each line."""

    path: Path
    reading: Reading
    separator: str
    padding: str = ""

    def unpadded(self, block: str) -> str:
        """Return a block of lines without the padding at the end of each."""
        if not self.padding:
            return block
        return block.replace(f"{self.padding}\n", "\n").removesuffix(self.padding)

    def rows(self, block: str) -> Any:
        """Return a `csv.reader` over a block of lines."""
        quoting: Any = csv.QUOTE_NONE if self.reading.quotes is False else csv.QUOTE_MINIMAL
        return csv.reader(
            io.StringIO(block), delimiter=self.separator, skipinitialspace=True, quoting=quoting
        )

    def cells(self, block: str, names: list[str], line: int) -> Cells:
        """Split a block of lines into the columns `names`. `line` lines of the file precede it.

        Arrow's fast parser takes a block in which each line is one full row. Python's `csv` takes
        any other, since it can say which row is wrong.
        """
        n_lines = block.count("\n") + (not block.endswith("\n"))
        has_simple_quotes = block.count('"') % 2 == 0 and f'{self.separator} "' not in block
        if has_simple_quotes and self.separator != " " and self.reading.quotes is not False:
            content = block.encode()
            positions = list(map(str, range(len(names))))
            with suppress(pa.ArrowInvalid):
                table = arrow_csv.read_csv(
                    pa.py_buffer(content),
                    arrow_csv.ReadOptions(
                        column_names=positions, use_threads=False, block_size=len(content) + 1
                    ),
                    arrow_csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                    arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
                )
                if len(table) == n_lines:
                    rows = line + 1 + np.arange(n_lines)
                    return Cells.build(self.path, names, table.columns, rows, self.separator)
        return self._irregular_cells(block, names, line)

    def _irregular_cells(self, block: str, names: list[str], lines_before: int) -> Cells:
        """Split a block row by row, and record each row that has the wrong number of cells."""
        width = len(names)
        # A row may stop after the last column that has a name.
        min_width = max(position for position, name in enumerate(names) if name) + 1
        lines = block.split("\n")
        reader = self.rows(f"{block}\n{_END_MARKER}")
        rows: dict[int, list[str]] = {}
        faults = {}
        comments = []
        end = 0
        for row in _until_error(reader):
            if row == [_END_MARKER]:
                break
            start, end = end, reader.line_num
            row_number = lines_before + start + 1
            if row and row[-1].endswith(_END_MARKER):
                raise RarefoldError(
                    f'Row {row_number} of {self.path} opens a quote (") and never closes it. If '
                    "quotes are plain text there, set data.quotes (--quotes) to false."
                )
            if end > start + 1:
                self._refuse_swallowed_rows(lines[start:end], row, row_number)
            if not "".join(row).strip():
                continue
            is_comment = len(row) < min_width and row[0].startswith(("# ", "##"))
            if is_comment and not self.reading.skips_text(row[0]):
                comments.append(row_number)
                continue
            rows[row_number] = row if len(row) == width else [*row, *[""] * width][:width]
            if len(row) < min_width or "".join(row[width:]).strip():
                faults[row_number] = self._wrong_width_message(row_number, len(row), min_width)
        if comments:
            mended(
                f"{self.path} has {counted(len(comments), 'row')} starting with #, taken as "
                f"comments and left out: {listing(comments)}."
            )
        by_column = list(zip(*rows.values(), strict=True)) or [()] * width
        columns = [pa.array(values, pa.string()) for values in by_column]
        row_numbers = np.array(list(rows), int)
        cells = Cells.build(self.path, names, columns, row_numbers, self.separator, keep_empty=True)
        return replace(cells, faults=faults)

    def _wrong_width_message(self, row_number: int, n_cells: int, n_names: int) -> str:
        cause = "the file was cut off" if n_cells < n_names else f"a {self.separator!r} is unquoted"
        return (
            f"Row {row_number} of {self.path} has {counted(n_cells, 'cell')} and the header has "
            f"{n_names}. Repair the row; perhaps {cause}. {REMEDY}"
        )

    def _refuse_swallowed_rows(self, lines: list[str], row: list[str], row_number: int) -> None:
        """Raise an error if a quoted cell spans `lines` that each look like a row of their own.

        That happens when a stray quote, such as the one in 5" disk, is closed by another one.
        """
        split_lines = [line.split(self.separator) for line in lines if line.strip()]
        all_fit = all(len(cells) == len(row) for cells in split_lines)
        if self.reading.quotes or len(row) < 2 or len(split_lines) < 2 or not all_fit:
            return
        numeric = [position for position, cell in enumerate(row) if is_number(cell)]
        # Sentences hold commas too, so the lines must also have numbers in the same columns.
        numbers_agree = numeric and all(
            is_number(cells[position]) for cells in split_lines for position in numeric
        )
        if numbers_agree or self.separator != ",":
            raise RarefoldError(
                f"A quote in row {row_number} of {self.path} joins {len(lines)} lines that look "
                "like rows. Set data.quotes (--quotes) to false if quotes are plain text, or to "
                "true if that is one cell."
            )
