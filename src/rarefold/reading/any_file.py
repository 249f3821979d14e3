"""Reading a command's input, which may be a table, or a file or folder of spectra."""

from collections.abc import Iterator
from pathlib import Path

from rarefold._core.numerics import Array
from rarefold.reading.sources import read_table_pieces
from rarefold.reading.spectra import holds_spectra, spectra_as_cells
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading


def read_pieces(path: Path, reading: Reading, axis: Array | None = None) -> Iterator[Cells]:
    """Yield the untyped rows of a table or of spectra, in chunks where the format allows.

    `axis` has the channel positions of a model of spectra. Spectra are resampled onto it.
    """
    if holds_spectra(path, reading):
        return iter([spectra_as_cells(path, reading, axis)])
    return read_table_pieces(path, reading)


def read_cells(path: Path, reading: Reading, axis: Array | None = None) -> Cells:
    """Return all the untyped rows of a table or of spectra, as one chunk."""
    return Cells.join(list(read_pieces(path, reading, axis)))
