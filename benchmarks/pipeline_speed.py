"""The whole pipeline: on the demo, on a very wide table, and its growth with the rows."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from commands import Cost, measure
from common import arguments, report
from daily_loop import wide
from pyarrow import csv

from rarefold.project.run.processes import environment


def simulated(path: Path, rows: int) -> None:
    """50 columns, 0.5% rare rows and 5% gaps."""
    rng, mixing = np.random.default_rng(rows), np.random.default_rng(0).normal(size=(10, 50))
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            rare = rng.random(100_000) < 0.005
            X = (rng.normal(size=(len(rare), 10)) + 0.8 * rare[:, None]) @ mixing
            X = (X + rng.normal(size=X.shape)).round(3)
            X[rng.random(X.shape) < 0.05] = np.nan
            table = pa.Table.from_pandas(
                pd.DataFrame(X).add_prefix("x").assign(label=rare.astype(int))
            )
            csv.write_csv(table, file, csv.WriteOptions(include_header=not start))


def demo(folder: Path) -> dict[str, Cost]:
    found = {}
    for command in (("rarefold", "run"), ("dvc", "repro")):
        measure(folder, "rarefold", "init", command[0], "--demo")
        for state in ("first", "idle"):
            found[f"{state} {' '.join(command)}"] = measure(folder / command[0], *command)
    return found | {"rarefold --help": measure(folder, "rarefold", "--help")}


def widest(folder: Path) -> dict[str, Cost]:
    return wide(folder, environment(), 15_000)


def growth(folder: Path) -> dict[str, Cost]:
    found = {}
    for rows in (100_000, 1_000_000):
        simulated(folder / "table.csv", rows)
        measure(folder, "rarefold", "init", f"p{rows}", "--data", "table.csv", "--target", "label")
        found[f"run {rows:,}"] = measure(folder / f"p{rows}", "rarefold", "run")
        metrics = json.loads((folder / f"p{rows}/reports/metrics.json").read_text())
        print(rows, {name: metrics[name] for name in ("roc_auc", "mean_probability", "rare_rate")})
    for rows in (500_000, 5_000_000):
        simulated(folder / "table.csv", rows)
        command = ("rarefold", "predict", "table.csv", "--model", "p100000", "-o", "out.csv")
        found[f"predict {rows:,}"] = measure(folder, *command)
    return found


if __name__ == "__main__":
    given = arguments(__doc__, data=False, parts="demo,widest,growth")
    for part in given.parts.split(","):
        with TemporaryDirectory() as scratch:
            costs = {"demo": demo, "widest": widest, "growth": growth}[part](Path(scratch))
        report(pd.DataFrame(costs.values(), list(costs)), given.out, f"pipeline_{part}")
