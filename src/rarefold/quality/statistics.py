"""The tables of summary statistics that the data checks (expectations) read."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import as_floats, float_columns

Tables = dict[str, pd.DataFrame]
# Only in a column with more distinct values than this is one frequent value suspicious,
MANY_VALUES = 10
# and only if it fills at least this many rows of a batch.
MIN_REPEATS = 5
# A rise in a rate counts if it is this many standard errors, so that many columns can be checked.
MIN_STANDARD_ERRORS = 4
# A floor for the variance, since a rate of 0 in training would make any rise significant.
MIN_VARIANCE = 0.05


def column_statistics(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each column's count and fraction of missing values, and count of infinite ones."""
    n_missing = rows.isna().sum()
    floats = float_columns(rows)
    other_floats = rows.select_dtypes(["float32", "Float32", "Float64"])
    floats |= dict(zip(other_floats, as_floats(other_floats).T, strict=True))
    n_infinite = [
        np.isinf(floats[name]).sum() if name in floats else 0 for name in rows.columns.tolist()
    ]
    return pd.DataFrame(
        {"missing": n_missing, "missing_share": n_missing / len(rows), "infinite": n_infinite}
    )


def class_statistics(codes: pd.Series, classes: list[str]) -> pd.DataFrame:
    """Return the number of rows in each class."""
    return pd.DataFrame({"rows": np.bincount(codes, minlength=len(classes))}, index=classes)


def raw_statistics(
    rows: pd.DataFrame, codes: pd.Series, classes: list[str], sparse: float
) -> Tables:
    """Return the "columns", "classes" and "summary" tables for rows before imputation.

    The summary has the fraction of sparse rows: those with more than the fraction `sparse` of their
    values missing.
    """
    sparse_fraction = float((rows.isna().mean(axis=1) > sparse).mean())
    return {
        "columns": column_statistics(rows),
        "classes": class_statistics(codes, classes),
        "summary": pd.DataFrame({"sparse_row_share": [sparse_fraction]}, index=["the table"]),
    }


def changed_cells(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
    """Return, for each column of `after`, how many values were present before and differ now."""
    old = float_columns(before)
    new = float_columns(after)
    changed = {}
    for name in set(after.columns.tolist()) & set(before.columns.tolist()):
        if name in old and name in new:
            differs = ~np.isnan(old[name]) & (old[name] != new[name])
        else:
            differs = before[name].notna().to_numpy() & (before[name].array != after[name].array)
        changed[name] = int(differs.sum())
    return pd.Series(changed).reindex(after.columns, fill_value=0)


def jumps(batch: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """Return how much two rates have risen in each column, from the `known` rows to `batch`.

    "gap_jump" is for missing values. "value_jump" is for the batch's most frequent number, which
    may be a new sentinel such as -999. A rise that chance could explain is given as 0.
    """

    def significant_rise(rate: float, known_rate: float) -> float:
        standard_error = np.sqrt(max(known_rate * (1 - known_rate), MIN_VARIANCE) / len(batch))
        rise = rate - known_rate
        return rise if rise > MIN_STANDARD_ERRORS * standard_error else 0.0

    new = float_columns(batch)
    old = float_columns(known)
    missing_rates = zip(batch.isna().mean(), known[batch.columns].isna().mean(), strict=True)
    rises = {}
    for name, (missing, known_missing) in zip(batch.columns.tolist(), missing_rates, strict=True):
        value_jump = 0.0
        if name in new and name in old and missing < 1:
            values, counts = np.unique(new[name][~np.isnan(new[name])], return_counts=True)
            known_values = old[name][~np.isnan(old[name])]
            if counts.max() >= MIN_REPEATS and len(pd.unique(known_values)) > MANY_VALUES:
                known_rate = (old[name] == values[counts.argmax()]).mean()
                value_jump = significant_rise(counts.max() / len(batch), known_rate)
        rises[name] = significant_rise(missing, known_missing), value_jump
    return pd.DataFrame.from_dict(rises, orient="index", columns=["gap_jump", "value_jump"])
