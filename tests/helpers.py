"""Simulated tables, and projects made from them."""

import contextlib
import io
import itertools
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
import warnings
from importlib import import_module
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

from rarefold.cli.main import main
from rarefold.project.layout import STAGES, stage_module
from rarefold.project.run.processes import environment
from rarefold.project.scaffold import init_table

ROOT = Path(__file__).parent.parent
# One fit of a small model. The tests of time, of the journal and of the defaults have the refit.
QUICK = {"train.classifier": "logistic_regression", "train.folds": 3, "split.refit": False}
QUICK["impute.draws"] = 2
LINEAR = {"classifier": "logistic_regression", "folds": 3}
# The default blend with few trees, for tests that need its members and not its accuracy.
SMALL_BLEND = {"train.options.blend": {"n_estimators": 20, "boosting_rounds": 20}}
# The environment variables with which a process finds only the installed package.
AS_A_USER = {"PYTHONPATH": ""}
OWN_MODULE = """
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

Path(__file__).with_name("imported").touch()


class Centroids(ClassifierMixin, BaseEstimator):
    def __init__(self, power=1):
        self.power = power

    def fit(self, X, y):
        self.classes_ = np.unique(y)
        self.centres_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        return self

    def decision_function(self, X):
        return (np.abs(X[:, None] - self.centres_) ** self.power).sum(axis=2) @ [1, -1]
"""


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


def labelled(*arguments, **settings):
    table = patients(*arguments, **settings)
    return table, table.pop("label")


def claims(rows=600, seed=0):
    """A column of every kind, each of which says a little about the rare label."""
    rng = np.random.default_rng(seed)
    fraud = rng.permutation(rows) < 0.15 * rows

    def leaning(share):
        return rng.random(rows) < np.where(fraud, share, 0.3)

    words = re.findall(r"\w+", "the car was hit near home by a van on a wet road late at night")
    notes = [" ".join(rng.choice(words, 8)) for _ in range(rows)]
    trades = np.where(leaning(0.6), "dealer", rng.choice(["nurse", "clerk", "cook"], rows))
    weeks = pd.to_timedelta(7 * rng.integers(150, size=rows), unit="D")
    weekdays = pd.to_timedelta(np.where(leaning(0.7), 5, rng.integers(5, size=rows)), unit="D")
    table = pd.DataFrame(
        {
            "amount": rng.lognormal(5 + 0.6 * fraud, 1).round(2),
            "count": rng.poisson(2 + fraud),
            "urgent": leaning(0.5),
            "insured": leaning(0.5).astype(int),
            "branch": np.where(leaning(0.5), "01", rng.choice(["02", "03"], rows)),
            "job": [f"{trade} grade {rng.integers(9)}" for trade in trades],
            "note": np.char.add(notes, np.where(leaning(0.8), " no witness", "")),
            "opened": pd.Timestamp("2021-01-04") + weeks + weekdays,
            "waited": pd.to_timedelta(rng.poisson(30 + 4 * fraud), unit="h"),
        }
    )
    for name in ("amount", "job", "note", "opened"):
        table.loc[rng.random(rows) < 0.05, name] = None
    return table, fraud


def blobs(rare=25, common=200, width=6, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat([0, 1], [common, rare])
    return rng.normal(size=(len(y), width)) @ rng.normal(size=(width, width)) + 3 * y[:, None], y


def make_project(folder, table, changes=None, name="table.csv", target="label"):
    folder.mkdir(exist_ok=True)
    table.to_csv(folder / name, index=False)
    return init_table(
        folder / "project",
        folder / name,
        {"data.target": target, "split.evaluation": "holdout", **(changes or {})},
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


def compared_baseline(project):
    """Run a short `compare`, and return the figures of the project's own settings."""
    flags = "--samplers", "none", "--folds", 2, "--repeats", 1, "--jobs", 1
    status, said = cli(project.root, "compare", *flags)
    assert status == 0, said
    return pd.read_csv(project.reports / "compare/ranking.csv").query("baseline").iloc[0]


def update(project, table, name="batch.csv", **options):
    table.to_csv(project.root / name, index=False, **options)
    return cli(project.root, "update", name)


def states(project):
    """What `rarefold history` says of each labelled file."""
    found = re.findall(
        r"(?m)^  \S+Z?\s+(\S+\.\w+)\s+[\d,-]+\s+(learned|waiting|declined|rejected)\b",
        cli(project.root, "history")[1],
    )
    return dict(found)


def served(project):
    """The version that `rarefold predict` answers with, and its probabilities on new rows."""
    patients(30, seed=9).to_csv(rows := project.root.parent / "new rows.csv", index=False)
    status, said = cli(project.root, "predict", rows, "-o", out := rows.with_name("out.csv"))
    assert status == 0, said
    found = pd.read_csv(out)
    return found["version"].unique().item(), found["probability"].tolist()


def killed_at(write, folder, work):
    """Do the work in a copy of this process, which dies just before its nth write under `folder`.

    Returns whether it died.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of forking beside threads
        child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9), "The work failed by itself."
        return status == 9
    writes = itertools.count(1)

    def watch(event, arguments):
        is_write = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") or (
            event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        )
        is_path = is_write and not isinstance(arguments[0], int)
        if is_path and str(Path(os.fsdecode(arguments[0])).absolute()).startswith(str(folder)):  # noqa: SIM102
            if next(writes) == write:
                if event == "open" and arguments[2] & os.O_TRUNC:
                    with contextlib.suppress(OSError):
                        os.truncate(arguments[0], 0)  # the worst moment: opened, and not written
                os._exit(9)

    try:
        sys.addaudithook(watch)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


@contextlib.contextmanager
def serving(folder, *command, **options):
    process = start(folder, *command, "--port", 0, **options)
    try:
        line = process.stdout.readline()
        assert (address := re.search(r"http://\S+:\d+", line)), line + process.stdout.read()
        with httpx.Client(base_url=address[0], timeout=60, trust_env=False) as client:
            yield client
        process.send_signal(signal.SIGTERM)
        assert "Traceback" not in process.communicate(timeout=30)[0]
    finally:
        process.kill()


def fleet(pumps=12, days=160, seed=0):
    """Daily readings and a log of failures. Each pump's vibration rises from its own level."""
    rng = np.random.default_rng(seed)
    day = np.arange(days)
    start = pd.Timestamp("2024-01-01")
    readings, failures = [], []
    for pump in range(pumps):
        failed = np.cumsum(rng.integers(25, 60, days))
        left = failed[np.searchsorted(failed, day)] - day
        vibration = rng.normal(20, 6) + 3 * np.clip(1 - left / 9, 0, 1) + rng.normal(0, 0.4, days)
        columns = {"pump": f"P{pump}", "time": start + pd.to_timedelta(day, "D")}
        values = {"vibration": vibration.round(3), "heat": rng.normal(60, 5, days).round(2)}
        readings.append(pd.DataFrame(columns | values | {"failed": (left == 0).astype(int)}))
        failures.append(readings[-1].loc[left == 0, ["pump", "time"]])
    return pd.concat(readings, ignore_index=True), pd.concat(failures, ignore_index=True)


def payments(rows=2400, seed=0):
    """Payments in order of time. For ten days at a time, a few terminals are mostly fraud."""
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.integers(0, 24 * 80, rows))
    terminal = rng.integers(30, size=rows)
    is_bad = (rng.random((8, 30)) < 0.1)[hours // 240, terminal]
    return pd.DataFrame(
        {
            "card": [f"c{number}" for number in rng.integers(60, size=rows)],
            "paid": pd.Timestamp("2024-01-01") + pd.to_timedelta(hours, "h"),
            "terminal": [f"t{number}" for number in terminal],
            "amount": rng.lognormal(4, 1, rows).round(2),
            "fraud": (rng.random(rows) < np.where(is_bad, 0.8, 0.01)).astype(int),
        }
    )


def orders(rows=1200, seed=0, shift=0.0):
    """Independent rows with ids. With a `shift`, ordinary rows come to look like rare ones."""
    rng = np.random.default_rng(seed)
    is_fraud = rng.random(rows) < 0.14
    columns = {
        "order_id": [f"O{seed}-{number}" for number in range(rows)],
        "x": rng.normal(np.where(is_fraud, 2.0, shift)).round(5),
        "amount": rng.lognormal(4, 1, rows).round(2),
        "shop": rng.choice(["North", "South"], rows),
    }
    return pd.DataFrame(columns).assign(label=np.where(is_fraud, "fraud", "fine"))


def predict(project, table, *flags):
    """What `rarefold predict` writes for a table."""
    table.to_csv(rows := project.root.parent / "to score.csv", index=False)
    status, said = cli(
        project.root, "predict", rows, "-o", out := rows.with_name("out.csv"), *flags
    )
    assert status == 0, said
    return pd.read_csv(out)


def journal_of(project):
    from rarefold.serving.journal.store import Journal

    with contextlib.closing(Journal(project.journal)) as journal:
        return journal.table()


def copy_of(project, folder):
    shutil.copytree(project.root, folder / "project", symlinks=True)
    return type(project)(folder / "project")


def cohort(rows=3000, seed=0, leaving=0.0, centres=6, spread=0.0):
    """Patients of whom half leave before day 365, and each one's true risk by then.

    With `leaving`, the sicker leave sooner. `spread` is that of the centres' effects.
    """
    rng = np.random.default_rng(seed)
    age, marker = rng.normal(60, 12, rows).round(), rng.normal(size=rows).round(3)
    centre = rng.integers(centres, size=rows)
    level, slope = rng.normal([[0], [0.9]], spread, (2, centres))[:, centre]
    hazard = 0.1 / 365 * np.exp(level + slope * marker + 0.03 * (age - 60))
    death = rng.exponential(1 / hazard)
    left = np.minimum(rng.exponential(450 * np.exp(-leaving * marker)), 1500)
    columns = {"centre": [f"H{number}" for number in centre], "age": age, "marker": marker}
    table = pd.DataFrame(columns).assign(
        days=np.minimum(death, left).round(2), died=(death <= left) * 1
    )
    return table, 1 - np.exp(-365 * hazard)


def costs(rows=1500, seed=0):
    """Claims whose cost has a heavy tail, and rises with their size and in the north."""
    rng = np.random.default_rng(seed)
    size, region = rng.normal(50, 10, rows).round(1), rng.choice(["north", "south", "west"], rows)
    log_cost = 7 + 0.08 * (size - 50) + 0.5 * (region == "north") + rng.normal(0, 0.6, rows)
    age = np.where(rng.random(rows) < 0.1, np.nan, rng.integers(18, 80, rows))
    columns = {"size": size, "region": region, "age": age}
    return pd.DataFrame(columns).assign(cost=np.exp(log_cost).round(2))
