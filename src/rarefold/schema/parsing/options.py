"""The settings that say how a file is read, and the limits on its size."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any
from unicodedata import normalize
from zoneinfo import ZoneInfo

import numpy as np

from rarefold._core.errors import RarefoldError, require_choice, suggestion
from rarefold.schema.data_keys import ReadingKeys
from rarefold.schema.parsing.layout_keys import NONE, checked_header, checked_skip

# Limits that stop a damaged or hostile file before it exhausts memory. docs/files.md lists them.
MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_BYTES = 16 * 2**30
# Compression shrinks tables 3 to 100 times. Only a decompression bomb shrinks this much.
MAX_PACKING = 500
# A file that unpacks to fewer bytes than this is harmless, however well it was compressed.
PACKING_CHECKED_FROM = 2**28

# The words that mean a missing value in any column, in lower case.
GAPS = ("?", "nan", "n/a", "#n/a", "na", "<na>", "null", "nat")
# These can be real categories, so they mean a missing value only among numbers and dates.
NUMBER_GAPS = ("none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!", "n.a.")
# The key in a DataFrame's `attrs` for the unit of its spectra's signal.
UNIT = "signal_unit"
# What a blank cell becomes in a column under `data.blank_means_no`.
NO = "no"
_LISTS = (
    "missing", "categorical", "not_missing", "trace", "blank_means_no", "latest_year", "merge_case",
)  # fmt: skip
_WHOLE = re.compile(r"[+]?(-?\d+)[.,]0{1,2}")


@dataclass
class Reading(ReadingKeys):
    """The settings for reading one file: the keys of `ReadingKeys`, and what a model adds.

    Attributes
    ----------
    usual_decimal, usual_dayfirst : optional
        The training file's notation, which decides only where a later file is ambiguous.
    unusual_notation : dict
        The decimal mark, or whether the day is first, of each training column that differed.
    was_accepted : bool
        Whether the file is a stored batch, whose notation was checked when it arrived.
    training_levels : dict
        The model's levels of each column of text, and an empty list for each of numbers. They show
        whether a later file's value labels and date formats are to be applied.
    expected : list of str
        The model's columns, which help to find the header of a later file.
    unit : str, optional
        The unit of the training spectra's signal, if their files declared one.
    is_former : bool
        Whether the model has a schema of format 4 or before, and so reads rows as it did then.
    zones : dict
        The zone in which each column of dates is held, or "" for local time of an unknown zone.
    currencies : dict
        The currency sign of each training column that had one.
    """

    usual_decimal: str | None = None
    usual_dayfirst: bool | None = None
    expected: list[str] = field(default_factory=list)
    unit: str | None = None
    unusual_notation: dict[str, str | bool] = field(default_factory=dict)
    was_accepted: bool = False
    training_levels: dict[str, list[str]] = field(default_factory=dict)
    is_former: bool = False
    zones: dict[str, str] = field(default_factory=dict)
    currencies: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.header = checked_header(self.header)
        self.skip = checked_skip(self.skip)
        for key in _LISTS:
            setattr(self, key, _as_names(key, getattr(self, key)))
        if not isinstance(self.sentinels, dict):
            self.sentinels = {"*": self.sentinels}
        if self.decimal is not None:
            require_choice("data.decimal", self.decimal, ".,")
        if self.separator is not None and len(self.separator) != 1:
            raise RarefoldError(f"data.separator must be one character, not {self.separator!r}.")
        for entry in self.latest_year:
            if not re.fullmatch(r"(.*=)? *\d{4}", entry):
                raise RarefoldError(f"data.latest_year takes a YEAR or COL=YEAR, not {entry!r}.")
        try:
            ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise RarefoldError(
                f"data.timezone must be a name such as Europe/Berlin or UTC, not {self.timezone!r}."
            ) from None

    @property
    def skipped(self) -> list[int | str]:
        """The row numbers and texts under `skip`, which is an empty list for "none"."""
        return [] if self.skip == NONE else self.skip

    def skips_text(self, first_cell: str) -> bool:
        """Return whether a row's first filled cell matches a text or a wildcard under `skip`."""
        patterns = (tidy(entry).casefold() for entry in self.skipped if isinstance(entry, str))
        text = tidy(first_cell).casefold()
        return any(text == pattern or fnmatchcase(text, pattern) for pattern in patterns)

    def entries_for(self, key: str, name: Any) -> list[str]:
        """Return the values that the list `key` has for a column, as `VALUE` or `COLUMN=VALUE`.

        >>> Reading(not_missing=["NA", "Age=99", "dose=0"]).entries_for("not_missing", "age")
        ['NA', '99']
        """
        entries = (entry.rpartition("=") for entry in getattr(self, key))
        return [
            tidy(value)
            for column, _, value in entries
            if not column or tidy(column).casefold() == tidy(name).casefold()
        ]

    def gap_words(self, usual: Iterable[str], name: Any = "") -> set[str]:
        """Return the lower-case words that mean a missing value in the column `name`, or in any.

        They are the default words in `usual`, less those under `not_missing`, plus `missing`.
        """
        removed = {word.lower() for word in self.entries_for("not_missing", name)}
        added = {tidy(word).lower() for word in self.missing}
        return (set(usual) | added) - removed if name else set(usual) - removed | added

    def fold(self, text: Any) -> str:
        """Return a name or label in a normal form, so that its different spellings are equal.

        >>> Reading().fold(" Co  60"), Reading().fold(1.0)
        ('co 60', '1')
        """
        normalised = tidy(normalize("NFKC", str(text)))
        return normalised if self.keep_case else normalised.casefold()

    def sentinels_of(self, name: str) -> list[Any]:
        """Return the sentinel values declared for a column. "*" gives those for all numbers."""
        key = self.find(name, self.sentinels) if self.sentinels else None
        values = [] if key is None else self.sentinels[key]
        return [] if values is None else list(np.ravel(values))

    def find(self, name: Any, names: Iterable[str]) -> str | None:
        """Return the item of `names` that equals `name`, ignoring case and spacing, or None."""
        names = list(names)
        if name in names:
            return name
        wanted = self.fold(name)
        return next((other for other in names if self.fold(other) == wanted), None)

    def require_unit(self, unit: str | None, source: Any) -> None:
        """Raise an error if later spectra declare another unit than the training spectra did."""
        if unit and self.unit and unit != self.unit:
            raise RarefoldError(
                f"{source} is in {unit}, and the model was trained on {self.unit}. Units cannot be "
                f"mixed. Export the spectra as {self.unit} or, if each file has several, choose "
                "that one with data.trace (--trace)."
            )

    def categorical_columns(self, names: list[str]) -> list[str]:
        """Return the columns that `categorical` selects, by name or as a boolean mask."""
        if not any(isinstance(flag, bool) for flag in self.categorical):
            return [self.require("data.categorical", name, names) for name in self.categorical]
        if len(self.categorical) != len(names):
            raise RarefoldError(
                f"categorical is a mask of {len(self.categorical)} flags, and there are "
                f"{len(names)} columns. Give a flag for each, or give their names."
            )
        return [name for name, flag in zip(names, self.categorical, strict=True) if flag]

    def require(self, key: str, name: Any, names: Iterable[str], what: str = "column") -> str:
        """Return what `find` does, or raise an error that blames the setting `key`."""
        match = self.find(name, names)
        if match is None:
            raise RarefoldError(
                f"{key} names {str(name)!r}, and there is no such {what}. {suggestion(name, names)}"
            )
        return match


def _as_names(key: str, value: Any) -> list[Any]:
    """Return a setting's value, which may be None or a single name, as a list of texts."""
    if value is None:
        return []
    names = [value] if np.isscalar(value) else list(value)
    if key == "categorical" and any(isinstance(name, bool | np.bool_) for name in names):
        # A mask has a flag for each column, and is turned into names once they are known.
        return [bool(flag) for flag in names]
    return [str(name) for name in names]


def tidy(text: Any) -> str:
    """Return a value as trimmed text with single spaces, and a whole number such as 1.0 as 1."""
    trimmed = " ".join(str(text).split())
    whole_number = _WHOLE.fullmatch(trimmed)
    return whole_number[1] if whole_number else trimmed


def of_column(by_name: Mapping[str, Any], name: str) -> Any:
    """Return what a mapping has for a column, whose name a later file may spell otherwise."""
    if name in by_name or not by_name:
        return by_name.get(name)
    return by_name.get(Reading().find(name, by_name) or name)


def as_key(value: Any) -> str:
    """Return an id or an entity in one spelling, from any source. Letter case counts.

    >>> as_key("0094"), as_key(94.0), as_key(4e16), as_key(" aB3"), as_key("'-x1")
    ('94', '94', '40000000000000000', 'aB3', '-x1')
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    # A CSV file of predictions has a quote before text that looks like a formula.
    text = re.sub(r"^'(?=[-+=@])", "", tidy(normalize("NFKC", str(value))))
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def refuse_size(path: Any, rows: int = 0, columns: int = 0, size: int = 0, packed: int = 0) -> None:
    """Raise an error if a file has too many rows, columns or bytes, or is a decompression bomb.

    `size` is its size in bytes after decompression, and `packed` its size before.
    """
    for count, limit, unit in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (size, MAX_BYTES, "bytes when unpacked"),
    ):
        if count > limit:
            raise RarefoldError(f"{path} is past the limit of {limit:,} {unit}. Use a part of it.")
    if packed and size > max(PACKING_CHECKED_FROM, MAX_PACKING * packed):
        raise RarefoldError(
            f"{path} unpacks to more than {MAX_PACKING} times its size, which is the limit. "
            "If it is a real table, unpack it first."
        )
