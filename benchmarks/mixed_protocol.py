"""Train/test splits of the mixed tables. Rarefold is not imported, so it runs anywhere."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

TRAIN_ROWS = 6_000
TEST_ROWS = 12_000
# Smaller tables are split three times.
ONE_SPLIT_FROM_ROWS = 4_000
TrainAndTest = tuple[pd.DataFrame, np.ndarray, pd.DataFrame, np.ndarray]


def catalogue(folder: Path) -> pd.DataFrame:
    return pd.read_csv(folder / "datasets.csv", index_col="name")


def halves(y: np.ndarray, groups: pd.Series | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return training and test positions: stratified halves, with each group on one side."""
    kind = StratifiedKFold if groups is None else StratifiedGroupKFold
    return next(kind(2, shuffle=True, random_state=seed).split(y, y, groups))


def at_most(rows: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Return a sorted random subsample of at most `most` of the positions."""
    return np.sort(np.random.default_rng(seed).permutation(rows)[:most])


def splits(folder: Path, name: str, first_seed: int = 0) -> Iterator[TrainAndTest]:
    """Yield a table's training rows, training labels, test rows and test labels for each split."""
    entry = catalogue(folder).loc[name]
    table = pd.read_csv(folder / entry["path"], low_memory=False)
    y = (table.pop("class") == entry["minority"]).to_numpy(int)
    groups = table.pop(entry["group"]) if pd.notna(entry["group"]) else None
    for seed in range(first_seed, first_seed + (1 if len(y) >= ONE_SPLIT_FROM_ROWS else 3)):
        train, test = halves(y, groups, seed)
        train = at_most(train, TRAIN_ROWS, seed)
        test = at_most(test, TEST_ROWS, seed)
        yield table.iloc[train], y[train], table.iloc[test], y[test]
