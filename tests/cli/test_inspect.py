import json

import numpy as np
import pandas as pd
import pytest

from helpers import cli, patients


def inspected(folder, table, *options):
    table.to_csv(folder / "a.csv", index=False)
    status, said = cli(folder, "inspect", "a.csv", "--json", *options)
    assert status == 0, said
    return json.loads(said)


def test_a_sound_table_has_no_warnings(tmp_path):
    found = inspected(tmp_path, table := patients(), "--target", " LABEL")
    assert found["warnings"] == []
    assert found["classes"] == {"well": 528, "ill": 72}
    assert [one["missing"] for one in found["columns"]] == table.isna().sum().tolist()
    assert sum(found["rare_classes"]["ill"][kind] for kind in ("safe", "danger", "noise")) == 72
    assert "72" in cli(tmp_path, "inspect", "a.csv", "--target", "label")[1]


def test_each_thing_that_spoils_a_result_is_named(tmp_path):
    table, rng = patients(), np.random.default_rng(1)
    ill = table["label"] == "ill"
    table = table.assign(
        code=[f"P{n}" for n in range(600)],
        patient_id=rng.permutation(600),
        treated=np.where(ill, "yes", "no"),
        bill=rng.random(600) + 5 * ill,
        same=7,
        nothing=np.nan,
        scan=np.where(rng.random(600) < 0.1 + 0.5 * ill, np.nan, rng.random(600)),
    )
    table = pd.concat([table, table[:3], table[3:5].assign(label=None)])
    found = inspected(tmp_path, table, "--target", "label")
    stops = [one["columns"] for one in found["warnings"] if one["action"] == "stop"]
    assert stops == [["treated"], ["bill"]]
    assert {one["kind"]: one["columns"] for one in found["warnings"] if not one["answers"]} == {
        "empty": ["nothing"],
        "constant": ["same"],
        "identifier": ["code", "patient_id"],
        "unlabelled": [],
        "repeated_rows": [],
        "class_dependent_gaps": ["scan"],
    }
    assert (found["unlabelled_rows"], sum(found["classes"].values())) == (2, 603)


def test_rare_rows_are_judged_by_their_neighbours_and_their_dimension_is_found(tmp_path):
    rng = np.random.default_rng(0)
    plane = rng.random((200, 2)) @ rng.normal(size=(2, 8)) + 30
    table = pd.DataFrame(np.vstack([np.zeros(8), plane, rng.normal(size=(600, 8))])).add_prefix("x")
    rare = inspected(tmp_path, table.assign(y=["r"] * 201 + ["c"] * 600), "--target", "y")[
        "rare_classes"
    ]["r"]
    assert (rare["safe"], rare["noise"], rare["rows"]["2"]) == (200, 1, "noise")
    assert rare["intrinsic_dimension"] == pytest.approx(2, abs=0.4)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, ["--target", "lable"], "Did you mean 'label'"),
        ({"label": "well"}, ["--target", "label"], "single class"),
        ({"label": ["ill"] * 2 + ["well"] * 598}, ["--target", "label"], "too few rows: 2"),
        ({}, ["--target", "label", "--positive", "sick"], "no such label"),
        ({}, ["--target", "marker"], "limit is 100 classes"),
        ({}, ["--target", "label", "--drop", "label"], "only one of"),
        ({}, ["--target", "label", "--time", "site"], "neither dates nor numbers"),
        ({}, [], "--target"),
    ],
)
def test_init_explains_a_mistake_and_writes_nothing(tmp_path, change, options, message):
    patients().assign(**change).to_csv(tmp_path / "a.csv", index=False)
    status, said = cli(tmp_path, "init", "project", "--data", "a.csv", *options)
    assert status == 2
    assert message in said
    assert not (tmp_path / "project").exists()
