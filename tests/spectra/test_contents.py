"""What a spectrum holds: names at any strength, unknowns, samples and other instruments."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.ndimage import gaussian_filter1d, shift
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from helpers import LINEAR, cli
from rarefold import (
    BatchWarning,
    RareClassifier,
    load_model,
    make_gamma_spectra,
    make_raman_spectra,
)

CHANNELS = 128


def sources(snr, seed=1, rows=140):
    table = make_gamma_spectra(
        rows, n_channels=CHANNELS, rare_fraction=1, snr=snr, labels="isotope", random_state=seed
    )
    return table, table.pop("class").to_numpy(str)


def background(rows, seed):
    table = make_gamma_spectra(rows, n_channels=CHANNELS, rare_fraction=0, random_state=seed)
    return table.drop(columns="class")


@pytest.fixture(scope="module")
def isotopes(tmp_path_factory):
    """The default model of three isotopes, read back from its file."""
    X, names = sources((8, 14), 0)
    is_known = np.isin(names, np.unique(names)[:3])
    X = pd.concat([background(300, 0), X[is_known]])
    path = tmp_path_factory.mktemp("isotopes") / "model.skops"
    RareClassifier(folds=3).fit(X, np.r_[["background"] * 300, names[is_known]]).save(path)
    return load_model(path)


@pytest.fixture(scope="module")
def raman():
    table = make_raman_spectra(260, n_channels=200, rare_fraction=0.2, random_state=0)
    train, test = table[:390], table[390:].reset_index(drop=True)
    X = train.drop(columns=["class", "sample"])
    return RareClassifier(**LINEAR).fit(X, train["class"], groups=train["sample"]), test


@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
@pytest.mark.parametrize("strength", [1, 10, 300])
def test_a_known_source_keeps_its_name_and_any_other_is_unknown(isotopes, strength):
    X, names = sources((10 * strength, 14 * strength))
    is_known = np.isin(names, isotopes.classes_)
    own = isotopes.predict_proba(X)[names[:, None] == isotopes.classes_]
    assert own.mean() > (0.98 if strength > 1 else 0.85)
    unknown = isotopes.is_unknown(X)
    assert unknown[~is_known].mean() > 0.85 and unknown[is_known].mean() < 0.15


@pytest.mark.filterwarnings("ignore::rarefold.BatchWarning")
def test_two_sources_at_once_are_both_named_and_background_has_none(isotopes):
    X, names = sources((30, 40))
    first, second = (X[names == name][:15].to_numpy() for name in np.unique(names)[:2])
    pairs = np.maximum(first + second - background(200, 2).mean().to_numpy(), 0).round()
    pairs = pd.DataFrame(pairs, columns=X.columns)
    assert (isotopes.find_sources(pairs) == [True, True, False]).all(axis=1).mean() > 0.7
    assert isotopes.is_unknown(pairs).mean() < 0.15
    quiet = background(200, 3)
    assert isotopes.find_sources(quiet).any(axis=1).mean() < 0.03
    assert isotopes.is_unknown(quiet).mean() < 0.03


def test_a_cameras_counts_are_not_taken_for_a_gamma_detectors(raman, isotopes):
    model, test = raman
    assert (model.schema_.spectrum, isotopes.schema_.spectrum) == ("continuous", "counts")
    assert roc_auc_score(test["class"], model.predict_proba(test)[:, 1]) > 0.65


def test_a_band_of_no_class_is_unknown(raman):
    model, test = raman
    foreign = test.copy()
    foreign.iloc[:, 1:-1] += (4000 * np.exp(-0.5 * ((np.arange(200) - 150) / 2) ** 2)).astype(int)
    assert model.is_unknown(foreign).mean() > 0.7 > 0.1 > model.is_unknown(test).mean()


def test_replicates_give_one_answer_and_copies_make_it_no_surer(raman, tmp_path):
    model, test = raman
    model.save(tmp_path / "model.skops")
    answers = []
    for copies in (1, 3):
        pd.concat([test[:30]] * copies).to_csv(tmp_path / "rows.csv", index=False)
        flags = "--model", "model.skops", "--by", "sample", "-o", "out.csv"
        assert cli(tmp_path, "predict", "rows.csv", *flags)[0] == 0
        answers.append(pd.read_csv(tmp_path / "out.csv"))
    log_odds = logit(model.predict_proba(test[:30])[:, 1]).reshape(10, 3)
    for answer in answers:
        np.testing.assert_allclose(answer["probability"], expit(log_odds.mean(axis=1)))
    assert answers[1]["replicates"].tolist() == [9] * 10 and "unknown" in answers[1]


def test_ten_spectra_on_another_axis_are_noticed(raman):
    model, test = raman
    batch = test.iloc[:30:3, 1:-1].astype(float)
    with warnings.catch_warnings(action="error"):
        model.predict(batch)
    moved = shift(batch.to_numpy(), (0, 2), mode="nearest")
    with pytest.warns(BatchWarning, match="axis has moved by about \\+1"):
        model.predict(pd.DataFrame(moved, columns=batch.columns))


def test_a_change_of_gain_is_another_instrument_and_a_batch_of_sources_is_not(isotopes):
    X, names = sources((10, 14))
    with warnings.catch_warnings(action="error"):
        isotopes.predict(X[names == isotopes.classes_[0]][:10])
    batch = background(40, 4).dropna()[:10]
    channel = np.arange(CHANNELS)
    stretched = [np.interp(channel / 1.12, channel, row) / 1.12 for row in batch.to_numpy()]
    with pytest.warns(BatchWarning, match="gain is about"):
        isotopes.predict(pd.DataFrame(np.round(stretched), columns=batch.columns))
    blurred = gaussian_filter1d(batch.to_numpy(float), 2.0)
    with pytest.warns(BatchWarning, match="resolution is coarser"):
        isotopes.predict(pd.DataFrame(np.round(blurred), columns=batch.columns))
