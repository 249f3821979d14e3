"""Connecting to a Prefect server: the user's, or one that is started on the loopback address."""

import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from prefect import get_client
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_CLIENT_MAX_RETRIES,
    get_current_settings,
    temporary_settings,
)
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from rarefold._core.errors import Busy, RarefoldError, StageFailed
from rarefold._core.lifetime import exit_with, stop_on_sigterm
from rarefold.project.layout import Project
from rarefold.project.run.processes import environment, process_group

# Prefect's own default.
DEFAULT_PORT = 4200
# Generous, since a first start creates the database, and a server that dies is noticed at once.
START_SECONDS = 120
# By default Prefect keeps every run, and a schedule makes thousands a month. These settings delete
# runs after 30 days, with their logs and artifacts. The user's own variables come first.
PRUNING = {
    "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "true",
    "PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD": str(30 * 24 * 3_600),
}
LOOPBACK_NAMES = ("127.0.0.1", "localhost")


def failure_at(api: str) -> Exception | None:
    """Return the error from a health check of the Prefect API at this URL, or None if it is up.

    Prefect's own client makes the request, since it knows the user's certificates, proxy and key.
    """
    _exempt_from_proxies(api)
    with (
        temporary_settings({PREFECT_API_URL: api, PREFECT_CLIENT_MAX_RETRIES: 0}),
        get_client(sync_client=True, httpx_settings={"timeout": 10}) as client,
    ):
        return client.api_healthcheck()


def _exempt_from_proxies(api: str) -> None:
    """Add a loopback host to NO_PROXY, for this process and those that it starts.

    A proxy on another machine cannot reach this one's loopback address.
    """
    host = urlsplit(api).hostname or ""
    try:
        is_loopback = ip_address(host).is_loopback
    except ValueError:
        is_loopback = host == "localhost"
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if is_loopback and not {host, "*"} & set(exempt.split(",")):
        # Libraries differ in which spelling they prefer.
        os.environ.update(dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},{host}".lstrip(",")))


def is_up(api: str) -> bool:
    """Return whether a Prefect server answers at this API URL."""
    return failure_at(api) is None


def free_port(wanted: int = 0) -> int:
    """Return the port `wanted` if it is free on the loopback address, and otherwise a free one."""
    with socket.socket() as probe:
        # The server sets this too, so a port that it has just released counts as free.
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except OSError:
            probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


@contextmanager
def local_server(home: Path, port: int) -> Iterator[str]:
    """Start a Prefect server whose database is in `home`, and yield its API's URL.

    The server stops when the block is left. If it dies before that, this process exits too.
    """
    home.mkdir(parents=True, exist_ok=True)
    api = f"http://127.0.0.1:{port}/api"
    log = home / "server.log"
    command = [sys.executable, "-m", __name__, str(port), str(os.getpid())]
    _exempt_from_proxies(api)
    variables = {**PRUNING, **environment(), "PREFECT_HOME": str(home), "PREFECT_API_URL": api}
    with (
        log.open("wb") as output,
        process_group(command, home, env=variables, stdout=output, stderr=output) as server,
    ):
        deadline = time.monotonic() + START_SECONDS
        while not is_up(api):
            if server.poll() is not None or time.monotonic() > deadline:
                raise StageFailed(f"Prefect's server did not start. Its messages are in {log}.")
            time.sleep(0.3)
        is_needed = threading.Event()
        is_needed.set()
        threading.Thread(
            target=_exit_if_server_dies, args=(server, is_needed, log), daemon=True
        ).start()
        try:
            yield api
        finally:
            is_needed.clear()


def _serve(port: int, owner: int) -> None:
    """Run Prefect's server on the loopback address, until the process `owner` ends."""
    exit_with([owner])
    import uvicorn
    from prefect.server.api.server import create_app

    app = _for_own_pages(create_app(final=True), port)
    uvicorn.run(app, host="127.0.0.1", port=port, log_level="warning")


def _for_own_pages(app: ASGIApp, port: int) -> ASGIApp:
    """Return an application that refuses what a browser asks for another site's page.

    Prefect's server answers any, and whoever can make a deployment there can run a program.
    """
    own_origins = {f"http://{name}:{port}" for name in LOOPBACK_NAMES}

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        answer = app
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host = headers.get("host", "")
            # A site can point its own name at this address, and is then its own origin.
            is_own_host = host.partition(":")[0] in LOOPBACK_NAMES
            if not (
                is_own_host and headers.get("origin") in {None, f"http://{host}", *own_origins}
            ):
                refusal = PlainTextResponse("This server answers only its own pages.", 403)
                answer = refusal if scope["type"] == "http" else WebSocketClose()
        await answer(scope, receive, send)

    return guarded


def _exit_if_server_dies(server: Any, is_needed: threading.Event, log: Path) -> None:
    """Wait for the server to end, and exit this process if the server was still needed.

    Otherwise Prefect would go on calling a dead server, and would run nothing.
    """
    while server.poll() is None:
        time.sleep(0.2)
    if is_needed.is_set():
        print(
            f"Error: Prefect's server has stopped. Its messages are in {log}.",
            file=sys.stderr,
            flush=True,
        )
        os._exit(1)


@contextmanager
def connected(project: Project, port: int = DEFAULT_PORT) -> Iterator[str]:
    """Point Prefect at a server for the duration of the block, and yield its API's URL.

    That is the server at PREFECT_API_URL, or else the project's own, which is started if necessary.
    Prefect's ephemeral server is not used, because it loses task runs.
    """
    if api := get_current_settings().api.url:
        if error := failure_at(api):
            raise RarefoldError(
                f"No Prefect server answers at {api} ({error}). Start it, or unset PREFECT_API_URL."
            )
        yield api
        return
    address_file = project.state / "prefect/address"
    with ExitStack() as stack:
        try:
            stack.enter_context(project.lock(name="server"))
        except Busy:
            # Another process of this project has started a server, so use that one.
            if not address_file.exists():
                raise
            api = address_file.read_text()
            if not is_up(api):
                raise
        else:
            api = stack.enter_context(local_server(address_file.parent, free_port(port)))
            address_file.write_text(api)
        stack.enter_context(temporary_settings({PREFECT_API_URL: api}))
        yield api


def run_once(*flows: Any) -> int:
    """Run each flow once on the project in the current folder, and return an exit status."""
    try:
        with stop_on_sigterm(), connected(Project.find()):
            try:
                for flow in flows:
                    flow()
            finally:
                # Task runs and logs are sent in the background, which must end before the server.
                EventsWorker.drain_all()
                APILogWorker.drain_all()
    except RarefoldError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
