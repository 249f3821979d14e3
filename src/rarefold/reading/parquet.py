"""Reading a Parquet file, or a folder of them that together hold one table."""

import re
from collections.abc import Callable, Iterator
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

# The cells in a chunk: enough to make each call worth its cost, and about 16 MB as floats.
CHUNK_CELLS = 2_000_000
# A cell is taken to need at least this much memory, however well the file encodes it.
MIN_BYTES_PER_CELL = 4
# The folder name that Hive and Spark write for a partition whose value is missing.
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
# The folder in which each kind of versioned table logs which of its Parquet files are current.
_VERSIONED_TABLES = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def is_parquet(path: Path) -> bool:
    """Return whether a file has Parquet's signature or suffix."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() in (".parquet", ".pq")


def dataset_files(folder: Path) -> list[Path]:
    """Return, in order, the files of a Parquet dataset as Spark, Dask or Arrow writes it.

    The list is empty if the folder holds anything else, such as a spectrum in each file.
    """
    from pyarrow.parquet import read_schema

    for log, name in _VERSIONED_TABLES.items():
        if (folder / log).is_dir():
            raise RarefoldError(
                f"{folder} is a {name} table, whose files also hold rows that were changed or "
                "removed. Export its current version as Parquet or CSV."
            )
    if not (files := part_files(folder, is_parquet)):
        return []
    # Files with just an axis and values are spectra.
    with suppress(pa.ArrowInvalid):
        types = read_schema(files[0]).types if files[0].parent == folder else []
        if len(types) == 2 and all(map(pa.types.is_floating, types)):
            return []
    return files


def part_files(folder: Path, is_part: Callable[[Path], bool]) -> list[Path]:
    """Return a folder's files in order, if each `is_part` and any subfolders are partitions."""
    files = []
    for path in folder.rglob("*"):
        relative = path.relative_to(folder)
        if not path.is_file() or any(name.startswith((".", "_")) for name in relative.parts):
            continue
        is_placed = all("=" in name for name in relative.parent.parts)
        # Files with a table of labels beside them are spectra.
        if not (is_part(path) and is_placed) or path.stem.lower() == "labels":
            return []
        files.append(path)
    return sorted(files, key=_natural_order)


def partitions_of(file: Path, folder: Path) -> dict[str, pa.Scalar]:
    """Return the column and the text that each of a file's folders, such as `year=2024`, gives."""
    names = (name.partition("=") for name in file.relative_to(folder).parent.parts)
    return {
        key: pa.scalar(None if value == NO_VALUE else unquote(value), pa.string())
        for key, _, value in names
    }


def _natural_order(path: Path) -> list[int | str]:
    """Return a sort key that puts part-2 before part-10."""
    return [int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", str(path))]


def read_parquet(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield a Parquet file or dataset in chunks, with its rows numbered across all its files.

    A partition's folder, such as `year=2024`, adds a column.
    """
    next_row = 1
    stored_names: list[str] = []
    for file in dataset_files(path) if path.is_dir() else [path]:
        for columns in _batches(file):
            n_rows = len(next(iter(columns.values())))
            stored_as_text = {name for name, column in columns.items() if _is_text(column.type)}
            for key, text in partitions_of(file, path).items():
                columns.setdefault(key, pa.repeat(text, n_rows))
            stored_names = stored_names or list(columns)
            mismatched = set(stored_names) ^ set(columns)
            if mismatched:
                raise RarefoldError(
                    f"{file} differs from the parts before it in {listing(sorted(mismatched))}."
                )
            names = column_names(file, stored_names, reading)
            declared_text = [
                name
                for name, stored_name in zip(names, stored_names, strict=True)
                if stored_name in stored_as_text
            ]
            ordered = [columns[name] for name in stored_names]
            rows = next_row + np.arange(n_rows)
            yield Cells.build(path, names, ordered, rows, keep_empty=True, declared=declared_text)
            next_row += n_rows


def _is_text(arrow_type: Any) -> bool:
    text_types = (pa.string(), pa.large_string(), pa.string_view())
    return pa.types.is_dictionary(arrow_type) or arrow_type in text_types


def _batches(path: Path) -> Iterator[dict[str, Any]]:
    """Yield one file's rows in batches, each a dict of Arrow columns, within the size limits."""
    from pyarrow.parquet import ParquetFile, read_metadata

    metadata = read_metadata(path)
    row_groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    stored_bytes = sum(group.total_byte_size for group in row_groups)
    min_bytes = MIN_BYTES_PER_CELL * metadata.num_rows * metadata.num_columns
    refuse_size(path, metadata.num_rows, metadata.num_columns, max(stored_bytes, min_bytes))
    # Text stays dictionary-encoded until its full size is known to be within the limits.
    first_group = map(row_groups[0].column, range(metadata.num_columns)) if row_groups else ()
    encoded_text = [
        column.path_in_schema
        for column in first_group
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page
    ]
    with ParquetFile(
        path,
        metadata=metadata,
        pre_buffer=False,
        buffer_size=2**20,
        read_dictionary=encoded_text,
        # As nanoseconds, Spark's and Hive's times would wrap around outside 1677 to 2262.
        coerce_int96_timestamp_unit="us",
    ) as file:
        names = _names_to_read(file.schema_arrow)
        # Only pandas' own metadata says that a column of numbers was categorical.
        pandas_metadata = file.schema_arrow.pandas_metadata or {}
        categorical = {
            column["field_name"]
            for column in pandas_metadata.get("columns", [])
            if column["pandas_type"] == "categorical"
        }
        numeric_codes = categorical - set(encoded_text)
        batch_rows = max(1, CHUNK_CELLS // max(1, len(names)))
        for batch in file.iter_batches(batch_rows, columns=list(names), use_threads=False):
            decoded_bytes = sum(map(_decoded_text_bytes, batch.columns))
            refuse_size(path, size=decoded_bytes, packed=path.stat().st_size)
            yield {
                name: batch[stored].cast(pa.string()) if stored in numeric_codes else batch[stored]
                for stored, name in names.items()
            }


def _names_to_read(schema: pa.Schema) -> dict[str, str]:
    """Map the stored name of each column that is read to its name in the table.

    An unnamed pandas index becomes `index`, or is left out if it holds only row numbers.
    """
    if len(set(schema.names)) < len(schema.names):
        # This raises the error about repeated names.
        column_names("The Parquet file", schema.names, Reading(keep_case=True))
    names = {}
    for field in schema:
        if field.name != "__index_level_0__":
            names[field.name] = field.name
        elif not pa.types.is_integer(field.type):
            names[field.name] = unused_name("index", schema.names)
    return names


def _decoded_text_bytes(column: Any) -> int:
    """Return the bytes that dictionary-encoded text will take once decoded; 0 for other types."""
    if not pa.types.is_dictionary(column.type) or pa.types.is_primitive(column.type.value_type):
        return 0
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
