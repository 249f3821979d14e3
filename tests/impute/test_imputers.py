from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer

from helpers import patients
from rarefold import EMImputer, RarefoldError, RarefoldWarning, RegressionImputer, TimeSeriesImputer
from rarefold.impute.auto import AutoImputer
from rarefold.impute.simple import TypicalImputer
from rarefold.mixture.incomplete import Gaussians, Incomplete
from rarefold.parameters.methods import IMPUTERS

COVARIANCE = np.array([[4, 1.6, -1], [1.6, 1, -0.3], [-1, -0.3, 2]])


def holes(X, share=0.1, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def error(imputer, X):
    return np.sqrt(np.mean((imputer.fit_transform(holes(X)) - X)[np.isnan(holes(X))] ** 2))


@pytest.mark.parametrize("name", IMPUTERS)
class TestEveryImputer:
    def test_gaps_are_filled_and_nothing_else_changes(self, name):
        table = patients().drop(columns="label").set_axis(np.arange(600)[::-1])
        filled = IMPUTERS[name].build(add_indicator=True).fit_transform(table)
        assert list(filled) == [*table, "echo_was_missing", "site_was_missing"]
        assert not filled.isna().any(axis=None)
        assert_frame_equal(filled[table.columns].where(table.notna()), table)
        assert (filled["site_was_missing"] == table["site"].isna()).all()

    def test_odd_columns_follow_their_rule_and_change_no_other(self, name):
        table = patients(200).drop(columns="label")
        table.iloc[5] = None
        plain = IMPUTERS[name].build(random_state=0).fit_transform(table)
        odd = table.astype({"visits": "Int64", "marker": "Float64", "site": "category"})
        odd = odd.assign(empty=np.nan, no_words=pd.Series(index=odd.index, dtype="str"))
        imputer = IMPUTERS[name].build(random_state=0)
        with pytest.warns(RarefoldWarning, match="no values in 2 columns: 'empty', 'no_words'"):
            filled = imputer.fit_transform(odd)
        assert (set(filled["empty"]), set(filled["no_words"])) == ({0}, {"missing"})
        assert_frame_equal(filled[table.columns].astype(plain.dtypes), plain)
        unseen, absent = (
            imputer.transform(odd.assign(site=value, empty=9.0)) for value in ("West", np.nan)
        )
        assert set(unseen.pop("site")) == {"West"}
        assert set(absent.pop("site")) <= {"North", "South", "East"}
        assert_frame_equal(unseen, absent)

    @pytest.mark.parametrize("missing", [pd.NA, None, pd.NaT, Decimal("NaN")], ids=repr)
    @pytest.mark.parametrize("number", [int, float, Decimal, np.int64, Fraction])
    def test_numbers_in_an_object_column_are_numbers(self, name, missing, number):
        weights = [42, 42, 60, 70, None, 80, 95, 99]
        floats = pd.DataFrame({"height": np.arange(8.0), "weight": pd.Series(weights, dtype=float)})
        cells = [missing if weight is None else number(weight) for weight in weights]
        objects = floats.assign(weight=pd.Series(cells, dtype=object))
        imputer = IMPUTERS[name].build(random_state=0)
        expected = imputer.fit_transform(floats)
        assert_frame_equal(imputer.transform(objects), expected)
        assert_frame_equal(imputer.fit_transform(objects), expected)
        np.testing.assert_array_equal(imputer.fit_transform(objects.to_numpy()), expected)
        assert objects["weight"].dtype == object

    @pytest.mark.filterwarnings("ignore:The training data has no values")
    @settings(max_examples=12)
    @given(
        rows=st.integers(1, 25),
        width=st.integers(1, 8),
        share=st.floats(0, 1),
        levels=st.sampled_from([1, 2, 10**6]),
    )
    def test_any_matrix(self, name, rows, width, share, levels):
        X = holes(
            np.random.default_rng(rows).integers(levels, size=(rows, width)).astype(float), share
        )
        filled = IMPUTERS[name].build(random_state=0).fit_transform(X)
        assert 0 <= filled.min() <= filled.max() < levels
        np.testing.assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])


def test_flags_and_codes_in_an_object_column_stay_categories():
    table = pd.DataFrame(
        {"flag": [True, True, False, pd.NA], "code": [7, 7, "x", pd.NA], "kg": [42, 70, 99, pd.NA]},
        dtype=object,
    )
    filled = TypicalImputer("median").fit_transform(table)
    assert filled.iloc[-1].tolist() == [True, 7, 70]
    assert filled.dtypes.tolist() == [object, object, float]


def test_the_lectures_cars():
    cars = pd.DataFrame(
        {
            "width": [2.3, None, 1.7, 1.8, 2, 2.4, 2.1, 1.8],
            "maker": [None, *["Volkswagen"] * 3, *["BMW"] * 3, "Volkswagen"],
        }
    )
    filled = TypicalImputer("mean").fit_transform(cars)
    assert (round(filled["width"][1], 2), filled["maker"][0]) == (2.01, "Volkswagen")


@pytest.mark.parametrize("strategy", ["mean", "median", "most_frequent"])
def test_simple_fills_equal_scikit_learns(strategy):
    X = holes(np.random.default_rng(0).poisson(3, (80, 4)).astype(float))
    np.testing.assert_allclose(
        TypicalImputer(strategy).fit_transform(X), SimpleImputer(strategy=strategy).fit_transform(X)
    )


def test_conditionals_equal_the_textbook_formula():
    rng = np.random.default_rng(0)
    X, covariances = holes(rng.normal(size=(60, 3)), 0.4, seed=1), np.array([COVARIANCE, np.eye(3)])
    mixture = Gaussians(np.array([0.3, 0.7]), rng.normal(size=(2, 3)), covariances, 0)
    for row, ours in zip(X, mixture.conditional_means(Incomplete(X)), strict=True):
        seen, means, weights = ~np.isnan(row), [], []
        for weight, mean, covariance in zip(
            mixture.weights, mixture.means, covariances, strict=True
        ):
            inner = covariance[np.ix_(seen, seen)]
            means.append(mean + covariance[:, seen] @ np.linalg.solve(inner, (row - mean)[seen]))
            weights.append(
                weight
                * (multivariate_normal(mean[seen], inner).pdf(row[seen]) if seen.any() else 1)
            )
        np.testing.assert_allclose(ours, np.average(means, axis=0, weights=weights))


def test_em_recovers_a_gaussian_where_mean_filling_does_not():
    X = np.random.default_rng(1).multivariate_normal([1, -2, 3], COVARIANCE, 6_000)
    holed = holes(X, 0.2)
    holed[:, 0], holed[X[:, 0] > 2, 1] = X[:, 0], np.nan  # at random, given the first column
    em, naive = EMImputer(random_state=0).fit(holed), SimpleImputer().fit_transform(holed)
    assert (em.converged_, em.n_components_) == (True, 1)
    assert np.abs(em.means_[0] - X.mean(axis=0)).max() < 0.04
    assert np.abs(naive.mean(axis=0) - X.mean(axis=0)).max() > 0.3
    assert np.abs(em.covariances_[0] - np.cov(X.T)).max() < 0.1
    assert np.abs(np.cov(naive.T) - np.cov(X.T)).max() > 0.5
    drawn = EMImputer(fill="draw", random_state=0).fit_transform(holed)
    assert drawn[:, 2].var() == pytest.approx(2, abs=0.1)
    assert em.transform(holed)[:, 2].var() < 1.8
    with pytest.warns(ConvergenceWarning):
        assert not EMImputer(max_iter=2, tol=0).fit(holed).converged_


def test_em_grows_for_clusters_and_regularises_when_wide():
    rng = np.random.default_rng(1)
    clusters = np.vstack(
        [rng.normal(size=(400, 1)) * rng.normal(size=6) + 4 * rng.normal(size=6) for _ in range(3)]
    )
    clusters += rng.normal(0, 0.1, clusters.shape)
    assert error(chosen := EMImputer(random_state=0), clusters) < 0.8 * error(
        EMImputer(n_components=1, random_state=0), clusters
    )
    assert chosen.n_components_ > 1
    wide = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 150)) + rng.normal(0, 0.3, (40, 150))
    assert error(EMImputer(random_state=0), wide) < 0.3 * error(SimpleImputer(), wide)


@pytest.mark.parametrize("kind", [RegressionImputer, EMImputer])
def test_models_use_the_other_columns_for_numbers_and_categories(kind):
    size = np.random.default_rng(0).normal(size=400)
    table = pd.DataFrame(
        {"size": size, "twice": 2 * size, "sort": np.where(size > 0, "big", "small")}
    )
    asked = table.assign(twice=np.nan, sort=None)
    filled = kind(random_state=0).fit(table).transform(asked)
    assert (filled["twice"] - table["twice"]).abs().mean() < 0.15
    assert (filled["sort"] == table["sort"]).mean() > 0.9
    assert (TypicalImputer().fit(table).transform(asked)["sort"] == table["sort"]).mean() < 0.6


def test_regression_reads_a_bounded_number_of_columns():
    fitted = RegressionImputer(n_predictors=4).fit(
        holes(np.random.default_rng(1).normal(size=(30, 20)))
    )
    assert {len(predictors) for _, predictors, _ in fitted.models_} == {4}


def test_interpolation_equals_pandas_within_each_group():
    rng = np.random.default_rng(1)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(900)[:120], "h")
    table = pd.DataFrame(
        {
            "at": times,
            "site": rng.choice(["a", "b"], 120),
            "level": holes(rng.normal(size=120), 0.3),
        }
    )
    ours = TimeSeriesImputer("at", "site").fit_transform(table).set_index("at")["level"]
    by_site = table.set_index("at").sort_index().groupby("site")["level"]
    np.testing.assert_allclose(
        ours.sort_index(),
        by_site.transform(lambda one: one.interpolate("time", limit_direction="both")),
    )
    assert not np.allclose(TimeSeriesImputer("at").fit_transform(table)["level"], ours)


def test_the_longest_gap_the_past_only_and_no_reading_across_the_split():
    table = pd.DataFrame(
        {
            "at": pd.date_range("2024-01-01", periods=8, freq="h"),
            "level": [0, None, 2, None, None, None, 100, None],
        }
    )

    def filled(rows=table, **settings):
        return TimeSeriesImputer("at", **settings).fit(table).transform(rows)["level"].tolist()

    assert filled() == [0, 1, 2, 26.5, 51, 75.5, 100, 100]
    assert filled(max_gap="2h") == [0, 1, 2, 2, 2, 2, 100, 100]  # 2 is the median
    assert filled(past_only=True) == [0, 0, 2, 2, 2, 2, 100, 100]
    assert filled(table[7:]) == [2]
    with pytest.raises(RarefoldError, match="duration"):
        filled(max_gap=3)


def test_interpolation_along_channels():
    X = np.array([[0, np.nan, np.nan, 3, np.nan], [np.nan, 5, 5, np.nan, 9], [1, 1, 1, 1, 1]])
    assert TimeSeriesImputer(along="channels").fit_transform(X)[:2].tolist() == [
        [0, 1, 2, 3, 3],
        [5, 5, 5, 7, 9],
    ]


def test_auto_takes_the_simplest_method_that_does_well_and_says_why():
    candidates = {
        "median": TypicalImputer(),
        "time": TimeSeriesImputer("at", keep_context=False),
        "em": EMImputer(random_state=0),
    }
    noise = np.random.default_rng(1).normal(size=(500, 3))
    for expected, X in (
        ("median", noise),
        ("time", noise.cumsum(axis=0)),
        ("em", noise[:, :1] + 0.1 * noise),
    ):
        table = pd.DataFrame(holes(X)).add_prefix("x").assign(at=range(500))
        auto = AutoImputer(candidates, ["at"], 0).fit(table)
        assert auto.chosen_ == expected
        assert f"{expected} {auto.errors_[expected]:.3f}" in auto.reason_
        assert list(auto.transform(table)) == ["x0", "x1", "x2"]
