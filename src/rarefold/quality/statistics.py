"""The small tables that the expectations read."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import as_floats, float_columns

Tables = dict[str, pd.DataFrame]
MANY_VALUES = 10


def column_statistics(rows: pd.DataFrame) -> pd.DataFrame:
    floats, gaps = float_columns(rows), rows.isna().sum()
    narrow = rows.select_dtypes(["float32", "Float32", "Float64"])
    floats |= dict(zip(narrow, as_floats(narrow).T, strict=True))
    infinite = [
        np.isinf(floats[name]).sum() if name in floats else 0 for name in rows.columns.tolist()
    ]
    return pd.DataFrame({"missing": gaps, "missing_share": gaps / len(rows), "infinite": infinite})


def class_statistics(codes: pd.Series, classes: list[str]) -> pd.DataFrame:
    return pd.DataFrame({"rows": np.bincount(codes, minlength=len(classes))}, index=classes)


def raw_statistics(
    rows: pd.DataFrame, codes: pd.Series, classes: list[str], sparse: float
) -> Tables:
    """A row is sparse when more than the share `sparse` of its cells are gaps."""
    share = float((rows.isna().mean(axis=1) > sparse).mean())
    return {
        "columns": column_statistics(rows),
        "classes": class_statistics(codes, classes),
        "summary": pd.DataFrame({"sparse_row_share": [share]}, index=["the table"]),
    }


def changed_cells(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
    """For each column of `after`, the cells that were observed before and differ now."""
    old, new, changed = float_columns(before), float_columns(after), {}
    for name in set(after.columns.tolist()) & set(before.columns.tolist()):
        if name in old and name in new:
            differs = ~np.isnan(old[name]) & (old[name] != new[name])
        else:
            differs = before[name].notna().to_numpy() & (before[name].array != after[name].array)
        changed[name] = int(differs.sum())
    return pd.Series(changed).reindex(after.columns, fill_value=0)


def jumps(batch: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """For each column, the rise in its share of gaps, and of any one value such as -999."""

    def beyond_chance(now: float, before: float) -> float:
        # In a small batch, a few cells are a large share.
        error = np.sqrt(max(before * (1 - before), 0.05) / len(batch))
        return now - before if now - before > 4 * error else 0.0

    found, new, old = {}, float_columns(batch), float_columns(known)
    gaps = zip(batch.isna().mean(), known[batch.columns].isna().mean(), strict=True)
    for name, (now, before) in zip(batch.columns.tolist(), gaps, strict=True):
        value_jump = 0.0
        if name in new and name in old and now < 1:
            values, counts = np.unique(new[name][~np.isnan(new[name])], return_counts=True)
            if counts.max() >= 5 and len(pd.unique(old[name][~np.isnan(old[name])])) > MANY_VALUES:
                usual = (old[name] == values[counts.argmax()]).mean()
                value_jump = beyond_chance(counts.max() / len(batch), usual)
        found[name] = beyond_chance(now, before), value_jump
    return pd.DataFrame.from_dict(found, orient="index", columns=["gap_jump", "value_jump"])
