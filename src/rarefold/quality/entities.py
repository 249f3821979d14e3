"""Warnings about entities over time: a column that should be one, and labels that may mislead."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rarefold._core.errors import counted, listing
from rarefold.history.outcomes import EVENT_TIME
from rarefold.history.series import timeline_of
from rarefold.schema.column import CATEGORY, DATE, NUMBER
from rarefold.schema.identifiers import REPEATED, names_a_subject
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks, time_value

# A finding's kind, its columns and its message.
Finding = tuple[str, list[str], str]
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
