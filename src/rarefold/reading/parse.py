"""Giving each column of a file its type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold.errors import RarefoldError
from rarefold.numerics import Array
from rarefold.reading import dates, numbers
from rarefold.reading.cells import Cells, blank_where
from rarefold.reading.options import Reading, tidy

NUMBER, TEXT, DATE = "number", "text", "date"
GAPS = ("?", "nan", "n/a", "#n/a", "na", "<na>", "null", "nat")
# These can be real categories, so they are gaps only among numbers and dates.
NUMBER_GAPS = ("none", "-", "--", "–", "—", ".", "#div/0!", "#value!", "#num!", "#ref!", "n.a.")


class Parser:
    """Types the pieces of one file. What a piece shows about its notation settles later ones.

    Attributes
    ----------
    reading : Reading
        The settings given, plus the decimal mark and date order that the file had to settle.
    sentinel_counts : dict
        The cells of each column that were a sentinel.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = replace(reading)
        self.sentinel_counts: dict[str, int] = {}
        self._marks: set[str] = set()

    def parse(self, cells: Cells, kinds: Mapping[str, str | None]) -> pd.DataFrame:
        """The named columns, indexed by row number. A kind of None is worked out."""
        _refuse_second_header(cells)
        columns = {name: self._column(cells, name, kind) for name, kind in kinds.items()}
        for name, column in columns.items():
            if isinstance(column, dict):
                column = self._settle(cells, name, column)
            own = self.reading.sentinels_of(name)
            if isinstance(column, np.ndarray):
                column = _narrow(self._blank(name, column, own + self.reading.sentinels_of("*")))
            elif own and isinstance(column, pd.Categorical):
                present = column.categories.intersection([tidy(value) for value in own])
                column = column.remove_categories(present)
            columns[name] = column
        return pd.DataFrame(columns, index=pd.Index(cells.rows, name="row"), copy=False)

    def parse_text(self, text: pd.Series, kind: str | None) -> pd.Series:
        """A frame's column of text, as a file's would be read."""
        parsed = self.parse(Cells.from_text(text), {str(text.name): kind})
        return parsed.iloc[:, 0].set_axis(text.index)

    def _blank(self, name: str, values: Array, sentinels: list[Any]) -> Array:
        if not sentinels:
            return values
        hit = np.isin(values, np.array(sentinels, np.result_type(values.dtype, np.float32)))
        self.sentinel_counts[name] = self.sentinel_counts.get(name, 0) + int(hit.sum())
        return np.where(hit, np.nan, values)

    def _column(self, cells: Cells, name: str, kind: str | None) -> Any:
        column = cells.table[name]
        if pa.types.is_duration(column.type):
            return column.to_pandas().array
        if not pa.types.is_string(column.type):
            if kind in (None, NUMBER):
                return column.to_numpy()
            column = column.cast(pa.string())
        if self.reading.missing:
            column = _without(column, self.reading.missing)
        if kind in (None, NUMBER):
            plain = numbers.plain_numbers(column) if _starts_plain(column) else None
            if plain is not None and self._is_settled(cells, column):
                return plain
        text = _without(column, GAPS)
        if kind == TEXT:
            return self._text(text)
        strict = _without(text, NUMBER_GAPS)
        if kind in (None, NUMBER):
            plain = numbers.plain_numbers(strict)
            only_words = kind is None and text.null_count < strict.null_count == len(strict)
            if plain is not None and not only_words and self._is_settled(cells, strict):
                return plain
        encoded = strict.combine_chunks().dictionary_encode()
        codes = pc.fill_null(encoded.indices, -1).to_numpy()
        if kind != DATE and (found := self._numbers(cells, name, kind, encoded, codes)) is not None:
            return found
        values = pd.Series(encoded.dictionary, dtype="str")
        if kind == DATE or _mostly_dates(values):
            return self._dates(cells, name, values, codes)
        return self._text(text)

    def _is_settled(self, cells: Cells, plain: Any) -> bool:
        """Whether plain numbers mean what they say: beside decimal commas, 1.234 need not."""
        if numbers.shows_point(plain):
            self._marks.add(".")
            return True
        return not pc.any(pc.match_substring(plain, ".")).as_py()

    def _numbers(
        self, cells: Cells, name: str, kind: str | None, encoded: Any, codes: Array
    ) -> Any:
        """Values, or values for each decimal mark where the column leaves it open, or None."""
        distinct = numbers.readings(pa.chunked_array([encoded.dictionary]))
        found = {mark: np.append(values, np.nan)[codes] for mark, values in distinct.items()}
        shown = numbers.marks_shown(found)
        mark = "," if shown[","] > shown["."] else "."
        words = np.flatnonzero(np.isnan(found[mark]) & (codes >= 0))
        if kind is None and (
            _is_text(found[mark], len(words))
            or _are_codes(encoded.dictionary.filter(np.isnan(distinct[mark])))
        ):
            return None
        if len(words):
            raise RarefoldError(
                f"{cells.place(name, words[0])}, where a number belongs ({len(words)} such "
                "cell(s)). Correct it, list it under data.missing if it means a gap, or list "
                "the column under data.categorical or data.drop."
            )
        if shown[mark]:
            self._marks.add(mark)
            if mark == "," or pc.any(pc.match_substring(encoded.dictionary, ",")).as_py():
                self.reading.decimal = self.reading.decimal or mark
            return found[mark]
        return found["."] if np.array_equal(found["."], found[","], equal_nan=True) else found

    def _settle(self, cells: Cells, name: str, found: dict[str, Array]) -> Array:
        if len(self._marks) == 1:
            return found[next(iter(self._marks))]
        if self.reading.decimal:
            return found[self.reading.decimal]
        at = int(np.flatnonzero((found["."] != found[","]) & ~np.isnan(found["."]))[0])
        if "," not in cells.table[name][at].as_py() and cells.separator != ";":
            return found["."]
        raise RarefoldError(
            f"{cells.place(name, at)}, which is ambiguous: {found['.'][at]:g} with a decimal point "
            f"or {found[','][at]:g} with a decimal comma. Set data.decimal (--decimal) to '.' or "
            "','."
        )

    def _dates(self, cells: Cells, name: str, values: pd.Series, codes: Array) -> Any:
        dayfirst, unclear = dates.day_comes_first(values)
        if dayfirst is None:
            dayfirst = self.reading.dayfirst
        elif self.reading.dayfirst is None:
            self.reading.dayfirst = dayfirst
        if dayfirst is None and unclear:
            raise RarefoldError(
                f"{cells.place(name, _first(codes, values == unclear))}, which is ambiguous: the "
                "day or the month may come first. Set data.dayfirst (--dayfirst) to true or false."
            )
        parsed = dates.to_dates(values, bool(dayfirst))
        if parsed.isna().any():
            raise RarefoldError(
                f"{cells.place(name, _first(codes, parsed.isna()))}, which is not a date like the "
                "others. Correct it, or list the column under data.categorical or data.drop."
            )
        return parsed.array.take(codes, allow_fill=True)

    def _text(self, text: Any) -> pd.Categorical:
        """Categories, with the spellings of one value merged into the most common."""
        encoded = text.combine_chunks().dictionary_encode()
        codes = pc.fill_null(encoded.indices, -1).to_numpy()
        spellings = [tidy(value) for value in encoded.dictionary.to_pylist()]
        counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
        usual: dict[str, str] = {}
        for slot in np.argsort(-counts, kind="stable"):
            usual.setdefault(self.reading.fold(spellings[slot]), spellings[slot])
        merged = pd.Series([usual[self.reading.fold(one)] for one in spellings], dtype="str")
        return pd.Categorical(merged).take(codes, allow_fill=True)


def _first(codes: Array, chosen: pd.Series) -> int:
    return int(np.argmax(np.isin(codes, np.flatnonzero(chosen))))


def _starts_plain(column: Any) -> bool:
    return numbers.plain_numbers(column.slice(0, 500)) is not None


def _without(text: Any, gaps: Any) -> Any:
    words = pa.array([str(gap).strip().lower() for gap in gaps])
    return blank_where(text, pc.is_in(pc.utf8_lower(text), words))


def _is_text(values: Array, n_words: int) -> bool:
    """Mostly words, or a few codes such as 1, 2, 3 and 'more'."""
    present = values[~np.isnan(values)]
    if n_words > len(present) or not len(present):
        return True
    coded = n_words >= max(3, 0.05 * len(present)) and (present == np.rint(present)).all()
    return bool(coded and len(np.unique(present)) <= 10)


def _are_codes(words: Any) -> bool:
    """Whether the words among a column's numbers are several codes, such as V45 and E885.9."""
    shaped = pc.match_substring_regex(words, r"^([A-Za-z]{1,3}\d[\d.]*[A-Za-z]?|\d+[A-Z]\d+)$")
    return len(words) > 1 and bool(pc.all(shaped).as_py())


def _mostly_dates(values: pd.Series) -> bool:
    survey = values[:2_000]
    return dates.look_like_dates(survey).mean() > 0.5 and not dates.are_clock_times(survey)


def _narrow(values: Array) -> Array:
    """Whole numbers without gaps as integers, whatever the format stored them as."""
    if values.dtype.kind != "f":
        return values.astype(np.int64) if values.max(initial=0) < 2**63 else values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    return whole if (whole == values).all() else values


def _refuse_second_header(cells: Cells) -> None:
    names = [name for name in cells.names if name not in cells.unnamed]
    same: Any = len(names) > 1
    for name in names:
        if same is False or not pa.types.is_string(cells.table[name].type):
            return
        same = pc.and_(same, pc.equal(cells.table[name], name))
        if not pc.any(same).as_py():
            return
    if names:
        row = cells.rows[pc.index(same, True).as_py()]
        raise RarefoldError(
            f"The header of {cells.source} is repeated in row {row}. Delete that row."
        )
