"""Giving each column of a file its type."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError, warn
from rarefold._core.numerics import Array
from rarefold.schema.parsing import dates
from rarefold.schema.parsing.cells import WIDE, Cells
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.notation import SET_DECIMAL, Notation
from rarefold.schema.parsing.numbers import Numbers, convert_columns, without_gap_words
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading, tidy
from rarefold.schema.parsing.skipping import REMEDY, Totals, refuse_note

NUMBER, TEXT, DATE = "number", "text", "date"
# A number or a date, and never a code, however it is written.
MEASURE = "measure"
# A scale such as 1, 2, 3 and "more" has few whole numbers, and its words are not rare.
MAX_CODES_AMONG_WORDS = 10
MIN_WORD_SHARE = 0.05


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
        self._notation, self._totals = Notation(self.reading), Totals()
        self._gaps, self._number_gaps = (
            reading.gap_words(words) for words in (GAPS, GAPS + NUMBER_GAPS)
        )

    def parse(self, cells: Cells, kinds: Mapping[str, str | None]) -> pd.DataFrame:
        """The named columns, indexed by row number. A kind of None is worked out."""
        _refuse_second_header(cells)
        if cells.is_last and self.reading.skip != NONE:
            refuse_note(cells)
        columns = self._typed_columns(cells, kinds)
        for name, column in columns.items():
            if isinstance(column, dict):
                columns[name] = self._notation.settle(cells, name, column)
        if self.reading.skip != NONE:
            self._totals.add(cells, columns)
        for_all = self.reading.sentinels_of("*")
        for name, column in columns.items():
            own = self.reading.sentinels_of(name)
            if isinstance(column, np.ndarray):
                columns[name] = _narrow(self._blank(name, column, own + for_all))
            elif own and isinstance(column, pd.Categorical):
                present = column.categories.intersection([tidy(value) for value in own])
                columns[name] = column.remove_categories(present)
        # The copy joins a wide table's columns into blocks, on which all later work is quicker.
        return pd.DataFrame(
            columns, index=pd.Index(cells.rows, name="row"), copy=len(kinds) >= WIDE
        )

    def _typed_columns(self, cells: Cells, kinds: Mapping[str, str | None]) -> dict[str, Any]:
        """Return each column's values, or its values by decimal mark if the mark is still open."""
        stored = dict(zip(cells.names, cells.table.columns, strict=True))
        declared_text = set(cells.declared)
        may_be_numbers = {
            name: stored[name]
            for name, kind in kinds.items()
            if pa.types.is_string(stored[name].type)
            and (kind in (NUMBER, MEASURE) or (kind is None and name not in declared_text))
        }
        converted = convert_columns(list(may_be_numbers.values()), self._number_gaps)
        columns = {}
        for name, kind in kinds.items():
            if name in may_be_numbers:
                columns[name] = self._undeclared_column(cells, name, kind, next(converted))
            else:
                columns[name] = self._declared_column(cells, name, kind)
        return columns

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

    def _declared_column(self, cells: Cells, name: str, kind: str | None) -> Any:
        """Return a column whose type the file or the settings give."""
        column = cells.table[name]
        if pa.types.is_duration(column.type):
            return column.to_pandas().array
        if not pa.types.is_string(column.type):
            if kind in (NUMBER, MEASURE) or (kind is None and not _would_round(column)):
                return column.to_numpy()
            column = column.cast(pa.string())
        if kind == TEXT:
            return self._text(without_gap_words(column, self._gaps))
        if kind is None:
            distinct = next(convert_columns([pc.unique(column)], self._number_gaps))
            if distinct.is_plain and distinct.mark_counts["."]:
                warn(
                    f"{cells.source} stores {name!r} as text, so its numbers are taken as "
                    "categories."
                )
        return self._dates_or_text(cells, name, kind, column)

    def _undeclared_column(
        self, cells: Cells, name: str, kind: str | None, numbers: Numbers
    ) -> Any:
        """Return a column of text as numbers if it holds numbers, and else as dates or text."""
        if kind is None and numbers.has_codes:
            return self._text(without_gap_words(cells.table[name], self._number_gaps))
        if kind is None and not numbers.is_filled.any():
            # Words such as "none" are missing values only among numbers.
            text = without_gap_words(cells.table[name], self._gaps)
            if text.null_count < len(text):
                return self._text(text)
        if kind != NUMBER and not numbers.is_plain and _is_text(cells.table[name], numbers):
            return self._dates_or_text(cells, name, kind, cells.table[name])

        mark = self._notation.mark_for(name, numbers.mark_counts)
        unreadable = np.isnan(numbers.by_mark[mark]) & numbers.is_filled
        if unreadable.any():
            positions = np.flatnonzero(unreadable)
            raise RarefoldError(_no_number(cells, name, positions, mark, numbers.by_mark))
        if numbers.mark_counts[mark]:
            self._notation.show(name, mark)
            if numbers.is_plain:
                return numbers.by_mark[mark]
        return numbers.by_mark

    def _dates_or_text(self, cells: Cells, name: str, kind: str | None, text: Any) -> Any:
        encoded = without_gap_words(text, self._number_gaps).combine_chunks().dictionary_encode()
        distinct = pd.Series(encoded.dictionary, dtype="str")
        if kind == DATE or _mostly_dates(distinct):
            return self._dates(cells, name, distinct, pc.fill_null(encoded.indices, -1).to_numpy())
        return self._text(without_gap_words(text, self._gaps))

    def _dates(self, cells: Cells, name: str, values: pd.Series, codes: Array) -> Any:
        parsed = dates.to_dates(values, self._notation.day_comes_first(cells, name, values, codes))
        if parsed.isna().any():
            raise RarefoldError(
                f"{cells.place(name, _first(codes, parsed.isna()))}, which is not a date like the "
                "others. Correct it, check data.dayfirst (--dayfirst), or list the column under "
                f"data.categorical or data.drop. {REMEDY}"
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


def _no_number(cells: Cells, name: str, words: Array, mark: str, found: dict[str, Array]) -> str:
    place = cells.place(name, words[0])
    if not np.isnan(found["," if mark == "." else "."][words[0]]):
        return (
            f"{place}, and the decimal mark there is {mark!r}. If the cell is right: {SET_DECIMAL}"
        )
    return (
        f"{place}, where a number belongs ({len(words)} such cell(s)). Correct it, list it under "
        "data.missing if it means a gap, or list the column under data.categorical or data.drop. "
        f"{REMEDY}"
    )


def _would_round(column: Any) -> bool:
    """Long identifiers with gaps among them, which NumPy could only hold as floats."""
    if not pa.types.is_integer(column.type) or column.null_count in (0, len(column)):
        return False
    return bool(max(abs(end) for end in pc.min_max(column).as_py().values()) > 2**53)


def _first(codes: Array, chosen: pd.Series) -> int:
    return int(np.argmax(np.isin(codes, np.flatnonzero(chosen))))


def _is_text(text: Any, numbers: Numbers) -> bool:
    """Return whether a column is mostly words, or codes such as 1, 2, 3 and 'more'."""
    values = numbers.by_mark[max(".,", key=numbers.mark_counts.__getitem__)]
    is_word = np.isnan(values) & numbers.is_filled
    n_words = int(is_word.sum())
    if not n_words:
        return False
    present = values[~np.isnan(values)]
    if n_words > len(present):
        return True
    # One or two stray words among numbers are more likely typing mistakes than levels.
    if n_words >= max(3, MIN_WORD_SHARE * len(present)):
        is_whole = (present == np.rint(present)).all()
        if is_whole and len(np.unique(present)) <= MAX_CODES_AMONG_WORDS:
            return True
    return _are_codes(pc.unique(text.filter(is_word)))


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
    unnamed = set(cells.unnamed)
    names = [name for name in cells.names if name not in unnamed]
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
            f"The header of {cells.source} is repeated in row {row}. Delete that row, or "
            "list its first cell under data.skip (--skip)."
        )
