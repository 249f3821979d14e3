"""One process that runs all the stages of a run, so that the libraries are imported once.

DVC still starts `rarefold stage NAME` for each stage. Where a worker is waiting, that command hands
the stage over and ends as the stage does. Under a bare `dvc repro` it does the work itself.
"""

import json
import os
import socket
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

ADDRESS = "RAREFOLD_WORKER"
# DVC and shells set these for each command.
_SET_ON_THE_WAY = ("DVC_", "PYENV_", "PATH", "PWD", "OLDPWD", "SHLVL", "_")


def _surroundings() -> dict[str, Any]:
    """A stage whose command changes any of these must run in a process of its own."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_SET_ON_THE_WAY)}
    return {"folder": os.path.realpath("."), "code": __file__, "variables": variables}


def hand_over(stage: str) -> int | None:
    """The stage's exit status, or None if no worker takes it."""
    if ADDRESS not in os.environ:
        return None
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(os.environ[ADDRESS])
        except OSError:
            return None
        of_dvc = {name: value for name, value in os.environ.items() if name.startswith("DVC_")}
        request = {"stage": stage, "surroundings": _surroundings(), "dvc": of_dvc}
        with suppress(OSError):
            connection.sendall(json.dumps(request).encode() + b"\n")
            if reply := connection.makefile().readline():
                return json.loads(reply)
    return 1


def serve(listener: socket.socket, owner: int) -> None:
    from rarefold._core.lifetime import exit_with

    surroundings = json.loads(json.dumps(_surroundings()))
    exit_with([owner])
    while True:
        with listener.accept()[0] as connection:
            request = json.loads(connection.makefile().readline())
            status = None
            if request["surroundings"] == surroundings:
                os.environ.update(request["dvc"])
                status = _run(request["stage"], connection)
            connection.sendall(json.dumps(status).encode() + b"\n")


def _run(stage: str, connection: socket.socket) -> int:
    from rarefold.cli.main import run_command

    finished, watched = threading.Event(), connection.dup()

    def end_with_the_command() -> None:
        with watched, suppress(OSError):
            watched.recv(1)
        if not finished.is_set():
            os._exit(1)

    threading.Thread(target=end_with_the_command, daemon=True).start()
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
    try:
        serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    finally:
        os._exit(1)  # unloading the libraries would take half a second
