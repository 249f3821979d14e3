"""Panels of two to five periods. Data are simulated."""

import json
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, QUICK, make_project, predict, run_stages, update
from rarefold import RareClassifier, RareRegressor, load_model
from rarefold.project.run.verdict import verdict


def policies(years, count=1500):
    """Return yearly rows with a year more than `years`, and each one's true chance of a claim."""
    rng = np.random.default_rng(0)
    year = np.repeat(2016 + np.arange(years + 1), count)
    size, frailty = np.tile(rng.normal(size=(2, count)), years + 1)
    policy = np.tile([f"p{number}" for number in range(count)], years + 1)
    table = pd.DataFrame({"policy": policy, "year": year, "size": rng.normal(size, 0.1)})
    chance = expit(size + frailty - 2.5)
    return table.assign(claim=(rng.random(len(year)) < chance).astype(int)), chance


@pytest.mark.parametrize(("years", "delay"), [(2, None), (2, 1), (3, 1), (5, None), (3, "1Y")])
def test_a_short_panel_is_calibrated_for_the_next_period(years, delay):
    table, chance = policies(years)
    is_past = table["year"] < 2016 + years
    if delay == "1Y":  # each policy is renewed on its own day
        days = pd.to_timedelta(np.arange(len(table)) % 1500 % 300, "D")
        table["year"] = pd.to_datetime(table["year"].astype(str)) + days
    X, y = table.drop(columns="claim"), table["claim"]
    model = RareClassifier(entity="policy", time="year", label_delay=delay, **LINEAR)
    model.fit(X[is_past], y[is_past])
    sent = table.index >= 1500 * (years - 1)
    with warnings.catch_warnings(action="ignore"):  # of the rows that only bring their labels
        risk = model.replay(X[sent], y[sent])[-1500:, 1]
    assert risk.mean() == pytest.approx(chance[-1500:].mean(), rel=0.12)
    later = roc_auc_score(y[-1500:], risk)
    assert later > roc_auc_score(y[-1500:], X["size"][-1500:]) - 0.005
    # The tested rows had shorter histories, so the figure is cautious.
    assert later - 0.08 < model.about_["cross_validation"]["roc_auc"] < later + 0.04
    held_out = model.model_.cross_fit.held_out
    assert pd.Series(held_out.folds).groupby(held_out.positions % 1500).nunique().max() == 1


def test_a_short_panels_total_is_that_of_all_its_years():
    table, _ = policies(3)
    level = table["year"].map({2016: 0.7, 2017: 1.0, 2018: 1.3, 2019: 1.0})
    y = table.pop("claim") * level * np.random.default_rng(1).gamma(2, 500, len(table))
    is_past = table["year"] < 2019
    model = RareRegressor(entity="policy", time="year", cut=">2000", regressor=RidgeCV())
    model.fit(table[is_past], y[is_past])
    assert model.predict(table[~is_past]).mean() == pytest.approx(y[is_past].mean(), rel=0.1)


def test_a_stored_history_keeps_the_hash_by_which_a_run_knows_its_model(tmp_path):
    table, _ = policies(2, count=300)
    model = RareClassifier(entity="policy", time="year", **LINEAR)
    model.fit(table.drop(columns="claim"), table["claim"]).save(tmp_path / "model.skops")
    stored = load_model(tmp_path / "model.skops")
    assert joblib.hash(stored.model_.history) == joblib.hash(model.model_.history)


def test_a_project_of_two_years_says_what_its_test_shows_and_learns_a_third(tmp_path):
    table, chance = policies(3, count=500)
    roles = {"data.entity": "policy", "data.time": "year", "split.evaluation": "folds"}
    project = make_project(tmp_path, table[:1000], QUICK | roles, target="claim")
    run_stages(project)
    metrics = json.loads((project.reports / "metrics.json").read_text())
    assert "2 periods, too few for folds in time" in " ".join(verdict(metrics))
    report = (project.reports / "report.html").read_text()
    assert "too few for folds in time" in report
    assert "a fit on earlier rows" not in report
    assert "published" in update(project, table[1000:1500])[1]
    answers = predict(project, table[1500:].drop(columns="claim"))
    assert answers["probability"].mean() == pytest.approx(chance[1500:].mean(), rel=0.2)
