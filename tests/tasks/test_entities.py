"""`RareClassifier` on entities that recur over time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from helpers import LINEAR, fleet, payments
from rarefold import RareClassifier, load_model
from rarefold.model import held_out

PUMPS = {"entity": "pump", "time": "time", "horizon": "5D"}
CARDS = {"entity": "card", "time": "paid", "label_delay": "12h"}


def divided(table, label, time):
    is_early = table[time] < table[time].quantile(0.65)
    X, y = table.drop(columns=label), table[label]
    return X[is_early], y[is_early], X[~is_early], y[~is_early]


@pytest.fixture(scope="module")
def pumps():
    X, y, later, later_y = divided(fleet()[0], "failed", "time")
    return RareClassifier(**PUMPS, **LINEAR).fit(X, y), X, y, later, later_y


def test_the_default_model_finds_the_terminal_that_has_gone_bad():
    X, y, later, later_y = divided(payments(), "fraud", "paid")
    model = RareClassifier(**CARDS).fit(X, y)
    alone = RareClassifier(time="paid", **LINEAR).fit(X.drop(columns="card"), y)
    assert roc_auc_score(later_y, model.replay(later, later_y)[:, 1]) > 0.8
    assert roc_auc_score(later_y, alone.predict_proba(later)[:, 1]) < 0.65
    parts = model.explain(later.head(40))
    assert parts.abs().mean().idxmax() == "earlier events of terminal"


def test_a_rise_against_the_entitys_own_level_warns_of_its_failure(pumps):
    model, _, _, later, later_y = pumps
    truth = model.outcomes(later, later_y)
    is_known = ~np.isnan(truth)
    assert roc_auc_score(truth[is_known], later["vibration"][is_known]) < 0.75
    assert roc_auc_score(truth[is_known], model.predict_proba(later)[is_known, 1]) > 0.95
    assert model.score(later, later_y) > 0.85


def test_scoring_changes_nothing_and_a_saved_model_and_its_pipeline_agree(pumps, tmp_path):
    model, X, y, later, later_y = pumps
    expected = model.predict_proba(later)
    model.replay(later, later_y)
    model.save(tmp_path / "model.skops")
    assert b"P11" not in (tmp_path / "model.skops").read_bytes()
    for same in (model, load_model(tmp_path / "model.skops"), clone(model).fit(X, y)):
        np.testing.assert_array_equal(same.predict_proba(later), expected)
    # The pipeline is uncalibrated, also for the lateness of these rows' labels.
    scores, rows = model.pipeline_.decision_function(later), model._rows(later)
    np.testing.assert_allclose(scores, model.steps_.scores(rows))
    is_punctual = rows["earlier events of pump: late by"] == 0
    assert is_punctual.any()
    answers = model.model_.head.probabilities(scores)
    np.testing.assert_allclose(answers[is_punctual], expected[is_punctual])
    assert set(model.feature_names_in_) == set(X)


def test_folds_run_forward_with_a_gap_for_the_horizon_and_the_delay(pumps, monkeypatch):
    _, X, y, _, _ = pumps
    gaps = []

    def recording(steps, rows, folds):
        times = rows.X["time"]
        gaps.extend(times.iloc[test].min() - times.iloc[train].max() for train, test in folds)
        return held_out.fold_jobs(steps, rows, folds)

    monkeypatch.setattr("rarefold.model.fitting.fold_jobs", recording)
    RareClassifier(**PUMPS, **LINEAR, label_delay=pd.Timedelta(days=2)).fit(X, y)
    assert gaps == [pd.Timedelta(days=7)] * 3


@pytest.mark.parametrize(
    "methods", [{"sampler": "smote"}, {"sampler": "tangent", "imputer": "em"}, {"imputer": "auto"}]
)
def test_samplers_and_imputers_work_with_a_history(pumps, methods):
    _, X, y, later, later_y = pumps
    X = X.assign(heat=X["heat"].mask(X.index % 7 == 0))
    model = RareClassifier(**PUMPS, **LINEAR, **methods).fit(X, y)
    assert model.score(later, later_y) > 0.85


def test_a_gap_is_filled_from_the_entitys_own_past(pumps):
    _, X, y, later, _ = pumps
    model = RareClassifier(**PUMPS, **LINEAR, imputer="time_series").fit(X, y)
    rows = later.assign(vibration=later["vibration"].mask(later.index == later.index[5]))
    filled = model.pipeline_[0].transform(rows)["vibration"]
    assert filled.iloc[5] == later["vibration"].iloc[4]
    with pytest.warns(UserWarning, match="name data.entity"):
        RareClassifier(time="time", imputer="time_series", **LINEAR).fit(X.drop(columns="pump"), y)


def test_entities_that_count_from_their_own_start_stay_whole():
    table = fleet(pumps=40, days=60)[0]
    table = table[table.groupby("pump")["failed"].cumsum() - table["failed"] == 0]
    table = table.assign(time=table.groupby("pump").cumcount())
    model = RareClassifier(entity="pump", time="time", horizon=5, **LINEAR)
    model.fit(table.drop(columns="failed"), table["failed"])
    assert not model.schema_.timeline.shared_calendar
    assert (
        len(model.model_.cross_fit.held_out.positions)
        == model.schema_.training_rows
        == len(table) - 40
    )
    assert model.about_["cross_validation"]["roc_auc"] > 0.95


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(time=rows["time"] - pd.Timedelta(days=30)), "wound back"),
        (lambda rows: rows.assign(time=rows["time"] + pd.Timedelta(days=30)), "rows in between"),
        (lambda rows: rows.assign(pump="no. " + rows["pump"]), "written as in training"),
    ],
)
def test_rows_that_get_too_little_history_give_a_warning(pumps, change, message):
    model, _, _, later, _ = pumps
    with pytest.warns(UserWarning) as caught:
        model.predict_proba(change(later))
    assert any(message in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"entity": "pump"}, "needs data.time"),
        ({"time": "time", "horizon": "5D"}, "needs data.entity"),
        (PUMPS | {"horizon": 5}, "a number and a unit"),
        (PUMPS | {"horizon": "400D"}, "No row is known"),
        (PUMPS | {"cv": KFold()}, "cannot be a splitter"),
        (PUMPS | {"cv": "stratified"}, "entity's future"),
        (PUMPS | {"entity": "heat", "settings": {"data.group": "heat"}}, "both data.entity"),
        ({"time": "time", "threshold": "events_caught"}, "needs data.entity"),
    ],
)
def test_settings_that_cannot_work_are_refused(pumps, arguments, message):
    _, X, y, _, _ = pumps
    with pytest.raises(ValueError, match=message):
        RareClassifier(**arguments, **LINEAR).fit(X, y)


def test_a_row_without_a_time_is_named(pumps):
    model, _, _, later, _ = pumps
    with pytest.raises(ValueError, match=f"Row {later.index[3]} has no 'time'"):
        model.predict(later.assign(time=later["time"].mask(later.index == later.index[3])))
