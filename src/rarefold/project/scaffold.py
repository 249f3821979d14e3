"""Making a new project."""

import filecmp
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from rarefold.datasets.gamma import make_gamma_spectra
from rarefold.errors import RarefoldError, listing
from rarefold.files import PACKAGE, replacing, write_text
from rarefold.parameters.params import Params
from rarefold.project.code_versions import METHODS, VERSIONS, refresh
from rarefold.project.layout import Project, edited_params
from rarefold.project.processes import dvc
from rarefold.project.rows import checked_columns, read_data
from rarefold.reading.write import write_table
from rarefold.schema.infer import infer_schema
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source

TEMPLATE = PACKAGE / "project/template"
DEMO_FILE = "data/raw/simulated_spectra.csv.gz"
DEMO = {
    "data.path": DEMO_FILE,
    "data.positive": ["isotope"],
    "impute.indicators": False,
    "oversample.method": "autoencoder",
    "oversample.ratio": 0.1,
    "train.folds": 3,
    "train.threshold.rule": "false_alarm_rate",
    "train.threshold.max_false_alarm_rate": 0.001,
}
BACKGROUND = {
    "train.threshold.rule": "false_alarm_rate",
    "train.threshold.max_false_alarm_rate": 0.01,
}


def write_spectra(path: Path, **settings: Any) -> int:
    """Write simulated spectra, in the format that the name gives."""
    table = make_gamma_spectra(**settings)
    return write_table([table.astype(dict.fromkeys(table.columns[:-1], "Int64"))], path)


def init_demo(folder: Path) -> Project:
    project = _write(folder, DEMO)
    write_spectra(project.root / DEMO_FILE, random_state=0)
    _start_git(project)
    return project


def init_table(folder: Path, data: Path, changes: dict[str, Any]) -> tuple[Project, Source, Schema]:
    """Nothing is written until the file has been read and its label found."""
    _refuse_taken(folder)
    changes = BACKGROUND | changes if changes.get("data.background") else changes
    params = Params().changed(changes)
    source = read_data(data, params.data)
    schema = infer_schema(source)
    counts = np.bincount(schema.conform(source.table)[schema.target])
    if counts.min() < (least := params.checks.min_rare_rows):
        raise RarefoldError(
            f"Class {schema.classes[counts.argmin()]!r} has too few rows: {counts.min()}, and at "
            "least "
            f"{least} are needed. Add rows, or name the labels that make the rare class with "
            "--positive."
        )
    missing = source.table[checked_columns(schema)].isna().mean()
    if hollow := list(missing.index[missing > params.checks.max_missing_per_column]):
        print(
            f"Listed under data.drop, because they are all or nearly all gaps: {listing(hollow)}."
        )
    # DVC would read these characters in a path as a pattern or a variable.
    stored = "data/raw/" + re.sub(
        r"[${}\[\]*?\\\n]", "_", data.resolve().name if data.is_dir() else data.name
    )
    if (
        data.is_dir()
        and (folder / stored).resolve() != data.resolve()
        and (folder / stored).resolve().is_relative_to(data.resolve())
    ):
        raise RarefoldError(f"{folder} lies within {data}. Name a folder outside the spectra.")
    if (folder / stored).exists() and not _is_same(data, folder / stored):
        raise RarefoldError(
            f"{folder / stored} is another file of the same name. Name a new folder."
        )
    named = {
        "data.path": stored,
        "data.target": schema.target,
        "data.drop": source.roles.drop + hollow,
    }
    project = _write(folder, {**changes, **named})
    if data.is_dir() and not (project.root / stored).exists():
        shutil.copytree(
            data,
            project.root / stored,
            copy_function=shutil.copyfile,
            ignore=shutil.ignore_patterns(".*"),
        )
        for inner in (project.root / stored, *(project.root / stored).rglob("*/")):
            inner.chmod(inner.stat().st_mode | 0o700)  # a read-only folder could not be restored
    elif not (project.root / stored).exists():
        with replacing(project.root / stored) as scratch:
            shutil.copyfile(data, scratch)
    _start_git(project, track=stored)
    return project, source, schema


def _is_same(data: Path, stored: Path) -> bool:
    return data.samefile(stored) or (data.is_file() and filecmp.cmp(data, stored, shallow=False))


def _files() -> dict[Path, Path]:
    """Each template file by its place in a project. Packaging tools skip names with a dot first."""
    paths = [
        path for path in TEMPLATE.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    ]
    return {
        Path(re.sub(r"(^|/)dot-", r"\1.", path.relative_to(TEMPLATE).as_posix())): path
        for path in paths
    }


def _refuse_taken(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise RarefoldError(f"{folder} is a file. Name a folder for the project.")
    taken = [name for name in _files() if (folder / name).exists() and name.name != ".gitignore"]
    taken += [path.relative_to(folder) for path in folder.glob("data/raw/*.dvc")]
    if taken:
        raise RarefoldError(f"{folder} already has {listing(sorted(taken), 3)}. Name a new folder.")


def _write(folder: Path, changes: dict[str, Any]) -> Project:
    _refuse_taken(folder)
    project = Project(folder.resolve())
    for name, source in _files().items():
        target, text = project.root / name, source.read_text(encoding="utf-8")
        if name == Path("params.yaml"):
            text = edited_params(source, changes)
        write_text(
            target, target.read_text(encoding="utf-8") + "\n" + text if target.exists() else text
        )
    refresh(project, Params())
    return project


def _start_git(project: Project, track: str | None = None) -> None:
    """Give a new folder a repository with one commit, which `dvc exp run` needs."""

    def git(*arguments: str) -> bool:
        return not subprocess.run(
            ["git", *arguments], cwd=project.root, capture_output=True
        ).returncode

    # A folder that an enclosing repository ignores is not part of it.
    own = (
        shutil.which("git")
        and (not git("rev-parse", "--git-dir") or git("check-ignore", "dvc.yaml"))
        and git("init")
    )
    if track:
        dvc(project, "add", "--quiet", track)
    if own:
        ours = [str(name) for name in _files()] + [VERSIONS, METHODS]
        git(
            "add", "--", *ours, *([f"{track}.dvc", "data/raw/.gitignore"] if track else [DEMO_FILE])
        )
        if not git("commit", "-m", "Start a Rarefold project"):
            git(
                "-c",
                "user.name=rarefold init",
                "-c",
                "user.email=",
                "commit",
                "-m",
                "Start a Rarefold project",
            )
