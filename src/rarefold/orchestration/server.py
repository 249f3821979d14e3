"""A Prefect server to run against: the user's, or a real one on loopback."""

import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import httpx
from prefect.events.worker import EventsWorker
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings

from rarefold.errors import Busy, RarefoldError, StageFailed
from rarefold.lifetime import stop_on_sigterm
from rarefold.project.layout import Project
from rarefold.project.processes import environment, process_group

USUAL_PORT = 4200
START_SECONDS = 120
_SERVE = (
    "from rarefold.lifetime import exit_with; exit_with([{}]); from prefect.cli import app; app()"
)


def is_up(api: str) -> bool:
    try:
        httpx.get(f"{api}/health", timeout=5)
    except httpx.HTTPError:
        return False
    return True


def free_port(wanted: int = 0) -> int:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def local_server(home: Path, port: int) -> Iterator[str]:
    """Start a server whose database is in `home`, and yield its API's address."""
    home.mkdir(parents=True, exist_ok=True)
    api, log = f"http://127.0.0.1:{port}/api", home / "server.log"
    command = [
        sys.executable,
        "-c",
        _SERVE.format(os.getpid()),
        "server",
        "start",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    variables = {**environment(), "PREFECT_HOME": str(home), "PREFECT_API_URL": api}
    with (
        log.open("wb") as output,
        process_group(command, home, env=variables, stdout=output, stderr=output) as server,
    ):
        deadline = time.monotonic() + START_SECONDS
        while not is_up(api):
            if server.poll() is not None or time.monotonic() > deadline:
                raise StageFailed(f"Prefect's server did not start. Its messages are in {log}.")
            time.sleep(0.3)
        yield api


@contextmanager
def connected(project: Project, port: int = USUAL_PORT) -> Iterator[str]:
    """Use PREFECT_API_URL, or else the project's own server. An ephemeral one loses task runs."""
    if api := get_current_settings().api.url:
        if not is_up(api):
            raise RarefoldError(
                f"No Prefect server answers at {api}. Start it, or unset PREFECT_API_URL."
            )
        yield api
        return
    address = project.state / "prefect/address"
    with ExitStack() as stack:
        try:
            stack.enter_context(project.lock(name="server"))
        except Busy:
            if not address.exists() or not is_up(api := address.read_text()):
                raise
        else:
            api = stack.enter_context(local_server(address.parent, free_port(port)))
            address.write_text(api)
        stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
        yield api


def run_once(*flows: Any) -> int:
    """Run flows on the current project, and return an exit status."""
    stop_on_sigterm()
    try:
        with connected(Project.find()):
            for flow in flows:
                flow()
            # Task runs reach the server as events, which must leave before it stops.
            EventsWorker.drain_all()
    except RarefoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    return 0
