"""After each fault: a clear message, a non-zero exit, a model that loads, a next run that works."""

import json
import os
import resource
import shutil
import signal
import zipfile

import psutil
import pytest

from dvc_repo import dvc_repo
from helpers import (
    QUICK,
    cli,
    descendant,
    eventually,
    is_gone,
    make_project,
    patients,
    run_stages,
    served,
    shell,
    start,
    states,
)
from rarefold import load_model
from rarefold.project.run.running import prepare
from rarefold.project.versions.publishing import History

SIGNALS = {signal.SIGINT: "Interrupted", signal.SIGTERM: "Stopped by a signal", signal.SIGKILL: ""}


@pytest.fixture(scope="module")
def ran_once(tmp_path_factory):
    """A project as `rarefold run` leaves it, made without starting its nine processes."""
    changes = {**QUICK, "evaluate.baselines": False}
    made = make_project(tmp_path_factory.mktemp("faults"), patients(), changes)
    prepare(made)
    run_stages(made)
    with dvc_repo(made.root) as repo:
        repo.commit(None, force=True)
    patients(200, 1).to_csv(made.root / "batch.csv", index=False)
    return made


@pytest.fixture
def project(ran_once, tmp_path):
    shutil.copytree(ran_once.root, tmp_path / "project", symlinks=True)
    return type(ran_once)(tmp_path / "project")


def in_foreground(project, *command):
    """As a terminal starts it, even if these tests run in the background."""
    return start(
        project.root, *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )


def failed_cleanly(process, project, message):
    said = process.communicate(timeout=120)[0]
    assert process.returncode != 0
    assert message in said
    assert "Traceback" not in said
    assert (
        load_model(project.model).about_["params"]["train"]["classifier"] == "logistic_regression"
    )


def working(process, *words):
    """The stage's command, and the process that does its work, once that has begun."""
    command = eventually(lambda: descendant(process, *words))
    children = psutil.Process(process.pid).children()
    worker = next((one for one in children if "rarefold.cli.worker" in one.cmdline()), command)
    eventually(lambda: any(file.path.endswith("/stage.lock") for file in worker.open_files()))
    return command, worker


def test_signals_in_a_stage_leave_no_orphan(project):
    slow = {"train.classifier": "extra_trees", "train.options.extra_trees.n_estimators": 50_000}
    project.edit_params(slow)
    for number, message in SIGNALS.items():
        stage = working(run := in_foreground(project, "rarefold", "run"), "stage", "train")
        run.send_signal(number)
        failed_cleanly(run, project, message)
        eventually(lambda stage=stage: all(map(is_gone, stage)), 20)

    stage = working(bare := in_foreground(project, "dvc", "repro"), "stage", "train")
    bare.kill()
    bare.wait()
    eventually(lambda: is_gone(stage[0]), 20)

    stage = working(run := in_foreground(project, "rarefold", "run"), "stage", "train")
    second = (
        shell(project.root, "rarefold", "run", ok=False)
        + cli(project.root, "update", "batch.csv")[1]
    )
    assert second.count("Another run is using") == 2
    stage[1].kill()
    failed_cleanly(run, project, "unchanged: version 1")

    project.edit_params({"train.classifier": "knn"})
    assert "version 2" in shell(project.root, "rarefold", "run")


def test_signals_in_an_update(project):
    project.edit_params(
        {"train.classifier": "extra_trees", "train.options.extra_trees.n_estimators": 50_000}
    )
    for number, message in list(SIGNALS.items())[1:]:
        for stored in project.batches.glob("*.csv*"):
            stored.unlink()
        update = in_foreground(project, "rarefold", "update", "batch.csv")
        eventually(
            lambda: any(not one.stat().st_mode & 0o200 for one in project.batches.glob("[!.]*.csv"))
        )
        update.send_signal(number)
        failed_cleanly(update, project, message)
    project.edit_params(QUICK)
    (project.root / "dvc.lock").unlink()  # which spares the stages
    assert (cli(project.root, "update", "batch.csv")[0], served(project)[0]) == (0, 2)
    assert states(project) == {"batch.csv": "learned"}


def test_a_full_disk(project):
    def no_room(size):
        return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))

    project.edit_params({"train.classifier": "extra_trees"})
    for command in (("stage", "train"), ("update", "batch.csv")):
        failed_cleanly(
            start(project.root, "rarefold", *command, preexec_fn=no_room(300_000)),
            project,
            "disk is full",
        )
    assert not list(project.root.rglob(".partial-*"))
    if os.path.exists("/dev/full"):  # noqa: PTH110
        assert "disk is full" in cli(project.root, "predict", "batch.csv", "-o", "/dev/full")[1]
    project.edit_params({"train.classifier": "knn"})
    run_stages(project, "train")
    assert served(project)[0] == 2


def test_a_truncated_data_file(project):
    data = project.root / "data/raw/table.csv"
    whole = data.read_bytes()
    data.write_bytes(whole[: whole.rindex(b"\n", 0, 9_000) + 12])
    failed_cleanly(start(project.root, "rarefold", "run"), project, "cut off")
    data.write_bytes(whole)
    assert "version 1" in shell(project.root, "rarefold", "run")


def test_a_truncated_model_and_a_newer_format(project):
    project.model.write_bytes(project.model.read_bytes()[:-200])
    status, said = cli(project.root, "predict", "batch.csv", "--model", project.model)
    assert (status, "cut off" in said) == (2, True)
    with zipfile.ZipFile(project.root / "newer.skops", "w") as archive:
        archive.writestr("rarefold.json", json.dumps({"format": 99}))
    status, said = cli(project.root, "predict", "batch.csv", "--model", "newer.skops")
    assert (status, "format 99" in said, "Upgrade" in said) == (2, True, True)
    assert load_model(History(project).file({"version": 1})).threshold > 0
    assert "version 1" in shell(project.root, "rarefold", "run")
    assert load_model(project.model).version_ == 1
