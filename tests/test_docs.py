"""The manual's examples run, and its links lead somewhere."""

import inspect
import json
import re
import runpy
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString
from ruamel.yaml import YAML
from sklearn.metrics import roc_auc_score

import rarefold
from dvc_repo import dvc_repo
from helpers import ROOT, cli, patients, run_stages, serving, shell, states
from manual import PAGES, blocks, commands
from rarefold import load_model
from rarefold._core.files import read_json, write_json
from rarefold.cli.arguments import COMMANDS
from rarefold.parameters.dotted_keys import flattened
from rarefold.parameters.params import Params, parse_params
from rarefold.project.layout import Project
from rarefold.project.run.running import prepare

WALK_THROUGHS = {"table", "running", "entities", "study", "values", "spectra"}
# These need servers or an installation, so the tests that have those take them from the manual.
ELSEWHERE = ("make run", "rarefold schedule", "rarefold run --cluster", "prefect", "dask")
IDENTITY = {
    f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
}


def follow(page, monkeypatch):
    """Each block in turn. The stages run in this process, and a service takes a free port."""
    address = ""
    with ExitStack() as stack:
        for language, block in blocks(ROOT / page):
            if language == "python":
                exec(block.replace("http://127.0.0.1:8000", address), {})
            elif language == "yaml":
                parse_params(keys := YAML(typ="safe").load(block))
                Project.find().edit_params(keys)
            for words in commands(block) if language == "sh" else ():
                if " ".join(words).startswith((*ELSEWHERE, "make test")):  # which runs this
                    continue
                if words[0] == "cd":
                    monkeypatch.chdir(words[1])
                elif words[-1] == "&":
                    address = str(stack.enter_context(serving(".", *words[:-1])).base_url)
                else:
                    run(words)


def run(words):
    if words == ["rarefold", "run"]:
        run_stages(Project.find())
    elif words[0] == "rarefold":
        status, said = cli(".", *words[1:])
        assert status == 0, said
    else:
        if words[:3] == ["dvc", "remote", "add"]:  # as the real `rarefold run` leaves a project
            prepare(Project.find())
            with dvc_repo(".") as repo:
                repo.commit(None, force=True)
        shell(".", *words, variables=IDENTITY)


def test_the_readmes_first_screen(tmp_path, monkeypatch):
    (tmp_path / "clone").mkdir()
    monkeypatch.chdir(tmp_path / "clone")
    patients(300).rename(columns={"label": "result"}).to_csv("../wafers.csv", index=False)
    (new := patients(200, 1)).drop(columns="label").to_csv("../new_wafers.csv", index=False)
    follow("README.md", monkeypatch)
    assert roc_auc_score(new["label"] == "ill", pd.read_csv("predictions.csv")["probability"]) > 0.8


def test_a_table_and_running_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/table.md", monkeypatch)
    project = Project.find()
    later = pd.read_csv(tmp_path / "later.csv", index_col="claim_id")
    review = pd.read_csv("review.csv", index_col="claim_id")
    assert (later["outcome"][review.index] == "fraud").mean() > 5 * (
        later["outcome"] == "fraud"
    ).mean()
    assert review["reason_1"].str.match("amount|police_report").all()
    # The later claims span seven weeks.
    assert 45 < (pd.read_csv("predictions.csv")["prediction"] == "fraud").sum() < 100
    follow("docs/running.md", monkeypatch)
    assert states(project) == states(clone := Project.find()) == {"later.csv": "declined"}
    assert clone != project
    assert clone.model.read_bytes() == project.model.read_bytes()
    assert load_model(tmp_path / "fraud_service/model.skops").version_ == 2


def test_spectra(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/spectra.md", monkeypatch)
    project = Project.find()
    assert project.params().split.evaluation == "folds"
    assert load_model(project.model).schema_.spectrum == "counts"
    assert 3 <= (pd.read_csv("alarms.csv")["nearest"] == "isotope").sum() <= 12


def test_entities(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/entities.md", monkeypatch)
    project = Project(tmp_path / "pumps")
    alarms = pd.read_csv(project.root / "warnings.csv", parse_dates=["time"])
    alarms = alarms.query("prediction == 'event'")
    failures = pd.read_csv(tmp_path / "failures.csv", parse_dates=["time"])
    pairs = failures.query("time > '2025-08-07'").merge(alarms, "left", "pump")
    is_warned = (pairs["time_x"] - pairs["time_y"]).dt.days.between(1, 7)
    assert is_warned.groupby([pairs["pump"], pairs["time_x"]]).any().mean() > 0.8
    assert alarms["reason_1"].str.contains("vibration").mean() > 0.8
    assert states(project) == {"august.csv": "learned"}

    plan, next_plan = pd.read_csv("plan_2024.csv"), pd.read_csv("plan_2025.csv")
    broke = plan["pipe"].isin(pd.read_csv(tmp_path / "breaks_2024.csv")["asset"])
    is_visited = plan["prediction"] == "event"
    assert is_visited.sum() == 30
    assert broke[is_visited].mean() > 3 * broke.mean()
    assert set(next_plan["period"].str[:10]) == {"2025-01-01"}


def test_a_value(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow("docs/values.md", monkeypatch)
    renewals, prices = pd.read_csv(tmp_path / "renewals.csv"), pd.read_csv("prices.csv")
    truth = 60_000 * renewals["years"] / renewals["age"]
    assert prices["expected"].sum() == pytest.approx(truth.sum(), rel=0.15)
    assert (renewals["paid"] > prices["quantile_0.99"]).mean() < 0.04


def test_a_study(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    follow("docs/study.md", monkeypatch)
    project = Project.find()
    patient = pd.DataFrame({"age": [70], "albumin": [32], "smoker": ["yes"]})
    risk = load_model(project.model).predict_proba(patient)[0, 1]
    assert capsys.readouterr().out.endswith(f"{risk:.0%}\n")
    assert risk == pytest.approx(1 - np.exp(-0.1 * np.exp(0.32 + 0.9 + 0.5)), abs=0.07)
    assert len(pd.read_csv("reports/paper/sites.csv")) >= 5
    external = pd.read_csv("external/paper/performance.csv", index_col="measure").loc["roc_auc"]
    assert 0.6 < external["low"] < external["high"] < 0.87
    assert 'class="warning"' not in (project.reports / "report.html").read_text()


def test_the_manuals_expectation_guards_a_run(trained):
    (expectation,) = (
        json.loads(block) for kind, block in blocks(ROOT / "docs/evidence.md") if kind == "json"
    )
    suite = read_json(trained.suite("raw"))
    write_json(trained.suite("raw"), suite | {"expectations": [expectation]})
    for oldest, status in ((120, 0), (121, 3)):
        table = patients().assign(age=np.linspace(0, oldest, 600))
        table.to_csv(trained.root / trained.params().data.path, index=False)
        assert cli(trained.root, "stage", "validate")[0] == status


def test_the_reference_is_what_the_code_gives_and_has_every_key():
    page = (ROOT / "docs/reference.md").read_text()
    assert page == runpy.run_path(ROOT / "docs/build_reference.py")["page"]()
    keys = {key for key in flattened(Params().to_dict()) if ".options" not in key}
    assert {key for key in keys if f"| `{key}`" not in page} == set()


def test_no_command_shows_the_first_step_and_the_commands_by_group(tmp_path):
    status, said = cli(tmp_path)
    assert (status, "rarefold init DIR" in said) == (0, True)
    assert re.findall(r"(?m)^(\w[\w ]+):\n  \w+  ", said) == list(COMMANDS)


@pytest.mark.parametrize("name", rarefold.__all__)
def test_every_public_method_documents_its_parameters_and_result(name):
    thing = getattr(rarefold, name)
    methods = [work for key, work in inspect.getmembers(thing, inspect.isfunction) if key[0] != "_"]
    for work in [thing] if inspect.isfunction(thing) else methods:
        if work.__module__.startswith("rarefold."):
            doc, signature = NumpyDocString(inspect.getdoc(work) or ""), inspect.signature(work)
            named = {word.strip(" *") for one in doc["Parameters"] for word in one.name.split(",")}
            assert named == signature.parameters.keys() - {"self"}, work
            assert doc["Returns"] or signature.return_annotation is None, work


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text()) if page.suffix == ".md" else []
    return {"", *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page):
    tests = "".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    taken = tuple(re.findall(r'from_manual\("([\w -]+)"', tests))
    for language, block in blocks(page):
        if page.stem not in {*WALK_THROUGHS, "README"} and language != "json":
            assert language == "python"
            exec(block, {})
        for line in map(" ".join, commands(block)) if language == "sh" else ():
            assert line.startswith(taken) or not line.startswith(ELSEWHERE)
    for rule in re.findall(r"`(\{rule: .*?\})`", page.read_text()):
        parse_params({"train": {"threshold": YAML(typ="safe").load(rule)}})
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (target := page.parent / name if name else page).exists()
        assert anchor in anchors(target)
