"""Every file format as one stream of untyped cells."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold.reading.declared import STATISTICS, read_arff, read_libsvm, read_statistics
from rarefold.reading.delimited import read_delimited
from rarefold.reading.instruments import reader_for
from rarefold.reading.parquet import is_parquet, parts_in, read_parquet
from rarefold.reading.unpacking import text_of
from rarefold.reading.workbooks import WORKBOOKS, read_workbook
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.skipping import without_skipped

PARQUET = {".parquet", ".pq"}
_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid, OSError)
# Formats of text, by how they start once any comments are left out.
_ARFF = re.compile(r"(?i)\s*@relation\b")
_LIBSVM = re.compile(
    r"(?:\s*[-+]?[\d.]+ *\n)*\s*[-+]?[\d.]+[ \t]+(?:qid:\d+ )?\d+:[-+\d.eE]+(?:\s|$)"
)
_NO_TABLES = {
    r"(?i)\s*<(\?xml|!doctype|[a-z][\w:.-]*(\s[^<>]*)?>\s*<)": "XML or HTML",
    r"(?i)\s*##\s*(title|jcamp)": "JCAMP-DX, which read_spectra reads under the suffix .jdx",
    r'\s*(\[\s*)?\{\s*"[^"]*"\s*:': "JSON",
}


def read_table_pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    """The file's rows, in pieces of bounded size where the format allows."""
    if not (parts_in(path) if path.is_dir() else path.is_file()):
        problem = "is a folder, and not of Parquet files" if path.is_dir() else "does not exist"
        raise RarefoldError(f"{path} {problem}. Name a CSV, Excel, Parquet or ARFF file.")
    if path.is_file() and path.stat().st_size == 0:
        raise RarefoldError(f"{path} is empty. It needs a header and rows below it.")
    if path.is_file() and reader_for(path):
        raise RarefoldError(f"{path} is an instrument's file. Read it with read_spectra.")
    any_rows = False
    try:
        for piece in _pieces(path, reading):
            if len(piece.rows):
                any_rows = True
                yield piece
    except PermissionError:
        raise
    except _DAMAGE as error:
        raise RarefoldError(
            f"{path} is cut off, damaged or not what its name says ({error}). Copy or save "
            "it again."
        ) from None
    if not any_rows:
        raise RarefoldError(f"{path} has a header and no rows: the table is empty.")


def _pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    if path.is_dir() or is_parquet(path):
        yield from _typed(read_parquet(path, reading), reading)
    elif path.suffix.lower() in STATISTICS:
        yield from _typed(read_statistics(path, reading), reading)
    elif path.suffix.lower() in WORKBOOKS:
        yield from without_skipped(read_workbook(path, reading), reading)
    else:
        yield from _of_text(path, reading)


def _typed(pieces: Iterator[Cells], reading: Reading) -> Iterator[Cells]:
    """Programs write these formats, with no total or note in the last row."""
    kept = without_skipped(pieces, reading) if reading.skipped else pieces
    return (replace(piece, is_last=False) for piece in kept)


def _of_text(path: Path, reading: Reading) -> Iterator[Cells]:
    with text_of(path, reading) as text:
        start = text.tell()
        head = text.read(2**16)
        text.seek(start)
        content = re.sub(r"(?m)^[%#].*\n", "", head)
        if _ARFF.match(content) or ".arff" in [part.lower() for part in path.suffixes[-2:]]:
            yield from _typed(read_arff(path, reading, text), reading)
        elif reading.separator is None and _LIBSVM.match(content[:2_000]):
            yield from _typed(read_libsvm(path, reading, text), reading)
        elif found := next(
            (name for start, name in _NO_TABLES.items() if re.match(start, head)), None
        ):
            raise RarefoldError(f"{path} is {found}. As a table, save it as CSV, Excel or Parquet.")
        else:
            yield from without_skipped(read_delimited(path, reading, text), reading)
