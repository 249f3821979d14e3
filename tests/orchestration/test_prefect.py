"""Deployments against a real Prefect server on loopback."""

import contextlib
import http.server
import re
import shutil
import signal
import ssl
import sys
import threading
import time
from datetime import date, timedelta
from functools import partial
from types import SimpleNamespace

import httpx
import pandas as pd
import psutil
import pytest
from prefect.settings import PREFECT_API_SSL_CERT_FILE, Settings, temporary_settings
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from helpers import descendant, eventually, is_gone, patients, predict, shell, start
from manual import from_manual
from rarefold._core.errors import Busy, CheckFailed, RarefoldError, StageFailed
from rarefold._core.files import digest
from rarefold.orchestration import inboxes
from rarefold.orchestration.server import failure_at, free_port, local_server
from rarefold.orchestration.tasks import is_transient
from rarefold.parameters.params import Params
from rarefold.project.data import inbox
from rarefold.project.data.inbox import settled_files
from rarefold.project.layout import STAGES
from rarefold.project.run.running import run_folder
from rarefold.project.versions.publishing import History
from rarefold.serving.journal.store import Journal

PROMPT = {
    "PREFECT_CLI_PROMPT": "false",
    "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    "PREFECT_WORKER_QUERY_SECONDS": "1",
    "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
}


def asked(method, address, body=None):
    """While its database is busy the server answers 503, and its own clients ask again."""

    def answer():
        reply = httpx.request(method, address, json=body, timeout=60)
        return reply.status_code != 503 and reply

    return eventually(answer, 60, 0.5).raise_for_status().json()


def listed(api, what, **filters):
    return asked("POST", f"{api}/{what}/filter", filters)


def stop(process):
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(signal.SIGINT)
    try:
        process.wait(60)
        eventually(lambda: all(map(is_gone, children)), 30)
    finally:
        process.kill()


def paused_after_schedule(project, api, variables):
    """Run `rarefold schedule` until it serves, press Ctrl-C, and say what is paused."""
    variables = {**variables, "PYTHONUNBUFFERED": "1"}
    with start(project.root, *from_manual("rarefold schedule"), variables=variables) as served:
        try:
            assert any("are being served" in line for line in served.stdout)
            assert not any(one["paused"] for one in listed(api, "deployments"))
        finally:
            stop(served)
        assert "Traceback" not in served.stdout.read()
    return [one["paused"] for one in listed(api, "deployments")]


def logs_of(api, run):
    """The lines that each stage's task has logged in a flow run, and under None the flow's own."""
    tasks = listed(api, "task_runs", flow_runs={"id": {"any_": [run]}})
    stages = {one["id"]: one["name"].rpartition("-")[0] for one in tasks}
    said = dict.fromkeys([None, *STAGES], "")
    for line in listed(api, "logs", logs={"flow_run_id": {"any_": [run]}}):
        said[stages.get(line["task_run_id"])] += line["message"] + "\n"
    return said


def check_that_it_answers_its_own_pages_and_no_other_sites(api):
    port = httpx.URL(api).port

    def status(**headers):
        return httpx.post(f"{api}/variables/count", headers=headers, timeout=60).status_code

    assert status() == status(origin=f"http://localhost:{port}") == 200
    for origin in ("https://example.invalid", "null", f"http://127.0.0.1:{port + 1}"):
        assert status(origin=origin) == 403
    assert status(host=f"example.invalid:{port}") == 403
    events = f"{api.replace('http', 'ws')}/events/out"
    with connect(events, proxy=None):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(events, origin="https://example.invalid", proxy=None).close()
    assert not asked("GET", f"{api}/admin/settings")["server"]["analytics_enabled"]


def test_a_schedule_fires_publishes_rejects_scores_and_resumes_after_a_kill(trained, tmp_path):
    trained.edit_params(
        {
            "schedule.pipeline": None,
            "schedule.update": 15,
            "schedule.score": 8,
            "schedule.settle_seconds": 0,
            "evaluate.baselines": False,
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

    def schedule():
        with (tmp_path / "log").open("a") as log:
            command = ("rarefold", "schedule", "--port", port)
            return start(trained.root, *command, variables=variables, stdout=log)

    served = schedule()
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
        (doubtful,) = trained.root.glob("outbox/grams*")
        assert (doubtful.name, len(pd.read_csv(doubtful))) == ("grams.csv.doubtful.csv", 50)
        failed = eventually(
            lambda: listed(api, "flow_runs", flow_runs={"state": {"type": {"any_": ["FAILED"]}}}),
            pause=0.5,
        )
        assert failed[0]["auto_scheduled"]
        decisions = " ".join(
            one["data"] for one in listed(api, "artifacts") if one["key"] == "update-decision"
        )
        assert "published" in decisions
        assert "jump in missing values" in decisions
        tries = eventually(
            lambda: [
                one["run_count"]
                for one in listed(api, "task_runs")
                if "bad" in one["name"] and one["state_type"] == "FAILED"
            ],
            pause=0.5,
        )
        assert tries == [1]
        assert set(pd.read_csv(trained.root / wanted[2])["version"]) <= {1, 2}

        # Killed while a run waits for the project, and so holds one of its deployment's slots.
        with trained.lock(60, "score"):
            (score,) = (one["id"] for one in listed(api, "deployments") if "score" in one["name"])
            running = {"deployment_id": {"any_": [score]}, "state": {"type": {"any_": ["RUNNING"]}}}
            eventually(lambda: listed(api, "flow_runs", flow_runs=running), pause=0.5)
            children = psutil.Process(served.pid).children(recursive=True)
            served.kill()
            served.wait()
        batches["score/new.csv"].to_csv(trained.root / "inbox/score/later.csv", index=False)
        trained.edit_params({"schedule.update": None})  # each idle run would start a process
        served = schedule()
        eventually((trained.root / "outbox/later.csv.predictions.csv").exists)
        assert listed(api, "flow_runs", flow_runs={"state": {"type": {"any_": ["CRASHED"]}}})
        eventually(lambda: all(map(is_gone, children)), 60)

        everything = [psutil.Process(served.pid), *psutil.Process(served.pid).children(True)]
        for process in everything:
            with contextlib.suppress(psutil.Error):
                process.terminate()
        eventually(lambda: all(map(is_gone, everything)), 30)
    finally:
        served.kill()


def test_a_worker_runs_the_deployment_with_overrides_retries_and_cancels(trained, tmp_path):
    cron = f"{date.today() + timedelta(days=10):0 3 %d %m *}"  # Prefect plans only 100 days ahead
    trained.edit_params(
        {
            "schedule.pipeline": cron,
            "schedule.update": None,
            "schedule.score": None,
            "schedule.monitor": None,
            "schedule.retry_seconds": 0,
            "compare": {"samplers": ["smote"], "folds": 2, "repeats": 1},
            "evaluate.baselines": False,
        }
    )
    shutil.rmtree(trained.root / ".git")
    params, model = (trained.root / "params.yaml").read_text(), trained.model.read_bytes()
    with local_server(tmp_path / "server", free_port()) as api, (tmp_path / "log").open("w") as log:
        variables = {**PROMPT, "PREFECT_API_URL": api, "PREFECT_HOME": str(tmp_path / "home")}
        worker = start(
            trained.root,
            *from_manual("prefect worker"),
            variables=variables,
            stdout=log,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        try:
            check_that_it_answers_its_own_pages_and_no_other_sites(api)
            assert paused_after_schedule(trained, api, variables) == [True] * 4
            eventually(lambda: listed(api, "work_pools"), pause=0.5)
            shell(trained.root, *from_manual("prefect deploy"), variables=variables)
            assert [one["paused"] for one in listed(api, "deployments")] == [False] * 4
            eventually(lambda: listed(api, "flow_runs"), pause=0.5)
            named = {tuple(one["name"].split("-")): one for one in listed(api, "deployments")}
            assert {suffix for _, suffix in named} == {digest(str(trained.root))[:6]}
            deployments = {name: one for (name, _), one in named.items()}
            assert {
                name: [one["schedule"]["cron"] for one in found["schedules"] if one["active"]]
                for name, found in deployments.items()
            } == {"pipeline": [cron], "update": [], "score": [], "monitor": []}
            assert (
                deployments["update"]["concurrency_options"]["collision_strategy"] == "CANCEL_NEW"
            )

            def launch(trees):
                overrides = {
                    "train.classifier": "extra_trees",
                    "train.options.extra_trees.n_estimators": trees,
                }
                body = {"parameters": {"overrides": overrides}}
                deployment = f"{api}/deployments/{deployments['pipeline']['id']}"
                return asked("POST", f"{deployment}/create_flow_run", body)["id"]

            def outcome(run):
                state = asked("GET", f"{api}/flow_runs/{run}")["state_type"]
                return state if state in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED") else None

            run = launch(10)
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
            stages = {one["id"]: one["name"].rpartition("-")[0] for one in tasks}
            edges = {
                stages[one["id"]]: {
                    stages[it["id"]] for it in one["task_inputs"].get("wait_for", [])
                }
                for one in tasks
            }
            assert (edges["validate"], edges["split"]) == (set(), {"validate"})
            assert edges["train"] >= {"split", "oversample"}
            said = eventually(
                lambda: "The report is" in (found := logs_of(api, run))[None] and found, pause=0.5
            )
            assert [stage for stage in said if "Split (" in said[stage]] == ["split"]
            assert "Running stage 'train'" in said["train"]
            assert "Skipped" not in "".join(said.values())

            # In the other order, the worker keeps its schedules, once, and can still run them.
            assert paused_after_schedule(trained, api, variables) == [False] * 4
            assert sum(len(one["schedules"]) for one in listed(api, "deployments")) == 1
            assert (
                "roc_auc"
                in {one["key"]: one["data"] for one in listed(api, "artifacts")}["metrics"]
            )

            run = launch(50_000)
            stage = eventually(lambda: descendant(worker, "stage", "train"))
            eventually(lambda: "Running stage" in logs_of(api, run)["train"], pause=0.5)
            assert "Skipped split, which is up to date" in logs_of(api, run)["split"]
            tasks = listed(api, "task_runs", flow_runs={"id": {"any_": [run]}})
            assert "Skipped" in {one["state_name"] for one in tasks}
            cancelling = {"state": {"type": "CANCELLING"}, "force": True}
            asked("POST", f"{api}/flow_runs/{run}/set_state", cancelling)
            assert eventually(lambda: outcome(run), pause=0.5) == "CANCELLED"
            eventually(lambda: is_gone(stage) and not descendant(worker, "dvc"), 30)
        finally:
            stop(worker)
        shell(trained.root, sys.executable, "flows/experiments.py", variables=variables)
        shown = {one["key"]: one["data"] for one in listed(api, "artifacts")}
        assert "baseline" in shown["comparison"]

        drifted = patients(1000, 5).eval("marker = marker + 1").rename_axis("case_id").reset_index()
        predict(trained, drifted, "--id", "case_id")
        labels = drifted.assign(rare=drifted["label"] == "ill", settled=True, inferred=False)
        with contextlib.closing(Journal(trained.journal)) as journal:
            file = journal.add_file("labels.csv", "labels")
            journal.add_labels(labels.set_axis(labels.index + 1), file)
        shell(trained.root, sys.executable, "flows/monitor.py", variables=variables, ok=False)
        [artifact] = [one for one in listed(api, "artifacts") if one["key"] == "monitor"]
        assert "False alarms were" in artifact["data"]
        assert asked("GET", f"{api}/flow_runs/{artifact['flow_run_id']}")["state_type"] == "FAILED"
    assert ((trained.root / "params.yaml").read_text(), trained.model.read_bytes()) == (
        params,
        model,
    )


def test_prefects_own_commands_have_no_telemetry_in_a_project(trained, tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_SERVER_ANALYTICS_ENABLED")
    monkeypatch.delenv("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY")
    for folder, is_on in ((tmp_path, True), (trained.root, False)):
        monkeypatch.chdir(folder)
        settings = Settings()
        assert settings.server.analytics_enabled == is_on
        assert settings.cloud.enable_orchestration_telemetry == is_on


def test_a_run_with_overrides_finds_every_data_file(trained, tmp_path):
    for path in (trained.root / "log.csv", tmp_path / "outside.csv"):
        path.write_text(path.name)
    keys = {"data.entity": "site", "data.time": "visits", "data.horizon": 3}
    for name in ("log.csv", "../outside.csv"):
        copy = run_folder(trained, {**keys, "data.events": name})
        data = copy.params().data
        assert (copy.root / data.path).is_file()
        assert (copy.root / data.events).read_text() in name


def test_only_passing_faults_are_retried():
    assert [
        is_transient(kind("")) for kind in (OSError, StageFailed, Busy, CheckFailed, RarefoldError)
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


def test_a_writer_is_not_missed_where_the_system_gives_no_mode(tmp_path, monkeypatch):
    (path := tmp_path / "open.csv").write_text("a,b\n")
    as_on_macos = SimpleNamespace(info={"open_files": [SimpleNamespace(path=str(path), fd=3)]})
    monkeypatch.setattr(psutil, "process_iter", lambda _: [as_on_macos])
    assert settled_files(tmp_path, 0) == []
    with pytest.raises(inbox.StillChanging):
        list(inbox.unchanged(path, (path.write_text("a,b\n1,2\n") for _ in range(1))))


def test_no_file_blocks_those_behind_it(tmp_path):
    errors = {
        "a odd": KeyError("unforeseen"),
        "b disk": OSError("full"),
        "c fine": None,
        "d huge": None,
    }
    for name in errors:
        (tmp_path / name).touch()
    (tmp_path / f".tried-{digest('d huge')}").write_bytes(b"x" * inbox.MAX_KILLED_RUNS)

    def take(path):
        if errors[path.name]:
            raise errors[path.name]

    with pytest.raises(OSError, match="full"):
        inboxes._process_inbox(
            tmp_path, Params().changed({"schedule.settle_seconds": 0}), take, lambda *_: True
        )
    places = {path.name: path.parent.name for path in tmp_path.rglob("*") if path.name in errors}
    assert places == {
        "a odd": "rejected",
        "b disk": tmp_path.name,
        "c fine": "done",
        "d huge": "rejected",
    }
    assert "unforeseen" in (tmp_path / "rejected/a odd.reason.txt").read_text()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_server_with_a_private_certificate_is_found(tmp_path):
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    shell(
        tmp_path,
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        "key",
        "-out",
        "cert",
        *subject,
    )
    (tmp_path / "api").mkdir()
    (tmp_path / "api/health").write_text("true")
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(
        tmp_path / "cert", tmp_path / "key"
    )
    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert "CERTIFICATE" in str(
            failure_at(api := f"https://127.0.0.1:{server.server_port}/api")
        )
        with temporary_settings({PREFECT_API_SSL_CERT_FILE: str(tmp_path / "cert")}):
            assert failure_at(api) is None
        server.shutdown()
