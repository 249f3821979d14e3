"""Time the whole pipeline on the demo, on a very wide table, and on growing numbers of rows."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from commands import Cost, measure, project_of
from common import arguments, report
from pyarrow import csv
from simulated import numbers


def simulated(path: Path, rows: int) -> None:
    """Write a CSV table of 50 columns, with 0.5% rare rows and 5% missing values."""
    rng = np.random.default_rng(rows)
    mixing = np.random.default_rng(0).normal(size=(10, 50))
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
    """Return the costs of running the demo project, at first and with nothing changed."""
    costs = {}
    for command in (("rarefold", "run"), ("dvc", "repro")):
        measure(folder, "rarefold", "init", command[0], "--demo")
        for state in ("first", "idle"):
            costs[f"{state} {' '.join(command)}"] = measure(folder / command[0], *command)
    return costs | {"rarefold --help": measure(folder, "rarefold", "--help")}


def widest(folder: Path) -> dict[str, Cost]:
    """Return the costs of a run and a prediction with 15,000 columns."""
    project = project_of(folder, numbers(200, 15_000, 0.15))
    numbers(1, 15_000, 0.5, seed=1).to_csv(folder / "row.csv", index=False)
    return {
        "run 200 × 15,000": measure(project, "rarefold", "run"),
        "predict 1 × 15,000": measure(project, "rarefold", "predict", "../row.csv"),
    }


def growth(folder: Path) -> dict[str, Cost]:
    """Return the costs of runs and predictions at two sizes, ten times apart."""
    costs = {}
    for rows in (100_000, 1_000_000):
        simulated(folder / "table.csv", rows)
        measure(folder, "rarefold", "init", f"p{rows}", "--data", "table.csv", "--target", "label")
        costs[f"run {rows:,}"] = measure(folder / f"p{rows}", "rarefold", "run")
        metrics = json.loads((folder / f"p{rows}/reports/metrics.json").read_text())
        print(rows, {name: metrics[name] for name in ("roc_auc", "mean_probability", "rare_rate")})
    for rows in (500_000, 5_000_000):
        simulated(folder / "table.csv", rows)
        command = ("rarefold", "predict", "table.csv", "--model", "p100000", "-o", "out.csv")
        costs[f"predict {rows:,}"] = measure(folder, *command)
    return costs


if __name__ == "__main__":
    args = arguments(__doc__, data=False, parts="demo,widest,growth")
    parts = {"demo": demo, "widest": widest, "growth": growth}
    for part in args.parts.split(","):
        with TemporaryDirectory() as scratch:
            costs = parts[part](Path(scratch))
        report(pd.DataFrame(costs.values(), list(costs)), args.out, f"pipeline_{part}")
