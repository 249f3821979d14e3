"""The project's three deployments, on the schedules in `params.yaml`."""

import os
import signal
from typing import Any

from prefect import get_client, serve
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.deployments.runner import EntrypointType
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest
from rarefold.orchestration.inboxes import score, update
from rarefold.orchestration.pipeline import pipeline
from rarefold.orchestration.server import connected
from rarefold.orchestration.tasks import SCHEDULE
from rarefold.project.layout import Project

FLOWS = {"pipeline": pipeline, "update": update, "score": score}


def schedules(project: Project) -> dict[str, list[Any]]:
    wanted, found = project.params().schedule, {}
    for name in FLOWS:
        when = getattr(wanted, name)
        try:
            if isinstance(when, str):
                found[name] = [CronSchedule(cron=when, timezone=wanted.timezone)]
            else:
                found[name] = (
                    [IntervalSchedule(interval=when, timezone=wanted.timezone)] if when else []
                )
        except ValueError as error:
            raise RarefoldError(
                f"schedule.{name} cannot be {when!r} in the timezone {wanted.timezone!r}. Use a "
                "cron "
                f"line such as '0 2 * * *', seconds or null, and a timezone such as Europe/Paris."
            ) from error
    return found


def _suffix(project: Project) -> str:
    """Projects that share a server must not replace each other's deployments."""
    return digest(str(project.root))[:6]


def from_params() -> dict[str, Any]:
    """The build step of `prefect.yaml`."""
    project = Project.find()
    wanted, found = project.params().schedule, {}
    for name, schedule in schedules(project).items():
        # The file's list cannot be a template, so "never" is a schedule that is paused.
        cron = _as_cron(name, getattr(wanted, name)) if schedule else "0 0 * * *"
        found[name] = {"cron": cron, "active": bool(schedule)}
    return {
        "root": str(project.root),
        "suffix": _suffix(project),
        "timezone": wanted.timezone,
        **found,
    }


def _as_cron(name: str, when: str | float) -> str:
    if isinstance(when, str):
        return when
    for unit, parts, line in ((60, 60, "*/{} * * * *"), (3_600, 24, "0 */{} * * *")):
        if when % unit == 0 and parts % (when // unit) == 0:
            return line.format(int(when // unit))
    raise RarefoldError(
        f"schedule.{name} is {when:g} seconds, which `prefect deploy` cannot say as a cron line. "
        "Use minutes that divide an hour or hours that divide a day, or use `rarefold schedule`."
    )


def serve_project(project: Project, port: int) -> None:
    """Serve the deployments until interrupted."""
    wanted, settings = schedules(project), project.params().schedule
    for folder in (settings.update_inbox, settings.score_inbox):
        (project.root / folder).mkdir(parents=True, exist_ok=True)
    # A shell starts a background job with SIGINT ignored, and Prefect would then never stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with project.lock(name="schedule"), connected(project, port) as api:
        deployments = [
            flow.to_deployment(
                f"{name}-{_suffix(project)}",
                schedules=wanted[name],
                parameters={"project": str(project.root)},
                description=f"{project.root.name}: {flow.description}",
                concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy="CANCEL_NEW"),
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for name, flow in FLOWS.items()
        ]
        for deployment in deployments:
            _free_after_crash(f"{deployment.flow_name}/{deployment.name}")
        os.environ[SCHEDULE] = str(os.getpid())
        print(
            f"Prefect's UI is at {api.removesuffix('/api')}. Ctrl-C stops the schedules.",
            flush=True,
        )
        serve(*deployments)


def _free_after_crash(name: str) -> None:
    """End the runs that a killed schedule left, whose slot would cancel every later run.

    The caller holds the schedule's lock, so none of them is alive.
    """
    with get_client(sync_client=True) as client:
        try:
            deployment = client.read_deployment_by_name(name)
        except ObjectNotFound:
            return
        unfinished = FlowRunFilter(
            deployment_id={"any_": [deployment.id]},
            state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}},
        )
        for run in client.read_flow_runs(flow_run_filter=unfinished):
            client.set_flow_run_state(
                run.id, Crashed(message="Its schedule was killed."), force=True
            )
        if limit := deployment.global_concurrency_limit:
            client.update_global_concurrency_limit(
                limit.name, GlobalConcurrencyLimitUpdate(active_slots=0)
            )
