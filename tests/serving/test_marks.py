"""Rows that look broken are answered and marked, alike by every route, and feed no history."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from helpers import LINEAR, cli, patients, payments, run_stages
from rarefold import BatchWarning, RareClassifier, load_model
from rarefold._core.errors import CheckFailed
from rarefold.orchestration import inboxes
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

NEW = patients(300, seed=1).drop(columns="label")
SOME = NEW.index % 10 == 3
ALL = np.ones(len(NEW), bool)
UNIT, CODE = "weight: another unit or source", "weight: a code for a missing value"


def read(source):
    return pd.read_csv(source, dtype={"doubtful": str}).fillna({"doubtful": ""})


def scored(folder, rows, *flags):
    rows.to_csv(folder / "rows.csv", index=False)
    status, _ = cli(folder, "predict", "rows.csv", "-o", "out.csv", *flags)
    return status, read(folder / "out.csv")


def requested(place, rows):
    client = TestClient(build_app(LiveModelWatcher(ModelSource(place))))
    reply = client.post("/predict", json={"rows": json.loads(rows.to_json(orient="records"))})
    return [answer["doubtful"] or "" for answer in reply.json()["predictions"]]


@pytest.fixture
def inbox(trained, monkeypatch):
    """The folder of the score flow, whose own function runs here without a server."""
    monkeypatch.setattr(inboxes, "as_task", lambda work, *_: work)
    monkeypatch.setattr(inboxes, "show", lambda *_: None)
    trained.edit_params({"schedule.settle_seconds": 0})
    (folder := trained.root / "inbox/score").mkdir(parents=True, exist_ok=True)
    return folder


@pytest.mark.parametrize(
    ("change", "broken", "cause"),
    [
        ({"weight": NEW["weight"] / 18}, ALL, UNIT),
        ({"weight": NEW["weight"] * 2.2}, ALL, UNIT),
        ({"weight": NEW["weight"].mask(SOME, 9999)}, SOME, CODE),
        ({"weight": NEW["weight"].mask(~SOME, 0)}, ~SOME, CODE),
        ({"weight": NEW["weight"].mask(NEW.index == 7, -999)}, NEW.index == 7, CODE),
        ({"weight": NEW["weight"].mask(SOME, NEW["weight"] / 18)}, SOME, "weight: far outside"),
        ({"visits": NEW["visits"].mask(SOME, -1)}, SOME, "visits: a code"),
        ({"site": NEW["site"].mask(SOME, "N")}, SOME, "site: a new category"),
        ({"marker": NEW["marker"].mask(~SOME)}, ~SOME, "marker: empty"),
    ],
)
def test_every_route_marks_the_broken_rows_and_no_others(trained, inbox, change, broken, cause):
    rows = NEW.assign(**change)
    status, output = scored(trained.root, rows)
    marks = output["doubtful"].tolist()
    assert status == 3
    assert [mark.startswith(cause) if mark else None for mark in marks] == [
        True if is_broken else None for is_broken in broken
    ]
    model = load_model(trained.model)
    with pytest.warns(BatchWarning):
        np.testing.assert_allclose(output["probability"], model.predict_proba(rows)[:, 1])
    assert model.doubtful(rows).tolist() == requested(trained, rows) == marks
    rows.to_csv(inbox / "rows.csv", index=False)
    with pytest.raises(CheckFailed, match=f"{broken.sum()} rows? of 300"):
        inboxes.score.fn(str(trained.root))
    (path,) = (trained.root / "outbox").iterdir()
    assert path.name == "rows.csv.doubtful.csv"
    pd.testing.assert_frame_equal(read(path), output)


def test_an_unreadable_cell_costs_no_other_row_its_answer(trained):
    sound = scored(trained.root, NEW)[1]
    typed = NEW["weight"].astype(str).mask(NEW.index == 7, "7O.5")
    status, output = scored(trained.root, NEW.assign(weight=typed))
    assert (status, "'weight'" in output["doubtful"][7]) == (3, True)
    pd.testing.assert_frame_equal(output.drop(7), sound.drop(7))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: {}, ""),
        (lambda rows: {"shop": "b"}, ""),
        (lambda rows: {"plan": rows["plan"].map({"yes": "no", "no": "yes"})}, "plan: its levels"),
        (lambda rows: {"plan": rows["plan"].map({"yes": 2, "no": 1})}, "plan: another coding"),
        (lambda rows: {"plan": "yes"}, ""),
        (lambda rows: {"calls": 0}, ""),
    ],
)
@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
def test_a_reversed_flag_is_marked_and_a_part_of_the_population_is_not(change, cause):
    rng = np.random.default_rng(0)
    plan, calls = rng.random(3000) < 0.1, rng.poisson(2, 3000)
    is_lost = rng.logistic(size=3000) < 2.2 * plan + 0.8 * calls - 5
    X = pd.DataFrame({"plan": np.where(plan, "yes", "no"), "calls": calls})
    X = X.assign(orders=rng.poisson(5, 3000), shop=rng.choice(list("abc"), 3000))
    model = RareClassifier(**LINEAR).fit(X[:2500], is_lost[:2500])
    rows = X[2500:].assign(**change(X[2500:]))
    assert {mark[: len(cause) or None] for mark in model.doubtful(rows)} == {cause}
    conformed = model.schema_.conform(model.schema_.select(rows))
    assert bool(model.model_.checked(conformed, is_lost[2500:]).faults()) == bool(cause)


def test_sound_rows_and_rare_ones_are_not_marked(trained):
    for rows in (NEW, patients(300, seed=2, rate=1), patients(300, seed=2, rate=1, shift=2.5)):
        status, output = scored(trained.root, rows)
        assert (status, set(output["doubtful"])) == (0, {""})


@pytest.mark.parametrize("weight", [3.9, 70_000, 0, -999, 9999])
def test_a_request_of_one_row_is_marked(trained_once, weight):
    assert requested(trained_once, NEW[:1]) == [""]
    assert requested(trained_once, NEW[:1].assign(weight=weight))[0].startswith("weight: ")


def test_standard_output_the_top_rows_and_samples_have_the_marks(trained, monkeypatch):
    monkeypatch.setattr("rarefold.reading.delimited.BLOCK", 2_000)
    rows = NEW.assign(weight=NEW["weight"].mask(NEW.index == 299, 9999), tube=NEW.index // 3)
    whole = scored(trained.root, rows)[1]
    status, said = cli(trained.root, "predict", "rows.csv")
    printed = read(io.StringIO(said.partition("Error: ")[0]))
    assert (status, printed["doubtful"].tolist()) == (3, [""] * 299 + [CODE])
    top = scored(trained.root, rows, "--top", 300)[1]
    pd.testing.assert_frame_equal(top.sort_values("row", ignore_index=True), whole)
    assert scored(trained.root, rows, "--by", "tube")[1]["doubtful"].tolist() == [""] * 99 + [CODE]


@pytest.mark.parametrize("change", [{"amount": -999.0}, {"paid": pd.NaT}])
def test_a_doubtful_row_changes_no_other_rows_answer(tmp_path, change):
    table = payments(1200)
    table["amount"] += 30 * table["fraud"]
    model = RareClassifier(entity="card", time="paid", **LINEAR)
    model.fit(table[:900].drop(columns="fraud"), table["fraud"][:900]).save(tmp_path / "m.skops")
    later = table[900:].drop(columns="fraud")
    is_broken = later.index % 10 == 0
    broken = later.assign(**{name: later[name].mask(is_broken, change[name]) for name in change})

    def in_two_files(rows, journal):
        flags = "--model", "m.skops", "--journal", journal
        parts = [rows.loc[:1049], rows.loc[1050:]]
        return pd.concat([scored(tmp_path, part, *flags)[1] for part in parts])

    marked, without = in_two_files(broken, "a.db"), in_two_files(later[~is_broken], "b.db")
    assert (marked["doubtful"] != "").tolist() == is_broken.tolist()
    np.testing.assert_allclose(marked["probability"][~is_broken], without["probability"])
    sound = in_two_files(later, "c.db")["probability"][~is_broken]
    assert not np.allclose(sound, without["probability"])


def test_a_file_waits_in_the_inbox_while_the_journal_is_damaged(trained, inbox):
    NEW.assign(case_id=NEW.index + 5000).to_csv(inbox / "rows.csv", index=False)
    trained.edit_params({"data.id": "case_id"})
    run_stages(trained)
    trained.journal.write_text("This is no database, though it is long enough to be taken for one.")
    with pytest.raises(ValueError, match="journal"):
        inboxes.score.fn(str(trained.root))
    assert ((inbox / "rows.csv").exists(), list(trained.root.glob("outbox/*"))) == (True, [])
    trained.journal.unlink()
    (output,) = inboxes.score.fn(str(trained.root))
    assert len(pd.read_csv(output)) == 300
