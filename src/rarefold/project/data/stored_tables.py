"""Storing the stages' tables as Parquet, with a compact layout for very wide tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

# Parquet costs time and memory for every column. Past this many float columns, each row's floats
# are packed into one list. Narrower tables stay ordinary Parquet that any tool can read.
MAX_UNPACKED_COLUMNS = 1_000
PACKED = "rarefold:numbers"


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write a table and its index as Parquet, packing the float columns if there are very many."""
    is_float = np.array([dtype == np.float64 for dtype in table.dtypes])
    if is_float.sum() <= MAX_UNPACKED_COLUMNS:
        table.to_parquet(path)
        return
    stored = pa.Table.from_pandas(table.loc[:, ~is_float], preserve_index=True)
    floats = table.loc[:, is_float].to_numpy().ravel()
    stored = stored.append_column(PACKED, pa.FixedSizeListArray.from_arrays(floats, is_float.sum()))
    layout = {PACKED: json.dumps([table.columns.tolist(), is_float.tolist()])}
    parquet.write_table(stored.replace_schema_metadata(stored.schema.metadata | layout), path)


def load_table(path: Path) -> pd.DataFrame:
    """Read a table that `save_table` wrote, with its columns in their original order."""
    with parquet.ParquetFile(path) as file:
        stored = file.read()
    if PACKED not in stored.column_names:
        return stored.to_pandas()
    names, is_float = map(np.array, json.loads(stored.schema.metadata[PACKED.encode()]))
    others = stored.drop_columns(PACKED).to_pandas()
    values = stored[PACKED].combine_chunks().flatten().to_numpy()
    values = values.reshape(len(others), is_float.sum())
    floats = pd.DataFrame(values, others.index, names[is_float].tolist())
    return pd.concat([floats, others], axis=1)[names.tolist()]
