import re

import pytest
from ruamel.yaml import YAML

from helpers import ROOT, cli, run_stages
from rarefold import RarefoldError
from rarefold.parameters import methods
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.scaffold import DEMO_FILE, TEMPLATE, init_demo
from rarefold.schema.source import settings_of


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"oversample.metod": "pca"}, "oversample has no key 'metod'. Did you mean 'method'"),
        (
            {"oversample.method": "smoke"},
            "oversample.method cannot be 'smoke'. Did you mean 'smote'.*'autoencoder'",
        ),
        ({"trian.folds": 3}, "no key 'trian'. Did you mean 'train'"),
        ({"split.test_size": 25}, "split.test_size cannot be 25.*less than 1"),
        ({"impute.indicators": "no"}, "impute.indicators cannot be 'no'"),
        ({"train.threshold": 0.5}, "train.threshold must hold keys"),
        ({"train.class_weight": -1}, "train.class_weight cannot be -1"),
        ({"train.class_weight": {"sick": 3}}, "no such class.*'ill'"),
        ({"train.options.svm.c": 3}, "train.options.svm has no option 'c'.*'C'"),
        ({"oversample.options.pca.beta": -1}, "beta must be a number of at least 0"),
        ({"impute.method": "time_series"}, "data.time must name"),
        ({"format": 2}, "format 2.*Upgrade"),
    ],
)
def test_a_mistake_stops_the_first_stage_and_is_named(trained, change, message):
    trained.edit_params(change)
    with pytest.raises(RarefoldError, match=message):
        run_stages(trained, last="validate")


def test_run_refuses_a_mistake_before_dvc_starts(trained):
    (trained.root / "params.yaml").write_text("train: [")
    assert cli(trained.root, "run")[1].startswith("Error: params.yaml is not valid YAML")


def test_the_template_has_every_key_with_its_default_and_a_comment():
    text, defaults = (TEMPLATE / "params.yaml").read_text(), Params().to_dict()
    written = YAML(typ="safe").load(text)
    for section in ("impute", "oversample", "train"):
        table = {
            "impute": methods.IMPUTERS,
            "oversample": methods.SAMPLERS,
            "train": methods.CLASSIFIERS,
        }[section]
        assert all(re.search(rf"#.*\b{name}\b", text) for name in table)
        for name, options in written[section]["options"].items():
            assert table[name].build().get_params().items() >= options.items()
        written[section]["options"] = {}
    # A project from before these keys keeps the model and the evaluation that it had.
    assert written["split"].pop("refit") and defaults["split"].pop("refit") is None
    assert (written["split"].pop("evaluation"), defaults["split"].pop("evaluation")) == (
        "folds",
        "holdout",
    )
    assert (written["impute"].pop("method"), defaults["impute"].pop("method")) == (
        "default",
        "median",
    )
    assert {**written, "data": {**written["data"], "path": ""}} == defaults
    assert not [
        line
        for line in text.splitlines()
        if re.match(r"\s*[\w-]+: +[^#\s]", line) and "#" not in line
    ]


def test_an_edit_keeps_every_comment(trained):
    def comments():
        return re.findall(r"# .*", (trained.root / "params.yaml").read_text())

    before = comments()
    trained.edit_params({"data.drop": ["a: b", "no"], "data.sentinels": {"*": [-1]}, "seed": 3})
    assert comments() == before
    assert set(re.findall(r"# .*", (TEMPLATE / "params.yaml").read_text())) <= set(before)
    assert "data:\n  path: data/raw/table.csv" in (
        text := (trained.root / "params.yaml").read_text()
    )
    assert text.index("  target: label") < text.index("at their defaults") < text.index("  test: ")
    assert trained.params().data.drop == ["a: b", "no"]


@pytest.mark.slow
def test_the_repository_is_what_init_demo_writes(tmp_path):
    from rarefold import read_table

    made = init_demo(tmp_path / "demo").root
    for path in made.rglob("*"):
        name = path.relative_to(made)
        if path.is_file() and name.parts[0] != ".git" and name.name != "versions.json":
            if str(name) == DEMO_FILE:
                assert read_table(ROOT / name).equals(read_table(path))
            elif str(name) == ".gitignore":
                assert (ROOT / name).read_text().startswith(path.read_text())
            else:
                assert (ROOT / name).read_text() == path.read_text(), name
    assert Project(ROOT).params().oversample.method == "autoencoder"
    assert "already has" in cli(tmp_path, "init", "demo", "--demo")[1]


def test_each_data_key_reaches_the_reader_or_the_roles_and_has_a_default_of_its_own():
    data = Params().changed({"data.live_time": 60, "data.missing": -1}).data
    reading, roles = settings_of(data)
    assert (roles.live_time, reading.missing) == ("60", ["-1"])
    assert data.model_dump().keys() - vars(reading).keys() - vars(roles).keys() == {"path", "test"}
    assert Params().data.drop is not Params().data.drop
