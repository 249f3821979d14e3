"""The entry point of the `rarefold` command, which turns errors into messages and exit codes."""

import atexit
import errno
import gc
import io
import json
import os
import socket
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from rarefold._core.errors import RarefoldError, RarefoldWarning

# A shell reports a signal as 128 plus its number, and Ctrl-C sends number 2.
SIGNAL_BASE = 128
INTERRUPTED = 130
AFTER_A_STOP = "The live model is intact, and the next run continues from here."
# The environment variable with the path of the worker's Unix socket.
ADDRESS = "RAREFOLD_WORKER"
# DVC and shells set variables with these prefixes for each command, so they always differ.
_PER_COMMAND_VARIABLES = ("DVC_", "PYENV_", "PATH", "PWD", "OLDPWD", "SHLVL", "_")
# This skips the slow garbage collection of every library's objects at exit.
atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `rarefold` command, and return its exit status.

    `arguments` defaults to the command line. A stage is sent to the worker, if one is listening.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    is_stage = len(words) == 2 and words[0] == "stage"
    status = hand_over(words[1]) if is_stage else None
    return run_command(words) if status is None else status


def process_context() -> dict[str, Any]:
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
        request = {"stage": stage, "surroundings": process_context(), "dvc": from_dvc}
        with suppress(OSError):
            connection.sendall(json.dumps(request).encode() + b"\n")
            if reply := connection.makefile().readline():
                return json.loads(reply)
    return 1  # the worker died during the stage


def run_command(arguments: Sequence[str]) -> int:
    """Parse the arguments, run the subcommand in this process, and return its exit status.

    Expected errors are printed as a message, without a traceback.
    """
    # Imported here, since a command that only hands its stage over needs no parser.
    from rarefold.cli.arguments import build_parser

    parser = build_parser()
    flags, rest = parser.parse_known_args(arguments)
    if rest and flags.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if flags.command is None:
        parser.print_help()
        return 0
    flags.rest = rest
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from rarefold._core.lifetime import stop_on_sigterm
        from rarefold.cli import commands
        from rarefold.cli.privacy import keeping_private

        os.environ.setdefault("RAREFOLD_PROGRESS", "1")
        with stop_on_sigterm(), _plain_warnings(), keeping_private(flags):
            getattr(commands, flags.command)(flags)
        sys.stdout.flush()
    except RarefoldError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return _fail(f"Interrupted. {AFTER_A_STOP}", INTERRUPTED)
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > SIGNAL_BASE:
            return _fail(f"Stopped by a signal. {AFTER_A_STOP}", stop.code)
        raise
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. This keeps the last flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " The disk is full: free some space and run again." if is_disk_full else ""
        return _fail(f"{error}.{advice}", 1)
    except MemoryError:
        return _fail(
            "There is not enough memory. Use fewer rows or columns, or a lower oversample.ratio.", 1
        )
    return 0


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Print each of Rarefold's own warnings once, as one line with no source location."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", RarefoldWarning)
        show_default = warnings.showwarning
        shown = set()

        def show(message: Any, *details: Any, **options: Any) -> None:
            if not isinstance(message, RarefoldWarning):
                show_default(message, *details, **options)
            elif str(message) not in shown:
                shown.add(str(message))
                print(f"Warning: {message}", file=sys.stderr)

        warnings.showwarning = show
        yield


def _fail(message: str, status: int) -> int:
    """Print an error message, and return `status`."""
    print(f"Error: {message}", file=sys.stderr)
    return status
