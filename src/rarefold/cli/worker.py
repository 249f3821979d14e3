"""One process that runs all the stages of a run, so that the libraries are imported once.

DVC still starts `rarefold stage NAME` for each stage. If a worker is listening, that command sends
the stage to it and exits with the stage's status. Under a bare `dvc repro` it does the work itself.
"""

import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from typing import Any

# The environment variable with the path of the worker's Unix socket.
ADDRESS = "RAREFOLD_WORKER"
# DVC and shells set variables with these prefixes for each command, so they always differ.
_PER_COMMAND_VARIABLES = ("DVC_", "PYENV_", "PATH", "PWD", "OLDPWD", "SHLVL", "_")
# What any run that fits and reports will import, in the order of need. The worker would otherwise
# be idle while DVC starts and between stages. Great Expectations is left to the stages that check,
# since an edit to a later stage runs none of them.
_IMPORTED_WHILE_IDLE = (
    "rarefold.project.run.running",
    "rarefold.project.run.stages.train",
    "rarefold.project.run.stages.evaluate",
    "matplotlib.figure",
    "matplotlib.backends.backend_svg",
    "dvc.repo",
    "dvc.scm",
)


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
    """Run each stage that is requested on the socket, until the last of the pipeline has passed.

    The worker also ends with the process whose id is `owner`.
    """
    from rarefold._core.lifetime import exit_with, quick_imports
    from rarefold.project.layout import STAGES

    context = json.loads(json.dumps(_process_context()))  # in the form that a request has
    exit_with([owner])
    to_import = list(_IMPORTED_WHILE_IDLE)
    while True:
        while to_import and not select.select([listener], [], [], 0)[0]:
            # The stage that needs a broken library reports it.
            with quick_imports(), suppress(ImportError):
                import_module(to_import.pop(0))
        with listener.accept()[0] as connection:
            stage, status = _answer(connection, context)
        if status:
            to_import.clear()  # the run is about to stop
        elif stage == STAGES[-1] and status == 0:
            # Python takes a while to exit, and can do so while DVC records the stage.
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            return


def _answer(connection: socket.socket, context: dict[str, Any]) -> tuple[str, int | None]:
    """Run the stage that is requested, if its context is this one. Return its name and status."""
    try:
        request = json.loads(connection.makefile().readline())
        status = None
        if request["surroundings"] == context:
            os.environ.update(request["dvc"])
            status = _run_stage(request["stage"], connection)
        connection.sendall(json.dumps(status).encode() + b"\n")
    except (OSError, json.JSONDecodeError):
        raise SystemExit(1) from None  # the requester was stopped, and `rarefold run` says why
    return request["stage"], status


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
    with socket.socket(fileno=int(sys.argv[1])) as inherited:
        serve(inherited, int(sys.argv[2]))
