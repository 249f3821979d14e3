"""Data drift: how far a batch's columns have moved from the training rows."""

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from rarefold._core.numerics import evenly, is_number
from rarefold.schema.column import CATEGORY, FLAG, MEASURED
from rarefold.schema.schema import Schema

# Drift is measured on at most this many rows and columns, to save time.
SUBSAMPLE_ROWS = 5_000
MAX_COLUMNS = 500
# The chance that any column of a batch without drift shows some.
SIGNIFICANCE = 0.05
# The file in a version's folder with the training rows that later batches are compared with.
SAMPLE = "sample.parquet"


def columns_checked_for_drift(schema: Schema) -> list[str]:
    """Return the columns to check for drift, or an evenly spaced subset if there are very many.

    Dates and free text are left out, since later rows are expected to have new values there.
    """
    names = schema.of_kind(*MEASURED, CATEGORY, FLAG)
    return [names[position] for position in evenly(len(names), MAX_COLUMNS)]


def drift(batch: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """Return each column's distance between `batch` and the `known` rows, the largest first.

    It is the Kolmogorov–Smirnov distance for numbers, and the total variation distance for
    categories. The distance that chance could give is subtracted, so 0 means no sign of drift.
    """
    batch = batch.iloc[evenly(len(batch), SUBSAMPLE_ROWS)]
    known = known.iloc[evenly(len(known), SUBSAMPLE_ROWS)]
    distances = {}
    for name in batch:
        new = batch[name].dropna()
        old = known[name].dropna()
        if not len(new) or not len(old):
            continue
        inverse_sizes = 1 / len(new) + 1 / len(old)
        # The Kolmogorov–Smirnov critical value, with the level divided among the columns.
        by_chance = np.sqrt(np.log(2 * batch.shape[1] / SIGNIFICANCE) / 2 * inverse_sizes)
        if is_number(new.dtype):
            distance = ks_2samp(new, old, method="asymp").statistic
        else:
            rates = old.value_counts(normalize=True)
            distance = rates.sub(new.value_counts(normalize=True), fill_value=0).abs().sum() / 2
            # Each category adds half of its mean absolute error, which is 0.8 standard errors.
            by_chance += 0.4 * np.sqrt(rates * (1 - rates) * inverse_sizes).sum()
        distances[name] = max(float(distance - by_chance), 0.0)
    return pd.Series(distances, dtype=float).sort_values(ascending=False, kind="stable")
