"""Calendar spans, the season, a log's precision and the rule `top_per`, on simulated rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, fleet
from rarefold import RareClassifier, RarefoldError
from rarefold._core.errors import BatchWarning
from rarefold.schema.timeline import as_dates, duration_in_ticks, later, ticks
from test_register import examined, questions

TOP = {"rule": "top_per", "max_alarms": 5.0, "period": "week"}
PUMPS = {"data.entity": "pump", "data.time": "time"}


def cases(start, days, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    times = pd.date_range(start, periods=12 * days, freq="2h")
    X = pd.DataFrame({"time": times, "x": rng.normal(shift, 1, len(times))})
    return X, X["x"] + rng.normal(size=len(X)) > 2


@pytest.mark.parametrize(("text", "months"), [("1M", 1), ("3 months", 3), ("1Y", 12), ("2y", 24)])
def test_months_and_years_follow_the_calendar(text, months):
    days = pd.date_range("2023-01-01 06:00", "2025-01-01")
    expected = (days + pd.DateOffset(months=months)).where(
        ~days.is_month_end, days + pd.offsets.MonthEnd(months)
    )
    span = duration_in_ticks("data.horizon", text, of_dates=True)
    assert (as_dates(later(ticks(days), span)) == expected).all()
    assert (as_dates(ticks(days) + span) != expected).any()


def test_a_winter_that_spans_the_new_year_is_learned():
    rng = np.random.default_rng(0)
    time = pd.Series(pd.date_range("2020-01-01", "2023-12-31", freq="8h"))
    X = pd.DataFrame({"time": time, "x": rng.normal(size=len(time))})
    y = rng.random(len(X)) < np.where(time.dt.month.isin([11, 12, 1, 2]), 0.3, 0.02)
    old = time < "2023"
    model = RareClassifier(time="time", **LINEAR).fit(X[old], y[old])
    assert roc_auc_score(y[~old], model.predict_proba(X[~old])[:, 1]) > 0.75


def test_top_per_keeps_its_limit_when_the_risk_rises_and_needs_a_whole_period():
    X, y = cases("2024-01-01", 140)
    model = RareClassifier(time="time", threshold=TOP, **LINEAR).fit(X, y)
    later_rows, _ = cases("2024-06-03", 21, shift=0.7, seed=1)
    risk = pd.Series(model.predict_proba(later_rows)[:, 1])
    top = risk.groupby(later_rows["time"].dt.isocalendar().week).nlargest(5)
    assert set(np.flatnonzero(model.predict(later_rows))) == set(top.index.get_level_values(1))
    with pytest.warns(BatchWarning, match="no flag"):
        assert not model.predict(later_rows[:30]).any()
    folds = model.model_.cross_fit.predictions
    weeks = X["time"].dt.isocalendar().week.to_numpy()[folds.positions]
    assert pd.Series(folds.predicted).groupby(weeks).sum().max() == 5
    with pytest.raises(RarefoldError, match=r"top_per needs data\.time"):
        RareClassifier(threshold=TOP, **LINEAR).fit(X, y)


def test_a_log_of_days_stops_a_horizon_of_hours(tmp_path):
    readings, log = fleet(pumps=4)
    hourly = readings.assign(time=readings["time"] + pd.Timedelta("9h")).drop(columns="failed")
    (question,) = questions(tmp_path, hourly, log, PUMPS | {"data.horizon": "18h"})
    examined(tmp_path, hourly, log, PUMPS | [*question.answers.values()][-1])


def test_a_logs_placeholder_can_be_declared_missing(tmp_path):
    readings, log = fleet(pumps=4)
    placeholders = log[:3].assign(time=pd.Timestamp("1900-01-01"))
    arguments = tmp_path, readings.drop(columns="failed"), pd.concat([placeholders, log])
    keys = PUMPS | {"data.horizon": "7D"}
    question = questions(*arguments, keys)[0]
    assert len(examined(*arguments, keys | next(iter(question.answers.values()))).log) == len(log)
