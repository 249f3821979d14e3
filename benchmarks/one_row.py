"""Time the default model on one row, against an earlier commit, and time its explanations."""

import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from simulated import numbers

from rarefold import RareClassifier


def tables(folder: Path) -> dict[str, tuple[pd.DataFrame, Any]]:
    """Return two simulated and two public tables with their labels, by name."""
    by_name = {}
    for rows, columns, rate in ((1_000, 20, 0.025), (5_000, 50, 0.05)):
        table = numbers(rows, columns, rate)
        by_name[f"simulated, {rows:,} × {columns}"] = table, table.pop("label")
    listed = pd.read_csv(folder / "business/datasets.csv", index_col="name")
    for name in ("stroke", "vehicle_claim_fraud"):
        table = pd.read_csv(folder / "business" / listed["path"][name]).sample(
            5_000, random_state=0
        )
        by_name[name] = table, table.pop("class").astype(str) == str(listed["minority"][name])
    return by_name


def median_seconds(work: Any, inputs: list[pd.DataFrame]) -> float:
    """Return the median time that `work` takes over the inputs."""
    times = []
    for frame in inputs:
        start = time.perf_counter()
        work(frame)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def of_this_release(folder: Path) -> dict[str, dict[str, float]]:
    """Return the timings for each table, with whichever Rarefold is imported."""
    timings = {}
    for name, (X, y) in tables(folder).items():
        model = RareClassifier(random_state=0).fit(X, y)
        rows = X[:1_000]
        singles = [rows[start_row : start_row + 1] for start_row in range(200)]
        timings[name] = {"one row, ms": 1_000 * median_seconds(model.predict_proba, singles)}
        if hasattr(model, "explain"):
            scoring = median_seconds(model.predict_proba, [rows] * 9)
            timings[name]["reasons, times scoring"] = (
                median_seconds(model.explain, [rows] * 3) / scoring
            )
    return timings


def main() -> None:
    # Imported here, since the earlier commit also runs this file.
    from commands import RELEASE_0_1, both_releases
    from common import arguments, report

    args = arguments(__doc__, commit=RELEASE_0_1)
    by_release = {}
    with TemporaryDirectory() as scratch:
        for name, env in both_releases(args.commit, Path(scratch)).items():
            command = [sys.executable, __file__, "--alone", args.data_dir]
            output = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
            by_release[name] = pd.DataFrame(json.loads(output)).T
    table = pd.concat(by_release, axis=1)
    table["share"] = table["now", "one row, ms"] / table["then", "one row, ms"]
    report(table, args.out, "one_row")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(of_this_release(Path(sys.argv[2]))))
    else:
        main()
