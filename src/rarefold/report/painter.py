"""A process that draws a run's figures.

It is forked half-way through the worker's imports. DVC is then waiting, so matplotlib is imported
on a core that has nothing else to do.
"""

import multiprocessing
import os
import pickle
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from rarefold.aside import Job, cores_for_helpers, settle_in
from rarefold.lifetime import import_quickly

FOR_DRAWING = ("rarefold.report.plots", "matplotlib.figure", "matplotlib.backends.backend_svg")

_line: Connection | None = None
# Its thread starts with the first figure, so there is none when the helpers are forked.
_sender = ThreadPoolExecutor(1)


def start_painter(unwanted_file: int) -> None:
    global _line
    if not cores_for_helpers():
        return
    with suppress(OSError):
        ours, theirs = multiprocessing.Pipe()
        with theirs:
            fork, given = multiprocessing.get_context("fork"), (theirs, os.getpid(), unwanted_file)
            fork.Process(target=_paint, args=given, daemon=True).start()
        _line = ours


def _paint(line: Connection, parent: int, unwanted_file: int) -> None:
    settle_in(parent, unwanted_file)
    # After any failure the worker draws the figures, and shows the error itself.
    with suppress(Exception):
        import_quickly(*FOR_DRAWING)
        while True:
            line.send(line.recv()())


def painted(draw: Callable[..., Any], *arguments: Any, **options: Any) -> Job:
    """Without a painter, or if it fails, asking for the result does the work."""
    in_place = partial(draw, *arguments, **options)
    if _line is None:
        return in_place
    future = _sender.submit(_ask, _line, in_place)
    return lambda: in_place() if future.exception() else future.result()


def _ask(line: Connection, work: Job) -> Any:
    line.send_bytes(pickle.dumps(work))  # a failed `send` leaves a buffer that Python 3.14 reports
    return line.recv()
