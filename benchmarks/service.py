"""Load-test `rarefold serve` while a model is published, and restart a schedule after SIGKILL."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import pandas as pd
import psutil
from commands import measure, project_of
from common import arguments, report
from simulated import numbers

from rarefold.orchestration.server import free_port
from rarefold.project.layout import Project
from rarefold.project.run.processes import environment

CLIENTS = 8
SECONDS = 60


@contextmanager
def running(project: Path, *arguments: Any) -> Iterator[psutil.Popen]:
    """Run a rarefold command in the background during the block, and kill it afterwards."""
    command = ["rarefold", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(command, cwd=project, env=environment(), **quiet)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(check: Callable[[], Any]) -> None:
    """Wait up to five minutes for `check` to return something true."""
    for _ in range(3_000):
        with suppress(httpx.TransportError):
            if check():
                return
        time.sleep(0.1)
    raise SystemExit("It did not happen in five minutes.")


def clients(project: Path) -> dict[str, float]:
    """Return the service's latency, errors and memory under eight clients, across a publish."""
    rows = json.loads(
        numbers(200, 20, 0.05, seed=1).drop(columns="label").to_json(orient="records")
    )
    port = free_port()
    address = f"http://127.0.0.1:{port}"
    memory = []

    def ask(end: float) -> list[dict[str, Any]]:
        """Request one row at a time until `end`, and return each reply's version and time."""
        replies: list[dict[str, Any]] = []
        with httpx.Client(base_url=address, timeout=60) as client:
            while (start := time.monotonic()) < end:
                reply = client.post("/predict", json={"rows": [rows[len(replies) % len(rows)]]})
                version = reply.json()["version"] if reply.is_success else None
                replies.append({"version": version, "seconds": time.monotonic() - start})
        return replies

    with running(project, "serve", "--port", port) as server, ThreadPoolExecutor(CLIENTS) as pool:
        wait_for(lambda: httpx.get(f"{address}/health"))
        futures = [pool.submit(ask, time.monotonic() + SECONDS) for _ in range(CLIENTS)]
        Project(project).edit_params(
            {"train.threshold.rule": "share", "train.threshold.max_share": 0.1}
        )
        with running(project, "run"):
            while not all(future.done() for future in futures):
                time.sleep(1)
                memory.append(server.memory_info().rss / 1e6)
    replies = pd.DataFrame([reply for future in futures for reply in future.result()])
    return {
        "requests": len(replies),
        "errors": replies["version"].isna().sum(),
        **{f"by version {number}": (replies["version"] == number).sum() for number in (1, 2)},
        **{f"{q:.0%} within, ms": 1_000 * replies["seconds"].quantile(q) for q in (0.5, 0.99)},
        **{f"MB at {second} s": memory[second - 1] for second in (5, 30, 45, len(memory))},
    }


def restart(project: Path) -> dict[str, float]:
    """Kill a schedule during a run, and return how long a restarted one takes to score a file."""
    Project(project).edit_params({"schedule.score": 10, "schedule.update": None})
    port = free_port()
    command = ("schedule", "--port", port)
    api = f"http://127.0.0.1:{port}/api"
    under_way = {"flow_runs": {"state": {"type": {"any_": ["RUNNING"]}}}}
    # The lock keeps a run waiting, so that the kill meets one that holds its deployment's slot.
    with Project(project).lock(60, "score"), running(project, *command):
        wait_for(lambda: httpx.post(f"{api}/flow_runs/filter", json=under_way).json())
    numbers(100, 20, 0.05, seed=2).to_csv(project / "inbox/score/new.csv", index=False)
    start = time.monotonic()
    with running(project, *command):
        wait_for((project / "outbox/new.csv.predictions.csv").exists)
    return {"seconds from the restart to a scored file": time.monotonic() - start}


if __name__ == "__main__":
    args = arguments(__doc__, data=False, parts="clients,restart")
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        project = project_of(Path(scratch), numbers(2_000, 20, 0.05))
        measure(project, "rarefold", "run")
        for part in args.parts.split(","):
            report({part: {"clients": clients, "restart": restart}[part](project)}, args.out, part)
