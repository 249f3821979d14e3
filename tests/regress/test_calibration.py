"""The distributions that held-out scores are calibrated to, on simulated scores."""

import numpy as np
import pytest

from rarefold.regress.calibration import ValueCalibration
from rarefold.regress.scale import Scale, Support


def scored(seed, rows=30_000):
    """Log-values whose errors are skewed where they are narrow, and bounded where they are wide."""
    rng = np.random.default_rng(seed)
    is_wide = rng.random(rows) < 0.5
    errors = np.where(is_wide, rng.uniform(-1, 1, rows), 0.3 * (rng.exponential(size=rows) - 1))
    locations = rng.normal(4, 0.3, rows)
    scores = np.empty(rows, [("locations", float, (1,)), ("spreads", float, (1,))])
    scores["locations"][:, 0], scores["spreads"][:, 0] = locations, is_wide
    return scores, np.exp(locations + errors)


def test_the_total_holds_where_the_shape_of_the_errors_follows_their_spread(monkeypatch):
    (scores, values), (fresh, truth) = scored(0), scored(1)
    ones = np.ones(len(values))
    calibration = ValueCalibration(Scale.of(values, ones), Support.of(values, ones))
    found = calibration.fit(scores, values, ones)(fresh)
    assert found.mean().sum() == pytest.approx(truth.sum(), rel=0.01)
    assert (truth > found.quantiles(np.array([0.95]))[:, 0]).mean() == pytest.approx(0.05, abs=0.01)
    monkeypatch.setattr("rarefold.regress.calibration.MOST_SHIFT", 0)
    assert calibration.fit(scores, values, ones)(fresh).mean().sum() > 1.015 * truth.sum()
