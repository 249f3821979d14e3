"""Bringing an older project's `dvc.yaml` and `.gitignore` up to date. Each step can be repeated."""

import re

from rarefold._core.files import write_text
from rarefold.project.layout import Project

VERSIONS, METHODS = ".rarefold/versions.json", ".rarefold/methods"
TEST_FILE = f"{METHODS}/test"
SECTIONS = ("impute", "oversample", "train")
# Of models/, Git keeps the record and DVC's pointers. With a bare * DVC would take the whole folder
# for ignored, and neither push nor pull what is in it.
MODEL_RULES = """\
!/models/
/models/?*
!/models/history.json
!/models/*.dvc
!/models/versions/
/models/versions/?*
!/models/versions/*.dvc
"""
# Each entry that a later release added to dvc.yaml, after the last line that names another.
_ADDED = {
    TEST_FILE: "expectations/raw.json",
    "data/interim/evaluate": "reports/plots",
    "reports/out_of_fold.csv": "reports/plots",
}


def upgrade_stages(project: Project) -> None:
    path = project.root / "dvc.yaml"
    text = before = path.read_text(encoding="utf-8")

    def dependencies(line: re.Match[str]) -> str:
        own = [f"{METHODS}/{line[2]}"] if line[2] in SECTIONS else []
        return "\n".join(line[1] + name for name in (VERSIONS, *own))

    if ".rarefold/code/" in text:  # release 0.1 had a folder there for each stage
        _add_rules(project, f"!/{VERSIONS}\n!/{METHODS}/\n")
        text = re.sub(r"(?m)^( *- )\.rarefold/code/([\w-]+)", dependencies, text)
        text = re.sub(r"(?m)^#.*\.rarefold/code/.*\n", "", text)
    for added, beside in _ADDED.items():
        if added not in text:
            text = re.sub(rf"(?m)^( *- ){re.escape(beside)} *$", rf"\g<0>\n\1{added}", text)
    # Cross-validating the whole procedure follows the seed and `split`.
    text = text.replace("params: [data.path, evaluate]", "params: [data.path, split, evaluate]")
    if text != before:
        write_text(path, text)


def ignores_models(project: Project) -> bool:
    """As projects of format 1 do."""
    rules = _rules(project).splitlines()
    return "/models/" in rules and "!/models/history.json" not in rules


def upgrade_ignored(project: Project) -> None:
    _add_rules(project, MODEL_RULES)


def _rules(project: Project) -> str:
    path = project.root / ".gitignore"
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _add_rules(project: Project, added: str) -> None:
    if not set(added.splitlines()) <= set((rules := _rules(project)).splitlines()):
        write_text(project.root / ".gitignore", f"{rules.rstrip()}\n{added}".lstrip())
