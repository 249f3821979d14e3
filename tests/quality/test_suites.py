"""The data checks, with the real Great Expectations."""

import json

import numpy as np
import pandas as pd
import pytest

from helpers import patients, run_stages
from rarefold import (
    RarefoldError,
)
from rarefold._core.errors import CheckFailed
from rarefold._core.files import read_json, write_json
from rarefold.impute.simple import TypicalImputer
from rarefold.quality.suites import run_suite


def test_a_failed_expectation_gives_its_row_and_value_and_dates_may_be_bounds(tmp_path):
    rows = pd.DataFrame(
        {"age": [30, 200], "seen": pd.to_datetime(["2023-05-01", "2024-01-01"])},
        pd.Index([2, 3], name="row"),
    )
    bounds = [
        ("age", {"max_value": 120}),
        ("seen", {"min_value": "2023-01-01"}),
        ("seen", {"max_value": "2023-12-31"}),
    ]
    expectations = [
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": name, **bound}}
        for name, bound in bounds
    ]
    write_json(tmp_path / "suite.json", {"expectations": expectations})
    details = [check["detail"] for check in run_suite(tmp_path / "suite.json", {"rows": rows}, {})]
    assert details[:2] == ["1 row, such as row 3 with 200", ""]
    assert details[2].startswith("1 row, such as row 3 with 2024-01-01")


@pytest.mark.parametrize(
    ("change", "table", "named"),
    [
        ({"validate.max_missing_per_column": 0.05}, {}, "'echo'.*'site'"),
        ({"validate.min_rare_rows": 100}, {}, r"'ill' \(72\)"),
        ({"validate.max_missing_per_row": 0.1}, {}, "mostly missing"),
        ({}, {"visits": np.nan}, "'visits'"),
        ({}, {"weight": [np.inf, *range(599)]}, "infinity.*'weight'"),
    ],
)
def test_a_failed_check_names_the_columns_and_leaves_its_report(trained, change, table, named):
    trained.edit_params(change)
    patients().assign(**table).to_csv(trained.root / "data/raw/table.csv", index=False)
    with pytest.raises(CheckFailed, match=named):
        run_stages(trained)
    assert read_json(trained.check_report("raw"))["passed"] is False


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"marker": 0.0}, "unchanged.*'marker'"),
        ({"echo": np.nan}, "No missing value is left.*'echo'"),
    ],
)
def test_a_faulty_imputer_is_caught(trained, monkeypatch, fault, named):
    transform = TypicalImputer.transform
    monkeypatch.setattr(
        TypicalImputer, "transform", lambda self, X: transform(self, X).assign(**fault)
    )
    with pytest.raises(CheckFailed, match=named):
        run_stages(trained, "impute")


def test_users_can_add_expectations_and_warnings(trained):
    suite = read_json(trained.suite("raw"))
    own = {
        "type": "expect_column_values_to_be_in_set",
        "kwargs": {"column": "site", "value_set": ["North", "South"]},
    }
    write_json(
        trained.suite("raw"),
        {"expectations": [*suite["expectations"], {**own, "severity": "warning"}]},
    )
    run_stages(trained, last="validate")
    assert "East" in json.dumps(read_json(trained.check_report("raw")))
    write_json(trained.suite("raw"), {"expectations": [own]})
    with pytest.raises(CheckFailed, match=r"'site'.*'East'"):
        run_stages(trained, last="validate")
    write_json(trained.suite("raw"), {"expectations": [{"type": "expect_miracles", "kwargs": {}}]})
    with pytest.raises(RarefoldError, match="not valid"):
        run_stages(trained, last="validate")
