"""Writing tables that a spreadsheet can open safely."""

import re
from collections.abc import Iterable
from gzip import GzipFile
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold._core.files import replacing

_FORMULA = re.compile(r"\s*(=|[-+@](?!$|\d*\.?\d+([eE][-+]?\d+)?$))|[\t\r]")
SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}


def as_text(value: Any) -> Any:
    """Put a quote before text that a spreadsheet would run as a formula.

    >>> as_text("=1+1"), as_text("-1"), as_text("-2+3")
    ("'=1+1", '-1', "'-2+3")
    """
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def stream_csv(pieces: Iterable[pd.DataFrame], stream: IO[str], separator: str = ",") -> int:
    """Write the pieces as one table, and count its rows."""
    rows = 0
    for number, piece in enumerate(pieces):
        safe = piece.copy(deep=False)
        for name in piece.select_dtypes(["str", "object", "category"]):
            safe[name] = piece[name].astype("category").map(as_text, na_action="ignore")
        piece = safe.rename(columns=as_text)
        piece.to_csv(stream, sep=separator, index=False, header=not number, lineterminator="\n")
        rows += len(piece)
    return rows


def write_table(pieces: Iterable[pd.DataFrame], path: Path) -> int:
    """Write the format that the name says. The file appears whole or not at all."""
    packed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if packed else path).suffix.lower()
    if suffix not in SEPARATORS and (packed or suffix != ".parquet"):
        raise RarefoldError(
            f"{path} cannot be written. End its name in .csv, .csv.gz, .tsv or .parquet."
        )
    with replacing(path) as scratch:
        if suffix != ".parquet":
            with scratch.open("wb") as file:
                # No name or time inside the archive, so that equal tables make equal files.
                target: Any = GzipFile("", "wb", 6, file, mtime=0) if packed else file
                with TextIOWrapper(target, "utf-8", newline="") as stream:
                    return stream_csv(pieces, stream, SEPARATORS[suffix])
        from pyarrow.parquet import ParquetWriter

        tables = (pa.Table.from_pandas(piece, preserve_index=False) for piece in pieces)
        with ParquetWriter(scratch, (first := next(tables)).schema) as writer:
            writer.write_table(first)
            rows = len(first)
            for table in tables:
                writer.write_table(table)
                rows += len(table)
        return rows
