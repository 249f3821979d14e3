"""Further processes that take small refits off a run's worker, where it has started them."""

import itertools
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
CLAIM_SLOTS = 1_024
# A function that gives a job's result.
Job = Callable[[], Any]

_pool: ProcessPoolExecutor | None = None
_helpers: list[BaseProcess] = []
_numbers = itertools.count(1)
# The pool cannot cancel the next few jobs, so a job is claimed in memory that all can see. A helper
# writes the job's number, and this process its negative. If both do, the work is only done twice.
_claims: Any = None


def cores_for_helpers() -> int:
    """Even before any work or thread, a fork is safe on Linux alone."""
    return min(cpu_count() - 1, MOST_HELPERS) if sys.platform == "linux" else 0


def start_helpers(unwanted_file: int) -> None:
    """Call this after the imports, which the helpers inherit, and before any work or thread."""
    global _pool, _claims
    if not (count := cores_for_helpers()):
        return
    # Some containers have no semaphores, and the work is then done in place.
    with suppress(OSError, NotImplementedError):
        fork = multiprocessing.get_context("fork")
        _claims = fork.RawArray("q", CLAIM_SLOTS)
        pool = ProcessPoolExecutor(count, fork, settle_in, (os.getpid(), unwanted_file))
        others = multiprocessing.active_children()
        pool.submit(int)  # the first job forks them all
        _pool = pool
        _helpers.extend(set(multiprocessing.active_children()) - set(others))


def has_helpers() -> bool:
    return _pool is not None


def settle_in(parent: int, unwanted_file: int) -> None:
    os.close(unwanted_file)
    exit_with([parent])


def shared(work: Callable[..., Any], *arguments: Any) -> Job:
    """Offer work to the helpers. If none has begun it, or one fails, asking for it does it."""
    in_place, future, number = partial(work, *arguments), None, next(_numbers)
    with suppress(BrokenExecutor):
        future = _pool.submit(_unless_taken_back, number, in_place) if _pool else None

    def result() -> Any:
        if future is None or _take_back(number, future) or not _succeeds(future):
            return in_place()
        return future.result()[0] if future.result() else in_place()

    return result


def _unless_taken_back(number: int, work: Job) -> list[Any]:
    """In a helper: a list of the result, or an empty one."""
    if _claims[number % CLAIM_SLOTS] == -number:
        return []
    _claims[number % CLAIM_SLOTS] = number
    return [work()]


def _take_back(number: int, future: Future[Any]) -> bool:
    if _claims[number % CLAIM_SLOTS] == number or (future.done() and not future.cancelled()):
        return False
    _claims[number % CLAIM_SLOTS] = -number
    if future.cancel():
        # Python 3.11's pool would raise on telling a cancelled job of a helper's death.
        future.set_exception = lambda exception: None  # type: ignore[method-assign]
    return True


def _succeeds(future: Future[Any]) -> bool:
    """The helpers are watched here: the pool can lose a job that comes as one of them dies."""
    while not future.done() and all(helper.is_alive() for helper in _helpers):
        wait([future], POLL_SECONDS)
    return future.done() and future.exception() is None


def results_of(jobs: list[Job], title: str, unit: str) -> list[Any]:
    """The helpers begin with the first job, so this process begins with the last."""
    return [job() for job in progress(jobs[::-1], title, unit)][::-1]
