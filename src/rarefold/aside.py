"""A second process that takes a little work off a run's worker, where one has been started."""

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from rarefold.lifetime import exit_with

_pool: ProcessPoolExecutor | None = None


def start_helper(unwanted_file: int) -> None:
    """Call this before any thread or numerical library has started, while a fork is safe."""
    global _pool
    # Some containers have no semaphores, and the work is then done in place.
    with suppress(OSError, NotImplementedError):
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        pool.submit(_settle_in, os.getpid(), unwanted_file)
        _pool = pool


def _settle_in(parent: int, unwanted_file: int) -> None:
    os.close(unwanted_file)
    exit_with([parent])


def aside(work: Callable[..., Any], *arguments: Any, **options: Any) -> Callable[[], Any]:
    """Start the work, and return a function that gives its result.

    Without a helper, or if it has died, that function does the work.
    """
    in_place, future = partial(work, *arguments, **options), None
    with suppress(BrokenExecutor):
        future = _pool.submit(in_place) if _pool else None

    def result() -> Any:
        try:
            return future.result() if future else in_place()
        except BrokenExecutor:
            return in_place()

    return result
