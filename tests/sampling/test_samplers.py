"""What every sampler promises."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy import sparse

from helpers import blobs
from rarefold import RarefoldError
from rarefold.parameters.methods import DOWNSAMPLERS, SAMPLERS

OURS = [name for name, method in SAMPLERS.items() if "adapted" not in method.path]
QUICK = {"autoencoder": {"n_candidates": 2, "steps": 20}}


def sampler(name, **shared):
    return SAMPLERS[name].build("", QUICK.get(name), **{"random_state": 0, **shared})


def mixed_table():
    rng, (X, y) = np.random.default_rng(0), blobs(40, 200)
    colour = rng.choice(["red", "blue", "grey"], 240, p=[0.7, 0.2, 0.1])
    table = pd.DataFrame(
        {
            "real": X[:, 0] - 2 * y,
            "single": (X[:, 1] - 2 * y).astype(np.float32),
            "count": rng.poisson(1.0, 240),
            "byte": rng.integers(200, 256, 240).astype(np.uint8),
            "nullable": pd.array(rng.integers(-5, 5, 240), "Int64"),
            "flag": rng.random(240) < 0.3,
            "maybe": pd.array(rng.random(240) < 0.5, "boolean"),
            "colour": pd.Categorical(colour, ["red", "blue", "grey", "unused"]),
            "word": np.where(y, "only rare", "common"),
            "constant": 3.5,
        }
    ).join(pd.get_dummies(rng.integers(3, size=240), prefix="hot", dtype=float))
    return table.set_axis(np.arange(240) * 2), pd.Series(
        np.where(y, "ill", "well"), np.arange(240) * 2, name="y"
    )


@pytest.mark.parametrize(
    "name", [name for name in SAMPLERS if name not in ("adasyn", "borderline_smote")]
)
def test_columns_return_in_their_own_types_with_valid_values(name):
    X, y = mixed_table()
    rows, labels = (made := sampler(name)).fit_resample(X, y)
    assert rows.dtypes.equals(X.dtypes)
    assert rows.index.equals(labels.index)
    assert_frame_equal(rows[~made.is_synthetic_], X.iloc[made.seed_indices_[~made.is_synthetic_]])
    assert labels.tolist() == y.iloc[made.seed_indices_].tolist()
    new = rows[made.is_synthetic_]
    assert len(new) > 100
    assert new["count"].min() >= 0
    assert new["byte"].min() > 100
    assert (new["constant"] == 3.5).all()
    assert set(new["word"]) == {"only rare"}
    assert set(new["colour"]) <= set(X["colour"])
    if name != "smote_nc":  # it votes on each column by itself
        assert (new.filter(like="hot").sum(axis=1) == 1).all()
    if name in OURS:
        assert (new["colour"] == "red").mean() == pytest.approx(
            (X["colour"][y == "ill"] == "red").mean(), abs=0.05
        )


@pytest.mark.parametrize("name", OURS)
class TestOurSamplers:
    def test_counts_are_exact_and_a_met_ratio_is_no_error(self, name):
        X, y = blobs()
        y[:30] = 2
        for strategy, counts in (
            ("auto", [170] * 3),
            (0.5, [170, 85, 85]),
            ({1: 40}, [170, 40, 30]),
            (0.1, [170, 25, 30]),
        ):
            assert (
                np.bincount(
                    sampler(name, sampling_strategy=strategy).fit_resample(X, y)[1]
                ).tolist()
                == counts
            )

    def test_a_seed_repeats_the_rows_and_units_do_not_matter(self, name):
        X, y = blobs()
        rows, units = sampler(name).fit_resample(X, y)[0], 10.0 ** np.arange(-3, 3)
        np.testing.assert_array_equal(sampler(name).fit_resample(X, y)[0], rows)
        assert not np.allclose(sampler(name, random_state=1).fit_resample(X, y)[0], rows)
        np.testing.assert_allclose(
            (sampler(name).fit_resample(X * units + 7, y)[0] - 7) / units, rows, atol=1e-3
        )

    def test_new_rows_are_new_and_lie_with_their_class(self, name):
        X, y = blobs(60)
        X[y == 1] += 20
        new = (made := sampler(name)).fit_resample(X, y)[0][made.is_synthetic_]
        assert len(np.unique(new, axis=0)) == len(new)
        assert np.abs(new.mean(axis=0) - X[y == 1].mean(axis=0)).max() < 1.5

    @pytest.mark.parametrize(
        ("rare", "width", "identical"),
        [(3, 4, False), (6, 4, True), (25, 500, False), (5, 1, False)],
    )
    def test_hard_classes(self, name, rare, width, identical):
        X, y = blobs(rare, 40, width)
        X[y == 1] = X[-1] if identical else X[y == 1]
        rows, labels = sampler(name).fit_resample(X, y)
        assert np.isfinite(rows).all()
        assert labels.sum() == 40

    def test_the_fewest_rows_work_and_fewer_are_named(self, name):
        least = sampler(name).minimum_rows
        assert sampler(name).fit_resample(*blobs(least, 20))[1].sum() == 20
        with pytest.raises(RarefoldError, match=f"Class '1' has {least - 1} row.*at least {least}"):
            sampler(name).fit_resample(*blobs(least - 1, 20))

    def test_gaps_and_huge_sparse_input_are_refused(self, name):
        X, y = mixed_table()
        X.loc[0, ["real", "colour"]] = None
        with pytest.raises(RarefoldError, match=r"'real', 'colour'.*imputer"):
            sampler(name).fit_resample(X, y)
        with pytest.raises(RarefoldError, match="sparse"):
            sampler(name).fit_resample(sparse.eye_array(10_000).tocsr(), np.arange(10_000) < 50)

    def test_noise_rows_can_be_left_out_of_the_seeds(self, name):
        X, y = blobs()
        X[y == 1] += 20
        X[-1] = X[:200].mean(axis=0)
        for skip in (False, True):
            (made := sampler(name, skip_noise=skip)).fit_resample(X, y)
            assert (224 in made.seed_indices_[made.is_synthetic_]) != skip

    @settings(max_examples=8)
    @given(
        rare=st.integers(3, 12),
        width=st.integers(1, 20),
        levels=st.sampled_from([2, 3, 1000]),
        labels=st.sampled_from([("a", "b"), (True, False), (7, -1)]),
    )
    def test_any_table_of_counts(self, name, rare, width, levels, labels):
        X = np.random.default_rng(rare).integers(levels, size=(rare + 15, width))
        rows, y = sampler(name).fit_resample(X, np.repeat(labels, [rare, 15]))
        assert (rows.dtype, rows.shape, (y == labels[0]).sum()) == (X.dtype, (30, width), 15)
        assert rows.min() >= 0
        np.testing.assert_array_equal(rows[: len(X)], X)


@pytest.mark.parametrize("name", ["adasyn", "borderline_smote"])
def test_border_samplers_work_where_the_classes_meet(name):
    X, y = blobs(40)
    X[y == 1] -= 2.5
    assert sampler(name).fit_resample(X, y)[1].sum() == pytest.approx(200, abs=20)


@pytest.mark.parametrize("name", DOWNSAMPLERS)
def test_down_sampling_keeps_real_rows_to_the_ratio(name):
    X, y = mixed_table()
    rows, labels = (
        made := DOWNSAMPLERS[name].build(sampling_strategy=0.5, random_state=0)
    ).fit_resample(X, y)
    assert labels.value_counts().to_dict() == {"well": 80, "ill": 40}
    assert_frame_equal(rows, X.iloc[made.seed_indices_])
    assert len(made.set_params(sampling_strategy=0.1).fit_resample(X, y)[0]) == 240
