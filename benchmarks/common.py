"""Helpers for the benchmark scripts: arguments, data sets, timing and output."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold import read_table
from rarefold.benchmark.collection import catalogue


def arguments(about: str | None, data: bool = True, **options: Any) -> Namespace:
    """Parse the command line. Each of `options` adds a flag with that default."""
    parser = ArgumentParser(description=about)
    if data:
        parser.add_argument("--data-dir", type=Path, required=True, help="holds datasets.csv")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    return args


def labelled(folder: Path, name: str) -> tuple[pd.DataFrame, Any]:
    """Return a data set's columns other than dates, and 1 or 0 for whether each row is rare."""
    entry = catalogue(folder).loc[name]
    table = read_table(folder / entry["path"], categorical=["class"])
    rare = (table.pop("class") == entry["minority"]).to_numpy(int)
    return table.select_dtypes(exclude="datetime"), rare


def timed(work: Callable[..., Any], *inputs: Any, repeats: int = 1) -> tuple[float, Any]:
    """Call ``work(*inputs)`` repeatedly. Return the least time in seconds and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(*inputs)
        times.append(time.perf_counter() - start)
    return min(times), result


def report(table: Any, out: Path, name: str) -> None:
    """Print a table of results, and save it as `name`.csv in the folder `out`."""
    table = pd.DataFrame(table)
    table.to_csv(out / f"{name}.csv")
    print(f"\n{name}\n{table.round(4).to_string()}", flush=True)
