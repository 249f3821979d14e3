"""The manual's examples run, and its links lead somewhere."""

import re
import shlex

import pytest
from ruamel.yaml import YAML

from helpers import ROOT, cli, run_stages
from rarefold.cli.arguments import build_parser
from rarefold.parameters.params import Params
from rarefold.project.layout import Project

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(block):
    return [words for line in block.splitlines() if (words := shlex.split(line, comments=True))]


def test_the_tutorial_from_top_to_bottom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text()
    for language, block in re.findall(r"```(sh|python|yaml)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block, {})
        elif language == "yaml":
            Project.find().edit_params(YAML(typ="safe").load(block))
        for program, *arguments in commands(block) if language == "sh" else ():
            if program == "cd":
                monkeypatch.chdir(arguments[0])
            elif arguments == ["run"]:
                run_stages(Project.find())
            else:
                status, said = cli(".", *arguments)
                assert status == 0, said
    assert Project.find().params().train.threshold.rule == "recall"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page):
    for block in blocks(page, "python") if page.name != "tutorial.md" else ():
        exec(block, {})
    for block in blocks(page, "yaml"):
        Params().changed(YAML(typ="safe").load(block))
    for words in (words for block in blocks(page, "sh") for words in commands(block)):
        if words[0] == "rarefold":
            build_parser().parse_args(words[1:])
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
