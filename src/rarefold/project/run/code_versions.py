"""Making DVC rerun a stage when the code that it uses changes.

A dependency on installed code would write an absolute path into `dvc.lock`. The stages depend on
`.rarefold/versions.json` instead. A stage whose method is named by the path of a class also
depends on a folder under `.rarefold/methods/`, with links to the user's own modules or the
version of the installed package. The file that `data.test` names is linked there too, since
`dvc.yaml` cannot depend on a key that may be null.
"""

import json
import os
import shutil
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from modulefinder import ModuleFinder
from pathlib import Path

from rarefold._core.environment import all_versions, code_versions, installed_version, is_installed
from rarefold._core.files import digest, file_digest, write_text
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.upgrade import METHODS, SECTIONS, TEST_FILE, VERSIONS, upgrade_stages

# Git keeps no empty folder, and DVC stops at a dependency that does not exist.
LISTING = "packages.txt"


def refresh(project: Project, params: Params) -> bool:
    """Bring the dependencies up to date, and tell whether the versions had changed."""
    upgrade_stages(project)
    for section in SECTIONS:
        path = params.class_paths().get(section)
        _link_all(project.root / METHODS / section, *(code_of(path) if path else ("", [])))
    test = [project.root / params.data.test] if params.data.test else []
    files = [file for path in test for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    _link_all(project.root / TEST_FILE, "", files)
    return _write_if_changed(project.root / VERSIONS, json.dumps(all_versions(), indent=2) + "\n")


def _link_all(folder: Path, packages: str, sources: list[Path]) -> None:
    _write_if_changed(folder / LISTING, packages)
    links = {f"{number}-{source.name}": source for number, source in enumerate(sources)}
    for old in folder.iterdir():
        is_wanted = old.name in links and old.resolve() == links[old.name].resolve()
        if old.name != LISTING and not is_wanted:
            old.unlink()
    for name, source in links.items():
        if not (folder / name).exists():
            _link(source, folder / name)


def code_identity(params: Params) -> str:
    """Equal while the libraries and the user's own methods are."""
    packages = [code_of(path)[0] for path in params.class_paths().values()]
    return digest(all_versions(), packages, own_code(params))


def own_code(params: Params) -> str:
    sources = [code_of(path)[1] for path in params.class_paths().values()]
    return digest([file_digest(file) for files in sources for file in files])


def methods_versions(class_paths: tuple[str, ...]) -> dict[str, str | None]:
    """What a cluster's workers must have too."""
    versions = code_versions()
    for path in class_paths:
        packages, sources = code_of(path)
        versions[path] = digest(packages, sorted(map(file_digest, sources)))
    return versions


def code_of(class_path: str) -> tuple[str, list[Path]]:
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
