"""Train/test tasks on spectra: measured sets of several techniques, and weak sources in counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mixed_protocol import at_most, catalogue, halves

from rarefold import make_gamma_spectra, make_raman_spectra
from rarefold.benchmark import collection

RARE_ROWS = 25
OTHER_ROWS = 250
BACKGROUND_ROWS = 1_000
SIMULATED = {"simulated, SNR 7-14": (7, 14), "simulated, SNR 4-8": (4, 8)}
WEAK = ("gamma_bfs_left", "gamma_bfs_right")
WEAK_ROWS = 300


@dataclass
class Task:
    """One split: training rows with their `labels` and `groups`, and test rows with `truth`."""

    train: pd.DataFrame
    labels: np.ndarray
    groups: Any
    test: pd.DataFrame
    truth: np.ndarray


def _task(X: pd.DataFrame, y: np.ndarray, groups: Any, n_majority: int, seed: int) -> Task:
    """Halve the rows, and subsample the training half to 25 rare and `n_majority` other rows."""
    train, test = halves(y, groups, seed)
    kept = [
        at_most(train[y[train] == 1], RARE_ROWS, seed),
        at_most(train[y[train] == 0], n_majority, seed),
    ]
    train = np.sort(np.concatenate(kept))
    train_groups = None if groups is None else groups.iloc[train].to_numpy()
    return Task(X.iloc[train], y[train], train_groups, X.iloc[test], y[test])


def measured(folder: Path, name: str, seeds: range) -> Iterator[Task]:
    """Return a task for each seed, from one measured data set."""
    entry = catalogue(folder).loc[name]
    X = pd.read_csv(folder / entry["path"])
    y = (X.pop("class") == entry["minority"]).to_numpy(int)
    groups = X.pop(entry["group"]) if pd.notna(entry["group"]) else None
    n_majority = BACKGROUND_ROWS if name.startswith("gamma") else OTHER_ROWS
    return (_task(X, y, groups, n_majority, seed) for seed in seeds)


def raman(seeds: range) -> Iterator[Task]:
    """Yield a task of simulated Raman spectra for each seed, with replicates grouped by sample."""
    for seed in seeds:
        X = make_raman_spectra(300, rare_fraction=0.15, random_state=seed)
        y = (X.pop("class") == "contaminated").to_numpy(int)
        groups = X.pop("sample")
        yield _task(X, y, groups, OTHER_ROWS, seed)


def counts(folder: Path, name: str, seeds: range, others: int = BACKGROUND_ROWS) -> Iterator[Task]:
    """Yield a task of weak sources in counts for each seed, with `others` background rows."""
    for seed in seeds:
        if name in SIMULATED:
            X, labels = make_gamma_spectra(
                6_000, rare_fraction=0.1, snr=SIMULATED[name], return_X_y=True, random_state=seed
            )
            y = (labels == "isotope").to_numpy(int)
        else:
            data = collection.without_repeats(collection.from_folder(folder, name))
            weak = collection.weak_sources(data, WEAK_ROWS, np.random.default_rng(seed))
            X = pd.DataFrame(weak.rows).add_prefix("ch")
            y = weak.is_rare
        yield _task(X, y, None, others, seed)
