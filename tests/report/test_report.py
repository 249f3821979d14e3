import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from browser import opened
from helpers import QUICK, cli, make_project, patients, run_stages
from rarefold import load_model, make_gamma_spectra
from rarefold._core.files import read_json
from rarefold.evaluation import evidence, geometry, importance
from rarefold.project.data.split import TrainTestSplit
from rarefold.report.model import conclusion

HOSTILE = '<img src="/x" onerror="document.title=1"> $a^{ $'


def test_the_reports_open_offline_and_keep_names_as_text(tmp_path):
    table = patients().rename(columns={"marker": HOSTILE}).replace({"ill": f"{HOSTILE}!"})
    run_stages(
        project := make_project(
            tmp_path / "table", table, {**QUICK, "oversample.method": "tangent"}
        )
    )
    assert cli(project.root, "compare", "--jobs", 1, "--repeats", 1)[0] == 0
    spectra = make_gamma_spectra(
        300, n_channels=64, rare_fraction=0.4, labels="isotope", random_state=0
    )
    spectra["class"] = spectra["class"].replace({"Xe-133": HOSTILE})
    run_stages(
        several := make_project(
            tmp_path / "spectra", spectra, {**QUICK, "oversample.method": "pca"}, target="class"
        )
    )
    binary, compared, many = opened(
        project.reports / "report.html",
        project.reports / "compare/report.html",
        several.reports / "report.html",
    )
    recall = read_json(project.reports / "metrics.json")["recall"]
    assert f"“{HOSTILE}!”, the model catches about {100 * recall:.0f} (" in binary
    assert all(
        part in binary
        for part in (
            "Too few rare rows to tell",
            "No rebalancing",
            "SMOTE",
            "near-copies",
            "median",
        )
    )
    assert "Nothing beats the baseline" in compared
    assert many.count("the model catches") == 7
    assert "Up to twelve" in many


def test_intervals_equal_scipys_and_widen_for_repeated_rows():
    hits = np.arange(40) < 31
    alone = evidence.proportion(hits, np.arange(40))
    theirs = binomtest(31, 40).proportion_ci(method="wilson")
    assert (alone["low"], alone["high"]) == pytest.approx(theirs, abs=1e-6)
    copies = evidence.proportion(np.repeat(hits, 10), np.repeat(np.arange(40), 10))
    assert copies["low"] == pytest.approx(alone["low"])
    assert evidence.proportion(np.repeat(hits, 10), np.arange(400))["low"] > alone["low"] + 0.05


def test_weighted_ranking_equals_scikit_learns():
    rng = np.random.default_rng(0)
    y, weights = rng.integers(2, size=300), rng.integers(3, size=300).astype(float)
    scores = (y + rng.normal(size=300)).round(1)
    theirs = [
        measure(y, scores, sample_weight=weights)
        for measure in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    np.testing.assert_allclose(evidence.Ranking(y, scores)(weights), theirs)


def test_many_draws_at_once_equal_scikit_learns_for_each(monkeypatch):
    monkeypatch.setattr(evidence, "WEIGHTS_AT_ONCE", 7 * 40)
    rng, y = np.random.default_rng(0), np.arange(40) < 2
    scores = (y + rng.normal(size=40)).round(1)
    weights = np.hstack(list(evidence.resampled_weights(np.arange(40), 30, 0)))
    assert weights.shape == (40, 30)
    assert (weights.sum(axis=0) == 40).all()
    found, has_rare = evidence.Ranking(y.astype(int), scores)(weights), weights[y].any(axis=0)
    assert 0 < has_rare.sum() < 30
    assert np.isnan(found[~has_rare]).all()
    measures = (metrics.roc_auc_score, metrics.average_precision_score)
    theirs = [
        [measure(y, scores, sample_weight=draw) for measure in measures]
        for draw in weights.T[has_rare]
    ]
    np.testing.assert_allclose(found[has_rare], theirs)


def test_a_real_gain_is_called_better_and_luck_is_not():
    rng, y = np.random.default_rng(0), (np.arange(600) % 6 == 0).astype(int)

    def against(strength):
        ours, theirs = (one * y + rng.normal(size=600) for one in (1.5, strength))
        return conclusion(
            "smote", evidence.paired_differences(y, np.arange(600), ours, [theirs], 0)[1]
        )

    assert (against(0.3), against(4)) == ("It did better than SMOTE.", "It did worse than SMOTE.")
    assert sum("no clear difference" in against(1.5) for _ in range(30)) >= 25


def test_copies_and_strays_are_recognised_and_the_telling_columns_come_first(trained_once):
    model, parts = (
        load_model(trained_once.model),
        TrainTestSplit.load(trained_once.interim("split")),
    )
    rows = model.steps_.fill(parts.train)
    codes = parts.train["label"].to_numpy()
    real, rare = np.arange(len(rows)), np.flatnonzero(codes)

    def judged(move):
        chosen = np.concatenate([real, rare])
        synthetic = np.arange(len(chosen)) >= len(real)
        moved = rows.iloc[chosen].assign(marker=lambda table: table["marker"] - move * synthetic)
        return geometry.synthetic_rows(model, moved, codes[chosen], synthetic)

    assert (judged(0)["near_copies"], judged(0)["strays"], judged(9)["near_copies"]) == (1, 0, 0)
    assert judged(9)["strays"] > 0.5
    found = dict(importance.column_importance(model, parts.train, parts.test))
    assert next(iter(found)) == "marker"
    assert found.get("site", 0) < 0.05
