"""Random sequences of all that changes a project, held against a plain account of what should be.

RAREFOLD_STEPS=500 makes the sequence longer, and RAREFOLD_SEED makes it another.
"""

import contextlib
import os
import random
import subprocess
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import combinations
from unittest import mock

import numpy as np
import pandas as pd
from dvc.repo import Repo

from helpers import (
    QUICK,
    cli,
    journal_of,
    killed_at,
    make_project,
    patients,
    predict,
    run_stages,
    served,
    states,
)
from rarefold import load_model
from rarefold._core.files import read_json
from rarefold.model.live import version_folder
from rarefold.project.data import ledger
from rarefold.project.layout import Project
from rarefold.project.run.processes import DVC_EXPERIMENT
from rarefold.project.run.running import prepare
from rarefold.project.versions.publishing import History, recovered_history

KEY, STRENGTHS, TABLE_ROWS = "train.options.logistic_regression.C", (1.0, 0.1, 0.01), 400
# About how many writes each makes, so that a kill may fall on any of them.
WRITES = {"run": 330, "update": 260, "rollback": 70, "experiment": 170}


@dataclass(frozen=True)
class Account:
    """A model is its setting and its batches. `undone` has the settings that a rollback left."""

    edited: float
    live: tuple
    before: tuple = ()
    undone: frozenset = frozenset()
    decided: dict = field(default_factory=dict)

    @property
    def states(self):
        unlearned = {
            name: "declined" if state == "published" else state
            for name, state in self.decided.items()
        }
        return unlearned | dict.fromkeys(self.live[1], "learned")

    @property
    def setting(self):
        """That of the next model."""
        return self.live[0] if self.edited in self.undone else self.edited

    def publishing(self, model):
        return (
            self
            if model == self.live
            else replace(self, live=model, before=(*self.before, self.live))
        )

    def after_run(self):
        if self.setting != self.edited:
            return self
        return replace(self.publishing((self.edited, self.live[1])), undone=frozenset())

    def after_rollback(self):
        if not (others := [model for model in self.before if model != self.live]):
            return self
        target = others[-1]
        place = len(self.before) - 1 - self.before[::-1].index(target)
        before = tuple(model for model in self.before[:place] if model != self.live)
        return replace(
            self, live=target, before=before, undone=(self.undone | {self.live[0]}) - {target[0]}
        )

    def after_update(self, name, kind):
        """Each account that may follow. Only the product can say if a good batch is needed."""

        def deciding(state, **others):
            return replace(self, decided={**self.decided, **others, name: state})

        if self.states.get(name) == "learned":
            return [self]
        if kind in ("rejected", "declined"):
            return [deciding(kind)]
        waiting = [
            other for other, state in self.states.items() if state == "waiting" and other != name
        ]
        published = [
            deciding("published", **dict.fromkeys(left, "declined")).publishing(
                (self.setting, frozenset({*self.live[1], *waiting, name} - set(left)))
            )
            for count in range(len(waiting) + 1)
            for left in combinations(waiting, count)
        ]
        return [deciding("waiting"), deciding("declined"), *published]


class Machine:
    def __init__(self, folder, seed):
        self.folder, self.rng, self.batches, self.seen = folder, random.Random(seed), {}, {}
        changes = {
            **QUICK,
            KEY: 1.0,
            "evaluate.baselines": False,
            "data.id": "case",
            "split.refit": True,
        }
        self.project = make_project(folder, patients(TABLE_ROWS), changes)
        self.account, self.steps = Account(1.0, (1.0, frozenset())), Counter()
        self.answered = {}
        self.run()

    def run(self):
        prepare(self.project)
        run_stages(self.project)

    def experiment(self):
        with mock.patch.dict(os.environ, {DVC_EXPERIMENT: "baseline"}):
            run_stages(self.project)

    def new_batch(self):
        if self.batches and self.rng.random() < 0.2:
            return self.rng.choice(
                [name for name in self.batches if self.batches[name][0] == "good"]
                or [*self.batches]
            )
        kind, seed = self.rng.choice(["good"] * 4 + ["declined", "rejected"]), 1 + len(self.batches)
        rows = {"good": self.rng.choice([12, 12, 80]), "declined": 3_000, "rejected": 40}[kind]
        table = patients(
            rows, seed, rate=0 if rows == 12 else 0.12, shift=-1.4 if kind == "declined" else 1.4
        )
        table.assign(**{"marker": None} if kind == "rejected" else {}).to_csv(
            self.folder / f"b{seed}.csv", index=False
        )
        self.batches[f"b{seed}.csv"] = kind, rows
        return f"b{seed}.csv"

    def clone(self):
        root, target = self.project.root, self.folder / f"clone{self.steps['clone']}"
        recovered_history(self.project)
        git = ["git", "-c", "user.name=test", "-c", "user.email=", "-C", root]
        for arguments in (
            ["add", "-A"],
            ["commit", "--allow-empty", "-m", "Step"],
            ["clone", ".", target],
        ):
            subprocess.run([*git, *arguments], check=True, capture_output=True)
        remote = {
            "core": {"remote": "store"},
            "remote": {"store": {"url": str(self.folder / "store")}},
        }
        # The stages ran without DVC, so it has none of their outputs.
        for place, action, options in (
            (root, "push", {}),
            (target, "pull", {"allow_missing": True}),
        ):
            with contextlib.chdir(place), Repo(config=remote) as repo:
                getattr(repo, action)(**options)
        self.project, self.answered = Project(target), {}  # a journal stays on its machine

    def step(self):
        weights = {"run": 3, "edit": 3, "update": 6, "rollback": 3, "experiment": 1, "clone": 1}
        action, account = self.rng.choices([*weights], [*weights.values()])[0], self.account
        work, allowed, root = getattr(self, action, None), [account], self.project.root
        if action == "edit":
            allowed = [account := replace(account, edited=self.rng.choice(STRENGTHS))]
            work = lambda: self.project.edit_params({KEY: account.edited})  # noqa: E731
        elif action == "experiment":
            self.project.edit_params({KEY: 5.0})
        elif action == "run":
            allowed = [account.after_run()]
        elif action == "rollback":
            allowed, work = [account.after_rollback()], lambda: cli(root, "rollback")
        elif action == "update":
            name = self.new_batch()
            allowed = account.after_update(name, self.batches[name][0])
            work = lambda: cli(root, "update", self.folder / name)  # noqa: E731
        is_killed = False
        if action in WRITES and self.rng.random() < 0.4:
            is_killed = killed_at(self.rng.randint(1, WRITES[action]), root, work)
        else:
            work()
        if action == "experiment":
            self.project.edit_params({KEY: account.edited})
        self.steps.update([action, *["killed"] * is_killed])
        self.check([account] * is_killed + allowed, is_whole=action == "run" and not is_killed)

    def check(self, allowed, is_whole):
        project, history = self.project, History(self.project)
        (number, probabilities), shown = served(project), states(project)
        model, folder = load_model(project.model), version_folder(project.models, number)
        learned = frozenset(name for name, state in shown.items() if state == "learned")
        live = model.about_["params"]["train"]["options"]["logistic_regression"]["C"], learned
        fitting = [one for one in allowed if (one.live, one.states) == (live, shown)]
        assert fitting, (live, shown, allowed)
        # A run that was killed may or may not have lifted what a rollback held back.
        self.account = fitting[0 if history.record.held_back else -1]

        assert number == history.current == model.version_
        np.testing.assert_allclose(model.predict_proba(patients(30, seed=9))[:, 1], probabilities)
        assert self.seen.setdefault(number, probabilities) == probabilities
        # One row is new and one is sent again. Each keeps its first answer, whatever came since.
        cases = [max(len(self.answered) - 1, 0), len(self.answered)]
        answers = predict(
            project, patients(100, seed=8).iloc[np.mod(cases, 100)].assign(case=cases)
        )
        for case, probability in zip(cases, answers["probability"], strict=True):
            self.answered.setdefault(str(case), [number, probability])
        journal = journal_of(project).set_index("id")[["version", "probability"]]
        assert journal.T.to_dict("list") == self.answered
        rows = pd.read_parquet(folder / "split.parquet")
        assert len(rows) == TABLE_ROWS + sum(self.batches[name][1] for name in learned)
        assert model.schema_.training_rows == len(rows)
        assert f'.C</td><td class="text">{live[0]}<' in (folder / "report.html").read_text()
        assert read_json(folder / "metrics.json")["threshold"] == model.threshold_
        if is_whole:
            assert read_json(project.reports / "metrics.json")["threshold"] == model.threshold_
            assert len(ledger.learned(project)) == len(learned)
            assert project.model.read_bytes() == (folder / "model.skops").read_bytes()


def test_the_model_history_report_and_batches_always_agree(tmp_path):
    machine = Machine(tmp_path, int(os.environ.get("RAREFOLD_SEED", "0")))
    for _ in range(int(os.environ.get("RAREFOLD_STEPS", "18"))):
        machine.step()
    print(
        dict(machine.steps), Counter(machine.account.states.values()), len(machine.seen), "versions"
    )
    assert machine.steps.keys() == {
        "run",
        "edit",
        "update",
        "rollback",
        "experiment",
        "clone",
        "killed",
    }
