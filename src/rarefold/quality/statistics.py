"""The small tables that the expectations read."""

import numpy as np
import pandas as pd

from rarefold.numerics import is_number

Tables = dict[str, pd.DataFrame]
MANY_VALUES = 10


def column_statistics(rows: pd.DataFrame) -> pd.DataFrame:
    infinite = [np.isinf(one).sum() if is_number(one.dtype) else 0 for _, one in rows.items()]
    gaps = rows.isna().sum()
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
    changed = {
        name: int((before[name].notna().to_numpy() & (before[name].array != column.array)).sum())
        for name, column in after.items()
        if name in before
    }
    return pd.Series(changed).reindex(after.columns, fill_value=0)


def jumps(batch: pd.DataFrame, known: pd.DataFrame) -> pd.DataFrame:
    """For each column, the rise in its share of gaps, and of any one value such as -999."""

    def beyond_chance(now: float, before: float) -> float:
        # In a small batch, a few cells are a large share.
        error = np.sqrt(max(before * (1 - before), 0.05) / len(batch))
        return now - before if now - before > 4 * error else 0.0

    found = {}
    for name, column in batch.items():
        old, value_jump = known[name], 0.0
        if is_number(old.dtype) and column.notna().any() and old.nunique() > MANY_VALUES:
            commonest = column.mode().iloc[0]
            if (count := int((column == commonest).sum())) >= 5:
                value_jump = beyond_chance(count / len(batch), (old == commonest).mean())
        found[name] = beyond_chance(column.isna().mean(), old.isna().mean()), value_jump
    return pd.DataFrame.from_dict(found, orient="index", columns=["gap_jump", "value_jump"])
