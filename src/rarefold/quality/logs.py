"""Checking a log that is exported again against the events that are already known."""

import numpy as np
import pandas as pd

from rarefold._core.errors import counted, listing
from rarefold.history.streams import entity_places, logged_places, timeline_of
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, ticks, time_value

# A log is an export of its whole span if it has this fraction of the known events there, and this
# many. One with fewer may only add those that were reported late.
WHOLE_FRACTION = 0.8
MIN_KNOWN = 10


def objection_to_log(log: pd.DataFrame, known: pd.DataFrame, schema: Schema) -> str:
    """Return why a conformed log would double some `known` events or leave wrong ones, or ""."""
    if log.empty:
        return ""
    of_dates = schema.time_kind == parse.DATE
    given, places = np.unique(entity_places(log, schema)), entity_places(known, schema)
    new = np.setdiff1d(logged_places(np.append(given, places), timeline_of(schema)), places)
    # A date stands for an event of its day, and another zone moves one by less than a day.
    reach = TICKS_PER_UNIT["day"] * of_dates

    def have_twins(these: np.ndarray, others: np.ndarray) -> np.ndarray:
        others = np.sort(others)
        return np.searchsorted(others, these + 1j * reach) > np.searchsorted(
            others, these - 1j * reach, "right"
        )

    is_within = (places.imag >= given.imag.min()) & (places.imag <= given.imag.max())
    is_lacked = is_within & ~np.isin(places, given)
    is_moved = is_lacked & have_twins(places, new)
    least = max(WHOLE_FRACTION * is_within.sum(), MIN_KNOWN)
    if is_moved.sum() >= least:
        return (
            f"It has {is_moved.sum():,} known events at slightly other times, as in another zone "
            "or without their clock times, so each would count twice. Write the times as before, "
            "or give only the new events."
        )
    is_lacked &= ~have_twins(places, np.setdiff1d(given, [*new, *places]))
    if not is_lacked.any() or (is_within & ~is_lacked).sum() < least:
        return ""
    lacked = known[is_lacked].drop_duplicates()
    times = (time_value(time, of_dates) for time in ticks(lacked[schema.time]))
    names = [f"{name} at {time}" for name, time in zip(lacked[schema.entity], times, strict=True)]
    return (
        f"It repeats the known events of its span, but for {counted(len(names), 'event')}: "
        f"{listing(names, 3)}. If those were wrong, take out the file that gave them with "
        "`rarefold journal withdraw FILE`, or delete them from data.events and use `rarefold "
        "run`. Then give this one again. If they are right, use --force."
    )
