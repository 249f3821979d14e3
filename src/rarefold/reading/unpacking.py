"""Opening a file, which may be compressed, as bytes or as text."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes
from fsspec.compression import compr
from fsspec.utils import infer_compression

from rarefold._core.errors import RarefoldError, listing, warn
from rarefold.schema.parsing import options
from rarefold.schema.parsing.options import Reading, refuse_size

# How much is read at a time when a file is measured, which bounds the memory used.
CHUNK_BYTES = 2**23
# The first accented letter may be far down, so the sample is as large as is quick to decode.
ENCODING_SAMPLE_BYTES = 2**25
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Open a file as bytes, decompressed as its suffix says, if it is within the size limits."""
    compression = infer_compression(path.name)
    stored_size = path.stat().st_size
    refuse_size(path, size=stored_size)
    # A plain file with fewer bytes than the limit on rows cannot have too many rows.
    if compression or stored_size > options.MAX_ROWS:
        _refuse_too_large(path, compression)
    with path.open("rb") as stored:
        yield _decompressed(path, stored, compression)


def _refuse_too_large(path: Path, compression: str | None) -> None:
    """Stream through a file, and raise an error as soon as it has too many bytes or lines."""
    size = n_line_feeds = n_carriage_returns = 0
    with path.open("rb") as stored:
        stream = _decompressed(path, stored, compression)
        while block := stream.read(CHUNK_BYTES):
            size += len(block)
            n_line_feeds += block.count(b"\n")
            n_carriage_returns += block.count(b"\r")
            n_rows = max(n_line_feeds, n_carriage_returns) - 1
            refuse_size(path, rows=n_rows, size=size, packed=stored.tell())


def _decompressed(path: Path, stored: IO[bytes], compression: str | None) -> IO[bytes]:
    """Return a stream of the file's content. A zip archive must hold exactly one file."""
    if compression != "zip":
        return compr[compression](stored, mode="rb") if compression else stored
    archive = zipfile.ZipFile(stored)
    names = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    # macOS adds a hidden twin for each file.
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        content = f"{len(names)} files: {listing(names)}" if names else "no file"
        raise RarefoldError(f"{path} holds {content}. Unpack it, and name the one table to read.")
    return archive.open(names[0])


def _encoding_of(stream: IO[bytes]) -> str:
    """Return the name of the encoding in which the start of the stream is valid text."""
    sample = stream.read(ENCODING_SAMPLE_BYTES)
    stream.seek(0)
    if len(sample) == ENCODING_SAMPLE_BYTES:
        # Cutting at a line's end, after an even number of bytes, splits no character.
        length = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        sample = sample[: length - length % 2]
    # With no chunks to score for language, validity alone decides. The scores can prefer
    # Windows-1252 for valid UTF-8 that has a little Chinese in it.
    match = from_bytes(
        sample, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    return match.encoding if match else "utf_8"


def _warn_of_encoding(path: Path, stream: IO[bytes], encoding: str, is_declared: bool) -> None:
    """Warn if the encoding is a guess, or if the key contradicts text that is valid UTF-8."""
    if not is_declared and encoding.startswith("utf"):
        return
    sample = stream.read(ENCODING_SAMPLE_BYTES)
    stream.seek(0)
    if sample.isascii():
        return
    position = next(re.finditer(rb"[\x80-\xff]", sample)).start()
    nearby = sample[max(0, position - 20) : position + 20].decode(encoding, "replace")
    word = max(re.split(r"[\s,;|]", nearby), key=lambda word: not word.isascii())
    if not is_declared:
        warn(
            f"{path} is not Unicode, and is read as Windows-1252, which gives {word!r}. Set "
            "data.encoding (--encoding) to cp1252 if that is right, or else to its encoding, such "
            "as cp1250 for Central European or cp1251 for Cyrillic text."
        )
    elif not codecs.lookup(encoding).name.startswith("utf") and _encoding_of(stream) == "utf_8":
        warn(
            f"{path} looks like UTF-8, and data.encoding (--encoding) is {encoding}, which gives "
            f"{word!r}. If that is wrong, set it to utf-8 for this file."
        )


@contextmanager
def open_text(path: Path, reading: Reading, warns: bool = True) -> Iterator[IO[str]]:
    """Open a file as text, after any byte-order mark. With `warns`, name a doubtful encoding."""
    with unpacked(path) as stream:
        encoding = reading.encoding or _encoding_of(stream)
        try:
            if warns:
                _warn_of_encoding(path, stream, encoding, is_declared=bool(reading.encoding))
            text = io.TextIOWrapper(stream, encoding=encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except (UnicodeError, LookupError) as error:
            raise RarefoldError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set data.encoding."
            ) from None
