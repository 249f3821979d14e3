"""Exporting a folder that serves one model elsewhere, without the libraries for training."""

import ast
import base64
import hashlib
import io
import json
import shlex
import shutil
import sys
import zipfile
from collections.abc import Iterable
from importlib.metadata import distribution, distributions, packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rarefold import __version__
from rarefold._core.environment import is_installed
from rarefold._core.errors import RarefoldError, warn
from rarefold._core.files import PACKAGE, replacing, write_text
from rarefold.features.embeddings import TextEncoder
from rarefold.features.encoder_files import BESIDE, files_of
from rarefold.model.live import MODEL
from rarefold.model.model_file import stored_rows_notice
from rarefold.model.storage import foreign_types
from rarefold.project.run.code_versions import code_of
from rarefold.serving.journal.access import EXPORTED, JOURNAL
from rarefold.serving.journal.store import Journal
from rarefold.serving.opening import StoredScorer

# Rarefold's requirements that serving does not need.
FOR_TRAINING = {
    "dvc", "great-expectations", "httpx", "jinja2", "lightning", "matplotlib", "networkx",
    "prefect", "torch",
}  # fmt: skip
# No package index can have a local version like this, so pip takes the wheel in the folder.
VERSION = f"{__version__}+serving"
# The temporary files that a killed export leaves.
PARTIAL = ".partial-*"
TEMPLATES = PACKAGE / "serving/service/templates"
# The Dockerfile's lines for a model with a history.
JOURNAL_ON_VOLUME = f"""RUN mkdir /journal && chown nobody /journal
VOLUME /journal
ENV {JOURNAL}=/journal/{EXPORTED}
"""
# The README's paragraph for a model with a pretrained encoder.
WITH_ENCODER = f"""

`{BESIDE}/` has the encoder that reads free text, so nothing is downloaded. Keep it beside the
model's file. It alone needs torch, whose default build for Linux takes several GB. Without a GPU,
add `--extra-index-url https://download.pytorch.org/whl/cpu` to `pip install`."""


def export(scorer: StoredScorer, folder: Path) -> None:
    """Write a folder with the model, a Rarefold wheel, pinned requirements and a Dockerfile.

    The wheel also holds any modules of the user's that the model needs. A model of entities gets an
    empty journal, unless an earlier export has left one. Any text encoder's files are copied.
    """
    model = scorer.model
    encoder = model.steps.text_encoder
    if folder.exists() and not (folder.is_dir() and _is_empty_or_export(folder)):
        raise RarefoldError(f"{folder} holds other files. Name a new folder, or an earlier export.")
    model_bytes = scorer.path.read_bytes()
    types = foreign_types(model_bytes)
    packages, files = _packages_and_files(types)
    command = ["rarefold", "serve", "--model", MODEL, *(f"--trust={name}" for name in types)]
    template_values = {
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "model": "a model" if model.version is None else f"version {model.version} of a model",
        "serve": shlex.join(command),
        "predict": shlex.join(["rarefold", "predict", "rows.csv", *command[2:]]),
        "command": json.dumps([*command, "--host", "0.0.0.0"]),
        "notice": stored_rows_notice(model),
        "journal": JOURNAL_ON_VOLUME if model.history else "",
        "copy_encoder": f"COPY --chown=nobody {BESIDE} {BESIDE}\n" if encoder else "",
        "encoder": WITH_ENCODER if encoder else "",
    }
    # The wheel marks the folder as an export, so there is always one once anything else is there.
    wheel = folder / f"rarefold-{VERSION}-py3-none-any.whl"
    for path, content in ((wheel, _build_wheel(files)), (folder / MODEL, model_bytes)):
        with replacing(path) as scratch:
            scratch.write_bytes(content)
    for leftover in {*folder.glob("rarefold-*.whl"), *folder.glob(PARTIAL)} - {wheel}:
        leftover.unlink()
    if encoder:
        _copy_encoder(encoder, folder / BESIDE)
    if model.history:  # each request would otherwise forget the ones before it
        Journal(folder / EXPORTED).close()
    needed = [*_requirements("rarefold").keys() - FOR_TRAINING, *packages]
    if model.schema.is_spectrum:
        needed += _installed_spectra_readers()
    if encoder:
        needed.append("sentence-transformers")
    lines = ["--find-links .", f"rarefold=={VERSION}", *pins(needed), ""]
    write_text(folder / "requirements.txt", "\n".join(lines))
    for name in ("Dockerfile", "README.md"):
        template = (TEMPLATES / name).read_text(encoding="utf-8")
        write_text(folder / name, template.format(**template_values))
    if template_values["notice"]:
        warn(template_values["notice"])


def _copy_encoder(encoder: TextEncoder, target: Path) -> None:
    """Make the folder hold the encoder's files, and none of an earlier export's encoder."""
    source = encoder.folder or encoder.find()
    names = files_of(source)
    for name in names:
        with replacing(target / name) as scratch:
            shutil.copyfile(source / name, scratch)
    for name in set(files_of(target)) - set(names):
        (target / name).unlink()


def _is_empty_or_export(folder: Path) -> bool:
    is_empty = all(path.match(PARTIAL) for path in folder.iterdir())
    return is_empty or any(folder.glob("rarefold-*+serving-*.whl"))


def _installed_spectra_readers() -> list[str]:
    """Return the installed packages of the `spectra` extra, which read instruments' files."""
    extra = _requirements("rarefold", ["spectra"]).keys() - _requirements("rarefold").keys()
    return [name for name in extra if any(distributions(name=name))]


def _requirements(name: str, extras: Iterable[str] = ()) -> dict[str, set[str]]:
    """Return an installed package's direct requirements on this platform, each with its extras."""
    requirements: dict[str, set[str]] = {}
    for line in distribution(name).requires or []:
        requirement = Requirement(line)
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            requirements[canonicalize_name(requirement.name)] = requirement.extras
    return requirements


def pins(names: Iterable[str]) -> list[str]:
    """Return "name==version" for these installed packages and for everything that they require."""
    to_visit = {str(canonicalize_name(name)): set[str]() for name in names}
    versions: dict[str, str] = {}
    while to_visit:
        name, extras = to_visit.popitem()
        versions[name] = distribution(name).version.partition("+")[0]
        for required, required_extras in _requirements(name, extras).items():
            if required not in versions:
                to_visit[required] = required_extras
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _packages_and_files(types: list[str]) -> tuple[list[str], dict[str, Path]]:
    """Return the installed packages that these types need, and the files for the wheel.

    The files are Rarefold's and those of the user's own modules, keyed by their path in the wheel.
    """
    files = {
        f"rarefold/{path.relative_to(PACKAGE).as_posix()}": path
        for path in sorted(PACKAGE.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    modules = set()
    for type_name in types:
        top_module = sys.modules[type_name.partition(".")[0]]
        package_folder = next(iter(getattr(top_module, "__path__", [])), None)
        import_root = Path(package_folder or top_module.__file__ or "").resolve().parent
        modules.add(top_module.__name__)
        if is_installed(import_root):
            continue
        for source in code_of(type_name)[1]:
            files[source.relative_to(import_root).as_posix()] = source
            modules.update(_imported_modules(source))
    providers = packages_distributions() if modules else {}
    packages = [name for module in modules - {"rarefold"} for name in providers.get(module, [])]
    return packages, files


def _imported_modules(source: Path) -> list[str]:
    """Return the top-level modules that a Python file imports by absolute name."""
    names = []
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return [name.partition(".")[0] for name in names]


def _build_wheel(files: dict[str, Path]) -> bytes:
    """Return a wheel of these files. It lists no requirements: `requirements.txt` has them."""
    dist_info = f"rarefold-{VERSION}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: rarefold\nVersion: {VERSION}\n"
    contents = {name: path.read_bytes() for name, path in files.items()} | {
        f"{dist_info}/METADATA": metadata.encode(),
        f"{dist_info}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{dist_info}/entry_points.txt": b"[console_scripts]\nrarefold = rarefold.cli.main:main\n",
    }
    record = [f"{dist_info}/RECORD,,"]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
            record.append(f"{name},sha256={digest},{len(content)}")
            archive.writestr(name, content)
        archive.writestr(f"{dist_info}/RECORD", "\n".join(record) + "\n")
    return buffer.getvalue()
