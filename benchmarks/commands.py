"""Timing whole commands, and making projects for them to work on."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import psutil

from rarefold.project.run.processes import environment

ROOT = Path(__file__).parent.parent


class Cost(NamedTuple):
    """A command's wall time, peak memory (with its child processes) and exit status."""

    seconds: float
    gigabytes: float
    status: int = 0


def measure(folder: Path, *command: Any, check: bool = True, **options: Any) -> Cost:
    """Run a command and return its time and peak memory. With `check`, exit if it fails."""
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen(
        list(map(str, command)),
        cwd=folder,
        env=environment(),
        stdout=subprocess.DEVNULL,
        **options,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.1)
    if check and process.returncode:
        raise SystemExit(f"{command} failed.")
    return Cost(time.perf_counter() - start, peak / 1e9, process.returncode)


def project_of(folder: Path, table: pd.DataFrame) -> Path:
    """Create a project on a table that has a `label` column, and return the project's folder."""
    table.to_csv(folder / "table.csv", index=False)
    measure(folder, "rarefold", "init", "p", "--data", "table.csv", "--target", "label")
    return folder / "p"
