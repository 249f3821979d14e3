"""How often a register's columns are questioned as written after the events. All are simulated.

    python benchmarks/hindsight.py [FIRST_SEED]

Each line is a kind of column, and each column a kind of register. The figure is the share of the
seeds in which the column is questioned: it should be 0 for the sound ones, and 1 for the others.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

from rarefold.quality.hindsight import Record

SEEDS = 10
# Entities, periods, events for each and period, the shape of the unseen risk's gamma distribution,
# and the factor on an entity's risk after its first event.
REGISTERS = {
    "mains": (8000, 25, 0.008, 1.0, 1.0),
    "small": (600, 15, 0.03, 1.0, 1.0),
    "frequent": (1000, 20, 0.12, 2.0, 1.0),
    "4 periods": (4000, 4, 0.04, 1.0, 1.0),
    "all seen": (3000, 15, 0.03, 1e6, 1.0),
    "worsened": (3000, 15, 0.02, 2.0, 2.0),
    "repaired": (3000, 15, 0.03, 2.0, 0.5),
    "fail once": (3000, 15, 0.02, 2.0, 0.0),
}


def simulate(
    rng: np.random.Generator, n: int, n_periods: int, rate: float, shape: float, after: float
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Return a register with sound and unsound columns, and which periods had an event."""
    age, length = rng.uniform(-n_periods / 2, 60, n), rng.lognormal(0, 1, n)
    material = rng.choice(3, n, p=[0.2, 0.3, 0.5])
    seen = length * np.array([6.0, 2.0, 0.5])[material]
    risk = seen * rng.gamma(shape, 1 / shape, n)
    ages = age[:, None] + np.arange(n_periods)
    rates = risk[:, None] * (5 + ages) * (ages >= 0) * rng.lognormal(0, 0.3, n_periods)
    rates *= rate / rates.mean()
    events = np.zeros(rates.shape, bool)
    for period in range(n_periods):
        events[:, period] = rng.poisson(rates[:, period] * after ** events.any(axis=1)) > 0
    count, noise = events.sum(axis=1), rng.normal(size=n)
    early, late = events[:, : 3 * n_periods // 4], events[:, -max(n_periods // 4, 1) :]
    columns = {
        "sound: length": length,
        "sound: material": material.astype(str),
        "sound: age": age,
        "sound: noise": noise,
        "sound: 300 zones": rng.integers(300, size=n).astype(str),
        "sound: the true risk": rates[:, -1],
        "sound: an earlier survey": (np.log(risk) + noise / 2).round(),
        "sound: events before the log": rng.poisson(rates[:, 0] * n_periods),
        "count": count,
        "ever": count > 0,
        "last event": np.where(count > 0, (events * np.arange(n_periods)).max(axis=1), np.nan),
        "a third were relined": (count > 0) & (rng.random(n) < 1 / 3),
        "score, noise 0.3": np.log1p(count) + age / 200 + 0.3 * noise,
        "score, noise 0.6": np.log1p(count) + age / 200 + 0.6 * noise,
        "grade of 1 to 5": (count + age / 40 + noise / 2).round().clip(1, 5),
        "early score, noise 0.3": np.log1p(early.sum(axis=1)) + age / 200 + 0.3 * noise,
        "early score, noise 0.6": np.log1p(early.sum(axis=1)) + age / 200 + 0.6 * noise,
        "recent score, noise 0.3": np.log1p(late.sum(axis=1)) + age / 200 + 0.3 * noise,
    }
    return pd.DataFrame(columns), (ages >= 0).sum(axis=1), events


def main(first_seed: int) -> None:
    results = []
    for name, seed in product(REGISTERS, range(first_seed, first_seed + SEEDS)):
        rows, periods, events = simulate(np.random.default_rng(seed), *REGISTERS[name])
        record = Record(rows, periods, events.sum(axis=1), *np.nonzero(events))
        results += [(name, column, bool(record.sign_in(column))) for column in rows]
    table = pd.DataFrame(results, columns=["register", "column", "questioned"])
    print(table.pivot_table("questioned", "column", "register", sort=False).to_string())


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
