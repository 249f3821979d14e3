"""Measure the batch check's false-warning rate, and how often it detects a change of units."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from mixed_protocol import TEST_ROWS, TRAIN_ROWS, at_most, catalogue, halves, splits

from rarefold import RareClassifier
from rarefold.schema.column import NUMBER

LARGEST_BATCH = 1_000


def tables(args: Any) -> Iterator[tuple[str, pd.DataFrame, Any, pd.DataFrame]]:
    """Yield each table's name, training rows, training labels and test rows."""
    mixed: Path = args.data_dir / "business"
    for name in catalogue(mixed).index:
        yield name, *next(splits(mixed, name, args.seed))[:3]
    for name in args.others.split(","):
        X, y = labelled(args.data_dir, name)
        train, test = halves(y, None, args.seed)
        train = at_most(train, TRAIN_ROWS, args.seed)
        test = at_most(test, TEST_ROWS, args.seed)
        yield name, X.iloc[train], y[train], X.iloc[test]


def rates(model: RareClassifier, test: pd.DataFrame, batches: int) -> dict[str, float]:
    """Return the fraction of batches that get a warning, unchanged and with a rescaled column."""
    rng = np.random.default_rng(0)
    rows = model.schema_.conform(model.schema_.select(test))
    alarms = model.decide(model.probabilities(rows)) == 1

    def warned(size: int, name: str | None = None, factor: float = 1) -> bool:
        """Return whether a random batch gets a warning, with column `name` times `factor`."""
        chosen = rng.permutation(len(rows))[:size]
        check = model.batch_check()
        batch = rows.iloc[chosen]
        check.add(batch.assign(**{name: batch[name] * factor}) if name else batch, alarms[chosen])
        return bool(check.findings())

    sizes = {
        "sizes even on a log scale": np.geomspace(1, LARGEST_BATCH, batches).astype(int),
        "sizes even": np.linspace(1, LARGEST_BATCH, batches).astype(int),
    }
    warning_rates = {
        name: np.mean([warned(size) for size in batch_sizes]) for name, batch_sizes in sizes.items()
    }
    measured = [
        name for name in model.schema_.of_kind(NUMBER) if (rows[name].abs() > 0).mean() > 0.5
    ]
    measured = [name for name in measured if model.schema_.columns[name].varies]
    for factor in (1_000, 0.001) if measured else ():
        seen = [warned(100, name, factor) for name in rng.permutation(measured)[:50]]
        warning_rates[f"seen: a column × {factor:g} in 100 rows"] = np.mean(seen)
    return warning_rates


if __name__ == "__main__":
    args = arguments(__doc__, batches=200, seed=0, others="secom,sick,adult,ozone1hr,pima")
    by_table = {
        name: rates(RareClassifier().fit(X, y), test, args.batches)
        for name, X, y, test in tables(args)
    }
    table = pd.DataFrame(by_table).T
    table.loc["mean"] = table.mean()
    report(table, args.out, "batch_check")
