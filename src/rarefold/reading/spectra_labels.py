"""Joining a table of labels to the spectra that its first column names."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted, listing, warn
from rarefold.reading.sources import read_table_pieces
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading
from rarefold.schema.parsing.parse import TEXT, Parser

LABEL = "class"


def read_labels(path: Path, reading: Reading) -> pd.DataFrame:
    """Return a table of labels, indexed by the normal form of the names in its first column.

    That column gives each spectrum's path, file name, file stem or own name.
    """
    reading = replace(reading, categorical=[], sentinels={}, header=None, skip=[], expected=[])
    cells = Cells.join(list(read_table_pieces(path, reading)))
    key_column = cells.names[0]
    table = Parser(reading).parse(cells, dict.fromkeys(cells.names) | {key_column: TEXT})
    keys = pd.Index([reading.fold(str(name).replace("\\", "/")) for name in table.pop(key_column)])
    if keys.has_duplicates:
        raise RarefoldError(f"{path} names {listing(keys[keys.duplicated()])} twice. Keep one row.")
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str")).set_axis(keys)


def join_labels(
    metadata: pd.DataFrame, table: pd.DataFrame, labels_path: Path, reading: Reading
) -> pd.DataFrame:
    """Add the columns of a table of labels to the spectra's metadata, replacing any namesakes."""
    fold = reading.fold
    keys = table.index
    files = [Path(name) for name in metadata["file"]]
    spellings = [
        [file.as_posix() for file in files],
        [file.name for file in files],
        [file.stem for file in files],
    ]
    if "spectrum" in metadata:
        spellings.append(metadata["spectrum"].tolist())
    matches = np.array([keys.get_indexer([fold(name) for name in names]) for names in spellings])
    # Each spectrum takes its first spelling that matches, or -1 if none does.
    rows = matches[(matches >= 0).argmax(axis=0), np.arange(len(files))]
    unused = sorted(set(keys) - set(keys[rows[rows >= 0]]))
    if unused and len(unused) == len(keys):
        raise RarefoldError(
            f"The first column of {labels_path} names none of the spectra: it has "
            f"{listing(unused, 3)}, and the files are "
            f"{listing(dict.fromkeys(metadata['file']), 3)}."
        )
    if unused:
        warn(
            f"{labels_path} names {counted(len(unused), 'spectrum', 'spectra')} that could not be "
            f"found: {listing(unused)}."
        )
    added = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
    # The subfolders' names are not the labels here, and as a column they could leak the labels.
    replaced = {*map(fold, added), LABEL}
    kept = [name for name in metadata if fold(name) not in replaced]
    return pd.concat([metadata[kept], added], axis=1)
