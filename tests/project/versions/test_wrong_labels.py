"""Labels that are shuffled, withdrawn or impossible, and rows that only seem to be known."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import (
    QUICK,
    cli,
    copy_of,
    journal_of,
    make_project,
    orders,
    patients,
    predict,
    run_stages,
)
from rarefold.project.data import ledger
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.update import learner_for, update

pytestmark = pytest.mark.filterwarnings("ignore")
PLAIN = QUICK | {"evaluate.baselines": False, "split.evaluation": "folds"}
TABLE, LATER = orders(600), orders(300, 1)
LABELS = LATER[["order_id", "label"]]


@pytest.fixture(scope="module")
def shop_once(tmp_path_factory):
    run_stages(project := make_project(tmp_path_factory.mktemp("shop"), TABLE, PLAIN))
    predict(project, LATER)
    return project


@pytest.fixture
def shop(shop_once, tmp_path):
    return copy_of(shop_once, tmp_path)


def give(project, table, name="given.csv", force=False):
    table.to_csv(project.root / name, index=False)
    return update(project, project.params(), project.root / name, force)


def shuffled(table):
    return table.assign(label=np.random.default_rng(0).permutation(table["label"]))


@pytest.mark.parametrize("table", [orders(300, 2), LABELS, TABLE], ids=["new", "late", "known"])
def test_shuffled_labels_are_declined_and_reach_no_history(shop, table):
    outcome = give(shop, shuffled(table))
    assert outcome.status == "declined" and "shuffled" in outcome.reason
    journal = journal_of(shop)
    assert journal["suspect"].equals(journal["label"].notna())


def test_labels_with_a_new_cause_are_not_taken_for_shuffled_ones(shop):
    rows = orders(300, 2)
    shop.edit_params({"update.max_forgetting": 1.0})
    outcome = give(shop, rows.assign(label=np.where(rows["amount"] > 160, "fraud", "fine")))
    assert outcome.before["roc_auc"] < 0.6 and outcome.status == "published"


def test_a_model_that_has_withdrawn_labels_is_named_until_one_without_them_is_live(shop):
    def is_misled():
        assert cli(shop.root, "monitor")[0] == 0
        return "withdrawn" in " ".join(
            json.loads((shop.reports / "live.json").read_text())["verdict"]
        )

    missed = LATER["x"].where(LATER["label"] == "fraud").nlargest(12).index
    wrong = LABELS.assign(label=LABELS["label"].mask(LABELS.index.isin(missed), "fine"))
    assert give(shop, wrong, "wrong.csv", force=True).version == 2
    assert cli(shop.root, "journal", "withdraw", "wrong.csv")[0] == 0 and is_misled()
    assert give(shop, shuffled(LABELS), "worse.csv").status == "declined" and is_misled()
    assert give(shop, LABELS, "right.csv").version == 3 and not is_misled()
    assert cli(shop.root, "rollback")[0] == 0 and is_misled()
    assert cli(shop.root, "rollback")[0] == 0 and not is_misled()
    [line] = (line for line in cli(shop.root, "history")[1].splitlines() if " wrong.csv" in line)
    assert "withdrawn" in line and "again" not in line


def test_a_new_year_is_new_although_its_year_is_dropped_and_a_new_export_is_not(tmp_path):
    book = orders(400).drop(columns="order_id")
    first = book.assign(year=2023, exported="Monday")
    changes = PLAIN | {"data.drop": ["year", "exported"], "update.max_growth": 9.0}
    project = make_project(tmp_path, first, changes | {"update.max_drop": 1.0})
    run_stages(project)
    is_fraud = np.random.default_rng(1).random(400) < np.where(book["x"] > 1.5, 0.6, 0.05)
    second = first.assign(year=2024, label=np.where(is_fraud, "fraud", "fine"))
    assert give(project, first.assign(exported="Friday")).status == "duplicate"
    assert give(project, both := pd.concat([first, second])).rows == 400
    assert give(project, second).status == "duplicate"
    learner = learner_for(recovered_history(project), project.params())
    labels = learner.rows_with(ledger.waiting(project))["label"]
    assert labels.tolist() == (both["label"] == "fraud").tolist()


def test_a_late_loss_that_its_row_cannot_have_is_left_out_alone(tmp_path):
    rng = np.random.default_rng(0)
    years = rng.uniform(0.2, 1, 700).round(2)
    table = orders(700).drop(columns="label").assign(years=years, loss=rng.gamma(2, 50 * years))
    table.loc[500, "years"], table.loc[501, "loss"] = 0, -5
    changes = {"data.value": True, "data.exposure": "years", "update.max_growth": 9.0}
    changes |= {"train.classifier": "sklearn.linear_model.RidgeCV", "update.max_drop": 1.0}
    run_stages(project := make_project(tmp_path, table[:500], PLAIN | changes, target="loss"))
    predict(project, table[500:])
    outcome = give(project, table[500:][["order_id", "loss"]])
    assert outcome.rows == 198 and [note[:5] for note in outcome.notes] == ["Row 2", "Row 3"]
    table[502:].eval("years = 12 * years").to_csv(tmp_path / "months.csv", index=False)
    status, said = cli(project.root, "update", tmp_path / "months.csv")
    assert status == 3 and "another unit" in said


def test_reversed_labels_are_named(trained):
    patients(300, seed=1, rate=0.88).to_csv(trained.root / "batch.csv", index=False)
    status, said = cli(trained.root, "update", "batch.csv")
    assert (status, "may be reversed" in said) == (3, True), said


def test_a_batch_with_a_reversed_number_is_not_published(trained):
    rows = patients(400, seed=1).eval("marker = 0.3 - marker").eval("echo = 30 - echo")
    rows.eval("weight = 142 - weight").to_csv(trained.root / "batch.csv", index=False)
    said = cli(trained.root, "update", "batch.csv")[1]
    assert "a column were reversed" in said and recovered_history(trained).current == 1, said
