"""Confidence intervals, against SciPy, scikit-learn and simulation."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, norm
from sklearn import metrics

from rarefold.metrics import intervals
from rarefold.metrics.intervals import calibration_line, ranking_intervals


def test_intervals_cover_the_truth_with_25_rare_cases_only_if_a_case_counts_once():
    rng, truth = np.random.default_rng(0), norm.cdf(1.2 / 2**0.5)
    units = np.repeat(np.arange(125), 6)
    codes, held = (units < 25).astype(int), {"by case": [], "by row": []}
    for _ in range(60):
        scores = 1.2 * codes + rng.normal(size=125)[units]
        for name, counted in (("by case", units), ("by row", np.arange(len(units)))):
            found = ranking_intervals(codes, scores, counted)["roc_auc"]
            held[name].append(found["low"] <= truth <= found["high"])
    assert np.mean(held["by case"]) >= 0.9 > 0.8 > np.mean(held["by row"])
    assert ranking_intervals(codes, codes * 1.0, units)["roc_auc"]["low"] < 0.99


@pytest.mark.parametrize(("slope", "shift"), [(1, 0), (0.5, 0), (1, -1)])
def test_the_calibration_line_finds_a_planted_slope_and_intercept(slope, shift):
    rng = np.random.default_rng(1)
    odds = rng.normal(-2, 1.5, 20_000)
    truth = rng.random(len(odds)) < expit(slope * odds + shift)
    found = calibration_line(truth, expit(odds), np.arange(len(odds)))
    assert (
        found["calibration_slope"]["low"] < slope < found["calibration_slope"]["high"] < slope + 0.1
    )
    if slope == 1:
        assert found["calibration_intercept"]["value"] == pytest.approx(shift, abs=0.06)


def test_intervals_equal_scipys_and_widen_for_repeated_rows():
    hits = np.arange(40) < 31
    alone = intervals.proportion(hits, np.arange(40))
    theirs = binomtest(31, 40).proportion_ci(method="wilson")
    assert (alone["low"], alone["high"]) == pytest.approx(theirs, abs=1e-6)
    copies = intervals.proportion(np.repeat(hits, 10), np.repeat(np.arange(40), 10))
    assert copies["low"] == pytest.approx(alone["low"])
    assert intervals.proportion(np.repeat(hits, 10), np.arange(400))["low"] > alone["low"] + 0.05


def test_weighted_ranking_equals_scikit_learns():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(2, size=300), rng.integers(3, size=300).astype(float)
    scores = (y + rng.normal(size=300)).round(1)
    theirs = [
        measure(y, scores, sample_weight=weights)
        for measure in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    np.testing.assert_allclose(intervals.Ranking(y, scores)(weights), theirs)


def test_many_draws_at_once_equal_scikit_learns_for_each(monkeypatch):
    monkeypatch.setattr(intervals, "WEIGHTS_AT_ONCE", 7 * 40)
    rng, y = np.random.default_rng(0), np.arange(40) < 2
    scores = (y + rng.normal(size=40)).round(1)
    weights = np.hstack(list(intervals.resampled_weights(np.arange(40), 30, 0)))
    assert weights.shape == (40, 30)
    assert (weights.sum(axis=0) == 40).all()
    found, has_rare = intervals.Ranking(y.astype(int), scores)(weights), weights[y].any(axis=0)
    assert 0 < has_rare.sum() < 30
    assert np.isnan(found[~has_rare]).all()
    measures = (metrics.roc_auc_score, metrics.average_precision_score)
    theirs = [
        [measure(y, scores, sample_weight=draw) for measure in measures]
        for draw in weights.T[has_rare]
    ]
    np.testing.assert_allclose(found[has_rare], theirs)
