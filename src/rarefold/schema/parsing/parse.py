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
from rarefold.schema.parsing import dates, numbers
from rarefold.schema.parsing.cells import WIDE, Cells, blank_where, end_to_end
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.notation import SET_DECIMAL, Notation
from rarefold.schema.parsing.options import GAPS, NUMBER_GAPS, Reading, tidy
from rarefold.schema.parsing.skipping import REMEDY, Totals, refuse_note

NUMBER, TEXT, DATE = "number", "text", "date"
# A number or a date, and never a code, however it is written.
MEASURE = "measure"
CODES = object()
CELLS_TOGETHER = 1_000_000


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
        plain = self._plain_together(cells, kinds) if len(kinds) >= WIDE else {}
        columns = {
            name: plain[name] if name in plain else self._column(cells, name, kind)
            for name, kind in kinds.items()
        }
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

    def _plain_together(self, cells: Cells, kinds: Mapping[str, str | None]) -> dict[str, Array]:
        """The columns of a wide table that are plain numbers, which `_column` would find slowly."""
        texts = {
            name: one
            for name, one in zip(cells.names, cells.table.columns, strict=True)
            if one.type == pa.string()
        }
        declared, found = set(cells.declared), {}
        names = [
            name
            for name, kind in kinds.items()
            if name in texts
            and self._notation.takes_plain(name)
            and (kind == NUMBER or (kind is None and name not in declared))
        ]
        for start in range(0, len(names), size := max(1, CELLS_TOGETHER // len(cells.rows))):
            group = names[start : start + size]
            text = _without(end_to_end([texts[name] for name in group]), self._gaps)
            values, is_plain, shows_point = numbers.plain_columns(text, len(group))
            for slot in np.flatnonzero(is_plain).tolist():
                found[group[slot]] = values[slot]
                if shows_point[slot]:
                    self._notation.show(group[slot], ".")
        return found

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
        is_declared = kind is None and name in cells.declared
        if not pa.types.is_string(column.type):
            if kind in (NUMBER, MEASURE) or (kind is None and not _would_round(column)):
                return column.to_numpy()
            column, is_declared = column.cast(pa.string()), True
        may_be_numbers = kind in (None, NUMBER, MEASURE) and not is_declared
        is_clean = may_be_numbers and not self.reading.missing and _starts_plain(column)
        if is_clean and isinstance(plain := self._plain(name, column, kind), np.ndarray):
            return plain
        text = _without(column, self._gaps)
        if kind == TEXT:
            return self._text(text)
        strict = _without(text, self._number_gaps)
        only_words = kind is None and text.null_count < strict.null_count == len(strict)
        if (
            may_be_numbers
            and not only_words
            and (plain := self._plain(name, strict, kind)) is not None
        ):
            return self._text(strict) if plain is CODES else plain
        encoded = strict.combine_chunks().dictionary_encode()
        codes = pc.fill_null(encoded.indices, -1).to_numpy()
        if (
            may_be_numbers
            and (found := self._numbers(cells, name, kind, encoded, codes)) is not None
        ):
            return found
        values = pd.Series(encoded.dictionary, dtype="str")
        if kind == DATE or _mostly_dates(values):
            return self._dates(cells, name, values, codes)
        if (
            is_declared
            and len(values)
            and numbers.plain_numbers(strict) is not None
            and numbers.shows_point(strict)
        ):
            warn(f"{cells.source} stores {name!r} as text, so its numbers are taken as categories.")
        return self._text(text)

    def _plain(self, name: str, text: Any, kind: str | None) -> Any:
        """Numbers as programs write them, if they mean what they say. Otherwise CODES or None."""
        if (plain := numbers.plain_numbers(text)) is None:
            return None
        if numbers.shows_point(text):
            if not self._notation.takes_plain(name):
                return None
            self._notation.show(name, ".")
        elif pc.any(pc.match_substring(text, ".")).as_py():
            return None  # beside decimal commas, 1.234 is a thousand
        elif kind is None and numbers.has_codes(text):
            return CODES
        return plain

    def _numbers(
        self, cells: Cells, name: str, kind: str | None, encoded: Any, codes: Array
    ) -> Any:
        """The values under each decimal mark, or None if the column is text."""
        distinct = numbers.readings(pa.chunked_array([encoded.dictionary]))
        found = {mark: np.append(values, np.nan)[codes] for mark, values in distinct.items()}
        shown = numbers.marks_shown(found)
        likelier, mark = max(".,", key=shown.__getitem__), self._notation.mark_for(name, shown)
        words = np.flatnonzero(np.isnan(found[mark]) & (codes >= 0))
        if kind != NUMBER and (
            _is_text(found[likelier], int((np.isnan(found[likelier]) & (codes >= 0)).sum()))
            or _are_codes(encoded.dictionary.filter(np.isnan(distinct[likelier])))
        ):
            return None
        if len(words):
            raise RarefoldError(_no_number(cells, name, words, mark, found))
        if shown[mark]:
            self._notation.show(name, mark)
        return found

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


def _starts_plain(column: Any) -> bool:
    return numbers.plain_numbers(column.slice(0, 500)) is not None


def _without(text: Any, gaps: Any) -> Any:
    words = pa.array([str(gap).strip().lower() for gap in gaps], pa.string())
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
