"""A folder that serves one model elsewhere, without the libraries that only training needs."""

import ast
import base64
import hashlib
import io
import json
import shlex
import sys
import zipfile
from collections.abc import Iterable, Sequence
from importlib.metadata import distribution, packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rarefold import __version__
from rarefold._core.environment import is_installed
from rarefold._core.errors import RarefoldError
from rarefold._core.files import PACKAGE, replacing, write_text
from rarefold.model.live import MODEL, live_file
from rarefold.model.model_file import load_model
from rarefold.model.storage import foreign_types
from rarefold.project.run.code_versions import code_of

FOR_TRAINING = {
    "dvc", "great-expectations", "httpx", "jinja2", "lightning", "matplotlib", "networkx",
    "prefect", "torch",
}  # fmt: skip
# A version that no index can have, so that pip takes the wheel in the folder.
VERSION = f"{__version__}+serving"
TEMPLATES = PACKAGE / "serving/service/templates"


def export(model_path: Path, trusted: Sequence[str], folder: Path) -> None:
    model = load_model(model_path := live_file(model_path), trusted)
    model.require_usable()
    if folder.exists() and not (folder.is_dir() and _is_free(folder)):
        raise RarefoldError(f"{folder} holds other files. Name a new folder, or an earlier export.")
    types = foreign_types(content := model_path.read_bytes())
    packages, files = _code_for(types)
    command = ["rarefold", "serve", "--model", MODEL, *(f"--trust={name}" for name in types)]
    values = {
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "model": "a model" if model.version_ is None else f"version {model.version_} of a model",
        "serve": shlex.join(command),
        "predict": shlex.join(["rarefold", "predict", "rows.csv", *command[2:]]),
        "command": json.dumps([*command, "--host", "0.0.0.0"]),
    }
    for old in folder.glob("rarefold-*.whl"):
        old.unlink()
    for name, stored in ((f"rarefold-{VERSION}-py3-none-any.whl", _wheel(files)), (MODEL, content)):
        with replacing(folder / name) as scratch:
            scratch.write_bytes(stored)
    needed = [*_requirements("rarefold").keys() - FOR_TRAINING, *packages]
    lines = ["--find-links .", f"rarefold=={VERSION}", *pins(needed), ""]
    write_text(folder / "requirements.txt", "\n".join(lines))
    for name in ("Dockerfile", "README.md"):
        write_text(folder / name, (TEMPLATES / name).read_text(encoding="utf-8").format(**values))


def _is_free(folder: Path) -> bool:
    return not any(folder.iterdir()) or any(folder.glob("rarefold-*+serving-*.whl"))


def _requirements(name: str, extras: Iterable[str] = ()) -> dict[str, set[str]]:
    """What an installed distribution needs on this platform, each with its extras."""
    wanted = [Requirement(line) for line in distribution(name).requires or []]
    return {
        canonicalize_name(need.name): need.extras
        for need in wanted
        if not need.marker or any(need.marker.evaluate({"extra": extra}) for extra in ("", *extras))
    }


def pins(names: Iterable[str]) -> list[str]:
    """The installed version of each, and of all that they need."""
    waiting, found = {str(canonicalize_name(name)): set[str]() for name in names}, dict[str, str]()
    while waiting:
        name, extras = waiting.popitem()
        found[name] = distribution(name).version.partition("+")[0]
        waiting |= {
            key: more for key, more in _requirements(name, extras).items() if key not in found
        }
    return [f"{name}=={version}" for name, version in sorted(found.items())]


def _code_for(types: list[str]) -> tuple[list[str], dict[str, Path]]:
    """The distributions that the user's own types need, and their files with Rarefold's."""
    files = {
        f"rarefold/{path.relative_to(PACKAGE).as_posix()}": path
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    modules = set()
    for name in types:
        top = sys.modules[name.partition(".")[0]]
        home = (
            Path(next(iter(getattr(top, "__path__", [])), None) or top.__file__ or "")
            .resolve()
            .parent
        )
        sources = [] if is_installed(home) else code_of(name)[1]
        files |= {source.relative_to(home).as_posix(): source for source in sources}
        modules |= {top.__name__, *(module for source in sources for module in _imported(source))}
    owners = packages_distributions() if modules else {}
    return [name for module in modules - {"rarefold"} for name in owners.get(module, [])], files


def _imported(source: Path) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return [name.partition(".")[0] for name in names]


def _wheel(files: dict[str, Path]) -> bytes:
    """With no requirements of its own, since `requirements.txt` has them."""
    about, buffer = f"rarefold-{VERSION}.dist-info", io.BytesIO()
    metadata = f"Metadata-Version: 2.1\nName: rarefold\nVersion: {VERSION}\n"
    contents = {name: path.read_bytes() for name, path in files.items()} | {
        f"{about}/METADATA": metadata.encode(),
        f"{about}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": b"[console_scripts]\nrarefold = rarefold.cli.main:main\n",
    }
    record = [f"{about}/RECORD,,"]
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record.append(f"{name},sha256={digest},{len(content)}")
            archive.writestr(name, content)
        archive.writestr(f"{about}/RECORD", "\n".join(record) + "\n")
    return buffer.getvalue()
