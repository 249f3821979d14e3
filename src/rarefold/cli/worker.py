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

from rarefold.cli.main import process_context, run_command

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


def serve(listener: socket.socket, owner: int) -> None:
    """Run each stage that is requested on the socket, until the last of the pipeline has passed.

    The worker also ends with the process whose id is `owner`.
    """
    from rarefold._core.lifetime import exit_with, quick_imports
    from rarefold.project.layout import STAGES

    context = json.loads(json.dumps(process_context()))  # in the form that a request has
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
        line = connection.makefile().readline()
        if select.select([connection], [], [], 0)[0]:
            return "", None  # the requester died while it waited, and its retry may be next
        request = json.loads(line)
        status = None
        if request["surroundings"] == context:
            os.environ.update(request["dvc"])
            status = _run_stage(request["stage"], connection)
        connection.sendall(json.dumps(status).encode() + b"\n")
    except OSError:
        raise SystemExit(1) from None  # the requester was stopped, and `rarefold run` says why
    return request["stage"], status


def _run_stage(stage: str, connection: socket.socket) -> int:
    """Run a stage and return its exit status. The worker exits if the requester dies meanwhile."""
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
