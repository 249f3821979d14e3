"""Functions that release 0.3 had for reading numbers. `convert_columns` does all their work."""

import numpy as np
import pyarrow as pa

from rarefold._core.numerics import Array
from rarefold.schema.parsing.numbers import convert_columns


def plain_numbers(text: pa.ChunkedArray) -> Array | None:
    """Return the cells as numbers if none has any formatting, and otherwise None."""
    numbers = next(convert_columns([text]))
    return numbers.by_mark["."] if numbers.is_plain else None


def shows_point(text: pa.ChunkedArray) -> bool:
    """Return whether some number has a point that cannot be a thousands separator."""
    return next(convert_columns([text])).mark_counts["."] > 0


def has_codes(text: pa.ChunkedArray) -> bool:
    """Return whether whole numbers have a leading zero, or more digits than a float keeps."""
    return next(convert_columns([text])).has_codes


def plain_columns(text: pa.ChunkedArray, count: int) -> tuple[Array, Array, Array]:
    """Return joined columns' values, which columns are unambiguous, and which show a point."""
    n_rows = len(text) // count
    columns = list(convert_columns([text.slice(at * n_rows, n_rows) for at in range(count)]))
    values = np.array([column.by_mark["."] for column in columns])
    with_comma = np.array([column.by_mark[","] for column in columns])
    has_point = np.array([column.mark_counts["."] > 0 for column in columns])
    is_whole = ((values == with_comma) | np.isnan(values)).all(axis=1)
    is_plain = np.array([column.is_plain and not column.has_codes for column in columns])
    return values, is_plain & (has_point | is_whole), has_point
