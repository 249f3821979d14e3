"""Simulated data sets, and a small benchmark plan for them."""

import numpy as np
import pandas as pd

from helpers import blobs
from rarefold.benchmark.protocol import Protocol
from rarefold.evaluation.trials import Workers, run_trials

SMALL = {
    "datasets": ["big"],
    "samplers": ["none", "pca"],
    "classifiers": ["knn", "naive_bayes"],
    "p": [0, 90],
    "trials": 2,
}


def run(data, out="out", jobs=1, scheduler=None, **changes):
    return run_trials(
        Protocol(data, **{**SMALL, **changes}).plan(), data / out, Workers(jobs, scheduler)
    )


def write_data_sets(folder):
    """Write simulated data sets as --data-dir expects them, and return the folder."""
    paths = {"big": "uci/big.csv", "small": "uci/small.csv", "gamma_lab": "spectra/gamma_lab.csv"}
    counts = np.random.default_rng(0).poisson(
        np.repeat([[20, 20, 20], [20, 900, 20]], [300, 80], axis=0)
    )
    sets = (blobs(300, 2_500), blobs(50, 100), (counts, np.arange(380) >= 300))
    for path, (X, y) in zip(paths.values(), sets, strict=True):
        (folder / path).parent.mkdir(exist_ok=True)
        pd.DataFrame(X).add_prefix("x").assign(**{"class": np.where(y, "r", "background")}).to_csv(
            folder / path, index=False
        )
    pd.DataFrame({"name": list(paths), "path": paths.values(), "minority": "r"}).to_csv(
        folder / "datasets.csv", index=False
    )
    return folder
