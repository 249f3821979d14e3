"""Whether the imputer changed a conclusion, for models that have no equation."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rarefold import RareClassifier, RareRegressor
from rarefold.evaluation.imputation import under_another_fill
from rarefold.model.fitting import fit_model
from rarefold.parameters.params import parse_params

LEADING = {("lab",): 0.9, ("noise",): 0.1}


def table(seed, echo):
    """`lab` decides and is often missing. `proxy` repeats it this closely."""
    rng = np.random.default_rng(seed)
    lab, noise, other = rng.normal(size=(3, 900))
    X = pd.DataFrame({"lab": lab, "proxy": echo * lab + (1 - echo) * other, "noise": noise})
    return X.assign(lab=X["lab"].mask(rng.random(900) < 0.4)), 2 * lab + rng.normal(size=900)


def compared(estimator, X, y):
    task = estimator.fit(X, y).model_.task
    params = parse_params(estimator.model_.about["params"])
    labels = pd.Series(y, name=task.schema.target)
    rows = task.conform(X.join(labels if y.dtype == float else labels.astype("str")))
    # An estimator does not keep the models of its folds.
    model = fit_model(task, params, task.training_rows(rows, np.arange(len(X)), "stratified"))
    return under_another_fill(model, rows, LEADING, in_time=False)


def test_the_figure_under_the_median_is_that_of_fresh_rows_so_filled():
    X, value = table(0, 0.9)
    estimator = RareClassifier(classifier="logistic_regression", imputer="linear", folds=3)
    found = compared(estimator, X, (value > 2) * 1)["another_fill"]
    fresh, truth = table(1, 0.9)
    for side, rows in (("own", fresh), ("other", fresh.fillna(X.median()))):
        auc = roc_auc_score(truth > 2, estimator.predict_proba(rows)[:, 1])
        assert found[side]["roc_auc"] == pytest.approx(auc, abs=0.025)
    assert found["other"]["roc_auc"] < found["own"]["roc_auc"]
    assert found["own"]["leading"][0] == "lab"
    assert not found["has_other_leader"]


def test_a_values_error_is_compared_only_if_the_fills_can_differ():
    ridge = RareRegressor(regressor="sklearn.linear_model.Ridge", folds=3)
    found = compared(ridge, *table(0, 0.9))["another_fill"]
    assert found["other"]["rmse"] < found["own"]["rmse"]
    assert compared(ridge, *table(0, 0)) == {"another_fill": {"method": "regression"}}
    X, value = table(0, 0.9)
    assert compared(ridge, X.fillna(0), value) == {}
