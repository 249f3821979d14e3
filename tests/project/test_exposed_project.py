"""A project with an exposure: its totals, and its answers for files, requests and updates."""

import numpy as np
import pandas as pd
import pytest

from helpers import cli, run_stages, serving, update
from rarefold import load_model
from rarefold._core.files import read_json
from rarefold.project.layout import Project


def policies(n, seed, level=1.0):
    rng = np.random.default_rng(seed)
    years, x = rng.uniform(0.05, 1, n).round(3), rng.normal(size=n).round(4)
    cost = level * rng.gamma(2 * rng.poisson(0.8 * years * np.exp(0.5 * x)), 500)
    line = rng.choice(["home", "motor"], n)
    return pd.DataFrame({"years": years, "x": x, "line": line, "cost": cost.round(2)})


def test_the_life_of_a_project_with_exposure(tmp_path):
    (table := policies(1500, 0)).to_csv(tmp_path / "t.csv", index=False)
    flags = "--data", "t.csv", "--target", "cost", "--exposure", "years"
    assert "--value" in cli(tmp_path, "init", "q", *flags, "--cut", ">2000")[1]
    assert cli(tmp_path, "init", "p", *flags, "--value")[0] == 0
    project = Project(tmp_path / "p")
    changes = {"train.classifier": "sklearn.linear_model.Ridge", "train.folds": 3}
    project.edit_params(changes | {"evaluate.by": ["line"], "update.when": "always"})
    run_stages(project)
    metrics = read_json(project.reports / "metrics.json")
    whole, home = metrics["value"], metrics["subgroups"]["line"]["home"]
    assert whole["total"] == pytest.approx(table["cost"].sum())
    assert home["total"] == pytest.approx(table.query("line == 'home'")["cost"].sum())
    assert all(x["total_low"] < x["expected_total"] < x["total_high"] for x in (whole, home))
    assert "expected total is too" not in (project.reports / "report.html").read_text()

    policies(2000, 1, level=1.4).to_csv(tmp_path / "dearer.csv", index=False)
    assert cli(project.root, "evaluate", "../dearer.csv", "--out", "e", "--by", "line")[0] == 0
    dearer = read_json(project.root / "e/metrics.json")["value"]
    assert 1 < dearer["total_ratio_low"] < 1.4 < dearer["total_ratio_high"]
    assert "expected total is too low" in (project.root / "e/report.html").read_text()

    rows = pd.DataFrame({"years": [1, 0.25, 0, -1, None], "x": 0.5, "line": "home"})
    rows.to_csv(tmp_path / "new.csv", index=False)
    cli(project.root, "predict", "../new.csv", "-o", "answers.csv", "--explain")
    answers = pd.read_csv(project.root / "answers.csv")
    yearly = load_model(project.model).predict(rows[:1])[0]
    assert answers["expected"][:3].tolist() == pytest.approx([yearly, yearly / 4, 0])
    causes = ["", "", "", "'years' is negative", "'years' is empty"]
    assert answers["doubtful"].fillna("").tolist() == causes
    with serving(project.root, "rarefold", "serve") as client:
        row = {"years": 0.25, "x": 0.5, "line": "home"}
        [reply] = client.post("/predict", json={"rows": [row]}).json()["predictions"]
        assert client.post("/predict", json={"rows": [row | {"years": -1}]}).status_code == 422
    assert reply["expected"] == pytest.approx(yearly / 4)

    assert (
        "above 0 with no 'years'" in update(project, policies(200, 2).assign(years=0), "bad.csv")[1]
    )
    assert "published" in update(project, policies(1000, 3))[1]
    one, quarter = load_model(project.model).predict(rows[:2])
    assert one == pytest.approx(4 * quarter) and one != yearly
