"""Replicates that have no identifier, and show in the order of a file's rows or as clumps."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from rarefold import RareClassifier
from rarefold.schema.near_copies import find_alike, find_runs

TREES = {"train.classifier": "extra_trees", "train.options.extra_trees.n_estimators": 40}


def replicates(n_cases, each, noise, seed):
    rng = np.random.default_rng(seed)
    is_rare = rng.random(n_cases) < 0.2
    cases = rng.normal(size=(n_cases, 10)) + 0.25 * is_rare[:, None]
    rows = cases.repeat(each, axis=0) + rng.normal(0, noise, (n_cases * each, 10))
    return pd.DataFrame(rows, columns=[*"abcdefghij"]), is_rare.repeat(each)


@pytest.mark.parametrize(
    ("n_cases", "each", "noise", "is_shuffled"),
    [(250, 5, 0.45, False), (80, 40, 0.3, False), (250, 5, 0.3, True), (250, 5, 0.45, True)],
)
def test_the_folds_figure_is_that_of_new_cases(n_cases, each, noise, is_shuffled):
    X, y = replicates(n_cases, each, noise, 0)
    if is_shuffled:
        X = X.sample(frac=1, random_state=0)
        y = y[X.index]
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


def test_a_sorted_table_of_a_few_categories_has_no_runs(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.choice(list("abcd"), (4_000, 3)), columns=["rank", "arm", "post"])
    y = rng.random(4_000) < np.where(X["rank"] == "a", 0.3, 0.03)
    schema = RareClassifier(classifier="naive_bayes").fit(X, y).model_.schema
    order = X.assign(y=y).sort_values([*X, "y"]).index
    given = X.loc[order], y[order].astype(int), np.arange(4_000), schema
    assert find_runs(*given) is None
    monkeypatch.setattr("rarefold.schema.near_copies.MIN_DISTINCT_FRACTION", 0)
    assert find_runs(*given) is not None


@pytest.mark.parametrize("width", [3, 5])
def test_a_rare_class_in_many_small_regions_is_not_taken_for_replicates(width):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((2_000, width))).add_prefix("x")
    distances = np.linalg.norm(X.to_numpy()[:, None] - rng.random((30, width)), axis=2).min(axis=1)
    y = (distances < np.quantile(distances, 0.1)).astype(int)
    schema = RareClassifier(classifier="naive_bayes", folds=2).fit(X, y).model_.schema
    assert len(set(find_alike(X, y, np.arange(2_000), schema).units)) == 2_000
