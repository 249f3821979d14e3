"""How far a batch's columns have moved from the training rows'."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from helpers import patients
from rarefold.metrics.live import drift, drift_by_run, habits


def test_drift_is_zero_by_chance_and_names_the_column_that_moved():
    known, batch = (
        patients(rows, seed).drop(columns="label") for rows, seed in ((2_000, 0), (300, 1))
    )
    assert drift(batch, known).max() == 0
    moved = drift(batch.assign(weight=batch["weight"] + 12, site="North"), known)
    assert set(moved[moved > 0.2].index) == {"weight", "site"}


def test_the_distance_of_numbers_is_kolmogorov_and_smirnovs_less_its_critical_value():
    rng = np.random.default_rng(0)
    known, batch = (pd.DataFrame({"x": rng.normal(mean, 1, 2000)}) for mean in (0, 1))
    plain = ks_2samp(known["x"], batch["x"]).statistic
    assert drift(batch, known)["x"] == pytest.approx(plain - 1.358 * np.sqrt(2 / 2000), abs=0.01)


def pipes(months):
    """A row for each of 200 pipes in each month, with an age, a season and a steady load."""
    rng = np.random.default_rng(months[0])
    pipe, month = np.tile(np.arange(200), len(months)), np.repeat(months, 200)
    is_winter = month % 12 < 4
    columns = {
        "age": pipe / 4 + month / 12,
        "year": month // 12,
        "frost": np.where(is_winter, rng.gamma(2, size=len(pipe)), 0),
        "load": rng.normal(size=len(pipe)),
        "valve": np.where(rng.random(len(pipe)) < 0.8, None, rng.choice(["a", "b"], len(pipe))),
    }
    return pd.DataFrame(columns), month, pipe


def test_what_must_drift_is_silent_and_a_dead_or_moved_column_is_not():
    known, month, pipe = pipes(range(48))
    later, runs, _ = pipes(range(360, 372))
    assert set(drift(later[:200], known).loc[lambda size: size > 0.2].index) == {
        "age", "year", "frost",
    }  # fmt: skip
    known.attrs = habits(known, month, pipe)
    distances, deaths = drift_by_run(later, runs - 360, known)
    assert distances.to_numpy().max() < 0.1 and (deaths == "").all(axis=None)
    assert drift(later.eval("load = load + 1"), known)["load"] > 0.2
    broken = later.assign(age=np.nan, frost=np.nan, valve=None, load=0.0)
    assert drift_by_run(broken, runs - 360, known)[1].iloc[-1].to_dict() == {
        **dict.fromkeys(["age", "frost", "valve"], "empty"),
        "load": "stuck at one value",
        "year": "",
    }


def test_a_dry_spell_is_no_dead_sensor_but_a_steady_trickle_that_stops_is():
    rng = np.random.default_rng(0)
    hours = np.arange(20_000)
    is_wet = (rng.random(100) < 0.3).repeat(200) & (rng.random(20_000) < 0.2)
    known = pd.DataFrame({"rain": is_wet, "refund": rng.random(20_000) < 0.06}, dtype=float)
    known.attrs = habits(known, hours, None)
    deaths = drift_by_run(0 * known[:2_000], np.zeros(2_000, int), known)[1]
    assert deaths.iloc[0].to_dict() == {"rain": "", "refund": "stuck at one value"}
