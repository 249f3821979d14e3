"""Real DVC, on a project whose paths and names are as awkward as people make them."""

import json
import re
import shutil

import pytest

from helpers import OWN_MODULE, QUICK, make_project, patients, shell
from rarefold.project.layout import STAGES

pytestmark = pytest.mark.xdist_group("dvc")
FILE = 'it\'s a "$HOME" é.csv'
GIT = ("git", "-c", "user.name=test", "-c", "user.email=")


def ran(said):
    return re.findall(r"Running stage '([\w-]+)'", said)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    table = patients().rename(columns={"label": 'l\'état "$x"', "echo": "${a b}"})
    made = make_project(
        tmp_path_factory.mktemp("dvc") / "my $dir 'é'",
        table,
        {**QUICK, "evaluate.baselines": False},
        FILE,
        'l\'état "$x"',
    )
    assert ran(shell(made.root, "dvc", "repro")) == list(STAGES)
    shell(made.root, *GIT, "add", "-A")
    shell(made.root, *GIT, "commit", "-m", "Run")
    return made


def test_a_second_run_runs_no_stage_and_the_lock_holds_no_machine_path(project):
    assert ran(shell(project.root, "dvc", "repro")) == []
    assert ran(shell(project.root / "data", "rarefold", "run")) == []
    assert not re.search(r"path: /", (project.root / "dvc.lock").read_text())
    assert shell(project.root, "git", "status", "--porcelain") == ""


def test_metrics_and_plots(project):
    assert "roc_auc" in shell(project.root, "dvc", "metrics", "show")
    assert {"ROC", "Calibration"} <= json.loads(
        shell(project.root, "dvc", "plots", "show", "--json")
    )["data"].keys()


def test_push_and_pull_restore_a_clone_where_an_experiment_reruns_only_what_follows(
    project, tmp_path
):
    shell(tmp_path, "git", "clone", project.root, "clone")
    clone = tmp_path / "clone"
    for folder, action in ((project.root, "push"), (clone, "pull")):
        shell(folder, "dvc", "remote", "add", "--local", "--default", "store", tmp_path / "store")
        shell(folder, "dvc", action)
    data = project.params().data.path
    assert shell(clone, "rarefold", "predict", data) == shell(
        project.root, "rarefold", "predict", data
    )
    assert set(ran(shell(clone, "rarefold", "run"))) <= {"evaluate"}
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    said = shell(clone, "dvc", "exp", "run", "-S", "train.classifier=knn", variables=identity)
    assert ran(said) == ["train", "evaluate"]


def test_a_download_without_git_runs_and_a_failed_check_has_its_own_status(project, tmp_path):
    shutil.copytree(
        project.root,
        copy := tmp_path / "copy",
        ignore=shutil.ignore_patterns(".git", "config.local"),
    )
    type(project)(copy).edit_params({"validate.min_rare_rows": 500})
    said = shell(copy, "rarefold", "run", ok=False)
    assert said.count("'ill' (72)") == 1
    assert "Traceback" not in said
    assert json.loads((copy / "reports/checks/raw.json").read_text())["passed"] is False


def test_an_edit_to_the_users_own_module_reruns_its_stages(project, tmp_path):
    shutil.copytree(project.root, copy := tmp_path / "copy", symlinks=True)
    (copy / "own_methods.py").write_text(f"import own_helper\n{OWN_MODULE}")
    (copy / "own_helper.py").touch()
    type(project)(copy).edit_params({"train.classifier": "own_methods.Centroids"})
    assert ran(shell(copy, "dvc", "repro")) == ["train", "evaluate"]
    assert json.loads(shell(copy, "dvc", "status", "--json")) == {}
    (copy / "own_helper.py").write_text("EDITED = True")
    assert list(json.loads(shell(copy, "dvc", "status", "--json"))) == ["train"]
    (copy / "own_methods.py").write_text(OWN_MODULE.replace("[1, -1]", "[-1, 1]"))
    said = shell(copy, "rarefold", "run")
    assert (ran(said), "version 3" in said) == (["train", "evaluate"], True)
    assert json.loads((copy / "reports/metrics.json").read_text())["roc_auc"] < 0.3
