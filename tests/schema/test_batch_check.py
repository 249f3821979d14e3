"""Rows unlike the training rows bring a warning, and ordinary rows do not."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR, claims, cli, patients
from rarefold import BatchWarning, RareClassifier, load_model
from rarefold.reading import delimited

NEW = patients(400, seed=1).drop(columns="label")


def findings(model, rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(rows)
    assert {warning.category for warning in caught} <= {BatchWarning}
    return " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def model(trained_once):
    return load_model(trained_once.model)


def test_the_schema_records_the_training_rows_alone(model, trained_once):
    train = pd.read_parquet(trained_once.interim("split") / "train.parquet")
    weight, site = (model.schema_.columns[name] for name in ("weight", "site"))
    least, greatest = train["weight"].agg(["min", "max"])
    assert weight.kind == "number"
    assert least - 10 < weight.low <= least < greatest <= weight.high < greatest + 10
    assert (site.kind, site.levels) == ("category", train["site"].value_counts().to_dict())
    assert site.gap_share == train["site"].isna().mean()


@pytest.mark.parametrize(
    ("change", "parts"),
    [
        ({"weight": NEW["weight"] * 1_000}, ["'weight' has 400 of 400", "1000 times larger"]),
        ({"weight": NEW["weight"] / 2.2}, ["'weight'", "2.2 times smaller", "unit"]),
        ({"echo": NEW["echo"].where(NEW.index >= 30, -99_999)}, ["'echo' has 30 of", "sentinels"]),
        ({"marker": NEW["marker"].where(NEW.index > 0, 1e4)}, ["'marker' has 1 of", "typing"]),
        ({"site": NEW["site"].str[0]}, ["'site' has", "never had", "'n'", "coding"]),
        ({"marker": np.nan}, ["'marker' is empty in 400 of 400", "export"]),
    ],
)
def test_a_finding_has_the_column_the_count_and_the_likely_cause(model, change, parts):
    said = findings(model, NEW.assign(**change))
    assert [part for part in parts if part not in said] == [], said


def test_a_dead_sensors_zeros_are_marked_within_its_range_and_a_counts_are_not():
    X = patients(1_500).assign(months=np.arange(1_500) % 200)
    model = RareClassifier(**LINEAR).fit(X, X.pop("label"))
    is_dead = NEW.index >= 200
    new = NEW.assign(months=0, marker=NEW["marker"].fillna(0.5).mask(is_dead, 0))
    assert list(model.doubtful(new)) == [
        "marker: a code for a missing value" * z for z in is_dead.tolist()
    ]


def test_an_alarm_rate_unlike_trainings_is_a_finding_though_no_column_is(model):
    chances = model.predict_proba(NEW)[:, 1]
    quiet = NEW[chances < model.threshold]
    assert findings(model, quiet).startswith(f"0 of {len(quiet)} rows raise an alarm")


def test_one_row_in_another_unit_is_a_finding(model):
    assert "'weight' has 1 of 1" in findings(model, NEW[:1].assign(weight=70_000))


def test_ordinary_batches_of_any_size_seldom_bring_a_warning():
    model, rng = RareClassifier(**LINEAR).fit(*claims(600)), np.random.default_rng(0)
    rows = claims(4_000, seed=1)[0]
    sizes = [1] * 50 + np.geomspace(2, 1_000, 50).astype(int).tolist()
    assert sum(bool(findings(model, rows.sample(n, random_state=rng))) for n in sizes) <= 2
    assert "'amount'" in findings(model, rows[:50].assign(amount=rows["amount"][:50] / 1_000))


def test_predict_marks_and_strict_rejects_whatever_the_size_of_the_pieces(trained, monkeypatch):
    NEW.to_csv(trained.root / "good.csv", index=False)
    NEW.assign(weight=NEW["weight"] / 1_000).to_csv(trained.root / "bad.csv", index=False)
    status, said = cli(trained.root, "predict", "bad.csv", "-o", "out.csv")
    assert (status, "'weight' has 400 of 400" in said) == (3, True)
    whole = pd.read_csv(trained.root / "out.csv")
    assert whole["doubtful"].tolist() == ["weight: another unit or source"] * 400
    monkeypatch.setattr(delimited, "BLOCK", 2_000)
    assert cli(trained.root, "predict", "bad.csv", "-o", "out.csv") == (status, said)
    pd.testing.assert_frame_equal(pd.read_csv(trained.root / "out.csv"), whole)
    for output in ([], ["-o", "strict.csv"]):
        status, said = cli(trained.root, "predict", "bad.csv", "--strict", *output)
        assert (status, said.startswith("Error: bad.csv is unlike"), "'weight'" in said) == (
            3,
            1,
            1,
        )
    assert not (trained.root / "strict.csv").exists()
    status, said = cli(trained.root, "predict", "good.csv", "--strict")
    assert (status, len(pd.read_csv(io.StringIO(said)))) == (0, 400)
