"""The project's four Prefect deployments, on the schedules in `params.yaml`."""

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
from rarefold.orchestration.monitoring import monitor
from rarefold.orchestration.pipeline import pipeline
from rarefold.orchestration.server import connected
from rarefold.orchestration.tasks import SCHEDULE
from rarefold.project.layout import Project

FLOWS = {"pipeline": pipeline, "update": update, "score": score, "monitor": monitor}


def schedules(project: Project) -> dict[str, list[Any]]:
    """Return each flow's Prefect schedules: one cron or interval schedule, or none for null."""
    settings = project.params().schedule
    by_flow: dict[str, list[Any]] = {}
    for name in FLOWS:
        when = getattr(settings, name)
        try:
            if isinstance(when, str):
                by_flow[name] = [CronSchedule(cron=when, timezone=settings.timezone)]
            elif when:
                by_flow[name] = [IntervalSchedule(interval=when, timezone=settings.timezone)]
            else:
                by_flow[name] = []
        except ValueError as error:
            raise RarefoldError(
                f"schedule.{name} cannot be {when!r} in the timezone {settings.timezone!r}. Use a "
                "cron line such as '0 2 * * *', seconds or null, and a timezone such as "
                "Europe/Paris."
            ) from error
    return by_flow


def _suffix(project: Project) -> str:
    """Return a short hash of the project's path, to tell its deployments from other projects'."""
    return digest(str(project.root))[:6]


def from_params() -> dict[str, Any]:
    """Return the values that `prefect.yaml` takes from `params.yaml`, as its build step."""
    project = Project.find()
    settings = project.params().schedule
    by_flow = {}
    for name, schedule in schedules(project).items():
        # prefect.yaml cannot drop a schedule by template, so "never" is an inactive schedule.
        cron = _as_cron(name, getattr(settings, name)) if schedule else "0 0 * * *"
        by_flow[name] = {"cron": cron, "active": bool(schedule)}
    return {
        "root": str(project.root),
        "suffix": _suffix(project),
        "timezone": settings.timezone,
        **by_flow,
    }


def _as_cron(name: str, when: str | float) -> str:
    """Return a schedule as a cron line. An interval in seconds must divide an hour or a day."""
    if isinstance(when, str):
        return when
    minutes = (60, 60, "*/{} * * * *")
    hours = (3_600, 24, "0 */{} * * *")
    for unit_seconds, units_per_cycle, template in (minutes, hours):
        if when % unit_seconds == 0 and units_per_cycle % (when // unit_seconds) == 0:
            return template.format(int(when // unit_seconds))
    raise RarefoldError(
        f"schedule.{name} is {when:g} seconds, which `prefect deploy` cannot say as a cron line. "
        "Use minutes that divide an hour or hours that divide a day, or use `rarefold schedule`."
    )


def serve_project(project: Project, port: int) -> None:
    """Run the project's flows on their schedules until the process is interrupted.

    Unless PREFECT_API_URL is set, a local Prefect server is started, on `port` if that is free.
    """
    flow_schedules = schedules(project)
    settings = project.params().schedule
    for folder in (settings.update_inbox, settings.score_inbox):
        (project.root / folder).mkdir(parents=True, exist_ok=True)
    # A shell starts a background job with SIGINT ignored, and Prefect would then never stop.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with project.lock(name="schedule"), connected(project, port) as api:
        deployments = [
            flow.to_deployment(
                f"{name}-{_suffix(project)}",
                schedules=flow_schedules[name],
                parameters={"project": str(project.root)},
                description=f"{project.root.name}: {flow.description}",
                concurrency_limit=ConcurrencyLimitConfig(limit=1, collision_strategy="CANCEL_NEW"),
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for name, flow in FLOWS.items()
        ]
        for deployment in deployments:
            _clear_abandoned_runs(f"{deployment.flow_name}/{deployment.name}")
        os.environ[SCHEDULE] = str(os.getpid())
        print(
            f"Prefect's UI is at {api.removesuffix('/api')}. Ctrl-C stops the schedules.",
            flush=True,
        )
        serve(*deployments)


def _clear_abandoned_runs(name: str) -> None:
    """Mark a deployment's unfinished runs as crashed, and free its concurrency slot.

    A killed `rarefold schedule` leaves such runs, and their slot would cancel every later run. The
    caller holds the schedule's lock, so none of them is alive.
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
