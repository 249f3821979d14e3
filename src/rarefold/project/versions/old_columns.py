"""Letting a model of format 1 score a table that this release reads differently.

Release 0.1 read codes such as 007, and identifiers, as numbers. This release reads them as
categories or leaves them out. The table is the same, so the model can be updated, and the update
must score the old model to compare the two.
"""

import numpy as np
import pandas as pd

from rarefold.schema.identifiers import NUMBERED, REPEATED, UNIQUE
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema


def has_same_columns(trained: Schema, now: Schema, table: pd.DataFrame) -> bool:
    """Return whether `table`, whose schema is `now`, has the feature columns of `trained`."""
    if trained.training_rows:  # format 1 did not record them
        return trained.features == now.features
    # Format 1 left dates and text out, so the same table may give more columns.
    return all(
        now.features.get(name) == cell_type
        or now.left_out.get(name) in (UNIQUE, NUMBERED, REPEATED)
        or (cell_type == parse.NUMBER and _holds_numeric_codes(name, now, table))
        for name, cell_type in trained.features.items()
    )


def _holds_numeric_codes(name: str, schema: Schema, table: pd.DataFrame) -> bool:
    """Return whether a column is read as text although all of its values look like numbers."""
    if schema.features.get(name) != parse.TEXT:
        return False
    return bool(_as_numbers(table[name].dropna()).notna().all())


def as_trained(trained: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """Return conformed rows with the column types of the schema that a model was trained with.

    Only a model of format 1 needs any change.
    """
    if trained.training_rows:
        return rows
    columns = {}
    for name, cell_type in trained.features.items():
        if name not in rows:
            # This release leaves the identifier out, so the model imputes it as a missing value.
            dtype = np.float64 if cell_type == parse.NUMBER else "str"
            columns[name] = pd.Series(np.nan, rows.index, dtype)
        elif cell_type == parse.NUMBER:
            columns[name] = _as_numbers(rows[name])
    return rows.assign(**columns)


def _as_numbers(codes: pd.Series) -> pd.Series:
    """Convert codes such as "007" to floats. A code that is not a number becomes NaN."""
    return pd.to_numeric(codes.astype(object), errors="coerce").astype(np.float64)
