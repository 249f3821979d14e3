"""A paper's first table: each column's values and gaps, by cohort and by outcome."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import by_frequency
from rarefold.schema.column import CATEGORY, DURATION, FLAG, NUMBER
from rarefold.schema.schema import Schema

# Longer tables are not read. The first columns and the most frequent levels are given.
MAX_COLUMNS = 200
MAX_LEVELS = 20


def characteristics(cohorts: dict[str, pd.DataFrame], schema: Schema) -> pd.DataFrame:
    """Return a line for each number, level and count of gaps, with a column for each set of rows.

    The values are those observed, before any imputation or weighting.
    """
    groups = {}
    for cohort, rows in cohorts.items():
        if len(rows):
            groups[f"{cohort}: all"] = rows
            for code, label in enumerate(schema.classes):
                groups[f"{cohort}: {schema.target} {label}"] = rows[rows[schema.target] == code]
    lines = {("rows", "n"): [f"{len(rows):,}" for rows in groups.values()]}
    names = [*schema.of_kind(NUMBER, DURATION, FLAG, CATEGORY)[:MAX_COLUMNS], schema.site]
    for name in (name for name in names if name and name in next(iter(groups.values()))):
        columns = [rows[name] for rows in groups.values()]
        observed = [values.dropna() for values in columns]
        if name in schema.of_kind(NUMBER, DURATION):
            lines[name, "median (quartiles)"] = list(map(_quartiles, observed))
        else:
            for level in by_frequency(pd.concat(observed))[:MAX_LEVELS]:
                text = f"{level:g}" if isinstance(level, float) else level
                lines[name, f"{text}, n (%)"] = [_count(values == level) for values in observed]
        lines[name, "missing, n (%)"] = [_count(values.isna()) for values in columns]
    index = pd.MultiIndex.from_tuples(lines, names=["variable", "statistic"])
    return pd.DataFrame(list(lines.values()), index, list(groups)).reset_index()


def _quartiles(values: pd.Series) -> str:
    if values.empty:
        return ""
    low, median, high = (
        np.format_float_positional(value, 4, fractional=False, trim="-")
        for value in values.quantile([0.25, 0.5, 0.75])
    )
    return f"{median} ({low} to {high})"


def _count(is_counted: pd.Series) -> str:
    return f"{is_counted.sum():,} ({is_counted.mean():.1%})" if len(is_counted) else ""
