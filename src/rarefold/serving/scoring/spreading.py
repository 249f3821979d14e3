"""Scoring a file's chunks in parallel, on threads or a Dask cluster, with few in memory at once."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from rarefold._core.cluster import cluster_at
from rarefold.model.answers import Answers
from rarefold.model.scorer import Scorer

# A tag that stays in this process and is returned with the result, and the arguments of `answer`.
Task = tuple[Any, tuple[Any, ...]]
# A cluster is sent this many chunks for each of its threads, so that none waits for a transfer.
CHUNKS_PER_THREAD = 2


def answered_in_order(
    scorer: Scorer, tasks: Iterable[Task], jobs: int | None = None, scheduler: str | None = None
) -> Iterator[tuple[Any, Answers]]:
    """Yield `(tag, scorer.answer(*arguments))` for each `(tag, arguments)` in `tasks`, in order.

    The tasks run on `jobs` threads, by default one for each core, or on the Dask cluster at the
    address `scheduler`. Only a few are taken from `tasks` ahead of the results.
    """
    tasks = iter(tasks)
    first_two = list(islice(tasks, 2))
    tasks = chain(first_two, tasks)
    worker = scorer.worker(1)
    if scheduler:
        yield from _on_cluster(worker, tasks, scheduler)
    elif len(first_two) < 2 or jobs == 1:
        # A single chunk is left to the model's own threads.
        if jobs is not None:
            scorer = scorer.worker(jobs)
        for tag, arguments in tasks:
            yield tag, scorer.answer(*arguments)
    else:
        # The trees and NumPy release the GIL, so threads use every core and need only one model.
        n_threads = jobs or cpu_count()
        with threadpool_limits(1), ThreadPoolExecutor(n_threads) as pool:
            futures = ((tag, pool.submit(worker.answer, *arguments)) for tag, arguments in tasks)
            for tag, future in _with_read_ahead(futures, lambda: n_threads):
                yield tag, future.result()


def _on_cluster(worker: Scorer, tasks: Iterable[Task], address: str) -> Iterator[tuple[Any, Any]]:
    """Yield each task's tag and result, in order, from the Dask cluster at this address."""
    with cluster_at(address) as cluster:
        # Send the model as a task, which the cluster can rerun if the worker that held it dies.
        remote = cluster.submit(pickle.loads, pickle.dumps(worker))
        futures = (
            (tag, cluster.submit(Scorer.answer, remote, *arguments)) for tag, arguments in tasks
        )
        for tag, future in _with_read_ahead(futures, lambda: CHUNKS_PER_THREAD * cluster.threads()):
            yield tag, cluster.first_finished([future]).result()


def _with_read_ahead(items: Iterable[Any], n_ahead: Callable[[], int]) -> Iterator[Any]:
    """Yield the items in order, each only once `n_ahead()` later ones have been taken."""
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(item)
        while len(waiting) > n_ahead():
            yield waiting.popleft()
    yield from waiting
