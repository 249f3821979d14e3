"""A study with several centres and censoring, from its report to the material for a paper."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import CensoredData, ecdf
from sklearn.metrics import average_precision_score, roc_auc_score

from helpers import (
    QUICK,
    cli,
    cohort,
    compared_baseline,
    make_project,
    patients,
    predict,
    run_stages,
    update,
)
from rarefold import RareClassifier
from rarefold.metrics.subgroups import pooled

PLAIN = QUICK | {"evaluate.baselines": False}
FOLLOWED = {"data.follow_up": "days", "data.horizon": 365}


def ran(folder, table, changes, target="died"):
    project = make_project(folder, table, PLAIN | changes, target=target)
    run_stages(project)
    return project


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


def warnings_in(folder):
    return re.findall(r'<p class="warning">(.*?)</p>', (folder / "report.html").read_text())


def hospitals(rows=3000, seed=0, **settings):
    table, risk = cohort(rows, seed, **settings)
    died = np.random.default_rng(seed + 100).random(rows) < risk
    return table.drop(columns="days").assign(died=died.astype(int))


def test_each_site_is_scored_by_a_model_of_the_others(tmp_path):
    table = hospitals(spread=0.5)
    changes = {"data.site": "Centre", "split.evaluation": "cross_validation"}
    project = ran(tmp_path, table, changes | {"evaluate.baselines": True})
    sites = metrics_in(project.reports)["sites"]
    answers = pd.read_csv(project.reports / "out_of_fold.csv")["probability"]
    is_there = table["centre"] == "H2"
    X, y = table[["age", "marker"]], table["died"]
    model = RareClassifier(classifier="logistic_regression", folds=3).fit(
        X[~is_there], y[~is_there]
    )
    np.testing.assert_allclose(answers[is_there], model.predict_proba(X[is_there])[:, 1], atol=0.01)
    assert sites["by_site"]["h2"]["roc_auc"] == pytest.approx(
        roc_auc_score(y[is_there], answers[is_there])
    )
    for name, mean in sites["pooled"].items():
        each = [site[name] for site in sites["by_site"].values()]
        assert mean["new_site_low"] < min(each) < mean["value"] < max(each) < mean["new_site_high"]
    assert len(predict(project, X[:5])) == 5
    hospitals(1500, 1, centres=1).drop(columns="centre").to_csv(tmp_path / "new.csv", index=False)
    assert cli(project.root, "evaluate", tmp_path / "new.csv", "--out", tmp_path / "new")[0] == 0


def test_a_few_large_groups_get_usable_intervals(tmp_path):
    project = ran(tmp_path, hospitals(), {"data.group": "centre"})
    assert [text for text in warnings_in(project.reports) if "--site" not in text] == []
    hospitals(1500, 1, centres=1).assign(centre="G").to_csv(tmp_path / "one.csv", index=False)
    assert cli(project.root, "evaluate", tmp_path / "one.csv", "--out", tmp_path / "one")[0] == 0
    for metrics in map(metrics_in, (project.reports, tmp_path / "one")):
        assert 0.05 < metrics["roc_auc_high"] - metrics["roc_auc_low"] < 0.15
    assert warnings_in(tmp_path / "one") == []


def test_pooling_covers_the_truth_and_ignoring_the_differences_would_not():
    rng = np.random.default_rng(0)
    variances = rng.uniform(0.5, 2, 8)
    results = [pooled(rng.normal(0, np.sqrt(variances + 4)), variances) for _ in range(600)]
    mean, margin, new_site = pd.DataFrame(results).to_numpy().T
    assert 0.93 <= np.mean(np.abs(mean) < margin) <= 0.98
    assert 0.92 <= np.mean(np.abs(mean - rng.normal(0, 2, 600)) < new_site) <= 0.98
    assert np.mean(np.abs(mean) < 1.96 / np.sqrt((1 / variances).sum())) < 0.8


@pytest.mark.parametrize("evaluation", ["holdout", "cross_validation"])
def test_censored_rows_count_in_every_figure_and_longer_follow_up_is_learned(tmp_path, evaluation):
    table, risk = cohort(6000)
    changes = {"split.evaluation": evaluation, "split.rounds": 1, "evaluate.baselines": True}
    project = ran(tmp_path, table, FOLLOWED | changes | {"data.drop": ["centre"]})
    metrics = metrics_in(project.reports)
    assert metrics["rare_rate"] == pytest.approx(risk.mean(), rel=0.12)
    assert metrics["mean_probability"] == pytest.approx(risk.mean(), rel=0.12)
    assert warnings_in(project.reports) == []
    flow = pd.read_csv(project.reports / "paper/flow.csv").set_index("step")["rows"]
    assert (
        flow.filter(like="Censored").item() == ((table["days"] < 365) & (table["died"] == 0)).sum()
    )
    assert flow.filter(regex="Censored|Development|Test").sum() == 6000

    later, _ = cohort(3000, 1)
    later["marker"] += 1e-4  # so that no row equals a learned one by chance
    later.to_csv(tmp_path / "later.csv", index=False)
    assert cli(project.root, "evaluate", tmp_path / "later.csv", "--out", tmp_path / "out")[0] == 0
    by_then = ecdf(CensoredData.right_censored(later["days"], later["died"] == 0)).cdf.evaluate(365)
    assert metrics_in(tmp_path / "out")["rare_rate"] == pytest.approx(by_then)
    counts = np.array(metrics_in(tmp_path / "out")["confusion_matrix"])
    assert counts.sum() == 3000 and counts[1].sum() == pytest.approx(3000 * by_then, abs=1)
    described = pd.read_csv(tmp_path / "out/paper/characteristics.csv", thousands=",", nrows=1)
    assert described["external: all"].item() == 3000
    status, said = update(project, later)
    assert status == 0 and "published" in said and "Warning" not in said, said


def test_compare_ranks_as_if_nobody_were_censored(tmp_path):
    rng = np.random.default_rng(0)
    marker = rng.normal(size=6000)
    death, left = rng.exponential(3000 * np.exp(-marker)), rng.exponential(300, 6000)
    table = pd.DataFrame({"marker": marker, "days": np.minimum(death, left), "died": death < left})
    changes = PLAIN | FOLLOWED | {"split.evaluation": "folds"}
    compared = compared_baseline(make_project(tmp_path, table, changes, target="died"))
    real = average_precision_score(death <= 365, marker)
    assert compared["average_precision"] == pytest.approx(real, abs=0.04)


def test_equal_sites_with_their_own_censoring_agree_and_the_paper_counts_real_patients(tmp_path):
    rng, n = np.random.default_rng(0), 8000
    site, marker = rng.integers(8, size=n), rng.normal(size=n).round(3)
    death = rng.exponential(25 / np.exp(0.7 * marker))
    end = np.where(site % 2, rng.uniform(1, 7, n), rng.uniform(5, 10, n))
    table = pd.DataFrame({"marker": marker, "site": [f"s{number}" for number in site]})
    table = table.assign(years=np.minimum(death, end), died=(death <= end) * 1)
    changes = {"data.follow_up": "years", "data.horizon": 5, "data.site": "site"}
    changes |= {"split.evaluation": "cross_validation", "evaluate.bands": {"marker": [0]}}
    project = ran(tmp_path, table, changes)
    paper, is_seen = project.reports / "paper", death <= np.minimum(end, 5)
    sites = pd.read_csv(paper / "sites.csv")
    for parity in (0, 1):
        assert sites["observed_over_expected"][parity::2].mean() == pytest.approx(1, abs=0.1)
    assert sites["rows"].tolist() == np.bincount(site).tolist()
    assert sites["rare"].tolist() == np.bincount(site, is_seen).tolist()
    bands = pd.read_csv(paper / "subgroups.csv")
    assert bands["rows"].tolist() == np.bincount(marker >= 0).tolist()
    assert bands["rare_rows"].tolist() == np.bincount(marker >= 0, is_seen).tolist()
    first = pd.read_csv(paper / "characteristics.csv", thousands=",", nrows=1).iloc[0, 2:]
    is_censored = ~is_seen & (end < 5)
    assert first.tolist() == [n, (~is_seen & ~is_censored).sum(), is_seen.sum(), is_censored.sum()]

    figures = pd.read_csv(paper / "performance.csv", index_col="measure")
    assert figures.loc["roc_auc"].tolist() == figures.loc["roc_auc, pooled over sites"].tolist()
    methods = (paper / "methods.txt").read_text()
    assert "Kaplan and Meier's estimate, in strata by site" in methods
    assert "Cox" not in methods and "were filled" not in methods
    page = (project.reports / "report.html").read_text()
    assert page.index("Calibration.") < page.index("Discrimination.") < page.index("false alarm on")


def test_class_weights_gain_nothing_from_sites_that_differ_in_their_rates(tmp_path):
    rng, n = np.random.default_rng(0), 4000
    site, X = np.arange(n) % 5, rng.normal(size=(n, 3)).round(3)
    risk = expit(-2.6 + X @ [0.7, 0.4, 0] + np.linspace(-0.7, 0.7, 5)[site])
    died = rng.random(n) < risk
    table = (
        pd.DataFrame(X).add_prefix("x").assign(site=np.array(list("VWXYZ"))[site], died=died * 1)
    )
    changes = {"data.site": "site", "split.evaluation": "cross_validation"}
    project = ran(tmp_path, table, changes | {"evaluate.baselines": "all"})
    helped = (project.reports / "report.html").read_text().partition("What helped")[2]
    gains = re.findall(r"<td>([+-]0\.\d+)<small>", helped)
    assert "No rebalancing" in helped and max(abs(float(gain)) for gain in gains) < 0.01
    within = [roc_auc_score(died[site == k], risk[site == k]) for k in range(5)]
    assert metrics_in(project.reports)["roc_auc"] == pytest.approx(np.mean(within), abs=0.015)


def test_the_paper_has_the_rows_own_figures_and_the_users_bands(tmp_path):
    table = patients(1200)
    project = ran(
        tmp_path, table, {"evaluate.bands": {"weight": [65, 80]}, "split.refit": True}, "label"
    )
    paper, metrics = project.reports / "paper", metrics_in(project.reports)
    is_test = pd.read_parquet(project.models / "versions/0001/split.parquet")["side"] == "test"
    ill = table[is_test & (table["label"] == "ill")]
    described = pd.read_csv(paper / "characteristics.csv", index_col=[0, 1])["test: label ill"]
    assert described["echo", "missing, n (%)"].startswith(f"{ill['echo'].isna().sum()} (")
    assert float(described["weight", "median (quartiles)"].split()[0]) == pytest.approx(
        ill["weight"].median(), abs=0.01
    )
    [[right, false], [missed, caught]] = metrics["confusion_matrix"]
    figures = pd.read_csv(paper / "performance.csv", index_col="measure")
    assert figures["value"]["negative predictive value"] == pytest.approx(right / (right + missed))
    assert figures["value"]["positive predictive value"] == pytest.approx(caught / (caught + false))
    bands = pd.read_csv(paper / "subgroups.csv").set_index("subgroup")["rows"]
    assert bands["65 to under 80"] == table[is_test]["weight"].between(65, 80, "left").sum()
    assert (paper / "smooth_calibration.svg").read_text().rstrip().endswith("</svg>")
    assert "900 rows and tested on 300" in (paper / "methods.txt").read_text()
    # The equation is the published model's, which has learned the test rows too.
    terms = pd.read_csv(project.reports / "equation.csv", index_col="term")["coefficient"]
    row = table.dropna().query("site == 'North'")[:1]
    numbers = ["marker", "echo", "weight", "visits"]
    log_odds = terms["intercept"] + terms["site=north"] + (row[numbers] @ terms[numbers]).item()
    assert predict(project, row)["probability"].item() == pytest.approx(1 / (1 + np.exp(-log_odds)))


def test_notes_are_folded(tmp_path):
    project = ran(
        tmp_path, patients(1200).assign(ward="A", patient_id=np.arange(1200)), {}, "label"
    )
    page = (project.reports / "report.html").read_text()
    assert "ward" in page.partition("<details>")[2].partition("</details>")[0]
    assert warnings_in(project.reports) == []


def test_the_smooth_calibration_curve_follows_a_bend():
    from rarefold.metrics.curves import smooth_calibration

    rng = np.random.default_rng(0)
    risk = rng.beta(1, 5, 20_000)
    curve = smooth_calibration(
        rng.random(20_000) < np.minimum(risk, 0.1 + risk / 2), risk, np.arange(20_000)
    )
    truth = np.minimum(curve["predicted"], 0.1 + curve["predicted"] / 2)
    assert (curve["observed"] - truth).abs().max() < 0.03 < (curve["predicted"] - truth).max()
