"""The expectations that `init` writes on each column's gaps, with the real Great Expectations."""

import numpy as np
import pandas as pd
import pytest

from helpers import cli, make_project, patients, run_stages
from rarefold._core.errors import CheckFailed
from rarefold._core.files import read_json, write_json
from rarefold.quality.suites import run_suite


def own_expectations(suite):
    return {
        each["kwargs"]["column"]: each for each in suite["expectations"] if "gaps" in each["meta"]
    }


def half_empty(table):
    return table.assign(marker=table["marker"][::2])


def test_a_later_run_stops_at_a_jump_until_its_limit_is_edited_or_its_column_dropped(tmp_path):
    project = make_project(tmp_path, patients())
    run_stages(project, last="validate")
    half_empty(patients()).to_csv(project.root / "data/raw/table.csv", index=False)
    with pytest.raises(CheckFailed, match=r"'marker' has no jump.*5\d.\d% missing"):
        run_stages(project, last="validate")
    project.edit_params({"data.drop": ["marker"]})
    run_stages(project, last="validate")
    project.edit_params({"data.drop": []})
    suite = read_json(project.suite("raw"))
    own_expectations(suite)["marker"]["kwargs"]["min_value"] = 0.4
    write_json(project.suite("raw"), suite)
    run_stages(project, last="validate")


def test_a_columns_own_limit_replaces_the_rule_for_batches_unless_it_is_absent(trained, tmp_path):
    def said(table):
        table.to_csv(tmp_path / "batch.csv", index=False)
        return cli(trained.root, "update", tmp_path / "batch.csv")[1]

    trained.edit_params(
        {"update.when": "needed", "update.max_growth": 9.0, "update.max_drift": 1.0}
    )
    batch = half_empty(patients(200, 1))
    assert "'marker' has no jump" in said(batch)
    assert "No column has a jump" in said(batch[:8].assign(marker=np.nan))
    suite = read_json(trained.suite("raw"))
    own = own_expectations(suite)["marker"]
    without = [each for each in suite["expectations"] if each is not own]
    write_json(trained.suite("raw"), {"expectations": without})
    assert "No column has a jump" in said(batch)
    own["kwargs"]["min_value"] = 0.4
    write_json(trained.suite("raw"), suite)
    assert "rejected" not in said(batch)


def test_a_wide_table_keeps_the_summaries_alone(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 101))).add_prefix("x")
    project = make_project(tmp_path, table.assign(label=np.arange(60) % 4 == 0))
    assert not own_expectations(read_json(project.suite("raw")))


def test_a_failed_expectation_on_a_set_names_the_values(tmp_path):
    expectation = {
        "type": "expect_column_distinct_values_to_equal_set",
        "kwargs": {"column": "kind", "value_set": ["ant", "bee"]},
    }
    write_json(tmp_path / "suite.json", {"expectations": [expectation]})
    rows = pd.DataFrame({"kind": pd.Categorical(["ant", "zebra"])})
    [check] = run_suite(tmp_path / "suite.json", {"rows": rows}, {})
    assert check["detail"] == "found 'zebra'; did not find 'bee'"
