"""The stages' tables as Parquet, which costs time and memory for every column that it has."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

# With more columns of floats than this, each row's are stored together as one list.
MOST_PLAIN_COLUMNS = 1_000
PACKED = "rarefold:numbers"


def save_table(table: pd.DataFrame, path: Path) -> None:
    is_float = np.array([dtype == np.float64 for dtype in table.dtypes])
    if is_float.sum() <= MOST_PLAIN_COLUMNS:
        table.to_parquet(path)
        return
    stored = pa.Table.from_pandas(table.loc[:, ~is_float], preserve_index=True)
    numbers = pa.FixedSizeListArray.from_arrays(
        table.loc[:, is_float].to_numpy().ravel(), is_float.sum()
    )
    layout = {PACKED: json.dumps([table.columns.tolist(), is_float.tolist()])}
    stored = stored.append_column(PACKED, numbers)
    parquet.write_table(stored.replace_schema_metadata(stored.schema.metadata | layout), path)


def load_table(path: Path) -> pd.DataFrame:
    with parquet.ParquetFile(path) as file:
        stored = file.read()
    if PACKED not in stored.column_names:
        return stored.to_pandas()
    names, is_float = map(np.array, json.loads(stored.schema.metadata[PACKED.encode()]))
    others = stored.drop_columns(PACKED).to_pandas()
    values = (
        stored[PACKED].combine_chunks().flatten().to_numpy().reshape(len(others), is_float.sum())
    )
    numbers = pd.DataFrame(values, others.index, names[is_float].tolist())
    return pd.concat([numbers, others], axis=1)[names.tolist()]
