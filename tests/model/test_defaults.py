"""`RareClassifier()` with no arguments, on each kind of table, evaluated on unseen rows."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.stats import norm
from sklearn.metrics import roc_auc_score

from helpers import SMALL_BLEND, claims, labelled
from rarefold import BatchWarning, RareClassifier, RarefoldWarning
from rarefold.metrics.classification import recall_at
from rarefold.model.settings import to_params
from rarefold.parameters.params import Params
from tables import gamma, infrared, losses, with_a_frequent_row


def shifted(rows, seed, rate=0.1):
    """Return six normal columns, of which two are 1.5 higher in the rare rows, and the labels."""
    rng = np.random.default_rng(seed)
    is_rare = rng.permutation(rows) < rate * rows
    return rng.normal(size=(rows, 6)) + np.outer(is_rare, [1.5, 1.5, 0, 0, 0, 0]), is_rare


# The best ROC AUC that any model can reach on `shifted` rows.
BEST_AUC = norm.cdf(1.5)


def risk(model, rows):
    return model.predict_proba(rows)[:, list(model.classes_).index(model.pos_label_)]


def auc_as_any_table(training, rows, truth):
    """Return the ROC AUC of a model that is not allowed to treat the columns as a spectrum."""
    model = RareClassifier(folds=2, settings={"data.spectrum": False}).fit(*training)
    return roc_auc_score(truth, risk(model, rows))


def test_an_array_with_few_rare_rows():
    model = RareClassifier().fit(*shifted(300, 0, rate=0.05))
    rows, truth = shifted(3_000, 1, rate=0.05)
    found = risk(model, rows)
    assert roc_auc_score(truth, found) > BEST_AUC - 0.06
    assert found.mean() == pytest.approx(0.05, rel=0.25)


def test_shuffled_labels_score_as_chance_and_still_give_the_rate():
    X, y = shifted(200, 0)
    model = RareClassifier().fit(X, np.random.default_rng(1).permutation(y))
    rows, truth = shifted(3_000, 1)
    found = risk(model, rows)
    assert roc_auc_score(truth, found) < 0.65
    assert model.about_["cross_validation"]["roc_auc"] < 0.65
    assert found.mean() == pytest.approx(0.1, rel=0.2)


def test_a_polars_frame_with_many_rare_rows_and_a_frequent_row():
    X, y = with_a_frequent_row(1_500, seed=0)
    rows, truth = with_a_frequent_row(3_000, seed=1)
    found = risk(RareClassifier().fit(pl.from_pandas(X), pl.Series(y)), pl.from_pandas(rows))
    true_order = rows["x0"].mask(rows["x0"] == 0.5, -9)
    assert y.sum() > 120
    assert roc_auc_score(truth, found) > roc_auc_score(truth, true_order) - 0.04
    assert found.mean() / y.mean() == pytest.approx(1, abs=0.07)
    # Keeping the frequent row's copies in one fold would spoil the calibration.
    together = RareClassifier(settings={"split.repeats": "together", **SMALL_BLEND}).fit(X, y)
    assert risk(together, rows).mean() / y.mean() != pytest.approx(1, abs=0.12)


@pytest.fixture(scope="module")
def on_a_raw_table():
    """Return the model of a small table with missing values, and new rows' risks and truth."""
    X, y = labelled(275)
    rows, labels = labelled(2_000, seed=1)
    extra = {
        "id": lambda table: [f"p{number}" for number in table.index],
        "seen": pd.Timestamp("2024-01-01"),
        "sure": True,
        "none": None,
    }
    with pytest.warns(RarefoldWarning, match="'none', it has no values"):
        model = RareClassifier().fit(
            X.assign(**extra).astype({"visits": "Int64", "site": "category"}), y
        )
    with pytest.warns(BatchWarning, match="'west'"):
        found = risk(model, rows.assign(**extra).replace({"East": "West"}))
    return model, found, labels == "ill"


def test_a_raw_table_of_numbers_with_missing_values(on_a_raw_table):
    model, found, truth = on_a_raw_table
    assert roc_auc_score(truth, found) > 0.82
    assert model.schema_.left_out.keys() == {"id", "none"}
    assert to_params(model.get_params(deep=False)) == Params().changed({"impute.method": "default"})


def test_the_probabilities_for_a_small_raw_table_average_to_the_rate(on_a_raw_table):
    _, found, truth = on_a_raw_table
    assert found.mean() == pytest.approx(truth.mean(), rel=0.2)


@pytest.mark.parametrize("in_time", [False, True])
@pytest.mark.parametrize("n_rare", [10, 30, 31, 37, 38, 199, 201, 1_001])
def test_the_head_is_fitted_on_the_blend_that_scores(n_rare, in_time):
    X, is_rare = shifted(5 * n_rare, 0, rate=0.2)
    X = pd.DataFrame(X).add_prefix("x").assign(day=np.arange(len(X)))
    settings = SMALL_BLEND | {"train.folds": 2} | ({"data.time": "day"} if in_time else {})
    model = RareClassifier(settings=settings).fit(X, is_rare).model_
    held_out = model.cross_fit.held_out
    as_served = model.head.probabilities(held_out.blended(model.steps.member_weights))[:, 1]
    assert as_served.mean() == pytest.approx(is_rare[held_out.positions].mean(), rel=0.1)


def test_text_dates_and_categories():
    model = RareClassifier().fit(*claims(400))
    rows, truth = claims(1_500, seed=1)
    found = risk(model, rows)
    # The three numeric columns alone reach about 0.8.
    assert roc_auc_score(truth, found) > 0.87
    assert found.mean() == pytest.approx(0.15, rel=0.2)


def test_three_classes():
    def table(size, seed):
        rng = np.random.default_rng(seed)
        labels = rng.permutation(np.resize(["a", "b", *["usual"] * 8], size))
        X = rng.normal(size=(size, 4))
        X[:, :2] += 2 * (labels[:, None] == ["a", "b"])
        return X, labels

    model = RareClassifier().fit(*table(300, 0))
    rows, labels = table(3_000, 1)
    found = model.predict_proba(rows)
    for position, label in enumerate("ab"):
        reachable = roc_auc_score(labels == label, rows[:, position])
        assert roc_auc_score(labels == label, found[:, position]) > reachable - 0.04
    np.testing.assert_allclose(found.mean(axis=0), [0.1, 0.1, 0.8], atol=0.025)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_the_extremes_of_a_numeric_target():
    model = RareClassifier(cut="top 5%").fit(*losses(300))
    rows, values = losses(4_000, seed=1)
    truth = values >= model.schema_.cut.bound
    found = risk(model, rows)
    reachable = roc_auc_score(truth, rows.iloc[:, :8].sum(axis=1))
    assert roc_auc_score(truth, found) > reachable - 0.04
    assert found.mean() == pytest.approx(truth.mean(), rel=0.25)


def test_weak_sources_in_spectra_of_counts():
    training = gamma(525, 0, 25 / 525)
    rows, truth = gamma(1_500, 1, 0.1)
    found = risk(RareClassifier().fit(*training), rows)
    assert recall_at(0.01, truth, found) > 0.9
    assert roc_auc_score(truth, found) > auc_as_any_table(training, rows, truth) + 0.02
    assert found.mean() == pytest.approx(0.1, rel=0.2)


def test_a_faint_band_under_scatter_in_continuous_spectra():
    training = infrared(200, 0)
    rows, truth = infrared(800, 1)
    found = risk(RareClassifier().fit(*training), rows)
    assert roc_auc_score(truth, found) > 0.98
    assert auc_as_any_table(training, rows, truth) < 0.95
    assert found.mean() == pytest.approx(0.125, rel=0.2)
