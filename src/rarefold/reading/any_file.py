"""What every command reads: a table, or a file or folder of spectra."""

from collections.abc import Iterator
from pathlib import Path

from rarefold._core.numerics import Array
from rarefold.reading.sources import read_table_pieces
from rarefold.reading.spectra import holds_spectra, spectra_as_cells
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading


def read_pieces(path: Path, reading: Reading, axis: Array | None = None) -> Iterator[Cells]:
    """The rows, in pieces of bounded size where the format allows.

    `axis` is that of a model of spectra. Instruments' files are put on it.
    """
    if holds_spectra(path, reading):
        return iter([spectra_as_cells(path, reading, axis)])
    return read_table_pieces(path, reading)


def read_cells(path: Path, reading: Reading, axis: Array | None = None) -> Cells:
    return Cells.join(list(read_pieces(path, reading, axis)))
