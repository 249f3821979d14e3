"""How far a batch's columns have moved from the rows that a model knows."""

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from rarefold._core.numerics import evenly, is_number
from rarefold.schema.column import CATEGORY, FLAG, MEASURED
from rarefold.schema.schema import Schema

SURVEY_ROWS, MOST_COLUMNS = 5_000, 500
# In a version's folder: the training rows that later batches are held against.
SAMPLE = "sample.parquet"


def drifting_columns(schema: Schema) -> list[str]:
    """Later dates and new sentences are no drift. Of a very wide table, columns spread over it."""
    names = schema.of_kind(*MEASURED, CATEGORY, FLAG)
    return [names[slot] for slot in evenly(len(names), MOST_COLUMNS)]


def drift(batch: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """For each column, the greatest difference in the share of rows that any cut-off holds.

    That is the Kolmogorov–Smirnov distance for numbers and total variation for text. What
    chance would give for this many rows and columns is taken off, so 0 means no sign of drift.
    """
    new, old = (rows.iloc[evenly(len(rows), SURVEY_ROWS)] for rows in (batch, known))
    found = {}
    for name in new:
        now, before = new[name].dropna(), old[name].dropna()
        if not len(now) or not len(before):
            continue
        noise = 1 / len(now) + 1 / len(before)
        chance = np.sqrt(np.log(2 * new.shape[1] / 0.05) / 2 * noise)
        if is_number(now.dtype):
            distance = ks_2samp(now, before, method="asymp").statistic
        else:
            shares = before.value_counts(normalize=True)
            distance = shares.sub(now.value_counts(normalize=True), fill_value=0).abs().sum() / 2
            chance += 0.4 * np.sqrt(shares * (1 - shares) * noise).sum()
        found[name] = max(float(distance - chance), 0.0)
    return pd.Series(found, dtype=float).sort_values(ascending=False, kind="stable")
