"""What in a table would spoil a result. Each finding is meant to be rare, and says what to do."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from rarefold._core.errors import listing
from rarefold._core.numerics import Array, evenly, float_columns, is_number
from rarefold.schema.column import CHANNEL, FREE_TEXT, NUMBER
from rarefold.schema.identifiers import NUMBERED, REPEATED, UNIQUE
from rarefold.schema.infer import EMPTY
from rarefold.schema.repeats import number_copies
from rarefold.schema.schema import Schema

SURVEY_ROWS = 20_000
FEW_RARE_ROWS = 20
GIVES_AWAY = 0.995
# Where more columns than this each tell the class, the task is easy and none of them is a leak.
MOST_LEAKS = 3
# Fewer copies than this share of the rows change no figure.
COPIES_WORTH_NAMING = 0.004
# A finding's kind, its columns and its message.
Finding = tuple[str, list[str], str]


def _about(kind: str, names: list[str], problem: str, remedy: str) -> Iterator[Finding]:
    if names:
        yield kind, names, f"{problem}: {listing(names)}. {remedy}"


def about_columns(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """For conformed rows."""

    def left_out(*reasons: str) -> list[str]:
        return [name for name, why in schema.left_out.items() if why in reasons]

    yield from _about(
        "empty", left_out(EMPTY), "Empty columns", "Check the export, or list them under data.drop."
    )
    yield from _about(
        "identifier",
        left_out(UNIQUE, NUMBERED),
        "Identifiers are left out, and copied into the predictions",
        "If one is a measurement, list it under data.keep.",
    )
    if (shared := left_out(REPEATED)) and not schema.group:
        yield from _about(
            "repeated_identifier",
            shared,
            "Several rows share each value of an identifier, which is left out",
            f"Add --group {shared[0]!r} (data.group), or the test rows will flatter the model.",
        )
    survey, numbers = rows.iloc[evenly(len(rows), SURVEY_ROWS)], schema.of_kind(NUMBER)
    plain = [
        name
        for name, column in schema.columns.items()
        if column.kind != CHANNEL and name != schema.live_time
    ]
    floats, surveyed = float_columns(rows), float_columns(survey)
    constant = [
        name
        for name in plain
        if len(pd.unique(surveyed[name] if name in floats else survey[name])) == 1
        and rows[name].nunique(False) == 1
    ]
    yield from _about(
        "constant",
        constant,
        "Constant columns are ignored",
        "If one should vary, check the export.",
    )
    counters = [n for n in numbers if len(rows) >= 20 and (np.diff(floats[n]) == 1).all()]
    yield from _about(
        "identifier", counters, "Columns that count the rows", "List them under data.drop."
    )
    codes: dict[float, list[str]] = {}
    for name in numbers:
        if (value := _code_for_a_gap(surveyed[name][~np.isnan(surveyed[name])])) is not None:
            codes.setdefault(value, []).append(name)
    for value, names in sorted(codes.items(), key=lambda code: -len(code[1]))[:3]:
        flag = f"{names[0]}={value:g}"
        yield from _about(
            "sentinel",
            names,
            f"{value:g} is common but far from every other value, so it may mean 'no signal'",
            f"If so, list it under data.sentinels (--sentinel {flag!r}).",
        )


def _code_for_a_gap(values: Array) -> float | None:
    """A value such as 0 or -999 that is piled up at one end, with empty space beside it."""
    levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    for end in (0, -1) if len(levels) > 10 else ():
        code, rest = float(levels[end]), values[values != levels[end]]
        if counts[end] < max(5, 0.005 * len(values)):
            continue
        low, lower, upper, high = np.quantile(rest, [0.002, 0.25, 0.75, 0.998])
        space = (low - code if end == 0 else code - high) / ((upper - lower) or np.inf)
        is_nines = bool(re.fullmatch(r"-9+(\.9+)?|9{3,}(\.9+)?", f"{code:.10g}"))
        if code == 0:
            # Amounts are often 0, and then mostly so or with small ones beside it.
            if space > 1 and counts[end] < 0.5 * len(values):
                return code
        elif (
            (is_nines and space > 0.5)
            or (code < 0 <= rest.min() and code % 1 == 0)
            or (space > 5 and code % 1 == 0)
        ):
            return code
    return None


def about_copies(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    codes = rows[schema.target].to_numpy() if schema.classes else None
    copies = len(rows) - 1 - number_copies(rows[schema.compared(True)], codes).max()
    if copies > COPIES_WORTH_NAMING * len(rows):
        yield "repeated_rows", [], (
            f"{copies:,} row(s) are copies of another, and by default stay on its side of every "
            "split. If they are separate cases, set split.repeats to independent."
        )  # fmt: skip


def about_classes(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    codes = rows[schema.target].to_numpy()
    counts = np.bincount(codes)
    few = [f"{schema.classes[code]} ({n})" for code, n in enumerate(counts) if n < FEW_RARE_ROWS]
    if few:
        yield "few_rare_rows", [], (
            f"Too few rows for a result that can be trusted: {listing(few)}. Add rows, or join "
            "labels into one rare class with data.positive."
        )  # fmt: skip
    members = [np.flatnonzero(codes == code) for code in range(len(counts))]
    chosen = np.concatenate([of[evenly(len(of), SURVEY_ROWS // len(counts))] for of in members])
    rows, codes = rows.iloc[chosen], codes[chosen]
    # A channel that holds a source's line is the signal itself.
    judged = [n for n, column in schema.columns.items() if column.kind not in (CHANNEL, FREE_TEXT)]
    floats = float_columns(rows)
    telling = [n for n in judged if _gives_away(floats[n] if n in floats else rows[n], codes)]
    yield from _about(
        "leak",
        telling if len(telling) <= MOST_LEAKS else [],
        "Columns that alone give the label away",
        "List under data.drop any that is known only afterwards.",
    )
    yield from _about(
        "class_dependent_gaps",
        _with_telling_gaps(rows[judged], codes, schema.with_rare_classes(counts).rare),
        "Whether a cell is empty tells much about the class",
        "If such cells are filled in only afterwards, list the columns under data.drop.",
    )


def _with_telling_gaps(rows: pd.DataFrame, codes: Array, rare: list[int]) -> list[str]:
    gaps, uneven = rows.isna().to_numpy(), np.zeros(rows.shape[1], dtype=bool)
    tests = max(1, gaps.any(axis=0).sum()) * len(rare)
    for code in rare:
        inside, size = gaps[codes == code].sum(axis=0), (codes == code).sum()
        is_large = np.abs(inside / size - gaps[codes != code].mean(axis=0)) > 0.3
        law, inside = hypergeom(len(codes), gaps.sum(axis=0)[is_large], size), inside[is_large]
        uneven[is_large] |= 2 * np.minimum(law.cdf(inside), law.sf(inside - 1)) < 0.01 / tests
    return list(rows.columns[uneven])


def _gives_away(column: Array | pd.Series, codes: Array) -> bool:
    """Whether the column's gaps, its values or their order tell nearly every row's class."""
    size = codes.max() + 1
    if np.bincount(codes).min() < 5:
        return False
    views = [np.asarray(pd.isna(column), int), pd.factorize(column)[0] + 1]
    for values in (view for view in views if view.max() <= len(codes) / 10):
        table = np.bincount(values * size + codes, minlength=(values.max() + 1) * size)
        table = table.reshape(-1, size)
        if (table / table.sum(axis=0)).max(axis=1).sum() / size >= GIVES_AWAY - 0.01:
            return True
    if size > 2 or not (is_number(column.dtype) or column.dtype.kind == "M"):
        return False
    values = np.asarray(column.rank() if isinstance(column, pd.Series) else column)
    values = np.where(np.isnan(values), -np.inf, values)
    usual, rare = np.sort(values[codes == 0]), values[codes == 1]
    area = (usual.searchsorted(rare) + usual.searchsorted(rare, "right")).mean() / (2 * len(usual))
    return bool(max(area, 1 - area) >= GIVES_AWAY)
