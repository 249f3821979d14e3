"""Splitting rows into training and test folds."""

import numpy as np
import pandas as pd

from rarefold.schema.repeats import find_split_groups, row_hashes
from rarefold.schema.splits import Splitter


def test_repeated_rows_and_groups_never_straddle_a_fold():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.integers(2_000, size=500)})
    groups = pd.Series(rng.integers(600, size=500))
    codes = (rng.random(500) < 0.15).astype(int)

    def straddles(units, times=None):
        splitter = Splitter(codes, units, times)
        folds = [splitter.holdout(0.25, 0), *splitter.folds(4, 0, ["a", "b"])]
        assert all(
            codes[held].any() and (times is None or times[fit].max() < times[held].min())
            for fit, held in folds
        )
        return any(
            set(key[fit]) & set(key[held]) for fit, held in folds for key in (rows["x"], groups)
        )

    units = find_split_groups(row_hashes(rows), groups)
    assert not straddles(units)
    assert not straddles(units, np.arange(500))
    assert straddles(np.arange(500))
