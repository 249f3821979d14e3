"""What all the flows use: tasks that retry transient faults, and Markdown artifacts."""

import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import wraps
from typing import Any

from httpx import HTTPError
from prefect import Task, get_client
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.exceptions import PrefectException
from prefect.runtime import deployment
from prefect.states import Cancelled

from rarefold._core.errors import Busy, StageFailed
from rarefold._core.lifetime import exit_with
from rarefold.parameters.params import Params
from rarefold.project.layout import Project

# A scheduled run waits this long for another run to release the project's lock.
WAIT_SECONDS = 3_600
# The variable that gives the id of the `rarefold schedule` process to the runs that it starts.
SCHEDULE = "RAREFOLD_SCHEDULE"

# A run that outlived a killed `rarefold schedule` would keep the project locked. This is done on
# import, before the run reports to the server, so that a run that is still starting also ends.
if SCHEDULE in os.environ:
    exit_with([int(os.environ[SCHEDULE])])


def is_transient(error: Any) -> bool:
    """Return whether an error may be transient, and so is worth a retry.

    A held lock, a killed stage or an operating-system error may be. A failed check or a bad file is
    not.
    """
    return isinstance(error, Busy | StageFailed | OSError)


def as_task(work: Callable[..., Any], name: str, params: Params) -> Any:
    """Return `work` as an uncached Prefect task that retries transient faults.

    The `schedule` parameters set the number of retries and the wait between them.
    """
    return Task(
        work,
        name=re.sub(r"[/%&><]", "_", name),
        cache_policy=NO_CACHE,
        retries=params.schedule.retries,
        retry_delay_seconds=params.schedule.retry_seconds,
        retry_condition_fn=lambda task, run, state: is_transient(state.data),
    )


def as_text(value: Any) -> str:
    r"""Return the value as one line of Markdown, escaped so that it shows literally.

    >>> print(as_text("![a|b](x)"))
    \!\[a\|b\]\(x\)
    """
    text = f"{value:.4g}" if isinstance(value, float) else " ".join(str(value).split())
    return re.sub(r"([\\`*\[\]()<>!|~&#@:]|\b_|_\b)", r"\\\1", text)


def show(key: str, rows: Iterable[dict[str, Any]], said: Iterable[str] = ()) -> None:
    """Publish a Prefect artifact named `key`, with the sentences `said` and a table of `rows`."""
    lines = [as_text(sentence) + "\n" for sentence in said]
    rows = list(rows)
    if rows:
        header = [as_text(name) for name in rows[0]]
        body = [[as_text(value) for value in row.values()] for row in rows]
        for cells in (header, ["---"] * len(header), *body):
            lines.append("| " + " | ".join(cells) + " |")
    create_markdown_artifact("\n".join(lines), key=key)


def show_checks(checks: Iterable[dict[str, Any]], key: str = "checks") -> None:
    """Publish the results of data checks as a table, in a Prefect artifact named `key`."""
    columns = ("table", "check", "passed", "detail")
    show(key, ({name: check[name] for name in columns if name in check} for check in checks))


# Keeping a deployment's runs from overlapping, in a way that a reboot cannot jam.
# Prefect counts a deployment's occupied slots in its database, but by default keeps the leases that
# free them in memory. After a reboot in mid-run the slot would stay taken, and every later run
# would be cancelled. So the slots are made to expire, and a file lock decides which run goes on.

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
