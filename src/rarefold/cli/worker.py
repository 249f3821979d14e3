"""One process that runs all the stages of a run, so that the libraries are imported once.

DVC still starts `rarefold stage NAME` for each stage. If a worker is listening, that command sends
the stage to it and exits with the stage's status. Under a bare `dvc repro` it does the work itself.
"""

import json
import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

# The environment variable with the path of the worker's Unix socket.
ADDRESS = "RAREFOLD_WORKER"
# DVC and shells set variables with these prefixes for each command, so they always differ.
_PER_COMMAND_VARIABLES = ("DVC_", "PYENV_", "PATH", "PWD", "OLDPWD", "SHLVL", "_")


def _process_context() -> dict[str, Any]:
    """Return this process's working folder, Rarefold installation and environment variables.

    The worker takes a stage only if its own are the same, since the result could otherwise differ.
    """
    variables = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_PER_COMMAND_VARIABLES)
    }
    return {"folder": os.path.realpath("."), "code": __file__, "variables": variables}


def hand_over(stage: str) -> int | None:
    """Ask the worker to run a stage, and return its exit status, or None if no worker takes it."""
    if ADDRESS not in os.environ:
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
        except OSError:
            return None
        from_dvc = {name: value for name, value in os.environ.items() if name.startswith("DVC_")}
        request = {"stage": stage, "surroundings": _process_context(), "dvc": from_dvc}
        with suppress(OSError):
            connection.sendall(json.dumps(request).encode() + b"\n")
            if reply := connection.makefile().readline():
                return json.loads(reply)
    return 1  # the worker died during the stage


def serve(listener: socket.socket, owner: int) -> None:
    """Run each stage that is requested on the socket, until the process with id `owner` ends."""
    from rarefold._core.lifetime import exit_with

    context = json.loads(json.dumps(_process_context()))  # in the form that a request has
    exit_with([owner])
    while True:
        with listener.accept()[0] as connection:
            request = json.loads(connection.makefile().readline())
            status = None
            if request["surroundings"] == context:
                os.environ.update(request["dvc"])
                status = _run_stage(request["stage"], connection)
            connection.sendall(json.dumps(status).encode() + b"\n")


def _run_stage(stage: str, connection: socket.socket) -> int:
    """Run a stage and return its exit status. The worker exits if the requester dies meanwhile."""
    from rarefold.cli.main import run_command

    finished = threading.Event()
    watched = connection.dup()

    def exit_if_requester_dies() -> None:
        with watched, suppress(OSError):
            watched.recv(1)  # returns when the requester closes the connection
        if not finished.is_set():
            os._exit(1)

    threading.Thread(target=exit_if_requester_dies, daemon=True).start()
    try:
        return run_command(["stage", stage])
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except Exception:
        traceback.print_exc()
        return 1
    finally:
        finished.set()
        sys.stdout.flush()


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
