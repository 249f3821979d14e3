"""Ratios and differences are found where they tell, named in reasons, and otherwise left out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from helpers import SMALL_BLEND, cli
from rarefold import RareClassifier
from rarefold.classify.member_table import Sample, near_the_boundary
from rarefold.features.ratios import find_comparisons
from rarefold.schema.splits import TrainingRows


def sales(rows, seed):
    rng = np.random.default_rng(seed)
    product, quantity = rng.integers(30, size=rows), np.ceil(rng.lognormal(3, 1, rows))
    is_wrong = rng.random(rows) < 0.05
    unit_price = np.exp(product / 8 + rng.normal(is_wrong * rng.choice([-1, 1], rows), 0.15))
    columns = {"product": [f"P{n}" for n in product], "quantity": quantity}
    return pd.DataFrame(columns).assign(value=(quantity * unit_price).round(2)), is_wrong


def found(table, labels, numbers, categories=()):
    rows = TrainingRows(table, labels.astype(int), np.arange(len(table)))
    return [one for kept in find_comparisons(rows, numbers, list(categories)) for one in kept.kept]


def test_a_unit_price_far_from_its_products_is_found_saved_and_named(tmp_path):
    (table, labels), (later, truth) = sales(1500, 0), sales(1500, 1)
    RareClassifier(folds=3, settings=SMALL_BLEND).fit(table, labels).save(tmp_path / "m.skops")
    later.to_csv(tmp_path / "later.csv", index=False)
    flags = "--model", "m.skops", "--explain", "-o", "out.csv"
    assert cli(tmp_path, "predict", "later.csv", *flags)[0] == 0
    answers = pd.read_csv(tmp_path / "out.csv")
    assert average_precision_score(truth, answers["probability"]) > 0.9
    pattern = r"value per quantity is ([\d.]+) times the usual for its product"
    said = answers["reason_1"][truth].str.extract(pattern)[0].dropna().astype(float)
    usual = np.exp(later["product"].str[1:].astype(int) / 8)
    assert len(said) > 0.8 * truth.sum()
    np.testing.assert_allclose(
        said, (later.eval("value / quantity") / usual)[said.index], rtol=0.12
    )


def test_a_ratio_that_the_folds_had_too_few_rows_to_find_is_left_out_of_the_model():
    (table, labels), (later, _) = sales(900, 0), sales(3000, 1)
    assert found(table, labels, ["quantity", "value"], ["product"])
    model = RareClassifier(folds=2, settings=SMALL_BLEND).fit(table, labels)
    assert model.steps_.encoder.comparisons == []
    assert model.predict_proba(later)[:, 1].mean() == pytest.approx(labels.mean(), rel=0.3)


def test_a_difference_is_found_and_shuffled_labels_find_nothing():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"booked": rng.normal(0, 100, 2000), "other": rng.normal(size=2000)})
    is_short = rng.random(2000) < 0.05
    table["counted"] = table["booked"] + rng.normal(-10 * is_short, 2)
    [best, *_] = found(table, is_short, list(table))
    assert (set(best.columns), best.in_logs) == ({"booked", "counted"}, False)
    table, labels = sales(2000, 0)
    for _ in range(10):
        assert found(table, rng.permutation(labels), ["quantity", "value"], ["product"]) == []


@pytest.mark.parametrize(("wrong", "unnoticed"), [(0.08, 0), (0.3, 0), (0.05, 0.5)])
@pytest.mark.parametrize("in_logs", [True, False])
def test_wild_values_do_not_hide_their_own_comparison(wrong, unnoticed, in_logs):
    rng, n = np.random.default_rng(0), 3000
    product, is_wrong = rng.integers(300, size=n), rng.random(n) < wrong
    off = np.where(is_wrong, rng.choice([-1, 1], n) * rng.uniform(1, 15, n), rng.normal(0, 0.1, n))
    table = pd.DataFrame({"quantity": rng.normal(0, 4, n)})
    table["value"] = table["quantity"] + rng.normal(0, 0.7, 300)[product] + off
    table = (np.exp(table) if in_logs else table).assign(product=product)
    labels = is_wrong & (rng.random(n) >= unnoticed)
    kept = found(table, labels, ["quantity", "value"], ["product"])
    assert ({"quantity", "value", "product"}, in_logs) in [
        (set(one.columns), one.in_logs) for one in kept
    ]


def test_thinning_keeps_the_hard_common_rows_and_their_weighted_totals():
    class Pilot:
        def decision_function(self, X):
            return 2 * X[:, 0]

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60_000, 1)), (np.arange(60_000) < 500).astype(int)
    kept = near_the_boundary(Sample(X, y, None), Pilot(), 8_000, rng)
    common, weights = kept.X[kept.y == 0, 0], kept.weights[kept.y == 0]
    assert kept.y.sum() == 500 and len(common) < 8_200 and common.mean() > 0.7
    assert weights.sum() == pytest.approx(59_500, rel=0.04)
    assert np.average(common, weights=weights) == pytest.approx(0, abs=0.05)
