"""Warnings about problems in a table that would spoil a result, each with what to do about it.

The limits are strict on purpose, so that a sound table gets no warning.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from rarefold._core.errors import counted, listing
from rarefold._core.numerics import Array, evenly, float_columns, is_number
from rarefold.schema.column import CHANNEL, FREE_TEXT, NUMBER
from rarefold.schema.identifiers import NUMBERED, REPEATED, UNIQUE
from rarefold.schema.infer import EMPTY
from rarefold.schema.repeats import number_copies
from rarefold.schema.schema import Schema

# The checks read at most this many evenly spaced rows, to save time.
SUBSAMPLE_ROWS = 20_000
# A class with fewer rows leaves only a handful for each fold or for the test.
FEW_RARE_ROWS = 20
# A column that reaches this ROC AUC by itself is more likely a leak than a real signal.
LEAK_AUC = 0.995
# The same, for the balanced accuracy of predicting the class from a column's categories.
LEAK_BALANCED_ACCURACY = LEAK_AUC - 0.01
# If more columns than this each predict the class, the task is easy and none of them is a leak.
MAX_LEAKS = 3
# Fewer copies than this fraction of the rows change no metric.
COPIES_WORTH_NAMING = 0.004
# A column's rate of missing values must differ this much between classes to be reported,
MISSING_RATE_DIFFERENCE = 0.3
# and be significant at this level, which is divided among the tests.
SIGNIFICANCE = 0.01
# A finding's kind, its columns and its message.
Finding = tuple[str, list[str], str]


def _finding_if_any(kind: str, names: list[str], problem: str, remedy: str) -> Iterator[Finding]:
    """Yield one finding about these columns, or none if there are no names."""
    if names:
        yield kind, names, f"{problem}: {listing(names)}. {remedy}"


def about_columns(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield findings on empty, constant and identifier columns, and on undeclared sentinels.

    `rows` must be conformed to the schema. The label is not read.
    """

    def left_out(*reasons: str) -> list[str]:
        return [name for name, reason in schema.left_out.items() if reason in reasons]

    yield from _finding_if_any(
        "empty", left_out(EMPTY), "Empty columns", "Check the export, or list them under data.drop."
    )
    yield from _finding_if_any(
        "identifier",
        left_out(UNIQUE, NUMBERED),
        "Identifiers are left out, and copied into the predictions",
        "If one is a measurement, list it under data.keep.",
    )
    repeated = left_out(REPEATED)
    if repeated and not schema.group:
        yield from _finding_if_any(
            "repeated_identifier",
            repeated,
            "Several rows share each value of an identifier, which is left out",
            f"Add --group {repeated[0]!r} (data.group), or the test scores will be too high.",
        )
    subsample = rows.iloc[evenly(len(rows), SUBSAMPLE_ROWS)]
    numeric = schema.of_kind(NUMBER)
    outside_spectrum = [
        name
        for name, column in schema.columns.items()
        if column.kind != CHANNEL and name != schema.live_time
    ]
    floats = float_columns(rows)
    sampled_floats = float_columns(subsample)
    # The subsample rules out most columns quickly.
    constant = [
        name
        for name in outside_spectrum
        if len(pd.unique(sampled_floats[name] if name in floats else subsample[name])) == 1
        and rows[name].nunique(dropna=False) == 1
    ]
    yield from _finding_if_any(
        "constant",
        constant,
        "Constant columns are ignored",
        "If one should vary, check the export.",
    )
    counters = [name for name in numeric if len(rows) >= 20 and (np.diff(floats[name]) == 1).all()]
    yield from _finding_if_any(
        "identifier", counters, "Columns that count the rows", "List them under data.drop."
    )
    yield from _about_sentinels({name: sampled_floats[name] for name in numeric})


def _about_sentinels(columns: dict[str, Array]) -> Iterator[Finding]:
    """Yield a finding for each of the three likely sentinels that the most columns have."""
    columns_by_sentinel: dict[float, list[str]] = {}
    for name, values in columns.items():
        sentinel = _likely_sentinel(values[~np.isnan(values)])
        if sentinel is not None:
            columns_by_sentinel.setdefault(sentinel, []).append(name)
    for sentinel, names in sorted(columns_by_sentinel.items(), key=lambda item: -len(item[1]))[:3]:
        flag = f"{names[0]}={sentinel:g}"
        yield from _finding_if_any(
            "sentinel",
            names,
            f"{sentinel:g} is common but far from every other value, so it may mean 'no signal'",
            f"If so, list it under data.sentinels (--sentinel {flag!r}).",
        )


def _likely_sentinel(values: Array) -> float | None:
    """Return a value such as 0 or -999 that seems to stand for a missing value, or None.

    It must be the column's minimum or maximum, be frequent, and lie apart from the other values.
    The more it looks like a conventional code, the less distance it needs.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    if len(distinct) <= 10:  # the values of such a column are grades or categories
        return None
    for end in (0, -1):
        if counts[end] < max(5, 0.005 * len(values)):
            continue
        extreme = float(distinct[end])
        rest = values[values != distinct[end]]
        low, first_quartile, third_quartile, high = np.quantile(rest, [0.002, 0.25, 0.75, 0.998])
        # The distance from the other values, in interquartile ranges.
        distance = low - extreme if end == 0 else extreme - high
        distance /= (third_quartile - first_quartile) or np.inf
        if extreme == 0:
            # Real amounts are often 0 too, but then most are, or small ones lie beside them.
            if distance > 1 and counts[end] < 0.5 * len(values):
                return extreme
            continue
        is_nines = bool(re.fullmatch(r"-9+(\.9+)?|9{3,}(\.9+)?", f"{extreme:.10g}"))
        is_whole = extreme % 1 == 0
        is_only_negative = extreme < 0 <= rest.min()
        if (is_nines and distance > 0.5) or (is_whole and (is_only_negative or distance > 5)):
            return extreme
    return None


def about_copies(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield a finding if enough rows are copies of other rows to affect the metrics."""
    codes = rows[schema.target].to_numpy() if schema.classes else None
    n_copies = len(rows) - 1 - number_copies(rows[schema.compared(by_time=True)], codes).max()
    if n_copies > COPIES_WORTH_NAMING * len(rows):
        yield "repeated_rows", [], (
            f"{counted(n_copies, 'row is a copy', 'rows are copies')} of another. By default, "
            "copies stay on one side of every split. If they are separate cases, set "
            "split.repeats to independent."
        )  # fmt: skip


def about_classes(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield findings on classes with too few rows, and on columns that may leak the label."""
    codes = rows[schema.target].to_numpy()
    counts = np.bincount(codes)
    too_small = [
        f"{schema.classes[code]} ({count})"
        for code, count in enumerate(counts)
        if count < FEW_RARE_ROWS
    ]
    if too_small:
        yield "few_rare_rows", [], (
            f"Too few rows for a result that can be trusted: {listing(too_small)}. Add rows, or "
            "join labels into one rare class with data.positive."
        )  # fmt: skip
    by_class = [np.flatnonzero(codes == code) for code in range(len(counts))]
    chosen = np.concatenate(
        [positions[evenly(len(positions), SUBSAMPLE_ROWS // len(counts))] for positions in by_class]
    )
    rows = rows.iloc[chosen]
    codes = codes[chosen]
    # Channels are not checked, since one that holds a source's peak is the signal itself.
    checked = [
        name for name, column in schema.columns.items() if column.kind not in (CHANNEL, FREE_TEXT)
    ]
    floats = float_columns(rows)
    leaks = [
        name
        for name in checked
        if _leaks_label(floats[name] if name in floats else rows[name], codes)
    ]
    yield from _finding_if_any(
        "leak",
        leaks if len(leaks) <= MAX_LEAKS else [],
        "Columns that alone give the label away",
        "List under data.drop any that is known only afterwards.",
    )
    yield from _finding_if_any(
        "class_dependent_gaps",
        _missing_by_class(rows[checked], codes, schema.with_rare_classes(counts).rare),
        "Whether a cell is empty tells much about the class",
        "If such cells are filled in only afterwards, list the columns under data.drop.",
    )


def _missing_by_class(rows: pd.DataFrame, codes: Array, rare: list[int]) -> list[str]:
    """Return the columns whose rate of missing values is clearly different in a rare class."""
    is_missing = rows.isna().to_numpy()
    differs = np.zeros(rows.shape[1], dtype=bool)
    n_tests = max(1, is_missing.any(axis=0).sum()) * len(rare)
    for code in rare:
        n_missing = is_missing[codes == code].sum(axis=0)
        n_rows = (codes == code).sum()
        other_rate = is_missing[codes != code].mean(axis=0)
        is_large = np.abs(n_missing / n_rows - other_rate) > MISSING_RATE_DIFFERENCE
        # Fisher's exact test, two-sided.
        null = hypergeom(len(codes), is_missing.sum(axis=0)[is_large], n_rows)
        observed = n_missing[is_large]
        p_values = 2 * np.minimum(null.cdf(observed), null.sf(observed - 1))
        differs[is_large] |= p_values < SIGNIFICANCE / n_tests
    return list(rows.columns[differs])


def _leaks_label(column: Array | pd.Series, codes: Array) -> bool:
    """Return whether one column predicts nearly every row's class by itself.

    It may do so by whether it is missing, by its categories, or by the order of its values.
    """
    n_classes = codes.max() + 1
    if np.bincount(codes).min() < 5:  # so few rows can be separated by chance
        return False
    for categories in (np.asarray(pd.isna(column), int), pd.factorize(column)[0] + 1):
        n_categories = categories.max() + 1
        if categories.max() > len(codes) / 10:  # so many categories could memorise the labels
            continue
        counts = np.bincount(categories * n_classes + codes, minlength=n_categories * n_classes)
        counts = counts.reshape(-1, n_classes)
        best_balanced_accuracy = (counts / counts.sum(axis=0)).max(axis=1).sum() / n_classes
        if best_balanced_accuracy >= LEAK_BALANCED_ACCURACY:
            return True
    if n_classes > 2 or not (is_number(column.dtype) or column.dtype.kind == "M"):
        return False
    values = np.asarray(column.rank() if isinstance(column, pd.Series) else column)
    values = np.where(np.isnan(values), -np.inf, values)
    majority = np.sort(values[codes == 0])
    rare = values[codes == 1]
    twice_the_rank = majority.searchsorted(rare) + majority.searchsorted(rare, "right")
    auc = twice_the_rank.mean() / (2 * len(majority))
    return bool(max(auc, 1 - auc) >= LEAK_AUC)
