"""Reasons, held against planted causes and against Shapley values from their definition."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from helpers import LINEAR, ROOT, SMALL_BLEND, claims, cli, labelled
from rarefold import RareClassifier, RarefoldError, load_model, make_gamma_spectra
from rarefold.explanation.explainer import design

FOREST = {
    "classifier": "extra_trees",
    "folds": 2,
    "settings": {"train.options.extra_trees.n_estimators": 30},
}
pytestmark = pytest.mark.filterwarnings("ignore::rarefold._core.errors.BatchWarning")


def log_odds(model, rows, label=None):
    return logit(
        model.predict_proba(rows)[:, list(model.classes_).index(label or model.pos_label_)]
    )


def test_the_parts_are_the_exact_shapley_values_on_a_small_table():
    X, y = labelled()
    model = RareClassifier(**FOREST).fit(X, y)
    rows = pd.concat([X.dropna()[:2], X[X["echo"].isna()][:1]])
    usual = {**X.median(numeric_only=True), "site": X["site"].mode()[0]}
    orders, found = list(permutations(X)), model.explain(rows)
    for index, row in rows.iterrows():
        mixed = [{**usual, **row[list(order[:size])]} for order in orders for size in range(6)]
        steps = np.diff(log_odds(model, pd.DataFrame(mixed)).reshape(len(orders), 6))
        by_order = pd.DataFrame(
            [dict(zip(*pair, strict=True)) for pair in zip(orders, steps, strict=True)]
        )
        np.testing.assert_allclose(found.loc[index], by_order.mean(), atol=1e-9)
        assert not np.allclose(found.loc[index], by_order.iloc[0], atol=0.01)
    assert found.attrs["baseline"] == pytest.approx(log_odds(model, pd.DataFrame([usual]))[0])


@pytest.mark.parametrize("players", [7, 12, 32])
def test_with_more_players_pairs_that_interact_are_still_exact(players):
    taken, weights = design(players)
    pairs = np.triu(np.random.default_rng(0).normal(size=(players, players)))
    answers = np.einsum("ri,ij,rj->r", taken * 1.0, pairs, taken * 1.0)
    np.testing.assert_allclose(answers @ weights, (pairs + pairs.T).sum(axis=1) / 2, atol=1e-9)
    assert len(taken) <= 66


@pytest.mark.parametrize(
    "arguments",
    [
        {"folds": 2, "settings": SMALL_BLEND},
        {**LINEAR, "imputer": "regression", "calibration": "isotonic"},
    ],
)
def test_the_parts_add_up_for_every_kind_of_column_and_survive_saving(arguments, tmp_path):
    X, y = claims()
    model = RareClassifier(**arguments).fit(X, y)
    found = model.explain(X[:40].set_axis(range(100, 140)))
    assert (list(found), list(found.index)) == (list(X), list(range(100, 140)))
    np.testing.assert_allclose(
        found.sum(axis=1) + found.attrs["baseline"], log_odds(model, X[:40]), atol=1e-6
    )
    model.save(tmp_path / "model.skops")
    np.testing.assert_allclose(
        load_model(tmp_path / "model.skops").explain(X[7:8]), found[7:8], atol=1e-9
    )


def test_each_row_of_a_wide_table_is_given_its_own_planted_cause():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        rng.normal(size=(1_500, 60)), columns=[f"{chr(97 + n % 26)}{n}" for n in range(60)]
    )
    cause = np.where(np.arange(1_500) < 240, np.arange(1_500) % 3, -1)
    for number, name in enumerate(planted := ["h7", "e30", "g58"]):
        X.loc[cause == number, name] += 5
    model = RareClassifier(**LINEAR).fit(X, cause >= 0)
    found = model.explain(X[:240])
    assert (found.idxmax(axis=1) == np.array(planted)[cause[:240]]).mean() > 0.95
    # A linear model's parts are known: each slope times the distance from the median, as stored.
    medians = pd.Series({name: column.median for name, column in model.schema_.columns.items()})
    np.testing.assert_allclose(medians, X.median(), atol=0.05)
    slopes = (
        log_odds(model, pd.DataFrame(np.eye(60), columns=X.columns) + medians, True)
        - found.attrs["baseline"]
    )
    np.testing.assert_allclose(found, (X[:240] - medians) * slopes, atol=1e-5)


def test_several_classes_and_an_old_model_are_explained():
    X, y = labelled()
    model = RareClassifier(**LINEAR).fit(X, y.mask((y == "ill") & (X["weight"] > 77), "worse"))
    found = model.explain(X[:5], "worse")
    np.testing.assert_allclose(
        found.sum(axis=1) + found.attrs["baseline"], log_odds(model, X[:5], "worse")
    )
    with pytest.raises(RarefoldError, match="Did you mean 'worse'"):
        model.explain(X, "worst")
    old = load_model(ROOT / "tests/fixtures/format_1/blend.skops")
    found = old.explain(X[:5])
    np.testing.assert_allclose(found.sum(axis=1) + found.attrs["baseline"], log_odds(old, X[:5]))


def explained(folder, model, rows, *flags):
    model.save(folder / "model.skops")
    rows.to_csv(folder / "rows.csv", index=False)
    status, said = cli(
        folder,
        "predict",
        "rows.csv",
        "--model",
        "model.skops",
        "--explain",
        "-o",
        "out.csv",
        *flags,
    )
    assert status == 0, said
    return pd.read_csv(folder / "out.csv")


def test_predict_names_the_value_the_usual_one_and_the_words(tmp_path):
    X, y = claims()
    X = X[["note", "count"]].assign(shop=np.where(y & (X["count"] > 2), "Night Owl", "Corner Shop"))
    reasons = (
        explained(tmp_path, RareClassifier(**LINEAR).fit(X, y), X, "--top", 20)
        .filter(like="reason")
        .stack()
    )
    assert reasons.str.startswith("shop: Night Owl (usual: Corner Shop), +").sum() == 20
    of_text = reasons[reasons.str.startswith("note: ", na=False)]
    assert len(of_text) >= 10
    assert of_text.str.contains("words: witness").mean() > 0.8


def test_predict_names_the_channels_of_a_planted_peak(tmp_path):
    X, _ = make_gamma_spectra(
        300, n_channels=96, rare_fraction=0.01, return_X_y=True, random_state=0
    )
    X, y = pd.DataFrame(np.nan_to_num(X)).set_axis(range(96), axis=1), np.arange(300) % 10 == 0
    X.loc[y, [61, 62]] += 80
    model = RareClassifier(**LINEAR).fit(X, y)
    found = explained(tmp_path, model, X[y])
    assert found["reason_1"].str.startswith("channels 60 to 63: ").mean() > 0.9
    parts = model.explain(X[y])
    assert set(parts.mean().nlargest(2).index) == {"61", "62"}
    np.testing.assert_allclose(
        parts.sum(axis=1) + parts.attrs["baseline"], log_odds(model, X[y]), atol=1e-3
    )
