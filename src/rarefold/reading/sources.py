"""Choosing the reader for a table's file format, and reporting a damaged file."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold.reading.declared import (
    STATISTICS,
    read_arff,
    read_json_lines,
    read_libsvm,
    read_statistics,
)
from rarefold.reading.delimited import read_delimited
from rarefold.reading.folders import read_parts, text_parts
from rarefold.reading.instruments import reader_for, refuse_unread_format
from rarefold.reading.parquet import dataset_files, is_parquet, read_parquet
from rarefold.reading.unpacking import open_text
from rarefold.reading.workbooks import is_workbook, read_workbook
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.skipping import without_skipped

PARQUET = {".parquet", ".pq"}
# What the decompressors and the readers raise for a damaged file.
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid, OSError)
# A text format is recognised from this many characters, which leaves room for long comments.
HEAD_CHARACTERS = 2**16
# How each text format starts, once any comments are left out.
_ARFF = re.compile(r"(?i)\s*@relation\b")
_LIBSVM = re.compile(
    r"(?:\s*[-+]?[\d.]+ *\n)*\s*[-+]?[\d.]+[ \t]+(?:qid:\d+ )?\d+:[-+\d.eE]+(?:\s|$)"
)
_JSON_LINES = re.compile(r'\s*\{ *".*\} *\n\s*(\{|$)')
# Text formats that are not read as tables, and their names for the error message.
_NO_TABLES = {
    r"(?i)\s*<(\?xml|!doctype|[a-z][\w:.-]*(\s[^<>]*)?>\s*<)": "XML or HTML",
    r"(?i)\s*##\s*(title|jcamp)": "JCAMP-DX, which read_spectra reads under the suffix .jdx",
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
}


class NoRows(RarefoldError):
    """A table has a header and nothing below it. `names` is empty if the header is not known."""

    names: Sequence[str] = ()


def is_table_in_parts(folder: Path) -> bool:
    """Return whether a folder's Parquet or CSV files together hold one table."""
    return bool(dataset_files(folder) or text_parts(folder))


def read_table_pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield the untyped rows of a table in any supported format, in chunks where it allows."""
    if not (is_table_in_parts(path) if path.is_dir() else path.is_file()):
        problem = (
            "is a folder, and not of Parquet files or of CSV files with one header"
            if path.is_dir()
            else "does not exist"
        )
        raise RarefoldError(f"{path} {problem}. Name a CSV, Excel, Parquet or ARFF file.")
    if path.is_file() and path.stat().st_size == 0:
        raise RarefoldError(f"{path} is empty. It needs a header and rows below it.")
    if path.is_file() and reader_for(path):
        raise RarefoldError(f"{path} is an instrument's file. Read it with read_spectra.")
    if path.is_file():
        refuse_unread_format(path)
    has_rows = False
    names: list[str] = []
    try:
        for chunk in _chunks(path, reading):
            names = chunk.names
            if len(chunk.rows):
                has_rows = True
                yield chunk
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise RarefoldError(
            f"{path} is cut off, damaged or not what its name says ({error}). Copy or save "
            "it again."
        ) from None
    if not has_rows:
        empty = NoRows(f"{path} has a header and no rows: the table is empty.")
        empty.names = names
        raise empty


def _chunks(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield the chunks from the reader for the file's format, without the skipped rows."""
    if path.is_dir() and not dataset_files(path):
        if any(isinstance(entry, int) and entry > 0 for entry in reading.skipped):
            raise RarefoldError(
                f"data.skip has a row's number, and each file of {path} has such a row. List the "
                "row's first cell instead, or correct its file."
            )
        parts = read_parts(path, lambda file: _chunks_of_text(file, reading))
        yield from (replace(chunk, is_last=False) for chunk in parts)
    elif path.is_dir() or is_parquet(path):
        yield from _machine_written(read_parquet(path, reading), reading)
    elif path.suffix.lower() in STATISTICS:
        yield from _machine_written(read_statistics(path, reading), reading)
    elif is_workbook(path):
        yield from without_skipped(read_workbook(path, reading), reading)
    else:
        yield from _chunks_of_text(path, reading)


def _machine_written(chunks: Iterator[Cells], reading: Reading) -> Iterator[Cells]:
    """Drop the skipped rows of a format that only programs write.

    No chunk is marked as the last, since such a file does not end in a total or a note.
    """
    kept = without_skipped(chunks, reading) if reading.skipped else chunks
    return (replace(chunk, is_last=False) for chunk in kept)


def _chunks_of_text(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield the chunks of a text file, whose start shows its format."""
    with open_text(path, reading) as text:
        start = text.tell()
        head = text.read(HEAD_CHARACTERS)
        text.seek(start)
        content = re.sub(r"(?m)^[%#].*\n", "", head)
        if _ARFF.match(content) or ".arff" in [part.lower() for part in path.suffixes[-2:]]:
            yield from _machine_written(read_arff(path, reading, text), reading)
        elif reading.separator is None and _LIBSVM.match(content[:2_000]):
            yield from _machine_written(read_libsvm(path, reading, text), reading)
        elif _JSON_LINES.match(head) or {".jsonl", ".ndjson"} & {*map(str.lower, path.suffixes)}:
            yield from _machine_written(read_json_lines(path, reading, text), reading)
        else:
            for pattern, format_name in _NO_TABLES.items():
                if re.match(pattern, head):
                    raise RarefoldError(
                        f"{path} is {format_name}. As a table, save it as CSV, Excel, Parquet or "
                        "JSON Lines."
                    )
            yield from without_skipped(read_delimited(path, reading, text), reading)
