"""Timing whole commands, of this checkout or of an earlier commit."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from rarefold.project.run.processes import environment

ROOT = Path(__file__).parent.parent
RELEASE_0_1 = "2607382"
Variables = dict[str, str]


class Cost(NamedTuple):
    """A command's wall time, peak memory (with its child processes) and exit status."""

    seconds: float
    gigabytes: float
    status: int = 0


def both_releases(commit: str, scratch: Path) -> dict[str, Variables]:
    """Unpack a commit, and return environments that run it ("then") and this checkout ("now")."""
    archive = subprocess.run(
        ["git", "archive", commit, "src"], cwd=ROOT, check=True, capture_output=True
    )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=scratch, check=True)
    for folder in (scratch, ROOT):
        subprocess.run(["python", "-m", "compileall", "-q", "src"], cwd=folder, env=environment())
    return {"then": {**environment(), "PYTHONPATH": str(scratch / "src")}, "now": environment()}


def timed(folder: Path, *command: str, env: Variables) -> Cost:
    """Run a command and return its time only, since watching memory takes 5% of a core from it."""
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)
    return Cost(time.perf_counter() - start, float("nan"))


def measure(
    folder: Path, *command: Any, env: Variables | None = None, check: bool = True, **options: Any
) -> Cost:
    """Run a command and return its time and peak memory. With `check`, exit if it fails."""
    start = time.perf_counter()
    peak = 0
    process = psutil.Popen(
        list(map(str, command)),
        cwd=folder,
        env=env or environment(),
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
