"""A table's file as a DataFrame."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold.reading.sources import read_table_pieces
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.limits import found_limits, with_flags
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading
from rarefold.schema.parsing.parse import NUMBER, TEXT, Parser


def read_table(path: str | PathLike[str], **settings: Any) -> pd.DataFrame:
    """Read a table, as people save them, into typed columns.

    Parameters
    ----------
    path : path
        CSV or other delimited text, Excel, ODS, Parquet or a folder of it, ARFF, KEEL, LIBSVM,
        SPSS, Stata or SAS. Text may be compressed (.gz, .bz2, .xz, .zip).
    **settings
        `header`, `skip`, `sheet`, `encoding`, `separator`, `quotes`, `decimal`, `dayfirst`,
        `missing`, `not_missing`, `categorical`, `sentinels` and `keep_case`, as under `data` in
        `params.yaml`.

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
    cells, kinds = with_kinds(cells, reading)
    table = Parser(reading).parse(cells, kinds).reset_index(drop=True)
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))


def with_kinds(
    cells: Cells, reading: Reading, text: Collection[str] = (), drop: Collection[str] = ()
) -> tuple[Cells, dict[str, str | None]]:
    """The cells with a flag for each limit such as <0.5, and their `declared_kinds`."""
    kinds = declared_kinds(cells, reading, text, drop)
    open_names = {name for name, kind in kinds.items() if kind is None}
    limits = found_limits(cells, open_names, reading.gap_words(GAPS + NUMBER_GAPS))
    kinds |= {name + end: NUMBER for name, suffix in limits for end in ("", suffix)}
    return with_flags(cells, limits), kinds


def declared_kinds(
    cells: Cells, reading: Reading, text: Collection[str] = (), drop: Collection[str] = ()
) -> dict[str, str | None]:
    """The columns to read, with a kind for those that the settings fix."""
    for name in reading.sentinels.keys() - {"*"}:
        reading.require("data.sentinels", name, cells.names)
    fixed = {*text, *reading.categorical_columns(cells.names)}
    return {name: TEXT if name in fixed else None for name in cells.names if name not in drop}
