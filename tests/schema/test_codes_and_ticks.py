"""Codes that look like numbers, and tick-box columns that are blank for "no"."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, cli
from rarefold import BatchWarning, RareClassifier
from rarefold.schema.infer import infer_columns
from rarefold.schema.parsing.options import Reading
from rarefold.schema.source import Roles, frame_source

ROWS = np.arange(240)
MASS = 20 + np.sin(ROWS)


def kinds(table, **roles):
    schema = infer_columns(frame_source(table, Reading(), Roles(**roles)))
    return {name: column.kind for name, column in schema.columns.items()}


@pytest.mark.parametrize("dtype", ["str", "string", object])
def test_repeated_codes_in_a_text_column_are_learned_as_a_category(dtype):
    machine = pd.Series(ROWS % 9 + 1)
    y = machine.isin([3, 7])
    as_numbers = pd.DataFrame({"mass": MASS, "machine": machine})
    as_text = as_numbers.assign(machine=machine.astype(str).astype(dtype))
    model = RareClassifier(**LINEAR).fit(as_text, y)
    assert roc_auc_score(y, model.predict_proba(as_text)[:, 1]) == 1
    np.testing.assert_array_equal(model.predict_proba(as_numbers), model.predict_proba(as_text))
    control = RareClassifier(**LINEAR).fit(as_numbers, y)
    with warnings.catch_warnings(action="ignore", category=BatchWarning):  # it has no signal
        assert roc_auc_score(y, control.predict_proba(as_numbers)[:, 1]) < 0.7


def test_measurements_held_as_text_are_still_numbers():
    text = pd.DataFrame(
        {
            "ward": ROWS % 7,
            "line": np.where(ROWS % 11 == 0, np.nan, ROWS % 5),
            "store": 100 + ROWS % 40,
            "fractions": ROWS % 5 + 0.5,
            "signed": ROWS % 5 - 2,
            "seldom repeated": ROWS // 2,
            "with a word": np.where(ROWS % 11 == 0, "?", ROWS % 5),
            "PatientAge": 18 + ROWS % 40,
            "n_calls": ROWS % 5,
            "done": ROWS % 2,
        }
    ).astype("str")
    expected = dict.fromkeys(text, "number") | dict.fromkeys(text.columns[:3], "category")
    expected["done"] = "flag"
    assert kinds(text.assign(mass=MASS)) == expected | {"mass": "number"}
    # In a table that is all text, only a few distinct numbers suggest codes.
    assert kinds(text) == expected | {"store": "number"}
    assert "ward" not in kinds(text, time="ward")


def test_counts_of_a_spectrum_held_as_text_are_no_codes():
    counts = pd.DataFrame(np.random.default_rng(0).poisson(3, (240, 64))).add_prefix("ch")
    assert kinds(counts.astype("str")) == kinds(counts)


def tick_model(tick):
    is_ticked = ROWS % 6 == 0
    table = pd.DataFrame({"mass": MASS, "reworked": [tick if one else None for one in is_ticked]})
    return RareClassifier(**LINEAR).fit(table, is_ticked)


@pytest.mark.filterwarnings("error::rarefold.BatchWarning")
@pytest.mark.parametrize(
    ("tick", "same", "opposite"),
    [
        (1, [1, 1.0, "yes", True], [0, 0.0, "0", "no", "FALSE", False]),
        (-1, [-1], [0]),
        ("Y", ["y", "yes", 1], ["N", "no", 0, False, "-"]),
        ("x", ["X", "yes", 1], ["n", "No", 0.0, "false", "none"]),
        ("TRUE", [True, "1"], [False, "FALSE", 0]),
        (True, [True, "Y"], [False, "F", 0]),
        ("reworked", ["Reworked"], ["no", 0, False]),
        ("N", ["no", 0], ["Y", 1]),
        (0, [0], [1]),
    ],
)
def test_the_opposite_of_a_tick_is_scored_as_a_blank(tmp_path, tick, same, opposite):
    model = tick_model(tick)
    ticked, blank = model.predict_proba({"mass": [20, 20], "reworked": [tick, None]})[:, 1]
    assert ticked > 0.5 > blank
    model.save(tmp_path / "model.skops")
    for values, expected in ((same, ticked), (opposite, blank)):
        for value in values:
            row = pd.DataFrame({"mass": [20], "reworked": [value]})
            assert model.predict_proba(row)[0, 1] == pytest.approx(expected), value
    (tmp_path / "new.csv").write_text(f"mass,reworked\n20,{opposite[0]}\n20,\n20,{same[0]}\n")
    status, output = cli(tmp_path, "predict", "new.csv", "--model", "model.skops")
    assert status == 0, output
    scored = pd.read_csv(io.StringIO(output))
    np.testing.assert_allclose(scored["probability"], [blank, blank, ticked], rtol=1e-4)


@pytest.mark.parametrize(("tick", "other"), [(1, 2), ("x", "pending"), ("M", "F")])
def test_any_other_value_in_a_tick_column_is_named(tick, other):
    with pytest.warns(BatchWarning, match=f"(?i)'reworked'.*'{other}'"):
        tick_model(tick).predict({"mass": [20, 20], "reworked": [other, None]})
