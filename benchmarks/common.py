"""What the benchmark scripts share."""

import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from rarefold import read_table
from rarefold.benchmark.collection import catalogue


def arguments(about: str | None, data: bool = True, **options: Any) -> Namespace:
    """`options` are further flags and their defaults."""
    parser = ArgumentParser(description=about)
    if data:
        parser.add_argument("--data-dir", type=Path, required=True, help="holds datasets.csv")
    parser.add_argument("--out", type=Path, default=Path("benchmarks/results"))
    for name, default in options.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    return given


def labelled(folder: Path, name: str) -> tuple[pd.DataFrame, Any]:
    """A data set's columns, and whether each row is rare."""
    entry = catalogue(folder).loc[name]
    table = read_table(folder / entry["path"], categorical=["class"])
    rare = (table.pop("class") == entry["minority"]).to_numpy(int)
    return table.select_dtypes(exclude="datetime"), rare


def timed(work: Callable[..., Any], *inputs: Any, repeats: int = 1) -> tuple[float, Any]:
    """The least time of the repeats, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work(*inputs)
        times.append(time.perf_counter() - start)
    return min(times), result


def report(table: Any, out: Path, name: str) -> None:
    table = pd.DataFrame(table)
    table.to_csv(out / f"{name}.csv")
    print(f"\n{name}\n{table.round(4).to_string()}", flush=True)
