"""The settings that say how a file is read, and the limits on its size."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from unicodedata import normalize

from rarefold.errors import RarefoldError, require_choice, suggestion

MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_BYTES = 16 * 2**30
# Tables shrink 3 to 100 times. Only a file made to exhaust memory shrinks this much.
MAX_PACKING = 500
PACKING_CHECKED_FROM = 2**28

_WHOLE = re.compile(r"[+]?(-?\d+)[.,]0{1,2}")


@dataclass
class Reading:
    """Each field is the `data.*` key of the same name in `params.yaml`."""

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    dayfirst: bool | None = None
    missing: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    sentinels: Any = field(default_factory=dict)
    keep_case: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.sentinels, dict):
            self.sentinels = {"*": self.sentinels}
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, ".,")
        if self.separator is not None and len(self.separator) != 1:
            raise RarefoldError(f"data.separator must be one character, not {self.separator!r}.")

    def fold(self, text: Any) -> str:
        """What spellings of one name or label have in common.

        >>> Reading().fold(" Co  60"), Reading().fold(1.0)
        ('co 60', '1')
        """
        plain = tidy(normalize("NFKC", str(text)))
        return plain if self.keep_case else plain.casefold()

    def find(self, name: Any, names: Iterable[str]) -> str | None:
        """The spelling of `name` among `names`."""
        wanted = self.fold(name)
        return next((one for one in names if self.fold(one) == wanted), None)

    def require(self, key: str, name: Any, names: Iterable[str], what: str = "column") -> str:
        if (found := self.find(name, names)) is None:
            raise RarefoldError(
                f"{key} names {str(name)!r}, and there is no such {what}. {suggestion(name, names)}"
            )
        return found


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
