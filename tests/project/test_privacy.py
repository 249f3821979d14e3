"""Where users' rows do not go: into Git, into a paper, or to other accounts."""

import json
import os
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

from helpers import QUICK, ROOT, cli, make_project, patients, run_stages, shell, update
from rarefold._core.files import no_wider_than, write_text
from rarefold.project.layout import Project
from rarefold.project.versions.reading import read_record

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def staged(root):
    shell(root, "git", "add", "--all")
    return set(shell(root, "git", "ls-files").splitlines())


def readable_by_others(folder):
    """The files that another account can reach from `folder`, and read."""
    if not folder.stat().st_mode & stat.S_IXOTH:
        return []
    files = [path for path in folder.iterdir() if path.is_file()]
    inner = [readable_by_others(path) for path in folder.iterdir() if path.is_dir()]
    return sum(inner, [path for path in files if path.stat().st_mode & stat.S_IROTH])


def test_git_gets_no_file_that_a_user_saves_and_no_cell_of_a_rejected_batch(trained):
    root = trained.root
    own = staged(root)
    assert {"params.yaml", "models/history.json", "models/versions/0001.dvc"} <= own
    for name in ("export.xlsx", "notes/names.txt", "data/raw/more.csv", "flows/rows.json", "a"):
        write_text(root / name, "Ada Lovelace")
    write_text(root / "methods/mine.py", "")
    batch = patients(200, 1).astype({"weight": object})
    batch.loc[4, "weight"] = "Ada, seen at the clinic"
    update(trained, batch.assign(label=batch["label"].mask(batch.index == 9, "Ada is ill")))
    assert update(trained, patients(200, 2).assign(weight="Ada again"), "worse.csv")[0] == 3
    assert cli(root, "predict", "data/raw/table.csv", "-o", "predictions.csv")[0] == 0
    assert {name for name in staged(root) - own if not name.endswith(".dvc")} == {"methods/mine.py"}
    assert not shell(root, "git", "grep", "--cached", "-iw", "ada", ok=False)
    assert "Ada is ill" in str(read_record(trained).updates)
    assert "'weight' is not a number" in cli(root, "history")[1]


def test_an_older_project_keeps_predictions_out_of_git_and_its_users_rules_hold(tmp_path):
    shutil.unpack_archive(ROOT / "tests/fixtures/format_4/project.zip", tmp_path)
    with (tmp_path / ".gitignore").open("a") as rules:
        rules.write("scratch/\n!/NOTES.md\n")
    for name in ("scratch/names.py", "NOTES.md"):
        write_text(tmp_path / name, "")
    shell(tmp_path, "git", "init")
    own = staged(tmp_path)
    shutil.rmtree(tmp_path / ".git")
    shell(tmp_path, "git", "init")
    table = Project(tmp_path).params().data.path
    assert cli(tmp_path, "predict", table, "-o", "predictions.csv")[0] == 0
    assert staged(tmp_path) == own | {"prefect.toml"}


def test_a_level_that_few_people_have_is_named_in_no_result(tmp_path):
    table = patients(600)
    is_ill = table["label"] == "ill"
    kin = np.where(table.index % 2, "spouse", [f"Zorbek {n // 4}" for n in table.index])
    table["kin"] = np.where(is_ill & (table.index < 300), "spouse", kin)
    table["ward"] = np.where(table.index < 3, "Zorbek house", table["site"].fillna("North"))
    changes = QUICK | {"evaluate.by": ["kin"], "evaluate.baselines": False, "data.site": "ward"}
    project = make_project(tmp_path, table.drop(columns="site"), changes)
    run_stages(project)
    results = [path for path in project.reports.rglob("*.*") if path.name != "profile.json"]
    assert not [path for path in results if "zorbek" in path.read_text().lower()]
    first = pd.read_csv(project.reports / "paper/characteristics.csv").query("variable == 'kin'")
    assert first["statistic"].tolist() == ["spouse, n (%)", "(all others), n (%)", "missing, n (%)"]
    counts = first.filter(like=": all").map(lambda text: int(text.split()[0]))
    assert counts.sum(axis=None) == len(table)
    metrics = json.loads((project.reports / "metrics.json").read_text())
    assert list(metrics["subgroups"]["kin"]) == ["spouse", "(all others)"]


def test_nothing_made_of_a_private_table_is_open_to_others(tmp_path):
    patients().to_csv(table := tmp_path / "table.csv", index=False)
    table.chmod(0o600)
    (project := Project(tmp_path / "project")).root.mkdir(0o755)
    assert cli(tmp_path, "init", "project", "--data", table, "--target", "label")[0] == 0
    project.edit_params(QUICK | {"evaluate.baselines": False})
    shell(project.root, "rarefold", "run")
    assert cli(project.root, "export", "exported")[0] == 0
    assert readable_by_others(project.root) == []


def test_a_private_file_closes_what_is_made_of_it_in_an_open_project(trained):
    root = trained.root
    patients(200, 1).to_csv(private := root.parent / "private.csv", index=False)
    private.chmod(0o600)
    assert cli(root, "predict", "data/raw/table.csv", "-o", "open.csv")[0] == 0
    assert cli(root, "predict", private, "-o", "closed.csv")[0] == 0
    before = set(readable_by_others(root))
    assert (root / "open.csv" in before, root / "closed.csv" in before) == (True, False)
    assert any(path.is_relative_to(root / ".dvc/cache") for path in before)
    assert cli(root, "update", private)[0] == 0
    folders = {path.relative_to(root).parts[:2] for path in readable_by_others(root)}
    assert not {parts[0] for parts in folders} & {"data", "models", "reports", ".rarefold"}
    assert (".dvc", "cache") not in folders


@pytest.mark.parametrize(("source", "made"), [(0o600, 0o600), (0o640, 0o640), (0o444, 0o644)])
def test_a_new_file_is_no_wider_than_its_source_and_an_existing_one_keeps_its_mode(
    tmp_path, source, made
):
    (tmp_path / "source").touch(source)
    for name, mode in (("closed", 0o600), ("open", 0o644)):
        (tmp_path / name).touch(mode)
    with no_wider_than([tmp_path / "source"]):
        for name in ("new", "closed", "open"):
            write_text(tmp_path / name, "rows")
    write_text(tmp_path / "later", "")
    modes = [
        (tmp_path / name).stat().st_mode & 0o777 for name in ("new", "closed", "open", "later")
    ]
    assert modes == [made, 0o600, 0o644, 0o644]


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:MadeUp@db.invalid/scores",
        "postgresql+psycopg://app:Made/Up@db.invalid:5432/scores",
        "postgresql://db.invalid/scores?user=app&password=MadeUp",
    ],
)
def test_a_password_in_params_is_refused_and_not_repeated(trained, url):
    trained.edit_params({"journal.url": url})
    status, said = cli(trained.root, "update", "data/raw/table.csv")
    assert (status, "RAREFOLD_JOURNAL" in said, "Made" in said) == (2, True, False)
    trained.edit_params({"journal.url": "postgresql://app@db.invalid:5432/scores"})
    assert trained.params().journal.url
