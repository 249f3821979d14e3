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
# These make synthetic rows, check the data or read its files. The optional readers of instrument
# files are left out, or a clone without them would train and publish the same model again.
PIPELINE_LIBRARIES = (
    "pyarrow",
    "torch",
    "lightning",
    "great-expectations",
    "chardet",
    "liac-arff",
    "pyreadstat",
    "python-calamine",
)


def is_installed(path: Path) -> bool:
    """Return whether a file belongs to an installed package, rather than to editable source.

    Installed code changes only with its version. Any other code may be edited at any time.
    """
    return bool({"site-packages", "dist-packages"} & set(path.parts))


@cache
def own_version() -> str:
    """Return Rarefold's version, with a hash of its source appended in an editable install."""
    return __version__ if is_installed(PACKAGE) else _version_with_hash()


@cache
def _version_with_hash() -> str:
    """Return Rarefold's version with a hash of its code and templates, as in "0.3.0+1a2b…"."""
    files = sorted(path for kind in ("py", "html") for path in PACKAGE.rglob(f"*.{kind}"))
    content = hashlib.sha256(b"".join(path.read_bytes() for path in files))
    return f"{__version__}+{content.hexdigest()[:12]}"


@cache
def installed_version(name: str) -> str | None:
    """Return a library's version, or None if it is not installed.

    The build tag (such as "+cpu") is dropped, so that CPU and CUDA builds of one release agree.
    """
    try:
        return version(name).split("+")[0]
    except PackageNotFoundError:
        return None


def library_versions() -> dict[str, str | None]:
    """Return the versions of Rarefold and of the libraries that a model needs to predict."""
    return {"rarefold": __version__} | {name: installed_version(name) for name in MODEL_LIBRARIES}


def all_versions() -> dict[str, str | None]:
    """Return the versions of Rarefold and of every library that affects a pipeline's results."""
    pipeline_versions = {name: installed_version(name) for name in PIPELINE_LIBRARIES}
    return library_versions() | pipeline_versions | {"rarefold": own_version()}


def code_versions() -> dict[str, str | None]:
    """Return the model libraries' versions and a hash of Rarefold's source, to compare machines.

    The hash is always included, so an editable and an ordinary install of the same code agree.
    """
    return library_versions() | {"rarefold": _version_with_hash()}
