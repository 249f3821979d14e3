"""Data sets for the benchmark's tests."""

import numpy as np
import pandas as pd
import pytest

from helpers import blobs


@pytest.fixture
def data(tmp_path):
    """Simulated sets, laid out as --data-dir expects."""
    paths = {"big": "uci/big.csv", "small": "uci/small.csv", "gamma_lab": "spectra/gamma_lab.csv"}
    counts = np.random.default_rng(0).poisson(
        np.repeat([[20, 20, 20], [20, 900, 20]], [300, 80], axis=0)
    )
    sets = (blobs(300, 2_500), blobs(50, 100), (counts, np.arange(380) >= 300))
    for path, (X, y) in zip(paths.values(), sets, strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        pd.DataFrame(X).add_prefix("x").assign(**{"class": np.where(y, "r", "background")}).to_csv(
            tmp_path / path, index=False
        )
    pd.DataFrame({"name": list(paths), "path": paths.values(), "minority": "r"}).to_csv(
        tmp_path / "datasets.csv", index=False
    )
    return tmp_path
