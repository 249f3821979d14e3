"""The detector that learns from background alone."""

import numpy as np
import pytest

from rarefold import (
    BackgroundDetector,
)
from rarefold.metrics.classification import recall_at
from rarefold.spectra import background
from rarefold.spectra.detector import threshold_for_every_period, upper_limit
from tables import AXIS, gamma, infrared


def test_the_detector_keeps_its_rate_and_needs_no_rare_row():
    detector, (X, y) = (
        BackgroundDetector().fit(gamma(1_000, 0)[0]),
        gamma(4_000, 1, 0.1, dropout_fraction=0.1),
    )
    flagged = detector.predict(X) == -1
    assert (detector.kind_, 0.003 < flagged[~y].mean() < 0.02) == ("counts", True)
    assert flagged[y].mean() > 0.9
    assert recall_at(0.01, y, X.sum(axis=1).to_numpy()) < 0.2


def test_the_detector_sees_a_new_band_in_continuous_spectra():
    (X, y), (test, truth) = infrared(800, 0), infrared(2_000, 1)
    detector = BackgroundDetector(0.02).fit(X[~y])
    extra = np.exp(-0.5 * ((AXIS - 1_300) / 10) ** 2)
    assert (detector.predict(test[~truth]) == -1).mean() == pytest.approx(0.02, abs=0.015)
    assert (detector.predict(test[~truth] + 0.3 * extra) == -1).mean() > 0.95


@pytest.mark.parametrize(("size", "rate"), [(99, 0.05), (150, 0.01), (100, 0.002)])
def test_a_new_score_passes_the_limit_no_more_often_than_asked(size, rate):
    rng = np.random.default_rng(0)
    chances = [np.exp(-upper_limit(rng.exponential(size=size), rate)) for _ in range(2_000)]
    assert 0.5 * rate < np.mean(chances) < 1.25 * rate


def test_a_stretch_that_drifted_raises_the_limit():
    scores = np.random.default_rng(0).normal(size=2_000)
    drifted = scores + 1.5 * (np.arange(2_000) >= 1_600)
    assert (drifted[1_600:] > upper_limit(drifted, 0.05)).mean() > 0.15
    assert (drifted[1_600:] > threshold_for_every_period(drifted, 0.05)).mean() <= 0.1
    assert (scores > threshold_for_every_period(scores, 0.05)).mean() == pytest.approx(
        0.05, abs=0.01
    )


@pytest.mark.parametrize(("gains", "is_quiet"), [(background.GAINS, True), ((1.0001,), False)])
def test_a_gain_that_has_drifted_is_no_source(monkeypatch, gains, is_quiet):
    monkeypatch.setattr(background, "GAINS", gains)

    def counted(gain, seed):
        energy = np.arange(200) * gain
        rates = 200 * np.exp(-energy / 50) + 60 * np.exp(-0.5 * ((energy - 140) / 5) ** 2)
        return np.random.default_rng(seed).poisson(rates * gain, (600, 200))

    alarms = BackgroundDetector().fit(counted(1, 0)).predict(counted(1.03, 1)) == -1
    assert (alarms.mean() < 0.03) == is_quiet
