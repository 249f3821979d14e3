"""What each row of an entity is to predict, and which rows cannot know that yet."""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold.history.series import NO_LEVEL, entity_places, timeline_of
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import UNKNOWN

# The column with the time, in ticks, of the event that makes a row rare. It is NaN in other rows.
EVENT_TIME = "rarefold:event_time"


def outcomes(
    rows: pd.DataFrame, schema: Schema, codes: Array, log: pd.DataFrame | None = None
) -> tuple[Array, Array]:
    """Return each row's outcome as a class index or `UNKNOWN`, and the time of its event.

    `codes` are the rows' own labels. With a horizon, the outcome is whether the entity has an event
    after the row's time and within the horizon. Otherwise it is the label, and an entity's run of
    rare rows is one event, at the time of the first.
    """
    timeline = timeline_of(schema)
    places = entity_places(rows, schema)
    times = places.imag
    is_young = is_too_young = np.zeros(len(rows), bool)
    if timeline.shared_calendar and len(rows):
        is_young = times + timeline.delay > times.max()
        # These go even if their event has come, or the last period would hold only rare rows.
        is_too_young = times + timeline.horizon + timeline.delay > times.max()
    if not timeline.horizon:
        codes = np.where(is_young, UNKNOWN, codes)
        return codes, _run_starts(places, codes, schema)
    if len(schema.classes) > 2:
        raise RarefoldError(
            f"data.horizon needs one kind of event, and the labels are {listing(schema.classes)}. "
            "Name those that are events under data.positive (--positive)."
        )
    events = places[(codes == 1) & ~is_young]
    if log is not None:
        events = np.append(events, entity_places(log, schema))
    # An infinite last event gives every row a next one.
    events = np.append(np.unique(events), complex(np.inf, np.inf))
    following = events[np.searchsorted(events, places, "right")]
    has_later_event = following.real == places.real
    is_warned = has_later_event & (following.imag <= times + timeline.horizon)
    observed = pd.Series(np.where((codes != UNKNOWN) | is_young, times, -np.inf))
    last_observed = observed.groupby(places.real).transform("max").to_numpy()
    is_followed = has_later_event | (times + timeline.horizon <= last_observed)
    is_event = events[np.searchsorted(events, places)] == places
    is_known = is_followed & ~is_event & ~is_too_young & (places.real != NO_LEVEL)
    event_times = np.where(is_warned & is_known, following.imag, np.nan)
    return np.where(is_known, is_warned, UNKNOWN), event_times


def _run_starts(places: Array, codes: Array, schema: Schema) -> Array:
    """Return, for each rare row, the time at which its entity's run of rare rows began."""
    known = np.flatnonzero(codes != UNKNOWN)
    majority = 0 if len(schema.classes) == 2 else np.bincount(codes[known], minlength=1).argmax()
    order = known[np.lexsort((codes[known], places.imag[known], places.real[known]))]
    is_rare = codes[order] != majority
    entities = places.real[order]
    continues = np.zeros(len(order), bool)
    continues[1:] = is_rare[:-1] & (np.diff(entities) == 0) & (entities[1:] != NO_LEVEL)
    run_start = np.maximum.accumulate(np.where(continues, 0, np.arange(len(order))))
    event_times = np.full(len(codes), np.nan)
    event_times[order[is_rare]] = places.imag[order[run_start[is_rare]]]
    return event_times
