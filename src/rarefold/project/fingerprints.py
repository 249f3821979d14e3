"""Making DVC rerun a stage when the code that it uses changes.

A dependency on installed code would write an absolute path into `dvc.lock`. Each stage
depends instead on a folder under `.rarefold/code/`, which holds a fingerprint of its code and
a link to the file with Rarefold's version. The link lets a bare `dvc repro` see an upgrade.
"""

from contextlib import suppress
from importlib.metadata import version

from rarefold import __version__
from rarefold.files import PACKAGE, code_digest, digest, file_digest, write_text
from rarefold.project.layout import Project
from rarefold.recipe.methods import CLASSIFIERS, DOWNSAMPLERS, IMPUTERS, SAMPLERS

_EVERY_METHOD = (IMPUTERS, SAMPLERS, DOWNSAMPLERS, CLASSIFIERS)
# The stages, and the tables of methods that each may load.
STAGES = {
    "validate": (),
    "split": (),
    "impute": (IMPUTERS,),
    "manifold-augment": (),
    "oversample": (SAMPLERS, DOWNSAMPLERS),
    "train": _EVERY_METHOD,
    "evaluate": _EVERY_METHOD,
}


def stage_module(stage: str) -> str:
    return f"rarefold.project.stages.{stage.replace('-', '_')}"


def stage_code(stage: str) -> str:
    paths = {method.path for table in STAGES[stage] for method in table.values()}
    modules = sorted({path.rsplit(".", 1)[0] for path in paths if path.startswith("rarefold.")})
    pages = sorted(PACKAGE.glob("report/templates/*")) if stage == "evaluate" else []
    library = version("scikit-learn") if STAGES[stage] else None
    code = code_digest(stage_module(stage), *modules)
    return digest(__version__, library, code, [file_digest(page) for page in pages])


def refresh(project: Project, stage: str) -> None:
    folder = project.state / "code" / stage
    # Git keeps no empty folder, and DVC stops at a dependency that does not exist.
    for name, text in ((".gitignore", "*\n!.gitignore\n"), ("fingerprint", stage_code(stage))):
        if not (folder / name).is_file() or (folder / name).read_text() != text:
            write_text(folder / name, text)
    link, release = folder / "release", PACKAGE / "__init__.py"
    if link.resolve() != release.resolve():
        link.unlink(missing_ok=True)
        with suppress(OSError):  # not every file system has links
            link.symlink_to(release)
