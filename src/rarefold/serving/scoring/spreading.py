"""Spreading the pieces of a file over cores or a cluster, with few of them in memory at once."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from itertools import chain, islice
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from rarefold._core.cluster import cluster_at
from rarefold.model.rare_classifier import RareClassifier

# Something that stays here, and the arguments for the work.
Task = tuple[Any, tuple[Any, ...]]


def in_order(
    work: Callable[..., Any],
    model: RareClassifier,
    tasks: Iterable[Task],
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Iterator[tuple[Any, Any]]:
    """What stayed of each task, with `work(model, *arguments)`."""
    tasks = iter(tasks)
    first = list(islice(tasks, 2))
    alone, tasks = copy(model).set_params(n_jobs=1), chain(first, tasks)
    if scheduler:
        yield from _on_cluster(work, alone, tasks, scheduler)
    elif len(first) < 2 or jobs == 1:
        shared = model if jobs is None else copy(model).set_params(n_jobs=jobs)
        yield from ((kept, work(shared, *arguments)) for kept, arguments in tasks)
    else:
        # The trees and NumPy let go of Python's lock, so threads use the cores and share the model.
        cores = jobs or cpu_count()
        with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
            sent = ((kept, pool.submit(work, alone, *arguments)) for kept, arguments in tasks)
            yield from ((kept, future.result()) for kept, future in _behind(sent, lambda: cores))


def _on_cluster(
    work: Callable[..., Any], model: RareClassifier, tasks: Iterable[Task], address: str
) -> Iterator[tuple[Any, Any]]:
    with cluster_at(address) as cluster:
        # As a task, which a cluster can run again when the worker that held the model dies.
        shared = cluster.submit(pickle.loads, pickle.dumps(model))
        sent = ((kept, cluster.submit(work, shared, *arguments)) for kept, arguments in tasks)
        for kept, future in _behind(sent, lambda: 2 * cluster.threads()):
            yield kept, cluster.first_finished([future]).result()


def _behind(items: Iterable[Any], ahead: Callable[[], int]) -> Iterator[Any]:
    """Each item, once so many more have been taken."""
    waiting: deque[Any] = deque()
    for item in items:
        waiting.append(item)
        while len(waiting) > ahead():
            yield waiting.popleft()
    yield from waiting
