"""A count sketch of the training rows, which tells about how many of a table's rows are among them.

Each counter is a sum of random signs from several rows. So it gives back no row, and says next to
nothing about any one, while the evidence from many rows adds up.
"""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema

MIN_ROWS_PER_COUNTER = 4
MAX_COUNTERS = 4_096
# An overlap counts from this many standard errors, which chance gives once in 4,000 tables.
STANDARD_ERRORS = 3.5


def sketch_of(rows: pd.DataFrame, schema: Schema) -> dict[str, Any]:
    """Return the `counters` of conformed rows, and the fraction of `twins`, which equal another."""
    keys, copies = _distinct_keys(rows, schema)
    size = int(np.clip(len(keys) // MIN_ROWS_PER_COUNTER, 1, MAX_COUNTERS))
    counters = np.bincount(*_places_and_signs(keys, size), minlength=size).astype(int)
    return {"counters": counters.tolist(), "twins": float(copies[copies > 1].sum() / len(rows))}


def rows_in_common(sketch: dict[str, Any], rows: pd.DataFrame, schema: Schema) -> int:
    """Return about how many conformed rows are in the sketch, or 0 if chance could explain them."""
    keys, _ = _distinct_keys(rows, schema)
    counters = np.array(sketch["counters"])
    places, signs = _places_and_signs(keys, len(counters))
    estimate = signs @ counters[places]
    error = np.sqrt(len(keys) * np.mean(counters**2))
    # A fresh row equals a training row about as often as those equal each other.
    by_chance = 2 * sketch["twins"] * len(rows)
    return int(min(estimate, len(keys))) if estimate > by_chance + STANDARD_ERRORS * error else 0


def _distinct_keys(rows: pd.DataFrame, schema: Schema) -> tuple[Array, Array]:
    return np.unique(row_hashes(rows[list(schema.given)], np.float32), return_counts=True)


def _places_and_signs(keys: Array, size: int) -> tuple[Array, Array]:
    halves, bits = np.divmod(keys, 2)
    return (halves % size).astype(np.intp), 2.0 * bits - 1
