"""A table's file as a DataFrame."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold.reading.cells import Cells
from rarefold.reading.options import Reading
from rarefold.reading.parse import TEXT, Parser
from rarefold.reading.sources import read_table_pieces


def read_table(path: str | PathLike[str], **settings: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet or ARFF file, as people save them, into typed columns.

    Parameters
    ----------
    path : path
        Text files may be compressed (.gz, .bz2, .xz, .zip).
    **settings
        `sheet`, `encoding`, `separator`, `decimal`, `dayfirst`, `missing`, `categorical`,
        `sentinels` and `keep_case`, as under `data` in `params.yaml`.

    Returns
    -------
    DataFrame
        Numbers as int64 or floats, dates as datetime64 and the rest as str. Gaps are NaN.

    Raises
    ------
    RarefoldError
        With the cause and the setting that mends it, where the file is ambiguous or damaged.
    """
    reading = Reading(**settings)
    return typed_table(Cells.join(list(read_table_pieces(Path(path), reading))), reading)


def typed_table(cells: Cells, reading: Reading) -> pd.DataFrame:
    table = Parser(reading).parse(cells, declared_kinds(cells, reading)).reset_index(drop=True)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def declared_kinds(
    cells: Cells, reading: Reading, text: Collection[str] = (), drop: Collection[str] = ()
) -> dict[str, str | None]:
    """The columns to read, with a kind for those that the settings fix."""
    for name in reading.sentinels.keys() - {"*"}:
        reading.require("data.sentinels", name, cells.names)
    fixed = {*text, *reading.categorical_columns(cells.names)}
    return {name: TEXT if name in fixed else None for name in cells.names if name not in drop}
