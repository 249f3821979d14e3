"""Text, dates and categories of many levels, and the shares of the blend."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, QUICK, claims, cli, make_project, run_stages
from rarefold import RareClassifier, load_model
from rarefold._core.files import read_json
from rarefold.classify import stacking
from rarefold.classify.blend import BlendClassifier
from rarefold.features.encode import Encoder
from rarefold.features.sparse import count_grams
from rarefold.model.settings import to_params
from rarefold.parameters.methods import IMPUTER_NAMES, SAMPLERS
from rarefold.schema.splits import TrainingRows

SMALL_BLEND = {"train.options.blend": {"n_estimators": 20, "boosting_rounds": 30}}
# An equation must name each level that it scores, so a logistic regression pools the rare ones.
UNPOOLED = LINEAR | {"classifier": "sklearn.linear_model.RidgeClassifier"}


def held_out_auc(X, y, **arguments):
    half = len(y) // 2
    model = RareClassifier(**{**LINEAR, **arguments}).fit(X[:half], y[:half])
    return roc_auc_score(y[half:], model.predict_proba(X[half:])[:, 1])


def test_runs_of_characters_are_those_that_scikit_learn_finds():
    texts = ["the cat sat on the mat", "кошка сидела", "猫がマットに座った", "mat cat", ""]
    theirs = CountVectorizer(analyzer="char_wb", ngram_range=(2, 4)).fit_transform(texts)
    ours, shorter = count_grams(texts, (2, 3, 4)), count_grams(texts, (2, 3))
    # An empty text is one run of two spaces to us, and none to scikit-learn.
    np.testing.assert_array_equal((ours @ ours.T).toarray()[:4], (theirs @ theirs.T).toarray()[:4])
    assert (shorter @ shorter.T).toarray()[0, 0] != (theirs @ theirs.T).toarray()[0, 0]


@pytest.mark.parametrize(
    ("letters", "space"),
    [("abcdefghij", " "), ("абвгдежзик", " "), ("的一是不了人我在有他", "")],
    ids=["latin", "cyrillic", "chinese"],
)
@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")  # the shuffled control has no signal
def test_a_telling_word_is_found_in_any_script(letters, space):
    rng, y = np.random.default_rng(0), np.arange(600) % 8 == 0
    words = ["".join(rng.choice(list(letters), 4)) for _ in range(60)]
    texts = [space.join(rng.permutation([*rng.choice(words[2:], 7), words[int(r)]])) for r in y]
    assert held_out_auc(pd.DataFrame({"note": texts}), y) > 0.95
    assert held_out_auc(pd.DataFrame({"note": rng.permutation(texts)}), y) < 0.65


def test_thousands_of_levels_are_used_in_memory_that_grows_with_the_rows():
    rng = np.random.default_rng(0)
    level = rng.zipf(1.2, 30_000) % 6_000
    y = rng.random(30_000) < np.where(rng.random(6_000) < 0.1, 0.6, 0.02)[level]
    table = pd.DataFrame({"shop": [f"s{n}" for n in level]})
    tracemalloc.start()
    auc, (_, peak) = held_out_auc(table, y, **UNPOOLED), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (table["shop"][:15_000].nunique() > 2_000, auc > 0.8) == (True, True)
    assert peak < 0.1 * 8 * 15_000 * 2_000


@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
def test_a_typed_level_that_training_lacked_is_judged_by_its_words():
    rng, (X, y) = np.random.default_rng(0), claims(1_500)
    places = ["".join(rng.choice(list("bdgkmpstuvw"), 4)) for _ in range(600)]
    titles = X["job"].str.split().str[0] + " " + rng.choice(places, 1_500)
    model = RareClassifier(**UNPOOLED).fit({"job": titles}, y)
    assert model.schema_.columns["job"].kind == "category"
    dealer, nurse = model.predict_proba({"job": ["senior dealer", "senior nurse"]})[:, 1]
    assert dealer > 1.5 * nurse


@pytest.mark.parametrize("sampler", ["none", "random", "smote", "tangent"])
def test_shuffled_labels_score_as_chance_with_text_and_many_levels(sampler):
    X, y = claims(1_600)
    X["shop"] = [f"s{n}" for n in np.random.default_rng(1).zipf(1.1, 1_600) % 900]
    y = np.random.default_rng(0).permutation(y)
    model = RareClassifier(sampler=sampler, **UNPOOLED).fit(X, y)
    assert model.about_["cross_validation"]["roc_auc"] == pytest.approx(0.5, abs=0.06)
    # On the training matrix itself, no column may know the label of a row or of its copies.
    rows = TrainingRows(model.schema_.conform(X), y.astype(int), np.arange(1_600))
    steps = model.model_.task.steps(to_params(model.get_params(deep=False)), rows)
    rows = steps.resample(steps.fit_imputer(rows))[0]

    def best_column(matrix):
        return max(roc_auc_score(y, column[:1_600]) for column in matrix.T)

    assert best_column(steps.encoder.fit_rows(rows)) < 0.58
    assert best_column(steps.encoder.transform(rows.X)) > 0.7


def test_a_rows_features_ignore_its_own_label_and_every_synthetic_row():
    X, y = claims(400)
    model = RareClassifier(**LINEAR).fit(X, y)
    rows = TrainingRows(model.schema_.conform(X), y.astype(int), np.arange(400))
    rows = model.model_.task.steps(to_params(model.get_params(deep=False)), rows).fit_imputer(rows)
    copied = rows.take(np.r_[:400, np.flatnonzero(y)])
    copied.synthetic = np.arange(len(copied)) >= 400
    plain, with_copies = (Encoder("none", ["note"]) for _ in range(2))
    matrix, larger = plain.fit_rows(rows), with_copies.fit_rows(copied)
    derived = slice(len(plain.numbers_), len(plain.numbers_) + 5)
    assert plain.owners()[derived] == ["job", "job", "job", "note", "note"]
    np.testing.assert_allclose(larger[:400, derived], matrix[:, derived])
    np.testing.assert_allclose(larger[400:, derived], matrix[y, derived])


def test_the_parts_of_a_date_and_the_gap_between_two_are_used():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(30_000, size=800), unit="h")
    wait = pd.to_timedelta(rng.integers(1, 300, 800), unit="h")
    table = pd.DataFrame({"start": start.astype("str"), "end": start + wait})
    assert held_out_auc(table, wait < pd.Timedelta(hours=30)) > 0.99
    assert held_out_auc(table[["start"]], wait < pd.Timedelta(hours=30)) < 0.65
    assert held_out_auc(table[["start"]], start.day_of_week == 6) > 0.99


@pytest.mark.parametrize("by_time", [True, False])
@pytest.mark.filterwarnings("ignore::rarefold.RarefoldWarning")
def test_under_a_time_split_no_feature_counts_the_calendar(by_time):
    rng, days = np.random.default_rng(0), pd.date_range("2023-09-01", periods=400)
    table = pd.DataFrame({"day": days, "year": days.year, "age": 300 + np.arange(400.0)})
    table = table.assign(due=days + pd.to_timedelta(rng.integers(3, size=400), unit="D"))
    y = rng.random(400) < np.linspace(0.05, 0.5, 400)
    model = RareClassifier(settings={"data.time": "day"} if by_time else {}, **LINEAR).fit(table, y)
    # 1,461 weeks are 28 years, after which the calendar repeats.
    shift = pd.Timedelta(weeks=1_461)
    later = table.assign(day=days + shift, due=table["due"] + shift, year=2060, age=9e3)
    same = np.allclose(model.predict_proba(later), model.predict_proba(table))
    assert same == by_time


@pytest.mark.parametrize(
    "slot",
    [{"sampler": name} for name in SAMPLERS if name != "autoencoder"]
    + [{"imputer": name} for name in IMPUTER_NAMES if name not in ("time_series", "channels")],
    ids=str,
)
def test_every_sampler_and_imputer_takes_a_table_of_every_kind(slot):
    assert held_out_auc(*claims(600), folds=2, **slot) > 0.78


@pytest.mark.slow
def test_a_table_of_text_alone_goes_through_the_pipeline(tmp_path):
    X, y = claims()
    changes = QUICK | {"oversample.method": "tangent", "impute.method": "em"}
    run_stages(project := make_project(tmp_path, X[["note"]].assign(label=y), changes))
    assert read_json(project.reports / "metrics.json")["roc_auc"] > 0.65


@pytest.mark.slow
def test_the_pipeline_uses_every_column_and_says_how(tmp_path):
    X, y = claims()
    table = X.assign(label=y, serial=[f"S{n}" for n in range(600)], site=X["job"])
    changes = {"data.text": ["site"], "train.folds": 2, "oversample.method": "smote"}
    run_stages(project := make_project(tmp_path, table, changes | SMALL_BLEND))
    assert set(load_model(project.model).steps_.encoder.owners()) >= {*X, "site"}
    assert read_json(project.reports / "metrics.json")["roc_auc"] > 0.8
    said = cli(tmp_path, "inspect", "table.csv", "--target", "label", "--text", "site", "--json")[1]
    uses = {column["name"]: column["use"] for column in json.loads(said)["columns"]}
    expected = {
        "amount": "number",
        "urgent": "flag",
        "job": "category of 36 levels",
        "note": "free text",
        "site": "free text",
        "opened": "date",
        "waited": "duration, in days",
        "serial": "left out",
    }
    assert {name: uses[name].partition(":")[0] for name in expected} == expected
    page = (project.reports / "report.html").read_text()
    assert f'<td>note, site</td><td class="text">{uses["note"]}</td>' in page


def test_with_many_rare_rows_the_shares_are_a_logistic_regressions():
    rng = np.random.default_rng(0)
    scores, usual = rng.normal(size=(40_000, 3)) * [1, 2, 1], np.ones(3)
    codes = (rng.random(40_000) < expit(scores @ [1, 0.2, -0.5] - 2)).astype(int)
    shares = stacking.fit_shares(scores, codes, usual)
    theirs = LogisticRegression().fit(scores[:, :2], codes).coef_[0]
    assert shares / shares[0] == pytest.approx([*theirs / theirs[0], 0], abs=0.01)
    assert stacking.fit_shares(scores[:100], codes[:100], usual) is usual


def test_stacking_on_thinned_rows_gives_the_weights_of_all_the_rows(monkeypatch):
    rng = np.random.default_rng(0)
    scores, usual = rng.normal(size=(60_000, 3)) * [1, 2, 1], np.ones(3)
    codes = (rng.random(60_000) < expit(scores @ [1, 0.2, 0.5] - 4)).astype(int)
    from_all = stacking.fit_shares(scores, codes, usual)
    monkeypatch.setattr(stacking, "MOST_ROWS", 15_000)
    from_thinned = stacking.fit_shares(scores, codes, usual)
    assert from_thinned == pytest.approx(from_all, rel=0.05)
    assert not np.array_equal(from_thinned, from_all)


def test_with_many_rare_rows_the_extra_trees_score_as_they_did_in_a_fold():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64_000, 12))
    y = rng.random(len(X)) < expit(X[:, :6].sum(axis=1) / 2 - 4.3)

    def high_score(n_rows):
        settings = {"boosting_rounds": 1, "class_weight": "balanced", "rare_rows": 1_500}
        blend = BlendClassifier(**settings, random_state=0).fit(X[:n_rows], y[:n_rows])
        return np.quantile(blend.member_scores(X[60_000:])[:, 0], 0.9)

    assert high_score(60_000) == pytest.approx(high_score(40_000), abs=0.15)


def test_members_without_weight_do_not_score_and_the_blend_is_the_same():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4))
    blend = BlendClassifier(n_estimators=8, random_state=0).fit(X, X[:, 0] > 1.3)
    blend.shares_[0] = 0
    expected = blend.member_scores(X) @ blend.shares_
    blend.members_[0] = (0, None)
    np.testing.assert_allclose(blend.decision_function(X), expected)


def test_held_out_rows_give_the_trees_the_lead_where_columns_interact():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1_500, 4))

    def linear_share(odds):
        y = rng.random(1_500) < expit(odds - 2.5)
        model = RareClassifier(folds=3, settings=SMALL_BLEND).fit(X, y)
        assert model.predict_proba(rng.normal(size=(5_000, 4)))[:, 1].mean() == pytest.approx(
            y.mean(), rel=0.2
        )
        shares = model.steps_.classifier.estimator_.shares_
        return shares[-2:].sum() / shares.sum()

    assert linear_share(3 * X[:, 0] * X[:, 1]) < 0.5 * linear_share(X.sum(axis=1))
