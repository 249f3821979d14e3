"""Bringing an older project's own files up to date. Each step is idempotent."""

import io
import re
from typing import Any

from ruamel.yaml import YAML, YAMLError

from rarefold._core.environment import PACKAGE
from rarefold._core.files import write_text
from rarefold.project.layout import YAML_WIDTH, Project

VERSIONS = ".rarefold/versions.json"
METHODS = ".rarefold/methods"
TEST_FILE = f"{METHODS}/test"
TEMPLATE = PACKAGE / "project/template"
# Format 1 had a folder here for each stage.
FORMAT_1_CODE = ".rarefold/code/"
# DVC once showed all of the metrics.
METRICS, SUMMARY = "reports/metrics.json", "reports/summary.json"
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


def upgrade_privacy(project: Project) -> None:
    """Keep all but the project's own files out of Git, and Prefect's telemetry off.

    The rules go first in `.gitignore`, so that any of the user's overrule them.
    """
    own_files = (TEMPLATE / "dot-gitignore").read_text(encoding="utf-8").partition("\n\n")[
        0
    ] + "\n\n"
    rules = _read_ignore_rules(project)
    if not rules.startswith(own_files.partition("\n")[0]):
        write_text(project.root / ".gitignore", own_files + rules.replace(own_files, ""))
    if not (settings := project.root / "prefect.toml").exists():
        write_text(settings, (TEMPLATE / "prefect.toml").read_text(encoding="utf-8"))


def upgrade_stages(project: Project) -> None:
    """Add what today's stages read and write to an older `dvc.yaml`, keeping the user's edits."""
    upgrade_privacy(project)
    path = project.root / "dvc.yaml"
    original = path.read_text(encoding="utf-8")
    if FORMAT_1_CODE in original:
        _add_ignore_rules(project, f"!/{VERSIONS}\n!/{METHODS}/\n")
    if "/data/interim/" in _read_ignore_rules(project):  # the rules are still Rarefold's
        _add_ignore_rules(project, "dvc_plots/\n")
        _add_ignore_rules(project, f"!/{SUMMARY}\n")
    if original == (TEMPLATE / "dvc.yaml").read_text(encoding="utf-8"):
        return
    yaml = YAML()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.preserve_quotes, yaml.width = True, YAML_WIDTH
    text = re.sub(rf"(?m)^.*{re.escape(FORMAT_1_CODE)}.*\n", "", original)
    try:
        graph = yaml.load(text)
        stages = dict(graph["stages"])
    except (YAMLError, LookupError, TypeError, ValueError):
        return  # DVC says what is wrong with it
    is_changed = text != original
    for name, wanted in YAML(typ="safe").load(TEMPLATE / "dvc.yaml")["stages"].items():
        for key in ("deps", "params", "outs") if name in stages else ():
            present = stages[name].setdefault(key, [])
            missing = [entry for entry in wanted[key] if _name(entry) not in map(_name, present)]
            # At the start, since the comments and blank lines after a list belong to its last item.
            for entry in reversed(missing):
                present.insert(0, entry)
            if missing and SUMMARY in map(_name, missing) and METRICS in graph.get("metrics", ()):
                graph["metrics"][graph["metrics"].index(METRICS)] = SUMMARY
            is_changed |= bool(missing)
    if is_changed:
        upgraded = io.StringIO()
        yaml.dump(graph, upgraded)
        write_text(path, upgraded.getvalue())


def _name(entry: Any) -> str:
    """Return the path or the key in an entry of a stage's list, which may have options under it."""
    return next(iter(entry)) if isinstance(entry, dict) else entry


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
