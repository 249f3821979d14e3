"""Making DVC rerun a stage when the code that it uses changes.

A dependency on installed code would write an absolute path into `dvc.lock`. The stages depend on
`.rarefold/versions.json` instead. A stage whose method is named by the path of a class also
depends on a folder under `.rarefold/methods/`, with links to the user's own modules or the
version of the installed package. That of `train` also has the hash of a text encoder's folder.
The files of `data.test` and `data.events` are linked there too, since `dvc.yaml` cannot depend on a
key that may be null.
"""

import json
import os
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from modulefinder import ModuleFinder
from pathlib import Path

from rarefold._core.environment import all_versions, code_versions, installed_version, is_installed
from rarefold._core.files import digest, file_digest, write_text
from rarefold.features.encoder_files import folder_version
from rarefold.parameters.params import Params
from rarefold.project.layout import Project
from rarefold.project.tracking import close_like
from rarefold.project.upgrade import METHODS, SECTIONS, TEST_FILE, VERSIONS, upgrade_stages

# Written even if empty: Git keeps no empty folder, and DVC stops at a missing dependency.
LISTING = "packages.txt"

# It reads every installed package's list of files, which takes a second.
_providers = cache(packages_distributions)


def refresh(project: Project, params: Params) -> bool:
    """Update the stages' dependencies under `.rarefold/`, and return whether a version changed.

    The versions are those of Rarefold and its libraries.
    """
    upgrade_stages(project)
    names = filter(None, (params.data.path, params.data.test, params.data.events))
    close_like(project, [project.root / name for name in names])
    for section in SECTIONS:
        class_path = params.class_paths().get(section)
        packages, sources = code_of(class_path) if class_path else ("", [])
        if section == "train":
            packages += folder_version(params.train.text_encoder, project.root)
        _sync_links(project.root / METHODS / section, packages, sources)
    test_files = []
    for name in filter(None, (params.data.test, params.data.events)):
        path = project.root / name
        test_files += [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    _sync_links(project.root / TEST_FILE, "", test_files)
    return _write_if_changed(project.root / VERSIONS, json.dumps(all_versions(), indent=2) + "\n")


def _sync_links(folder: Path, packages: str, sources: list[Path]) -> None:
    """Make the folder hold the list of packages, a link to each source file, and nothing else."""
    _write_if_changed(folder / LISTING, packages)
    links = {f"{number}-{source.name}": source for number, source in enumerate(sources)}
    for existing in folder.iterdir():
        is_wanted = existing.name in links and existing.resolve() == links[existing.name].resolve()
        if existing.name != LISTING and not is_wanted:
            existing.unlink()
    for name, source in links.items():
        if not (folder / name).exists():
            _link(source, folder / name)


def code_identity(params: Params) -> str:
    """Return a hash of all the code behind a fit: library versions, and the user's own methods."""
    packages = [code_of(path)[0] for path in params.class_paths().values()]
    packages += filter(None, [folder_version(params.train.text_encoder)])
    return digest(all_versions(), packages, own_code(params))


def own_code(params: Params) -> str:
    """Return a hash of the source files of the user's own classes that the parameters name."""
    file_hashes: list[str] = []
    for class_path in params.class_paths().values():
        _, sources = code_of(class_path)
        file_hashes += map(file_digest, sources)
    return digest(file_hashes)


def methods_versions(class_paths: tuple[str, ...]) -> dict[str, str | None]:
    """Return the library versions and each class's code hash, which Dask workers must match."""
    versions = code_versions()
    for path in class_paths:
        packages, sources = code_of(path)
        versions[path] = digest(packages, sorted(map(file_digest, sources)))
    return versions


def code_of(class_path: str) -> tuple[str, list[Path]]:
    """Return where a class's code comes from, as (pinned packages, source files).

    An installed class gives lines of "name==version" and no files. A class of the user's gives ""
    and its module's file, with the local files that it imports. Rarefold's own give neither.
    """
    module = class_path.rpartition(".")[0]
    package = class_path.partition(".")[0]
    spec = PathFinder.find_spec(package)
    if spec is None or package == "rarefold":
        return "", []
    locations = spec.submodule_search_locations or [spec.origin or ""]
    import_root = Path(next(iter(locations))).parent
    if is_installed(import_root):
        names = sorted(_providers().get(package, []))
        return "".join(f"{name}=={installed_version(name)}\n" for name in names), []
    if spec.origin is None:
        # ModuleFinder cannot enter a folder that has no __init__.py.
        return "", sorted(path.resolve() for path in (import_root / package).rglob("*.py"))
    # This reads the imports without running them, and follows those within the same folder.
    finder = ModuleFinder([str(import_root)])
    with suppress(ImportError, SyntaxError, AttributeError):  # the stage reports the mistake
        finder.import_hook(module)
    files = [getattr(imported, "__file__", None) for imported in finder.modules.values()]
    return "", sorted({Path(name).resolve() for name in (spec.origin, *files) if name})


def _link(source: Path, link: Path) -> None:
    """Make a relative symbolic link, so that a bare `dvc repro` sees an edit, in a clone too."""
    try:
        link.symlink_to(os.path.relpath(source, link.parent.resolve()))
    except OSError:  # not every file system has links, and a copy would put rows into Git
        write_text(link, file_digest(source))


def _write_if_changed(path: Path, text: str) -> bool:
    """Write the text unless the file already has it, and return whether it was written."""
    is_stale = not path.is_file() or path.read_text() != text
    if is_stale:
        write_text(path, text)
    return is_stale
