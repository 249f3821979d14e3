"""Starting the service on an address that is safe for it."""

import os
import socket
from collections.abc import Callable
from ipaddress import ip_address

import uvicorn

from rarefold._core.errors import RarefoldError
from rarefold.serving.service.app import build_app
from rarefold.serving.service.served import Following

# In a variable, since a flag would show in the list of processes.
TOKEN = "RAREFOLD_TOKEN"


def serve(follow: Callable[[], Following], host: str, port: int, without_token: bool) -> None:
    token = os.environ.get(TOKEN, "").strip() or None
    try:
        family, *_, address = socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)[
            0
        ]
    except (OSError, UnicodeError) as error:
        raise RarefoldError(f"--host cannot be {host!r}: {error}.") from None
    if not (ip_address(address[0]).is_loopback or token or without_token):
        raise RarefoldError(
            f"Other machines could reach {host}. Set {TOKEN} to a secret that clients must send, "
            "or pass --no-token if something else guards the service."
        )
    following = follow()
    try:
        listener = socket.create_server(address, family=family, backlog=1_024)
    except OSError as error:
        raise RarefoldError(
            f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        ) from None
    with listener:
        # Otherwise each small reply waits 40 ms for the client's acknowledgement.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        place = f"[{host}]" if ":" in host else host
        url = f"http://{place}:{listener.getsockname()[1]}"
        print(
            f"Serving version {following.now().version} at {url}/predict. Ctrl-C stops it.",
            flush=True,
        )
        config = uvicorn.Config(build_app(following, token), log_level="warning", ws="none")
        uvicorn.Server(config).run([listener])
