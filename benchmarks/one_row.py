"""The default model's time for one row, beside an earlier commit, and for reasons."""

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
    found = {
        f"simulated, {rows:,} × {columns}": (
            table := numbers(rows, columns, rate),
            table.pop("label"),
        )
        for rows, columns, rate in ((1_000, 20, 0.025), (5_000, 50, 0.05))
    }
    listed = pd.read_csv(folder / "business/datasets.csv", index_col="name")
    for name in ("stroke", "vehicle_claim_fraud"):
        table = pd.read_csv(folder / "business" / listed["path"][name]).sample(
            5_000, random_state=0
        )
        found[name] = table, table.pop("class").astype(str) == str(listed["minority"][name])
    return found


def median_seconds(work: Any, inputs: list[pd.DataFrame]) -> float:
    times = []
    for one in inputs:
        start = time.perf_counter()
        work(one)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def of_this_release(folder: Path) -> dict[str, dict[str, float]]:
    found = {}
    for name, (X, y) in tables(folder).items():
        model, rows = RareClassifier(random_state=0).fit(X, y), X[:1_000]
        singles = [rows[at : at + 1] for at in range(200)]
        found[name] = {"one row, ms": 1_000 * median_seconds(model.predict_proba, singles)}
        if hasattr(model, "explain"):
            scoring = median_seconds(model.predict_proba, [rows] * 9)
            found[name]["reasons, times scoring"] = (
                median_seconds(model.explain, [rows] * 3) / scoring
            )
    return found


def main() -> None:
    # Imported here, since the earlier commit also runs this file.
    from commands import RELEASE_0_1, both_releases
    from common import arguments, report

    given, found = arguments(__doc__, commit=RELEASE_0_1), {}
    with TemporaryDirectory() as scratch:
        for name, env in both_releases(given.commit, Path(scratch)).items():
            command = [sys.executable, __file__, "--alone", given.data_dir]
            said = subprocess.run(command, env=env, check=True, stdout=subprocess.PIPE).stdout
            found[name] = pd.DataFrame(json.loads(said)).T
    table = pd.concat(found, axis=1)
    table["share"] = table["now", "one row, ms"] / table["then", "one row, ms"]
    report(table, given.out, "one_row")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if sys.argv[1:2] == ["--alone"]:
        print(json.dumps(of_this_release(Path(sys.argv[2]))))
    else:
        main()
