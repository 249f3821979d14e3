"""A pretrained encoder as a model records it, and the caches by which a text is embedded once."""

import hashlib
import sqlite3
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
from filelock import FileLock

from rarefold._core.environment import installed_version
from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, narrow, no_wider_than
from rarefold._core.numerics import Array
from rarefold._core.progress import progress
from rarefold.features.encoder_files import (
    BESIDE,
    CACHE,
    INSTALL,
    LIBRARIES,
    downloaded,
    fingerprint_of,
    folder_named,
    has_library,
    project_in_training,
)

# Texts are embedded and stored so many at a time, which is all that an interrupted run loses.
CHUNK_TEXTS = 1_000
# A process remembers this many embeddings, and twice as many more as it was ever asked for at once.
REMEMBERED = 20_000
# How long to wait while another process writes to a project's cache.
WAIT_SECONDS = 60


class TextEncoder:
    """The pretrained encoder `name`, which is a folder or a model on Hugging Face.

    Attributes
    ----------
    revision : str or None
        Its commit on the hub, or None for a folder.
    fingerprint : str
        A hash of its files. Only a folder with the same one is ever used in its place.
    folder : Path or None
        Where its files are on this machine. It is not stored.
    """

    folder: Path | None = None
    # The project whose model this was read from.
    _home: Path | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self._require_library()
        folder = folder_named(name)
        try:
            self.folder = folder or downloaded(name)
        except RarefoldError as error:
            raise RarefoldError(
                f"{error} Check the spelling of train.text_encoder, and the network. A private "
                "model needs HF_TOKEN. To go without an encoder, set that key to null."
            ) from None
        self.revision = None if folder else self.folder.name
        self.fingerprint = fingerprint_of(self.folder)

    def __getstate__(self) -> dict[str, Any]:
        return {key: vars(self)[key] for key in ("name", "revision", "fingerprint")}

    def __deepcopy__(self, memo: Any) -> "TextEncoder":
        return self  # a copy by its state would have lost the folder

    def find(self, model_file: Path | None = None) -> Path:
        """Set and return the folder of this very encoder, or raise.

        It is looked for beside the model's file, under its name from each folder above that file
        and from the working folder, and last on the hub, if that is where it came from.
        """
        self._require_library()
        above = list(model_file.resolve().parents) if model_file else []
        self._home = next((place.parent for place in above if place.name == "models"), None)
        candidates = [folder_named(BESIDE, place) for place in above[:1]]
        if not self.revision:
            candidates += [folder_named(self.name, place) for place in (*above, None)]
        folders = list(filter(None, candidates))
        remedy = f"Copy its files to a folder {BESIDE} beside the model's file, or train again."
        if self.revision and not folders:
            try:
                folders = [downloaded(f"{self.name.partition('@')[0]}@{self.revision}")]
            except RarefoldError as error:
                raise RarefoldError(f"{error} The model needs it. {remedy}") from None
        for folder in folders:
            if fingerprint_of(folder) == self.fingerprint:
                self.folder = folder
                return folder
        found = f"the files in {folders[0]} differ from it" if folders else "it is not here"
        raise RarefoldError(
            f"The model was trained with the text encoder {self.name}, and {found}. {remedy}"
        )

    def embed(self, texts: Sequence[str]) -> Array:
        """Return a row of unit length for each of these distinct texts. There must be some."""
        return _embedder(self.folder or self.find(), self.fingerprint)(texts, self._home)

    def _require_library(self) -> None:
        if not has_library():
            raise RarefoldError(f"The text encoder {self.name} needs a library. {INSTALL}.")


class Embedder:
    """Embeds each text once for a process, and once for all while a project is being trained.

    Scoring reads a project's cache but adds nothing, since the project may not keep those rows.
    """

    def __init__(self, folder: Path, fingerprint: str) -> None:
        self.folder = folder
        self.fingerprint = fingerprint
        # A newer library may read a text otherwise, so it does not get the older one's answers.
        self.salt = digest(fingerprint, *map(installed_version, LIBRARIES))
        self.network: Any = None
        self.recent: OrderedDict[bytes, Array] = OrderedDict()
        self.capacity = REMEMBERED
        # Fits that go side by side want the same texts, so one embeds them while the others wait.
        self.lock = Lock()

    def __call__(self, texts: Sequence[str], home: Path | None) -> Array:
        texts = [text.encode(errors="replace").decode() for text in texts]
        keys = [hashlib.sha256(f"{self.salt}{text}".encode()).digest() for text in texts]
        root = project_in_training()
        with self.lock:
            self.capacity = max(self.capacity, REMEMBERED + 2 * len(keys))
            missing = {
                key: text for key, text in zip(keys, texts, strict=True) if key not in self.recent
            }
            if missing:
                with _writing_to(root) if root else nullcontext() as database:
                    self._remember(missing, root or home, database)
            for key in keys:
                self.recent.move_to_end(key)
            while len(self.recent) > self.capacity:
                self.recent.popitem(last=False)
            return np.stack([self.recent[key] for key in keys])

    def _remember(self, texts: dict[bytes, str], root: Path | None, database: Any) -> None:
        """Read these texts' embeddings from a project, or make them and add to any `database`."""
        if root:
            self.recent.update(_stored(root / CACHE, list(texts)))
        new = sorted((key for key in texts if key not in self.recent), key=lambda k: len(texts[k]))
        if not new:
            return
        # By characters, since the short texts come first and take far less time.
        total = sum(len(texts[key]) for key in new)
        self._load()
        title = f"Embedding {len(new):,} texts"
        with progress(None, title, "char", total=total, unit_scale=True) as bar:
            for start in range(0, len(new), CHUNK_TEXTS):
                chunk = new[start : start + CHUNK_TEXTS]
                for positions, vectors in self.network.embed([texts[key] for key in chunk]):
                    keys = [chunk[position] for position in positions]
                    self.recent.update(zip(keys, map(np.copy, vectors), strict=True))
                    bar.update(sum(len(texts[key]) for key in keys))
                if database:
                    rows = [(key, self.recent[key].astype("<f4").tobytes()) for key in chunk]
                    with database:
                        database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?)", rows)

    def _load(self) -> None:
        """Load the network if need be. That takes seconds, and a rerun may have no new text."""
        if self.network is None:
            from rarefold.features.pretrained import Network

            if fingerprint_of(self.folder) != self.fingerprint:
                raise RarefoldError(f"The text encoder in {self.folder} has changed or gone.")
            self.network = Network(self.folder)


_EMBEDDERS_LOCK = Lock()
_recent_embedders = lru_cache(maxsize=2)(Embedder)


def _embedder(folder: Path, fingerprint: str) -> Embedder:
    with _EMBEDDERS_LOCK:
        return _recent_embedders(folder, fingerprint)


def _stored(path: Path, keys: list[bytes]) -> Iterator[tuple[bytes, Array]]:
    """Yield the embeddings that a cache has of these keys. One that cannot be read has none."""
    uri = f"{path.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(uri, WAIT_SECONDS, uri=True)) as database:
        for key in keys:
            for (vector,) in database.execute("SELECT vector FROM embeddings WHERE key = ?", [key]):
                yield key, np.frombuffer(vector, "<f4")


@contextmanager
def _writing_to(root: Path) -> Iterator[sqlite3.Connection]:
    """Open a project's cache for this process alone, closed to all who may not read its rows."""
    path = root / CACHE
    try:
        with no_wider_than([root / "data"]), FileLock(path.with_suffix(".lock")):
            narrow([path])
            with closing(sqlite3.connect(path, WAIT_SECONDS)) as database:
                database.execute("CREATE TABLE IF NOT EXISTS embeddings (key PRIMARY KEY, vector)")
                yield database
    except sqlite3.Error as error:
        raise RarefoldError(
            f"{path} cannot be written ({error}). It is only a cache, so it may be deleted."
        ) from None
