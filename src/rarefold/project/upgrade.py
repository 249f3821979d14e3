"""Bringing an older project's `dvc.yaml` and `.gitignore` up to date. Each step is idempotent."""

import re

from rarefold._core.files import write_text
from rarefold.project.layout import Project

VERSIONS = ".rarefold/versions.json"
METHODS = ".rarefold/methods"
TEST_FILE = f"{METHODS}/test"
# The sections of params.yaml that can name a class of the user's.
SECTIONS = ("impute", "oversample", "train")
# Under models/, Git keeps only the history and the .dvc files. With a bare * in place of ?*, DVC
# would treat the whole folder as ignored, and would neither push nor pull its contents.
MODEL_RULES = """\
!/models/
/models/?*
!/models/history.json
!/models/*.dvc
!/models/versions/
/models/versions/?*
!/models/versions/*.dvc
"""
# The entries that an older dvc.yaml lacks, each with the entry that it is inserted after.
_ADDED_ENTRIES = {
    TEST_FILE: "expectations/raw.json",
    "data/interim/evaluate": "reports/plots",
    "reports/out_of_fold.csv": "reports/plots",
}


def upgrade_stages(project: Project) -> None:
    """Add the dependencies and outputs that an older `dvc.yaml` lacks, keeping the user's edits."""
    path = project.root / "dvc.yaml"
    original = path.read_text(encoding="utf-8")
    text = original

    def code_dependencies(line: re.Match[str]) -> str:
        prefix, stage = line.groups()
        user_code = [f"{METHODS}/{stage}"] if stage in SECTIONS else []
        return "\n".join(prefix + name for name in (VERSIONS, *user_code))

    if ".rarefold/code/" in text:  # release 0.1 had a folder there for each stage
        _add_ignore_rules(project, f"!/{VERSIONS}\n!/{METHODS}/\n")
        text = re.sub(r"(?m)^( *- )\.rarefold/code/([\w-]+)", code_dependencies, text)
        text = re.sub(r"(?m)^#.*\.rarefold/code/.*\n", "", text)
    if "/data/interim/" in _read_ignore_rules(project):  # the rules are still Rarefold's
        _add_ignore_rules(project, "dvc_plots/\n")
    for entry, preceding in _ADDED_ENTRIES.items():
        if entry not in text:
            text = re.sub(rf"(?m)^( *- ){re.escape(preceding)} *$", rf"\g<0>\n\1{entry}", text)
    # The evaluate stage's cross-validation depends on the `split` parameters.
    text = text.replace("params: [data.path, evaluate]", "params: [data.path, split, evaluate]")
    if text != original:
        write_text(path, text)


def ignores_models(project: Project) -> bool:
    """Return whether `.gitignore` excludes all of `models/`, as in a project of format 1."""
    rules = _read_ignore_rules(project).splitlines()
    return "/models/" in rules and "!/models/history.json" not in rules


def upgrade_ignored(project: Project) -> None:
    """Add the `.gitignore` rules that let Git keep the history and the models' `.dvc` files."""
    _add_ignore_rules(project, MODEL_RULES)


def _read_ignore_rules(project: Project) -> str:
    path = project.root / ".gitignore"
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _add_ignore_rules(project: Project, new_rules: str) -> None:
    """Append lines to `.gitignore`, unless it already has them all."""
    rules = _read_ignore_rules(project)
    if not set(new_rules.splitlines()) <= set(rules.splitlines()):
        write_text(project.root / ".gitignore", f"{rules.rstrip()}\n{new_rules}".lstrip())
