"""`rarefold evaluate` gives figures only of rows that the model has not learned."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from helpers import cli, make_project, patients, run_stages
from rarefold import load_model
from rarefold.model.sketch import rows_in_common, sketch_of

pytestmark = pytest.mark.slow
OLD, FRESH = patients(600, shift=0.5), patients(400, seed=1, shift=0.5)
MIXED = pd.concat([OLD, FRESH]).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    changes = {"split.evaluation": "folds", "train.classifier": "knn", "evaluate.baselines": False}
    project = make_project(tmp_path_factory.mktemp("cohort"), OLD, changes)
    run_stages(project)
    return project


def evaluated(folder, rows, tmp_path, *flags):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return cli(folder, "evaluate", tmp_path / "rows.csv", "--out", tmp_path / "out", *flags)


@pytest.mark.parametrize("model", ["live", "its file", "a copy"])
def test_the_figures_are_those_of_the_fresh_rows(project, tmp_path, model):
    shutil.copy(project.model, tmp_path)
    folder, *flags = {
        "live": [project.root],
        "its file": [tmp_path, "--model", project.model],
        "a copy": [project.root, "--model", tmp_path / "model.skops"],
    }[model]
    assert evaluated(folder, MIXED, tmp_path, *flags)[0] == 0
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    risk = load_model(project.model).predict_proba(FRESH)[:, 1]
    assert metrics["roc_auc"] == pytest.approx(roc_auc_score(FRESH["label"] == "ill", risk))
    assert metrics["learned_rows_left_out"] == len(OLD)


def test_new_rows_that_equal_learned_ones_by_their_gaps_are_not_left_out(tmp_path):
    def with_gaps(table):
        table = table.assign(visits=np.random.default_rng(len(table)).integers(60, size=len(table)))
        table.loc[::8, table.select_dtypes(float).columns] = np.nan
        return table

    changes = {"split.evaluation": "folds", "train.classifier": "knn", "evaluate.baselines": False}
    run_stages(project := make_project(tmp_path, with_gaps(OLD), changes))
    assert evaluated(project.root, with_gaps(FRESH), tmp_path)[0] == 0
    assert "learned_rows_left_out" not in json.loads((tmp_path / "out/metrics.json").read_text())


def test_a_model_without_its_project_stops_for_learned_rows(project, tmp_path):
    shutil.copy(project.model, tmp_path)
    status, said = evaluated(tmp_path, MIXED, tmp_path, "--model", "model.skops")
    assert (status, "has learned about" in said, (tmp_path / "out").exists()) == (3, True, False)
    assert evaluated(tmp_path, FRESH, tmp_path, "--model", "model.skops")[0] == 0


def test_the_training_table_and_a_file_in_another_unit_test_nothing(project, tmp_path):
    assert evaluated(project.root, OLD, tmp_path)[0] == 2
    assert evaluated(project.root, FRESH.eval("weight = weight * 2.2"), tmp_path)[0] == 3


def test_the_sketch_counts_many_rows_and_singles_out_none(project):
    schema = load_model(project.model).schema_
    rows = schema.conform(schema.select(patients(12_000, seed=3)))
    sketch = sketch_of(rows[:2_000], schema)
    assert rows_in_common(sketch, rows[1_000:3_000], schema) == pytest.approx(1_000, abs=270)
    fresh = [rows[start : start + 200] for start in range(2_000, 12_000, 200)]
    assert not any(rows_in_common(sketch, table, schema) for table in fresh)
    assert not any(rows_in_common(sketch, rows.iloc[[row]], schema) for row in range(100))
    coarse = rows.assign(marker=np.sign(rows["marker"]), echo=0.0, weight=70.0)
    assert not rows_in_common(sketch_of(coarse[:2_000], schema), coarse[2_000:], schema)
