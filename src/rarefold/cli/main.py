"""The `rarefold` command."""

import atexit
import errno
import gc
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rarefold._core.errors import RarefoldError, RarefoldWarning
from rarefold.cli.arguments import build_parser
from rarefold.cli.worker import hand_over

INTERRUPTED = 130
# Or the exit would look through every object of every library for garbage.
atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    is_stage = len(words) == 2 and words[0] == "stage"
    status = hand_over(words[1]) if is_stage else None
    return run_command(words) if status is None else status


def run_command(arguments: Sequence[str]) -> int:
    parser = build_parser()
    given, rest = parser.parse_known_args(arguments)
    if rest and given.command != "run":
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    given.rest = rest
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        from rarefold._core.lifetime import stop_on_sigterm
        from rarefold.cli import commands

        stop_on_sigterm()
        os.environ.setdefault("RAREFOLD_PROGRESS", "1")
        with _plain_warnings():
            getattr(commands, given.command)(given)
        sys.stdout.flush()
    except RarefoldError as error:
        return _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        return _fail("Interrupted. The live model is whole, and the next run goes on.", INTERRUPTED)
    except SystemExit as stop:
        if isinstance(stop.code, int) and stop.code > 128:
            return _fail(
                "Stopped by a signal. The live model is whole, and the next run goes on.",
                stop.code,
            )
        raise
    except BrokenPipeError:
        # The reader, such as `head`, has what it wanted. This keeps the last flush quiet.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return _fail(
            f"{error}." + (" The disk is full: free some space and run again." if full else ""), 1
        )
    except MemoryError:
        return _fail(
            "There is not enough memory. Use fewer rows or columns, or a lower oversample.ratio.", 1
        )
    return 0


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Rarefold's own warnings as one line each, without the line of code that gave them."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", RarefoldWarning)
        usual, shown = warnings.showwarning, set()

        def show(message: Any, *details: Any, **options: Any) -> None:
            if not isinstance(message, RarefoldWarning):
                usual(message, *details, **options)
            elif str(message) not in shown:
                shown.add(str(message))
                print(f"Warning: {message}", file=sys.stderr)

        warnings.showwarning = show
        yield


def _fail(message: str, status: int) -> int:
    print(f"Error: {message}", file=sys.stderr)
    return status
