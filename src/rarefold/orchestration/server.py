"""A Prefect server to run against: the user's, or a real one on loopback."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)

from rarefold._core.errors import Busy, RarefoldError, StageFailed
from rarefold._core.lifetime import stop_on_sigterm
from rarefold.project.layout import Project
from rarefold.project.run.processes import environment, process_group

USUAL_PORT = 4200
START_SECONDS = 120
_SERVE = (
    "from rarefold._core.lifetime import exit_with; exit_with([{}]); "
    "from prefect.cli import app; app()"
)


def failure_at(api: str) -> Exception | None:
    """By Prefect's own client, which knows the user's certificates, proxy and key."""
    with (
        temporary_settings({PREFECT_API_URL: api, PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client(sync_client=True, httpx_settings={"timeout": 10}) as client,
    ):
        return client.api_healthcheck()


def is_up(api: str) -> bool:
    return failure_at(api) is None


def free_port(wanted: int = 0) -> int:
    with socket.socket() as probe:
        # As the server will, so that a port that it has just left counts as free.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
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
        is_wanted = threading.Event()
        is_wanted.set()
        threading.Thread(target=_end_with, args=(server, is_wanted, log), daemon=True).start()
        try:
            yield api
        finally:
            is_wanted.clear()


def _end_with(server: Any, is_wanted: threading.Event, log: Path) -> None:
    """Prefect would go on calling a server that has gone, and run nothing."""
    while server.poll() is None:
        time.sleep(0.2)
    if is_wanted.is_set():
        print(
            f"Error: Prefect's server has stopped. Its messages are in {log}.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)


@contextmanager
def connected(project: Project, port: int = USUAL_PORT) -> Iterator[str]:
    """Use PREFECT_API_URL, or else the project's own server. An ephemeral one loses task runs."""
    if api := get_current_settings().api.url:
        if error := failure_at(api):
            raise RarefoldError(
                f"No Prefect server answers at {api} ({error}). Start it, or unset PREFECT_API_URL."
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
