"""Reading a table from a file into a DataFrame."""

from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold.reading.sources import read_table_pieces
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.parsing.calendar import UTC, UTC_COLUMNS
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.numbers import find_limit_flags, with_flags
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading
from rarefold.schema.parsing.parse import NUMBER, TEXT, Parser


def read_table(path: str | PathLike[str], **settings: Any) -> pd.DataFrame:
    """Read a table from a file, and infer its layout, its notation and the type of each column.

    Parameters
    ----------
    path : path
        CSV or other delimited text, Excel, ODS, Parquet or a folder of it, ARFF, KEEL, LIBSVM,
        JSON Lines, SPSS, Stata or SAS. Text may be compressed (.gz, .bz2, .xz, .zip).
    **settings
        `header`, `skip`, `sheet`, `encoding`, `separator`, `quotes`, `decimal`, `dayfirst`,
        `missing`, `not_missing`, `blank_means_no`, `categorical`, `sentinels`, `keep_case`,
        `merge_case`, `timezone` and `latest_year`, as under `data` in `params.yaml`.

    Returns
    -------
    DataFrame
        Numbers as int64 or floats, dates as datetime64 and the rest as str. Missing values are NaN.
        Times with a zone become UTC, and `attrs["utc_columns"]` names their columns.

    Raises
    ------
    RarefoldError
        If the file is ambiguous or damaged. The message gives the cause and the setting to use.
    """
    reading = Reading(**settings)
    return typed_table(Cells.join(list(read_table_pieces(Path(path), reading))), reading)


def typed_table(cells: Cells, reading: Reading) -> pd.DataFrame:
    """Convert a file's cells to a DataFrame of numbers, dates and text."""
    cells, kinds = with_kinds(cells, reading)
    zones = dict.fromkeys(kinds, UTC) if reading.timezone else {}
    parser = Parser(replace(reading, zones=zones), RoleKeys())
    table = parser.parse(cells, kinds).reset_index(drop=True)
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    if in_utc := [name for name in table.select_dtypes("datetime") if parser.reading.zones[name]]:
        table.attrs[UTC_COLUMNS] = in_utc
    return table


def with_kinds(
    cells: Cells, reading: Reading, text: Collection[str] = (), drop: Collection[str] = ()
) -> tuple[Cells, dict[str, str | None]]:
    """Return the cells and the `kinds` to give to `Parser.parse`.

    The cells gain a flag column for each column with values beyond a limit, such as <0.5. The
    columns in `text` are to be read as text, and those in `drop` are not to be read.
    """
    kinds = declared_kinds(cells, reading, text, drop)
    undeclared = {name for name, kind in kinds.items() if kind is None}
    limits = find_limit_flags(cells, undeclared, reading.gap_words(GAPS + NUMBER_GAPS))
    for name, suffix in limits:
        kinds[name] = kinds[name + suffix] = NUMBER
    return with_flags(cells, limits), kinds


def declared_kinds(
    cells: Cells, reading: Reading, text: Collection[str] = (), drop: Collection[str] = ()
) -> dict[str, str | None]:
    """Map each column that is not in `drop` to `TEXT` if it is declared so, and else to None.

    The columns in `text` and under `data.categorical` are declared to be text.
    """
    for name in reading.sentinels.keys() - {"*"}:
        reading.require("data.sentinels", name, cells.names)
    for name in reading.blank_means_no:
        reading.require("data.blank_means_no", name, cells.names)
    declared_text = {*text, *reading.categorical_columns(cells.names)}
    return {
        name: TEXT if name in declared_text else None for name in cells.names if name not in drop
    }
