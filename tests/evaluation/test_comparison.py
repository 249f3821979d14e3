"""`rarefold compare`: its intervals, its choice and its tuning."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_1samp

from helpers import QUICK, cli, make_project, patients
from rarefold.evaluation import comparison
from rarefold.evaluation.comparison import corrected_margin


def test_the_corrected_interval_is_students_widened_for_overlap():
    differences = np.random.default_rng(0).normal(size=10)
    plain = ttest_1samp(differences, 0).confidence_interval().high - differences.mean()
    assert corrected_margin(differences, 0) == pytest.approx(plain)
    assert corrected_margin(differences, 0.25) == pytest.approx(plain * np.sqrt(1 + 10 * 0.25))
    assert corrected_margin(differences, 0, rivals=5) > 1.3 * plain


def test_compare_finds_a_real_gain_and_applies_it(tmp_path):
    table = patients().assign(marker=lambda rows: np.random.default_rng(1).normal(size=600))
    table["label"] = np.where(table["marker"].abs() < 0.2, "ill", "well")
    project = make_project(tmp_path, table, QUICK | {"data.keep": ["marker"]})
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
    monkeypatch.setattr(comparison, "MOST_CANDIDATES", 5)
    assert cli(trained.root, *tune)[0] == 0
    ranking = pd.read_csv(trained.reports / "compare/ranking.csv")
    best = trained.params().train.options["knn"]["n_neighbors"]
    assert (len(ranking), best > 1) == (5, True)
    assert ranking["options"][0].startswith(f"n_neighbors={best},")
