"""Running work on a Dask cluster whose workers have the same code versions as this process."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from joblib import Parallel, delayed, parallel_config

from rarefold._core.environment import code_versions
from rarefold._core.errors import Busy, RarefoldError, listing

# A function that returns the versions of the code that results depend on, wherever it runs.
Fingerprint = Callable[[], dict[str, Any]]
# How long to wait for the scheduler, and for it to have a worker. Longer waits ride out a restart,
# and shorter ones report a wrong address sooner.
CONNECT_SECONDS = 10
PATIENCE_SECONDS = 30
# Looking at futures is local and cheap, but counting the workers is a call to the scheduler.
POLL_SECONDS = 0.005
WORKER_CHECK_SECONDS = 2
SAME_CODE = "Install the same Rarefold, libraries and methods of your own there, and restart it."


class Cluster:
    """A connection to a Dask scheduler that refuses workers with other versions of the code."""

    def __init__(self, client: Any, fingerprint: Fingerprint) -> None:
        self.client = client
        self.fingerprint = fingerprint
        self.ours = fingerprint()
        self.address = client.scheduler.address
        self._last_had_workers = time.monotonic()
        while not self.threads():
            time.sleep(0.2)
        try:
            versions_by_worker = client.run(fingerprint)
        except Exception as error:  # a worker without our code cannot even load the function
            raise RarefoldError(
                f"A Dask worker cannot run this Rarefold ({error}). {SAME_CODE}"
            ) from None
        for worker_versions in versions_by_worker.values():
            _require_same_versions(self.ours, worker_versions)

    def threads(self) -> int:
        """Return the workers' total number of threads.

        Raises `Busy` once there has been no worker for `PATIENCE_SECONDS`.
        """
        if count := sum(self.client.nthreads().values()):
            self._last_had_workers = time.monotonic()
        elif time.monotonic() - self._last_had_workers > PATIENCE_SECONDS:
            raise Busy(
                f"The Dask scheduler at {self.address} has had no worker for {PATIENCE_SECONDS} "
                f"seconds. Start some with `dask worker {self.address}`."
            )
        return count

    def submit(self, work: Callable[..., Any], *inputs: Any) -> Any:
        """Submit ``work(*inputs)`` to the cluster and return its future.

        Each task checks the code versions again, since a worker may join at any time.
        """
        return self.client.submit(
            _run_if_same_code, self.fingerprint, self.ours, work, *inputs, pure=False
        )

    def run(self, jobs: list[Callable[[], Any]]) -> list[Any]:
        """Return the jobs' results, by joblib's Dask backend.

        Rows travel inside each job and are not scattered, so the death of a worker loses nothing.
        """
        from distributed import KilledWorker

        checked = partial(_run_if_same_code, self.fingerprint, self.ours)
        with parallel_config("dask", client=self.client):
            pool = Parallel(-1, batch_size=1, pre_dispatch="all")
        # joblib would wait for ever once the workers are gone, so this thread watches them.
        sender = ThreadPoolExecutor(1)
        results = sender.submit(pool, [delayed(partial(checked, job))() for job in jobs])
        sender.shutdown(wait=False)
        try:
            return self.first_finished([results]).result()
        except KilledWorker:
            raise Busy("A fit killed its Dask workers. Give them more memory.") from None

    def first_finished(self, futures: list[Any]) -> Any:
        """Wait until one of the futures is done, and return it.

        Dask's own `wait` needs a default client, and would wait for ever without workers.
        """
        last_checked = time.monotonic()
        while not (finished := [future for future in futures if future.done()]):
            time.sleep(POLL_SECONDS)
            if time.monotonic() - last_checked > WORKER_CHECK_SECONDS:
                self.threads()
                last_checked = time.monotonic()
        return finished[0]


# The cluster of the enclosing `sending_fits`.
FITS_GO_TO: ContextVar[Cluster | None] = ContextVar("cluster", default=None)


def _run_if_same_code(
    fingerprint: Fingerprint, expected: Any, work: Callable[..., Any], *inputs: Any
) -> Any:
    _require_same_versions(expected, fingerprint())
    return work(*inputs)


def _require_same_versions(expected: dict[str, Any], actual: dict[str, Any]) -> None:
    """Raise if a worker's version of any library differs from the expected one."""
    if different := [name for name in expected if actual.get(name) != expected[name]]:
        versions = [f"{name} {actual.get(name)} instead of {expected[name]}" for name in different]
        raise RarefoldError(f"A Dask worker has other code: {listing(versions)}. {SAME_CODE}")


@contextmanager
def cluster_at(address: str, fingerprint: Fingerprint = code_versions) -> Iterator[Cluster]:
    """Connect to the Dask scheduler at `address`, and yield it as a `Cluster`.

    Raises `Busy` if the scheduler is lost while the block runs.
    """
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ImportError:
        raise RarefoldError("A cluster needs Dask. Install Rarefold's `dask` extra.") from None
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RarefoldError(f"No Dask scheduler answers at {address}: {error}") from None
    with client:
        try:
            yield Cluster(client, fingerprint)
        except Exception as error:
            # A client that has lost its scheduler fails in many ways, by what it was doing.
            is_lost = isinstance(error, CancelledError | CommClosedError)
            if isinstance(error, RarefoldError) or not (is_lost or client.status != "running"):
                raise
            raise Busy(
                f"The Dask scheduler at {address} was lost. Start it, and run the command again."
            ) from None


@contextmanager
def sending_fits(address: str, fingerprint: Fingerprint) -> Iterator[None]:
    """Make `run_fits` send the block's fits to the Dask scheduler at `address`."""
    with cluster_at(address, fingerprint) as cluster:
        token = FITS_GO_TO.set(cluster)
        try:
            yield
        finally:
            FITS_GO_TO.reset(token)
