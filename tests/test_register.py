"""A register and its log of events, on simulated water mains."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import cli, copy_of, predict, run_stages
from rarefold import RarefoldError, load_model
from rarefold._core.files import read_json
from rarefold._core.findings import OpenQuestions
from rarefold.parameters.params import Params
from rarefold.project.data.examined import examine
from rarefold.project.run.verdict import closing_lines
from rarefold.project.scaffold import init_table
from rarefold.quality.logs import objection_to_log
from rarefold.schema.register import Coverage, in_periods
from rarefold.schema.timeline import MONTH, Timeline, as_dates, duration_in_ticks, ticks

KEYS = {"data.entity": "pipe", "data.since": "laid", "data.every": "1Y"}
YEARLY = Timeline("pipe", 12 * MONTH, every=12 * MONTH, since="laid")


def mains(n=500, seed=0):
    """A register, and the breaks from 2005 to 2019 under other names. Some pipes are frail."""
    rng = np.random.default_rng(seed)
    laid = pd.Timestamp("1950-01-01") + pd.to_timedelta(rng.integers(0, 65 * 365, n), "D")
    register = pd.DataFrame({"pipe": [f"P{i}" for i in range(n)], "laid": laid})
    register["material"] = rng.choice(["iron", "pvc"], n)
    register["length"] = rng.lognormal(4, 0.7, n).round(1)
    risk = register["length"] * rng.gamma(1, 1, n) / np.where(register["material"] == "iron", 1, 5)
    years = []
    for year in pd.date_range("2005", "2019", freq="YS"):
        age = (year - laid).days / 365
        assets = register["pipe"].repeat(rng.poisson(0.0015 * risk * (age > 0) * (0.3 + age / 40)))
        days = pd.to_timedelta(rng.integers(0, 365, len(assets)), "D")
        years.append(pd.DataFrame({"asset": assets, "when": year + days}))
    return register, pd.concat(years, ignore_index=True)


def examined(folder, table, log, keys=KEYS):
    table.to_csv(folder / "table.csv", index=False)
    log.to_csv(folder / "log.csv", index=False)
    params = Params().changed(keys | {"data.events": "log.csv"})
    return examine(folder / "table.csv", params, folder)


def questions(*arguments):
    with pytest.raises(OpenQuestions) as stop:
        examined(*arguments)
    return stop.value.questions


def trained(folder, register, log):
    register.to_csv(folder / "mains.csv", index=False)
    log.to_csv(folder / "breaks.csv", index=False)
    keys = KEYS | {
        "data.events": str(folder / "breaks.csv"),
        "train.classifier": "logistic_regression",
        "train.folds": 3,
        "train.threshold.rule": "top_per",
        "train.threshold.max_alarms": 30.0,
        "evaluate.baselines": False,
        "update.when": "always",
    }
    project = init_table(folder / "project", folder / "mains.csv", keys)[0]
    run_stages(project)
    return project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    register, log = mains()
    return trained(tmp_path_factory.mktemp("register"), register, log[log["when"] < "2018"])


def test_each_pipe_has_a_row_in_each_covered_year_with_the_breaks_of_that_year(tmp_path):
    register, log = mains()
    register.loc[0, "laid"] = pd.NaT
    register.loc[1, "laid"] = pd.Timestamp("2010-06-01")
    odd = {"P2": "1985-01-01", "P3": "2012-01-01", "P1": "2007-03-01", "gone": "2011-05-05"}
    odd = pd.DataFrame({"asset": odd.keys(), "when": pd.to_datetime(list(odd.values()))})
    log = pd.concat([log, odd]).assign(cause="frost", crew=lambda log: np.arange(len(log)) % 3)
    table = examined(tmp_path, register, log)
    rows = table.task.examples(table.rows, table.log)[0]

    expected = register.merge(
        pd.Series(pd.date_range("2005", "2019", freq="YS"), name="at"), "cross"
    )
    expected = expected[~(expected["laid"] > expected["at"])].set_index(["pipe", "at"])
    years = log["when"].dt.to_period("Y").dt.start_time
    counts = (
        log.drop_duplicates(["asset", "when"])
        .groupby(["asset", years[~log.duplicated(["asset", "when"])].array])
        .size()
    )
    counts = counts.reindex(expected.index, fill_value=0)
    rows = rows.set_index(["pipe", "period"])
    assert len(rows) == len(expected)
    rows = rows.loc[expected.index]
    assert rows["event"].tolist() == (counts > 0).tolist()
    assert rows["rarefold:event_count"].tolist() == counts.tolist() and counts.max() > 1
    ages = (expected.index.get_level_values("at") - expected["laid"]).dt.days / 365.25
    np.testing.assert_allclose(rows["age of laid: years"], ages, atol=0.01)
    assert rows.loc[("P1", "2011"), "earlier events of pipe: ever"].item() == 0


def test_no_column_reads_a_later_event_or_date(tmp_path):
    register, log = mains()
    register["surveyed"] = pd.Timestamp("2009-07-01") + pd.to_timedelta(register.index * 5, "D")
    whole, early = (
        (table := examined(tmp_path, register, events)).task.examples(table.rows, table.log)[0]
        for events in (log, log[log["when"] < "2012"])
    )
    pd.testing.assert_frame_equal(whole[: len(early)], early)
    is_to_come = whole["surveyed"] > whole["period"]
    assert whole["age of surveyed: years"].isna().equals(is_to_come) and is_to_come.any()


@pytest.mark.parametrize(
    ("first", "last", "learned", "coming"),
    [
        ("2001-01-03", "2010-12-27", range(2001, 2011), 2011),
        ("2001-07-01", "2010-01-09", range(2002, 2010), 2010),
        ("2001-01-03", "2010-10-01", range(2001, 2010), 2011),
    ],
)
def test_only_whole_periods_are_learned_whatever_strays_and_holes(first, last, learned, coming):
    days = pd.date_range(first, last, periods=1000)
    days = days[days.year != 2005].append(
        pd.to_datetime(["1985", "1999-06-01", "2032"], format="mixed")
    )
    coverage = Coverage.of(ticks(days), YEARLY)
    years = pd.DatetimeIndex(as_dates([*coverage.periods, coverage.coming])).year
    assert years.tolist() == [*(year for year in learned if year != 2005), coming]


def test_a_date_covers_its_day_among_events_with_times():
    week = duration_in_ticks("data.every", "1W", of_dates=True)
    weekly = Timeline("pipe", week, every=week)
    times = pd.date_range("2024-01-01", "2024-03-03 01:00", freq="h")
    n_periods = [len(Coverage.of(ticks(each), weekly).periods) for each in (times[:-1], times)]
    assert n_periods == [9, 8]


def test_a_skipped_week_is_not_learned_but_quiet_summers_are():
    hours = pd.date_range("2021-01-04", "2023-12-31 23:00", freq="h")
    week = duration_in_ticks("data.every", "1W", of_dates=True)
    weekly = Timeline("pipe", week, every=week)
    weeks = hours[: 24 * 7 * 10]
    skipped = Coverage.of(ticks(weeks[weeks.isocalendar().week != 5]), weekly)
    assert as_dates(skipped.holes).tolist() == [pd.Timestamp("2021-02-01")]
    assert not len(Coverage.of(ticks(hours[~hours.month.isin([6, 7, 8])]), weekly).holes)


def test_a_log_that_is_exported_again_doubles_nothing_and_hides_no_correction(tmp_path):
    register, days = mains()
    days = days.drop_duplicates()
    timed = days.assign(when=days["when"] + pd.Timedelta("21h"))
    once, twice = (examined(tmp_path, register, log) for log in (timed, pd.concat([timed, days])))
    examples = [each.task.examples(each.rows, each.log)[0] for each in (once, twice)]
    pd.testing.assert_frame_equal(*examples)

    known, schema = once.log, once.task.schema
    dates, moved = known["period"].dt.normalize(), known["period"] + pd.Timedelta("5h")
    for sound in (known, known[::3], known.assign(period=dates), known[dates > "2015"]):
        assert not objection_to_log(sound, known, schema)
    assert "twice" in objection_to_log(known.assign(period=moved), known, schema)
    assert "but for 3 events" in objection_to_log(known.drop([100, 200, 300]), known, schema)


def test_a_later_register_corrects_adds_and_retires_from_its_period_on():
    first = pd.DataFrame({"pipe": [*"abcdef"], "laid": pd.Timestamp("1990"), "size": 1})
    second = first.assign(pipe=[*"bcdefg"], size=2, period=pd.Timestamp("2002"))
    rows = pd.concat([first, second], ignore_index=True)
    periods = ticks(pd.date_range("2000", "2003", freq="YS"))
    sizes = in_periods(rows, "period", YEARLY, periods).groupby("pipe")["size"].agg(list)
    assert sizes[["a", "b", "g"]].tolist() == [[1, 1], [1, 1, 2, 2], [2, 2, 2, 2]]


@pytest.mark.parametrize(
    "written",
    [
        lambda log, rng, count: count(log) + rng.normal(0, 0.3, 1500),
        lambda log, rng, count: 9 - count(log[log["when"] < "2014"]) + rng.normal(0, 0.7, 1500),
        lambda log, rng, count: np.where((count(log) > 0) & (rng.random(1500) < 0.4), "new", "old"),
    ],
)
def test_a_column_written_after_the_events_stops_and_the_sound_ones_pass(tmp_path, written):
    register, log = mains(1500)

    def count(events):
        return events["asset"].value_counts().reindex(register["pipe"], fill_value=0).to_numpy()

    register["grade"] = written(log, np.random.default_rng(0), count)
    (question,) = questions(tmp_path, register, log)
    for keys in question.answers.values():
        assert [*keys.values()] == [["grade"]]
    examined(tmp_path, register, log, KEYS | keys)


def test_years_alone_serve_as_starts_but_not_as_a_log_of_months(tmp_path):
    register, log = mains()
    table = examined(tmp_path, register.assign(laid=register["laid"].dt.year), log)
    assert table.rows["laid"].dt.year.tolist() == register["laid"].dt.year.tolist()
    log["when"] = log["when"].dt.to_period("Y").dt.start_time
    (question,) = questions(tmp_path, register, log, KEYS | {"data.every": "1M"})
    examined(tmp_path, register, log, KEYS | [*question.answers.values()][-1])


def test_a_register_with_two_rows_of_a_pipe_is_refused(tmp_path):
    register, log = mains()
    with pytest.raises(RarefoldError, match="one row for each 'pipe', and 'P0'"):
        examined(tmp_path, pd.concat([register, register[:1].assign(length=1)]), log)


def test_a_log_of_three_years_is_enough(tmp_path):
    register, log = mains(800)
    project = trained(tmp_path, register, log[log["when"].between("2016", "2018-12-31")])
    broke = register["pipe"].isin(log["asset"][log["when"] >= "2019"])
    risk = predict(project, register)["probability"]
    assert roc_auc_score(broke, risk) > 0.75 and 0.7 < risk.mean() / broke.mean() < 1.4


def test_the_test_keeps_the_crews_limit_and_counts_every_break(project):
    _, log = mains()
    by_year = pd.read_csv(project.reports / "plots/alarms_by_period.csv")
    assert set(by_year["alarms"]) == {30}
    tested = log[log["when"].between(by_year["first"].min(), "2017-12-31")].drop_duplicates()
    assert read_json(project.reports / "metrics.json")["events"]["count"] == len(tested)
    assert "Per year: 30.0 alarms" in " ".join(closing_lines(project, 1))


def test_in_use_equals_the_test_and_follows_new_events_and_a_newer_register(project, tmp_path):
    project = copy_of(project, tmp_path)
    register, log = mains()
    ranked = predict(project, register)
    assert set(ranked["period"]) == {"2018-01-01"}
    assert (ranked["prediction"] == "event").equals(ranked["rank"] <= 30)
    in_python = load_model(project.model).predict_proba(register)[:, 1]
    np.testing.assert_allclose(in_python, ranked["probability"])
    few = predict(project, register[:40])
    assert few["prediction"].isna().all()
    np.testing.assert_allclose(few["probability"], in_python[:40])

    breaks = log[log["when"].dt.year == 2018]
    breaks.to_csv(project.root / "2018.csv", index=False)
    arguments = "data/raw/mains.csv", "--events", "2018.csv", "--out", "later"
    assert cli(project.root, "evaluate", *arguments)[0] == 0
    auc = roc_auc_score(register["pipe"].isin(breaks["asset"]), ranked["probability"])
    assert read_json(project.root / "later/metrics.json")["roc_auc"] == pytest.approx(auc)
    assert auc > 0.8

    assert "published" in cli(project.root, "update", "2018.csv")[1]
    assert cli(project.root, "monitor")[0] == 0
    assert read_json(project.reports / "live.json")["roc_auc"] == pytest.approx(auc)
    assert set(predict(project, register)["period"]) == {"2019-01-01"}
    newer = register[200:]
    newer.to_csv(project.root / "newer.csv", index=False)
    assert cli(project.root, "update", "newer.csv")[0] == 0
    log[log["when"] >= "2019"].to_csv(project.root / "2019.csv", index=False)
    rows_before = load_model(project.model).schema_.training_rows
    assert "published" in cli(project.root, "update", "2019.csv")[1]
    assert load_model(project.model).schema_.training_rows == rows_before + len(newer)
