"""Working out a table's `Timeline` from its roles and its values, without its labels."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, without_columns
from rarefold.schema.column import CATEGORY, DURATION, FLAG, NUMBER
from rarefold.schema.cut import Cut
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles, Source
from rarefold.schema.timeline import Timeline, duration_in_ticks, ticks

# A number gets a history if it changes within this fraction of the entities that have several rows.
MIN_VARYING_ENTITIES = 0.1
# A z-score compares a row's own value with the past, so it says little where most rows have none.
MIN_FILLED_FOR_Z_SCORE = 0.5
# These bound the width of the table that is fitted. The first columns are taken.
MAX_KEYS = 12
MAX_NUMBERS = 60
# A time within this fraction of the whole range from an end counts as being at that end.
NEAR_END = 0.05


def check_time_roles(roles: Roles) -> None:
    """Raise if the keys about entities and events cannot work together."""
    for key in ("site", "follow_up"):
        others = ["entity", "events", "background", *(["cut"] if key == "follow_up" else [])]
        if getattr(roles, key) and (used := [other for other in others if getattr(roles, other)]):
            raise RarefoldError(f"data.{key} cannot go with data.{used[0]}. Keep one of them.")
    if roles.follow_up:
        return
    given = [key for key in ("horizon", "events") if getattr(roles, key)]
    if not roles.entity and given:
        raise RarefoldError(
            f"data.{given[0]} needs data.entity (--entity), the column that names each row's card, "
            "machine or patient. With one row for each, data.horizon goes with data.follow_up."
        )
    if not roles.entity:
        return
    if not roles.time:
        raise RarefoldError("data.entity needs data.time (--time), which puts its rows in order.")
    if roles.events and not roles.horizon:
        raise RarefoldError("data.events needs data.horizon (--horizon): how long before to warn.")
    if roles.events and (roles.cut or roles.positive):
        raise RarefoldError("data.events takes the place of data.cut and data.positive.")
    if roles.background:
        raise RarefoldError("data.entity needs labels, and data.background says there are none.")
    if roles.cut and Cut.parse(roles.cut).share:
        raise RarefoldError(
            f"With data.entity, data.cut must be a bound such as '>100', and not {roles.cut!r}, "
            "which would let later values decide the earlier labels."
        )


def with_timeline(schema: Schema, source: Source) -> Schema:
    """Return the schema with the timeline of its training table."""
    roles = source.roles
    assert roles.entity is not None
    of_dates = schema.time_kind == parse.DATE
    timeline = Timeline(
        roles.entity,
        horizon=duration_in_ticks("data.horizon", roles.horizon, of_dates),
        delay=duration_in_ticks("data.label_delay", roles.label_delay, of_dates),
    )
    if roles.horizon and not timeline.horizon:
        raise RarefoldError("data.horizon must be above 0. Leave it out to predict a row's label.")
    rows = replace(schema, timeline=timeline).conform(
        without_columns(source.table, [schema.target])
    )
    rows = rows[rows[roles.entity].notna()]
    entities = pd.factorize(rows[roles.entity])[0]
    times = ticks(rows[schema.time])
    if not len(_gaps(entities, times)):
        raise RarefoldError(
            f"No {roles.entity!r} has rows at two different times, so there is no history to learn "
            "from. Name a column whose values recur as data.entity, or leave it out."
        )
    # The features are planned on the earlier half, so that the test rows have no part in it.
    is_early = times <= np.median(times)
    later_entities = np.unique(entities[~is_early])
    timeline.returning = float(np.isin(later_entities, entities[is_early]).sum())
    timeline.returning /= max(1, len(later_entities))
    timeline.shared_calendar = of_dates or not _starts_anew(entities, times)
    if len(_gaps(entities[is_early], times[is_early])):
        rows = rows[is_early]
        entities = entities[is_early]
        times = times[is_early]
    timeline.gap = float(np.median(_gaps(entities, times)))
    if not roles.events:  # a log says whose event it was, and nothing of its other columns
        keys = [name for name in schema.of_kind(CATEGORY) if rows[name].nunique() > 1]
        timeline.keys = keys[:MAX_KEYS]
    _plan_numbers(timeline, rows[_numeric_columns(schema)], entities)
    return replace(schema, timeline=timeline)


def _gaps(entities: Array, times: Array) -> Array:
    """Return the times between each entity's consecutive rows, without ties."""
    order = np.lexsort((times, entities))
    gaps = np.diff(times[order])[np.diff(entities[order]) == 0]
    return gaps[gaps > 0]


def _starts_anew(entities: Array, times: Array) -> bool:
    """Return whether each entity counts time from its own start, as with cycles or hours of stay.

    Then most series begin near zero, and they end at different times.
    """
    margin = NEAR_END * np.ptp(times)
    spans = pd.Series(times).groupby(entities).agg(["min", "max"])
    start_at_zero = (spans["min"].abs() <= max(margin, 1)).mean() > 0.5
    end_together = (spans["max"] >= times.max() - margin).mean() > 0.5
    return bool(start_at_zero and not end_together)


def _numeric_columns(schema: Schema) -> list[str]:
    names = schema.of_kind(NUMBER, DURATION, FLAG)
    return [name for name in names if schema.columns[name].cells == parse.NUMBER]


def _plan_numbers(timeline: Timeline, numbers: pd.DataFrame, entities: Array) -> None:
    """Set the timeline's `numbers` and `dense_numbers`, from these numeric columns."""
    numbers = numbers.where(np.isfinite(numbers))
    by_entity = numbers.groupby(entities)
    n_varying = (by_entity.max() > by_entity.min()).sum()
    n_recurring = (np.bincount(entities) > 1).sum()
    for name in numbers.columns[n_varying >= MIN_VARYING_ENTITIES * n_recurring][:MAX_NUMBERS]:
        values = numbers[name]
        timeline.numbers[name] = [float(values.mean()), float(values.std()) or 1.0]
        if values.notna().mean() >= MIN_FILLED_FOR_Z_SCORE and values.nunique() > 2:
            timeline.dense_numbers.append(name)
