"""With an exposure, values are proportional to it, against the truth of simulated policies."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from rarefold import RareRegressor, load_model
from rarefold._core.errors import RarefoldError


def policies(n, seed, years=None, severity=1000):
    """Return policies, their claims, their true expected claims and their chances of any."""
    rng = np.random.default_rng(seed)
    usual = np.where(rng.random(n) < 0.6, 1, rng.uniform(0.01, 1, n))
    years = usual if years is None else rng.uniform(*years, n)
    X = pd.DataFrame({"years": years, "x": rng.normal(size=n), "z": rng.normal(size=n)})
    rate = 0.3 * years * np.exp(0.5 * X["x"].to_numpy())
    claims = rng.poisson(rate)
    y = rng.gamma(claims, severity) if severity else claims
    return X.assign(z=X["z"].mask(X["z"] > 1)), y, rate * (severity or 1), -np.expm1(-rate)


def quick(**options):
    return RareRegressor(exposure="years", regressor=Ridge(), folds=3, **options)


@pytest.fixture(scope="module")
def model():
    X, y, *_ = policies(2500, 0)
    X.loc[np.flatnonzero(y == 0)[:20], "years"] = 0
    small = {"train.options.blend": {"n_estimators": 20, "boosting_rounds": 30}}
    return RareRegressor(exposure="years", imputer="default", folds=3, settings=small).fit(X, y)


@pytest.mark.parametrize("years", [(0.01, 0.1), (1, 1), (2, 3)])
def test_totals_and_chances_are_true_at_any_exposure(model, years):
    X, _, truth, chances = policies(1000, 1, years)
    assert model.predict(X).sum() == pytest.approx(truth.sum(), rel=0.1)
    assert model.predict_exceedance(X, 0).sum() == pytest.approx(chances.sum(), rel=0.25)
    assert not model.doubtful(X).any()


def test_the_mean_is_proportional_and_is_that_of_the_quantiles(model, tmp_path):
    X = policies(30, 2, (0.2, 1))[0]
    expected = model.predict(X)
    np.testing.assert_allclose(model.predict(X.assign(years=X["years"] / 4)), expected / 4)
    quantiles = model.predict_quantiles(X, (np.arange(20_000) + 0.5) / 20_000)
    np.testing.assert_allclose(quantiles.mean(axis=1), expected, rtol=0.02)
    parts = model.explain(X[:2])
    np.testing.assert_allclose(parts.sum(axis=1) + parts.attrs["baseline"], expected[:2])
    model.save(tmp_path / "model.skops")
    np.testing.assert_allclose(load_model(tmp_path / "model.skops").predict(X), expected)


def test_no_exposure_costs_nothing(model):
    X = policies(5, 3, (0, 0))[0]
    assert not model.predict(X).any() and not model.predict_quantiles(X, [0.5, 0.9999]).any()
    assert model.predict_exceedance(X, [-1, 0]).tolist() == [[1, 0]] * 5


def test_counts_stay_whole_and_add_up():
    X, y, *_ = policies(3000, 0, severity=None)
    model = quick(sampler="smote").fit(X, y)
    new, _, truth, _ = policies(1000, 1, severity=None)
    assert model.predict(new).sum() == pytest.approx(truth.sum(), rel=0.1)
    assert not (model.predict_quantiles(new, [0.9, 0.99]) % 1).any()


def test_the_unit_of_exposure_does_not_matter_and_an_entity_does_not_read_it():
    X, y, *_ = policies(900, 0)
    X = X.assign(policy=np.arange(900) % 300, year=np.arange(900) // 300 + 2000)
    options = {"entity": "policy", "time": "year", "cut": ">2000"}
    new = X[:50].assign(year=2003)
    model = quick(**options).fit(X, y)
    np.testing.assert_allclose(model.predict(new.eval("years = years / 2")), model.predict(new) / 2)
    in_days = quick(**options).fit(X.eval("years = years * 365"), y)
    days = new.eval("years = years * 365")
    np.testing.assert_allclose(in_days.predict(days), model.predict(new), rtol=1e-4)
    assert all("another unit" in cause for cause in model.doubtful(days.assign(years=365)))


@pytest.mark.parametrize(
    ("years", "value", "fault"),
    [
        (-1, 0, "negative"),
        (np.inf, 0, "infinite"),
        (np.nan, 0, "empty"),
        (0, 5, "with no 'years'"),
        (1, -5, "negative"),
    ],
)
def test_a_row_that_cannot_be_proportional_is_refused(model, years, value, fault):
    X, y, *_ = policies(300, 0)
    X.loc[7, "years"], y[7] = years, value
    with pytest.raises(RarefoldError, match=f"{fault} in 1 row, first in row 7"):
        quick().fit(X, y)
    if not value:
        with pytest.raises(RarefoldError, match=fault):
            model.predict(X)
