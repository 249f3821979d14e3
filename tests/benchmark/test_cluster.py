"""A real Dask scheduler and workers on loopback."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pandas as pd
import pytest
from distributed import Client, get_task_stream
from pandas.testing import assert_frame_equal

from benchmark_plans import run, write_data_sets
from helpers import (
    ROOT,
    SMALL_BLEND,
    cli,
    eventually,
    make_project,
    patients,
    run_stages,
    shell,
    start,
)
from manual import from_manual
from rarefold._core import cluster
from rarefold._core.errors import Busy
from rarefold._core.files import read_json
from rarefold.evaluation.trials import read_cells

LOCAL = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@pytest.fixture
def data(tmp_path):
    return write_data_sets(tmp_path)


@pytest.fixture
def dask(tmp_path):
    log, file = tmp_path / "log", tmp_path / "scheduler.json"
    with ExitStack() as stack:
        output = stack.enter_context(log.open("w"))

        def begin(*command, **options):
            process = start(tmp_path, *command, *LOCAL, stdout=output, **options)
            stack.callback(lambda: (process.kill(), process.wait()))
            return process

        def workers(count, threads=1, **options):
            wanted = log.read_text().count("Registered to") + count
            flags = ("--nthreads", threads, "--no-nanny")
            command = from_manual("dask worker", read_json(file)["address"])
            started = [begin(*command, *flags, **options) for _ in range(count)]
            eventually(lambda: log.read_text().count("Registered to") == wanted)
            return started

        scheduler = begin(*from_manual("dask scheduler"), "--port", 0, "--scheduler-file", file)
        eventually(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        yield SimpleNamespace(
            address=read_json(file)["address"], scheduler=scheduler, workers=workers
        )


def test_a_cluster_that_loses_a_worker_gives_what_local_cores_give(data, dask, trained):
    expected = run(data, trials=15).drop(columns="seconds")
    assert_frame_equal(run(data, "cores", jobs=2, trials=15).drop(columns="seconds"), expected)
    workers = dask.workers(2)
    plan = "--datasets big --samplers none,pca --classifiers knn,naive_bayes --p 0,90 --trials 15"
    places = ("--data-dir", ".", "--out", "dask", "--scheduler", dask.address)
    client = start(data, "rarefold", "benchmark", *plan.split(), *places)
    cells = data / "dask/cells.jsonl"
    eventually(lambda: len(read_cells(cells)) > 8 or client.poll() is not None, pause=0.005)
    workers[0].send_signal(signal.SIGKILL)
    assert len(read_cells(cells)) < len(expected)
    said = client.communicate(timeout=200)[0]
    assert client.returncode == 0, said
    found = pd.read_csv(data / "dask/results.csv")
    assert_frame_equal(found[expected.columns], expected, check_dtype=False)

    (data / "parts").mkdir()
    for seed in range(3):
        patients(100, seed).to_parquet(data / f"parts/{seed}.parquet")
    predict = ("predict", "parts", "--model", trained.root, "--explain", "-o")
    assert cli(data, *predict, "here.parquet")[0] == 0
    assert cli(data, *predict, "there.parquet", "--scheduler", dask.address)[0] == 0
    here, there = (pd.read_parquet(data / f"{name}.parquet") for name in ("here", "there"))
    assert len(here) == 300
    assert_frame_equal(there, here, check_exact=True)

    dask.workers(1, threads=2)
    check_a_run_that_loses(workers[1], dask.address, data)


def check_a_run_that_loses(worker, address, folder):
    changes = SMALL_BLEND | {"split.evaluation": "folds", "train.folds": 3}
    here, there = (make_project(folder / name, patients(300), changes) for name in "ab")
    run_stages(here)
    with (
        Client(address, set_as_default=False) as client,
        get_task_stream(client) as fits,
        ThreadPoolExecutor() as pool,
    ):

        def kill_during_a_fit():
            pids = client.run(os.getpid)
            (victim,) = (name for name, pid in pids.items() if pid == worker.pid)
            eventually(lambda: client.processing()[victim], pause=0.002)
            worker.kill()

        killing = pool.submit(kill_during_a_fit)
        shell(there.root, *from_manual("rarefold run --cluster", address))
        killing.result()
    # The final fit with its three folds, and the baseline's three.
    assert len(fits.data) >= 7
    for name in ("metrics.json", "out_of_fold.csv"):
        assert (there.reports / name).read_text() == (here.reports / name).read_text()


def test_no_worker_other_code_and_a_lost_scheduler_each_get_a_message(data, dask, monkeypatch):
    def benchmark():
        plan = ("--datasets", "small", "--samplers", "none", "--classifiers", "knn", "--quick")
        places = ("--data-dir", ".", "--out", "out", "--scheduler", dask.address)
        return cli(data, "benchmark", *plan, *places)

    with monkeypatch.context() as patch:
        patch.setattr(cluster, "PATIENCE_SECONDS", 0.5)
        status, said = benchmark()
    assert (status, f"dask worker {dask.address}" in said) == (75, True), said

    shutil.copytree(ROOT / "src/rarefold", other := data / "other/rarefold")
    (other / "classify/blend.py").write_text("EDITED = True")
    (worker,) = dask.workers(1, variables={"PYTHONPATH": str(other.parent)})
    status, said = benchmark()
    assert (status, "other code: 'rarefold" in said) == (2, True), said
    assert not read_cells(data / "out/cells.jsonl")

    worker.kill()
    dask.workers(1)
    with pytest.raises(Busy, match="was lost"), cluster.cluster_at(dask.address) as connected:
        waiting = connected.submit(time.sleep, 60)
        dask.scheduler.kill()
        connected.first_finished([waiting]).result()
