"""Reading a command's input, which may be a table, or a file or folder of spectra."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.numerics import Array
from rarefold.reading.sources import read_table_pieces
from rarefold.reading.spectra import holds_spectra, spectra_as_cells
from rarefold.reading.spectra_text import read_columns_of_text
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading

# A larger file is not read a second time just to improve an error message.
MAX_PROBED_BYTES = 2**22


def read_pieces(path: Path, reading: Reading, axis: Array | None = None) -> Iterator[Cells]:
    """Yield the untyped rows of a table or of spectra, in chunks where the format allows.

    `axis` has the channel positions of a model of spectra. Spectra are resampled onto it.
    """
    if holds_spectra(path, reading):
        return iter([spectra_as_cells(path, reading, axis)])
    return _table_pieces(path, reading)


def _table_pieces(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield a table's chunks. If it is refused and could be read as spectra, the error says so."""
    try:
        yield from read_table_pieces(path, reading)
    except RarefoldError as error:
        if not _has_spectra_in_columns(path, reading):
            raise
        raise RarefoldError(
            f"{path} has an axis in its first column. If the others are spectra, set "
            f"data.spectra_in_columns (--spectra-in-columns). As a table: {error}"
        ) from None


def _has_spectra_in_columns(path: Path, reading: Reading) -> bool:
    """Return whether a small text file holds an axis and columns of numbers."""
    if not path.is_file() or path.suffix.lower() not in (".txt", ".csv", ".tsv", ".dat"):
        return False
    with suppress(RarefoldError, csv.Error), muted():
        return path.stat().st_size < MAX_PROBED_BYTES and bool(read_columns_of_text(path, reading))
    return False


def read_cells(path: Path, reading: Reading, axis: Array | None = None) -> Cells:
    """Return all the untyped rows of a table or of spectra, as one chunk."""
    return Cells.join(list(read_pieces(path, reading, axis)))
