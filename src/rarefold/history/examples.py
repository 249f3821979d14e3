"""Turning entities' raw rows into ordinary examples, before anything is split or fitted."""

from dataclasses import replace

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.features import with_history_columns
from rarefold.history.outcomes import EVENT_TIME, with_outcomes
from rarefold.history.series import timeline_of
from rarefold.history.state import History
from rarefold.schema.column import HISTORY
from rarefold.schema.repeats import find_split_groups
from rarefold.schema.schema import Schema
from rarefold.schema.splits import split_methods
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.timeline import ticks
from rarefold.schema.timeline_plan import with_value_scale
from rarefold.schema.training_rows import TrainingRows


def with_calendar(schema: Schema, split_method: str) -> Schema:
    """Return the schema with the calendar that `split.method` implies, where it implies one."""
    if not schema.timeline or split_method == "auto":
        return schema
    if split_method == "stratified":
        raise RarefoldError(
            "With data.entity, a stratified split would train on an entity's future. Set "
            "split.method to auto, time or grouped."
        )
    timeline = replace(schema.timeline, shared_calendar=split_method == "time")
    return replace(schema, timeline=timeline)


def examples(
    rows: pd.DataFrame, schema: Schema, log: pd.DataFrame | None = None
) -> tuple[pd.DataFrame, Schema, History | None]:
    """Return the rows to learn from, the schema with their new columns, and the history.

    Every conformed row feeds the history. Only those whose outcome is known are returned, with
    their history columns added. Without a timeline there is no history.
    """
    if not schema.timeline:
        return with_outcomes(rows, schema), schema, None
    schema = with_value_scale(schema, rows)
    history, columns = History.of(rows, schema, rows[schema.target].to_numpy(), log)
    schema = with_history_columns(schema, list(columns))
    features = columns[[name for name in columns if name in schema.columns]]
    known = with_outcomes(pd.concat([rows, features], axis=1), schema, log)
    require_both_outcomes(known, schema)
    return known, schema, history


def later_examples(
    rows: pd.DataFrame, schema: Schema, history: History | None, log: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return `examples` for labelled rows that follow a history, as they would have been scored."""
    if history is None:
        return with_outcomes(rows, schema)
    columns = history.columns_for(rows, schema, rows[schema.target].to_numpy(), log)
    features = columns[[name for name in columns if name in schema.columns]]
    return with_outcomes(pd.concat([rows, features], axis=1), schema, log)


def columns_without_new_labels(
    rows: pd.DataFrame, test: pd.DataFrame, schema: Schema, log: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the `test` rows' history columns, had no label come in after the training rows.

    `rows` are all the conformed rows, from which `examples` made the test rows.
    """
    timeline = timeline_of(schema)
    # Without a shared calendar, a row sees only its own entity's labels, and those are all new.
    latest = (
        ticks(test[schema.time]).min() - timeline.delay if timeline.shared_calendar else -np.inf
    )
    codes = np.where(ticks(rows[schema.time]) < latest, rows[schema.target], UNKNOWN)
    log = None if log is None else log[ticks(log[schema.time]) < latest]
    return History.of(rows, schema, codes, log)[1].loc[test.index, schema.of_kind(HISTORY)]


def require_both_outcomes(known: pd.DataFrame, schema: Schema) -> None:
    """Raise if a class has no row among those whose outcome is known."""
    counts = np.bincount(known[schema.target], minlength=len(schema.classes))
    if schema.follow_up and not counts.all():
        raise RarefoldError("No row has an event by data.horizon. Lengthen it, or add rows.")
    if schema.timeline and not counts.all():
        raise RarefoldError(
            f"No row is known to have the outcome {schema.classes[counts.argmin()]!r}. A row "
            "counts only once data.horizon and data.label_delay have passed, and an event needs "
            "earlier rows of its entity within the horizon. Check those two keys, or add rows."
        )


def allowed_splits(schema: Schema, split_method: str, has_group: bool) -> list[str]:
    """Return the ways of splitting to try. Entities have one, which their calendar decides."""
    if schema.timeline:
        return ["time" if schema.timeline.shared_calendar else "grouped"]
    return split_methods(split_method, bool(schema.time), has_group)


def with_whole_entities(units: Array, rows: pd.DataFrame, schema: Schema) -> Array:
    """Return the split groups, joined by entity if the entities share no calendar."""
    if not schema.timeline or schema.timeline.shared_calendar:
        return units
    return find_split_groups(units, rows[schema.entity])


def with_times(
    rows: TrainingRows, table: pd.DataFrame, schema: Schema, method: str
) -> TrainingRows:
    """Return the rows with the times that their split and their events need, from `table`."""
    times = table[schema.time].to_numpy() if method == "time" else None
    if not schema.timeline:
        return replace(rows, times=times)
    rows = replace(rows, event_times=table[EVENT_TIME].to_numpy())
    if times is None:
        return rows
    timeline = timeline_of(schema)
    times = ticks(times)
    return replace(rows, times=times, known_at=times + timeline.horizon + timeline.delay)
