"""Writing tables that a spreadsheet can open safely."""

import re
from collections.abc import Iterable
from gzip import GzipFile
from io import TextIOWrapper
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold._core.files import replacing

# Text that starts like a formula. A plain number with a sign does not count.
_FORMULA = re.compile(r"\s*(=|[-+@](?!$|\d*\.?\d+([eE][-+]?\d+)?$))|[\t\r]")
SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}


def as_text(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula.

    >>> as_text("=1+1"), as_text("-1"), as_text("-2+3")
    ("'=1+1", '-1', "'-2+3")
    """
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def stream_csv(pieces: Iterable[pd.DataFrame], stream: IO[str], separator: str = ",") -> int:
    """Write DataFrames one after another as a single CSV table, and return its number of rows.

    Text that a spreadsheet would run as a formula is escaped.
    """
    n_rows = 0
    for index, chunk in enumerate(pieces):
        safe = chunk.copy(deep=False)
        for name in chunk.select_dtypes(["str", "object", "category"]):
            safe[name] = chunk[name].astype("category").map(as_text, na_action="ignore")
        safe = safe.rename(columns=as_text)
        safe.to_csv(stream, sep=separator, index=False, header=index == 0, lineterminator="\n")
        n_rows += len(chunk)
    return n_rows


def write_table(pieces: Iterable[pd.DataFrame], path: Path) -> int:
    """Write DataFrames as one table in the format of the path's suffix, and return the row count.

    The write is atomic: the file appears complete or not at all.
    """
    is_gzipped = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if is_gzipped else path).suffix.lower()
    if suffix not in SEPARATORS and (is_gzipped or suffix != ".parquet"):
        raise RarefoldError(
            f"{path} cannot be written. End its name in .csv, .csv.gz, .tsv or .parquet."
        )
    with replacing(path) as scratch:
        if suffix == ".parquet":
            return _write_parquet(pieces, scratch)
        with scratch.open("wb") as file:
            # No name or time inside the archive, so that equal tables make equal files.
            target: Any = GzipFile("", "wb", 6, file, mtime=0) if is_gzipped else file
            with TextIOWrapper(target, "utf-8", newline="") as stream:
                return stream_csv(pieces, stream, SEPARATORS[suffix])


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> int:
    """Write DataFrames as one Parquet file, and return its number of rows."""
    from pyarrow.parquet import ParquetWriter

    tables = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
    first = next(tables)
    n_rows = 0
    with ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            n_rows += len(table)
    return n_rows
