"""Numbers as people write them."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.numerics import Array
from rarefold.schema.parsing.cells import blank_where

_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_CODE = r"^(0\d+|\d{16,})$"
# The second form of grouping is India's: 12,34,567.
_GROUPED = {
    ".": r"^[-+]?[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
_TIDYING = (
    (r"[−–]", "-"),
    (r"^([-+(]?)\s*[$€£¥]\s*|[\s\x{a0}\x{202f}]*[$€£¥%]$", r"\1"),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    (r"(\d)[ \x{a0}\x{202f}'’](\d{3})", r"\1\2"),
    (r"(\d{4})[ \x{a0}\x{202f}'’](\d{3})", r"\1\2"),
)


def readings(text: pa.ChunkedArray) -> dict[str, Array]:
    """The cells as numbers under each decimal mark, with NaN where a cell is not one."""
    percent = pc.fill_null(pc.ends_with(text, "%"), False).to_numpy()
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    found = {}
    for mark, other in (".,", ",."):
        grouped = pc.match_substring_regex(text, _GROUPED[mark])
        bare = pc.if_else(grouped, pc.replace_substring(text, other, ""), text)
        bare = pc.replace_substring(blank_where(bare, pc.match_substring(bare, other)), mark, ".")
        bare = blank_where(bare, pc.invert(pc.match_substring_regex(bare, _PLAIN)))
        values = bare.cast(pa.float64()).to_numpy()
        found[mark] = np.where(percent, values / 100, values)
    return found


def marks_shown(found: dict[str, Array]) -> dict[str, int]:
    """For each decimal mark, how many cells can be read with it alone."""
    point, comma = ~np.isnan(found["."]), ~np.isnan(found[","])
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def plain_numbers(text: pa.ChunkedArray) -> Array | None:
    """The cells as numbers, if all are written the way programs write them."""
    try:
        return text.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def shows_point(text: pa.ChunkedArray) -> bool:
    """Whether some plain number has a point that cannot be a thousands separator."""
    for part in (text.slice(0, 200), text):
        dotted = part.filter(pc.match_substring(part, "."))
        if pc.any(pc.invert(pc.match_substring_regex(dotted, _GROUPED[","]))).as_py():
            return True
    return False


def has_codes(text: pa.ChunkedArray) -> bool:
    """Whether whole numbers have a zero in front, or more digits than a float keeps."""
    suspects = text.filter(
        pc.or_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 15))
    )
    return bool(pc.any(pc.match_substring_regex(pc.unique(suspects), _CODE)).as_py())


def plain_columns(text: pa.ChunkedArray, count: int) -> tuple[Array, Array, Array]:
    """For columns laid end to end: their values, which are beyond doubt, and which show a point."""

    def cells(mask: Any) -> Array:
        return pc.fill_null(mask, False).to_numpy().reshape(count, -1)

    is_plain: Any = np.ones(count, bool)
    if (values := plain_numbers(text)) is None:
        words = pc.invert(pc.match_substring_regex(text, _PLAIN))
        is_plain, values = (
            ~cells(words).any(axis=1),
            blank_where(text, words).cast(pa.float64()).to_numpy(),
        )
    dotted = cells(pc.match_substring(text, "."))
    shows_point: Any = (dotted & ~cells(pc.match_substring_regex(text, _GROUPED[","]))).any(axis=1)
    is_whole = ~dotted.any(axis=1)
    if is_whole.any():
        is_whole &= ~cells(pc.match_substring_regex(text, _CODE)).any(axis=1)
    return values.reshape(count, -1), is_plain & (shows_point | is_whole), shows_point
