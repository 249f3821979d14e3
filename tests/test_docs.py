"""The manual's examples run, and its links lead somewhere."""

import re
import runpy
import shlex
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

from helpers import ROOT, cli, run_stages, serving, states
from rarefold import load_model
from rarefold.cli.arguments import build_parser
from rarefold.parameters.params import Params
from rarefold.project.layout import Project

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WALK_THROUGHS = (
    "tutorial.md",
    "service.md",
    "spectra_walkthrough.md",
    "fleet_walkthrough.md",
    "study_walkthrough.md",
)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(block):
    return [words for line in block.splitlines() if (words := shlex.split(line, comments=True))]


def follow(page, monkeypatch):
    """Each block in turn. The stages run in this process, and a service takes a free port."""
    text, address = (ROOT / "docs" / page).read_text(), ""
    with ExitStack() as stack:
        for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(block.replace("http://127.0.0.1:8000", address), {})
            elif language == "yaml":
                Project.find().edit_params(YAML(typ="safe").load(block))
            for program, *arguments in commands(block) if language == "sh" else ():
                if program == "cd":
                    monkeypatch.chdir(arguments[0])
                elif arguments == ["run"]:
                    run_stages(Project.find())
                elif arguments[-1] == "&":
                    address = str(
                        stack.enter_context(serving(".", program, *arguments[:-1])).base_url
                    )
                else:
                    status, said = cli(".", *arguments)
                    assert status == 0, said
    return Project.find()


def test_the_walk_throughs_of_a_business_table_and_its_service(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = follow("tutorial.md", monkeypatch)
    later = pd.read_csv(tmp_path / "later.csv", index_col="claim_id")
    review = pd.read_csv("review.csv", index_col="claim_id")
    assert (later["outcome"][review.index] == "fraud").mean() > 5 * (
        later["outcome"] == "fraud"
    ).mean()
    assert review["reason_1"].str.match("amount|police_report").all()
    # The later claims span seven weeks.
    assert 45 < (pd.read_csv("predictions.csv")["prediction"] == "fraud").sum() < 100
    assert states(project) == {"later.csv": "declined"}
    follow("service.md", monkeypatch)
    assert load_model(tmp_path / "fraud_service/model.skops").version_ == 2


def test_the_walk_through_of_a_folder_of_spectra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = follow("spectra_walkthrough.md", monkeypatch)
    assert project.params().split.evaluation == "folds"
    assert load_model(project.model).schema_.spectrum == "counts"
    assert 3 <= (pd.read_csv("alarms.csv")["prediction"] == "isotope").sum() <= 12


def test_the_walk_through_of_a_fleet(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = follow("fleet_walkthrough.md", monkeypatch)
    alarms = pd.read_csv("warnings.csv", parse_dates=["time"]).query("prediction == 'event'")
    failures = pd.read_csv(tmp_path / "failures.csv", parse_dates=["time"])
    pairs = failures.query("time > '2025-08-07'").merge(alarms, "left", "pump")
    is_warned = (pairs["time_x"] - pairs["time_y"]).dt.days.between(1, 7)
    assert is_warned.groupby([pairs["pump"], pairs["time_x"]]).any().mean() > 0.8
    assert alarms["reason_1"].str.contains("vibration").mean() > 0.8
    assert states(project) == {"august.csv": "learned"}


def test_the_walk_through_of_a_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    project = follow("study_walkthrough.md", monkeypatch)
    patient = pd.DataFrame({"age": [70], "albumin": [32], "smoker": ["yes"]})
    risk = load_model(project.model).predict_proba(patient)[0, 1]
    assert capsys.readouterr().out.endswith(f"{risk:.0%}\n")
    assert risk == pytest.approx(1 - np.exp(-0.1 * np.exp(0.32 + 0.9 + 0.5)), abs=0.07)
    assert len(pd.read_csv("reports/paper/sites.csv")) >= 5
    external = pd.read_csv("external/paper/performance.csv", index_col="measure").loc["roc_auc"]
    assert 0.6 < external["low"] < external["high"] < 0.87
    assert 'class="warning"' not in (project.reports / "report.html").read_text()


def test_the_api_page_is_what_the_docstrings_give():
    assert (ROOT / "docs/api.md").read_text() == runpy.run_path(ROOT / "docs/build_api.py")[
        "page"
    ]()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text()) if page.suffix == ".md" else []
    return {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page):
    for block in blocks(page, "python") if page.name not in WALK_THROUGHS else ():
        exec(block, {})
    for block in blocks(page, "yaml"):
        Params().changed(YAML(typ="safe").load(block))
    for words in (words for block in blocks(page, "sh") for words in commands(block)):
        if words[0] == "rarefold":
            build_parser().parse_args([word for word in words[1:] if word != "&"])
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / name if name else page).exists()
        assert anchor in anchors(target)
