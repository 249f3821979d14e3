"""Opening a file, which may be compressed, as bytes or as text."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from chardet import detect_all
from fsspec.compression import compr
from fsspec.utils import infer_compression

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.findings import Keys, Question, ask, mended
from rarefold.schema.parsing import options
from rarefold.schema.parsing.options import Reading, refuse_size

# How much is read at a time when a file is measured, which bounds the memory used.
CHUNK_BYTES = 2**23
# The first accented letter may be far down, so the sample is as large as is quick to decode.
ENCODING_SAMPLE_BYTES = 2**25
WESTERN = "cp1252"
CODE_PAGES = [
    *(f"cp{number}" for number in range(1250, 1258)),
    "cp874",
    "cp932",
    "cp949",
    "gb18030",
]
# Windows-1252 is taken if chardet has this fraction of its confidence in the best code page. A few
# Western names often look a little more like another language, and other text far more.
MIN_CONFIDENCE = 0.6
# A unit's sign, as in °C or m³, tells no language.
_SIGNS = "°µ²³£€§±×¼½¾©®".encode(WESTERN)
_SIGN = re.compile(
    rb"(?<![\w\x80-\xff])[%b](?![\x80-\xff])|(?<![\x80-\xff])[%b](?![\w\x80-\xff])"
    % (_SIGNS, _SIGNS)
)
# Turkish passes for Icelandic, but lacks the vowels that go with these consonants there.
_ICELANDIC = set("ðþý"), set("áéíóúæ")
# The script shows in this many distinct words, from this many bytes.
SAMPLE_WORDS = 200
SAMPLE_WORD_BYTES = 2**20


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


def _encoding_of(path: Path, stream: IO[bytes], reading: Reading, for_numbers: bool) -> str:
    """Return the encoding of a stream's text: Unicode if it is valid, else declared or Western."""
    declared = reading.encoding
    if declared and (reading.is_former or codecs.lookup(declared).name.startswith("utf")):
        return declared
    sample = stream.read(ENCODING_SAMPLE_BYTES)
    stream.seek(0)
    if len(sample) == ENCODING_SAMPLE_BYTES:
        # Cutting at a line's end, after an even number of bytes, splits no character.
        length = max(sample.rfind(b"\n"), sample.rfind(b"\r")) + 1
        sample = sample[: length - length % 2]
    if sample.isascii():
        return declared or "utf_8"
    valid = _unicode_form(sample)
    if valid and declared:
        mended(f"{path} is Unicode, and is read as such although data.encoding is {declared}.")
    if valid or declared:
        return valid or str(declared)
    is_settled = for_numbers or reading.is_former or reading.was_accepted or b"\0" in sample
    return WESTERN if is_settled else _code_page(path, sample)


def _unicode_form(sample: bytes) -> str | None:
    """Return UTF-16 for bytes with its mark, or else UTF-8 if they are valid in it."""
    if sample.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf_16"
    with suppress(UnicodeDecodeError):
        sample.decode()
        return "utf_8"
    return None


def _code_page(path: Path, sample: bytes) -> str:
    """Return Windows-1252 if the words beyond ASCII are sound in it, and otherwise ask."""
    start = max(0, next(re.finditer(rb"[\x80-\xff]", sample)).start() - 20)
    tokens = dict.fromkeys(re.split(rb'[\s,;|"]+', sample[start : start + SAMPLE_WORD_BYTES])[:-1])
    words = [token for token in tokens if not token.isascii()][:SAMPLE_WORDS] or [sample[start:]]
    telling = [word for word in words if len(word) > 1 and not _SIGN.sub(b"", word).isascii()]
    confidences = _confidences(b" ".join(telling)) if telling else {WESTERN: 1.0}
    if confidences[WESTERN] >= MIN_CONFIDENCE * max(confidences.values()) > 0:
        word = words[0].decode(WESTERN, "replace")
        mended(
            f"{path} is not Unicode, and is read as Windows-1252, which gives {word!r:.40}. If "
            "that is wrong, set data.encoding (--encoding)."
        )
        return WESTERN
    names = list(dict.fromkeys([*list(confidences)[:3], "cp1250", "cp1254", "cp1257", WESTERN]))
    shown = max(telling, key=lambda word: len({word.decode(name, "replace") for name in names}))
    answers: dict[str, Keys] = {}
    for name in names:
        meaning = f"If it has the word {shown.decode(name, 'replace')!r:.40}"
        answers[f"{meaning}, in {name}"] = {"data.encoding": name}
    text = f"{path} is neither Unicode nor Western text. Set data.encoding (--encoding)."
    ask(Question(text, answers))
    return "latin-1"  # which decodes any byte, so that the file's other questions can be asked


def _confidences(words: bytes) -> dict[str, float]:
    """Return chardet's confidence in each code page. Those that read alike count as Western."""
    guesses = detect_all(
        words, ignore_threshold=True, include_encodings=CODE_PAGES, compat_names=False
    )
    found = {name: guess["confidence"] for guess in guesses if (name := guess["encoding"])}
    western = words.decode(WESTERN, "replace")
    has_consonants, has_vowels = (bool(letters & set(western.lower())) for letters in _ICELANDIC)
    alike = [sure for name, sure in found.items() if words.decode(name, "replace") == western]
    return found | {WESTERN: max(alike, default=0) if has_vowels or not has_consonants else 0}


@contextmanager
def open_text(path: Path, reading: Reading, for_numbers: bool = False) -> Iterator[IO[str]]:
    """Open a file as text, after any byte-order mark. `for_numbers` says that no word is needed."""
    with unpacked(path) as stream:
        encoding = reading.encoding
        try:
            encoding = _encoding_of(path, stream, reading, for_numbers)
            text = io.TextIOWrapper(stream, encoding=encoding)
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
        except (UnicodeError, LookupError) as error:
            raise RarefoldError(
                f"{path} is not {encoding} text ({error}). Save it as UTF-8, or set data.encoding."
            ) from None
