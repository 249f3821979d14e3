"""Measurements beyond an instrument's limit, such as <0.5: the limit as the number, and a flag."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rarefold.schema.parsing import numbers
from rarefold.schema.parsing.cells import WIDE, Cells, end_to_end

# Each flag's name after the column's, and the signs that raise it.
SIGNS = {"_below_limit": "<≤", "_above_limit": ">≥"}


def flags_made_from(wanted: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each wanted column that can be made from another, with that column and its suffix."""
    ends = ((name, suffix) for name in wanted if name.endswith("_limit") for suffix in SIGNS)
    return {
        name: (name.removesuffix(suffix), suffix)
        for name, suffix in ends
        if name.endswith(suffix) and name.removesuffix(suffix) in wanted
    }


def found_limits(
    cells: Cells, names: Collection[str], gaps: Collection[str]
) -> list[tuple[str, str]]:
    """The columns of numbers in which some follow a sign, each with that sign's suffix."""
    texts = {
        name: one
        for name, one in zip(cells.names, cells.table.columns, strict=True)
        if name in names and pa.types.is_string(one.type)
    }
    # Most files have no sign at all, and one look at all of a wide one's columns shows that.
    if len(texts) >= WIDE and not _has_signs(end_to_end(list(texts.values()))):
        return []
    found = []
    for name, column in texts.items():
        if not _has_signs(column):
            continue
        values = pc.unique(column).drop_null()
        values = pa.chunked_array([values.filter(~np.isin(pc.utf8_lower(values), list(gaps)))])
        either = np.fmax(*numbers.readings(_bare(values, "".join(SIGNS.values()))).values())
        # Bands such as <30 and >30 are categories.
        if not np.isnan(either).any() and not _is_signed(values).all():
            signed = [suffix for suffix, signs in SIGNS.items() if _is_signed(values, signs).any()]
            found += [(name, suffix) for suffix in signed if name + suffix not in cells.names]
    return found


def with_flags(cells: Cells, limits: Collection[tuple[str, str]]) -> Cells:
    """Those columns without their signs, and a column of 0 and 1 for each."""
    table = cells.table
    for name, suffix in limits:
        flags = np.zeros(len(table), np.int64)
        if pa.types.is_string((column := table[name]).type):
            flags += _is_signed(column, SIGNS[suffix])
            table = table.set_column(
                table.column_names.index(name), name, _bare(column, SIGNS[suffix])
            )
        table = table.append_column(name + suffix, pa.array(flags))
    declared = [name for name in cells.declared if name not in dict(limits)]
    return replace(cells, table=table, declared=declared) if limits else cells


def frame_with_flags(frame: pd.DataFrame, limits: Collection[tuple[str, str]]) -> pd.DataFrame:
    """`with_flags` for a frame, in which such a column may mix text and numbers."""
    for name, suffix in limits:
        values, signs = frame[name].astype(object), tuple(SIGNS[suffix])
        is_signed = np.array(
            [isinstance(one, str) and one.lstrip().startswith(signs) for one in values], bool
        )
        changes = {f"{name}{suffix}": is_signed.astype(np.int64)}
        if is_signed.any():
            changes[name] = values.to_numpy(copy=True)
            changes[name][is_signed] = [
                one.lstrip(" =" + SIGNS[suffix]) for one in values[is_signed]
            ]
        frame = frame.assign(**changes)
    return frame


def _has_signs(text: pa.ChunkedArray) -> bool:
    # Every sign sorts after the digits, so one quick pass rules out a column of plain numbers.
    return (pc.max(text).as_py() or "") >= "<" and bool(_is_signed(text).any())


def _is_signed(text: pa.ChunkedArray, signs: str = "".join(SIGNS.values())) -> np.ndarray:
    starts = [pc.fill_null(pc.starts_with(text, sign), False).to_numpy() for sign in signs]
    return np.logical_or.reduce(starts)


def _bare(text: pa.ChunkedArray, signs: str) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, f"^[{signs}]=? *", "")
