"""The expectations on each column's gaps that `init` writes. This needs no Great Expectations."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.files import read_json, write_json
from rarefold.schema.schema import Schema

# Each expectation takes about 2 ms, and a longer list is no longer one to edit by hand.
MOST_COLUMNS = 100
# A rise in a rate counts if it is this many standard errors, so that many columns can be checked.
MIN_STANDARD_ERRORS = 4
# A floor for the variance, since a rate of 0 in training would make any rise significant.
MIN_VARIANCE = 0.05


def chance_rise(rate: float, n_rows: int) -> float:
    """Return how far above this rate chance might take that of so many rows."""
    return MIN_STANDARD_ERRORS * math.sqrt(max(rate * (1 - rate), MIN_VARIANCE) / n_rows)


def expect_gaps(
    suite: Path,
    table: pd.DataFrame,
    schema: Schema,
    max_jump: float,
    weights: pd.Series | None = None,
) -> None:
    """Add to a suite, for each column, that its gaps rise by at most `max_jump` from the table's.

    Spectra and wide tables get none, and keep the checks of their summaries. A sample of a table
    has `weights`, by row number.
    """
    if schema.spectrum or len(schema.features) > MOST_COLUMNS:
        return
    stored = read_json(suite)
    weights = None if weights is None else weights[table.index]
    for name, is_missing in table.filter(schema.features).isna().items():
        rate = float(np.average(is_missing, weights=weights))
        stored["expectations"].append(
            {
                "description": f"{name!r} has no jump in missing values",
                "type": "expect_column_proportion_of_non_null_values_to_be_between",
                "kwargs": {
                    "column": name,
                    "min_value": max(0, math.floor(round(100 * (1 - rate - max_jump), 6)) / 100),
                },
                "severity": "critical",
                "meta": {
                    "gaps": round(rate, 4),
                    # In fewer rows, chance alone could make such a jump.
                    "min_rows": math.ceil((chance_rise(rate, 1) / max(max_jump, 0.01)) ** 2),
                    "remedy": f"Check the source, or lower min_value in expectations/{suite.name}.",
                },
            }
        )
    write_json(suite, stored)


def applies(expectation: dict[str, Any], n_rows: int, columns: Collection[str]) -> bool:
    """Return whether an expectation is to be run on so many rows, of which `columns` are in use.

    One that `expect_gaps` wrote rests while its column is dropped.
    """
    meta = expectation.get("meta") or {}
    is_unused = "gaps" in meta and expectation["kwargs"]["column"] not in columns
    return n_rows >= meta.get("min_rows", 0) and not is_unused
