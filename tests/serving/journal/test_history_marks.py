"""An answer whose history is incomplete is marked, by every route. The data are simulated."""

import contextlib
import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from helpers import LINEAR, QUICK, cli, copy_of, fleet, journal_of, make_project, run_stages
from rarefold import RareClassifier, load_model
from rarefold.serving.journal import following
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

pytestmark = pytest.mark.filterwarnings("ignore")
READINGS, FAILURES = fleet(days=240)
READINGS = READINGS.drop(columns="failed").sort_values("time", kind="stable", ignore_index=True)
START = READINGS["time"].min()


def days(first, end, table=READINGS):
    return table[(table["time"] - START).dt.days.between(first, end - 1)]


@pytest.fixture(scope="module")
def pumps_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pumps")
    days(0, 140, FAILURES).to_csv(log := folder / "failures.csv", index=False)
    changes = QUICK | {"data.entity": "pump", "data.time": "time", "data.horizon": "7D"}
    changes |= {"data.events": str(log), "evaluate.baselines": False, "split.evaluation": "folds"}
    run_stages(project := make_project(folder, days(0, 140), changes, target="class"))
    return project


@pytest.fixture
def pumps(pumps_once, tmp_path, monkeypatch):
    monkeypatch.setattr(following, "STRETCH", 10)  # so that these few rows are folded often
    project = copy_of(pumps_once, tmp_path)
    write_log(project, FAILURES)
    return project


def write_log(project, events):
    (path := project.root / project.params().data.events).unlink()
    events.to_csv(path, index=False)
    return path


def marks(project, rows, *flags):
    """Each row's cause of doubt from `rarefold predict`, which must exit with 3 if any has one."""
    rows.to_csv(project.root / "rows.csv", index=False)
    status, said = cli(project.root, "predict", "rows.csv", "-o", "out.csv", *flags)
    assert status in (0, 3), said
    causes = pd.read_csv(project.root / "out.csv")["doubtful"].fillna("").set_axis(rows.index)
    assert (status == 3) == (causes != "").any(), said
    return causes.astype("str")


def served_marks(project, rows, at_once):
    source, causes = ModelSource(project), []
    records = json.loads(rows.to_json(orient="records", date_format="iso"))
    with source.journal() as journal:
        client = TestClient(build_app(LiveModelWatcher(source, journal)))
        for start in range(0, len(rows), at_once):
            reply = client.post("/predict", json={"rows": records[start : start + at_once]})
            causes += [row["doubtful"] or "" for row in reply.json()["predictions"]]
    return causes


def test_rows_after_a_gap_are_marked_until_it_is_filled_or_forgotten(pumps):
    rows = days(160, 180)
    found = marks(pumps, rows, "--dry-run")
    assert found.str.contains("21 days after 2024-05-19").equals(rows["time"] < "2024-06-21")
    assert served_marks(pumps, rows, 24) == found.tolist()
    assert not marks(pumps, days(140, 160)).any() and not marks(pumps, rows).any()


def test_nights_and_weekends_that_training_had_are_no_gap():
    hours = pd.bdate_range("2024-01-01", periods=1100, freq="bh")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"till": [*"abc"] * 1100, "at": hours.repeat(3), "x": rng.normal(size=3300)})
    y = X["x"] + rng.normal(size=3300) > 2
    model = RareClassifier(entity="till", time="at", **LINEAR).fit(X[:2400], y[:2400])
    assert not model.doubtful(X[2400:]).any()
    # A gap is forgotten in twelve hours, as every night's was in training.
    assert np.flatnonzero(model.doubtful(X[2700:2730])).tolist() == list(range(12))
    assert model.doubtful(X[2000:2100]).all()
    assert not model.doubtful(X[:2400]).any()


def test_entities_that_are_written_differently_are_marked_until_they_are_accepted(pumps):
    renamed = READINGS.assign(pump="no. " + READINGS["pump"])
    assert load_model(pumps.model).doubtful(days(140, 143, renamed)).all()
    for first in (140, 141):
        assert marks(pumps, days(first, first + 1, renamed)).str.contains("hardly any entity").all()
    assert cli(pumps.root, "journal", "accept", "rows.csv")[0] == 0
    assert not marks(pumps, days(142, 143, renamed)).any()


@pytest.mark.parametrize("wrong", ["2062-05-21", "2025-05-21", "2014-05-21"])
def test_a_far_off_time_marks_its_own_row(pumps, wrong):
    rows = days(140, 145).copy()
    rows.loc[rows.index[7], "time"] = pd.Timestamp(wrong)
    assert served_marks(pumps, rows[7:8], 1)[0]
    assert np.flatnonzero(marks(pumps, rows)).tolist() == [7]
    assert np.flatnonzero(load_model(pumps.model).doubtful(rows)).tolist() == [7]


def test_a_log_that_is_stale_marks_rows_and_one_that_is_gone_stops_them(pumps):
    rows = days(140, 240)
    assert not marks(pumps, rows, "--dry-run").any()
    path = write_log(pumps, days(0, 140, FAILURES))
    found = marks(pumps, rows, "--dry-run")
    assert found[-600:].str.contains("log has no event").all() and not found[:60].any()
    assert load_model(pumps.model).doubtful(rows).tolist() == found.tolist()
    assert served_marks(pumps, rows, 300) == found.tolist()
    path.unlink()
    for command in (["predict", "rows.csv"], ["monitor"]):
        status, said = cli(pumps.root, *command)
        assert status == 1 and "is missing" in said


def test_a_bad_event_marks_its_entity_until_it_is_corrected(pumps):
    rows, events = days(140, 150), days(140, 150, FAILURES)
    spoilt = events.astype("str").assign(time=["soon", *events["time"].astype("str")[1:]])
    is_touched = (rows["pump"] == events["pump"].iloc[0]).tolist()
    write_log(pumps, pd.concat([days(0, 140, FAILURES).astype("str"), spoilt]))
    assert (marks(pumps, rows) != "").tolist() == is_touched
    misspelt = events.assign(pump=[events["pump"].iloc[0].lower(), *events["pump"][1:]])
    write_log(pumps, pd.concat([days(0, 140, FAILURES), misspelt]))
    assert marks(pumps, rows).str.contains("letter case").tolist() == is_touched
    write_log(pumps, days(0, 140, FAILURES))
    for given, expected in ((spoilt, is_touched), (events, [False] * len(rows))):
        given.to_csv(pumps.root / "new.csv", index=False)
        cli(pumps.root, "update", "new.csv")
        assert (marks(pumps, days(150, 160), "--dry-run") != "").tolist() == expected


def test_a_skipped_file_of_events_is_not_learned_and_marks_the_rows_after_it(pumps):
    write_log(pumps, days(0, 140, FAILURES))
    marks(pumps, days(140, 230))
    FAILURES.assign(pump=FAILURES["pump"].str.lower()).to_csv(pumps.root / "p.csv", index=False)
    assert "letter case" in cli(pumps.root, "update", "p.csv")[1]
    swapped = pd.DataFrame({"pump": "P1", "time": ["01/06/2024", "02/06/2024", "03/06/2024"]})
    swapped.to_csv(pumps.root / "p.csv", index=False)
    assert "swapped" in cli(pumps.root, "update", "p.csv", "--dayfirst", "false")[1]
    for first, end, status in ((200, 240, 3), (140, 200, 0)):
        days(first, end, FAILURES).to_csv(pumps.root / f"{first}.csv", index=False)
        assert cli(pumps.root, "update", f"{first}.csv")[0] == status
        found = marks(pumps, days(230, 232), "--dry-run")
        assert found.str.contains("no event between").all() if status else not found.any()


def test_a_damaged_row_marks_its_entity_until_it_is_scored_again(pumps):
    marks(pumps, first := days(140, 142))
    with contextlib.closing(sqlite3.connect(pumps.journal)) as stored, stored:
        stored.execute("UPDATE rarefold_rows SET cells = 'x' || cells WHERE number = 3")
    rows = days(142, 144)
    assert rows["pump"][marks(pumps, rows) != ""].tolist() == [first["pump"].iloc[2]] * 2
    assert not marks(pumps, first[2:3], "--replace").any() and not marks(pumps, rows).any()
    assert journal_of(pumps)["doubtful"].isna().all()


def test_a_journal_that_cannot_be_written_stops_all_but_a_dry_run(pumps):
    assert not marks(pumps, days(140, 141), "--dry-run", "--journal", "no/journal.db").any()
    status, said = cli(pumps.root, "predict", "rows.csv", "--journal", "no/journal.db")
    assert status == 1 and "--dry-run" in said and "probability" not in said
