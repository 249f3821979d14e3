"""A table's rows as arrays of hashed entities and times, from which histories are computed."""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.streams import places_of
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import Timeline, ticks

# The level of a missing entity or category. It has no past, and adds to none.
NO_LEVEL = -2.0
# An odd constant with well-mixed bits, from the SplitMix64 generator.
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


def hashed_levels(values: pd.Series) -> Array:
    """Return a whole number for each conformed category, which is the same in every table.

    It has 52 bits, so that a float holds it exactly. A model thus stores no card's number.
    """
    positions, distinct = pd.factorize(values)
    digests = b"".join(blake2b(text.encode(), digest_size=8).digest() for text in distinct.tolist())
    return np.append(np.frombuffer(digests, "<u8") >> 12, NO_LEVEL)[positions]


def timeline_of(schema: Schema) -> Timeline:
    """Return the timeline of a schema that must have one."""
    assert schema.timeline is not None
    return schema.timeline


def entity_places(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return each conformed row's place: its hashed entity, and the time that it must have."""
    times = ticks(rows[schema.time])
    if not np.isfinite(times).all():
        row = rows.index[~np.isfinite(times)][0]
        raise RarefoldError(
            f"Row {row} has no {schema.time!r}. A row's history needs its time, so fill it in or "
            "leave the row out."
        )
    return places_of(hashed_levels(rows[schema.entity]), times)


@dataclass
class Series:
    """Rows and logged events, sorted by entity and time.

    Attributes
    ----------
    order : ndarray
        The position of each entry among the rows, followed by the log's events.
    places : ndarray of complex
        Its entity and time.
    levels : dict
        For each of the timeline's keys, its hashed level.
    numbers : dict
        For each of the timeline's numbers, its standardised value, or NaN.
    events : ndarray
        1 for an event, 0 for a row that is known to be none, and NaN if its label is not known.
    is_row : ndarray of bool
        Whether it is a row of the table, and not an event of the log.
    ids : ndarray
        A hash of all of the above but `events`. Entries with the same id count once.
    """

    order: Array
    places: Array
    levels: dict[str, Array]
    numbers: dict[str, Array]
    events: Array
    is_row: Array
    ids: Array

    @classmethod
    def of(
        cls, rows: pd.DataFrame, schema: Schema, events: Array, log: pd.DataFrame | None
    ) -> Self:
        """Return the series of conformed rows, with their `events` and those of any `log`."""
        timeline = timeline_of(schema)
        places = entity_places(rows, schema)
        if log is not None:
            places = np.append(places, entity_places(log, schema))
        order = np.argsort(places, kind="stable")

        def arranged(values: Array, for_log: float) -> Array:
            return np.append(values, np.full(len(places) - len(rows), for_log))[order]

        levels = {key: arranged(hashed_levels(rows[key]), NO_LEVEL) for key in timeline.shared_keys}
        is_row = order < len(rows)
        ids = np.zeros(len(order), np.uint64)
        for values in (places.real[order], places.imag[order], is_row, *levels.values()):
            ids = _mixed(ids, values)
        numbers = {}
        for name, (centre, scale) in timeline.numbers.items():
            values = arranged(rows[name].to_numpy(), np.nan)
            values[~np.isfinite(values)] = np.nan
            numbers[name] = (values - centre) / scale
            with np.errstate(over="ignore"):
                # Any file format keeps single precision, so a row sent again has the same id.
                ids = _mixed(ids, values.astype(np.float32))
        return cls(order, places[order], levels, numbers, arranged(events, 1), is_row, ids)

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        """Return one series of them all, in which `order` counts the first part's entries first."""
        starts = np.cumsum([0, *(len(part.ids) for part in parts)])
        places = np.concatenate([part.places for part in parts])
        by_place = np.argsort(places, kind="stable")

        def merged(arrays: Iterable[Array]) -> Array:
            return np.concatenate(list(arrays))[by_place]

        return cls(
            merged(part.order + start for part, start in zip(parts, starts, strict=False)),
            places[by_place],
            {key: merged(part.levels[key] for part in parts) for key in parts[0].levels},
            {name: merged(part.numbers[name] for part in parts) for name in parts[0].numbers},
            merged(part.events for part in parts),
            merged(part.is_row for part in parts),
            merged(part.ids for part in parts),
        )

    def where(self, chosen: Array) -> Self:
        """Return the entries that a mask selects, with `order` counted anew."""
        return type(self)(
            np.arange(chosen.sum()),
            self.places[chosen],
            {key: values[chosen] for key, values in self.levels.items()},
            {name: values[chosen] for name, values in self.numbers.items()},
            self.events[chosen],
            self.is_row[chosen],
            self.ids[chosen],
        )


def _mixed(ids: Array, values: Array) -> Array:
    """Return the hashes with one more column mixed in. Stored histories rely on this function."""
    ids = (ids ^ (values.astype(np.float64) + 0.0).view(np.uint64)) * _MIXER
    return ids ^ (ids >> np.uint64(31))
