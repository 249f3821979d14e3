"""The project's four Prefect deployments, on the schedules in `params.yaml`."""

import os
import signal
from collections.abc import Iterator
from typing import Any

from prefect import get_client, serve
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.responses import DeploymentResponse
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
# As in prefect.yaml, which says why, since a worker may share these deployments.
CONCURRENCY = ConcurrencyLimitConfig(limit=2, collision_strategy="CANCEL_NEW")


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


def _registered(client: SyncPrefectClient, project: Project) -> Iterator[DeploymentResponse]:
    """Yield the project's deployments that the server has.

    `rarefold schedule` and `prefect deploy` give them the same names, so no schedule exists twice.
    """
    for name, flow in FLOWS.items():
        try:
            yield client.read_deployment_by_name(f"{flow.name}/{name}-{_suffix(project)}")
        except ObjectNotFound:
            continue


def from_params() -> dict[str, Any]:
    """Return the values that `prefect.yaml` takes from `params.yaml`, as its build step.

    This also lifts the pause that `rarefold schedule` left, which `prefect deploy` would keep.
    """
    project = Project.find()
    settings = project.params().schedule
    by_flow = {}
    for name, schedule in schedules(project).items():
        # prefect.yaml cannot drop a schedule by template, so "never" is an inactive schedule.
        cron = _as_cron(name, getattr(settings, name)) if schedule else "0 0 * * *"
        by_flow[name] = {"cron": cron, "active": bool(schedule)}
    _release_served(project)
    return {
        "root": str(project.root),
        "suffix": _suffix(project),
        "timezone": settings.timezone,
        **by_flow,
    }


def _release_served(project: Project) -> None:
    """Resume the deployments that `rarefold schedule` paused, but none that the user did."""
    with get_client(sync_client=True) as client:
        for deployment in _registered(client, project):
            # prefect.yaml names a file of the project, and `serve_project` a module of ours.
            if deployment.paused and deployment.entrypoint.startswith(f"{__package__}."):
                # `prefect deploy` sets them again, unless it leaves this deployment out.
                for schedule in deployment.schedules:
                    client.delete_deployment_schedule(deployment.id, schedule.id)
                client.resume_deployment(deployment.id)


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
                schedules=[
                    DeploymentScheduleCreate(schedule=schedule, active=True)
                    for schedule in flow_schedules[name]
                ],
                parameters={"project": str(project.root)},
                description=f"{project.root.name}: {flow.description}",
                concurrency_limit=CONCURRENCY,
                entrypoint_type=EntrypointType.MODULE_PATH,
            )
            for name, flow in FLOWS.items()
        ]
        _clear_abandoned_runs(project)
        os.environ[SCHEDULE] = str(os.getpid())
        print(
            f"Prefect's UI is at {api.removesuffix('/api')}. Ctrl-C stops the schedules.",
            flush=True,
        )
        try:
            serve(*deployments, pause_on_shutdown=False)
        finally:
            _pause_without_worker(project)


def _pause_without_worker(project: Project) -> None:
    """Pause the deployments that nothing else would run. Those of a work pool go on there."""
    with get_client(sync_client=True) as client:
        for deployment in _registered(client, project):
            if deployment.work_pool_name:
                print(f"{deployment.name} goes on in the work pool {deployment.work_pool_name}.")
            else:
                client.pause_deployment(deployment.id)


def _clear_abandoned_runs(project: Project) -> None:
    """Mark the deployments' unfinished runs as crashed, and free their concurrency slots.

    A killed `rarefold schedule` leaves such runs, and their slots would cancel later runs. The
    caller holds the schedule's lock, so none of them is alive, unless it is a worker's.
    """
    with get_client(sync_client=True) as client:
        for deployment in _registered(client, project):
            if deployment.work_pool_name:
                continue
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
