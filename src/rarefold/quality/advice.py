"""The one list of what can be found in a training table, each with its action.

A mend is made elsewhere, and only said here. The limits of a stop are strict on purpose, so that a
sound table passes.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from rarefold._core.errors import counted, listing
from rarefold._core.findings import MEND, NOTE, STOP, Finding, Keys
from rarefold._core.numerics import Array, evenly, float_columns
from rarefold.history.outcomes import EVENT_TIME
from rarefold.history.streams import timeline_of
from rarefold.quality.blocks import BlockTest
from rarefold.quality.leaks import ClassJudge, copies_of_number, follow_up_columns, leaking_columns
from rarefold.quality.order import bursting_times, changing_times, come_in_runs, find_panel
from rarefold.quality.register import about_log_precision, about_register
from rarefold.regress.scale import MAX_REACH, without_giants
from rarefold.schema.column import CATEGORY, CHANNEL, DATE, FREE_TEXT, NUMBER
from rarefold.schema.infer import EMPTY, MIN_DISTINCT_VALUES, NUMBERED, REPEATED, UNIQUE
from rarefold.schema.names import is_named_as_time
from rarefold.schema.near_copies import find_alike
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import (
    MIN_CASE_TIE,
    are_sites,
    case_tie,
    find_split_groups,
    number_copies,
)
from rarefold.schema.sampled import is_sampled, stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.splits import VALUE
from rarefold.schema.timeline import TICKS_PER_UNIT, ticks, time_value
from rarefold.tasks.base import Task

# The checks read at most this many evenly spaced rows, to save time.
SUBSAMPLE_ROWS = 20_000
# A class with fewer rows leaves only a handful for each fold or for the test.
FEW_RARE_ROWS = 20
# Fewer copies than this fraction of the rows change no metric.
COPIES_WORTH_NAMING = 0.004
# Up to this many columns of one kind each get a question, and more share one.
MOST_QUESTIONS = 3
# A column's rate of missing values must differ this much between classes to be reported,
MISSING_RATE_DIFFERENCE = 0.3
# and be significant at this level, which is divided among the tests.
SIGNIFICANCE = 0.01


def findings_of(
    source: Source, task: Task, rows: pd.DataFrame, log: pd.DataFrame | None
) -> list[Finding]:
    """Return all the findings on a labelled table, of which `rows` are the conformed rows."""
    schema = task.schema
    findings = [*about_columns(rows, schema), *about_rows(source, rows, schema)]
    known = task.with_outcomes(rows, log)
    task.require_both_outcomes(known)
    if task.has_rare_rows:
        findings += about_splits(source, rows, known, task)
        findings += about_labels(rows, task, source.roles, log)
    return findings


def _note(kind: str, names: list[str], problem: str, remedy: str) -> Iterator[Finding]:
    """Yield one note about these columns, or none if there are no names."""
    if names:
        yield Finding(NOTE, kind, names, f"{problem}: {listing(names)}. {remedy}")


def about_columns(rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield findings on empty, constant and identifier columns.

    `rows` must be conformed to the schema. The label is not read.
    """

    def left_out(*reasons: str) -> list[str]:
        return [name for name, reason in schema.left_out.items() if reason in reasons]

    yield from _note(
        "empty", left_out(EMPTY), "Empty columns", "Check the export, or list them under data.drop."
    )
    yield from _note(
        "identifier",
        [name for name in left_out(UNIQUE, NUMBERED) if name != schema.group],
        "Identifiers are left out, and copied into the predictions",
        "If one is a measurement, list it under data.keep.",
    )
    yield from _note(
        "repeated_identifier",
        [name for name in left_out(REPEATED) if name != schema.group],
        "Identifiers that several rows share are left out",
        "To use one, list it under data.keep.",
    )
    subsample = rows.iloc[evenly(len(rows), SUBSAMPLE_ROWS)]
    outside_spectrum = [
        name
        for name, column in schema.columns.items()
        if column.kind != CHANNEL and name not in (schema.live_time, schema.time)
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
    yield from _note(
        "constant",
        constant,
        "Constant columns are ignored",
        "If one should vary, check the export.",
    )


def about_rows(source: Source, rows: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield findings on copies of rows, rows without a label or an entity, and a likely entity."""
    codes = rows[schema.target].to_numpy() if schema.classes else None
    compared = [*schema.compared(by_time=True), *[VALUE] * (VALUE in rows)]
    n_copies = len(rows) - 1 - number_copies(rows[compared], codes).max()
    if n_copies > COPIES_WORTH_NAMING * len(rows):
        among = " in the sample" * is_sampled(rows)
        yield Finding(MEND, "repeated_rows", [], (
            f"{counted(n_copies, 'row is a copy', 'rows are copies')} of another{among}. Copies "
            "stay on one side of every split. If they are separate cases, set split.repeats: "
            "independent."
        ))  # fmt: skip
    if source.unlabelled:
        subject = counted(source.unlabelled, "row has", "rows have")
        message = f"{subject} no label. Rows without one are set aside, so label them to use them."
        yield Finding(NOTE, "unlabelled", [], message)
    if schema.entity and (n_orphans := int(rows[schema.entity].isna().sum())):
        fate = "cannot be learned from" if timeline_of(schema).horizon else "have no history"
        subject = counted(n_orphans, "row has", "rows have")
        message = f"{subject} no {schema.entity!r}. Such rows {fate}."
        yield Finding(NOTE, "no_entity", [schema.entity], message)
    if panel := find_panel(source.table, schema):
        name, time = panel
        flags = f"--entity {name!r}" + ("" if schema.time else f" --time {time!r}")
        change = "In place of --group, use" if name == source.roles.group else "Add"
        yield Finding(NOTE, "entity", [name], (
            f"Each {name!r} seems to recur over {time!r}. {change} {flags} (data.entity), so that "
            "each row learns from its own past and the test is on later rows."
        ))  # fmt: skip


def about_splits(
    source: Source, rows: pd.DataFrame, known: pd.DataFrame, task: Task
) -> Iterator[Finding]:
    """Yield findings on the rows that stay together or wait. Those in `known` have an outcome."""
    schema = task.schema
    codes = task.codes(known)
    yield from about_mends(source.roles, rows, known, schema)
    if schema.group and not schema.site and are_sites(known[schema.group], codes):
        yield Finding(NOTE, "sites", [schema.group], (
            f"{schema.group!r} has a few large groups. If they are hospitals or plants, name it as "
            "data.site (--site) and not data.group: each is then left out in turn, and the report "
            "gives the range to expect at a new one."
        ))  # fmt: skip
    counts = zip(schema.classes, np.bincount(codes), strict=False)
    if too_small := [f"{label} ({count})" for label, count in counts if count < FEW_RARE_ROWS]:
        yield Finding(NOTE, "few_rare_rows", [], (
            f"With so few rows, the intervals are wide: {listing(too_small)}. Add rows, or join "
            "labels into one rare class with data.positive."
        ))  # fmt: skip


def about_mends(
    roles: Roles, rows: pd.DataFrame, known: pd.DataFrame, schema: Schema
) -> Iterator[Finding]:
    """Yield what is mended: a group that was found, near-copies, and labels that wait."""
    if schema.group and not roles.group:
        but = ", but for its replicate's number," * schema.names_replicates
        yield Finding(MEND, "repeated_identifier", [schema.group], (
            f"Rows that share a {schema.group!r}{but} stay on one side of every split, as with "
            "data.group. If they are separate cases, list it under data.drop and set "
            "split.repeats: independent."
        ))  # fmt: skip
    codes, units = known[schema.target].to_numpy(), _units(known, schema)
    _, twins, found = find_alike(known, codes, units, schema)
    if found:
        stamps = (
            twins.differing if twins and len(twins.differing) <= len(schema.columns) / 2 else []
        )
        yield Finding(MEND, "near_copies", stamps, (
            f"{found}. Such rows stay on one side of every split. If they are separate cases, set "
            "split.repeats: independent."
        ))  # fmt: skip
    if schema.label_delay and (n_young := len(rows) - len(known)):
        yield Finding(MEND, "young_labels", [], (
            f"Left out {counted(n_young, 'row')} that data.label_delay has not passed for. They "
            "are learned once later rows have come."
        ))  # fmt: skip


def _units(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return the split groups that the rows' exact copies and their group make."""
    copies = number_copies(rows[schema.compared(by_time=True)], rows[schema.target].to_numpy())
    return find_split_groups(copies, rows.get(schema.group))


def about_labels(
    rows: pd.DataFrame, task: Task, roles: Roles, log: pd.DataFrame | None = None
) -> Iterator[Finding]:
    """Yield findings on whatever would let a model know a label too early, or learn a wrong one.

    `rows` are conformed. A question that `roles` answers is not asked.
    """
    known = task.with_outcomes(rows, log)
    schema = task.schema.with_rare_classes(np.bincount(task.codes(known)))
    units = _units(known, schema)
    cases = [] if schema.group else _case_numbers(known, units, schema, roles.keep)
    found = [
        *map(_about_cases, cases),
        *_about_leaks(known, units, schema, task.extremity(known), roles.keep, cases),
    ]
    yield from found
    settled = [*roles.keep, *(name for one in found if one.action == STOP for name in one.columns)]
    if task.forecast_names:
        yield from _about_giants(known[VALUE].dropna(), schema.target, schema.target in roles.keep)
    if not schema.time:
        yield from _about_order(known, units, schema, roles, settled)
    if schema.timeline and roles.label_delay is None:
        yield from _about_runs(known, schema)
    if log is not None:
        yield from about_log_precision(rows, schema, log)
        if schema.timeline and schema.timeline.every:
            yield from about_register(rows, known, schema, log, settled)
        for finding in about_log(rows, schema, log):
            yield finding._replace(action=NOTE, answers=None) if roles.complete_log else finding


def _about_giants(values: pd.Series, target: str, is_real: bool) -> Iterator[Finding]:
    """Yield a question if one value is so far from all the others that it would rule the total."""
    giants = values[without_giants(values.to_numpy()) != values].unique().tolist()
    if not giants:
        return
    text = (
        f"{target!r} has {' and '.join(f'{giant:.12g}' for giant in giants)}, over {MAX_REACH} "
        "times as far out as any other value."
    )
    if is_real:
        message = f"{text} As data.keep says, it counts in full in the expected values."
        yield Finding(NOTE, "kept", [target], message)
        return
    yield Finding(STOP, "giant", [target], f"{text} It would rule the total. Is it real?", {
        "If it is, and such values must be allowed for": {"data.keep": [target]},
        "If it stands for an unknown value": {"data.sentinels": {target: giants}},
        "If it is a mistake, correct it": {},
    })  # fmt: skip


def _case_numbers(rows: pd.DataFrame, units: Array, schema: Schema, kept: list[str]) -> list[str]:
    """Return the feature that seems by its values to name people or the like, if there is one."""
    if schema.time or schema.site or schema.is_spectrum:  # a random split is what would flatter
        return []
    is_rare = np.isin(rows[schema.target], schema.rare)
    names = [name for name in schema.of_kind(NUMBER, CATEGORY) if not is_named_as_time(name)]
    ties = {name: case_tie(rows[name], is_rare, units) for name in names}
    name = max(ties, key=ties.__getitem__, default="")
    if not ties.get(name) or name in kept:
        return []
    test, levels = BlockTest(rows, units, schema, []), pd.factorize(rows[name])[0]
    # The tie is significant already, so the test only has to show that it matters.
    return [name] if ties[name] >= MIN_CASE_TIE or test.flatters(name, levels, 2) else []


def _about_cases(name: str) -> Finding:
    text = (
        f"Rows that share a {name!r} tend to share their label, as one person's or one sample's "
        "would. A random split would test on those that it has learned. Which rows will be scored?"
    )
    return Finding(STOP, "cases", [name], text, {
        f"If those of a new {name!r}": {"data.group": name},
        f"If more of the same {name!r}, which is known beforehand": {"data.keep": [name]},
        "If it is known only after the outcome": {"data.drop": [name]},
    })  # fmt: skip


def _about_leaks(
    rows: pd.DataFrame,
    units: Array,
    schema: Schema,
    target: Array | None,
    kept: list[str],
    cases: list[str],
) -> Iterator[Finding]:
    """Yield findings on the columns that give away the label, or its numeric `target`."""
    codes = rows[schema.target].to_numpy()
    leaks = []
    if target is not None:
        spaced = evenly(len(rows), SUBSAMPLE_ROWS)
        leaks = copies_of_number(rows.iloc[spaced], target[spaced], units[spaced], schema)
    counts = np.bincount(codes, stands_for(rows))
    by_class = [np.flatnonzero(codes == code) for code in range(len(counts))]
    chosen = np.concatenate(
        [positions[evenly(len(positions), SUBSAMPLE_ROWS // len(counts))] for positions in by_class]
    )
    rows = rows.iloc[chosen]
    codes = codes[chosen]
    leaks += leaking_columns(rows, ClassJudge.of(codes, units[chosen], counts), schema)
    # A cut makes a class of a number, which no one is followed up for.
    follow_up = follow_up_columns(rows, codes, schema) if target is None else []
    # A flag of values such as "<0.5" goes by the name of the column that it comes from.
    leaks = [schema.limit_flags.get(name, [name])[0] for name in leaks]
    # The column that orders the rows cannot be dropped, and is known for each.
    settled = [*kept, *cases, schema.time]
    names = [name for name in dict.fromkeys(leaks) if name not in (*follow_up, *settled)]
    for asked in [[name] for name in names] if len(names) <= MOST_QUESTIONS else [names]:
        text = f"The label is given away by {listing(asked, 20)} alone. When is that filled in?"
        answers = _drop_or_keep(asked)
        if (
            len(asked) == 1
            and not schema.group
            and target is None
            and _could_name_cases(rows[asked[0]])
        ):
            answers["If it names a patient or a sample that has several rows"] = {
                "data.group": asked[0]
            }
        yield Finding(STOP, "leak", asked, text, answers)
    for name in follow_up:
        if name not in settled:
            yield _about_follow_up(rows[name], schema)
    yield from _note(
        "kept",
        [name for name in dict.fromkeys([*leaks, *follow_up]) if name in kept],
        "These look like leaks, and data.keep says that they are known beforehand",
        "The figures hold only if that is so.",
    )
    checked = [
        name
        for name, column in schema.columns.items()
        if column.kind != CHANNEL and name not in leaks
    ]
    texts = [name for name in schema.of_kind(FREE_TEXT) if name in checked]
    cells = rows[checked].replace({name: {"": np.nan} for name in texts})
    yield from _note(
        "class_dependent_gaps",
        _missing_by_class(cells, codes, schema.rare),
        "Whether a cell is empty tells much about the class",
        "If such cells are filled in only afterwards, list the columns under data.drop.",
    )


def _could_name_cases(values: pd.Series) -> bool:
    """Return whether a column has many values, which each fill a few rows."""
    if values.dtype.kind == "f" and (values.dropna() % 1).any():
        return False
    counts = values.value_counts(dropna=False)
    return bool(counts.max() <= len(values) / MIN_DISTINCT_VALUES and counts.median() > 1)


def _drop_or_keep(names: list[str]) -> dict[str, Keys]:
    return {
        "If it is known only after the outcome": {"data.drop": names},
        "If it is known when a row is scored": {"data.keep": names},
    }


def _about_follow_up(times: pd.Series, schema: Schema) -> Finding:
    """Return the question on a column that seems to say how long each row was followed."""
    name = str(times.name)
    answers = _drop_or_keep([name])
    if schema.columns[name].kind == NUMBER and not schema.follow_up and len(schema.classes) == 2:
        horizon = float(f"{times.median():.2g}")
        keys = {"data.follow_up": name, "data.horizon": f"{horizon:g}"}
        answers = {"If it is, for the risk by a time of your choice": keys} | answers
    text = f"{name!r} looks like follow-up time, which ends when the outcome happens. Is it?"
    return Finding(STOP, "follow_up", [name], text, answers)


def _about_order(
    rows: pd.DataFrame, units: Array, schema: Schema, roles: Roles, settled: list[str]
) -> Iterator[Finding]:
    """Yield a question if rows that are split at random have an order in time that matters."""
    is_rare = np.isin(rows[schema.target], schema.rare)
    test = BlockTest(rows, units, schema, [name for name in settled if name not in roles.keep])
    unsettled = {name: column for name, column in schema.columns.items() if name not in settled}
    # An identifier that is left out is no column of these rows, and is their group already.
    schema = replace(schema, columns=unsettled, left_out={}, group=None)
    panel = None if schema.site or roles.group else find_panel(rows, schema)
    if panel and come_in_runs(rows[panel[0]], rows[panel[1]], is_rare):
        name, time = panel
        text = (
            f"The rare rows of each {name!r} come in runs over {time!r}, so a random split would "
            "test on the neighbours of training rows. Which rows will be scored?"
        )
        yield Finding(STOP, "entity", [name], text, {
            f"If later rows of the same {name!r}": {"data.entity": name, "data.time": time},
            f"If those of a new {name!r}": {"data.group": name},
            "If rows from among these": {"data.keep": [name, time]},
        })  # fmt: skip
    elif names := bursting_times(rows, is_rare, units, schema) or changing_times(schema, test):
        text = (
            f"Rare rows come in bursts or change with {listing(names)}, so a random split would "
            "promise more than later rows will give. Is that when each row was made?"
        )
        yield Finding(STOP, "time_order", names, text, {
            "If so, to test on later rows": {"data.time": names[0]},
            "If it is not to be used": {"data.drop": names},
            "If the rows to score will be from the same times": {"data.keep": names},
        })  # fmt: skip
    elif roles.label_delay and not schema.follow_up and (dates := schema.of_kind(DATE)):
        text = "data.label_delay is set, and no column says how old each row is. Does one?"
        answers: dict[str, Keys] = {f"If {name!r} does": {"data.time": name} for name in dates}
        answers["If every label here is final"] = {"data.keep": dates}
        yield Finding(STOP, "young_labels", dates, text, answers)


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


# Findings on entities over time, whose labels may mislead.

# If this fraction of the rare rows follow another, the last label alone predicts the next.
MAX_CONTINUING = 0.5
# Events at a steady rate leave a silence of this many mean intervals once in a thousand times.
STALE_INTERVALS = 7
# Some of a log's entities may be gone from the table. This many events of such are a mismatch.
MAX_STRANGE_EVENTS = 0.25


def _about_runs(known: pd.DataFrame, schema: Schema) -> Iterator[Finding]:
    """Yield a question if an entity's previous label predicts its next."""
    timeline = timeline_of(schema)
    rare = known.dropna(subset=[timeline.entity, EVENT_TIME])
    if (
        timeline.horizon
        or not rare.duplicated([timeline.entity, EVENT_TIME]).mean() > MAX_CONTINUING
    ):
        return
    run = np.quantile(ticks(rare[schema.time]) - rare[EVENT_TIME], 0.95) + timeline.gap
    text = (
        f"Most rare rows follow another of the same {timeline.entity!r}, so the previous label "
        "predicts the next. Is each label known before the next row is scored?"
    )
    yield Finding(STOP, "label_runs", [], text, {
        "If it is": {"data.label_delay": "0"},
        "If it comes later, or means that an event is near, say how long it takes": {
            "data.label_delay": _as_delay(run, schema)
        },
    })  # fmt: skip


def _as_delay(length: float, schema: Schema) -> str:
    """Return a length in ticks as `data.label_delay` takes it, rounded up."""
    if schema.time_kind != parse.DATE:
        return f"{length:g}"
    unit, letter = ("day", "D") if length >= TICKS_PER_UNIT["day"] else ("hour", "h")
    return f"{ceil(length / TICKS_PER_UNIT[unit])}{letter}"


def about_log(rows: pd.DataFrame, schema: Schema, log: pd.DataFrame) -> Iterator[Finding]:
    """Yield findings on a log whose entities or whose period do not match those of the rows."""
    timeline = timeline_of(schema)
    complete: dict[str, Keys] = {"If the log misses no event": {"data.complete_log": True}}
    answers: dict[str, Keys]
    entities = log[timeline.entity]
    is_strange = ~entities.isin(rows[timeline.entity])
    if is_strange.any():
        strangers = entities[is_strange].drop_duplicates()
        text = (
            f"The log has events of {listing(strangers)}, which the table has no row of, so they "
            "are not learned."
        )
        is_misspelt = _loosely(strangers).isin(_loosely(rows[timeline.entity].drop_duplicates()))
        if is_misspelt.any() or is_strange.mean() > MAX_STRANGE_EVENTS:
            answers = {"If the table spells them otherwise, correct one file": {}} | complete
            yield Finding(STOP, "unknown_entities", [], text, answers)
        else:
            yield Finding(NOTE, "unknown_entities", [], text)
    times = ticks(rows[schema.time])
    events = np.unique(ticks(log[schema.time]))
    if not timeline.shared_calendar or timeline.every or len(events) < 3:
        return
    longest = STALE_INTERVALS * np.diff(events).mean()
    is_late = events[0] - times.min() > longest + timeline.horizon
    if is_late or times.max() - timeline.delay - events[-1] > longest:
        first, last, start, end = (
            time_value(time, schema.time_kind == parse.DATE)
            for time in (events[0], events[-1], times.min(), times.max())
        )
        text = (
            f"The log's events run from {first} to {last}, and the rows from {start} to {end}. "
            "Rows with no event after them are learned as healthy."
        )
        answers = {"If events are missing, add them to the log, or remove those rows": {}}
        if not is_late:
            delay = _as_delay(times.max() - events[-1], schema)
            answers["If events are logged this late"] = {"data.label_delay": delay}
        yield Finding(STOP, "stale_log", [], text, answers | complete)


def _loosely(names: pd.Series) -> pd.Series:
    """Return names without their letter case, punctuation and leading zeros."""
    return names.dropna().map(lambda name: re.sub(r"(?<!\d)0+|[\W_]", "", str(name).lower()))
