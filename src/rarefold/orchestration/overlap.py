"""Keeping a deployment's runs from overlapping, in a way that a reboot cannot jam.

Prefect counts a deployment's occupied slots in its database, but by default keeps the leases that
free them in memory. After a reboot in mid-run the slot would stay taken, and every later run would
be cancelled. So the slots are made to expire, and a file lock decides which run goes on.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import wraps
from typing import Any

from httpx import HTTPError
from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.exceptions import PrefectException
from prefect.runtime import deployment
from prefect.states import Cancelled

from rarefold._core.errors import Busy
from rarefold.project.layout import Project

# Long enough to stop a burst of late runs from each starting a process, and shorter than a reboot.
SLOT_SECONDS = 30


def one_run_at_a_time(work: Callable[..., Any]) -> Callable[..., Any]:
    """Decorate a flow's function, so that a deployment's run is cancelled if another is going.

    Its first parameter is the project's folder. A run outside any deployment is not affected.
    """

    @wraps(work)
    def guarded(project: str = ".", *arguments: Any, **options: Any) -> Any:
        with ExitStack() as stack:
            if deployment.id:
                _let_slots_expire(deployment.id)
                try:
                    stack.enter_context(
                        Project.find(project).lock(name=f"deployment-{deployment.id}")
                    )
                except Busy:
                    return Cancelled(message="An earlier run of this deployment is still going.")
            return work(project, *arguments, **options)

    return guarded


def _let_slots_expire(deployment_id: str) -> None:
    """Give the deployment's concurrency limit a decay, for which `prefect.yaml` has no key."""
    # The run can go on without it, as where its key may not edit limits.
    with suppress(HTTPError, PrefectException), get_client(sync_client=True) as client:
        limit = client.read_deployment(deployment_id).global_concurrency_limit
        if limit and not limit.slot_decay_per_second:
            decay = GlobalConcurrencyLimitUpdate(slot_decay_per_second=1 / SLOT_SECONDS)
            client.update_global_concurrency_limit(limit.name, decay)
