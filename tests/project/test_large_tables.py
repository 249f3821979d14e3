"""Tables above `data.max_rows`. All are simulated."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit
from sklearn.metrics import average_precision_score, roc_auc_score

from helpers import QUICK, cli, compared_baseline, make_project, run_stages, update
from rarefold import load_model
from rarefold._core.errors import RarefoldError
from rarefold._core.files import read_json
from rarefold._core.findings import OpenQuestions
from rarefold.classify.blend import BlendClassifier
from rarefold.history.outcomes import EVENT_TIME
from rarefold.metrics.intervals import proportion
from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine
from rarefold.project.data.split import TrainTestSplit
from rarefold.project.data.streaming import require_whole_table
from rarefold.project.versions.gate import _rates_in_time
from rarefold.schema.sampled import STANDS_FOR, SampledRows, hard_table, to_learn

MOST = 2_000
SAMPLED = {"data.max_rows": MOST, "split.evaluation": "folds", "evaluate.baselines": False}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("rarefold.reading.parquet.CHUNK_CELLS", 30_000)
    monkeypatch.setattr("rarefold.reading.delimited.BLOCK", 200_000)
    monkeypatch.setattr("rarefold.project.data.long_series.PIECE_ROWS", 2_500)


def loans(rows=20_000, seed=0, base=-6.0):
    rng = np.random.default_rng(seed)
    debt, income = rng.normal(size=(2, rows)).round(4)
    region = rng.choice(["north", "south", "west"], rows)
    is_bad = rng.random(rows) < expit(base + 1.8 * debt - 0.7 * income + (region == "west"))
    table = pd.DataFrame({"debt": debt, "income": income, "region": region})
    table.loc[rng.random(rows) < 0.1, "income"] = np.nan
    return table.assign(label=np.where(is_bad, "bad", "good"))


def examined(path, most=MOST, stop=True, **keys):
    changes = {f"data.{key}": value for key, value in ({"target": "label"} | keys).items()}
    return examine(path, Params().changed(changes | {"data.max_rows": most}), stop=stop)


def saved(table, path):
    table.to_parquet(path, index=False)
    return path


def test_a_messy_file_streams_to_the_values_and_counts_of_a_whole_reading(tmp_path):
    table = loans(9_000)
    table["opened"] = pd.date_range("2020-01-01", periods=9_000, freq="h").strftime("%d.%m.%Y")
    table.loc[::50, "region"] = " NORTH"
    table.loc[::7, "label"] = None
    table.to_csv(path := tmp_path / "loans.csv", sep=";", decimal=",", na_rep="n/a", index=False)
    path.write_text("Loans\n\n" + path.read_text())
    whole, sample = examined(path, 9_000), examined(path)
    assert whole.streamed is None and len(sample.rows) <= MOST
    assert_frame_equal(sample.rows.drop(columns=STANDS_FOR), whole.rows.loc[sample.rows.index])
    assert sample.rows["label"].sum() == whole.rows["label"].sum()
    for key in ("rows", "unlabelled_rows", "classes", "columns"):
        assert sample.profile()[key] == whole.profile()[key]

    left_out = whole.rows.index.difference(sample.source.table.index.union(sample.rows.index))
    lines = path.read_text().split("\n")
    lines[left_out[-1] - 1] = "lost;" + lines[left_out[-1] - 1].partition(";")[2]
    path.write_text("\n".join(lines))
    with pytest.raises(OpenQuestions, match=f"'lost' in row {left_out[-1]}"):
        examined(path)


def test_copies_are_kept_in_proportion_and_very_many_rare_rows_are_sampled(tmp_path):
    table = loans(base=-2)
    table.iloc[::2] = [0.0, 0.0, "north", "good"]
    rows = examined(saved(table, tmp_path / "loans.parquet")).rows
    weights = rows[STANDS_FOR]
    assert weights[rows["debt"] == 0].sum() == pytest.approx(10_000, rel=0.08)
    assert len(rows) <= MOST and weights[rows["label"] == 1].min() > 2
    assert weights.groupby(rows["label"]).sum().tolist() == pytest.approx(
        table["label"].value_counts().tolist()
    )


def test_groups_are_kept_or_left_out_whole(tmp_path):
    table = loans(base=-7.5).assign(firm=np.random.default_rng(0).permutation(20_000) // 5)
    rows = examined(saved(table, tmp_path / "loans.parquet"), group="firm").rows
    assert set(rows["firm"].value_counts()) == {5}
    assert rows["label"].sum() == (table["label"] == "bad").sum()
    assert rows[STANDS_FOR].sum() == pytest.approx(len(table))


def test_a_percentage_is_cut_where_the_whole_table_has_it(tmp_path):
    table = loans()
    table["label"] = np.exp(table["debt"] + np.random.default_rng(1).normal(size=len(table)))
    path = saved(table, tmp_path / "loans.parquet")
    whole, sample = (examined(path, most, cut="top 1%") for most in (20_000, MOST))
    assert sample.task.schema.cut == whole.task.schema.cut
    assert sample.rows["label"].sum() == 200


def test_the_hard_rows_teach_a_member_on_the_scale_of_the_others():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100_000, 2))
    codes = (rng.random(len(X)) < expit(2 * X[:, 0] - 6)).astype(int)
    weights = np.where(codes, 1, np.where(X[:, 0] > 1.2, 4, 40))
    kept = rng.random(len(X)) * weights < 1
    rows = SampledRows(pd.DataFrame(X[kept]), codes[kept], kept.nonzero()[0], weights=weights[kept])
    plain = to_learn(rows)
    hard = hard_table(rows, -plain.X.to_numpy(), np.asarray)
    assert np.bincount(*hard[1:]) == pytest.approx(np.bincount(codes), rel=0.15)
    assert sorted(hard[0][hard[1] == 1, 0]) == sorted(-X[codes == 1, 0])
    hard = hard_table(rows, plain.X.to_numpy(), np.asarray)
    blend = BlendClassifier(4, 60, random_state=0).fit(plain.X, plain.codes, hard_table=hard)
    usual, weighted = blend.member_scores(plain.X[plain.codes == 1])[:, 2:4].T
    assert blend.members_[3][1].booster.l2_regularization == 50
    assert np.median(usual - weighted) == pytest.approx(0, abs=0.4)


def test_a_sample_loses_the_seldom_flags_that_say_nothing():
    rng = np.random.default_rng(0)
    codes = (np.arange(6_000) < 1_200) * 1
    idle = np.arange(6_000) % 50 == 0
    telling = rng.random(6_000) < np.where(codes, 0.06, 0.01)
    X = np.column_stack([idle, rng.normal(size=6_000), telling, np.arange(6_000) % 2])
    blend = BlendClassifier(4, 6, random_state=0)
    assert blend.fit(X, codes).kept_ is None
    assert blend.fit(X, codes, hard_table=(X, codes, np.ones(6_000))).kept_.tolist() == [1, 2, 3]
    assert np.diff(blend.decision_function([[0, 0, 0, 0], [0, 0, 1, 0]])) > 0


def test_weights_move_a_rate_and_add_nothing_to_its_sample_size():
    hits, units = np.arange(100) < 20, np.arange(100)
    plain, heavy = proportion(hits, units), proportion(hits, units, np.full(100, 30.0))
    assert (heavy["low"], heavy["high"]) == pytest.approx((plain["low"], plain["high"]))
    assert proportion(hits, units, np.where(hits, 1, 4.0))["share"] == pytest.approx(20 / 340)


@pytest.mark.parametrize(
    "keys",
    [
        {"label_delay": "40"},
        {"horizon": "30"},
        {"horizon": "30", "label_delay": "10", "events": True},
    ],
)
def test_a_sample_of_entities_has_the_history_and_the_outcomes_of_every_row(tmp_path, keys):
    table = loans(8_000, base=-7)
    rng = np.random.default_rng(2)
    table = table.assign(firm=rng.integers(60, size=8_000), day=rng.integers(100, 1_000, 8_000))
    if "events" in keys:
        log = table.loc[table.pop("label") == "bad", ["firm", "day"]]
        keys = keys | {"events": str(saved(log, tmp_path / "log.parquet"))}
    path = saved(table, tmp_path / "loans.parquet")
    whole, sample = (
        examined(path, most, entity="firm", time="day", **keys) for most in (8_000, 1_000)
    )
    assert sample.task.timeline.gap == whole.task.timeline.gap
    expected, _, history = sample.task.examples(whole.rows, whole.log)
    found, _, in_pieces = sample.task.examples(sample.rows, sample.log, sample.left_out)
    assert found[STANDS_FOR].sum() == pytest.approx(len(expected))
    found = found[found.pop(STANDS_FOR) > 0].filter(list(expected))
    assert found[EVENT_TIME].notna().any() and len(found) <= 1_000
    assert_frame_equal(found, expected.loc[found.index], atol=1e-6)
    later = whole.rows[:200].assign(day=1_001)
    assert_frame_equal(
        *(each.recall(later, sample.task.schema).columns for each in (in_pieces, history)),
        atol=1e-6,
    )
    assert np.array_equal(in_pieces.label_ids, history.label_ids)


def test_what_needs_every_row_is_refused_with_the_limit(tmp_path, monkeypatch):
    path = saved(loans().assign(days=np.arange(20_000) % 700), tmp_path / "loans.parquet")
    params = Params().changed({"data.max_rows": MOST, "impute.method": "time_series"})
    with pytest.raises(RarefoldError, match=r"time_series needs every row.* 2,000 rows"):
        require_whole_table(examined(path).rows, params)
    monkeypatch.setattr("rarefold.reading.inputs.MAX_PROBED_BYTES", 0)
    monkeypatch.setattr("rarefold.reading.inputs.MAX_WHOLE_CELLS", 25_000)
    with pytest.raises(RarefoldError, match=r"limit of 5,000 rows.*data\.follow_up"):
        examined(path, follow_up="days", horizon="300", positive=["bad"])


def test_a_register_is_never_sampled(tmp_path):
    pipes = pd.DataFrame({"pipe": np.arange(1_200), "laid": "2000-01-01"})
    pipes["width"] = pipes["pipe"] % 7
    breaks = pipes[::10].assign(date=pd.date_range("2010-01-01", periods=120, freq="15D"))
    log = saved(breaks[["pipe", "date"]], tmp_path / "breaks.parquet")
    keys = {"entity": "pipe", "since": "laid", "every": "1Y", "horizon": "1Y"}
    whole = examined(saved(pipes, tmp_path / "pipes.parquet"), 1_000, events=str(log), **keys)
    assert whole.streamed is None and STANDS_FOR not in whole.rows and len(whole.rows) == 1_200
    require_whole_table(whole.rows, Params().changed({"impute.method": "time_series"}))


def test_the_evidence_is_of_the_whole_table_through_an_update(tmp_path):
    table, fresh, limit = loans(40_000), loans(200_000, seed=1), 0.005
    rule = {"rule": "false_alarm_rate", "max_false_alarm_rate": limit}
    changes = {"train.threshold": rule, "evaluate.by": ["region"], "update.when": "always"}
    project = make_project(tmp_path, table, QUICK | SAMPLED | changes)
    run_stages(project)

    def answers(rows):
        model = load_model(project.model)
        risk = model.predict_proba(rows.drop(columns="label"))[:, 1]
        return (rows["label"] == "bad").to_numpy(), risk, risk >= model.threshold_

    def check_on_fresh_rows():
        truth, risk, alarms = answers(fresh)
        assert risk.mean() / truth.mean() == pytest.approx(1, abs=0.1)
        assert 0.5 < alarms[~truth].mean() / limit < 1.2

    check_on_fresh_rows()
    truth, risk, alarms = answers(table)
    metrics = read_json(project.reports / "metrics.json")
    for name, real in {
        "roc_auc": roc_auc_score(truth, risk),
        "average_precision": average_precision_score(truth, risk),
        "precision": truth[alarms].mean(),
        "false_alarm_rate": alarms[~truth].mean(),
    }.items():
        assert metrics[f"{name}_low"] < real < metrics[f"{name}_high"]
    assert np.sum(metrics["confusion_matrix"]) == len(table)
    assert metrics["promise"]["alarm_share"]["share"] == pytest.approx(alarms.mean(), rel=0.2)
    west = metrics["subgroups"]["region"]["west"]
    assert west["rare_rate"] == pytest.approx(truth[table["region"] == "west"].mean(), rel=0.15)
    n_rare = (table["label"] == "bad").sum()
    assert f"all {n_rare:,} rows of" in (project.reports / "report.html").read_text()

    described = pd.read_csv(project.reports / "paper/characteristics.csv", nrows=1)
    assert described["development: label bad"].item() == n_rare
    compared = compared_baseline(project)
    assert compared["average_precision"] == pytest.approx(
        average_precision_score(truth, risk), abs=0.03
    )
    assert compared["roc_auc"] == pytest.approx(roc_auc_score(truth, risk), abs=0.015)

    status, said = update(project, pd.concat([table[:5_000], loans(500, seed=2)]))
    assert (status, "Give only the new rows" in said) == (3, True), said
    status, said = cli(project.root, "evaluate", "batch.csv", "--out", "out")
    assert (status, "data.max_rows" in said) == (3, True), said
    status, said = update(project, loans(10_000, seed=3))
    assert "published" in said, said
    check_on_fresh_rows()
    metrics = read_json(project.reports / "metrics.json")
    assert metrics["sample"]["rows"] < 2 * MOST
    assert np.sum(metrics["confusion_matrix"]) == pytest.approx(50_000, rel=0.002)
    flow = pd.read_csv(project.reports / "paper/flow.csv", index_col="step")["rows"]
    assert flow["Added by later batches"] == pytest.approx(10_000, rel=0.01)


def test_a_sample_in_time_has_the_tables_seasons_and_takes_no_part_of_its_corrections(tmp_path):
    table = loans().assign(day=np.arange(20_000) // 50, loan_id=[f"L{n}" for n in range(20_000)])
    keys = {"data.time": "day", "data.id": "loan_id"}
    project = make_project(tmp_path, table, QUICK | SAMPLED | keys)
    run_stages(project)
    rows = TrainTestSplit.load(project.interim("split")).train
    rates = (table["label"] == "bad").rolling(4_000).mean().agg(["min", "max"]).tolist()
    model = load_model(project.model).model_
    assert _rates_in_time(rows, 4_000, model) == pytest.approx(rates, rel=0.2)
    status, said = update(
        project, table.query("label == 'good'")[:200][["loan_id"]].assign(label="bad")
    )
    assert (status, "Correct the table itself" in said) == (3, True), said


def test_a_sample_of_values_keeps_the_total(tmp_path):
    def amounts(rows, seed):
        table = loans(rows, seed)
        noise = np.random.default_rng(seed + 9).normal(0, 0.6, rows)
        return table.assign(label=np.exp(3 + 0.6 * table["debt"] + noise).round(2))

    table, fresh = amounts(20_000, 0), amounts(20_000, 1)
    wild = table.assign(label=table["label"].mask(table.index == 7, -987_654))
    with pytest.raises(OpenQuestions, match="-987654"):
        examined(saved(wild, tmp_path / "wild.parquet"), value=True)
    changes = {"data.value": True, "train.folds": 2}
    project = make_project(tmp_path, table, SAMPLED | changes)
    run_stages(project)
    value = read_json(project.reports / "metrics.json")["value"]
    assert value["total"] == pytest.approx(table["label"].sum(), rel=0.04)
    assert value["beyond_95"] == pytest.approx(0.05, abs=0.012)
    expected = load_model(project.model).predict(fresh.drop(columns="label"))
    assert expected.sum() == pytest.approx(fresh["label"].sum(), rel=0.06)
