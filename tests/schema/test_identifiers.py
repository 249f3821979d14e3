"""Identifiers and repeated rows, which make a test flatter a model."""

import numpy as np
import pandas as pd
import pytest

from helpers import LINEAR, SMALL_BLEND, cli, labelled, patients
from rarefold import RareClassifier, RarefoldWarning
from rarefold.schema.repeats import number_copies
from tables import sites, with_a_frequent_row

RNG = np.random.default_rng(0)
SIX_EACH, UNEVEN = np.arange(600) // 6, RNG.zipf(1.5, 600) % 200


@pytest.mark.parametrize("redundant", [0, 8])
def test_rows_equal_by_chance_are_independent(redundant):
    X, y = sites()
    X = X.assign(**{f"code{at}": X["site"] + str(at) for at in range(redundant)})

    def chance(**settings):
        model = RareClassifier(settings=settings, **LINEAR).fit(X, y)
        return model.predict_proba(X[X["site"] == "a"][:1])[0, 1]

    assert chance() == pytest.approx(0.3, abs=0.05)
    assert chance(**{"split.repeats": "together"}) != pytest.approx(0.3, abs=0.1)


def test_copies_stay_together_unless_the_user_says_otherwise():
    X, y = labelled(200)
    for rows in (X, X[["marker"]]):
        twice, codes = pd.concat([rows, rows]), np.tile(y == "ill", 2).astype(int)
        numbers = number_copies(twice, codes)
        assert (numbers[:200] == numbers[200:]).all()
        assert len(set(number_copies(twice, codes, "independent"))) == 400


@pytest.mark.parametrize(
    ("name", "values", "is_used"),
    [
        ("patient_id", SIX_EACH, False),
        ("patient_id", UNEVEN, False),
        ("CustomerNo", UNEVEN, False),
        ("subject", [f"S{n}" for n in SIX_EACH], False),
        ("visit_key", SIX_EACH, False),
        ("code", [f"P-{n}" for n in SIX_EACH], False),
        ("policy_number", RNG.permutation(600) + 10**6, False),
        ("Order #", RNG.permutation(600), False),
        ("product_id", UNEVEN, True),
        ("admission_type_id", SIX_EACH % 5, True),
        ("sensor_56", SIX_EACH, True),
        ("loan", 100 * SIX_EACH, True),
        ("salary", RNG.integers(20_000, 30_000, 600), True),
        ("X", np.sort(RNG.permutation(900)[:600]), False),
        ("seqn", RNG.permutation(600), False),
        ("humid", SIX_EACH, True),
    ],
)
@pytest.mark.filterwarnings("ignore::rarefold.RarefoldWarning")
def test_an_identifier_is_no_feature_unless_it_is_kept(name, values, is_used):
    X, y = labelled()
    table = X[["marker", "weight"]].assign(**{name: values})
    assert (name in RareClassifier(**LINEAR).fit(table, y).schema_.features) == is_used
    kept = RareClassifier(settings={"data.keep": [name]}, **LINEAR).fit(table, y)
    assert name in kept.schema_.features


@pytest.mark.slow
def test_a_repeated_identifier_becomes_the_group(tmp_path):
    ill = np.isin(SIX_EACH, RNG.choice(100, 15, replace=False))
    table = patients().assign(patient_id=SIX_EACH, label=np.where(ill, "ill", "well"))
    with pytest.warns(RarefoldWarning, match="'patient_id'.*data.group"):
        model = RareClassifier(folds=2, settings=SMALL_BLEND).fit(table.drop(columns="label"), ill)
    assert model.about_["cross_validation"]["average_precision"] < 0.3
    table.to_csv(tmp_path / "a.csv", index=False)
    start = ("--data", "a.csv", "--target", "label")
    assert "Mended: Rows that share a 'patient_id'" in cli(tmp_path, "init", "first", *start)[1]
    status, said = cli(tmp_path, "inspect", *start[1:], "--group", "patient_id")
    assert (status, "Mended" in said) == (0, False)


@pytest.mark.parametrize("rare_among_frequent", [0, 20])
def test_real_copies_stay_together_beside_a_frequent_row(rare_among_frequent):
    X, y = with_a_frequent_row(1_000, seed=0)
    y[700 : 700 + rare_among_frequent] = True
    rare, common = np.flatnonzero(y)[:3], np.flatnonzero(~y)[0]
    originals = np.repeat([*rare, common], [1, 2, 100, 3])  # a rare row may be frequent too
    order = np.append(np.arange(1_000), originals)
    numbers = number_copies(X.iloc[order], y[order].astype(int))
    np.testing.assert_array_equal(numbers[1_000:], numbers[originals])
    assert len(set(numbers[700:1_000])) == 300


def test_a_table_that_is_repeated_as_a_whole_has_no_frequent_row():
    X, y = labelled(40)
    order = np.tile(np.arange(40), 25)
    numbers = number_copies(X.iloc[order], (y == "ill").to_numpy(int)[order])
    np.testing.assert_array_equal(numbers, order)
