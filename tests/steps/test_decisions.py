import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics

from helpers import LINEAR, blobs, labelled
from rarefold import (
    RareClassifier,
    RarefoldError,
)
from rarefold.classify.blend import BlendClassifier
from rarefold.parameters.methods import CLASSIFIERS
from rarefold.parameters.params import Params, Threshold
from rarefold.steps.building import classifier
from rarefold.steps.heads import Calibration, choose_threshold
from rarefold.steps.steps import Steps


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_calibration_recovers_known_probabilities_and_keeps_the_order(method):
    rng = np.random.default_rng(0)
    scores = np.sort(rng.normal(size=20_000))
    true = expit(2 * scores - 3)
    found = Calibration.fit(scores, rng.random(20_000) < true, method)(scores)
    assert np.abs(found - true).mean() < 0.01 < np.abs(expit(scores) - true).mean()
    assert (np.diff(found) > 0).all()
    assert (np.diff(Calibration.fit(scores, scores < 0, method)(scores)) > 0).all()


@pytest.mark.parametrize(
    ("rule", "worth"),
    [
        ({"rule": "balanced_accuracy"}, metrics.balanced_accuracy_score),
        ({"rule": "fbeta", "beta": 2}, lambda y, flag: metrics.fbeta_score(y, flag, beta=2)),
        (
            {"rule": "cost", "miss_cost": 7},
            lambda y, flag: -7 * (y & ~flag).sum() - (flag & ~y).sum(),
        ),
        (
            {"rule": "recall", "min_recall": 0.8},
            lambda y, flag: -flag[~y].sum() if flag[y].mean() >= 0.8 else -np.inf,
        ),
        (
            {"rule": "false_alarm_rate"},
            lambda y, flag: flag[y].sum() if flag[~y].mean() <= 0.05 else -np.inf,
        ),
    ],
)
def test_each_rule_finds_what_trying_every_threshold_finds(rule, worth):
    rng = np.random.default_rng(0)
    probabilities = expit(rng.normal(-2, 1.5, 400)).round(2)
    y = rng.random(400) < probabilities
    chosen = choose_threshold(y, probabilities, Threshold(**rule))
    assert worth(y, probabilities >= chosen) == max(
        worth(y, probabilities >= cut) for cut in np.unique(probabilities)
    )


def test_oversampling_inflates_probabilities_and_calibration_undoes_it():
    (X, y), (test, truth) = labelled(3_000, rate=0.04), labelled(5_000, seed=1, rate=0.04)
    model = RareClassifier(sampler="smote", class_weight=None, **LINEAR).fit(X, y)
    probability = model.predict_proba(test)[:, list(model.classes_).index("ill")]
    assert probability.mean() == pytest.approx((truth == "ill").mean(), rel=0.2)
    assert expit(model.model_.scores(model.schema_.conform(test))).mean() > 0.2
    np.testing.assert_array_equal(model.predict(test) == "ill", probability >= model.threshold_)


def test_only_real_rows_are_scored_and_each_once(monkeypatch):
    scored, score = [], Steps.scores
    monkeypatch.setattr(
        Steps,
        "scores",
        lambda steps, X, *rest: scored.append(X["marker"]) or score(steps, X, *rest),
    )
    X, y = labelled()
    RareClassifier(sampler="tangent", **LINEAR).fit(X, y)
    assert sorted(pd.concat(scored)) == sorted(X["marker"])


def test_several_classes_get_probabilities_that_sum_to_one():
    X, y = blobs(80, 300)
    y[:40], X[:40] = 2, X[:40] - 5
    model = RareClassifier(
        sampler="pca", folds=2, settings={"train.options.blend.n_estimators": 20}
    ).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert metrics.balanced_accuracy_score(y, model.predict(X)) > 0.85


@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if name != "balanced_forest"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_costlier_miss_makes_every_classifier_flag_more(name):
    rng, y = np.random.default_rng(0), np.arange(1_200) % 8 == 0
    X = rng.normal(size=(1_200, 2)) + y[:, None]
    # A tree grown to pure leaves has nothing left to weigh.
    options = {name: {"min_samples_leaf": 15}} if "tree" in name or "forest" in name else {}
    flagged = []
    for weight in ("none", 12):
        params = Params().changed(
            {"train.classifier": name, "train.class_weight": weight, "train.options": options}
        )
        flagged.append(classifier(params).fit(X[:600], y[:600]).predict(X[600:]).mean())
    assert flagged[1] > 1.3 * flagged[0]


def test_a_method_that_cannot_scale_says_so_before_it_starts():
    X = np.random.default_rng(0).normal(size=(60_000, 1))
    with pytest.raises(RarefoldError, match=r"svm, which does not scale to 119,.*blend"):
        RareClassifier(classifier="svm", sampler="smote").fit(X, np.arange(60_000) < 100)


def test_calibration_folds_blend_the_same_members_as_the_final_model(monkeypatch):
    shares, fit = [], BlendClassifier.fit

    def recorded(self, X, y):
        shares.append([share for share, _ in fit(self, X, y).members_])
        return self

    monkeypatch.setattr(BlendClassifier, "fit", recorded)
    small = {"train.options.blend": {"n_estimators": 5, "boosting_rounds": 2}}
    RareClassifier(folds=2, settings=small).fit(*blobs(50, 150))
    assert shares == [shares[0]] * 3
    assert len(shares[0]) > len(fit(BlendClassifier(5, 2), *blobs(25, 75)).members_)


@pytest.mark.parametrize("classifier", ["logistic_regression", "gradient_boosting"])
def test_rare_classes_on_both_sides_of_the_common_one_reach_high_probabilities(classifier):
    def rows(seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(1_500, 2))
        return X, np.digitize(X @ [1, 0.5] + rng.normal(0, 0.3, len(X)), [-1.4, 1.4])

    model, (X, y) = RareClassifier(classifier=classifier, folds=3).fit(*rows(0)), rows(1)
    likeliest = (found := model.predict_proba(X)[:, 2]).argsort()[-50:]
    assert found[likeliest].mean() == pytest.approx((y[likeliest] == 2).mean(), abs=0.1)
