"""A Parquet file, or a folder of them that together hold one table."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import unused_name
from rarefold.reading.header import column_names
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size

PIECE_CELLS = 2_000_000
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def parts_in(folder: Path) -> list[Path]:
    """The files of a table that Spark, Dask or Arrow wrote in parts, or none for another folder."""
    from pyarrow.parquet import read_schema

    parts = []
    for path in folder.rglob("*"):
        place = path.relative_to(folder)
        if not path.is_file() or any(name.startswith((".", "_")) for name in place.parts):
            continue
        if not is_parquet(path) or not all("=" in name for name in place.parent.parts):
            return []
        parts.append(path)
    # A file with a sheet of labels beside it, or with an axis and one value, is a spectrum.
    if not parts or any(path.stem.lower() == "labels" for path in parts):
        return []
    parts.sort(
        key=lambda path: [
            int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(path))
        ]
    )
    with suppress(pa.ArrowInvalid):
        if (
            parts[0].parent == folder
            and len(types := read_schema(parts[0]).types) == 2
            and all(map(pa.types.is_floating, types))
        ):
            return []
    return parts


def read_parquet(path: Path, reading: Reading) -> Iterator[Cells]:
    """Rows are numbered on from part to part. A folder such as `year=2024` adds its column."""
    start, first = 1, None
    for part in parts_in(path) if path.is_dir() else [path]:
        keys = [name.partition("=") for name in part.relative_to(path).parent.parts]
        for columns in _batches(part):
            size = len(next(iter(columns.values())))
            declared = [name for name, column in columns.items() if _is_text(column.type)]
            for key, _, value in keys:
                text = pa.scalar(None if value == NO_VALUE else unquote(value), pa.string())
                columns.setdefault(key, pa.repeat(text, size))
            if (first := first or list(columns)) and (odd := set(first) ^ set(columns)):
                raise RarefoldError(
                    f"{part} differs from the parts before it in {listing(sorted(odd))}."
                )
            names, rows = column_names(part, first, reading), start + np.arange(size)
            text_names = [
                name for name, stored in zip(names, first, strict=True) if stored in declared
            ]
            yield Cells.build(
                path,
                names,
                [columns[name] for name in first],
                rows,
                keep_empty=True,
                declared=text_names,
            )
            start += size


def _is_text(kind: Any) -> bool:
    return pa.types.is_dictionary(kind) or kind in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def _batches(path: Path) -> Iterator[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile, read_metadata

    about = read_metadata(path)
    size = sum(about.row_group(at).total_byte_size for at in range(about.num_row_groups))
    refuse_size(
        path, about.num_rows, about.num_columns, max(size, 4 * about.num_rows * about.num_columns)
    )
    # Text stays a dictionary until its full size is known to be within the limits.
    chunks = (
        map(about.row_group(0).column, range(about.num_columns)) if about.num_row_groups else ()
    )
    coded = [
        one.path_in_schema
        for one in chunks
        if one.physical_type == "BYTE_ARRAY" and one.has_dictionary_page
    ]
    with ParquetFile(
        path, metadata=about, pre_buffer=False, buffer_size=2**20, read_dictionary=coded
    ) as file:
        names, described = _kept_names(file.schema_arrow), file.schema_arrow.pandas_metadata or {}
        # Only pandas' own notes say that a column of numbers was one of categories.
        categories = (
            one["field_name"]
            for one in described.get("columns", [])
            if one["pandas_type"] == "categorical"
        )
        coded_numbers = set(categories) - set(coded)
        for batch in file.iter_batches(
            max(1, PIECE_CELLS // max(1, len(names))), columns=list(names), use_threads=False
        ):
            spelled_out = sum(map(_text_bytes, batch.columns))
            refuse_size(path, size=spelled_out, packed=path.stat().st_size)
            columns = (
                batch[name].cast(pa.string()) if name in coded_numbers else batch[name]
                for name in names
            )
            yield dict(zip(names.values(), columns, strict=True))


def _kept_names(schema: pa.Schema) -> dict[str, str]:
    """pandas stores an index without a name under one of its own. Mere row numbers are left out."""
    if len(set(schema.names)) < len(schema.names):
        column_names("The Parquet file", schema.names, Reading(keep_case=True))
    return {
        field.name: unused_name("index", schema.names) if is_index else field.name
        for field in schema
        if not ((is_index := field.name == "__index_level_0__") and pa.types.is_integer(field.type))
    }


def _text_bytes(column: Any) -> int:
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
