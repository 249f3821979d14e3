"""Starting the HTTP service, and refusing to expose it to other machines without a token."""

import os
import socket
from ipaddress import ip_address

import uvicorn

from rarefold._core.errors import RarefoldError
from rarefold.serving.journal.access import JournalAccess
from rarefold.serving.journal.cells import id_column
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

# The token is an environment variable, since a flag would show in the list of processes.
TOKEN = "RAREFOLD_TOKEN"
# How many connections may wait to be accepted, so that a burst of clients is not refused.
BACKLOG = 1_024
# After SIGTERM, requests get this long to finish. Docker kills a container after 10 seconds.
SHUTDOWN_SECONDS = 8


def serve(
    source: ModelSource,
    host: str,
    port: int,
    without_token: bool,
    journal: JournalAccess | None = None,
    dry_run: bool = False,
) -> None:
    """Serve predictions over HTTP until the process is stopped.

    The model is loaded only once the address has been accepted. An address that other machines can
    reach needs a token in the environment, or `without_token`. A model of entities needs a
    `journal`, except in a `dry_run`.
    """
    token = os.environ.get(TOKEN, "").strip() or None
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise RarefoldError(f"--host cannot be {host!r}: {error}.") from None
    family, *_, address = addresses[0]
    if not (ip_address(address[0]).is_loopback or token or without_token):
        raise RarefoldError(
            f"Other machines could reach {host}. Set {TOKEN} to a secret that clients must send, "
            "or pass --no-token if something else guards the service."
        )
    following = LiveModelWatcher(source, journal)
    scorer = following.now().scorer
    if journal is None and scorer.has_history and not dry_run:
        raise RarefoldError(
            "This model reads each entity's earlier rows, and without a journal the service would "
            "forget them between requests. Name one with --journal, such as --journal journal.db."
        )
    if journal and id_column(scorer.schema):
        journal.journal.format()  # so that one which cannot be used stops the service now
    if journal and (follower := journal.follower(scorer.model)):
        follower.catch_up()  # so that the first request does not wait for it
    try:
        listener = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        raise RarefoldError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        ) from None
    with listener:
        # Otherwise each small reply waits 40 ms for the client's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url_host = f"[{host}]" if ":" in host else host
        url = f"http://{url_host}:{listener.getsockname()[1]}"
        print(
            f"Serving version {following.now().version} at {url}/predict. Ctrl-C stops it.",
            flush=True,
        )
        config = uvicorn.Config(
            build_app(following, token, None if without_token else [host.lower()]),
            log_level="warning",
            ws="none",
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        )
        uvicorn.Server(config).run([listener])
