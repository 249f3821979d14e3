"""Deployments against a real Prefect server on loopback."""

import re
import signal
import sys
import threading
import time

import httpx
import psutil
import pytest

from helpers import descendant, eventually, is_gone, patients, shell, start
from rarefold.errors import Busy, CheckFailed, RarefoldError, StageFailed
from rarefold.orchestration.server import free_port, local_server
from rarefold.orchestration.tasks import is_passing
from rarefold.project.inbox import settled_files
from rarefold.project.layout import STAGES
from rarefold.versions.publishing import History

pytestmark = pytest.mark.xdist_group("prefect")
PROMPT = {
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
}


def listed(api, what, **filters):
    return httpx.post(f"{api}/{what}/filter", json=filters, timeout=60).json()


def stop(process):
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    try:
        process.wait(60)
        eventually(lambda: all(map(is_gone, children)), 30)
    finally:
        process.kill()


def test_a_schedule_fires_publishes_rejects_and_scores(trained, tmp_path):
    trained.edit_params(
        {
            "schedule.pipeline": None,
            "schedule.update": 8,
            "schedule.score": 8,
            "schedule.settle_seconds": 0,
            "update.tolerance": 0.2,
            "update.max_forgetting": 0.2,
        }
    )
    batches = {
        "update/good.csv": patients(200, 1),
        "update/bad.csv": patients(200, 2).assign(marker=None),
        "score/new.csv": patients(20, 3),
        "score/grams.csv": patients(50, 4).eval("weight = weight * 1000"),
    }
    for name, table in batches.items():
        (trained.root / "inbox" / name).parent.mkdir(parents=True, exist_ok=True)
        table.to_csv(trained.root / "inbox" / name, index=False)
    variables, port = {**PROMPT, "PREFECT_HOME": str(tmp_path / "home")}, free_port()
    with (tmp_path / "log").open("w") as log:
        served = start(
            trained.root, "rarefold", "schedule", "--port", port, variables=variables, stdout=log
        )
    try:
        wanted = [
            "inbox/update/done/good.csv",
            "inbox/update/rejected/bad.csv",
            "outbox/new.csv.predictions.csv",
            "inbox/score/rejected/grams.csv",
        ]
        eventually(
            lambda: (
                served.poll() is not None or all((trained.root / name).exists() for name in wanted)
            )
        )
        assert served.poll() is None, (tmp_path / "log").read_text()
        api = f"http://127.0.0.1:{port}/api"
        assert History(trained).current == 2
        assert not list(trained.root.glob("outbox/grams*"))
        failed = eventually(
            lambda: listed(api, "flow_runs", flow_runs={"state": {"type": {"any_": ["FAILED"]}}}),
            pause=0.5,
        )
        assert failed[0]["auto_scheduled"]
        decisions = " ".join(
            one["data"] for one in listed(api, "artifacts") if one["key"] == "update-decision"
        )
        assert "published" in decisions
        assert "jump in gaps" in decisions
        tries = eventually(
            lambda: [
                one["run_count"]
                for one in listed(api, "task_runs")
                if "bad" in one["name"] and one["state_type"] == "FAILED"
            ],
            pause=0.5,
        )
        assert tries == [1]
    finally:
        stop(served)


def test_a_worker_runs_the_deployment_with_overrides_retries_and_cancels(trained, tmp_path):
    trained.edit_params(
        {
            "schedule.pipeline": "0 3 1 1 *",
            "schedule.update": None,
            "schedule.score": None,
            "schedule.retry_seconds": 0,
            "evaluate.baselines": False,
        }
    )
    params, model = (trained.root / "params.yaml").read_text(), trained.model.read_bytes()
    with local_server(tmp_path / "server", free_port()) as api, (tmp_path / "log").open("w") as log:
        variables = {**PROMPT, "PREFECT_API_URL": api, "PREFECT_HOME": str(tmp_path / "home")}
        worker = start(
            trained.root,
            "prefect",
            "worker",
            "start",
            "--pool",
            "rarefold",
            "--type",
            "process",
            variables=variables,
            stdout=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            eventually(lambda: listed(api, "work_pools"), pause=0.5)
            shell(trained.root, "prefect", "--no-prompt", "deploy", "--all", variables=variables)
            deployments = {one["name"]: one for one in listed(api, "deployments")}
            assert {
                name: [one["schedule"]["cron"] for one in found["schedules"] if one["active"]]
                for name, found in deployments.items()
            } == {"pipeline": ["0 3 1 1 *"], "update": [], "score": []}
            assert (
                deployments["update"]["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
            )

            def launch(**overrides):
                body = {"parameters": {"overrides": overrides}}
                return httpx.post(
                    f"{api}/deployments/{deployments['pipeline']['id']}/create_flow_run", json=body
                ).json()["id"]

            def outcome(run):
                state = httpx.get(f"{api}/flow_runs/{run}").json()["state_type"]
                return state if state in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

            run = launch(**{"train.classifier": "knn"})
            eventually(lambda: descendant(worker, "stage", "validate")).kill()
            assert eventually(lambda: outcome(run), 300, 0.5) == "COMPLETED", (
                tmp_path / "log"
            ).read_text()
            tasks = eventually(
                lambda: len(found := listed(api, "task_runs")) == 7 and found, pause=0.5
            )
            assert {re.sub(r"-\w+$", "", one["name"]): one["run_count"] for one in tasks} == {
                **dict.fromkeys(STAGES, 1),
                "validate": 2,
            }
            assert (
                "roc_auc"
                in {one["key"]: one["data"] for one in listed(api, "artifacts")}["metrics"]
            )

            run = launch(
                **{
                    "train.classifier": "extra_trees",
                    "train.options.extra_trees.n_estimators": 50_000,
                }
            )
            stage = eventually(lambda: descendant(worker, "stage"))
            httpx.post(
                f"{api}/flow_runs/{run}/set_state",
                json={"state": {"type": "CANCELLING"}, "force": True},
            )
            assert eventually(lambda: outcome(run), pause=0.5) == "CANCELLED"
            eventually(lambda: is_gone(stage) and not descendant(worker, "dvc"), 30)
        finally:
            stop(worker)
        shell(trained.root, sys.executable, "flows/experiments.py", variables=variables)
        assert (
            "baseline"
            in {one["key"]: one["data"] for one in listed(api, "artifacts")}["comparison"]
        )
    assert ((trained.root / "params.yaml").read_text(), trained.model.read_bytes()) == (
        params,
        model,
    )


def test_only_passing_faults_are_retried():
    assert [
        is_passing(kind("")) for kind in (OSError, StageFailed, Busy, CheckFailed, RarefoldError)
    ] == [True] * 3 + [False] * 2


def test_a_file_still_being_copied_is_left(tmp_path):
    for name in ("ready.csv", "growing.csv", "next.csv.part", ".hidden"):
        (tmp_path / name).write_text("a,b\n")
    with (tmp_path / "stalled.csv").open("w"):
        writer = threading.Thread(
            target=lambda: time.sleep(0.5) or (tmp_path / "growing.csv").write_text("a,b\n1,2\n")
        )
        writer.start()
        assert [path.name for path in settled_files(tmp_path, 2)] == ["ready.csv"]
        writer.join()
    assert len(settled_files(tmp_path, 0)) == 3
