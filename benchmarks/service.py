"""Eight clients of `rarefold serve` for a minute across a publish, and a schedule after SIGKILL."""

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
from commands import measure
from common import arguments, report
from daily_loop import edit, project_of
from simulated import numbers

from rarefold.orchestration.server import free_port
from rarefold.project.layout import Project
from rarefold.project.run.processes import environment

CLIENTS, SECONDS = 8, 60


@contextmanager
def running(project: Path, *arguments: Any) -> Iterator[psutil.Popen]:
    command = ["rarefold", *map(str, arguments)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = psutil.Popen(command, cwd=project, env=environment(), **quiet)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def wait_for(check: Callable[[], Any]) -> None:
    for _ in range(3_000):
        with suppress(httpx.TransportError):
            if check():
                return
        time.sleep(0.1)
    raise SystemExit("It did not happen in five minutes.")


def clients(project: Path) -> dict[str, float]:
    rows = json.loads(
        numbers(200, 20, 0.05, seed=1).drop(columns="label").to_json(orient="records")
    )
    address, memory = f"http://127.0.0.1:{(port := free_port())}", []

    def ask(end: float) -> list[dict[str, Any]]:
        replies: list[dict[str, Any]] = []
        with httpx.Client(base_url=address, timeout=60) as client:
            while (start := time.monotonic()) < end:
                reply = client.post("/predict", json={"rows": [rows[len(replies) % len(rows)]]})
                version = reply.json()["version"] if reply.is_success else None
                replies.append({"version": version, "seconds": time.monotonic() - start})
        return replies

    with running(project, "serve", "--port", port) as server, ThreadPoolExecutor(CLIENTS) as pool:
        wait_for(lambda: httpx.get(f"{address}/health"))
        asking = [pool.submit(ask, time.monotonic() + SECONDS) for _ in range(CLIENTS)]
        edit(project, "max_share: 0.05", "max_share: 0.1")
        edit(project, "rule: balanced_accuracy", "rule: share")
        with running(project, "run"):
            while not all(one.done() for one in asking):
                time.sleep(1)
                memory.append(server.memory_info().rss / 1e6)
    replies = pd.DataFrame([reply for one in asking for reply in one.result()])
    return {
        "requests": len(replies),
        "errors": replies["version"].isna().sum(),
        **{f"by version {number}": (replies["version"] == number).sum() for number in (1, 2)},
        **{f"{q:.0%} within, ms": 1_000 * replies["seconds"].quantile(q) for q in (0.5, 0.99)},
        **{f"MB at {second} s": memory[second - 1] for second in (5, 30, 45, len(memory))},
    }


def restart(project: Path) -> dict[str, float]:
    Project(project).edit_params({"schedule.score": 10, "schedule.update": None})
    command, api = ("schedule", "--port", (port := free_port())), f"http://127.0.0.1:{port}/api"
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
    given = arguments(__doc__, data=False, parts="clients,restart")
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        measure(
            made := project_of(Path(scratch), environment(), 2_000, 20, 0.05), "rarefold", "run"
        )
        for part in given.parts.split(","):
            report({part: {"clients": clients, "restart": restart}[part](made)}, given.out, part)
