"""`RareClassifier`'s arguments: each takes effect, or is refused."""

import numpy as np
import pytest
from imblearn.combine import SMOTEENN
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from sklearn.base import clone
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from helpers import LINEAR, blobs, labelled
from rarefold import EMImputer, RareClassifier, RarefoldError, RarefoldWarning, TangentOverSampler
from rarefold.classify.blend import BlendClassifier
from rarefold.evaluation import validation
from rarefold.model.settings import model_keys, to_arguments, to_params
from rarefold.parameters.params import Params
from rarefold.sampling.adapted import METHODS, AdaptedOverSampler
from rarefold.schema.splits import TrainingRows
from rarefold.steps.steps import Steps

X, Y = labelled()


def answers(table=X, labels=Y, fit=None, **arguments):
    model = RareClassifier(**{**LINEAR, **arguments}).fit(table, labels, **(fit or {}))
    return model.predict_proba(table)[:, 0]


@pytest.mark.parametrize(
    ("slot", "name", "estimator"),
    [
        ("imputer", "em", EMImputer(add_indicator=True)),
        ("imputer", "sklearn.impute.KNNImputer", KNNImputer()),
        ("sampler", "tangent", TangentOverSampler()),
        ("sampler", "imblearn.over_sampling.SMOTE", SMOTE()),
        ("sampler", "imblearn.combine.SMOTEENN", SMOTEENN()),
        ("sampler", "imblearn.under_sampling.RandomUnderSampler", RandomUnderSampler()),
        ("classifier", "blend", BlendClassifier()),
    ],
)
def test_an_estimator_does_what_its_name_does(slot, name, estimator):
    small = {"table": X[:200], "labels": Y[:200], "folds": 2}
    before = estimator.get_params()
    by_name = answers(**small, **{slot: name})
    np.testing.assert_allclose(answers(**small, **{slot: estimator}), by_name)
    assert not np.allclose(answers(**small), by_name)
    assert estimator.get_params() == before


@pytest.mark.parametrize("classifier", ["logistic_regression", LogisticRegression()], ids=str)
def test_a_grid_search_reaches_the_classifiers_parameters(classifier):
    model = RareClassifier(classifier=classifier, folds=2)
    grid = {"classifier__C": np.array([1e-4, 1.0])}
    search = GridSearchCV(model, grid, scoring="roc_auc", cv=2).fit(X, Y)
    assert np.ptp(search.cv_results_["mean_test_score"]) > 1e-3
    fitted = search.best_estimator_.pipeline_["classify"].estimator_
    assert search.best_params_ == {"classifier__C": fitted.C}
    assert model.classifier is classifier


def test_a_samplers_own_strategy_speaks_of_the_users_labels():
    model = RareClassifier(sampler=SMOTE(sampling_strategy={"ill": 100}), **LINEAR).fit(X, Y)
    rows = TrainingRows(model.schema_.conform(X), (Y == "ill").to_numpy(int), np.arange(600))
    steps = model.model_.task.steps(
        to_params(model.get_params(deep=False)), rows, {"oversample": model.sampler}
    )
    made, seeds = steps.resample(steps.fit_imputer(rows))
    assert (np.bincount(made.codes).tolist(), made.synthetic.sum()) == ([528, 100], 28)
    assert (made.units == seeds).all()


def test_cv_takes_a_count_a_splitter_or_folds(monkeypatch):
    splitter, scored, score = StratifiedKFold(4), [], Steps.scores
    np.testing.assert_array_equal(answers(cv=2), answers(folds=2))
    np.testing.assert_array_equal(answers(cv=splitter), answers(cv=list(splitter.split(X, Y))))
    monkeypatch.setattr(
        Steps, "scores", lambda steps, rows, *rest: scored.append(rows) or score(steps, rows, *rest)
    )
    groups = np.arange(600) % 3
    RareClassifier(cv=GroupKFold(3), **LINEAR).fit(X, Y, groups)
    assert [len(set(groups[rows.index])) for rows in scored] == [1, 1, 1]
    with pytest.raises(RarefoldError, match="StratifiedGroupKFold"):
        answers(cv=KFold(3), fit={"groups": groups})
    with pytest.raises(RarefoldError, match="also fits on"):
        answers(cv=[(np.arange(600), np.arange(100))])


def test_threads_change_no_result():
    forest = {
        "classifier": "extra_trees",
        "settings": {"train.options.extra_trees.n_estimators": 9},
    }
    np.testing.assert_allclose(answers(n_jobs=2, **forest), answers(n_jobs=1, **forest))


@pytest.mark.parametrize("sampler", ["none", "smote"])
def test_weights_move_the_probabilities_to_the_weighted_rate(sampler):
    weights = np.where(Y == "ill", 0.003, 0.001)
    weighted = answers(sampler=sampler, fit={"sample_weight": weights})
    rate = np.average(Y == "ill", weights=weights)
    assert np.average(weighted, weights=weights) == pytest.approx(rate, abs=0.02)
    assert np.average(answers(sampler=sampler), weights=weights) < rate - 0.05


def test_rows_of_no_weight_have_no_say():
    weights = (np.arange(600) >= 100).astype(float)
    spoiled = X.assign(marker=X["marker"].where(weights > 0, -X["marker"]))
    model = RareClassifier(**LINEAR).fit(spoiled, Y, sample_weight=weights)
    expected = RareClassifier(**LINEAR).fit(X[100:], Y[100:])
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X))


def test_settings_about_the_columns_take_effect():
    table = X.assign(
        leak=Y == "ill", code=np.arange(600) % 3, dose=np.where(X.index % 9, X["weight"], -999)
    )
    settings = {
        "data.drop": ["LEAK"],
        "data.categorical": ["code"],
        "data.sentinels": {"dose": [-999]},
        "data.missing": ["East"],
    }
    by_hand = table.drop(columns="leak").replace({"dose": {-999: np.nan}, "site": {"East": None}})
    expected = answers(by_hand.astype({"code": "category"}))
    np.testing.assert_allclose(answers(table, settings=settings), expected)
    assert not np.allclose(answers(table), expected, atol=0.1)


def test_settings_about_roles_and_folds_take_effect(monkeypatch):
    table, folds, fit = X.assign(day=np.arange(600), ward=np.arange(600) % 7, y=Y), [], Steps.fit
    monkeypatch.setattr(Steps, "fit", lambda steps, rows: folds.append(rows.X) or fit(steps, rows))
    roles = {"data.target": "y", "data.time": "day", "data.group": "ward"}
    model = RareClassifier(settings=roles | {"split.method": "grouped"}, **LINEAR).fit(table, Y)
    assert list(model.schema_.features) == list(X)
    assert [rows["ward"].nunique() < 7 for rows in folds] == [False, True, True, True]
    folds.clear()
    RareClassifier(settings={**roles, "data.group": None}, **LINEAR).fit(table, Y)
    assert all(rows["day"].tolist() == list(range(len(rows))) for rows in folds)
    three = Y.mask((Y == "ill") & (X["weight"] > 77), "worse")
    model = RareClassifier(settings={"data.positive": ["ill", "worse"]}, **LINEAR).fit(X, three)
    assert (model.classes_.tolist(), model.score(X, three) > 0.7) == (
        ["well", "ill or worse"],
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"split.test_size": 0.5}}, "split.test_size.*no effect"),
        ({"settings": {"update": {"tolerance": 0.5}}}, "update.tolerance.*no effect"),
        ({"settings": {"data.sheet": "Q1"}}, "data.sheet.*no effect"),
        ({"settings": {"data.drop": ["wieght"]}}, "Did you mean 'weight'"),
        ({"settings": {"split.method": "time"}}, "data.time must name"),
        ({"settings": {"train.options.svm.c": 1}}, "no option 'c'"),
        ({"classifier": StandardScaler()}, "no decision_function or predict_proba"),
        ({"classifier": LogisticRegression}, "a name or an estimator"),
        ({"classifier": "os.system"}, "not the class of a scikit-learn estimator"),
        ({"classifier": "no_such.Thing"}, "cannot be imported"),
        ({"classifier": "knn", "fit": {"sample_weight": np.arange(600)}}, "no sample_weight"),
        (
            {"classifier": LogisticRegression(class_weight="balanced"), "class_weight": 3},
            "Keep one",
        ),
    ],
)
def test_what_could_have_no_effect_is_refused(arguments, message):
    with pytest.raises(RarefoldError, match=message):
        answers(**arguments)


def test_a_samplers_setting_without_a_sampler_brings_a_warning():
    with pytest.warns(RarefoldWarning, match=r"oversample\.ratio, which has no effect"):
        answers(settings={"oversample.ratio": 0.5})


def test_parameters_survive_the_trip_through_a_model():
    changes = {
        "seed": 4,
        "data.drop": ["a.b"],
        "oversample.method": "imblearn.over_sampling.SMOTE",
        "oversample.options": {"imblearn.over_sampling.SMOTE": {"k_neighbors": 2}},
        "train.threshold": {"rule": "cost", "miss_cost": 3.0},
    }
    params = Params().changed(changes)
    model = RareClassifier(**to_arguments(model_keys(params), RareClassifier().get_params()))
    assert to_params(clone(model).get_params(deep=False)) == params
    assert params.oversample.options == changes["oversample.options"]


@pytest.mark.parametrize("method", [*METHODS, SMOTE(random_state=0)], ids=str)
def test_no_sampler_makes_rows_from_noise_when_told_to_skip_it(method):
    rng, y = np.random.default_rng(0), np.arange(230) < 30
    rows = rng.normal(size=(230, 2)) + 2 * y[:, None]
    rows[0], rows[30:40] = -9, rng.normal(-9, 0.3, (10, 2))

    def made(skip_noise):
        sampler = AdaptedOverSampler(method, skip_noise=skip_noise, random_state=0)
        return sampler.fit_resample(rows, y)[0][sampler.is_synthetic_]

    assert made(True).min() > -2
    # These two avoid or remove noise by themselves.
    assert (made(False).min() < -2) == (method not in ("borderline_smote", "smote_enn"))
    assert not np.allclose(
        answers(sampler="smote", settings={"oversample.skip_noise": True}), answers(sampler="smote")
    )


@pytest.mark.parametrize(
    ("sampler", "classes", "expected"),
    [("adasyn", 2, [1, 20]), ("smote_enn", 2, [1, 20]), ("smote", 3, [20, 1, 20])],
)
def test_the_rare_classes_get_the_weight_whatever_a_sampler_does(sampler, classes, expected):
    labels = (Y == "ill").astype(int) if classes == 2 else np.r_[[0] * 60, [1] * 480, [2] * 60]
    model = RareClassifier(sampler=sampler, class_weight=20, **LINEAR).fit(X, labels)
    assert list(model.pipeline_["classify"].estimator_.class_weight.values()) == expected


def test_a_sampler_does_not_change_the_blends_members():
    small = {"folds": 2, "settings": {"train.options.blend.n_estimators": 5}}

    def members(blend):
        return [(share, type(member)) for share, member in blend.members_]

    plain, sampled = (
        RareClassifier(sampler=name, **small).fit(*blobs()).pipeline_["classify"].estimator_
        for name in ("none", "smote")
    )
    assert members(sampled) == members(plain)
    assert members(BlendClassifier(5, 5).fit(*SMOTE().fit_resample(*blobs()))) != members(plain)


@pytest.mark.parametrize(("rate", "size"), [(0.01, 50_000), (0.001, 500_000)])
def test_a_large_tables_baselines_are_fitted_at_the_real_rate(rate, size):
    codes = (np.arange(750_000) < rate * 750_000).astype(int)
    sample = codes[validation.stratified_subsample(codes, 0)]
    assert (len(sample), sample.mean()) == (size, pytest.approx(rate))


def test_a_sampler_that_falls_short_says_so():
    rows, y = blobs(20, 100, 2)
    with pytest.warns(RarefoldWarning, match="none of the 80 rows asked for class 'rare'"):
        labels = np.where(y, "rare", "usual")
        answers(rows + 40 * y[:, None], labels, sampler="borderline_smote")
    labels = np.repeat(list("abcde"), [38, 36, 34, 7, 5])
    noise = np.random.default_rng(0).normal(size=(120, 2))
    with pytest.warns(RarefoldWarning, match=r"removed all \d+ real rows of class '[a-e]'"):
        AdaptedOverSampler("smote_enn", random_state=0).fit_resample(noise, labels)
