"""Replicates that have no identifier, and show only in the order of a file's rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rarefold import RareClassifier
from rarefold.schema.near_copies import find_runs

TREES = {"train.classifier": "extra_trees", "train.options.extra_trees.n_estimators": 40}


def replicates(n_cases, each, noise, seed):
    rng = np.random.default_rng(seed)
    is_rare = rng.random(n_cases) < 0.2
    cases = rng.normal(size=(n_cases, 10)) + 0.25 * is_rare[:, None]
    rows = cases.repeat(each, axis=0) + rng.normal(0, noise, (n_cases * each, 10))
    return pd.DataFrame(rows, columns=[*"abcdefghij"]), is_rare.repeat(each)


@pytest.mark.parametrize(("n_cases", "each", "noise"), [(250, 5, 0.45), (80, 40, 0.3)])
def test_the_folds_figure_is_that_of_new_cases(n_cases, each, noise):
    X, y = replicates(n_cases, each, noise, 0)
    fresh, truth = replicates(3_000, 1, noise, 1)
    model = RareClassifier(settings=TREES).fit(X, y)
    true_auc = roc_auc_score(truth, model.predict_proba(fresh)[:, 1])
    assert model.about_["cross_validation"]["roc_auc"] < true_auc + 0.1
    apart = RareClassifier(settings=TREES | {"split.repeats": "independent"}).fit(X, y)
    assert apart.about_["cross_validation"]["roc_auc"] > true_auc + 0.2


def test_separate_cases_that_are_sorted_by_label_or_by_a_column_are_no_runs():
    X, y = replicates(600, 1, 0, 0)
    schema = RareClassifier(classifier="naive_bayes").fit(X, y).model_.schema
    for order in (np.argsort(y, kind="stable"), np.lexsort((X["a"], y))):
        assert find_runs(X.iloc[order], y[order].astype(int), np.arange(600), schema) is None
