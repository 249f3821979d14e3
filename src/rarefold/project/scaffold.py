"""Creating a new project from the template, for `rarefold init`."""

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
from rarefold._core.files import replacing, write_text
from rarefold.features.encoder_files import for_new_project
from rarefold.parameters.params import Params
from rarefold.project.data.examined import Examined, examine
from rarefold.project.data.rows import read_batch
from rarefold.project.layout import Project, edited_params
from rarefold.project.run.code_versions import METHODS, VERSIONS, refresh
from rarefold.project.tracking import track
from rarefold.project.upgrade import TEMPLATE
from rarefold.quality.gaps import expect_gaps
from rarefold.reading.write import write_table
from rarefold.schema.column import FREE_TEXT
from rarefold.schema.infer import EMPTY
from rarefold.schema.sampled import representative_rows
from rarefold.schema.timeline import TICKS_PER_UNIT
from rarefold.spectra.simulated import make_gamma_spectra

DEMO_FILE = "data/raw/simulated_spectra.csv.gz"
# The sources are weak enough that the methods differ.
DEMO_SPECTRA: dict[str, Any] = {"snr": (4.5, 9.0), "random_state": 0}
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
# Without rare rows, only a false alarm rate can set the threshold, and later rows must test it.
BACKGROUND = {
    "split.evaluation": "holdout",
    "train.threshold.rule": "false_alarm_rate",
    "train.threshold.max_false_alarm_rate": 0.01,
}


def write_spectra(path: Path, **settings: Any) -> int:
    """Write simulated gamma-ray spectra, and return their number. The suffix sets the format."""
    table = make_gamma_spectra(**settings)
    return write_table([table.astype(dict.fromkeys(table.columns[:-1], "Int64"))], path)


def init_demo(folder: Path) -> Project:
    """Create the demonstration project, on simulated gamma-ray spectra."""
    _require_free_folder(folder)
    with _undone_on_failure(folder):
        project = _write_template(folder, DEMO)
        write_spectra(project.root / DEMO_FILE, **DEMO_SPECTRA)
        _start_git_and_dvc(project, [])
    return project


def init_table(
    folder: Path, data: Path, changes: dict[str, Any], test: Path | None = None
) -> tuple[Project, Examined]:
    """Create a project for the file `data`, and return it with the table as examined.

    `changes` sets parameters by dotted key, and `test` is an optional file of test rows. Nothing
    is written until the files have been read and no question about them is open.
    """
    _require_free_folder(folder)
    if changes.get("data.background"):
        changes = BACKGROUND | changes
    params = Params().changed(changes)
    table = examine(data, params)
    source, task = table.source, table.task
    schema = task.schema
    rows = task.for_split(params.split.method).with_outcomes(table.rows, table.log)
    counts = np.bincount(rows[schema.target])
    rarest = schema.classes[counts.argmin()]
    if counts.min() < params.checks.min_rare_rows:
        raise RarefoldError(
            f"Class {rarest!r} has too few rows: {counts.min()}, and at least "
            f"{params.checks.min_rare_rows} are needed. Add rows, or name the labels that make the "
            "rare class with --positive."
        )
    if empty := [name for name, reason in schema.left_out.items() if reason == EMPTY]:
        print(f"Listed under data.drop, because they have no values: {listing(empty)}.")
    originals = {"data.path": data}
    destinations = {"data.path": _destination(folder, data, "raw")}
    if params.data.events:
        originals["data.events"] = Path(params.data.events)
        destinations["data.events"] = _destination(folder, originals["data.events"], "events")
    if test:
        task.conform(read_batch(test, task, schema.parser())[0])  # raises if it does not fit
        originals["data.test"] = test
        destinations["data.test"] = _destination(folder, test, "test")
    elif "split.evaluation" not in changes and schema.site and not schema.time:
        changes = changes | {"split.evaluation": "cross_validation"}
        print(f"Each {schema.site!r} will be left out in turn, and tested on.")
    for period in ("year", "month", "week"):  # a limit on alarms is then per the register's period
        if schema.timeline and schema.timeline.every == TICKS_PER_UNIT[period]:
            changes = {"train.threshold.period": period} | changes
    inferred = {"data.target": schema.target, "data.drop": source.roles.drop + empty}
    if schema.of_kind(FREE_TEXT) and params.train.classifier == "blend":
        encoder, line = for_new_project()
        changes = {"train.text_encoder": encoder} | changes
        print(line)
    limits = _limits_for(representative_rows(rows).reindex(columns=list(schema.columns)), params)
    with _undone_on_failure(folder):
        project = _write_template(folder, limits | changes | inferred | destinations)
        expect_gaps(
            project.suite("raw"), source.table, schema, params.update.max_jump, source.weights
        )
        for key, original in originals.items():
            _copy_data(original, project.root / destinations[key])
        refresh(project, Params().changed(destinations))
        _start_git_and_dvc(project, list(destinations.values()))
    return project, table


def _limits_for(rows: pd.DataFrame, params: Params) -> dict[str, float]:
    """Return the limits of the data checks that these rows' sparsest columns need, if any.

    A column that is seldom filled in may be the best sign of a rare class, so it is kept.
    """
    checks = params.checks
    is_missing = rows.isna()
    sparsest = float(np.max(is_missing.mean().to_numpy(), initial=0))
    if sparsest <= checks.max_missing_per_column:
        return {}
    limits = {"validate.max_missing_per_column": round((1 + sparsest) / 2, 7)}
    if (is_missing.mean(axis=1) > checks.max_missing_per_row).mean() > checks.max_sparse_rows:
        limits["validate.max_missing_per_row"] = 1.0
    return limits


def _destination(folder: Path, data: Path, subfolder: str) -> str:
    """Return the path within the project that `data` is copied to, or raise if it cannot be."""
    # DVC would read these characters in a path as a pattern or a variable.
    name = re.sub(r"[${}\[\]*?\\\n]", "_", data.resolve().name if data.is_dir() else data.name)
    destination = f"data/{subfolder}/{name}"
    target = folder / destination
    if data.is_dir() and data.resolve() in target.resolve().parents:
        raise RarefoldError(f"{folder} lies within {data}. Name a folder outside it.")
    if target.exists() and not _has_same_content(data, target):
        raise RarefoldError(f"{target} is another file of the same name. Name a new folder.")
    return destination


def _copy_data(data: Path, target: Path) -> None:
    """Copy a file, or a folder without its hidden files, unless `target` exists."""
    if target.exists():
        return
    if data.is_dir():
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(data, target, copy_function=shutil.copyfile, ignore=hidden)
        for folder in (target, *target.rglob("*/")):
            folder.chmod(folder.stat().st_mode | 0o700)  # DVC cannot restore a read-only folder
    else:
        with replacing(target) as scratch:
            shutil.copyfile(data, scratch)


@contextmanager
def _undone_on_failure(folder: Path) -> Iterator[None]:
    """Remove what the block added to the folder if it fails, so that `init` can be run again."""
    top_names = {".git", ".rarefold", *(name.parts[0] for name in _template_files())}
    top_paths = [folder / name for name in top_names]

    def existing_paths() -> set[Path]:
        paths = [folder, *top_paths]
        for top in top_paths:
            if top.name != ".git":
                paths += top.rglob("*")
        return {path for path in paths if path.exists()}

    before = existing_paths()
    ignore_files = {path: path.read_bytes() for path in before if path.name == ".gitignore"}
    try:
        yield
    except BaseException:
        for path in sorted(existing_paths() - before, reverse=True):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()
        for path, content in ignore_files.items():
            path.write_bytes(content)
        raise


def _has_same_content(data: Path, stored: Path) -> bool:
    return data.samefile(stored) or (data.is_file() and filecmp.cmp(data, stored, shallow=False))


def _template_files() -> dict[Path, Path]:
    """Return the template's files, keyed by their paths within a project.

    Packaging tools skip hidden files, so the template spells a leading dot as "dot-".
    """
    files = {}
    for path in TEMPLATE.rglob("*"):
        if path.is_file() and "__pycache__" not in path.parts:
            name = re.sub(r"(^|/)dot-", r"\1.", path.relative_to(TEMPLATE).as_posix())
            files[Path(name)] = path
    return files


def _require_free_folder(folder: Path) -> None:
    """Raise if a new project in this folder would overwrite anything."""
    if folder.exists() and not folder.is_dir():
        raise RarefoldError(f"{folder} is a file. Name a folder for the project.")
    taken = [
        name for name in _template_files() if (folder / name).exists() and name.name != ".gitignore"
    ]
    taken += [path.relative_to(folder) for path in folder.glob("data/raw/*.dvc")]
    if taken:
        raise RarefoldError(f"{folder} already has {listing(sorted(taken), 3)}. Name a new folder.")


def _write_template(folder: Path, changes: dict[str, Any]) -> Project:
    """Copy the template into the folder, with `changes` made to its `params.yaml`."""
    project = Project(folder.resolve())
    for name, source in _template_files().items():
        target = project.root / name
        if name == Path("params.yaml"):
            text = _chosen_keys_first(edited_params(source, changes), changes)
        else:
            text = source.read_text(encoding="utf-8")
        if target.exists():  # a .gitignore, whose rules are kept
            text = target.read_text(encoding="utf-8") + "\n" + text
        write_text(target, text)
    refresh(project, Params())
    return project


def _chosen_keys_first(text: str, changes: dict[str, Any]) -> str:
    """Return a new `params.yaml` whose `data` section begins with the keys that `init` has set.

    The others stay, since `dvc exp run -S` can change only a key that is in the file.
    """
    section = re.search(r"(?m)^data:.*\n((?:  .*\n)+)", text)
    assert section is not None
    entries = re.findall(r"(?m)^  \w.*\n(?:  [^\w].*\n)*", section[1])
    chosen = [entry for entry in entries if changes.get(f"data.{entry.split(':')[0].strip()}")]
    others = [entry for entry in entries if entry not in chosen]
    divider = "  # The keys below are at their defaults. Most tables need none of them.\n"
    return text.replace(section[1], "".join([*chosen, divider, *others]))


def _start_git_and_dvc(project: Project, data_paths: list[str]) -> None:
    """Add the data to DVC, and give a folder outside Git a repository with one commit.

    `dvc exp run` needs that commit.
    """

    def git(*arguments: str) -> bool:
        result = subprocess.run(["git", *arguments], cwd=project.root, capture_output=True)
        return result.returncode == 0

    # A folder that an enclosing repository ignores is not part of that repository.
    is_new_repository = (
        shutil.which("git")
        and (not git("rev-parse", "--git-dir") or git("check-ignore", "dvc.yaml"))
        and git("init")
    )
    for name in data_paths:
        track(project, project.root / name)
    if not is_new_repository:
        return
    project_files = [str(name) for name in _template_files()] + [VERSIONS, METHODS]
    git("add", "--", *project_files, "data")
    commit = ("commit", "-m", "Start a Rarefold project")
    if not git(*commit):  # Git may not know the user's name
        git("-c", "user.name=rarefold init", "-c", "user.email=", *commit)
