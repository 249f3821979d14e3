"""The versions of the code that results depend on."""

import hashlib
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from rarefold import __version__
from rarefold._core.files import PACKAGE

# These run whenever a model is opened or predicts.
MODEL_LIBRARIES = (
    "numpy",
    "scipy",
    "pandas",
    "scikit-learn",
    "imbalanced-learn",
    "skops",
    "chemotools",
)
# These make synthetic rows, check the data or read its files. The optional readers of instruments'
# files are left out, or a clone without them would train and publish the same model again.
PIPELINE_LIBRARIES = (
    "pyarrow",
    "torch",
    "lightning",
    "great-expectations",
    "charset-normalizer",
    "liac-arff",
    "pyreadstat",
    "python-calamine",
)


def is_installed(path: Path) -> bool:
    """Installed code changes with its version. Any other may be edited at any time."""
    return bool({"site-packages", "dist-packages"} & set(path.parts))


@cache
def own_version() -> str:
    """The release, and in an editable install also a hash of the package's files."""
    return __version__ if is_installed(PACKAGE) else _version_with_hash()


@cache
def _version_with_hash() -> str:
    files = sorted(path for kind in ("py", "html") for path in PACKAGE.rglob(f"*.{kind}"))
    content = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    return f"{__version__}+{content.hexdigest()[:12]}"


@cache
def installed_version(name: str) -> str | None:
    """Without a build's tag, so that CPU and CUDA builds of one release agree."""
    try:
        return version(name).split("+")[0]
    except PackageNotFoundError:
        return None


def library_versions() -> dict[str, str | None]:
    return {"rarefold": __version__} | {name: installed_version(name) for name in MODEL_LIBRARIES}


def all_versions() -> dict[str, str | None]:
    others = {name: installed_version(name) for name in PIPELINE_LIBRARIES}
    return library_versions() | others | {"rarefold": own_version()}


def code_versions() -> dict[str, str | None]:
    """Equal on machines that give equal results, however Rarefold was installed on each."""
    return library_versions() | {"rarefold": _version_with_hash()}
