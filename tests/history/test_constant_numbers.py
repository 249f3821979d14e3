"""A number that is constant in the early folds must not spoil the calibration."""

import numpy as np

from helpers import LINEAR, fleet
from rarefold import RareClassifier


def test_a_flag_that_is_first_raised_late_leaves_the_probabilities_apart():
    table, _ = fleet(6, 140)
    failed = table.pop("failed")
    table["serviced"] = 1.0 * (np.random.default_rng(0).random(len(table)) < 0.1)
    table.loc[table["time"] < table["time"].quantile(0.4), "serviced"] = 0
    model = RareClassifier(entity="pump", time="time", horizon="7D", **LINEAR).fit(table, failed)
    assert np.abs(model.model_.cross_fit.held_out.scores).max() < 1e3
    assert (
        np.ptp(model.model_.head.probabilities(model.model_.cross_fit.held_out.scores)[:, 1]) > 0.5
    )
