"""Converting each column of a file's cells to numbers, dates or categories."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.errors import RarefoldError, counted, listing
from rarefold._core.findings import Question, ask, mended
from rarefold._core.numerics import Array
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.parsing import dates
from rarefold.schema.parsing.calendar import Calendar
from rarefold.schema.parsing.cells import WIDE, Cells
from rarefold.schema.parsing.doubts import Doubt, ask_of_na, common_spellings, doubt, is_plain_word
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.notation import SET_DECIMAL, Notation
from rarefold.schema.parsing.numbers import Numbers, convert_columns, currencies, without_gap_words
from rarefold.schema.parsing.options import GAPS, NO, NUMBER_GAPS, Reading, of_column, tidy
from rarefold.schema.parsing.skipping import REMEDY, Totals, refuse_note

# The kinds that a column can be read as.
NUMBER, TEXT, DATE = "number", "text", "date"
# A number or a date, and never a code, however it is written.
MEASURE = "measure"
# A scale such as 1, 2, 3 and "more" has few distinct whole numbers, and its words are not rare.
# Fewer words than this among numbers are more likely typing mistakes, which should be reported.
MAX_CODES_AMONG_WORDS = 10
MIN_WORD_FRACTION = 0.05
MIN_WORDS = 3
# The pattern for dates is slow, and this many distinct values show whether a column has them.
DATE_SAMPLE_SIZE = 2_000
# If more of a column's cells than this need the other notation, it is the file's and no slip.
MAX_STRAY_FRACTION = 0.05
# Fractions that a file stores as text are a list of options, such as doses, up to this many.
MAX_OPTIONS = 20


class Parser:
    """Converts the chunks of one file to typed columns, with the same notation in every chunk.

    Attributes
    ----------
    reading : Reading
        The settings given, plus the notation, zones and unit that the file has shown.
    roles : RoleKeys, optional
        Given for a training table, in which a doubtful cell is a question. See `doubts`.
    sentinel_counts : dict
        For each column, how many cells held a sentinel value and were made missing.
    """

    def __init__(self, reading: Reading, roles: RoleKeys | None = None) -> None:
        self.reading = replace(reading)
        self.roles = roles
        self.calendar = Calendar(self.reading, roles)
        self.sentinel_counts: dict[str, int] = {}
        self._notation = Notation(self.reading)
        self._totals = Totals()
        self._gaps = reading.gap_words(GAPS)
        self._number_gaps = reading.gap_words(GAPS + NUMBER_GAPS)

    def parse(self, cells: Cells, kinds: Mapping[str, str | None]) -> pd.DataFrame:
        """Return the columns named in `kinds` as a typed DataFrame, indexed by row number.

        Each kind is `NUMBER`, `TEXT`, `DATE`, `MEASURE`, or None to infer it from the cells.
        """
        _refuse_second_header(cells)
        self.reading.unit = self.reading.unit or cells.unit
        if cells.is_last and self.reading.skip != NONE:
            refuse_note(cells)
        columns = self._typed_columns(cells, kinds)
        # Ambiguous columns come last, since any other column may reveal the decimal mark.
        for name, column in columns.items():
            if isinstance(column, dict):
                columns[name] = self._notation.settle(cells, name, column)
        if self.reading.skip != NONE:
            self._totals.add(cells, columns)
        common_sentinels = self.reading.sentinels_of("*")
        for name, column in columns.items():
            sentinels = self.reading.sentinels_of(name)
            if isinstance(column, np.ndarray):
                column = self._without_sentinels(name, column, sentinels + common_sentinels)
                columns[name] = _as_integers_if_whole(column)
            elif sentinels and isinstance(column, pd.Categorical):
                present = column.categories.intersection([tidy(value) for value in sentinels])
                columns[name] = column.remove_categories(present)
        # The copy joins a wide table's columns into blocks, on which all later work is quicker.
        return pd.DataFrame(
            columns, index=pd.Index(cells.rows, name="row"), copy=len(kinds) >= WIDE
        )

    def _typed_columns(self, cells: Cells, kinds: Mapping[str, str | None]) -> dict[str, Any]:
        """Return each column's values, or its values by decimal mark if the mark is still open."""
        stored = dict(zip(cells.names, cells.table.columns, strict=True))
        declared_text = set(cells.declared)
        _refuse_nested(cells, kinds)
        # A later file's own settings keep the case, and its names may differ in case.
        ticked = {Reading().find(name, kinds) for name in self.reading.blank_means_no}
        may_be_numbers = {
            name: stored[name]
            for name, kind in kinds.items()
            if pa.types.is_string(stored[name].type)
            and name not in ticked
            and (kind in (NUMBER, MEASURE) or (kind is None and name not in declared_text))
        }
        converted = convert_columns(list(may_be_numbers.values()), self._number_gaps)
        columns = {}
        for name, kind in kinds.items():
            if name in ticked:
                text = without_gap_words(stored[name].cast(pa.string()), self._gaps)
                columns[name] = self._categories(
                    name, pc.if_else(pc.is_null(stored[name], nan_is_null=True), NO, text)
                )
            elif name in may_be_numbers:
                columns[name] = self._undeclared_column(cells, name, kind, next(converted))
            else:
                columns[name] = self._declared_column(cells, name, kind)
        return columns

    def parse_text(self, text: pd.Series, kind: str | None) -> pd.Series:
        """Convert a DataFrame's column of text by the same rules as a column in a file."""
        parsed = self.parse(Cells.from_text(text), {str(text.name): kind})
        return parsed.iloc[:, 0].set_axis(text.index)

    def dates_of(self, values: pd.Series) -> pd.Series:
        """Convert a DataFrame's column of dates or text as a file's column of dates would be."""
        is_plain = isinstance(values.dtype, np.dtype | pd.DatetimeTZDtype)
        if is_plain and values.dtype.kind == "M":
            return self.calendar.settled(values)
        return self.parse_text(values, DATE)

    def as_dates_if_compact(self, times: pd.Series) -> pd.Series:
        """Return a training table's time column as dates if it has numbers such as 20250131."""
        texts = pd.Series(times.dropna().unique()[:DATE_SAMPLE_SIZE]).astype("str")
        if times.dtype.kind not in "fiu" or not texts.str.fullmatch(dates.COMPACT).all():
            return times
        return self.parse_text(times, DATE) if len(texts) else times

    def _without_sentinels(self, name: str, values: Array, sentinels: list[Any]) -> Array:
        """Return the values with NaN in place of the sentinels, and count those."""
        if not sentinels:
            return values
        # The sentinels take the column's precision, so that they match values stored as float32.
        precision = np.result_type(values.dtype, np.float32)
        is_sentinel = np.isin(values, np.array(sentinels, precision))
        self.sentinel_counts[name] = self.sentinel_counts.get(name, 0) + int(is_sentinel.sum())
        return np.where(is_sentinel, np.nan, values)

    def _declared_column(self, cells: Cells, name: str, kind: str | None) -> Any:
        """Convert a column whose type is given by the file or by the settings."""
        column = cells.table[name]
        if pa.types.is_duration(column.type):
            return column.to_pandas().array
        if not pa.types.is_string(column.type):
            if kind in (NUMBER, MEASURE) or (kind is None and not _would_round(column)):
                return column.to_numpy()
            column = cells.text(name)
        if kind == TEXT:
            return self._categories(name, column)
        if kind is None:
            options = pc.unique(column)
            distinct = next(convert_columns([options], self._number_gaps))
            if distinct.is_plain and distinct.mark_counts["."] and len(options) > MAX_OPTIONS:
                mended(
                    f"{name!r} is stored as text, and read as the numbers that it holds. If they "
                    "are codes, list it under data.categorical."
                )
                return next(convert_columns([column], self._number_gaps)).by_mark["."]
        return self._dates_or_text(cells, name, kind, column)

    def _undeclared_column(
        self, cells: Cells, name: str, kind: str | None, numbers: Numbers
    ) -> Any:
        """Return a column of text as numbers if it holds numbers, and else as dates or text."""
        if kind is None and numbers.has_codes:
            return self._categories(name, without_gap_words(cells.table[name], self._number_gaps))
        if kind is None and not numbers.is_filled.any():
            # Words such as "none" are missing values only among numbers.
            text = without_gap_words(cells.table[name], self.reading.gap_words(GAPS, name))
            if text.null_count < len(text):
                return self._categories(name, text)
        if kind != NUMBER and not numbers.is_plain and _is_text(cells.table[name], numbers):
            return self._dates_or_text(cells, name, kind, cells.table[name])

        mark = self._notation.mark_for(name, numbers.mark_counts)
        unreadable = np.isnan(numbers.by_mark[mark]) & numbers.is_filled
        if unreadable.any():
            positions = np.flatnonzero(unreadable)
            is_otherwise = ~np.isnan(numbers.by_mark["," if mark == "." else "."][positions])
            message = _not_a_number_message(cells, name, positions, mark, is_otherwise[0])
            self._unreadable(cells, name, positions, is_otherwise, "a number", message)
            for values in numbers.by_mark.values():
                values[positions] = np.nan
        if not numbers.is_plain:
            self._check_currency(cells, name)
        if numbers.mark_counts[mark]:
            self._notation.show(name, mark, numbers.mark_counts[mark])
            if numbers.is_plain and self._notation.training_mark(name) in (None, mark):
                return numbers.by_mark[mark]
        return numbers.by_mark

    def _unreadable(
        self, cells: Cells, name: str, positions: Array, is_otherwise: Array, what: str, text: str
    ) -> None:
        """Ask about the cells at `positions`, or doubt their rows. `text` describes the first.

        `is_otherwise` says which of them the other decimal mark or order of dates would read.
        """
        if is_otherwise.sum() > max(1, MAX_STRAY_FRACTION * len(cells.rows)):
            raise RarefoldError(text)
        if not self.roles:
            doubt(
                Doubt(cells.rows[positions], name, f"{name!r} is not {what}"), RarefoldError(text)
            )
            return
        words = pc.unique(cells.text(name).take(positions)).to_pylist()
        answers: dict[str, Any] = {}
        if len(words) <= MAX_OPTIONS:
            answers["If such cells are missing values"] = {"data.missing": words}
        ask(Question(text, answers | self._other_uses(name)))

    def _other_uses(self, name: str) -> dict[str, Any]:
        """Return the answers that spare a feature from being read as numbers or dates."""
        assert self.roles is not None
        roles = self.roles
        if name in (roles.target, roles.time, roles.amount, roles.follow_up, roles.exposure):
            return {"Otherwise correct the cells": {}}
        return {
            "If the column holds categories": {"data.categorical": [name]},
            "To do without it": {"data.drop": [name]},
        }

    def _check_currency(self, cells: Cells, name: str) -> None:
        """Ask if a training column mixes currencies, and doubt later amounts in another one."""
        known = of_column(self.reading.currencies, name)
        if not self.roles and (not known or self.reading.was_accepted):
            return
        signs = currencies(cells.table[name])
        found = signs.dropna().unique().tolist()
        if not self.roles:
            positions = np.flatnonzero(signs.notna() & (signs != known))
            if len(positions):
                place = cells.place(name, positions[0])
                error = RarefoldError(f"{place}, and was in {known} in training. Convert it.")
                doubt(Doubt(cells.rows[positions], name, f"{name!r} is not in {known}"), error)
        elif len(found) > 1:
            text = f"Column {name!r} mixes the currencies {listing(found)}. Convert them to one."
            ask(Question(text, self._other_uses(name)))
        elif found:
            self.reading.currencies = {**self.reading.currencies, name: found[0]}

    def _dates_or_text(self, cells: Cells, name: str, kind: str | None, text: Any) -> Any:
        """Return a column as dates if `kind` or most of its values say so, and else as text."""
        encoded = without_gap_words(text, self._number_gaps).combine_chunks().dictionary_encode()
        distinct = pd.Series(encoded.dictionary, dtype="str")
        if kind == DATE or _mostly_dates(distinct):
            return self._dates(cells, name, distinct, pc.fill_null(encoded.indices, -1).to_numpy())
        return self._categories(name, text)

    def _dates(self, cells: Cells, name: str, distinct: pd.Series, codes: Array) -> Any:
        """Return each row's date. `codes` gives its position among the `distinct` texts."""
        dayfirst = self._notation.day_comes_first(cells, name, distinct, codes)
        parsed = self.calendar.read(name, distinct, dayfirst)
        if parsed.isna().any():
            positions = np.flatnonzero(np.isin(codes, np.flatnonzero(parsed.isna())))
            message = (
                f"{cells.place(name, positions[0])}, which is not a date like the others. Correct "
                "it, list it under data.missing if it means a missing value, check data.dayfirst "
                f"(--dayfirst), or list the column under data.categorical or data.drop. {REMEDY}"
            )
            other_order = dates.to_dates(distinct[parsed.isna()], not dayfirst).dropna()
            is_otherwise = np.isin(codes[positions], other_order.index)
            self._unreadable(cells, name, positions, is_otherwise, "a date", message)
        values = pd.Series(parsed.array.take(codes, allow_fill=True), cells.rows, name=name)
        return self.calendar.settled(
            values, np.append(dates.have_zones(distinct), False)[codes]
        ).array

    def _keeps_case(self, name: str, counts: Mapping[str, int]) -> bool:
        """Return whether letter case tells a training column's values apart, as in AA and Aa."""
        roles = self.roles
        if not roles or self.reading.keep_case or self.reading.find(name, self.reading.merge_case):
            return False
        if name == roles.id or name == roles.entity:
            return name == roles.id or roles.exact_entities
        if not (spellings := common_spellings(counts)):
            return False
        has_role = name in (roles.target, roles.group, roles.site)
        # Two words are an answer or a label, even where no role says so.
        is_answer = has_role or len({text.casefold() for text in counts}) == 2
        if is_answer and all(is_plain_word(text) for twins in spellings for text in twins):
            return False
        text = f"Column {name!r} has many rows of each of {listing(spellings[0])}"
        if has_role:
            answers: dict[str, Any] = {
                "If they differ": {"data.keep_case": True},
                "If they are the same": {"data.merge_case": [name]},
            }
            ask(Question(f"{text}.", answers))
        else:
            mended(f"{text}, which are kept apart. To join them, list it under data.merge_case.")
        return not has_role

    def _categories(self, name: str, text: Any) -> pd.Categorical:
        """Return text as categories, with each value in its most frequent spelling."""
        if self.roles and pc.any(pc.is_in(text, pa.array(["NA", "Na"]))).as_py():
            ask_of_na(name, pc.unique(text).drop_null().to_pylist(), self.reading)
        text = without_gap_words(text, self.reading.gap_words(GAPS, name))
        encoded = text.combine_chunks().dictionary_encode()
        codes = pc.fill_null(encoded.indices, -1).to_numpy()
        spellings = [tidy(value) for value in encoded.dictionary.to_pylist()]
        counts = np.bincount(codes[codes >= 0], minlength=len(spellings))
        normal_forms = [self.reading.fold(spelling) for spelling in spellings]
        if len(set(normal_forms)) < len(spellings):
            totals: Counter[str] = Counter()
            for spelling, count in zip(spellings, counts.tolist(), strict=True):
                totals[spelling] += count
            normal_forms = spellings if self._keeps_case(name, totals) else normal_forms
        most_frequent: dict[str, str] = {}
        for position in np.argsort(-counts, kind="stable"):
            most_frequent.setdefault(normal_forms[position], spellings[position])
        merged = pd.Series([most_frequent[form] for form in normal_forms], dtype="str")
        return pd.Categorical(merged).take(codes, allow_fill=True)


def _not_a_number_message(
    cells: Cells, name: str, positions: Array, mark: str, has_other_mark: bool
) -> str:
    """Return the error message for the cells at `positions`, which `mark` cannot read."""
    place = cells.place(name, positions[0])
    if has_other_mark:
        return (
            f"{place}, and the decimal mark there is {mark!r}. If the cell is right: {SET_DECIMAL}"
        )
    return (
        f"{place}, where a number belongs ({counted(len(positions), 'such cell')}). Correct it, "
        "list it under data.missing if it means a missing value, or list the column under "
        f"data.categorical or data.drop. {REMEDY}"
    )


def _would_round(column: Any) -> bool:
    """Return whether converting an integer column to NumPy would change some of its values.

    Missing values force it into floats, which cannot hold long identifiers exactly.
    """
    if not pa.types.is_integer(column.type) or column.null_count in (0, len(column)):
        return False
    return bool(max(abs(end) for end in pc.min_max(column).as_py().values()) > 2**53)


def _is_text(text: Any, numbers: Numbers) -> bool:
    """Return whether a column is mostly words, or codes such as 1, 2, 3 and 'more'."""
    values = numbers.by_mark[max(".,", key=numbers.mark_counts.__getitem__)]
    is_word = np.isnan(values) & numbers.is_filled
    n_words = int(is_word.sum())
    if not n_words:
        return False
    present = values[~np.isnan(values)]
    if n_words > len(present):
        # A test that most patients never had is "not done", and still a measurement.
        has_few_words = len(pc.unique(text.filter(is_word))) <= MIN_WORDS
        return not (has_few_words and len(np.unique(present[present % 1 != 0])) > MAX_OPTIONS)
    if n_words >= max(MIN_WORDS, MIN_WORD_FRACTION * len(present)):
        is_whole = (present == np.rint(present)).all()
        if is_whole and len(np.unique(present)) <= MAX_CODES_AMONG_WORDS:
            return True
    return _are_codes(pc.unique(text.filter(is_word)))


def _are_codes(words: Any) -> bool:
    """Return whether the words among a column's numbers are all codes, like V45 and E885.9."""
    shaped = pc.match_substring_regex(words, r"^([A-Za-z]{1,3}\d[\d.]*[A-Za-z]?|\d+[A-Z]\d+)$")
    return len(words) > 1 and bool(pc.all(shaped).as_py())


def _mostly_dates(distinct: pd.Series) -> bool:
    sample = distinct[:DATE_SAMPLE_SIZE]
    return dates.look_like_dates(sample).mean() > 0.5 and not dates.are_clock_times(sample)


def _as_integers_if_whole(values: Array) -> Array:
    """Return the values as int64 if all are whole and none is missing, and otherwise unchanged."""
    if values.dtype.kind != "f":
        return values.astype(np.int64) if values.max(initial=0) < 2**63 else values
    with np.errstate(invalid="ignore"):
        whole = values.astype(np.int64)
    return whole if (whole == values).all() else values


def _refuse_nested(cells: Cells, kinds: Mapping[str, str | None]) -> None:
    """Raise an error if a column of lists or records is to be read, unless as declared text."""
    for name in cells.nested:
        if kinds.get(name, TEXT) != TEXT:
            raise RarefoldError(
                f"Column {name!r} of {cells.source} holds lists or records. Give each value a "
                "column of its own, or list the column under data.drop or data.categorical."
            )


def _refuse_second_header(cells: Cells) -> None:
    """Raise an error if a row repeats the column names, as where two files were concatenated."""
    unnamed = set(cells.unnamed)
    names = [name for name in cells.names if name not in unnamed]
    if len(names) < 2:
        return
    is_header: Any = True
    for name in names:
        if not pa.types.is_string(cells.table[name].type):
            return
        is_header = pc.and_(is_header, pc.equal(cells.table[name], name))
        if not pc.any(is_header).as_py():
            return
    row = cells.rows[pc.index(is_header, True).as_py()]
    raise RarefoldError(
        f"The header of {cells.source} is repeated in row {row}. Delete that row, or "
        "list its first cell under data.skip (--skip)."
    )
