"""The one loop that fits a model on training folds and scores it on test folds."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, cpu_count, delayed

from rarefold._core.errors import StageFailed
from rarefold._core.lifetime import exit_with
from rarefold._core.numerics import Array
from rarefold._core.progress import progress

Train = TypeVar("Train")
Test = TypeVar("Test")
Fitted = TypeVar("Fitted")
Scores = TypeVar("Scores")

# A new process takes about two seconds to import the libraries. With two cores, processes save
# time only when the remaining folds would take more than twice as long as that.
MIN_SECONDS_FOR_PROCESSES = 5.0
# Each process holds its own copy of the libraries, which is about 200 MB.
MAX_PROCESSES = 4


def cross_fit(
    fit: Callable[[Train], Fitted],
    score: Callable[[Fitted, Test], Scores],
    folds: Iterable[tuple[Train, Test]],
    *,
    n_folds: int | None = None,
    title: str | None = None,
    allow_processes: bool = False,
) -> list[Scores]:
    """Return ``score(fit(train), test)`` for each fold, in the order of the folds.

    Parameters
    ----------
    fit, score : callable
        With `allow_processes`, both must be picklable and free of side effects.
    folds : iterable of (train, test)
        Row positions, or the rows themselves. A generator holds one fold in memory at a time.
    n_folds : int, optional
        How many folds a generator will yield.
    title : str, optional
        The title of a progress bar, which commands show when the folds take long.
    allow_processes : bool, default=False
        Let joblib spread the folds over several processes, if the first fold was slow enough.

    Examples
    --------
    >>> values = np.array([1.0, 2.0, 6.0])
    >>> folds = [([0, 1], [2]), ([1, 2], [0])]
    >>> cross_fit(lambda train: values[train].mean(), lambda mean, test: values[test] - mean, folds)
    [array([4.5]), array([-3.])]
    """
    if n_folds is None:
        folds = list(folds)
        n_folds = len(folds)
    tasks = (delayed(_fit_and_score)(fit, score, train, test) for train, test in folds)
    results = _spread_if_slow(tasks, n_folds) if allow_processes else _in_this_process(tasks)
    return list(progress(results, title, "fold", total=n_folds) if title else results)


def out_of_fold(
    fit: Callable[[Array], Fitted],
    score: Callable[[Fitted, Array], Array],
    folds: Sequence[tuple[Array, Array]],
) -> Array:
    """Return each row's held-out score, in row order. Each row must be in exactly one test fold."""
    scores = np.concatenate(cross_fit(fit, score, folds))
    positions = np.concatenate([test for _, test in folds])
    return scores[np.argsort(positions)]


def process_pool(n_processes: int, return_as: str = "generator") -> Parallel:
    """Return a joblib pool whose processes end when this one does, even if it is killed."""
    return Parallel(
        n_processes,
        backend="loky",
        return_as=return_as,
        batch_size=1,
        max_nbytes=None,
        initializer=exit_with,
        initargs=([os.getpid()],),
    )


def _fit_and_score(
    fit: Callable[..., Any], score: Callable[..., Any], train: Any, test: Any
) -> Any:
    return score(fit(train), test)


def _in_this_process(tasks: Iterable[Any]) -> Iterator[Any]:
    """Yield the results of joblib tasks, run one after another without a subprocess."""
    return Parallel(n_jobs=1, return_as="generator")(tasks)


def _spread_if_slow(tasks: Iterator[Any], n_folds: int) -> Iterator[Any]:
    """Run the first fold here, and use its duration to decide where the others run."""
    started = time.perf_counter()
    yield from _in_this_process([next(tasks)])
    remaining_seconds = (time.perf_counter() - started) * (n_folds - 1)
    n_processes = min(cpu_count(), MAX_PROCESSES, n_folds - 1)
    if n_processes < 2 or remaining_seconds < MIN_SECONDS_FOR_PROCESSES:
        yield from _in_this_process(tasks)
        return
    try:
        yield from process_pool(n_processes)(tasks)
    except BrokenProcessPool:
        raise StageFailed(
            "A process that was fitting folds was killed, perhaps for lack of memory. Run the "
            "command again, with LOKY_MAX_CPU_COUNT=1 to use a single process."
        ) from None
