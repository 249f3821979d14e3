"""Measurements beyond a limit of detection, such as <0.5 or >100.

Such a cell becomes the limit itself, and an added 0/1 column records that it was beyond the limit.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold.schema.parsing import numbers
from rarefold.schema.parsing.cells import WIDE, Cells, concatenate_columns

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
        as_numbers = np.fmax(*numbers.readings(_without_signs(values, _ALL_SIGNS)).values())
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
