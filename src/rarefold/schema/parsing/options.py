"""The settings that say how a file is read, and the limits on its size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize

import numpy as np

from rarefold._core.errors import RarefoldError, require_choice, suggestion
from rarefold.schema.data_keys import ReadingKeys
from rarefold.schema.parsing.layout_keys import NONE, checked_header, checked_skip

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_BYTES = 16 * 2**30
# Tables shrink 3 to 100 times. Only a file made to exhaust memory shrinks this much.
MAX_PACKING = 500
PACKING_CHECKED_FROM = 2**28

GAPS = ("?", "nan", "n/a", "#n/a", "na", "<na>", "null", "nat")
# These can be real categories, so they are gaps only among numbers and dates.
NUMBER_GAPS = ("none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!", "n.a.")
_WHOLE = re.compile(r"[+]?(-?\d+)[.,]0{1,2}")


@dataclass
class Reading(ReadingKeys):
    """Each field is the `data.*` key of the same name in `params.yaml`, but for three.

    For a later file, `usual_decimal` and `usual_dayfirst` are the training file's, and `expected`
    has the model's columns.
    """

    usual_decimal: str | None = None
    usual_dayfirst: bool | None = None
    expected: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.header, self.skip = checked_header(self.header), checked_skip(self.skip)
        for key in ("missing", "categorical", "not_missing"):
            setattr(self, key, _names(key, getattr(self, key)))
        if not isinstance(self.sentinels, dict):
            self.sentinels = {"*": self.sentinels}
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, ".,")
        if self.separator is not None and len(self.separator) != 1:
            raise RarefoldError(f"data.separator must be one character, not {self.separator!r}.")

    @property
    def skipped(self) -> list[int | str]:
        return [] if self.skip == NONE else self.skip

    def skips_text(self, first_cell: str) -> bool:
        patterns = (tidy(entry).casefold() for entry in self.skipped if isinstance(entry, str))
        text = tidy(first_cell).casefold()
        return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)

    def gap_words(self, usual: Iterable[str]) -> set[str]:
        """Those of the `usual` words that are not declared to be values, and the declared gaps."""
        kept, added = (
            {tidy(word).lower() for word in words} for words in (self.not_missing, self.missing)
        )
        return set(usual) - kept | added

    def fold(self, text: Any) -> str:
        """What spellings of one name or label have in common.

        >>> Reading().fold(" Co  60"), Reading().fold(1.0)
        ('co 60', '1')
        """
        plain = tidy(normalize("NFKC", str(text)))
        return plain if self.keep_case else plain.casefold()

    def sentinels_of(self, name: str) -> list[Any]:
        """The values declared for one column, or under "*" for every column of numbers."""
        key = self.find(name, self.sentinels) if self.sentinels else None
        values = [] if key is None else self.sentinels[key]
        return [] if values is None else list(np.ravel(values))

    def find(self, name: Any, names: Iterable[str]) -> str | None:
        """The spelling of `name` among `names`."""
        if name in (names := list(names)):
            return name
        wanted = self.fold(name)
        return next((other for other in names if self.fold(other) == wanted), None)

    def categorical_columns(self, names: list[str]) -> list[str]:
        """The columns that `categorical` names, or that it marks as a mask."""
        if not any(isinstance(flag, bool) for flag in self.categorical):
            return [self.require("data.categorical", name, names) for name in self.categorical]
        if len(self.categorical) != len(names):
            raise RarefoldError(
                f"categorical is a mask of {len(self.categorical)} flags, and there are "
                f"{len(names)} columns. Give a flag for each, or give their names."
            )
        return [name for name, flag in zip(names, self.categorical, strict=True) if flag]

    def require(self, key: str, name: Any, names: Iterable[str], what: str = "column") -> str:
        if (found := self.find(name, names)) is None:
            raise RarefoldError(
                f"{key} names {str(name)!r}, and there is no such {what}. {suggestion(name, names)}"
            )
        return found


def _names(key: str, given: Any) -> list[Any]:
    names = [] if given is None else [given] if np.isscalar(given) else list(given)
    if key == "categorical" and any(isinstance(name, bool | np.bool_) for name in names):
        # A mask has a flag for each column, and is turned into names once they are known.
        return [bool(flag) for flag in names]
    return [str(name) for name in names]


def tidy(text: Any) -> str:
    """Single spaces, none at the ends, and whole numbers without a fraction."""
    plain = " ".join(str(text).split())
    return whole[1] if (whole := _WHOLE.fullmatch(plain)) else plain


def refuse_size(path: Any, rows: int = 0, columns: int = 0, size: int = 0, packed: int = 0) -> None:
    for found, limit, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (size, MAX_BYTES, "bytes when unpacked"),
    ):
        if found > limit:
            raise RarefoldError(f"{path} is past the limit of {limit:,} {what}. Use a part of it.")
    if packed and size > max(PACKING_CHECKED_FROM, MAX_PACKING * packed):
        raise RarefoldError(
            f"{path} unpacks to more than {MAX_PACKING} times its size, which is the limit. "
            "If it is a real table, unpack it first."
        )
