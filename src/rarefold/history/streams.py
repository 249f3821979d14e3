"""Exponentially decayed sums over time, kept separately for each level of a column.

An item's place is one complex number: its level's hash is the real part, and its time the
imaginary part. NumPy sorts and searches complex numbers by those two parts in turn.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg.lapack import dtbtrs

from rarefold._core.numerics import Array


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

    def before(self, places: Array, n_recent: tuple[int, ...] = ()) -> "Past":
        """Return what each place's level held strictly before that place's time.

        For each n in `n_recent`, the result also has the plain sums of the level's last n items.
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
        for half_life in np.unique(self.half_lives[~is_plain]):
            decayed[self.half_lives == half_life] *= np.exp2(-np.nan_to_num(since_last) / half_life)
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
