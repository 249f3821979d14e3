"""A simulated operator makes everyday mistakes and mends them. A plain reference recomputes all.

For a longer run: RAREFOLD_SEED=1 RAREFOLD_ROUNDS=10 pytest tests/serving/journal/test_operator.py
"""

import json
import os
import random
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from helpers import QUICK, cli, journal_of, make_project, payments, run_stages
from rarefold import load_model
from rarefold.history.state import History
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.update import learner_for, update
from rarefold.schema.splits import UNKNOWN
from rarefold.serving.journal import following
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

pytestmark = pytest.mark.filterwarnings("ignore")
SEED, ROUNDS = (
    int(os.environ.get(f"RAREFOLD_{name}", n)) for name, n in (("SEED", 0), ("ROUNDS", 2))
)
TRAINING, PER_ROUND, DELAY = 900, 120, pd.Timedelta("2D")
TABLE = payments(TRAINING + PER_ROUND * (ROUNDS + 1), SEED)
TABLE.insert(0, "payment_id", [f"{number:05d}" for number in TABLE.index])
ROLES = {"data.id": "payment_id", "data.entity": "card", "data.time": "paid"}
# The risky terminals keep changing, so the model must be allowed to forget.
PATIENT = {"max_growth": 99.0, "max_drop": 1.0, "max_drift": 1.0, "max_forgetting": 1.0}
PATIENT |= {"tolerance": 1.0, "max_rate_change": None}


class Operator:
    """Each mistake is a method that sends some rows wrongly, and returns what mends that."""

    def __init__(self, project, stack):
        self.project, self.stack, self.rng = project, stack, random.Random(SEED)
        self.restart()

    def restart(self):
        source = ModelSource(self.project)
        watcher = LiveModelWatcher(source, self.stack.enter_context(source.journal()))
        self.client = TestClient(build_app(watcher), base_url="http://127.0.0.1")

    def request(self, rows):
        records = rows.drop(columns="fraud").to_json(orient="records", date_format="iso")
        reply = self.client.post("/predict", json={"rows": json.loads(records)})
        assert reply.status_code == 200, reply.text
        return [row["probability"] for row in reply.json()["predictions"]]

    def file(self, rows, name="rows.csv"):
        rows.drop(columns="fraud").to_csv(self.project.root / name, index=False)
        status, said = cli(self.project.root, "predict", name, "-o", "out.csv")
        assert status in (0, 3), said

    def send(self, rows):
        self.rng.choice([self.request, self.file])(rows)

    def command(self, *words):
        status, said = cli(self.project.root, *words)
        assert status == 0, said

    def give(self, table, name, force=False):
        table.to_csv(path := self.project.root / name, index=False)
        return update(self.project, self.project.params(), path, force)

    def with_one(self, rows, name, value):
        wrong = rows.copy()
        wrong.loc[row := self.rng.choice(rows.index), name] = value
        self.send(wrong)
        return lambda: self.send(rows.loc[[row]])

    def wrong_amount(self, rows):
        return self.with_one(rows, "amount", 321.0)

    def wrong_card(self, rows):
        return self.with_one(rows, "card", "C7")

    def wrong_year(self, rows):
        return self.with_one(
            rows, "paid", pd.Timestamp(self.rng.choice(["2062-05-01", "2014-05-01"]))
        )

    def blank_time(self, rows):
        self.file(rows.assign(paid=rows["paid"].mask(rows.index == rows.index[0])))
        return lambda: self.send(rows[:1])

    def wrong_unit(self, rows):
        self.file(rows.eval("amount = amount * 1000"))
        return lambda: self.file(rows)

    def late_rows(self, rows):
        self.send(rows[3:])
        return lambda: self.send(rows[:3])

    def twice_without_zeros(self, rows):
        self.send(rows)
        return lambda: self.send(rows.astype({"payment_id": int}))

    def another_files_rows(self, rows):
        self.send(rows)
        self.file(rows.assign(payment_id="x" + rows["payment_id"], amount=77.0), "other.csv")
        return lambda: self.command("journal", "withdraw", "other.csv")


MISTAKES = [
    Operator.wrong_amount, Operator.wrong_card, Operator.wrong_year, Operator.blank_time,
    Operator.wrong_unit, Operator.late_rows, Operator.twice_without_zeros,
    Operator.another_files_rows,
]  # fmt: skip


def reference(project, rows, asked):
    """The live model's answers for `asked`, from sums over all the right rows and their labels."""
    model = load_model(project.model).model_
    # The table's last labels were too young for the first model, and are not in the journal.
    now = pd.Series(pd.Timestamp(model.history.end, unit="us"), rows.index)
    now = now.where(rows.index < TRAINING, rows["paid"].max())
    codes = np.append(
        rows["fraud"].where(rows["paid"] + DELAY <= now, UNKNOWN), [UNKNOWN] * len(asked)
    )
    table = model.schema.conform(pd.concat([rows, asked]))
    columns = History.of(table, model.schema, codes)[1]
    return model.probabilities(pd.concat([table, columns], axis=1))[len(rows) :, 1]


def test_after_each_round_of_mistakes_and_mends_all_is_as_in_a_clean_run(tmp_path, monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 8)  # so that these few rows are folded often
    changes = QUICK | ROLES | {"data.label_delay": "2D", "evaluate.baselines": False}
    changes |= {f"update.{key}": value for key, value in PATIENT.items()}
    project = make_project(tmp_path, TABLE[:TRAINING], changes, target="fraud")
    run_stages(project)
    with ExitStack() as stack:
        operator = Operator(project, stack)
        rng = operator.rng
        for end in range(TRAINING + PER_ROUND, len(TABLE), PER_ROUND):
            parts = np.array_split(np.arange(end - PER_ROUND, end), len(MISTAKES))
            mistakes = zip(rng.sample(MISTAKES, len(MISTAKES)), parts, strict=True)
            mends = [mistake(operator, TABLE.iloc[part]) for mistake, part in mistakes]
            sent = TABLE[TRAINING:end]
            old = sent[sent["paid"] + DELAY <= sent["paid"].max()]
            cases, innocent = old[old["fraud"] == 1], old[old["fraud"] == 0].tail(1)
            # The wrong rows and a wrong case are learned before anyone notices.
            outcome = operator.give(pd.concat([cases, innocent])[["payment_id"]], "wrong.csv", True)
            mends.append(lambda: operator.command("journal", "withdraw", "wrong.csv"))
            mends.append(operator.restart)
            if outcome.status == "published" and rng.random() < 0.3:
                mends.append(lambda: operator.command("rollback"))
            given = journal_of(project)[["original", "probability"]]
            for mend in rng.sample(mends, len(mends)):
                mend()
            assert operator.give(cases[["payment_id"]], "right.csv", True).status == "published"

            journal = journal_of(project).set_index("id").loc[sent.index.astype(str)]
            assert len(journal) == len(journal_of(project))
            assert journal["rare"][journal["settled"]].tolist() == old["fraud"].tolist()
            unchanged = journal_of(project).join(given, how="inner", rsuffix="_then")
            assert unchanged["probability"].equals(unchanged["probability_then"])
            learned = learner_for(recovered_history(project), project.params()).known
            right = TABLE[:end].assign(fraud=pd.concat([TABLE[:TRAINING], old])["fraud"])
            columns = ["paid", "card", "amount", "fraud"]
            assert sorted(learned[columns].values.tolist()) == sorted(
                right[columns].fillna(UNKNOWN).values.tolist()
            )
            asked = TABLE[end : end + 10]
            expected = reference(project, TABLE[:end], asked)
            np.testing.assert_allclose(operator.request(asked), expected, rtol=1e-7)
