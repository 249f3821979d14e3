"""What a statistician checks by hand in a cohort's report. All the cohorts are simulated."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from helpers import QUICK, cli, cohort, make_project, predict, run_stages
from rarefold._core.findings import OpenQuestions
from rarefold.history.censoring import Censoring
from rarefold.impute.multiple import imputations
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.subgroups import by_site
from rarefold.steps.odds import confidence_limits

FOLLOWED = QUICK | {"evaluate.baselines": False, "data.follow_up": "days", "data.horizon": 365}
INIT = ("init", "study", "--data", "table.csv", "--target", "status", "--horizon", 365)


def test_the_risk_is_right_where_the_sick_leave_later_at_first_and_sooner_in_the_end():
    by_weights, by_one_curve = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(4000, 3))
        hazard = 0.008 * np.exp(1.2 * X[:, 0])
        death = rng.exponential(1 / hazard)
        left = 7.5 * rng.weibull(2 * np.exp(0.25 * X[:, 0].clip(-2, 2)), len(X))
        followed = np.where(death <= left, -death, left)
        for ratios, columns in ((by_weights, X), (by_one_curve, X[:, :0])):
            censoring = Censoring(followed, 10, pd.DataFrame(columns).add_prefix("x"), None)
            known = ~censoring.is_censored
            answers = censoring.is_event[known], censoring.weights()[known]
            risk = LogisticRegression().fit(X[known], *answers).predict_proba(X)[:, 1]
            ratios.append(risk.mean() / (1 - np.exp(-10 * hazard)).mean())
    assert np.mean(by_weights) == pytest.approx(1, abs=0.05)
    assert np.mean(by_one_curve) > 1.1


def test_the_mean_risk_and_a_holdouts_subgroups_are_of_the_censored_too(tmp_path):
    table = cohort(3000)[0].drop(columns="centre")
    changes = {"split.evaluation": "holdout", "evaluate.bands": {"marker": [0]}}
    project = make_project(tmp_path, table, FOLLOWED | changes, target="died")
    run_stages(project)
    paper = project.reports / "paper"
    counts = pd.read_csv(paper / "characteristics.csv", thousands=",", nrows=1).iloc[0]
    assert pd.read_csv(paper / "subgroups.csv")["rows"].sum() == counts["test: all"]
    assert counts["test: all"] == pytest.approx(3000 * project.params().split.test_size, rel=0.1)
    assert counts["test: all"] + counts["development: all"] == 3000
    assert counts["whole cohort: no event by 365"] == (table["days"] >= 365).sum()

    others = cohort(1500, 1)[0].drop(columns="centre").eval("marker = marker + 1e-4")
    others.to_csv(tmp_path / "others.csv", index=False)
    assert cli(project.root, "evaluate", tmp_path / "others.csv", "--out", tmp_path / "out")[0] == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    risk = predict(project, others)["probability"]
    assert metrics["mean_probability"] == pytest.approx(risk.mean(), rel=1e-4)
    high = metrics["subgroups"]["marker"]["0 and over"]["mean_probability"]
    assert high == pytest.approx(risk[others["marker"] >= 0].mean(), rel=1e-4)


@pytest.mark.parametrize("role", ["time", "group"])
def test_the_censored_are_on_the_side_of_their_period_or_group(tmp_path, role):
    table = cohort(1500)[0].drop(columns="centre")
    table["unit"] = np.random.default_rng(1).permutation(1500) // 5
    changes = {"split.evaluation": "holdout", f"data.{role}": "unit", "evaluate.by": ["half"]}
    table["half"] = np.where(table["unit"] < 150, "early", "late")
    project = make_project(tmp_path, table, FOLLOWED | changes, target="died")
    run_stages(project)
    counts = pd.read_csv(project.reports / "paper/subgroups.csv")["rows"]
    assert counts.sum() == pytest.approx(1500 * project.params().split.test_size, rel=0.15)
    assert len(counts) == 1 if role == "time" else (counts % 5 == 0).all()


@pytest.mark.parametrize("labels", [("alive", "dead"), ("A", "D")])
def test_init_questions_a_reversed_event_and_counts_the_censored(tmp_path, labels):
    rng = np.random.default_rng(0)
    death, left = rng.exponential(3000, 1500), rng.uniform(100, 700, 1500)
    columns = {"age": rng.normal(60, 9, 1500), "futime": np.minimum(death, left).round()}
    table = pd.DataFrame(columns).assign(status=np.where(death <= left, *labels[::-1]))
    table.to_csv(tmp_path / "table.csv", index=False)
    status, said = cli(tmp_path, *INIT, "--positive", labels[1])
    assert status and "--follow-up" in said and "futime" in said
    given = *INIT, "--follow-up", "futime", "--positive"
    status, said = cli(tmp_path, *given, labels[0])
    assert status and f"--positive {labels[1]}" in said and "--drop" not in said
    status, said = cli(tmp_path, *given, labels[1])
    assert status == 0 and f"{((death > left) & (table['futime'] < 365)).sum():,}" in said
    risk = float(said.partition("the risk by 365 is ")[2].partition("%")[0])
    assert risk == pytest.approx(100 * (1 - np.exp(-365 / 3000)), abs=2)
    insisting = "init", "other", *given[2:], labels[0], "--keep", "status"
    status, said = cli(tmp_path, *insisting)
    assert status == 0, said


def test_small_sites_do_not_raise_the_pooled_observed_over_expected():
    rng, found = np.random.default_rng(0), []
    site, rows = np.arange(320) % 16, pd.DataFrame(index=range(320))
    for _ in range(25):
        risk = expit(rng.normal(-2, 0.7, 320))
        codes = (rng.random(320) < risk) * 1
        answers = np.column_stack([1 - risk, risk]), codes, [1], np.empty((320, 0))
        judged = HeldOutPredictions(rows, codes, np.arange(320), *answers, site)
        ratio = by_site(judged)["pooled"]["observed_over_expected"]
        assert ratio["value"] == pytest.approx(codes.sum() / risk.sum(), abs=0.05)
        found.append(ratio["low"] < 1 < ratio["high"])
    assert np.mean(found) > 0.85


@pytest.mark.parametrize("is_flag", [False, True])
def test_more_visits_tell_nothing_more_of_a_value_that_a_patient_lacks(is_flag):
    rng = np.random.default_rng(0)
    own = 1.0 * (rng.random(400) < 0.5) if is_flag else rng.normal(size=400)
    y = (rng.random(400) < expit(own - 1.5)) * 1
    own[rng.random(400) < 0.6] = np.nan
    widths = []
    for visits in (1, 6):
        patient = np.repeat(np.arange(400), visits)
        X = np.column_stack([own[patient], rng.normal(size=len(patient))])
        tables = imputations(X, y[patient], 60, rng, units=patient)
        widths.append(np.ptp(confidence_limits(tables, y[patient], np.ones(len(X)), patient)[0][1]))
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def trial(rows, seed):
    """Patients who are followed for 300 to 1,500 days, unless they die."""
    rng = np.random.default_rng(seed)
    marker, left = rng.normal(size=rows).round(3), rng.uniform(300, 1500, rows)
    death = rng.exponential(1200 * np.exp(-marker))
    table = pd.DataFrame({"marker": marker, "era": rng.choice(["early", "late"], rows)})
    return table.assign(days=np.minimum(death, left).round(1), died=(death <= left) * 1)


def test_an_outside_cohort_is_judged_only_where_its_outcomes_can_be_known(tmp_path):
    project = make_project(tmp_path, trial(600, 0), FOLLOWED, target="died")
    run_stages(project)

    def evaluated(table, name):
        table.to_csv(tmp_path / "outside.csv", index=False)
        return cli(project.root, "evaluate", "../outside.csv", "--out", tmp_path / name)

    outside = trial(800, 1)
    is_late = outside["era"] == "late"
    ends = np.random.default_rng(0).uniform(50, 350, 800).round(1)
    short = outside.assign(
        died=outside["died"] * ~(is_late & (outside["days"] > ends)),
        days=outside["days"].mask(is_late, np.minimum(outside["days"], ends)),
    )
    short.loc[is_late.idxmax(), ["days", "died"]] = 360, 1  # the era's last patient dies
    assert evaluated(short, "whole")[0] == evaluated(short[~is_late], "early")[0] == 0
    whole, early = (
        json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("whole", "early")
    )
    for name in ("roc_auc", "rare_rate", "mean_probability"):
        assert whole[name] == pytest.approx(early[name])
    flow = pd.read_csv(tmp_path / "whole/paper/flow.csv")["rows"].tolist()
    assert (flow[0], flow[2], sum(flow[1:])) == (800, is_late.sum(), 800)
    assert f"Of the {is_late.sum()} rows" in (tmp_path / "whole/paper/methods.txt").read_text()

    in_hours, opposite = outside.eval("days = days * 24"), outside.eval("died = 1 - died")
    for table, remedy in ((in_hours, "Convert it"), (opposite, "Code 'died'")):
        status, said = evaluated(table, "wrong")
        assert (status, remedy in said) == (3, True), said
    with pytest.raises(OpenQuestions, match="Which label is the event"):
        make_project(tmp_path / "opposite", opposite, FOLLOWED, target="died")
