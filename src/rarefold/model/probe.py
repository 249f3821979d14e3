"""Probe rows: made-up rows that are saved with a model, together with its predictions for them.

Loading predicts them again, which shows whether the installed libraries have changed the model.
"""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import generator
from rarefold.schema.column import DATE, DURATION, FREE_TEXT, Column
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema

# Every load scores these rows, so there are few.
ROWS = 8
_WORDS = "the a not very no 1 20 is of and to it"


def probe_rows(schema: Schema) -> dict[str, list[Any]]:
    """Return random rows like the training rows, as a dict of columns that JSON can hold.

    No training row is copied. Each feature has one missing value, so the imputer is probed too.
    """
    rng = generator(0)
    rows = {name: _random_values(column, rng) for name, column in schema.columns.items()}
    for values in rows.values():
        values[rng.integers(ROWS)] = None
    if schema.time:
        days = pd.date_range("2020-01-01", periods=ROWS).astype(str).tolist()
        rows[schema.time] = days if schema.time_kind == parse.DATE else list(range(ROWS))
    if schema.clock:
        rows[schema.clock] = ["12:00"] * ROWS
    for name in (schema.group, schema.entity):
        if name:
            rows[name] = ["probe"] * ROWS
    return rows


def _random_values(column: Column, rng: np.random.Generator) -> list[Any]:
    """Return `ROWS` random values of the column's kind, within its typical training range."""
    if column.kind == FREE_TEXT:
        return [" ".join(rng.choice(_WORDS.split(), 5)) for _ in range(ROWS)]
    if column.levels:
        return rng.choice(list(column.levels)[:ROWS], ROWS).tolist()
    if column.cells == parse.TEXT:
        return [None] * ROWS
    low, *_, high = column.usual or [0.0, 1.0]
    numbers = rng.uniform(low, high, ROWS)
    if column.kind == DATE:
        return pd.to_datetime(np.round(numbers), unit="D").astype(str).tolist()
    if column.kind == DURATION:
        return pd.to_timedelta(np.round(numbers * 86_400), unit="s").map(str).tolist()
    return numbers.tolist()
