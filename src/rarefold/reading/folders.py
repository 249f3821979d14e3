"""Recognising a folder of CSV files that together hold one table, and reading it."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from rarefold._core.errors import RarefoldError, listing
from rarefold.reading.parquet import part_files, partitions_of
from rarefold.reading.unpacking import unpacked
from rarefold.schema.parsing.cells import Cells

_PART = re.compile(r"(?i).*\.(csv|tsv|part)(\.(gz|bz2|xz|zip))?")
# The first rows of two files show whether they are spectra.
HEAD_ROWS = 20


def text_parts(folder: Path) -> list[Path]:
    """Return, in order, the files of a table in parts. The list is empty for a folder of spectra.

    Parts have a header of three names or more, and no axis that each file starts anew.
    """
    files = part_files(folder, lambda path: bool(_PART.fullmatch(path.name)))
    heads = [_head(file) for file in files[:2]]
    if not heads or any(not head or len(head[0]) < 3 or head[0] != heads[0][0] for head in heads):
        return []
    try:
        first, second = (np.array([row[0] for row in heads[at][1:]], float) for at in (0, -1))
    except ValueError:
        return files
    steps = np.diff(first)
    is_axis = len(steps) > 1 and ((steps > 0).all() or (steps < 0).all())
    restarts = is_axis and len(second) and abs(second[0] - first[0]) < np.ptp(first)
    return [] if restarts and len(files) > 1 else files


def _head(path: Path) -> list[list[bytes]]:
    with unpacked(path) as stream:
        return [re.split(rb"[,;\t|]", line.strip()) for line in islice(stream, HEAD_ROWS)]


def read_parts(folder: Path, read: Callable[[Path], Iterator[Cells]]) -> Iterator[Cells]:
    """Yield the chunks that `read` gives of each part, with the rows numbered on through them all.

    A partition's folder, such as `year=2024`, adds a column.
    """
    names: list[str] = []
    parts = {}
    n_before = last = 0
    for file in text_parts(folder):
        parts[n_before] = str(file)
        for cells in read(file):
            table = cells.table
            for key, value in partitions_of(file, folder).items():
                if key not in cells.names:
                    table = table.append_column(key, pa.repeat(value, len(table)))
            names = names or table.column_names
            if mismatched := set(names) ^ set(table.column_names):
                raise RarefoldError(
                    f"{file} differs from the parts before it in {listing(sorted(mismatched))}."
                )
            rows = n_before + cells.rows
            last = rows.max(initial=last)
            yield replace(
                cells, source=str(folder), table=table.select(names), rows=rows, parts=parts
            )
        n_before = last
