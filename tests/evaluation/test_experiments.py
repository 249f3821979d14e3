"""The engine, `compare` and `benchmark`."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.stats import ttest_1samp

from helpers import QUICK, blobs, cli, make_project, patients
from rarefold import PCAOverSampler, RarefoldError
from rarefold.benchmark import collection
from rarefold.benchmark.protocol import Protocol
from rarefold.benchmark.summary import tables, wins
from rarefold.evaluation import trials, tuning
from rarefold.evaluation.comparison import corrected_margin
from rarefold.evaluation.engine import Workers, run_trials

SMALL = {
    "datasets": ["big"],
    "samplers": ["none", "pca"],
    "classifiers": ["knn", "naive_bayes"],
    "p": [0, 90],
    "trials": 2,
}


@pytest.fixture
def data(tmp_path):
    """Simulated sets, laid out as --data-dir expects."""
    paths = {"big": "uci/big.csv", "small": "uci/small.csv", "gamma_lab": "spectra/gamma_lab.csv"}
    counts = np.random.default_rng(0).poisson(
        np.repeat([[20, 20, 20], [20, 900, 20]], [300, 80], axis=0)
    )
    sets = (blobs(300, 2_500), blobs(50, 100), (counts, np.arange(380) >= 300))
    for path, (X, y) in zip(paths.values(), sets, strict=True):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        pd.DataFrame(X).add_prefix("x").assign(**{"class": np.where(y, "r", "background")}).to_csv(
            tmp_path / path, index=False
        )
    pd.DataFrame({"name": list(paths), "path": paths.values(), "minority": "r"}).to_csv(
        tmp_path / "datasets.csv", index=False
    )
    return tmp_path


def run(data, out="out", jobs=1, scheduler=None, **changes):
    return run_trials(
        Protocol(data, **{**SMALL, **changes}).plan(), data / out, Workers(jobs, scheduler)
    )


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


def test_the_corrected_interval_is_students_widened_for_overlap():
    differences = np.random.default_rng(0).normal(size=10)
    plain = ttest_1samp(differences, 0).confidence_interval().high - differences.mean()
    assert corrected_margin(differences, 0) == pytest.approx(plain)
    assert corrected_margin(differences, 0.25) == pytest.approx(plain * np.sqrt(1 + 10 * 0.25))
    assert corrected_margin(differences, 0, rivals=5) > 1.3 * plain


def test_compare_finds_a_real_gain_and_applies_it(tmp_path):
    table = patients().assign(marker=lambda rows: np.random.default_rng(1).normal(size=600))
    table["label"] = np.where(table["marker"].abs() < 0.2, "ill", "well")
    project = make_project(tmp_path, table, QUICK)
    status, said = cli(
        project.root,
        "compare",
        "--classifiers",
        "decision_tree",
        "--samplers",
        "none",
        "--jobs",
        1,
        "--apply",
    )
    assert status == 0, said
    assert "decision_tree beats the baseline" in said
    assert project.params().train.classifier == "decision_tree"
    assert set(pd.read_csv(project.reports / "compare/ranking.csv")["sampler"]) == {
        "none",
        "class_weights",
    }
    assert pd.read_csv(project.reports / "compare/results.csv")[
        "train_rows"
    ].max() == pytest.approx(0.8 * 450, abs=2)
    assert "Lower compare.folds" in cli(project.root, "compare", "--folds", 100)[1]


def test_compare_changes_nothing_when_nothing_beats_the_projects_own_settings(trained):
    trained.edit_params({"train.class_weight": 3, "oversample.method": "pca"})
    before = (trained.root / "params.yaml").read_bytes()
    status, said = cli(trained.root, "compare", "--samplers", "none", "--jobs", 1, "--apply")
    assert (status, (trained.root / "params.yaml").read_bytes()) == (0, before), said
    ranking = pd.read_csv(trained.reports / "compare/ranking.csv", index_col="sampler")
    assert ranking["baseline"].to_dict() == {
        "as in params.yaml": True,
        **dict.fromkeys(["none", "class_weights", "pca"], False),
    }


def test_tuning_mends_a_bad_option_and_keeps_to_its_budget(trained, monkeypatch):
    trained.edit_params({"train.classifier": "knn", "train.options.knn.n_neighbors": 1})
    tune = ("compare", "--tune", "--jobs", 1, "--apply")
    assert cli(trained.root, *tune, "--budget", 0.001)[0] == 0
    assert len(pd.read_csv(trained.reports / "compare/ranking.csv")) == 1
    assert trained.params().train.options["knn"] == {"n_neighbors": 1}
    monkeypatch.setattr(tuning, "MOST_CANDIDATES", 5)
    assert cli(trained.root, *tune)[0] == 0
    ranking = pd.read_csv(trained.reports / "compare/ranking.csv")
    best = trained.params().train.options["knn"]["n_neighbors"]
    assert (len(ranking), best > 1) == (5, True)
    assert ranking["options"][0].startswith(f"n_neighbors={best},")
