"""Simulated tables that the tests of several packages use."""

import numpy as np
import pandas as pd

from rarefold import (
    make_gamma_spectra,
)


def sites(rows=3_000):
    rng = np.random.default_rng(0)
    site = rng.choice(list("abcdefgh"), rows)
    rate = pd.Series([0.3, 0.01, 0.02, 0.01, 0.15, 0.01, 0.02, 0.01], list("abcdefgh"))[site]
    return pd.DataFrame({"site": site}), rng.random(rows) < rate.to_numpy()


def with_a_frequent_row(rows, seed):
    """Simulated measurements, of which the last 30% are one row of the majority class."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4))).add_prefix("x")
    y = rng.random(rows) < 1 / (1 + np.exp(2.3 - X["x0"].to_numpy()))
    start = round(0.7 * rows)
    X.iloc[start:] = 0.5
    y[start:] = False
    return X, y


def losses(rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 30)).round(4)).add_prefix("x")
    return X, np.exp(X.iloc[:, :8].sum(axis=1) / 2 + rng.normal(0, 0.5, rows)).round(4)


AXIS = np.linspace(1_100, 1_700, 121)


def gamma(rows, seed, share=0.0, **settings):
    settings = {"n_channels": 100, "dropout_fraction": 0, "random_state": seed, **settings}
    X, y = make_gamma_spectra(rows, rare_fraction=share, return_X_y=True, **settings)
    return X, y if "labels" in settings else (y == "isotope").to_numpy()


def infrared(rows, seed, axis=AXIS):
    """A faint band in the rare rows, under scatter and a sloping baseline."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 8 == 0
    bands = np.exp(-0.5 * ((axis - np.array([[1_200], [1_450], [1_600], [1_380]])) / 25) ** 2)
    amounts = np.column_stack([rng.normal(1, 0.1, (rows, 3)), 0.02 * y])
    gain, offset, slope = rng.lognormal(0, 0.4, (rows, 1)), *rng.normal(size=(2, rows, 1))
    values = gain * (amounts @ bands) + offset + slope * axis / 1_000
    noise = np.random.default_rng(seed + 1).normal(0, 0.002, values.shape)
    return pd.DataFrame(values + noise, columns=[f"{value:g}" for value in axis]), y
