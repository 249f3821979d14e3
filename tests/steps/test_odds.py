"""The odds ratios behind an equation, and the multiple imputation behind them."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logsumexp
from scipy.stats import norm

from rarefold import RareClassifier, load_model
from rarefold.impute.multiple import imputations, pooled
from rarefold.schema.cut import Cut
from rarefold.steps.odds import confidence_limits, describe_fits

pytestmark = pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
N_ROWS = 3_000


def fitted(X, y, **settings):
    return RareClassifier(classifier="logistic_regression", folds=2, settings=settings).fit(X, y)


def study(is_category, n_rows=N_ROWS):
    """Return a cause that is missing more often after an event, its harmless echo, and events."""
    rng = np.random.default_rng(1)
    echo = rng.normal(size=n_rows)
    cause = 0.7 * echo + 0.7 * rng.normal(size=n_rows)
    if is_category:
        cause = 1.0 * (rng.random(n_rows) < expit(2 * echo - 1))
    y = 1 * (rng.random(n_rows) < expit((1 + is_category) * cause - 2.5))
    cause[rng.random(n_rows) < expit(y + 0.5 * echo - 0.7)] = np.nan
    return np.column_stack([cause, echo]), y


def by_maximum_likelihood(X, y, is_category):
    """Return the estimates and standard errors with the gaps integrated out, and never imputed."""
    cause, echo = X[:, :1], X[:, 1:]
    is_missing = np.isnan(cause[:, 0])
    nodes, weights = np.polynomial.hermite_e.hermegauss(12)

    def by_row(theta):
        def outcome(values):
            log_odds = theta[0] + theta[1] * values + theta[2] * echo
            return y[:, None] * log_odds - np.logaddexp(0, log_odds)

        mean, known = theta[3] + theta[4] * echo, np.nan_to_num(cause)
        if is_category:
            values = np.array([0, 1])
            chances, own = (value * mean - np.logaddexp(0, mean) for value in (values, known))
        else:
            values, chances = mean + np.exp(theta[5]) * nodes, np.log(weights)
            own = norm.logpdf(known, mean, np.exp(theta[5]))
        integrated = logsumexp(outcome(values) + chances, axis=1)
        return np.where(is_missing, integrated, (outcome(known) + own)[:, 0])

    steps = 1e-5 * np.eye(6 - is_category)
    theta = minimize(lambda theta: -by_row(theta).mean(), np.zeros(len(steps))).x
    scores = np.array([by_row(theta + step) - by_row(theta) for step in steps]) / 1e-5
    return theta[:3], np.sqrt(np.diag(np.linalg.inv(scores @ scores.T)))[:3]


@pytest.mark.parametrize("is_category", [False, True])
def test_the_pooled_fit_is_that_of_maximum_likelihood_and_a_single_fill_is_not(is_category):
    X, y = study(is_category)
    expected, errors = by_maximum_likelihood(X, y, is_category)

    def fit(tables):
        limits, _ = confidence_limits(tables, y, np.ones(N_ROWS), np.arange(N_ROWS))
        return (limits.mean(axis=1) - expected) / errors, np.ptp(limits, axis=1) / (3.92 * errors)

    tables = list(imputations(X, y, 60, np.random.default_rng(0)))
    shifts, widths = fit(tables)
    assert np.abs(shifts).max() < 0.5
    np.testing.assert_allclose(widths, 1, atol=0.17)
    assert all((table == X)[~np.isnan(X)].all() for table in tables)
    assert (set(tables[0][:, 0]) == {0, 1}) == is_category
    assert fit(tables[:1])[1][1] < 0.8
    assert np.abs(fit([np.where(np.isnan(X), np.nanmedian(X, axis=0), X)])[0]).max() > 2


def test_copies_of_the_rows_change_no_pooled_interval():
    X, y = study(False, 500)

    def limits(units):
        tables = imputations(X[units], y[units], 10, np.random.default_rng(0), units=units)
        return confidence_limits(tables, y[units], np.ones(len(units)), units)[0]

    np.testing.assert_allclose(limits(np.arange(2_000) // 4), limits(np.arange(500)), atol=0.1)


def test_rubins_rules_on_figures_worked_by_hand():
    # Within 1 and between 1 make a total of 7/3, of which 4/7 is due to the gaps. That leaves
    # 2 / (4/7)² = 6.125 degrees of freedom, at which t is 2.4349.
    limits, information = pooled(np.array([[1.0], [2], [3]]), np.ones((3, 1)), 1e9)
    np.testing.assert_allclose(limits[0], 2 + np.array([-1, 1]) * 2.4349 * (7 / 3) ** 0.5, 1e-3)
    assert information[0] == pytest.approx((4 / 3 + 2 / 9.125) / (4 / 3 + 1))


def test_a_harmless_column_is_cleared_beside_a_number_or_a_category_with_gaps(tmp_path):
    rng = np.random.default_rng(0)
    cause = rng.lognormal(0, 0.6, 5_000)
    stage = rng.choice(3, 5_000, p=[0.6, 0.25, 0.15])
    X = pd.DataFrame(
        {
            "cause": cause,
            "echo": cause + rng.normal(0, 0.7, 5_000),
            "stage": np.array(["i", "ii", "iii"])[stage],
            "treated": rng.random(5_000) < 0.1 + 0.4 * stage,
            "ticked": np.where(rng.random(5_000) < 0.3, "y", None),
        }
    )
    y = rng.random(5_000) < expit(cause + 1.2 * stage + X["ticked"].isna() - 5)
    for name in ("cause", "stage"):
        X[name] = X[name].mask(rng.random(5_000) < 0.35)
    model = fitted(X, y, **{"impute.method": "median"})
    equation = model.equation()
    truth = {"cause": 1, "echo": 0, "stage=iii": 2.4, "treated": 0, "ticked_was_missing": 1}
    found = equation.loc[list(truth)]
    assert np.exp(pd.Series(truth)).between(found["low"], found["high"]).all()
    np.testing.assert_allclose(found["odds_ratio"] ** 2, found["low"] * found["high"])
    assert set(found["odds_from"]) == {"20 imputations"}
    assert 0.2 < equation["missing_information"]["cause"] < 0.7
    # The fit that scores leans on the echoes, as it should where their sources are missing.
    assert (np.exp(equation["coefficient"]) > equation["high"])[["echo", "treated"]].all()
    assert {"echo", "treated"} <= set(model.steps_.classifier.changed_by_imputation_)
    assert equation["odds_from"]["cause_was_missing"] == "the coefficient"
    assert "20 imputations" in describe_fits(model.steps_)
    model.save(tmp_path / "model.skops")
    pd.testing.assert_frame_equal(load_model(tmp_path / "model.skops").equation(), equation)


def test_the_draws_change_no_prediction():
    X, y = study(False, 400)
    models = [fitted(X, y, **{"impute.draws": draws}) for draws in (0, 3)]
    np.testing.assert_array_equal(*(model.predict_proba(X) for model in models))
    assert [model.equation()["low"].notna().sum() for model in models] == [0, 3]


def test_words_take_the_place_of_an_interval_from_zero_to_infinity():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "moles"])
    y = rng.random(600) < expit(X["moles"] - 2)
    equation = fitted(X.assign(total=X["a"] + X["b"], moles=X["moles"] / 1e5), y).equation()
    assert equation["low"][1:].isna().all()
    assert "repeat" in equation["note"]["total"]
    per_step = float(equation["note"]["moles"].split("ratio is ")[1].split()[0])
    step = float(equation["note"]["moles"].split("for ")[1].split()[0])
    assert np.log(per_step) / step == pytest.approx(1e5, rel=0.3)


@pytest.mark.parametrize("text", ["top 5%", "bottom 5%"])
def test_a_percentages_bound_is_rounded_and_keeps_its_rows(text):
    values = np.random.default_rng(0).normal(500, 100, 1_000)
    cut = Cut.parse(text).fixed_on(values)
    assert cut.codes(values).sum() == 50
    assert cut.bound == round(cut.bound, 3)
