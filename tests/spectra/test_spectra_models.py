"""Models of spectra, on simulated ones."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pandas as pd
import pytest
from chemotools.derivative import SavitzkyGolay
from scipy.signal import savgol_filter
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB

from helpers import SMALL_BLEND, cli
from rarefold import (
    AutoencoderOverSampler,
    BackgroundDetector,
    BatchWarning,
    RareClassifier,
    RarefoldError,
    RarefoldWarning,
    load_model,
)
from rarefold._core import environment
from rarefold.reading import delimited
from rarefold.schema.channels import are_counts
from rarefold.spectra import ridge
from rarefold.spectra.ridge import View
from tables import AXIS, gamma, infrared


@pytest.fixture(scope="module")
def on_counts():
    return RareClassifier(folds=2, settings=SMALL_BLEND).fit(*gamma(525, 0, 25 / 525))


@pytest.fixture(scope="module")
def on_infrared():
    return RareClassifier(folds=2, settings=SMALL_BLEND).fit(*infrared(200, 0))


def test_counts_are_known_by_their_noise():
    X = gamma(200, 0)[0]
    assert are_counts(X)
    assert not any(
        are_counts(other) for other in (X * 20, X / 7, X - 50, X.T.rolling(9).median().T)
    )


@pytest.mark.parametrize("name", ["on_counts", "on_infrared"])
def test_a_saved_model_scores_each_spectrum_by_itself(request, name, tmp_path):
    model, X = request.getfixturevalue(name), (gamma if "counts" in name else infrared)(40, 2)[0]
    model.save(tmp_path / "model.skops")
    loaded = load_model(tmp_path / "model.skops")
    alone = [loaded.predict_proba(X.iloc[[row], ::-1])[0] for row in range(5)]
    np.testing.assert_allclose(alone, model.predict_proba(X)[:5], atol=1e-9)


def test_spectra_on_another_axis_are_put_on_the_training_axis(on_infrared):
    finer, y = infrared(400, 1, np.linspace(1_750, 1_050, 211))
    assert roc_auc_score(y, on_infrared.predict_proba(finer)[:, 1]) > 0.97
    with pytest.raises(RarefoldError, match="missing 1 column"):
        on_infrared.predict(infrared(9, 1)[0].drop(columns="1380"))


def test_other_columns_stand_beside_the_channels_and_the_runs_own_are_left_out():
    rng, (X, _) = np.random.default_rng(0), infrared(200, 0)
    y = rng.random(200) < 0.15
    when = pd.Timestamp("2024-01-01") + pd.to_timedelta(y * 1, unit="D")
    table = X.assign(moisture=rng.normal(3 * y), time=when, file=np.where(y, "bad.spc", "good.spc"))
    model = RareClassifier(folds=2, settings=SMALL_BLEND).fit(table, y)
    assert model.schema_.left_out.keys() == {"time", "file"}
    assert model.about_["cross_validation"]["roc_auc"] > 0.9
    without = RareClassifier(folds=2, settings=SMALL_BLEND).fit(table.drop(columns="moisture"), y)
    assert without.about_["cross_validation"]["roc_auc"] < 0.7


def test_a_view_equals_its_textbook_formula():
    X = infrared(9, 0)[0].to_numpy()
    snv = (X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)
    ours = View(scatter="snv", derivative=1)(X, X.mean(axis=0))
    np.testing.assert_allclose(ours, savgol_filter(snv, 5, 2, deriv=1), atol=1e-9)
    assert not np.allclose(ours, savgol_filter(X, 5, 2, deriv=1), atol=1e-3)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"baseline": "asls", "scatter": "none", "derivative": 0}, "with asls baseline"),
        (
            {"baseline": "rubberband", "scatter": "msc", "derivative": 2},
            "MSC scatter correction, second",
        ),
    ],
)
def test_corrections_can_be_fixed_and_are_refused_on_counts(keys, words):
    fixed = {"settings": {"train.spectra": keys}, "classifier": "logistic_regression", "folds": 2}
    model = RareClassifier(**fixed).fit(*(data := infrared(64, 0)))
    assert words in str(model.steps_.encoder.spectrum_)
    np.testing.assert_allclose(model.predict_proba(data[0][3:5]), model.predict_proba(data[0])[3:5])
    with pytest.raises(RarefoldError, match=r"baseline would have no effect.*counts"):
        RareClassifier(**fixed).fit(*gamma(100, 0, 0.2))


def test_scores_with_a_group_left_out_equal_refitting_without_it():
    rng, units = np.random.default_rng(0), np.r_[np.arange(30) // 3, 10:20]
    rows, is_rare = rng.normal(size=(20, 8))[units] + rng.normal(0, 0.1, (40, 8)), units % 4 == 0
    kernel, weights = (
        ridge.basis_of("gaussian", rows, rows),
        np.where(is_rare, 0.5 / is_rare.mean(), 0.5 / (~is_rare).mean()) ** 0.5,
    )
    refitted = np.empty(40)
    for unit in range(20):
        fit = units != unit
        peer = KernelRidge(0.1, kernel="precomputed").fit(
            kernel[fit][:, fit], 2 * is_rare[fit] - 1, weights[fit]
        )
        refitted[~fit] = peer.predict(kernel[~fit][:, fit])
    by_group, by_row = (
        ridge.leave_one_group_out_scores(kernel, is_rare, numbers, [0.1])[0]
        for numbers in (units, np.arange(40))
    )
    np.testing.assert_allclose(by_group, refitted, atol=1e-8)
    assert not np.allclose(by_row, refitted, atol=0.1)


def test_a_quiet_day_is_an_ordinary_batch(on_counts):
    assert on_counts.predict(gamma(2_000, 5)[0]).mean() < 0.02


def test_a_longer_live_time_is_no_source():
    X, y = gamma(2_400, 0, 0.05, rain_fraction=0, snr=(10, 14))
    usual, sources = X[~y].to_numpy(), X[y].assign(live_time=60.0)
    train = pd.DataFrame(usual[:600], columns=X.columns).assign(live_time=60.0)
    long = pd.DataFrame(usual[600:2_200].reshape(400, 4, 100).sum(axis=1), columns=X.columns)
    thinned = np.random.default_rng(0).binomial(usual[600:1_000].astype(int), 0.25)
    short = pd.DataFrame(thinned, columns=X.columns)
    detector = BackgroundDetector().fit(train)
    model = RareClassifier(folds=2, settings=SMALL_BLEND).fit(
        pd.concat([train, sources[:25]]), np.arange(625) >= 600
    )
    for rows, seconds in ((long, 240), (short, 15)):
        assert (detector.predict(rows.assign(live_time=seconds)) == -1).mean() < 0.05
        assert model.predict(rows.assign(live_time=seconds)).mean() < 0.05
    assert (detector.predict(long.assign(live_time=60)) == -1).mean() > 0.5
    assert (detector.predict(sources) == -1).mean() > 0.9
    with pytest.raises(RarefoldError, match="'live_time' of 0"):
        detector.predict(long.assign(live_time=0))


def test_alarms_can_be_limited_for_each_day():
    X, y = gamma(960, 0, 0.03)
    # Ten minutes apart, with a pause of a month in the middle.
    minutes = 10 * np.arange(960) + 43_200 * (np.arange(960) >= 480)
    X = X.assign(time=pd.Timestamp("2024-01-01") + pd.to_timedelta(minutes, unit="m"))
    assert BackgroundDetector("2 per day").fit(X).false_alarm_rate_ == pytest.approx(2 / 144)
    with pytest.warns(RarefoldWarning, match="extrapolated"):
        BackgroundDetector("0.1 per day").fit(X)
    with pytest.raises(RarefoldError, match="cannot show a false-alarm rate of 1e-05"):
        BackgroundDetector(1e-5).fit(X)
    by_day = {"rule": "false_alarms_per", "max_false_alarms": 0.25, "period": "hour"}
    quick = {
        "classifier": "logistic_regression",
        "folds": 2,
        "settings": {"data.time": "time", "data.spectrum": False},
    }
    limited, by_rate = (
        RareClassifier(threshold=rule, **quick).fit(X, y).threshold_
        for rule in (by_day, {"rule": "false_alarm_rate", "max_false_alarm_rate": 1 / 24})
    )
    assert limited == by_rate
    with pytest.raises(RarefoldError, match=r"needs each row's time.*data\.time"):
        RareClassifier(threshold=by_day).fit(X, y)


def test_an_isotope_that_training_never_had_is_unlike_both_classes():
    (X, names), (test, truth) = (
        gamma(1_400, seed, 0.3, labels="isotope", snr=(25, 40)) for seed in (0, 1)
    )
    known = names.isin(["background", "Cs-137"])
    model = RareClassifier(folds=2, settings=SMALL_BLEND).fit(X[known], names[known])
    unusual = pd.Series(model.is_unusual(test)).groupby(truth).mean()
    assert (unusual["background"] < 0.01, unusual["Cs-137"] < 0.15) == (True, True)
    assert unusual[["Co-60", "I-131", "Ar-41"]].min() > 0.95


def test_a_source_is_an_alarm_and_another_unit_is_a_doubtful_batch(on_counts):
    strong = gamma(70, 3, 1.0, snr=(200, 300))[0]
    with np.testing.assert_no_warnings():
        assert on_counts.predict(strong).all()
    with pytest.warns(BatchWarning) as caught:
        on_counts.predict(gamma(70, 3)[0] / 60)
    assert "times smaller" in str(caught[0].message)


def test_on_counts_the_autoencoder_helps_where_algorithm_1_does_not():
    (X, y), (test, truth) = gamma(425, 0, 25 / 425), gamma(2_000, 1, 0.2)

    def auc(rows, labels):
        return roc_auc_score(
            truth, GaussianNB().fit(rows, labels).predict_log_proba(test) @ [-1, 1]
        )

    sampler = AutoencoderOverSampler(random_state=0)
    rows, labels = sampler.fit_resample(X, y)
    assert are_counts(rows[sampler.is_synthetic_])
    paper = AutoencoderOverSampler(counts="ignore", random_state=0).fit_resample(X, y)
    assert auc(rows, labels) > max(auc(X, y), auc(*paper)) + 0.01
    plain = infrared(80, 0)
    made = [
        AutoencoderOverSampler(counts=way, random_state=0).fit_resample(*plain)[0]
        for way in ("auto", "ignore")
    ]
    pd.testing.assert_frame_equal(*made)


@pytest.mark.parametrize("baseline", ["none", "polynomial", "asls", "rubberband"])
@pytest.mark.parametrize("scatter", ["snv", "msc"])
def test_a_flat_spectrum_is_corrected_without_a_warning(baseline, scatter):
    spectra = infrared(4, 0)[0].to_numpy()
    view = View(baseline, scatter, derivative=1)
    with warnings.catch_warnings(action="error"):
        corrected = view(np.vstack([spectra, np.zeros(len(AXIS))]), spectra.mean(axis=0))
    assert not corrected[-1].any()
    np.testing.assert_allclose(corrected[:-1], view(spectra, spectra.mean(axis=0)), atol=1e-9)


def test_a_correction_in_one_thread_does_not_silence_another(monkeypatch):
    started, has_warned = Event(), Event()

    def paused(self, rows):
        started.set()
        has_warned.wait(30)
        return rows

    monkeypatch.setattr(SavitzkyGolay, "transform", paused)
    spectra = infrared(4, 0)[0].to_numpy()
    with pytest.warns(BatchWarning), ThreadPoolExecutor(1) as pool:
        pool.submit(View(derivative=1), spectra, spectra[0])
        assert started.wait(30)
        warnings.warn("These rows have shifted.", BatchWarning, stacklevel=1)
        has_warned.set()


def test_shifted_spectra_bring_the_same_warnings_with_two_jobs(on_infrared, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK", 60_000)  # so that a small file has many pieces
    on_infrared.save(tmp_path / "model.skops")
    (infrared(600, 5)[0] + 50).to_csv(tmp_path / "rows.csv", index=False)

    def warnings_with(jobs):
        command = ["predict", "rows.csv", "--model", "model.skops", "-o", f"{jobs}.csv"]
        status, said = cli(tmp_path, *command, "--jobs", jobs)
        assert status == 3
        return said.replace(f"{jobs}.csv", "")

    expected = warnings_with(1)
    assert "another instrument" in expected
    assert warnings_with(2) == expected


def test_a_model_that_another_chemotools_changes_names_that_library(
    on_infrared, tmp_path, monkeypatch
):
    on_infrared.save(tmp_path / "model.skops")
    installed = environment.installed_version
    assert on_infrared.about_["versions"]["chemotools"] == installed("chemotools")
    monkeypatch.setattr(
        environment,
        "installed_version",
        lambda name: "99" if name == "chemotools" else installed(name),
    )
    monkeypatch.setattr(View, "__call__", lambda self, spectra, reference: -spectra)
    with pytest.raises(RarefoldError, match="this is chemotools 99"):
        load_model(tmp_path / "model.skops")
