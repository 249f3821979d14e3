import os
import signal

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from helpers import QUICK, claims, make_project, patients, run_stages
from rarefold._core import cross_fit as module
from rarefold._core.cross_fit import cross_fit, out_of_fold
from rarefold._core.errors import StageFailed
from rarefold.model.procedure import procedure_for
from rarefold.parameters.params import Params
from rarefold.project.data.split import TrainTestSplit
from rarefold.schema.training_rows import TrainingRows

AUTOENCODER = {"oversample.method": "autoencoder"}
FOLDS = [(number, number) for number in range(6)]


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(module, "cpu_count", lambda: 2)


@pytest.fixture
def slow_folds(monkeypatch, two_cores):
    monkeypatch.setattr(module, "MIN_SECONDS_FOR_PROCESSES", 0)


def processes_used(**options):
    scored = cross_fit(lambda _: os.getpid(), lambda pid, test: (pid, test), FOLDS, **options)
    assert [test for _, test in scored] == list(range(6))
    return {pid for pid, _ in scored}


def test_out_of_fold_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 3)), rng.normal(size=30)
    folds = list(KFold(4, shuffle=True, random_state=0).split(X))
    scores = out_of_fold(
        lambda train: LinearRegression().fit(X[train], y[train]),
        lambda fitted, test: fitted.predict(X[test]),
        folds,
    )
    np.testing.assert_allclose(scores, cross_val_predict(LinearRegression(), X, y, cv=folds))
    assert not np.allclose(scores, LinearRegression().fit(X, y).predict(X), atol=0.01)


def test_quick_folds_stay_in_this_process(two_cores, monkeypatch):
    monkeypatch.setattr(module, "MIN_SECONDS_FOR_PROCESSES", np.inf)
    assert processes_used(allow_processes=True) == {os.getpid()}


@pytest.mark.slow
def test_slow_folds_go_to_other_processes_only_where_that_is_allowed(slow_folds):
    assert processes_used() == {os.getpid()}
    assert processes_used(allow_processes=True) > {os.getpid()}


@pytest.mark.slow
def test_refits_in_other_processes_give_the_same_figures(tmp_path, without_drawings, request):
    table, fraud = claims(240)
    changes = QUICK | {"split.evaluation": "cross_validation", "split.folds": 3, "split.rounds": 1}
    table = table.drop(columns="note").assign(label=fraud)

    def figures(folder):
        run_stages(project := make_project(tmp_path / folder, table, changes))
        return [(project.reports / name).read_text() for name in ("metrics.json", "report.html")]

    in_one_process = figures("one")
    request.getfixturevalue("slow_folds")
    assert figures("several") == in_one_process


@pytest.mark.slow
def test_a_killed_process_gives_a_clear_error(slow_folds):
    def die(train):
        if train:
            os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(StageFailed, match="lack of memory"):
        cross_fit(die, lambda *_: None, FOLDS, allow_processes=True)


@pytest.mark.parametrize(
    ("count", "changes", "is_allowed"),
    [
        (600, {}, True),
        (20_000, {}, True),
        (600_000, {}, False),
        (600, AUTOENCODER, False),
        (600, AUTOENCODER | {"oversample.options.autoencoder.accelerator": "cpu"}, True),
        (600, {"train.classifier": "sklearn.svm.SVC"}, False),
    ],
)
def test_only_built_in_methods_on_a_cpu_and_a_moderate_table_may_leave_the_process(
    trained_once, monkeypatch, count, changes, is_allowed
):
    monkeypatch.setattr(
        "rarefold.sampling.network.usable_accelerator",
        lambda wanted: wanted.replace("auto", "cuda"),
    )
    schema = TrainTestSplit.load(trained_once.interim("split")).schema
    table = patients(count)
    codes = (table.pop("label") == "ill").to_numpy(int)
    procedure = procedure_for(Params().changed(changes), schema)
    assert procedure.allows_processes(TrainingRows(table, codes, codes)) == is_allowed
