"""Making a new project."""

import filecmp
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.files import PACKAGE, replacing, write_text
from rarefold.parameters.params import Params
from rarefold.project.data.rows import checked_columns, read_batch, read_data
from rarefold.project.layout import Project, edited_params
from rarefold.project.run.code_versions import METHODS, VERSIONS, refresh
from rarefold.project.tracking import track
from rarefold.reading.write import write_table
from rarefold.schema.infer import infer_schema
from rarefold.schema.repeats import find_units, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.spectra.gamma import make_gamma_spectra

TEMPLATE = PACKAGE / "project/template"
DEMO_FILE = "data/raw/simulated_spectra.csv.gz"
DEMO = {
    "data.path": DEMO_FILE,
    "data.positive": ["isotope"],
    "impute.indicators": False,
    "oversample.method": "autoencoder",
    "oversample.ratio": 0.1,
    "split.evaluation": "cross_validation",
    "split.folds": 4,
    "split.rounds": 1,
    "train.folds": 3,
    "train.threshold.rule": "false_alarm_rate",
    "train.threshold.max_false_alarm_rate": 0.001,
}
# With fewer rare rows, a test quarter would have under 25. On more rows, 30 fits take too long.
FEW_RARE_ROWS, MOST_ROWS_IN_FOLDS = 100, 50_000
# Past this many cells there are 10 fits instead, each on as many rows as a holdout leaves.
MOST_CELLS_IN_TWO_ROUNDS, FEWER_FITS = 500_000, {"split.folds": 4, "split.rounds": 1}
BACKGROUND = {
    "train.threshold.rule": "false_alarm_rate",
    "train.threshold.max_false_alarm_rate": 0.01,
}


def write_spectra(path: Path, **settings: Any) -> int:
    """Write simulated spectra, in the format that the name gives."""
    table = make_gamma_spectra(**settings)
    return write_table([table.astype(dict.fromkeys(table.columns[:-1], "Int64"))], path)


def init_demo(folder: Path) -> Project:
    _refuse_taken(folder)
    with _undone_on_failure(folder):
        project = _write(folder, DEMO)
        write_spectra(project.root / DEMO_FILE, random_state=0)
        _start_git(project, [])
    return project


def init_table(
    folder: Path, data: Path, changes: dict[str, Any], test: Path | None = None
) -> tuple[Project, Source, Schema]:
    """Nothing is written until the file has been read and its label found."""
    _refuse_taken(folder)
    changes = BACKGROUND | changes if changes.get("data.background") else changes
    params = Params().changed(changes)
    source = read_data(data, params.data)
    schema = infer_schema(source)
    counts = np.bincount((rows := schema.conform(source.table))[schema.target])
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
    stored = {"data.path": (data, _place(folder, data, "raw"))}
    if test:
        schema.conform(read_batch(test, schema, schema.parser())[0])
        stored["data.test"] = test, _place(folder, test, "test")
    elif "split.evaluation" not in changes and _has_few_rare_rows(rows, schema):
        changes = changes | {"split.evaluation": "cross_validation"}
        changes = (FEWER_FITS if rows.size > MOST_CELLS_IN_TWO_ROUNDS else {}) | changes
        print(
            f"With {counts.min()} rows of {schema.classes[counts.argmin()]!r}, none is set aside: "
            "the whole procedure is cross-validated (split.evaluation)."
        )
    named = {"data.target": schema.target, "data.drop": source.roles.drop + hollow}
    with _undone_on_failure(folder):
        project = _write(folder, changes | named | {key: to for key, (_, to) in stored.items()})
        for given, place in stored.values():
            _copy(given, project.root / place)
        refresh(project, Params().changed({"data.test": stored["data.test"][1]} if test else {}))
        _start_git(project, [place for _, place in stored.values()])
    return project, source, schema


def _has_few_rare_rows(rows: pd.DataFrame, schema: Schema) -> bool:
    """So few that a quarter is too few to judge by, and yet enough to fill the folds."""
    if schema.time or not schema.target_type.has_rare_rows or len(rows) > MOST_ROWS_IN_FOLDS:
        return False
    groups = rows[schema.group] if schema.group else None
    codes = rows[schema.target].to_numpy()
    units = find_units(number_copies(rows[schema.compared()], codes), groups)
    cases = min(len(np.unique(units[codes == code])) for code in np.unique(codes))
    return cases >= 2 * Params().split.folds and np.bincount(codes).min() < FEW_RARE_ROWS


def _place(folder: Path, data: Path, kind: str) -> str:
    # DVC would read these characters in a path as a pattern or a variable.
    name = re.sub(r"[${}\[\]*?\\\n]", "_", data.resolve().name if data.is_dir() else data.name)
    target = folder / (place := f"data/{kind}/{name}")
    if data.is_dir() and data.resolve() in target.resolve().parents:
        raise RarefoldError(f"{folder} lies within {data}. Name a folder outside it.")
    if target.exists() and not _is_same(data, target):
        raise RarefoldError(f"{target} is another file of the same name. Name a new folder.")
    return place


def _copy(data: Path, target: Path) -> None:
    if target.exists():
        return
    if data.is_dir():
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(data, target, copy_function=shutil.copyfile, ignore=hidden)
        for inner in (target, *target.rglob("*/")):
            inner.chmod(inner.stat().st_mode | 0o700)  # a read-only folder could not be restored
    else:
        with replacing(target) as scratch:
            shutil.copyfile(data, scratch)


@contextmanager
def _undone_on_failure(folder: Path) -> Iterator[None]:
    """Remove what the block added to the folder, so that `init` can be given it again."""
    tops = [folder / name for name in {".git", ".rarefold", *(name.parts[0] for name in _files())}]

    def present() -> set[Path]:
        inner = (path for top in tops if top.name != ".git" for path in top.rglob("*"))
        return {path for path in (folder, *tops, *inner) if path.exists()}

    before = present()
    rules = {path: path.read_bytes() for path in before if path.name == ".gitignore"}
    try:
        yield
    except BaseException:
        for path in sorted(present() - before, reverse=True):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path, content in rules.items():
            path.write_bytes(content)
        raise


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


def _start_git(project: Project, tracked: list[str]) -> None:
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
    for name in tracked:
        track(project, project.root / name)
    if own:
        ours = [str(name) for name in _files()] + [VERSIONS, METHODS]
        pointers = [
            part
            for name in tracked
            for part in (f"{name}.dvc", str(Path(name).with_name(".gitignore")))
        ]
        git("add", "--", *ours, *(pointers or [DEMO_FILE]))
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
