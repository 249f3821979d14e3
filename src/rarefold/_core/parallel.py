"""Sharing the cores: the runner of fits that go side by side, and the threads within each."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar

import pandas as pd
import psutil
from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning

from rarefold._core.cluster import FITS_GO_TO
from rarefold._core.errors import RarefoldError, RarefoldWarning, is_muted, muted, warn
from rarefold._core.lifetime import exit_with
from rarefold._core.numerics import thread_pools
from rarefold._core.progress import progress

Result = TypeVar("Result")

# A smaller table's trees spend most of their time in Python, where threads wait for each other.
THREADED_FROM_CELLS = 50_000
THREADED_FROM_ROWS = 1_000
# On a smaller table, a booster's OpenMP threads cost more than they save.
OPENMP_FROM_CELLS = 2_000_000
# A rough bound on what one fit needs at its peak: about six copies of the table.
BYTES_PER_CELL = 50
BYTES_PER_FIT = 100_000_000
# A container's limit on memory, which the operating system's own figures leave out.
CGROUP = Path("/sys/fs/cgroup")

# The cores of the job that this thread runs. Outside any job, they are all of them.
_CORES: ContextVar[int | None] = ContextVar("cores", default=None)
_ONE_AT_A_TIME = Lock()


def run_fits(
    jobs: Sequence[Callable[[], Result]],
    X: pd.DataFrame,
    title: str,
    side_by_side: bool = True,
    fits_in_each: int = 1,
) -> list[Result]:
    """Run jobs side by side, as far as the cores and the memory allow.

    They run in threads, which share the table and need no start-up. No result depends on how many
    there are, and nor does the error that is raised: it is that of the first job which fails.
    Inside `sending_fits`, the single fits run on that cluster instead.

    Parameters
    ----------
    jobs : list of callable
        Each takes no arguments, and changes nothing that another reads.
    X : DataFrame
        The table that the jobs fit on, whose size says how much memory each needs.
    title : str
        The title of a progress bar, which commands show when the work takes long.
    side_by_side : bool, default=True
        With False they run in turn, and each gets all the cores.
    fits_in_each : int, default=1
        How many fits each job runs side by side itself. It gets that many cores if there are any.

    Returns
    -------
    list
        The jobs' results, in their order.
    """
    if (cluster := FITS_GO_TO.get()) and fits_in_each == 1:
        answers = cluster.run([partial(_on_worker, job, X, side_by_side) for job in jobs])
        return [_as_if_local(*answer) for answer in answers]
    affordable = _free_memory() // (BYTES_PER_FIT + BYTES_PER_CELL * X.size)
    n_workers = max(1, min(len(jobs), min(_cores(), affordable) // fits_in_each))
    # Beside a cluster, these threads mostly wait for their fits.
    n_workers = max(1, min(len(jobs), affordable)) if cluster else n_workers
    n_workers = n_workers if side_by_side else 1
    cores_each = max(1, _cores() // n_workers)
    errors: dict[int, Exception] = {}

    def run(number: int) -> Any:
        _CORES.set(cores_each)
        if errors and min(errors) < number:
            return None
        try:
            with fitting_on(X):
                return jobs[number]()
        except Exception as error:
            errors[number] = error

    calls = [delayed(copy_context().run)(run, number) for number in range(len(jobs))]
    pool = Parallel(n_workers, backend="threading", return_as="generator")
    with fitting_on(X), _warnings_gathered() if n_workers > 1 else nullcontext():
        finished = pool(calls)
        has_bar = len(jobs) > 1 and not is_muted()
        results = list(progress(finished, title, "fit", total=len(jobs)) if has_bar else finished)
    if errors:
        raise errors[min(errors)]
    return results


def _on_worker(job: Callable[[], Any], X: pd.DataFrame, side_by_side: bool) -> tuple[Any, Any]:
    """Run a job on one of a worker's cores. Return its result or its error, and its warnings."""
    with nullcontext() if side_by_side else _ONE_AT_A_TIME, _warnings_gathered() as gathered:
        try:
            with fitting_on(X, n_jobs=1):
                return job(), gathered
        except RarefoldError as error:
            return error, gathered


def _as_if_local(result: Any, gathered: Iterable[tuple[str, type[Warning]]]) -> Any:
    """Issue the warnings of a worker's job here, and return its result or raise its error."""
    for message, category in gathered:
        warn(message, category)
    if isinstance(result, RarefoldError):
        raise result
    return result


def _cores() -> int:
    return _CORES.get() or cpu_count()


def _free_memory() -> int:
    """Return the bytes that this process can still take."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        limit = int((CGROUP / "memory.max").read_text())
        return min(free, limit - psutil.Process().memory_info().rss)
    return free


@contextmanager
def _warnings_gathered() -> Iterator[dict[tuple[str, type[Warning]], None]]:
    """Hold back the warnings of threads, and then issue once those that concern the user.

    Python's filters are global, and threads that change them restore each other's. So a library's
    other warnings may be ones that its caller had silenced.
    """
    gathered: dict[tuple[str, type[Warning]], None] = {}

    def gather(message: Any, category: type[Warning], *details: Any) -> None:
        if not is_muted() and issubclass(category, RarefoldWarning | ConvergenceWarning):
            gathered[str(message), category] = None

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = gather  # type: ignore[assignment]
        yield gathered
    for message, category in gathered:
        warn(message, category)


@contextmanager
def quietly() -> Iterator[None]:
    """Silence Rarefold's warnings and those of convergence, also where fits run in threads."""
    with warnings.catch_warnings(), muted():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


@contextmanager
def fitting_on(X: pd.DataFrame, n_jobs: int | None = None) -> Iterator[None]:
    """Add to `working_on` what makes a fit the same on any number of cores: one BLAS thread."""
    with working_on(X, n_jobs):
        openmp = _cores() if X.size > OPENMP_FROM_CELLS else 1
        with thread_pools().limit(limits={"blas": 1, "openmp": openmp}):
            yield


@contextmanager
def working_on(X: pd.DataFrame, n_jobs: int | None = None) -> Iterator[None]:
    """Set the number of threads for work on `X`, and reset scikit-learn's global configuration.

    `n_jobs` is the most cores to use, with None for all. An estimator's complaint about an invalid
    parameter is raised again as a `RarefoldError`.
    """
    with parallel_config("threading"):
        cores = _cores() if n_jobs is None else effective_n_jobs(n_jobs)
    is_threaded = X.size > THREADED_FROM_CELLS and len(X) >= THREADED_FROM_ROWS
    token = _CORES.set(cores)
    try:
        with (
            parallel_config("threading", n_jobs=cores if is_threaded else 1),
            config_context(transform_output="default", enable_metadata_routing=False),
            nullcontext() if n_jobs is None else thread_pools().limit(limits=cores),
        ):
            yield
    except TypeError as error:
        # scikit-learn's InvalidParameterError is both, and is not public.
        if not isinstance(error, ValueError):
            raise
        raise RarefoldError(f"{error} Correct it under `options` in params.yaml.") from None
    finally:
        _CORES.reset(token)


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
