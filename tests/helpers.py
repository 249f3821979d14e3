"""Simulated tables, and projects made from them."""

import contextlib
import io
import shutil
import subprocess
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from rarefold.cli.main import main
from rarefold.project.fingerprints import STAGES, stage_module
from rarefold.project.running import environment
from rarefold.project.scaffold import init_table

ROOT = Path(__file__).parent.parent
QUICK = {"train.classifier": "logistic_regression", "train.folds": 3}


def patients(rows=600, seed=0, rate=0.12, shift=1.4):
    """Numbers with gaps, a count, a category with gaps, and a rare label."""
    rng = np.random.default_rng(seed)
    ill = np.arange(rows) < round(rate * rows)
    rng.shuffle(ill)
    marker = rng.normal(size=rows) + shift * ill
    table = pd.DataFrame(
        {
            "marker": marker.round(4),
            "echo": (100 * marker + rng.normal(0, 40, rows)).round(2),
            "weight": (rng.normal(70, 9, rows) + 5 * shift * ill).round(2),
            "visits": rng.poisson(2 + ill),
            "site": rng.choice(["North", "South", "East"], rows),
            "label": np.where(ill, "ill", "well"),
        }
    )
    for name in ("echo", "site"):
        table.loc[rng.random(rows) < 0.08, name] = None
    return table


def blobs(rare=25, common=200, width=6, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], [common, rare])
    return rng.normal(size=(len(y), width)) @ rng.normal(size=(width, width)) + 3 * y[:, None], y


def make_project(folder, table, changes=None, name="table.csv", target="label"):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / name, index=False)
    return init_table(
        folder / "project", folder / name, {"data.target": target, **(changes or {})}
    )[0]


def run_stages(project, first="validate", last="evaluate"):
    """The stages in this process, which spares each its imports."""
    names, params = list(STAGES), project.params()
    for stage in names[names.index(first) : names.index(last) + 1]:
        shutil.rmtree(project.interim(stage), ignore_errors=True)
        import_module(stage_module(stage)).run(project, params)


def cli(folder, *arguments):
    """The command in this process: its exit status and all that it printed."""
    said = io.StringIO()
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(said),
        contextlib.redirect_stderr(said),
    ):
        status = main([str(one) for one in arguments])
    return status, said.getvalue()


def start(folder, *command, variables=None, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    variables = {**environment(), **(variables or {})}
    return subprocess.Popen(
        [str(one) for one in command], cwd=folder, env=variables, **{**pipes, **options}
    )


def shell(folder, *command, ok=True, **options):
    """A real process. Returns all that it printed."""
    process = start(folder, *command, **options)
    said = process.communicate(timeout=400)[0]
    assert (process.returncode == 0) == ok, said
    return said


def eventually(check, seconds=180, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(pause)
    return found


def descendant(process, *words):
    """The newest process under `process` whose command line has these words."""
    found = None
    for child in psutil.Process(process.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if set(words) <= set(child.cmdline()):
                found = child
    return found


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
