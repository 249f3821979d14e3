"""How far a batch's columns have moved from the training rows'."""

from helpers import patients
from rarefold.metrics.live import drift


def test_drift_is_zero_by_chance_and_names_the_column_that_moved():
    known, batch = (
        patients(rows, seed).drop(columns="label") for rows, seed in ((2_000, 0), (300, 1))
    )
    assert drift(batch, known).max() == 0
    moved = drift(batch.assign(weight=batch["weight"] + 12, site="North"), known)
    assert set(moved[moved > 0.2].index) == {"weight", "site"}
