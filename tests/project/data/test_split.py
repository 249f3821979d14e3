"""How a project splits its rows, and which rows of a batch it already has."""

import numpy as np
import pandas as pd
import pytest

from helpers import (
    QUICK,
    cli,
    make_project,
    patients,
    run_stages,
)
from rarefold._core.files import read_json
from rarefold.project.data.overlap import new_rows_and_corrections
from rarefold.project.data.rows import numbered
from rarefold.project.data.split import TrainTestSplit
from rarefold.schema.parsing.options import Reading
from rarefold.schema.source import Roles, frame_source
from rarefold.tasks.registry import infer_task
from tables import sites, with_a_frequent_row


@pytest.mark.parametrize(("group", "method"), [(None, "time"), ("ward", "grouped")])
def test_dates_with_times_of_day_order_the_split_and_the_interpolation(tmp_path, group, method):
    moments = pd.date_range("2024-01-01", periods=600, freq="h")
    table = patients().assign(
        day=moments.strftime("%d/%m/%Y"), at=moments.strftime("%H.%M.%S"), ward=np.arange(600) % 12
    )
    changes = {**QUICK, "data.time": "day", "data.group": group, "impute.method": "time_series"}
    run_stages(project := make_project(tmp_path, table, changes))
    parts = TrainTestSplit.load(project.interim("split"))
    assert parts.method == method
    assert sorted([*parts.train["day"], *parts.test["day"]]) == list(moments)
    if group:
        assert not set(parts.train["ward"]) & set(parts.test["ward"])
    else:
        assert parts.train["day"].max() < parts.test["day"].min()
    assert cli(project.root, "predict", "data/raw/table.csv")[1].startswith("row,day,")


def test_a_project_splits_a_table_of_few_distinct_rows(tmp_path):
    X, y = sites()
    run_stages(project := make_project(tmp_path, X.assign(label=y), QUICK))
    split, metrics = TrainTestSplit.load(project.interim("split")), project.reports / "metrics.json"
    assert set(split.test["site"]) == set(split.train["site"]) == set("abcdefgh")
    assert read_json(metrics)["mean_probability"] == pytest.approx(y.mean(), rel=0.2)


def test_a_project_gives_each_side_its_share_of_a_frequent_row(tmp_path):
    X, y = with_a_frequent_row(1_000, seed=0)
    run_stages(project := make_project(tmp_path, X.assign(label=y), QUICK), last="split")
    split = TrainTestSplit.load(project.interim("split"))
    for side in (split.train, split.test):
        assert (side["x0"] == 0.5).mean() == pytest.approx(0.3, abs=0.06)
        assert side["label"].mean() == pytest.approx(y.mean(), abs=0.01)


def test_rows_that_are_equal_by_chance_correct_nothing():
    def coarse(seed):
        return patients(400, seed).drop(columns=["echo", "weight"]).round(1)

    task = infer_task(source := frame_source(coarse(0), Reading(), Roles("label")))
    known = numbered(task.conform(source.table), task.schema, 0)
    new, corrected = new_rows_and_corrections(task.conform(coarse(1)), known, task)
    assert (len(new), len(corrected)) == (400, 0)
