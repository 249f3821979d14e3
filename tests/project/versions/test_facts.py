"""What `update` records, and when that reaches histories and models. The data are simulated."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import (
    QUICK,
    cli,
    copy_of,
    costs,
    journal_of,
    make_project,
    orders,
    payments,
    predict,
    run_stages,
)
from rarefold import load_model
from rarefold.project.data import ledger
from rarefold.project.versions.intake import Rejected
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.update import learner_for, update

pytestmark = pytest.mark.filterwarnings("ignore")
PATIENT = {"update.max_growth": 99.0, "update.max_drop": 1.0, "update.max_drift": 1.0}
PLAIN = QUICK | PATIENT | {"evaluate.baselines": False, "split.evaluation": "folds"}
TABLE = orders(1400).assign(day=np.arange(1400) // 10)
PAST, LATER = TABLE[:1000], TABLE[1000:]
IS_OLD = LATER["day"] <= LATER["day"].max() - 7
CASES = LATER[IS_OLD & (LATER["label"] == "fraud")][["order_id"]]


def ran(folder, table, changes, target="label"):
    project = make_project(folder, table, PLAIN | changes, target=target)
    run_stages(project)
    return project


def give(project, table, name="given.csv", force=False):
    table.to_csv(project.root / name, index=False)
    return update(project, project.params(), project.root / name, force)


def score(project, table, *flags):
    """Score rows of which some may be doubtful."""
    table.to_csv(project.root / "rows.csv", index=False)
    status, said = cli(project.root, "predict", "rows.csv", "-o", "out.csv", *flags)
    assert status in (0, 3), said
    return pd.read_csv(project.root / "out.csv")


def rows_of(project):
    """The project's rows, with those that wait."""
    learner = learner_for(recovered_history(project), project.params())
    return learner.rows_with(ledger.waiting(project))


@pytest.fixture(scope="module")
def shop_once(tmp_path_factory):
    roles = {"data.id": "order_id", "data.time": "day", "data.label_delay": "7"}
    return ran(tmp_path_factory.mktemp("shop"), PAST, roles)


@pytest.fixture
def shop(shop_once, tmp_path):
    return copy_of(shop_once, tmp_path)


def test_a_bad_time_sets_aside_its_own_row_until_it_is_corrected(shop):
    rows = LATER.astype({"day": object})
    rows.loc[[1100, 1101, 1102], "day"] = [1100, None, "11O"]
    score(shop, rows)
    outcome = give(shop, CASES)
    journal = journal_of(shop)
    assert journal["settled"].tolist() == (IS_OLD & ~LATER.index.isin([1100, 1101, 1102])).tolist()
    assert outcome.rows == len(LATER) - 3 and "O0-1100" in " ".join(outcome.notes)
    score(shop, LATER)
    give(shop, CASES)
    assert journal_of(shop)["label"][IS_OLD.values].tolist() == LATER["label"][IS_OLD].tolist()
    assert sorted(rows_of(shop)["day"]) == TABLE["day"].tolist()


def test_a_list_names_its_rows_exactly_and_says_only_what_it_can(shop):
    case, innocent = CASES.index[0], LATER.index[LATER["label"] == "fine"][0]
    rows = LATER.copy()
    rows.loc[[case, innocent], "order_id"] = ["-ab3", "-Ab3"]
    written = predict(shop, pd.concat([PAST[-300:], rows])).set_axis(TABLE.index[700:])
    cases = written.loc[CASES.index, ["order_id"]]
    with pytest.raises(Rejected, match="'cleared'"):
        give(shop, cases.assign(cleared=np.arange(len(cases)) % 2))
    give(shop, pd.concat([cases, pd.DataFrame({"order_id": ["mistyped"]})]))
    assert not journal_of(shop)["settled"].any()
    # It may repeat the cases of the table, which were never scored.
    give(shop, pd.concat([PAST[:100].query("label == 'fraud'")[["order_id"]], cases]))
    labels = journal_of(shop).set_index("id")["label"]
    assert labels[["-ab3", "-Ab3"]].tolist() == ["fraud", "fine"]
    known = rows_of(shop).sort_values("day", kind="stable")["label"][: 1000 + IS_OLD.sum()]
    assert known.tolist() == (TABLE["label"] == "fraud")[: len(known)].tolist()


def test_a_list_is_learned_whole_again_after_a_rollback(shop):
    predict(shop, LATER)
    first = give(shop, CASES, force=True)
    cli(shop.root, "rollback")
    again = give(shop, CASES, force=True)
    assert (first.status, first.rows) == (again.status, again.rows) == ("published", len(LATER))


def test_a_batch_in_another_unit_is_held_and_a_bad_cell_is_set_aside(shop):
    with pytest.raises(Rejected, match="unit"):
        give(shop, LATER.eval("amount = amount / 1000"))
    rows = LATER.astype({"x": object})
    rows.loc[1001, "x"], rows.loc[1002, "label"], rows.loc[1003, "day"] = "1..2", "fien", 9999
    outcome = give(shop, rows)
    assert outcome.rows == len(LATER) - 3 and len(outcome.notes) == 3
    # The rows come again with their ids, and one has been corrected meanwhile.
    right = LATER.assign(amount=LATER["amount"].mask(LATER.index == 1300, 55.5))
    assert give(shop, right).status == "published"
    assert sorted(rows_of(shop)["amount"]) == sorted([*PAST["amount"], *right["amount"]])
    run_stages(shop, last="split")


def test_an_infinite_value_is_set_aside_and_named(tmp_path):
    table = costs(700).rename_axis("claim_id").reset_index()
    project = ran(
        tmp_path,
        table[:500],
        {
            "data.value": True,
            "data.id": "claim_id",
            "train.classifier": "sklearn.linear_model.RidgeCV",
        },
        "cost",
    )
    answers = predict(project, table[500:])
    outcome = give(project, table[500:][["claim_id", "cost"]].replace(table["cost"][500], np.inf))
    assert outcome.rows == 199 and "Row 2 is left out" in outcome.notes[0]
    np.testing.assert_allclose(journal_of(project)["expected"], answers["expected"])


def test_a_season_and_a_week_without_a_case_are_no_fault(tmp_path):
    rng = np.random.default_rng(0)
    day = np.arange(4000) // 10
    is_winter = day % 100 >= 80
    columns = {"pipe_id": np.arange(4000), "day": day, "x": rng.normal(size=4000).round(4)}
    table = pd.DataFrame(columns).assign(
        label=(rng.random(4000) < np.where(is_winter, 0.3, 0.02)) * 1
    )
    table.loc[3000:3099, "label"] = 0
    project = ran(
        tmp_path, table[:3000], {"data.id": "pipe_id", "data.time": "day", "data.label_delay": "1"}
    )
    predict(project, table[3000:3060])
    with pytest.raises(Rejected, match="No row of it has a label"):
        give(project, table[3000:3060][["pipe_id"]].assign(label=None))
    give(project, table[:0][["pipe_id"]])
    assert (journal_of(project)["label"] == "0").sum() == 50
    predict(project, table[3800:])
    give(project, table[3800:][["pipe_id", "label"]])
    assert not journal_of(project)["suspect"].any()


def test_labels_reach_histories_without_retraining_and_suspect_ones_once_accepted(tmp_path):
    table = payments(1800).rename_axis("payment_id").reset_index()
    project = ran(tmp_path, table[:1400], {"data.entity": "card", "data.time": "paid"}, "fraud")
    model, later, asked = load_model(project.model), table[1400:1750], table[1750:]

    def assert_history_has(labels):
        rows = pd.concat([later, asked])
        expected = model.replay(rows, labels.reindex(rows.index))[len(later) :, 1]
        np.testing.assert_allclose(predict(project, asked, "--dry-run")["probability"], expected)

    predict(project, later)
    frauds = later[later["fraud"] == 1]
    for _ in range(2):
        with pytest.raises(Rejected):
            give(project, frauds[["payment_id", "fraud"]], "frauds.csv")
    assert journal_of(project)["suspect"].sum() == len(frauds)
    assert_history_has(later["fraud"][:0])
    assert cli(project.root, "journal", "accept", "frauds.csv")[0] == 0
    assert_history_has(frauds["fraud"])
    assert cli(project.root, "journal", "withdraw", "frauds.csv")[0] == 0
    assert_history_has(later["fraud"][:0])
    project.edit_params({"update.max_rate_change": None})
    give(project, later[["payment_id", "fraud"]])
    if recovered_history(project).current > 1:  # so much has changed that a promise was broken
        cli(project.root, "rollback")
    assert_history_has(later["fraud"])

    card, paid = later[["card", "paid"]].iloc[0]
    said = cli(project.root, "journal", "forget", card, "--time", paid)[1]
    assert "Deleted 1 row" in said and "table.csv" not in said and "data/batches/" in said
    said = cli(project.root, "journal", "forget", card)[1]
    assert card not in journal_of(project)["entity"].tolist()
    assert f'"{card}"'.encode() not in project.journal.read_bytes()
    assert "table.csv has it" in said and "data/batches/" in said


def test_predict_sees_logged_events_as_evaluate_does_wherever_they_were_given(tmp_path):
    rng, broke, rows, log = np.random.default_rng(0), np.zeros(150, bool), [], []
    pipes = pd.DataFrame(
        {"pipe": [f"P{n}" for n in range(150)], "length": rng.uniform(20, 300, 150)}
    )
    for year in range(2003, 2019):
        rows.append(pipes.assign(date=pd.Timestamp(year, 1, 1)))
        broke = rng.random(150) < np.where(broke, 0.5, 0.03)
        log.append(rows[-1][broke].assign(date=pd.Timestamp(year, 4, 9)))
    logs = [pd.concat(log[:end])[["pipe", "date"]] for end in (13, 14, 15)]
    logs[0].to_csv(path := tmp_path / "log.csv", index=False)
    roles = {"data.entity": "pipe", "data.time": "date", "data.horizon": "365D"}
    project = ran(tmp_path, pd.concat(rows[:13]), roles | {"data.events": str(path)}, "class")
    model = load_model(project.model).model_
    later = model.schema.conform(pd.concat(rows[13:], ignore_index=True))
    columns = model.history.columns_for(later, model.schema, np.zeros(len(later), int), logs[2])
    tested = model.probabilities(later.join(columns))[:, 1].reshape(3, -1)
    np.testing.assert_allclose(load_model(project.model).predict_proba(rows[13])[:, 1], tested[0])
    np.testing.assert_allclose(predict(project, rows[13])["probability"], tested[0])
    stale = score(project, rows[14], "--dry-run")
    assert np.abs(stale["probability"] - tested[1]).max() > 0.1 and stale["doubtful"].notna().all()
    logs[1].to_csv(project.root / project.params().data.events, index=False)
    np.testing.assert_allclose(predict(project, rows[14])["probability"], tested[1])
    assert give(project, log[14][["pipe", "date"]]).status == "waiting"
    np.testing.assert_allclose(predict(project, rows[15])["probability"], tested[2])
    assert give(project, log[15][["pipe", "date"]], force=True).status == "published"
    run_stages(project)
    assert recovered_history(project).current == 2
    assert len(pd.read_parquet(project.interim("split") / "log.parquet")) == sum(map(len, log))
    assert json.loads((project.batches / "learned.json").read_text())["format"] == 2
    assert cli(project.root, "journal", "withdraw", "given.csv")[0] == 0
    assert "`rarefold rollback 1`" in cli(project.root, "monitor")[1]
    assert cli(project.root, "rollback", 1)[0] == 0
    assert "withdrawn" not in cli(project.root, "monitor")[1]
