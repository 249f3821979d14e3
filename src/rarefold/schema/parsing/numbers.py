"""Converting text to numbers, with either decimal mark, thousands separators or currency signs."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold._core.numerics import Array
from rarefold.schema.parsing.cells import (
    MAX_EXACT_DIGITS,
    WIDE,
    Cells,
    blank_where,
    concatenate_columns,
)

# Short columns are converted together up to this many cells, since each call to Arrow has a fixed
# cost that would dominate in a table of thousands of columns.
CELLS_TOGETHER = 100_000
# Enough cells to reveal a column of words, and few enough to cost nothing.
PROBE_CELLS = 100
# What Arrow converts to a float: numbers with no formatting.
_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity|nan(\(\w*\))?))$"
# Thousands separators, by decimal mark. The second form of grouping is India's: 12,34,567.
_GROUPED = {
    ".": r"^[-+]?[1-9](\d{0,2}(,\d{3})+|\d?(,\d\d)+,\d{3})(\.\d*)?$",
    ",": r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?$",
}
CURRENCY = "[$€£¥₹₩₽₺₪]"
# Patterns and their replacements, in order: Unicode minus signs; currency and percent signs;
# brackets or a trailing minus for a negative number; spaces or apostrophes between thousands.
_TIDYING = (
    (r"[−–]", "-"),
    (rf"^([-+(]?)\s*{CURRENCY}\s*|[\s\x{{a0}}\x{{202f}}]*(?:{CURRENCY}|%)$", r"\1"),
    (r"^\((.*)\)$|^([\d.,]+)-$", r"-\1\2"),
    (r"(\d)[ \x{a0}\x{202f}'’](\d{3})", r"\1\2"),
    (r"(\d{4})[ \x{a0}\x{202f}'’](\d{3})", r"\1\2"),
)


@dataclass
class Numbers:
    """The cells of one column of text, converted to numbers.

    Attributes
    ----------
    by_mark : dict
        The values under each decimal mark, with NaN where a cell is not a number.
    is_filled : ndarray
        Which cells are not missing values.
    mark_counts : dict
        For each decimal mark, how many cells are numbers under that mark only.
    is_plain : bool
        Whether every filled cell is a number with no formatting, such as -1.5e3.
    has_codes : bool
        Whether all are whole numbers, and some have a leading zero or too many digits for a float.
    """

    by_mark: dict[str, Array]
    is_filled: Array
    mark_counts: dict[str, int]
    is_plain: bool
    has_codes: bool


def convert_columns(columns: Sequence[Any], gap_words: Collection[str] = ()) -> Iterator[Numbers]:
    """Yield the `Numbers` of each of these equally long Arrow columns of text.

    `gap_words` are the words that mean a missing value.
    """
    n_rows = len(columns[0]) if columns else 0
    group_size = max(1, CELLS_TOGETHER // max(1, n_rows))
    # A word such as -999 would convert, so it has to be removed first.
    numeric_gaps = [word for word in gap_words if re.search(r"\d\.?$|inf", word)]
    for start in range(0, len(columns), group_size):
        group = columns[start : start + group_size]
        text = concatenate_columns(group)
        if numeric_gaps:
            text = without_gap_words(text, numeric_gaps)
        yield from _convert_group(text, gap_words, len(group))


def readings(text: pa.ChunkedArray) -> dict[str, Array]:
    """Return the cells as numbers under each decimal mark, with NaN where a cell is not one."""
    return next(convert_columns([text])).by_mark


def count_decimal_marks(found: dict[str, Array]) -> dict[str, int]:
    """Count, for each decimal mark, the cells that are numbers under that mark only.

    `found` holds one column's values under each mark, as `readings` returns them.
    """
    with_point = ~np.isnan(found["."])
    with_comma = ~np.isnan(found[","])
    return {".": int((with_point & ~with_comma).sum()), ",": int((with_comma & ~with_point).sum())}


def currencies(text: Any) -> pd.Series:
    """Return each cell's currency sign, or NaN if it has none."""
    found = pc.extract_regex(text, f"(?P<sign>{CURRENCY})")
    return pd.Series(pc.struct_field(found, "sign"), dtype="str")


def without_gap_words(text: Any, gap_words: Collection[str]) -> Any:
    """Replace the words that mean a missing value with nulls, in any letter case."""
    return blank_where(text, _is_among(text, gap_words))


def _is_among(text: Any, words: Collection[str]) -> Any:
    """Return an Arrow mask of the cells that equal one of `words`, in any letter case."""
    lower_case = pa.array([word.strip().lower() for word in words], pa.string())
    return pc.is_in(pc.utf8_lower(text), lower_case)


def _convert_group(
    text: pa.ChunkedArray, gap_words: Collection[str], n_columns: int
) -> Iterator[Numbers]:
    """Convert equally long columns that are joined end to end, and yield each one's result."""
    with_point, is_formatted = _cast(text)
    is_formatted[is_formatted] = ~_as_mask(_is_among(text.filter(is_formatted), gap_words))
    is_filled = is_formatted | ~np.isnan(with_point)
    lengths = pc.fill_null(pc.binary_length(text), 0).to_numpy()
    point_positions = pc.fill_null(pc.find_substring(text, "."), -1).to_numpy()
    has_point = is_filled & (point_positions >= 0)

    # With decimal commas, 1.234 is a whole number and 1.23 is not a number at all. Patterns are
    # slow, so here and below a cheap test first picks the cells that could match.
    with_comma = np.where(has_point, np.nan, with_point)
    is_grouped = has_point & (lengths - point_positions == len(".234")) & (np.abs(with_point) >= 1)
    is_grouped[is_grouped] = _matches(text.filter(is_grouped), _GROUPED[","])
    with_comma[is_grouped] = np.rint(1_000 * with_point[is_grouped])

    if is_formatted.any():
        distinct = text.filter(is_formatted).combine_chunks().dictionary_encode()
        by_mark = _without_formatting(pa.chunked_array([distinct.dictionary]))
        with_point[is_formatted] = by_mark["."][distinct.indices]
        with_comma[is_formatted] = by_mark[","][distinct.indices]

    has_leading_zero = _as_mask(pc.starts_with(text, "0")) & (lengths > 1)
    is_code = ~has_point & (has_leading_zero | (lengths > MAX_EXACT_DIGITS))
    is_code[is_code] = _matches(text.filter(is_code), r"^\d+$")

    n_rows = len(text) // n_columns
    for column in range(n_columns):
        cells = slice(column * n_rows, (column + 1) * n_rows)
        by_mark = {".": with_point[cells], ",": with_comma[cells]}
        is_plain = not is_formatted[cells].any()
        has_codes = bool(is_plain and is_code[cells].any() and not has_point[cells].any())
        yield Numbers(by_mark, is_filled[cells], count_decimal_marks(by_mark), is_plain, has_codes)


def _cast(text: pa.ChunkedArray) -> tuple[Array, Array]:
    """Return the plain numbers with NaN for other cells, and a mask of the other filled cells."""
    try:
        # Arrow is slow to fail on a whole column of words, so a few cells are tried first.
        text.slice(0, PROBE_CELLS).cast(pa.float64())
        values = text.cast(pa.float64())
        is_other = np.zeros(len(text), bool)
    except pa.ArrowInvalid:
        is_other = _as_mask(pc.invert(pc.match_substring_regex(text, _PLAIN)))
        values = blank_where(text, is_other).cast(pa.float64())
    return np.array(values.to_numpy()), is_other


def _without_formatting(text: pa.ChunkedArray) -> dict[str, Array]:
    """Strip currency signs, brackets and separators, and return the values under each mark."""
    is_percent = _as_mask(pc.ends_with(text, "%"))
    for pattern, replacement in _TIDYING:
        text = pc.replace_substring_regex(text, pattern, replacement)
    by_mark = {}
    for mark, separator in (".,", ",."):
        is_grouped = pc.match_substring_regex(text, _GROUPED[mark])
        bare = pc.if_else(is_grouped, pc.replace_substring(text, separator, ""), text)
        bare = blank_where(bare, pc.match_substring(bare, separator))
        values, _ = _cast(pc.replace_substring(bare, mark, "."))
        by_mark[mark] = np.where(is_percent, values / 100, values)
    return by_mark


def _matches(text: pa.ChunkedArray, pattern: str) -> Array:
    return _as_mask(pc.match_substring_regex(text, pattern))


def _as_mask(flags: pa.ChunkedArray) -> Array:
    """Convert Arrow's booleans to NumPy's, with False for null."""
    return pc.fill_null(flags, False).to_numpy()


# Measurements beyond a limit of detection, such as <0.5 or >100.
# Such a cell becomes the limit itself, and an added 0/1 column records that it was beyond the
# limit.

# The suffix of each flag column's name, and the signs that set the flag.
SIGNS = {"_below_limit": "<≤", "_above_limit": ">≥"}
_ALL_SIGNS = "".join(SIGNS.values())


def limit_flag_sources(wanted: Collection[str]) -> dict[str, tuple[str, str]]:
    """Map each limit flag among the column names `wanted` to its measurement and its suffix.

    >>> limit_flag_sources(["lead", "lead_below_limit", "zinc_above_limit"])
    {'lead_below_limit': ('lead', '_below_limit')}
    """
    flags = {}
    for name in wanted:
        for suffix in SIGNS:
            if name.endswith(suffix) and name.removesuffix(suffix) in wanted:
                flags[name] = (name.removesuffix(suffix), suffix)
    return flags


def find_limit_flags(
    cells: Cells, names: Collection[str], gaps: Collection[str]
) -> list[tuple[str, str]]:
    """Return (column, suffix) for each limit flag that the columns in `names` need.

    A column needs one if it holds numbers, of which some but not all follow a sign such as "<".
    `gaps` are the words that mean a missing value.
    """
    text_columns = {
        name: column
        for name, column in zip(cells.names, cells.table.columns, strict=True)
        if name in names and pa.types.is_string(column.type)
    }
    # Most files have no sign at all, and a single pass over a wide table shows that.
    if len(text_columns) >= WIDE and not _has_signs(
        concatenate_columns(list(text_columns.values()))
    ):
        return []
    limits = []
    for name, column in text_columns.items():
        if not _has_signs(column):
            continue
        values = pc.unique(column).drop_null()
        values = pa.chunked_array([values.filter(~np.isin(pc.utf8_lower(values), list(gaps)))])
        as_numbers = np.fmax(*readings(_without_signs(values, _ALL_SIGNS)).values())
        # If every value has a sign, as in <30 and >30, they are categories.
        if np.isnan(as_numbers).any() or _is_signed(values).all():
            continue
        for suffix, signs in SIGNS.items():
            if _is_signed(values, signs).any() and name + suffix not in cells.names:
                limits.append((name, suffix))
    return limits


def with_flags(cells: Cells, limits: Collection[tuple[str, str]]) -> Cells:
    """Strip the signs from each (column, suffix) in `limits`, and append its 0/1 flag column."""
    table = cells.table
    for name, suffix in limits:
        flags = np.zeros(len(table), np.int64)
        column = table[name]
        if pa.types.is_string(column.type):
            flags += _is_signed(column, SIGNS[suffix])
            position = table.column_names.index(name)
            table = table.set_column(position, name, _without_signs(column, SIGNS[suffix]))
        table = table.append_column(name + suffix, pa.array(flags))
    declared = [name for name in cells.declared if name not in dict(limits)]
    return replace(cells, table=table, declared=declared) if limits else cells


def frame_with_flags(frame: pd.DataFrame, limits: Collection[tuple[str, str]]) -> pd.DataFrame:
    """Strip the signs and append the 0/1 limit flags, as `with_flags` does, in a DataFrame.

    A DataFrame's column may mix text such as "<0.5" with numbers.
    """
    for name, suffix in limits:
        values = frame[name].astype(object)
        signs = tuple(SIGNS[suffix])
        is_signed = np.array(
            [isinstance(cell, str) and cell.lstrip().startswith(signs) for cell in values], bool
        )
        changes = {f"{name}{suffix}": is_signed.astype(np.int64)}
        if is_signed.any():
            changes[name] = values.to_numpy(copy=True)
            changes[name][is_signed] = [
                cell.lstrip(" =" + SIGNS[suffix]) for cell in values[is_signed]
            ]
        frame = frame.assign(**changes)
    return frame


def _has_signs(text: pa.ChunkedArray) -> bool:
    """Return whether any cell starts with a sign such as "<"."""
    # Every sign sorts after the digits, so one quick pass rules out a column of plain numbers.
    return (pc.max(text).as_py() or "") >= "<" and bool(_is_signed(text).any())


def _is_signed(text: pa.ChunkedArray, signs: str = _ALL_SIGNS) -> np.ndarray:
    """Return a mask of the cells that start with one of `signs`."""
    starts = [pc.fill_null(pc.starts_with(text, sign), False).to_numpy() for sign in signs]
    return np.logical_or.reduce(starts)


def _without_signs(text: pa.ChunkedArray, signs: str) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, f"^[{signs}]=? *", "")
