"""Simulated tables for the benchmarks of speed."""

import numpy as np
import pandas as pd


def numbers(
    rows: int, columns: int, rate: float, seed: int = 0, gaps: float = 0.02
) -> pd.DataFrame:
    """Return a numeric table with a `label` column, in which the fraction `rate` of rows is rare.

    The first ten columns are informative, two of them only through their product. `gaps` is the
    fraction of missing values. The names are random, so that the columns do not look like channels.
    """
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)).round(4)
    risk = values[:, :8].sum(axis=1) / 2 + values[:, 8] * values[:, 9] + rng.logistic(size=rows)
    values[rng.random(values.shape) < gaps] = np.nan
    letters = np.random.default_rng(0).choice(list("ABCDEFGHKLMNPRST"), (columns, 3))
    names = [f"{''.join(start)}{index}" for index, start in enumerate(letters)]
    is_rare = risk > np.quantile(risk, 1 - rate)
    return pd.DataFrame(values, columns=names).assign(label=np.where(is_rare, "rare", "usual"))


def sales(rows: int, seed: int = 0) -> pd.DataFrame:
    """Return sales of 60 products, of which 3% have a unit price far from their product's usual."""
    rng = np.random.default_rng(seed)
    prices = np.random.default_rng(0).lognormal(2, 1.2, 60)
    product = rng.integers(60, size=rows)
    quantity = np.ceil(rng.lognormal(3, 1.2, rows))
    is_wrong = rng.random(rows) < 0.03
    error = rng.normal(is_wrong * rng.choice([-0.9, 0.9], rows), 0.2)
    columns = {
        "product": [f"P{number}" for number in product],
        "quantity": quantity,
        "value": (quantity * prices[product] * np.exp(error)).round(2),
        "distance": rng.lognormal(3, 1, rows).round(1),
    }
    return pd.DataFrame(columns).assign(label=np.where(is_wrong, "rare", "usual"))
