"""Warnings about problems in a table that would spoil a result, each with what to do about it.

The limits are strict on purpose, so that a sound table gets no warning.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from rarefold._core.errors import counted, listing
from rarefold._core.numerics import Array, evenly, float_columns
from rarefold.history.outcomes import EVENT_TIME
from rarefold.history.streams import timeline_of
from rarefold.quality.leaks import ClassJudge, copies_of_number, follow_up_columns, leaking_columns
from rarefold.quality.near_copies import find_near_copies
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, FREE_TEXT, NUMBER
from rarefold.schema.infer import EMPTY, NUMBERED, REPEATED, UNIQUE, names_a_subject
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import are_sites, find_split_groups, number_copies
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks, time_value
from rarefold.tasks.base import Task

# The checks read at most this many evenly spaced rows, to save time.
SUBSAMPLE_ROWS = 20_000
# A class with fewer rows leaves only a handful for each fold or for the test.
FEW_RARE_ROWS = 20
# Fewer copies than this fraction of the rows change no metric.
COPIES_WORTH_NAMING = 0.004
# Near-copies that differ in no more columns than this differ by a stamp, such as an export's date.
MOST_STAMPS = 3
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


def about_groups(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield a finding if the groups are a few large ones, as hospitals are."""
    if schema.group and schema.classes and are_sites(rows[schema.group], rows[schema.target]):
        yield "sites", [schema.group], (
            f"{schema.group!r} has a few large groups. If they are hospitals or plants, name it as "
            "data.site (--site) and not data.group: each is then left out in turn, and the report "
            "gives the range to expect at a new one."
        )  # fmt: skip


def about_classes(rows: pd.DataFrame, task: Task) -> Iterator[Finding]:
    """Yield findings on classes with too few rows, and on columns that may leak the label."""
    schema = task.schema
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
    yield from about_leaks(rows, schema.with_rare_classes(counts), task.extremity(rows))


def about_leaks(
    rows: pd.DataFrame, schema: Schema, target: Array | None = None
) -> Iterator[Finding]:
    """Yield findings on whatever would let a model know the label or its numeric `target`."""
    codes = rows[schema.target].to_numpy()
    copies = number_copies(rows[schema.compared(by_time=True)], codes)
    units = find_split_groups(copies, rows[schema.group] if schema.group else None)
    yield from _about_near_copies(rows, codes, units, schema)
    leaks = []
    if target is not None:
        spaced = evenly(len(rows), SUBSAMPLE_ROWS)
        leaks = copies_of_number(rows.iloc[spaced], target[spaced], units[spaced], schema)
    counts = np.bincount(codes)
    by_class = [np.flatnonzero(codes == code) for code in range(len(counts))]
    chosen = np.concatenate(
        [positions[evenly(len(positions), SUBSAMPLE_ROWS // len(counts))] for positions in by_class]
    )
    rows = rows.iloc[chosen]
    codes = codes[chosen]
    leaks += leaking_columns(rows, ClassJudge.of(codes, units[chosen], counts), schema)
    # A cut makes a class of a number, which no one is followed up for.
    follow_up = follow_up_columns(rows, codes, schema) if target is None else []
    yield from _finding_if_any(
        "leak",
        [name for name in dict.fromkeys(leaks) if name not in follow_up],
        "Columns that alone give the label away",
        "List under data.drop any that is known only afterwards.",
    )
    yield from _finding_if_any(
        "follow_up",
        follow_up,
        "Columns that look like follow-up time, which ends when the outcome happens",
        "It is not known beforehand, so the scores will be too high. Name it as data.follow_up, "
        "with data.horizon, or list it under data.drop.",
    )
    checked = [
        name
        for name, column in schema.columns.items()
        if column.kind != CHANNEL and name not in leaks
    ]
    texts = [name for name in schema.of_kind(FREE_TEXT) if name in checked]
    cells = rows[checked].replace({name: {"": np.nan} for name in texts})
    yield from _finding_if_any(
        "class_dependent_gaps",
        _missing_by_class(cells, codes, schema.rare),
        "Whether a cell is empty tells much about the class",
        "If such cells are filled in only afterwards, list the columns under data.drop.",
    )


def _about_near_copies(
    rows: pd.DataFrame, codes: Array, units: Array, schema: Schema
) -> Iterator[Finding]:
    """Yield a finding if near-copies would be split, with the columns in which they differ."""
    twins = find_near_copies(rows, codes, units, schema)
    if twins is None:
        return
    remedy = "Name the column that says which rows are one case as data.group, or keep one of each."
    is_few = len(twins.differing) <= min(MOST_STAMPS, len(schema.columns) / 2)
    differing = twins.differing if is_few else []
    if differing:
        remedy = (
            f"They differ in {listing(differing)}. Without that (data.drop) they are copies, "
            "which stay on one side. Or name the column that they share as data.group."
        )
    yield "near_copies", differing, (
        f"About {twins.fraction:.0%} of the rare rows have a near-copy with the same label, so the "
        f"test will hold rows that were trained on, and its scores will be too high. {remedy}"
    )  # fmt: skip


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


# Warnings about entities over time: a column that should be one, and labels that may mislead.

_TIME_NAME = re.compile(r"(?i)(time[\W_]*)?(stamp|step|cycle|hour|day|week|month|year|period)|time")
# A column is a panel's entity if, with the time, it tells nearly all rows apart, where the time
# alone does not. A category can do that by chance only if it has few rows for each level.
PANEL_UNIQUE = 0.99
PANEL_MIN_FILLED = 0.2
MIN_ROWS_PER_ENTITY = 3
# If this fraction of the rare rows follow another, the last label alone predicts the next.
MAX_CONTINUING = 0.5
# Events at a steady rate leave a silence of this many mean intervals once in a thousand times.
STALE_INTERVALS = 7


def proposed_entity(table: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield a finding if a column seems to name things that recur over time, and none is set."""
    if schema.timeline or schema.is_spectrum:
        return
    named_as_time = [name for name in schema.of_kind(NUMBER) if _TIME_NAME.fullmatch(name)]
    times = [schema.time] if schema.time else [*schema.of_kind(DATE), *named_as_time]
    identifiers = [name for name, reason in schema.left_out.items() if reason == REPEATED]
    others = [*schema.of_kind(CATEGORY), *filter(names_a_subject, schema.of_kind(NUMBER))]
    for name in [*filter(None, [schema.group]), *identifiers, *others]:
        for time in times:
            pairs = table[[name, time]].dropna().drop_duplicates()
            is_named = name not in others or names_a_subject(name)
            is_dated = time not in named_as_time
            recurs = pairs[name].duplicated().mean() > 1 - PANEL_UNIQUE
            if recurs and ((is_named and is_dated) or _is_panel(table, pairs, is_named)):
                flags = f"--entity {name!r}" + ("" if schema.time else f" --time {time!r}")
                change = (
                    f"In place of --group, use {flags}" if name == schema.group else f"Add {flags}"
                )
                yield "entity", [name], (
                    f"Each {name!r} seems to recur over {time!r}. {change} (data.entity), so that "
                    "each row learns from its own past and the test is on later rows."
                )  # fmt: skip
                return


def _is_panel(table: pd.DataFrame, pairs: pd.DataFrame, is_named: bool) -> bool:
    """Return whether the distinct `pairs` of a column and a time are a panel's rows."""
    n_entities, n_times = pairs.nunique()
    is_key = len(pairs) >= PANEL_UNIQUE * len(table) and n_times <= len(pairs) / 2
    is_filled = is_named or len(pairs) >= PANEL_MIN_FILLED * n_entities * n_times
    return is_key and is_filled and len(pairs) >= MIN_ROWS_PER_ENTITY * n_entities


def about_events(
    rows: pd.DataFrame, known: pd.DataFrame, schema: Schema, log: pd.DataFrame | None
) -> Iterator[Finding]:
    """Yield findings on entities' conformed `rows`, of which those in `known` have an outcome."""
    if not (timeline := schema.timeline):
        return
    entity = timeline.entity
    if n_orphans := int(rows[entity].isna().sum()):
        fate = "cannot be learned from" if timeline.horizon else "have no history"
        subject = counted(n_orphans, "row has", "rows have")
        yield "no_entity", [entity], f"{subject} no {entity!r}. Such rows {fate}."
    rare = known[[entity, EVENT_TIME]].dropna()
    if not (timeline.horizon or timeline.delay) and rare.duplicated().mean() > MAX_CONTINUING:
        yield "label_runs", [], (
            f"Most rare rows follow another of the same {entity!r}, so the previous label predicts "
            "the next. That holds in use only if each label is known at once. If it is not, or if "
            "the label means 'an event is coming', set data.label_delay (--label-delay)."
        )  # fmt: skip
    if log is not None:
        yield from about_log(rows, schema, log)


def about_log(rows: pd.DataFrame, schema: Schema, log: pd.DataFrame) -> Iterator[Finding]:
    """Yield findings on a log whose entities or whose period do not match those of the rows."""
    timeline = timeline_of(schema)
    entities = log[timeline.entity]
    if strangers := entities[~entities.isin(rows[timeline.entity])].unique().tolist():
        yield "unknown_entities", [], (
            f"The log has events of {listing(strangers)}, which the table has no row of, so they "
            "are not learned. Check that both files spell them alike."
        )  # fmt: skip
    times = ticks(rows[schema.time])
    events = np.unique(ticks(log[schema.time]))
    if not timeline.shared_calendar or len(events) < 3:
        return
    silence = max(times.max() - timeline.delay - events[-1], events[0] - times.min())
    if silence > STALE_INTERVALS * np.diff(events).mean():
        first, last, start, end = (
            time_value(time, schema.time_kind == parse.DATE)
            for time in (events[0], events[-1], times.min(), times.max())
        )
        yield "stale_log", [], (
            f"The log's events run from {first} to {last}, and the rows from {start} to {end}. "
            "Rows with no event after them are learned as healthy, so check that the log "
            "(data.events) covers the whole period."
        )  # fmt: skip
