"""The files of a pretrained text encoder: finding them, and telling one encoder from another."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tqdm import tqdm

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, file_digest

DEFAULT = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# The variable with what `init` writes in place of the default. If it is empty, that is nothing.
CHOICE = "RAREFOLD_TEXT_ENCODER"
# The variable with the folder of the project that is being trained. Child processes inherit it.
PROJECT = "RAREFOLD_TRAINING_IN"
# Where a project keeps the embeddings of its texts.
CACHE = ".rarefold/embeddings.db"
# The folder beside a model's file in which its encoder is looked for first.
BESIDE = "text_encoder"
# Settings, vocabularies and weights. None of these holds code or a pickle.
PATTERNS = ["*.json", "*.txt", "*.model", "*.safetensors"]
OTHER_RUNTIMES = ("onnx", "openvino")
LIBRARIES = ("sentence-transformers", "transformers", "tokenizers")
INSTALL = "Install Rarefold's `text` extra"


def has_library() -> bool:
    """Return whether the extra `text` is installed, without importing it."""
    return find_spec("sentence_transformers") is not None


def for_new_project() -> tuple[str | None, str]:
    """Return the encoder for a new project whose table has free text, and a line to tell of it."""
    if not has_library():
        return None, (
            f"With few rare rows, a pretrained encoder reads free text much better. {INSTALL}, "
            f"and set train.text_encoder to {DEFAULT}."
        )
    if name := os.environ.get(CHOICE, DEFAULT):
        about = (
            f" It is for English, and the first run downloads its 130 MB. For other languages, "
            f"name {MULTILINGUAL}."
        )
        return name, (
            f"Free text will also be read by {name}, on this machine.{about * (name == DEFAULT)} "
            "To go without, set train.text_encoder to null."
        )
    return None, f"Free text gets no pretrained encoder, since {CHOICE} is empty."


@contextmanager
def training_in(root: Path) -> Iterator[None]:
    """Keep the block's embeddings in the project at `root`, and find encoders' folders from it."""
    outer = os.environ.get(PROJECT)
    os.environ[PROJECT] = str(root)
    try:
        yield
    finally:
        if outer is None:
            del os.environ[PROJECT]
        else:
            os.environ[PROJECT] = outer


def project_in_training() -> Path | None:
    """Return the `root` of the enclosing `training_in`, if there is one."""
    return Path(os.environ[PROJECT]) if PROJECT in os.environ else None


def folder_named(name: str, base: Path | None = None) -> Path | None:
    """Return the folder that `name` is from `base`, or from the project or the working folder."""
    folder = (base or project_in_training() or Path.cwd()) / Path(name).expanduser()
    return folder if folder.is_dir() else None


class _DownloadBar(tqdm):
    """A bar that does not appear for files that are here already."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 2})

    def refresh(self, *arguments: Any, **options: Any) -> None:
        if not self.disable and self.format_dict["elapsed"] >= self.delay:
            super().refresh(*arguments, **options)


@cache
def downloaded(name: str) -> Path:
    """Return the hub's cached folder for "owner/model" or "owner/model@revision".

    The folder's name is the commit's hash.
    """
    from huggingface_hub import snapshot_download

    repository, _, revision = name.partition("@")
    try:
        return Path(
            snapshot_download(
                repository,
                revision=revision or None,
                allow_patterns=PATTERNS,
                ignore_patterns=[f"{runtime}/*" for runtime in OTHER_RUNTIMES],
                tqdm_class=_DownloadBar,
            )
        )
    except Exception as error:  # the hub's errors, and those of its HTTP library, share no class
        answer = getattr(error.__cause__ or error, "response", None)
        cause = (
            f"its answer was {answer.status_code}" if answer is not None else type(error).__name__
        )
        raise RarefoldError(
            f"The text encoder {name} is no folder, and could not be fetched from Hugging Face "
            f"({cause})."
        ) from None


def files_of(folder: Path) -> list[Path]:
    """Return the files that make the encoder in a folder, relative to that folder."""
    found = {path.relative_to(folder) for pattern in PATTERNS for path in folder.rglob(pattern)}
    return sorted(
        path
        for path in found
        if not any(part.startswith(".") or part in OTHER_RUNTIMES for part in path.parts)
    )


def fingerprint_of(folder: Path) -> str:
    """Return a hash of the names and the contents of an encoder's files."""
    statuses = {path: (folder / path).stat() for path in files_of(folder)}
    stamps = tuple((path, status.st_size, status.st_ctime_ns) for path, status in statuses.items())
    return _fingerprint(folder, stamps)


@cache
def _fingerprint(folder: Path, stamps: tuple[tuple[Path, int, int], ...]) -> str:
    """The stamps have the files read again once any has changed."""
    return digest({path.as_posix(): file_digest(folder / path) for path, *_ in stamps})


def folder_version(name: str | None, base: Path | None = None) -> str:
    """Return the fingerprint of the folder that `train.text_encoder` names, or "" if it is none."""
    folder = folder_named(name, base) if name else None
    return fingerprint_of(folder) if folder else ""


def require_safe_weights(folder: Path) -> None:
    """Raise unless the encoder and each of its parts can be loaded without a pickle."""
    pickles = folder.rglob("pytorch_model.bin")
    if not any(folder.rglob("*.safetensors")) or not all(
        path.with_name("model.safetensors").exists() for path in pickles
    ):
        raise RarefoldError(
            f"The text encoder in {folder} lacks weights in model.safetensors. Pickled weights can "
            "run code, so they are never loaded. Name another in train.text_encoder."
        )
