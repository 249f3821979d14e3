"""Measure the default model's calibration on both sides of each count at which its blend changes.

Each figure is of fresh simulated rows: the mean probability over the real rate, and the false
alarms of a threshold that allows 5%.
"""

import warnings

import numpy as np
import pandas as pd
from common import arguments, report
from joblib import Parallel, delayed

from rarefold import RareClassifier

RARE_ROWS = (5, 12, 29, 31, 34, 37, 39, 60, 100, 125, 195, 205, 240, 990, 1_010, 1_200)
RATE = 0.12
LIMIT = {"rule": "false_alarm_rate", "max_false_alarm_rate": 0.05}


def table(n_rare: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray]:
    """Return rows in order of time, of which exactly `n_rare` are rare."""
    n_rows = round(n_rare / RATE)
    is_rare = rng.permutation(n_rows) < n_rare
    marker = rng.normal(1.4 * is_rare)
    columns = {
        "marker": marker,
        "echo": rng.normal(100 * marker, 40),
        "weight": rng.normal(70 + 7 * is_rare, 9),
        "visits": rng.poisson(2 + is_rare),
        "site": rng.choice(["north", "south", "east"], n_rows),
        "day": np.arange(n_rows),
    }
    return pd.DataFrame(columns), is_rare


def trial(n_rare: int, in_time: bool, seed: int) -> dict[str, float]:
    rng = np.random.default_rng([n_rare, seed])
    (X, y), (fresh, truth) = table(n_rare, rng), table(600, rng)
    role = {"data.time": "day"} if in_time else {"data.drop": ["day"]}
    model = RareClassifier(threshold=LIMIT, settings=role, random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        risk = model.fit(X, y).predict_proba(fresh)[:, 1]
    false_alarms = (risk[~truth] >= model.threshold_).mean()
    return {"probability over rate": risk.mean() / truth.mean(), "false alarms": false_alarms}


def main() -> None:
    args = arguments(__doc__, data=False, trials=8, jobs=-1)
    means = {}
    for in_time in (False, True):
        for n_rare in RARE_ROWS[in_time:]:
            seeds = range(args.trials if n_rare < 900 else 2)
            trials = Parallel(args.jobs)(delayed(trial)(n_rare, in_time, seed) for seed in seeds)
            means["in time" if in_time else "at random", n_rare] = pd.DataFrame(trials).mean()
    report(pd.DataFrame(means).T, args.out, "calibration_sweep")


if __name__ == "__main__":
    main()
