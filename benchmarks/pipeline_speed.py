"""The whole pipeline: cold and idle on the demo, and its growth with the rows."""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from common import arguments, report
from pyarrow import csv

from rarefold.project.layout import STAGES, stage_module
from rarefold.project.processes import environment

# What a stage imports only once it is running.
SKOPS = "from rarefold.model.storage import import_skops; import_skops()"
NETWORK = "import rarefold.sampling.network"
LATE = {
    "impute": [SKOPS],
    "manifold-augment": [SKOPS],
    "oversample": [NETWORK],
    "train": [SKOPS, NETWORK],
    "evaluate": [SKOPS],
}


def measure(folder: Path, *command: str) -> tuple[float, float]:
    """Seconds, and the peak memory of the command with its children in GB."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, cwd=folder, env=environment(), stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(
                peak, sum(one.memory_info().rss for one in [process, *process.children(True)])
            )
        time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"{command} failed.")
    return time.perf_counter() - start, peak / 1e9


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


def demo(folder: Path) -> dict[str, float]:
    measure(folder, "rarefold", "init", "demo", "--demo")
    scripts = [
        "; ".join([f"import os, {stage_module(stage)}", *LATE.get(stage, []), "os._exit(0)"])
        for stage in STAGES
    ]
    imports = sum(measure(folder, sys.executable, "-c", script)[0] for script in scripts)
    cold = measure(folder / "demo", "dvc", "repro")[0]
    return {
        "the stages' imports, s": imports,
        "cold dvc repro, s": cold,
        "times the imports": cold / imports,
        "idle dvc repro, s": min(measure(folder / "demo", "dvc", "repro")[0] for _ in range(3)),
        "idle rarefold run, s": min(
            measure(folder / "demo", "rarefold", "run")[0] for _ in range(3)
        ),
        "rarefold --help, s": measure(folder, "rarefold", "--help")[0],
    }


def growth(folder: Path) -> dict[str, float]:
    found = {}
    for rows in (100_000, 1_000_000):
        simulated(folder / "table.csv", rows)
        measure(folder, "rarefold", "init", f"p{rows}", "--data", "table.csv", "--target", "label")
        found[f"run {rows:,}, s"], found[f"run {rows:,}, GB"] = measure(
            folder / f"p{rows}", "rarefold", "run"
        )
        metrics = json.loads((folder / f"p{rows}/reports/metrics.json").read_text())
        found |= {
            f"run {rows:,}, {name}": metrics[name]
            for name in ("roc_auc", "mean_probability", "rare_rate")
        }
        print(found, flush=True)
    for rows in (500_000, 5_000_000):
        simulated(folder / "table.csv", rows)
        command = ("rarefold", "predict", "table.csv", "--model", "p100000", "-o", "out.csv")
        found[f"predict {rows:,}, s"], found[f"predict {rows:,}, GB"] = measure(folder, *command)
    return found


if __name__ == "__main__":
    given = arguments(__doc__, data=False, parts="demo,growth")
    for part in given.parts.split(","):
        with TemporaryDirectory() as scratch:
            report(
                {part: {"demo": demo, "growth": growth}[part](Path(scratch))},
                given.out,
                f"pipeline_{part}",
            )
