"""Exponentially decayed sums over time, kept separately for each level of a column.

An item's place is one complex number: its level's hash is the real part, and its time the
imaginary part. NumPy sorts and searches complex numbers by those two parts in turn.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg.lapack import dtbtrs

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import TICKS_PER_UNIT, Timeline, ticks

# A table's rows as arrays of hashed entities and times, from which histories are computed.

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


def logged_places(places: Array, timeline: Timeline) -> Array:
    """Return the places of logged events in order, once each.

    In a register, one with a date alone repeats any that its entity has at a time of that day.
    """
    places, day = np.unique(places), TICKS_PER_UNIT["day"]
    if timeline.every < day:
        return places
    steps = np.diff(places, append=np.inf)
    return places[(places.imag % day > 0) | (steps.real != 0) | (steps.imag >= day)]


@dataclass
class Series:
    """Rows and logged events, sorted by entity and time.

    Attributes
    ----------
    order : ndarray
        The position of each entry among the rows, followed by the log's events. An entry that is
        only there to be seen by others has a negative number.
    places : ndarray of complex
        Its entity and time.
    levels : dict
        For each of the timeline's keys, its hashed level.
    numbers : dict
        For each of the timeline's numbers, its standardised value, or NaN.
    events : ndarray
        1 for an event, 0 for a row that is known to be none, and NaN if its label is not known.
    is_row : ndarray of bool
        Whether it counts as a row. A logged event does not, nor does a label without its row.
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
    def of(cls, rows: pd.DataFrame, schema: Schema, events: Array, logged: Array) -> Self:
        """Return the series of conformed rows with their `events`, and of `logged` places."""
        timeline = timeline_of(schema)
        places = np.append(entity_places(rows, schema), logged)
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
        """Return one series of them all. Each entry keeps its `order`."""
        places = np.concatenate([part.places for part in parts])
        by_place = np.argsort(places, kind="stable")

        def merged(arrays: Iterable[Array]) -> Array:
            return np.concatenate(list(arrays))[by_place]

        return cls(
            merged(part.order for part in parts),
            places[by_place],
            {key: merged(part.levels[key] for part in parts) for key in parts[0].levels},
            {name: merged(part.numbers[name] for part in parts) for name in parts[0].numbers},
            merged(part.events for part in parts),
            merged(part.is_row for part in parts),
            merged(part.ids for part in parts),
        )

    def where(self, chosen: Array) -> Self:
        """Return the entries that a mask or sorted positions select."""
        return type(self)(
            self.order[chosen],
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


# Exponentially decayed sums over time, kept separately for each level of a column.


def places_of(levels: Array, times: Array) -> Array:
    """Return the place of each pair of a level and a time."""
    places = np.empty(len(times), np.complex128)
    places.real = levels
    places.imag = times
    return places


@dataclass
class Stream:
    """Values at places, with one item for each place, in order of level and then of time.

    Attributes
    ----------
    places : ndarray of complex, shape (n_items,)
    values : ndarray of shape (n_sums, n_items)
    half_lives : ndarray of shape (n_sums,)
        For each sum, the time in which a value loses half its weight. It may be infinite.
    """

    places: Array
    values: Array
    half_lives: Array

    @classmethod
    def of(cls, places: Array, values: Array, half_lives: Array) -> Self:
        """Return the stream of items in any order. Those that share a place are added together."""
        if not (places[1:] >= places[:-1]).all():
            order = np.argsort(places, kind="stable")
            places = places[order]
            values = values[:, order]
        starts = np.flatnonzero(np.append(len(places) > 0, places[1:] != places[:-1]))
        if len(starts) < len(places):
            return cls(places[starts], np.add.reduceat(values, starts, axis=1), half_lives)
        return cls(places, values, half_lives)

    def joined(self, other: Self) -> Self:
        """Return a stream of this one's items and the other's."""
        places = np.concatenate([self.places, other.places])
        return self.of(places, np.hstack([self.values, other.values]), self.half_lives)

    def of_levels(self, levels: Array) -> Self:
        """Return the items of these distinct, sorted levels, without reading the others."""
        starts = self._starts(levels)
        sizes = self._starts(levels + 1) - starts
        positions = np.arange(sizes.sum()) + np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        return type(self)(self.places[positions], self.values[:, positions], self.half_lives)

    def _starts(self, levels: Array) -> Array:
        """Return the position at which each level's items begin, or would begin."""
        return np.searchsorted(self.places, places_of(levels, np.full(len(levels), -np.inf)))

    def running_sums(self) -> Array:
        """Return the decayed sums of each level's values up to and including each item."""
        sums = np.empty(self.values.shape)
        same_level = np.diff(self.places.real) == 0
        elapsed = np.where(same_level, np.diff(self.places.imag), 0)
        for half_life in np.unique(self.half_lives) if len(self.places) else ():
            # sum[i] = value[i] + decay[i] * sum[i - 1] is a bidiagonal system of equations.
            bands = np.ones((2, len(self.places)), order="F")
            bands[1, :-1] = -np.exp2(-elapsed / half_life) * same_level
            chosen = self.half_lives == half_life
            right_sides = self.values[chosen].T
            sums[chosen] = dtbtrs(bands, right_sides, uplo="L", diag="U", overwrite_b=True)[0].T
        return sums

    def before(
        self,
        places: Array,
        n_recent: tuple[int, ...] = (),
        paused: Array | float = 0.0,
        longest: float = np.inf,
    ) -> "Past":
        """Return what each place's level held strictly before that place's time.

        For each n in `n_recent`, the result also has the plain sums of the level's last n items.
        After a level's last item its sums decay for `paused` less, and for no more than `longest`.
        """
        # A last column of zeros stands for the past of a level that has none.
        sums = np.pad(self.running_sums(), ((0, 0), (0, 1)))
        times = np.append(self.places.imag, np.nan)
        first = self._starts(places.real)
        last = np.searchsorted(self.places, places) - 1
        last[last < first] = -1
        since_last = places.imag - times[last]
        decayed = sums.take(last, axis=1)
        is_plain = np.isinf(self.half_lives)
        recent = {
            n: decayed[is_plain] - sums[is_plain].take(np.where(last - n < first, -1, last - n), 1)
            for n in n_recent
        }
        elapsed = np.clip(np.nan_to_num(since_last) - paused, 0, longest)
        for half_life in np.unique(self.half_lives[~is_plain]):
            decayed[self.half_lives == half_life] *= np.exp2(-elapsed / half_life)
        since_first = places.imag - times[np.where(last < 0, -1, first)]
        return Past(decayed, since_last, since_first, recent)

    def tail(self, n_items: int) -> Self:
        """Return a short stream that gives the same past from each level's last time onwards.

        A level keeps its last `n_items`, of which the earliest carries the sums of all before it.
        A level that was cut short also keeps its first item, emptied, to mark when it began.
        """
        levels = self.places.real
        position = np.arange(len(levels))
        from_start = position - self._starts(levels)
        from_end = self._starts(levels + 1) - position
        is_carrier = (from_end == n_items) & (from_start > 0)
        kept = np.flatnonzero((from_end <= n_items) | (from_start == 0))
        values = self.values[:, kept]
        values[:, is_carrier[kept]] = self.running_sums()[:, is_carrier]
        values[:, from_end[kept] > n_items] = 0
        return type(self)(self.places[kept], values, self.half_lives)

    def has_lost(self, places: Array, n_items: int) -> Array:
        """Return whether this `tail(n_items)` lacks some of the past of each place."""
        first = self._starts(places.real)
        end = self._starts(places.real + 1)
        following = np.searchsorted(self.places, places)
        return (end - first > n_items) & (following > first) & (following < end - 1)


@dataclass
class Past:
    """What came before each of some rows. The last axis of each array is that of the rows.

    Attributes
    ----------
    sums : ndarray
        The stream's sums, decayed to the row's time.
    since_last, since_first : ndarray
        The time since the latest and the first item, or NaN where there is none.
    recent : dict
        For each n, the stream's undecayed sums over its last n items only.
    """

    sums: Array
    since_last: Array
    since_first: Array
    recent: dict[int, Array]

    def replace_rows(self, positions: Array, other: Self) -> None:
        """Give the rows at these positions the other's past, in place."""
        self.sums[:, positions] = other.sums
        self.since_last[positions] = other.since_last
        self.since_first[positions] = other.since_first
        for n, sums in self.recent.items():
            sums[:, positions] = other.recent[n]
