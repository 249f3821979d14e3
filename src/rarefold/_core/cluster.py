"""Work on a Dask cluster, done only by workers whose code is the same as ours."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from rarefold._core.environment import code_versions
from rarefold._core.errors import Busy, RarefoldError, listing

# Gives, on any machine, the version of each piece of code that results depend on.
Fingerprint = Callable[[], dict[str, Any]]
CONNECT_SECONDS, PATIENCE_SECONDS = 10, 30
SAME_CODE = "Install the same Rarefold, libraries and methods of your own there, and restart it."


class Cluster:
    def __init__(self, client: Any, fingerprint: Fingerprint) -> None:
        self.client, self.fingerprint, self.ours = client, fingerprint, fingerprint()
        self.address, self._staffed = client.scheduler.address, time.monotonic()
        while not self.threads():
            time.sleep(0.2)
        try:
            found = client.run(fingerprint)
        except Exception as error:  # a worker without our code cannot even load the function
            raise RarefoldError(
                f"A Dask worker cannot run this Rarefold ({error}). {SAME_CODE}"
            ) from None
        for theirs in found.values():
            _require_same(self.ours, theirs)

    def threads(self) -> int:
        """Of all the workers. Raises once there has been none for a while."""
        if count := sum(self.client.nthreads().values()):
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > PATIENCE_SECONDS:
            raise Busy(
                f"The Dask scheduler at {self.address} has had no worker for {PATIENCE_SECONDS} "
                f"seconds. Start some with `dask worker {self.address}`."
            )
        return count

    def submit(self, work: Callable[..., Any], *inputs: Any) -> Any:
        """Each task checks the code again, since a worker may join at any time."""
        return self.client.submit(_checked, self.fingerprint, self.ours, work, *inputs, pure=False)

    def first_finished(self, futures: list[Any]) -> Any:
        """Dask's own `wait` needs a default client, and would wait for ever without workers."""
        counted = time.monotonic()
        while not (finished := [future for future in futures if future.done()]):
            time.sleep(0.005)
            if time.monotonic() - counted > 2:
                self.threads()
                counted = time.monotonic()
        return finished[0]


def _checked(fingerprint: Fingerprint, ours: Any, work: Callable[..., Any], *inputs: Any) -> Any:
    _require_same(ours, fingerprint())
    return work(*inputs)


def _require_same(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    if others := [name for name in ours if theirs.get(name) != ours[name]]:
        versions = [f"{name} {theirs.get(name)} for {ours[name]}" for name in others]
        raise RarefoldError(f"A Dask worker has other code: {listing(versions)}. {SAME_CODE}")


@contextmanager
def cluster_at(address: str, fingerprint: Fingerprint = code_versions) -> Iterator[Cluster]:
    try:
        from distributed import Client
        from distributed.comm import CommClosedError
    except ImportError:
        raise RarefoldError("--scheduler needs Dask. Install Rarefold's `dask` extra.") from None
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
