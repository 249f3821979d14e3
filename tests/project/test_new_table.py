"""With unchanged settings, the model of a new table passes the gate before it goes live."""

import numpy as np
import pandas as pd
import pytest

from helpers import QUICK, copy_of, costs, make_project, patients, payments, run_stages, update
from rarefold._core.errors import CheckFailed
from rarefold.project.versions.publishing import accept_table
from rarefold.project.versions.reading import read_record

pytestmark = pytest.mark.slow
SETTINGS = QUICK | {"split.evaluation": "folds", "evaluate.baselines": False}
TABLE = patients(900)
SHUFFLED = TABLE.sample(frac=1, random_state=0, ignore_index=True)
LOST = (TABLE["label"] == "ill") & (TABLE.index % 4 > 0)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("first"), TABLE, SETTINGS)
    run_stages(project)
    return project


def live_after_run(project, table):
    path = project.root / project.params().data.path
    path.unlink()
    table.to_csv(path, index=False)
    run_stages(project)
    return read_record(project).current


@pytest.mark.parametrize(
    "table",
    [
        TABLE.assign(marker=SHUFFLED["marker"], echo=SHUFFLED["echo"], weight=SHUFFLED["weight"]),
        TABLE.assign(weight=TABLE["weight"] * 2.2),
        TABLE.assign(label=TABLE["label"].mask(LOST, "well")),
        TABLE.assign(label=np.where(TABLE["label"] == "ill", "well", "ill")),
        TABLE[:400],
    ],
    ids=["columns out of step", "another unit", "cases lost", "labels swapped", "cut off"],
)
def test_a_broken_extract_leaves_the_live_model(first, tmp_path, table):
    with pytest.raises(CheckFailed, match="run --accept"):
        live_after_run(project := copy_of(first, tmp_path), table)
    assert read_record(project).current == 1


def test_a_declined_table_goes_live_only_once_it_is_accepted(first, tmp_path):
    project, broken = copy_of(first, tmp_path), TABLE.assign(label=SHUFFLED["label"])
    with pytest.raises(CheckFailed, match="Version 1 stays live"):
        live_after_run(project, broken)
    for name in ("reports/metrics.json", "models/model.skops"):
        assert (project.root / name).read_bytes() == (first.root / name).read_bytes()
    assert update(project, patients(400, seed=5))[0] != 0
    assert read_record(project).current == 1
    accept_table(project)
    run_stages(project, "evaluate")
    assert read_record(project).current == 2


def test_a_table_that_grows_or_is_replaced_by_a_sound_one_goes_live(first, tmp_path):
    project = copy_of(first, tmp_path)
    assert live_after_run(project, pd.concat([TABLE, patients(300, seed=1)])) == 2
    assert live_after_run(project, patients(900, seed=2)) == 3


def test_entities_in_time_go_live_as_they_grow_and_not_with_shuffled_labels(tmp_path):
    table = payments(2000)
    keys = {"data.entity": "card", "data.time": "paid", "data.label_delay": "2D"}
    project = make_project(tmp_path, table[:1600], SETTINGS | keys, target="fraud")
    run_stages(project)
    assert live_after_run(project, table) == 2
    with pytest.raises(CheckFailed):
        live_after_run(
            project, table.assign(fraud=np.random.default_rng(0).permutation(table.fraud))
        )


def test_values_in_another_unit_leave_the_live_model(tmp_path):
    keys = {"data.value": True, "train.classifier": "sklearn.linear_model.Ridge"}
    project = make_project(tmp_path, costs(500), SETTINGS | keys, target="cost")
    run_stages(project)
    assert live_after_run(project, table := pd.concat([costs(500), costs(150, seed=1)])) == 2
    with pytest.raises(CheckFailed):
        live_after_run(project, table.eval("cost = cost * 100"))
