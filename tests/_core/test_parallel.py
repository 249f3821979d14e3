"""The runner of fits, and out-of-fold scores."""

import threading
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from helpers import SMALL_BLEND, claims, make_project, run_stages
from rarefold import RareClassifier, RarefoldError, RarefoldWarning, RareRegressor
from rarefold._core import parallel
from rarefold._core.errors import warn
from rarefold._core.numerics import out_of_fold
from rarefold._core.parallel import quietly, run_fits
from tables import gamma

TABLE = pd.DataFrame({"x": range(10)})


@pytest.fixture
def cores(monkeypatch):
    return lambda count: monkeypatch.setattr(parallel, "cpu_count", lambda: count)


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


def test_there_are_as_many_fits_at_once_as_cores(cores):
    cores(16)
    all_running = threading.Barrier(16, timeout=30)
    assert sorted(run_fits([all_running.wait] * 16, TABLE, "")) == list(range(16))


@pytest.mark.parametrize(
    ("options", "fits_in_memory"),
    [({}, 1.9), ({"side_by_side": False}, 99), ({"fits_in_each": 6}, 99)],
    ids=["memory", "a user's class", "fits within"],
)
def test_fits_take_turns_where_they_cannot_share(cores, monkeypatch, options, fits_in_memory):
    cores(8)
    free = int(fits_in_memory * parallel.BYTES_PER_FIT)
    monkeypatch.setattr(parallel, "_free_memory", lambda: free)
    assert set(run_fits([threading.get_ident] * 6, TABLE, "", **options)) == {threading.get_ident()}


def test_the_error_is_the_first_jobs_although_another_fails_sooner(cores):
    cores(2)
    second_has_failed = threading.Event()

    def fail(number):
        second_has_failed.set() if number else second_has_failed.wait(30)
        raise RarefoldError(f"job {number}")

    with pytest.raises(RarefoldError, match="job 0"):
        run_fits([partial(fail, 0), partial(fail, 1)], TABLE, "")


@pytest.mark.parametrize("count", [1, 4])
def test_only_the_fit_on_all_rows_is_heard(cores, count):
    cores(count)
    filters = list(warnings.filters)
    jobs = [partial(warn, "whole"), *[quietly()(partial(warn, "fold"))] * 8]
    with pytest.warns(RarefoldWarning) as heard:
        run_fits(jobs, TABLE, "")
    assert ([str(one.message) for one in heard], warnings.filters) == (["whole"], filters)


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (lambda: claims(300), RareClassifier(settings=SMALL_BLEND)),
        (lambda: gamma(200, 0, 0.15), RareClassifier(sampler="autoencoder", folds=2)),
        (lambda: (claims(200)[0], claims(200)[0]["count"] ** 2.0), RareRegressor(folds=2)),
    ],
    ids=["text and the lasso", "spectra and a network", "values"],
)
@pytest.mark.filterwarnings("ignore::rarefold.RarefoldWarning")
def test_a_model_is_the_same_on_any_number_of_cores(cores, make, model):
    X, y = make()
    scores = []
    for count in (1, 7):
        cores(count)
        fitted = model.fit(X, y).model_
        scores.append(fitted.probabilities(fitted.schema.conform(fitted.schema.select(X))))
    np.testing.assert_array_equal(*scores)


@pytest.mark.slow
def test_a_report_is_the_same_on_any_number_of_cores(tmp_path, cores):
    table, fraud = claims(240)
    changes = {"train.classifier": "logistic_regression", "train.folds": 2, "split.rounds": 1}
    changes |= {
        "split.evaluation": "cross_validation",
        "split.folds": 3,
        "evaluate.baselines": "all",
    }

    def figures(count):
        cores(count)
        project = make_project(tmp_path / str(count), table.assign(label=fraud), changes)
        run_stages(project)
        return [(project.reports / name).read_text() for name in ("metrics.json", "report.html")]

    assert figures(8) == figures(1)
