"""Further processes that take small jobs off a run's worker, where it has started them."""

import multiprocessing
import os
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any

from joblib import cpu_count

from rarefold.lifetime import POLL_SECONDS, exit_with
from rarefold.progress import progress

MOST_HELPERS = 3
# A function that gives a job's result.
Job = Callable[[], Any]

_pool: ProcessPoolExecutor | None = None
_helpers: list[BaseProcess] = []


def start_helpers(unwanted_file: int) -> None:
    """Call this after the imports, which the helpers inherit, and before any work or thread.

    Even then a fork is safe on Linux alone.
    """
    global _pool
    count = min(cpu_count() - 1, MOST_HELPERS)
    if sys.platform != "linux" or not count:
        return
    # Some containers have no semaphores, and the work is then done in place.
    with suppress(OSError, NotImplementedError):
        fork = multiprocessing.get_context("fork")
        pool = ProcessPoolExecutor(count, fork, _settle_in, (os.getpid(), unwanted_file))
        pool.submit(int)  # the first job forks them all
        _pool = pool
        _helpers.extend(multiprocessing.active_children())


def has_helpers() -> bool:
    return _pool is not None


def _settle_in(parent: int, unwanted_file: int) -> None:
    os.close(unwanted_file)
    exit_with([parent])


def aside(work: Callable[..., Any], *arguments: Any, **options: Any) -> Job:
    """Give the work to a helper. Without one, or if it fails, asking for the result does it."""
    return _job(partial(work, *arguments, **options), take_back=False)


def shared(work: Callable[..., Any], *arguments: Any) -> Job:
    """The same, but work that no helper has begun is done by whoever asks for its result."""
    return _job(partial(work, *arguments), take_back=True)


def _job(in_place: Job, take_back: bool) -> Job:
    future = None
    with suppress(BrokenExecutor):
        future = _pool.submit(in_place) if _pool else None

    def result() -> Any:
        if future is None or (take_back and _withdraw(future)) or not _succeeds(future):
            return in_place()
        return future.result()

    return result


def _withdraw(future: Future[Any]) -> bool:
    if is_cancelled := future.cancel():
        # Python 3.11's pool would raise on telling a cancelled job of a helper's death.
        future.set_exception = lambda exception: None  # type: ignore[method-assign]
    return is_cancelled


def _succeeds(future: Future[Any]) -> bool:
    """The helpers are watched here: the pool can lose a job that comes as one of them dies."""
    while not future.done() and all(helper.is_alive() for helper in _helpers):
        wait([future], POLL_SECONDS)
    return future.done() and future.exception() is None


def results_of(jobs: list[Job], title: str, unit: str) -> list[Any]:
    """The helpers begin with the first job, so this process begins with the last."""
    return [job() for job in progress(jobs[::-1], title, unit)][::-1]
