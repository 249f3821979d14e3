"""Real DVC, on a project whose paths and names are as awkward as people make them."""

import json
import re
import shutil

import pytest

from dvc_repo import dvc_repo, dvc_status
from helpers import OWN_MODULE, QUICK, cli, make_project, patients, shell
from rarefold import load_model
from rarefold._core.files import read_json
from rarefold.project.layout import STAGES

FILE = 'it\'s a "$HOME" é.csv'
NAMES = {"label": 'l\'état "$x"', "echo": "${a b}"}
GIT = ("git", "-c", "user.name=test", "-c", "user.email=")


def ran(said):
    return re.findall(r"Running stage '([\w-]+)'", said)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    table = patients().rename(columns=NAMES)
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
    assert ran(shell(project.root / "data", "rarefold", "run", "--verbose")) == []
    assert not re.search(r"path: /", (project.root / "dvc.lock").read_text())
    assert shell(project.root, "git", "status", "--porcelain") == ""


def test_rarefold_run_gives_what_plain_dvc_repro_gave(project, tmp_path):
    table = patients().rename(columns=NAMES)
    changes = {**QUICK, "evaluate.baselines": False}
    again = make_project(tmp_path, table, changes, FILE, NAMES["label"])
    assert ran(shell(again.root, "rarefold", "run", "--verbose")) == list(STAGES)
    for name in ("metrics.json", "out_of_fold.csv", "report.html"):
        assert (again.reports / name).read_text() == (project.reports / name).read_text()


def test_metrics_and_plots(project):
    assert "roc_auc" in shell(project.root, "dvc", "metrics", "show")
    assert {"ROC", "Calibration"} <= json.loads(
        shell(project.root, "dvc", "plots", "show", "--json")
    )["data"].keys()
    shell(project.root, "git", "check-ignore", "dvc_plots/index.html")


def test_updates_and_rollbacks_reach_a_clone_and_only_an_applied_experiment_is_published(
    project, tmp_path
):
    shutil.copytree(project.root, root := tmp_path / "owner", symlinks=True)
    owner, clone = type(project)(root), type(project)(tmp_path / "clone")
    patients(200, 1).rename(columns=NAMES).to_csv(batch := tmp_path / "batch.csv", index=False)
    assert cli(root, "update", batch)[0] == 0
    with dvc_repo(root) as repo, repo.config.edit() as config:
        config["remote"]["store"] = {"url": str(tmp_path / "store")}
        config["core"]["remote"] = "store"
    shell(root, *GIT, "add", "-A")
    shell(root, *GIT, "commit", "-m", "Update")
    with dvc_repo(root) as repo:
        repo.push()
    shell(tmp_path, "git", "clone", root, "clone")
    with dvc_repo(clone.root) as repo:
        repo.pull()
    assert dvc_status(clone.root) == {}
    assert cli(clone.root, "history") == cli(root, "history")
    assert (answers := cli(clone.root, "predict", batch)) == cli(root, "predict", batch)
    assert clone.model.read_bytes() == owner.model.read_bytes()
    assert load_model(clone.model).version_ == 2

    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    experiment = (clone.root, "dvc", "exp", "run", "-S")
    assert ran(shell(*experiment, "evaluate.beta=2", "--temp", variables=identity)) == ["evaluate"]
    said = shell(*experiment, "train.calibration=isotonic", "--name", "tried", variables=identity)
    assert ran(said) == ["train", "evaluate"]
    shell(clone.root, "git", "reset", "--hard")
    assert cli(clone.root, "predict", batch) == answers
    with dvc_repo(clone.root) as repo:
        repo.experiments.apply("tried")
    notice, _, rest = cli(clone.root, "predict", batch)[1].partition("\n")
    assert ("Run `rarefold run`" in notice, rest) == (True, answers[1])
    assert ran(shell(clone.root, "dvc", "repro")) == ["evaluate"]
    applied = load_model(clone.model)
    assert (applied.version_, applied.calibration) == (3, "isotonic")
    assert dvc_status(clone.root) == {}

    clone.edit_params({"evaluate.beta": 3})
    assert cli(clone.root, "rollback") == (0, "The model is now version 2.\n")
    assert dvc_status(clone.root) == {
        "evaluate": [{"changed deps": {"params.yaml": {"evaluate": "modified"}}}]
    }
    shell(clone.root, *GIT, "add", "-A")
    shell(clone.root, *GIT, "commit", "-m", "Roll back")
    with dvc_repo(clone.root) as repo:
        repo.push()
    shell(tmp_path, "git", "clone", clone.root, "after")
    with dvc_repo(tmp_path / "after") as repo:
        repo.pull()
    for name in ("report.html", "metrics.json", "out_of_fold.csv", "plots/thresholds.csv"):
        restored = (clone.models / "versions/0002" / name).read_bytes()
        assert (tmp_path / "after/reports" / name).read_bytes() == restored


@pytest.mark.parametrize(
    ("fault", "cause"), [("ignored", "git-ignored"), ("tracked", "already tracked")]
)
def test_an_init_that_git_stands_in_the_way_of_names_the_cause_and_leaves_nothing(
    tmp_path, fault, cause
):
    (tmp_path / "data/raw").mkdir(parents=True)
    patients().to_csv(tmp_path / "data/raw/t.csv", index=False)
    (tmp_path / ".gitignore").write_text("data/\n" if fault == "ignored" else "")
    for command in (("init",), ("add", "-A"), ("commit", "-m", "First")):
        shell(tmp_path, *GIT, *command)

    def files():
        return {
            path: path.is_file() and path.read_bytes()
            for path in tmp_path.rglob("*")
            if ".git" not in path.parts
        }

    before, command = files(), ("init", ".", "--data", "data/raw/t.csv", "--target", "label")
    status, said = cli(tmp_path, *command)
    assert (status, cause in said, files()) == (2, True, before), said
    (tmp_path / ".gitignore").write_text("models/\n")
    shell(tmp_path, *GIT, "rm", "--cached", "--ignore-unmatch", "data/raw/t.csv")
    assert cli(tmp_path, *command)[0] == 0
    assert (
        shell(tmp_path, "git", "check-ignore", "models/history.json", "models/own.pkl")
        == "models/own.pkl\n"
    )


def test_a_service_account_runs_a_download_without_git_and_a_failed_check_has_its_own_status(
    project, tmp_path
):
    shutil.copytree(
        project.root,
        copy := tmp_path / "copy",
        ignore=shutil.ignore_patterns(".git", "config.local"),
    )
    type(project)(copy).edit_params({"validate.min_rare_rows": 500})
    said = shell(copy, "rarefold", "run", ok=False, variables={"SHELL": "/bin/false"})
    assert said.count("'ill' (72)") == 1
    assert "Traceback" not in said
    assert json.loads((copy / "reports/checks/raw.json").read_text())["passed"] is False


def test_an_edit_to_the_users_own_module_reruns_its_stages(project, tmp_path):
    shutil.copytree(project.root, copy := tmp_path / "copy", symlinks=True)
    (copy / "own_methods.py").write_text(f"import own_helper\n{OWN_MODULE}")
    (copy / "own_helper.py").touch()
    type(project)(copy).edit_params({"train.classifier": "own_methods.Centroids"})
    assert ran(shell(copy, "rarefold", "run", "--verbose")) == list(STAGES[2:])
    assert dvc_status(copy) == {}
    (copy / "own_helper.py").write_text("EDITED = True")
    assert list(dvc_status(copy)) == ["train", "evaluate"]
    (copy / "own_methods.py").write_text(OWN_MODULE.replace("[1, -1]", "[-1, 1]"))
    assert ran(shell(copy, "dvc", "repro")) == ["train", "evaluate"]
    assert read_json(copy / "models/history.json")["current"] == 3
    assert json.loads((copy / "reports/metrics.json").read_text())["roc_auc"] < 0.3
