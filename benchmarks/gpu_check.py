"""Run the autoencoder's tests, its timings and the demo on a GPU. Without a GPU, this fails."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from commands import ROOT
from common import arguments, report, timed

from rarefold import AutoencoderOverSampler, RarefoldError
from rarefold.project.run.processes import environment
from rarefold.sampling.network import device_name, usable_accelerator

# The rare rows and the columns.
SIZES = ((25, 250), (250, 1_024), (1_000, 2_048), (5_000, 4_096))
DRAWN_ROWS = 5_000
# The whole of `fit_resample` is timed with this many other rows for each rare one.
IMBALANCE = 8


def timings(device: str, n_rows: int, n_columns: int) -> dict[str, Any]:
    """Return the seconds to train the networks and make one row, to draw more, and to balance."""
    shape = ((1 + IMBALANCE) * n_rows, n_columns)
    X = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    few = slice(2 * n_rows + 1)
    y = (np.arange(len(X)) < n_rows).astype(int)
    seconds = []
    for n_new in (1, 1 + DRAWN_ROWS):
        sampler = AutoencoderOverSampler(
            sampling_strategy={1: n_rows + n_new}, accelerator=device, random_state=0
        )
        seconds.append(timed(sampler.fit_resample, X[few], y[few])[0])
    sampler.set_params(sampling_strategy="auto")
    return {
        "training, s": seconds[0],
        "drawing, s": max(seconds[1] - seconds[0], 0),
        "whole table, s": timed(sampler.fit_resample, X, y)[0],
    }


def demo_seconds(name: str) -> float:
    """Return how long `dvc repro` takes on the demo, and raise unless the device trained it."""
    with TemporaryDirectory() as folder:
        options: dict[str, Any] = {"cwd": folder, "env": environment(), "check": True}
        subprocess.run(["rarefold", "init", ".", "--demo"], **options)
        started = time.perf_counter()
        subprocess.run(["dvc", "repro"], **options)
        if f"trained on the {name}" not in Path(folder, "reports/report.html").read_text():
            sys.exit(f"The demo's report does not say that the {name} trained the network.")
        return time.perf_counter() - started


def main() -> None:
    args = arguments(__doc__, data=False, device="gpu", sizes=len(SIZES))
    try:
        device = usable_accelerator(args.device)
    except RarefoldError as error:
        sys.exit(f"There is no GPU that torch can use, so nothing was checked. {error}")
    name = device_name(device)
    tests = [sys.executable, "-m", "pytest", "--quiet", "tests/sampling", "-k", args.device]
    subprocess.run(tests, cwd=ROOT, check=True)
    timings(device, *SIZES[0])  # the first use starts the device
    table = {
        (f"{n_rows} × {n_columns}", device_name(each)): timings(each, n_rows, n_columns)
        for n_rows, n_columns in SIZES[: args.sizes]
        for each in ("cpu", device)
    }
    table["the demo", name] = {"dvc repro, s": demo_seconds(name)}
    report(pd.DataFrame(table).T, args.out, "gpu_check")


if __name__ == "__main__":
    main()
