"""The splits of the mixed tables. It imports no Rarefold, so that any environment can read it."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

TRAIN_ROWS, TEST_ROWS = 6_000, 12_000
# Smaller tables are split three times.
ONE_SPLIT_FROM_ROWS = 4_000
Split = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]


def catalogue(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "datasets.csv", index_col="name")


def halves(y: np.ndarray, groups: pd.Series | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows to train and to test on: stratified, and by group where there is one."""
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    return next(kind(2, shuffle=True, random_state=seed).split(y, y, groups))


def at_most(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def splits(folder: Path, name: str, first_seed: int = 0) -> Iterator[Split]:
    entry = catalogue(folder).loc[name]
    table = pd.read_csv(folder / entry["path"], low_memory=False)
    y = (table.pop("class") == entry["minority"]).to_numpy(int)
    groups = table.pop(entry["group"]) if pd.notna(entry["group"]) else None
    for seed in range(first_seed, first_seed + (1 if len(y) >= ONE_SPLIT_FROM_ROWS else 3)):
        train, test = halves(y, groups, seed)
        train, test = at_most(train, TRAIN_ROWS, seed), at_most(test, TEST_ROWS, seed)
        yield table.iloc[train], y[train], table.iloc[test], y[test]
