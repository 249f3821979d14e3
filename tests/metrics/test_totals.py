"""Totals' intervals hold the true mean total, also of skewed losses that come in clusters."""

import numpy as np
import pytest
from scipy.stats import chi2

from rarefold.metrics.totals import totals


def covered(draw, expected, units, trials=200):
    rng = np.random.default_rng(0)
    few = {("part", "a tenth"): np.arange(len(units)) < len(units) // 10}
    tables = (totals(draw(rng), expected, units, few) for _ in range(trials))
    return np.mean([t.expected_total.between(t.total_low, t.total_high) for t in tables], axis=0)


def test_intervals_hold_for_rare_giant_losses():
    def draw(rng):
        return (rng.random(1000) < 0.1) * rng.lognormal(-1.125, 1.5, 1000)

    assert (covered(draw, np.full(1000, 0.1), np.arange(1000)) > 0.92).all()
    assert covered(draw, np.full(1000, 0.3), np.arange(1000), 50)[0] < 0.2


def test_the_rows_of_a_unit_are_one_case():
    def draw(rng):
        return np.repeat(rng.normal(size=100), 10)

    assert 0.91 < covered(draw, np.zeros(1000), np.arange(1000) // 10)[0] < 0.99
    assert covered(draw, np.zeros(1000), np.arange(1000), 50)[0] < 0.7


def test_counts_get_the_exact_poisson_interval():
    values = (np.arange(20_000) < 12).astype(float)
    [line] = totals(values, np.full(20_000, 0.001), np.arange(20_000), {}).itertuples()
    exact = chi2.ppf([0.025, 0.975], [24, 26]) / 2
    assert [line.total_low, line.total_high] == pytest.approx(exact, rel=0.002)
    assert line.total_ratio == pytest.approx(12 / 20)
