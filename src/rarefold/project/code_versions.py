"""Making DVC rerun a stage when the code that it uses changes.

A dependency on installed code would write an absolute path into `dvc.lock`. The stages depend on
`.rarefold/versions.json` instead. A stage whose method is named by the path of a class also
depends on a folder under `.rarefold/methods/`, with links to the user's own modules or the
version of the installed package.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from modulefinder import ModuleFinder
from pathlib import Path

from rarefold.environment import all_versions, installed_version, is_installed
from rarefold.files import digest, file_digest, write_text
from rarefold.parameters.params import Params
from rarefold.project.layout import Project

VERSIONS, METHODS = ".rarefold/versions.json", ".rarefold/methods"
SECTIONS = ("impute", "oversample", "train")
# Git keeps no empty folder, and DVC stops at a dependency that does not exist.
LISTING = "packages.txt"


def refresh(project: Project, params: Params) -> bool:
    """Bring the dependencies up to date, and tell whether the versions had changed."""
    _leave_format_1(project)
    for section in SECTIONS:
        folder, path = project.root / METHODS / section, params.class_paths().get(section)
        packages, sources = _code_of(path) if path else ("", [])
        _write_if_changed(folder / LISTING, packages)
        links = {f"{number}-{source.name}": source for number, source in enumerate(sources)}
        for old in folder.iterdir():
            if old.name != LISTING and old.resolve() != links.get(old.name):
                old.unlink()
        for name, source in links.items():
            if not (folder / name).exists():
                _link(source, folder / name)
    return _write_if_changed(project.root / VERSIONS, json.dumps(all_versions(), indent=2) + "\n")


def code_identity(params: Params) -> str:
    """Equal while the libraries and the user's own methods are."""
    methods = [_code_of(path) for path in params.class_paths().values()]
    own = [(packages, [file_digest(path) for path in sources]) for packages, sources in methods]
    return digest(all_versions(), own)


def _code_of(class_path: str) -> tuple[str, list[Path]]:
    """The installed package that has a class, or else the files that it is made from."""
    module, package = class_path.rpartition(".")[0], class_path.partition(".")[0]
    spec = PathFinder.find_spec(package)
    if spec is None or package == "rarefold":
        return "", []
    home = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""]))).parent
    if is_installed(home):
        names = sorted(packages_distributions().get(package, []))
        return "".join(f"{name}=={installed_version(name)}\n" for name in names), []
    if spec.origin is None:
        # A folder without __init__.py, which ModuleFinder cannot enter.
        return "", sorted(path.resolve() for path in (home / package).rglob("*.py"))
    # It reads the imports without running them, and follows those that lie in the same folder.
    finder = ModuleFinder([str(home)])
    with suppress(ImportError, SyntaxError, AttributeError):  # its stage says what is wrong
        finder.import_hook(module)
    files = (getattr(imported, "__file__", None) for imported in finder.modules.values())
    return "", sorted(
        {Path(spec.origin).resolve(), *(Path(name).resolve() for name in files if name)}
    )


def _link(source: Path, link: Path) -> None:
    """A relative link, so that plain `dvc repro` sees an edit, in a clone too."""
    try:
        link.symlink_to(os.path.relpath(source, link.parent.resolve()))
    except OSError:  # not every file system has links
        shutil.copyfile(source, link)


def _write_if_changed(path: Path, text: str) -> bool:
    if is_stale := not path.is_file() or path.read_text() != text:
        write_text(path, text)
    return is_stale


def _leave_format_1(project: Project) -> None:
    """Its stages depended on a folder each under `.rarefold/code/`. Each step can be repeated."""
    stages, ignored = project.root / "dvc.yaml", project.root / ".gitignore"
    if ".rarefold/code/" not in (text := stages.read_text(encoding="utf-8")):
        return
    if ignored.exists() and VERSIONS not in (rules := ignored.read_text(encoding="utf-8")):
        write_text(ignored, f"{rules.rstrip()}\n!/{VERSIONS}\n!/{METHODS}/\n")

    def dependencies(line: re.Match[str]) -> str:
        own = [f"{METHODS}/{line[2]}"] if line[2] in SECTIONS else []
        return "\n".join(line[1] + path for path in (VERSIONS, *own))

    text = re.sub(r"(?m)^( *- )\.rarefold/code/([\w-]+)", dependencies, text)
    write_text(stages, re.sub(r"(?m)^#.*\.rarefold/code/.*\n", "", text))
