"""A file's bytes or text, once they are known to be within the limits."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from charset_normalizer import from_bytes
from fsspec.compression import compr
from fsspec.utils import infer_compression

from rarefold._core.errors import RarefoldError, listing
from rarefold.schema.parsing import options
from rarefold.schema.parsing.options import Reading, refuse_size

CHUNK_BYTES = 2**23
# The first accented letter may be far down, so the sample is as large as is quick to decode.
ENCODING_SAMPLE_BYTES = 2**25
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


@contextmanager
def unpacked(path: Path) -> Iterator[IO[bytes]]:
    """Decompressed as the file's name says."""
    packing, size = infer_compression(path.name), path.stat().st_size
    refuse_size(path, size=size)
    if packing or size > options.MAX_ROWS:
        with path.open("rb") as stored:
            stream, size, feeds, returns = _opened(path, stored, packing), 0, 0, 0
            while block := stream.read(CHUNK_BYTES):
                size += len(block)
                feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
                refuse_size(path, rows=max(feeds, returns) - 1, size=size, packed=stored.tell())
    with path.open("rb") as stored:
        yield _opened(path, stored, packing)


def _opened(path: Path, stored: IO[bytes], packing: str | None) -> IO[bytes]:
    if packing != "zip":
        return compr[packing](stored, mode="rb") if packing else stored
    archive = zipfile.ZipFile(stored)
    # macOS adds a hidden twin for each file.
    names = [one.filename for one in archive.infolist() if not one.is_dir()]
    names = [name for name in names if not Path(name).name.startswith(".")]
    if len(names) != 1:
        held = f"{len(names)} files: {listing(names)}" if names else "no file"
        raise RarefoldError(f"{path} holds {held}. Unpack it, and name the one table to read.")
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


@contextmanager
def text_of(path: Path, reading: Reading) -> Iterator[IO[str]]:
    """Open a file as text, after any byte-order mark."""
    with unpacked(path) as stream:
        encoding = reading.encoding or _encoding_of(stream)
        try:
            text = io.TextIOWrapper(stream, encoding=encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except (UnicodeError, LookupError) as error:
            raise RarefoldError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set data.encoding."
            ) from None
