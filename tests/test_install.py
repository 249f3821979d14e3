"""The package as users get it, in an environment outside the checkout."""

import os
import shutil
import sys
import sysconfig
import venv

import pytest

from dvc_repo import dvc_repo, dvc_status
from helpers import AS_A_USER, ROOT, shell
from manual import from_manual
from rarefold import __version__
from rarefold._core.files import read_json
from rarefold.project.layout import STAGES, Project

OFFLINE = ("--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")


def installed(folder, requirement):
    """A new environment with Rarefold alone. It borrows the dependencies, to need no network."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shell(
        folder,
        folder / "bin/python",
        "-m",
        "pip",
        "install",
        *OFFLINE,
        requirement,
        variables=AS_A_USER,
    )
    return folder / "bin", packages / "rarefold"


def test_a_wheel_runs_the_demo_and_an_upgrade_reruns_the_stages(tmp_path):
    shell(ROOT, sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path)
    programs, package = installed(tmp_path / "env", next(tmp_path.glob("*.whl")))
    inactive = {"variables": {**AS_A_USER, "PATH": os.defpath}}
    shell(tmp_path, programs / "rarefold", "init", "demo", "--demo", **inactive)
    demo = Project(tmp_path / "demo")
    demo.edit_params({"evaluate.baselines": False, "train.folds": 2, "split.evaluation": "holdout"})
    demo.edit_params({"split.refit": False})
    demo.edit_params({"train.options.blend": {"n_estimators": 20, "boosting_rounds": 20}})
    demo.edit_params({"oversample.options.autoencoder": {"steps": 20, "n_candidates": 2}})
    for name in ("Makefile", ".gitignore"):  # with the empty lock, these make it like a clone
        shutil.copy(ROOT / name, demo.root)
    (demo.root / "dvc.lock").write_text("schema: '2.0'\nstages: {}\n")
    shell(demo.root, "git", "add", "--all")
    shell(demo.root, "git", "-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Clone")
    make = (*from_manual("make run"), "--old-file=.venv/.installed", f"BIN={programs}")
    assert "version 1" in shell(demo.root, *make, **inactive)
    assert shell(demo.root, "git", "status", "--porcelain") == ""
    assert "Its network was trained on the " in (demo.reports / "report.html").read_text()
    assert read_json(demo.state / "versions.json")["rarefold"] == __version__

    code = "from rarefold.cli.main import main; main(['predict', sys.argv[1], '-o', 'out.csv'])"
    said = shell(
        demo.root,
        programs / "python",
        "-c",
        f"import sys; {code}; print(*sys.modules)",
        demo.params().data.path,
        **inactive,
    )
    assert "4,000 predictions" in said
    assert not {"torch", "lightning", "great_expectations", "prefect", "dvc"} & set(said.split())

    release = package / "__init__.py"
    release.write_text(release.read_text().replace('__version__ = "', '__version__ = "9'))
    shell(demo.root, programs / "rarefold", "run", "--dry", **inactive)
    status = dvc_status(demo.root)
    assert [stage for stage in status if "versions.json" in str(status[stage])] == list(STAGES)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a Git checkout")
def test_a_git_url_installs_a_working_command(tmp_path):
    programs, _ = installed(tmp_path / "env", f"git+{ROOT.as_uri()}")
    shell(tmp_path, programs / "rarefold", "init", "demo", "--demo", variables=AS_A_USER)
    assert "analytics = false" in (tmp_path / "demo/.dvc/config").read_text()
    with dvc_repo(tmp_path / "demo") as repo:
        assert [stage.name for stage in repo.index.stages if stage.cmd] == list(STAGES)


def test_the_import_and_the_help_load_nothing_heavy():
    code = (
        "import sys, rarefold.cli.main, rarefold.cli.arguments as cli;"
        "cli.build_parser().print_help(); print(*sys.modules)"
    )
    assert not {"numpy", "pandas", "pydantic", "sklearn"} & set(
        shell(ROOT, sys.executable, "-c", code).split()
    )
