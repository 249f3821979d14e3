"""Simulated tables for the benchmarks of speed."""

import numpy as np
import pandas as pd


def numbers(
    rows: int, columns: int, rate: float, seed: int = 0, gaps: float = 0.02
) -> pd.DataFrame:
    """Ten columns tell the rare class, some only together. The names are not those of channels."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, columns)).round(4)
    risk = values[:, :8].sum(axis=1) / 2 + values[:, 8] * values[:, 9] + rng.logistic(size=rows)
    values[rng.random(values.shape) < gaps] = np.nan
    letters = np.random.default_rng(0).choice(list("ABCDEFGHKLMNPRST"), (columns, 3))
    names = [f"{''.join(start)}{slot}" for slot, start in enumerate(letters)]
    is_rare = risk > np.quantile(risk, 1 - rate)
    return pd.DataFrame(values, columns=names).assign(label=np.where(is_rare, "rare", "usual"))
