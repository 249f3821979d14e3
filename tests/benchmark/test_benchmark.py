"""The benchmark: its data sets, its protocol, its trials and its tables."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from benchmark_plans import run, write_data_sets
from helpers import cli
from rarefold import (
    PCAOverSampler,
    RarefoldError,
)
from rarefold.benchmark import collection
from rarefold.benchmark.protocol import Protocol
from rarefold.benchmark.running import tables, wins
from rarefold.evaluation import trials


@pytest.fixture
def data(tmp_path):
    return write_data_sets(tmp_path)


def test_the_protocols_splits(data):
    plain, noisy, small, _ = (
        one.split() for one in Protocol(data, ["big", "small"], p=[0, 90], trials=1).plan()
    )
    assert np.bincount(plain.train_labels).tolist() == [250, 25]
    assert (len(plain.test), plain.test_labels.sum()) == (2_000, round(2_000 * 275 / 2_525))
    assert np.bincount(small.train_labels).tolist() == [75, 25]
    assert noisy.train.shape == (275, 11)
    np.testing.assert_allclose(noisy.test[:, :6], plain.test)
    assert not set(plain.train[:, 0]) & set(plain.test[:, 0])


def test_weak_sources_add_the_asked_counts_to_distinct_background_rows():
    rows = np.vstack(
        [np.column_stack([10_000 + np.arange(400), np.zeros(400)]), np.tile([0, 50_000], (90, 1))]
    )
    made = collection.weak_sources(
        collection.Dataset(rows, np.repeat(["background", "Cs"], [400, 90]), "Cs"),
        80,
        np.random.default_rng(0),
    )
    snr = made.rows[:, 1] / np.sqrt(made.rows[:, 0])
    assert sorted(made.rows[:, 0]) == sorted(rows[:400, 0])
    assert 3.4 < snr[made.is_rare == 1].min() < 5 < 9 < snr.max() < 11
    assert (made.is_rare.sum(), snr[made.is_rare == 0].max()) == (80, 0)


def test_only_missing_or_changed_cells_are_computed(data, monkeypatch):
    fits, fit = [], PCAOverSampler.fit_resample
    monkeypatch.setattr(
        PCAOverSampler, "fit_resample", lambda *given: fits.append(1) or fit(*given)
    )
    assert (first := run(data)).attrs["computed"] == 16
    assert len(fits) == 4  # once for each trial, not for each classifier
    assert run(data, samplers=["pca", "gmm", "none"]).attrs["computed"] == 8
    log = data / "out/cells.jsonl"
    log.write_bytes(b"\n".join(log.read_bytes().split(b"\n")[:12])[:-9])  # as a kill leaves it
    assert (resumed := run(data)).attrs["computed"] == 6
    assert_frame_equal(resumed.drop(columns="seconds"), first.drop(columns="seconds"))
    assert run(data, seed=1).attrs["computed"] == 16
    with monkeypatch.context() as patch:
        patch.setattr(trials, "all_versions", lambda: {"rarefold": "a later release"})
        assert run(data).attrs["computed"] == 16
    pd.read_csv(data / "uci/big.csv")[1:].to_csv(data / "uci/big.csv", index=False)
    assert run(data).attrs["computed"] == 16


def test_a_failure_is_recorded_and_never_averaged_away(data, monkeypatch):
    fit = PCAOverSampler.fit_resample
    monkeypatch.setattr(
        PCAOverSampler,
        "fit_resample",
        lambda self, X, y: fit(self, X, y) if X.shape[1] == 6 else 1 / 0,
    )
    found = tables(run(data))
    assert found["failures"]["cells"].to_dict() == {
        ("big", "pca", "ZeroDivisionError: division by zero"): 4
    }
    assert found["overall"]["roc_auc"].isna().to_dict() == {"none": False, "pca": True}
    assert wins(pd.DataFrame({"a": [0.9, 0.8], "b": [0.9, 0.7]})).tolist() == [1.5, 0.5]


def test_benchmark_writes_the_papers_tables(data):
    options = (
        "--datasets",
        "uci,gamma_lab_weak",
        "--samplers",
        "smote,class_weights",
        "--classifiers",
        "svm",
        "--quick",
        "--jobs",
        1,
    )
    status, said = cli(data, "benchmark", "--data-dir", ".", *options, "--out", "out")
    assert status == 0, said
    results = pd.read_csv(data / "out/results.csv")
    assert results.groupby("dataset").size().to_dict() == {
        "big": 8,
        "small": 8,
        "gamma_lab_weak": 4,
    }
    auc = results.query("dataset == 'small' and sampler == 'smote'").groupby("p")["roc_auc"].mean()
    assert pd.read_csv(data / "out/tables/table3_loss.csv", index_col=0)["smote"][
        "small"
    ] == pytest.approx(auc[0] - auc[90])
    assert "Table 1" in (data / "out/report.html").read_text()
    assert (
        "Did you mean 'smote'"
        in cli(data, "benchmark", "--data-dir", ".", "--samplers", "smot", "--out", "out")[1]
    )


def test_openml_sets_lose_their_identifiers_and_a_failed_fetch_names_the_remedy(monkeypatch):
    def fetch(data_id, **options):
        if data_id != 182:
            raise OSError("no route")
        table = pd.DataFrame({"ID": [1, 2], "band": pd.Categorical(["0.5", None])})
        return SimpleNamespace(data=table, target=pd.Series(["4.", "7."], dtype="category"))

    monkeypatch.setattr(collection, "fetch_openml", fetch)
    with pytest.raises(RarefoldError, match="is not satlog"):
        Protocol().load("satlog")
    monkeypatch.setitem(collection.UCI, "satlog", (182, "4", 2))
    found = Protocol().load("satlog")
    np.testing.assert_array_equal(found.rows, [[0.5], [np.nan]])
    assert found.is_rare.tolist() == [1, 0]
    with pytest.raises(RarefoldError, match="--data-dir"):
        Protocol().load("letter")


def test_openmls_own_errors_get_a_message(monkeypatch):
    def refuse(**_):
        raise ValueError("Dataset with data_id 40 not found.")

    monkeypatch.setattr(collection, "fetch_openml", refuse)
    with pytest.raises(RarefoldError, match=r"not found.*--data-dir"):
        collection.from_openml("sonar")
