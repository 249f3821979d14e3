"""Letting a model of format 1 score a table that this release reads differently.

Release 0.1 read codes such as 007, and identifiers, as numbers. They are now categories, or are
left out. The table is the same, so the model can be updated, and must be scored to judge that.
"""

import numpy as np
import pandas as pd

from rarefold.schema.identifiers import NUMBERED, REPEATED, UNIQUE
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema


def has_same_columns(trained: Schema, now: Schema, table: pd.DataFrame) -> bool:
    """Tell whether `table`, whose schema is `now`, has the columns that a model was trained on."""
    if trained.training_rows:
        return trained.features == now.features
    # Format 1 left dates and text out, so the table may now give more columns.
    return all(
        now.features.get(name) == cells
        or now.left_out.get(name) in (UNIQUE, NUMBERED, REPEATED)
        or (cells == parse.NUMBER and _holds_numeric_codes(name, now, table))
        for name, cells in trained.features.items()
    )


def _holds_numeric_codes(name: str, now: Schema, table: pd.DataFrame) -> bool:
    if now.features.get(name) != parse.TEXT:
        return False
    return bool(_as_numbers(table[name].dropna()).notna().all())


def as_trained(trained: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """Return rows that the present schema conformed, with the types that the model expects."""
    if trained.training_rows:
        return rows
    columns = {}
    for name, cells in trained.features.items():
        if name not in rows:
            # The model fills in an identifier that is now left out, as it does any gap.
            dtype = np.float64 if cells == parse.NUMBER else "str"
            columns[name] = pd.Series(np.nan, rows.index, dtype)
        elif cells == parse.NUMBER:
            columns[name] = _as_numbers(rows[name])
    return rows.assign(**columns)


def _as_numbers(codes: pd.Series) -> pd.Series:
    """A code that is no number, which only a later batch can have, becomes a gap."""
    return pd.to_numeric(codes.astype(object), errors="coerce").astype(np.float64)
