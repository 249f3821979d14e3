"""CSV and its relatives, a block of rows at a time."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from fsspec.compression import compr
from fsspec.utils import infer_compression
from pyarrow import csv as arrow_csv

from rarefold.errors import RarefoldError
from rarefold.numerics import Array
from rarefold.reading import options
from rarefold.reading.cells import Cells
from rarefold.reading.header import SURVEY_ROWS, column_names, find_header
from rarefold.reading.options import Reading, refuse_size

BLOCK = 2**23
SEPARATORS = "\t;|,"


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed as its name says, once they are known to be within limits."""
    unpack = compr[packing] if (packing := infer_compression(path.name)) else None
    with path.open("rb") as stored:
        size = path.stat().st_size
        refuse_size(path, size=size)
        if unpack or size > options.MAX_ROWS:
            stream, size, lines = unpack(stored, mode="rb") if unpack else stored, 0, 0
            while block := stream.read(BLOCK):
                size, lines = size + len(block), lines + block.count(b"\n")
                refuse_size(path, rows=lines - 1, size=size, packed=stored.tell())
    with path.open("rb") as stored:
        yield unpack(stored, mode="rb") if unpack else stored


@contextmanager
def text_of(path: Path, reading: Reading) -> Iterator[IO[str]]:
    with unpacked(path) as stream:
        head = stream.read(4 * BLOCK)
        stream.seek(0)
        if len(head) == 4 * BLOCK:
            head = head[: head.rfind(b"\n") & ~1]
        found = from_bytes(head, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        encoding = reading.encoding or (found.encoding if found else "utf_8")
        try:
            text = io.TextIOWrapper(stream, encoding=encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except (UnicodeError, LookupError) as error:
            raise RarefoldError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set data.encoding."
            ) from None


def read_delimited(path: Path, reading: Reading) -> Iterator[Cells]:
    with text_of(path, reading) as text:
        block = _next_block(text)
        if "\0" in block:
            raise RarefoldError(f"{path} is not text. Use CSV, Excel, Parquet or ARFF.")
        lines = io.StringIO(block)
        declared = lines.readline().strip('\n"')
        if declared.lower().startswith("sep=") and len(declared) > 4:
            separator, block = declared[4], "\n" + lines.read()
        else:
            separator = reading.separator or _separator(block)
        reader = _reader(block, separator)
        survey = [(row, reader.line_num) for row in islice(_tolerant(reader), SURVEY_ROWS)]
        at = find_header(path, [row for row, _ in survey])
        header, line = survey[at]
        names = column_names(path, header, reading)
        block = "".join(block.split("\n", line)[line:]) or _next_block(text)
        while True:
            columns, rows = _parse(path, block, separator, names, line)
            yield Cells.build(path, names, columns, rows, separator)
            line += block.count("\n")
            if not (block := _next_block(text)):
                return


def _next_block(text: IO[str]) -> str:
    parts = [text.read(BLOCK), text.readline(BLOCK)]
    quotes = sum(part.count('"') for part in parts)
    while quotes % 2 and len(parts) < 1_000 and (line := text.readline(BLOCK)):
        parts.append(line)
        quotes += line.count('"')
    return "".join(parts)


def _reader(block: str, separator: str) -> Any:
    return csv.reader(io.StringIO(block), delimiter=separator, skipinitialspace=True)


def _tolerant(reader: Any) -> Iterator[list[str]]:
    """Rows up to the first that cannot be parsed, which the full reading then reports."""
    try:
        yield from reader
    except csv.Error:
        return


def _separator(block: str) -> str:
    """The character that gives the most rows one width."""

    def agreement(separator: str) -> int:
        rows = islice(_tolerant(_reader(block, separator)), SURVEY_ROWS)
        return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)

    scores = {separator: agreement(separator) for separator in SEPARATORS}
    # Decimal commas line up by chance and a title can add to their count, so commas go last.
    return next(one for one in SEPARATORS if scores[one] >= 0.7 * max(scores.values()))


def _parse(
    path: Path, block: str, separator: str, names: list[str], line: int
) -> tuple[list[Any], Array]:
    """A block's columns and row numbers. Arrow takes regular blocks, and `csv` the rest."""
    count = block.count("\n") + (not block.endswith("\n"))
    slots = [str(slot) for slot in range(len(names))]
    regular = block.count('"') % 2 == 0 and f'{separator} "' not in block
    try:
        table = arrow_csv.read_csv(
            pa.py_buffer(block.encode()),
            arrow_csv.ReadOptions(column_names=slots, use_threads=False, block_size=8 * BLOCK),
            arrow_csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(slots, pa.string())),
        )
        if regular and len(table) == count:
            return table.columns, line + 1 + np.arange(count)
    except pa.ArrowInvalid:
        pass
    return _parse_ragged(path, block, separator, names, line)


def _parse_ragged(
    path: Path, block: str, separator: str, names: list[str], line: int
) -> tuple[list[Any], Array]:
    width = len(names)
    named = max(slot for slot, name in enumerate(names) if name) + 1
    # The last line comes back whole unless a quote is still open when it is reached.
    reader, end = _reader(block + "\n\x1e", separator), 0
    kept: list[list[str]] = []
    numbers: list[int] = []
    for row in _tolerant(reader):
        if row == ["\x1e"]:
            columns = zip(*kept, strict=True) if kept else [()] * width
            return [pa.array(cells, pa.string()) for cells in columns], np.array(numbers, int)
        number, end = line + end + 1, reader.line_num
        if row and row[-1].endswith("\x1e"):
            end = number - line - 1
            break
        if len(row) >= named and not "".join(row[width:]).strip():
            kept.append([*row, *[""] * width][:width] if len(row) != width else row)
            numbers.append(number)
        elif "".join(row).strip() and not row[0].startswith("#"):
            cause = "the file was cut off" if len(row) < named else f"a {separator!r} is unquoted"
            raise RarefoldError(
                f"Row {number} of {path} has {len(row)} cells and the header has {named}. "
                f"Mend or delete the row; perhaps {cause}."
            )
    raise RarefoldError(f'Row {line + end + 1} of {path} opens a quote (") and never closes it.')
