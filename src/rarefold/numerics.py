"""Small numerical helpers for arrays, columns and random numbers."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from rarefold.errors import RarefoldError, listing

Array = NDArray[Any]
# Squares of larger numbers, summed over a table, overflow.
LARGEST_NUMBER = 1e100


def is_number(dtype: Any) -> bool:
    return types.is_numeric_dtype(dtype) and not types.is_bool_dtype(dtype)


def number_positions(frame: pd.DataFrame) -> Array:
    return np.flatnonzero([is_number(dtype) for dtype in frame.dtypes])


def as_floats(frame: pd.DataFrame, dtype: Any = np.float64) -> Array:
    return frame.to_numpy(dtype=dtype, na_value=np.nan)


def spread(values: Array) -> Array:
    """Each column's standard deviation, or 1 where only rounding error would be left."""
    deviation = values.std(axis=0, dtype=np.float64)
    floor = 4 * np.finfo(values.dtype).eps * np.abs(values).max(axis=0, initial=0)
    return np.where(deviation > floor, deviation, 1).astype(values.dtype)


def evenly(count: int, most: int) -> Array:
    """At most `most` positions, spread over `count` rows."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def at_most(positions: Array, most: int, rng: np.random.Generator) -> Array:
    """A random choice of at most `most` of the positions, in their order."""
    if len(positions) <= most:
        return positions
    return np.sort(rng.choice(positions, most, replace=False))


def thin_classes(codes: Array, most: int, rng: np.random.Generator) -> Array:
    """The positions of at most `most` rows, with every class cut to one greatest size."""
    ordered = np.sort(np.bincount(codes))
    caps = (most - (ordered.cumsum() - ordered)) / np.arange(len(ordered), 0, -1)
    cap = max(2, int(caps.max()))
    kept = [at_most(np.flatnonzero(codes == code), cap, rng) for code in range(len(ordered))]
    return np.sort(np.concatenate(kept))


def refuse_infinity(values: Array, names: Any) -> None:
    if (infinite := np.isinf(values).any(axis=0)).any():
        raise RarefoldError(
            f"There is infinity (inf) in {listing(np.asarray(names)[infinite])}. "
            "Replace it with a number or leave the cell empty."
        )
    refuse_huge(values, names)


def refuse_huge(values: Array, names: Any) -> None:
    """Infinity passes, so that the data checks can report it."""
    if values.dtype != np.float64 or not values.size:
        return
    if not max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_NUMBER:
        return
    if (huge := (np.abs(values) > LARGEST_NUMBER) & np.isfinite(values)).any():
        raise RarefoldError(
            f"There is {values[huge][0]:g} in {listing(np.asarray(names)[huge.any(axis=0)])}, and "
            f"the limit is {LARGEST_NUMBER:g}. Correct it, or list it under data.sentinels if it "
            "stands for a gap."
        )


def generator(random_state: Any) -> np.random.Generator:
    """A fast generator from anything scikit-learn takes as `random_state`."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.Generator(np.random.SFC64(random_state))


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def row_noise(rows: pd.DataFrame, seed: int, width: int) -> Array:
    """U(0, 1) noise that follows from a row's values and the seed, and from no other row."""
    keys = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    salts = generator(seed).integers(2**64, size=width, dtype=np.uint64)
    mixed = pd.util.hash_array((keys[:, None] ^ salts).ravel()).reshape(len(keys), width)
    return (mixed >> np.uint64(11)) / 2.0**53


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name


def by_frequency(column: pd.Series) -> list[Any]:
    """The column's values, most frequent first, in an order that row order does not change."""
    counts = column.value_counts()
    pairs = zip(counts.index.tolist(), counts.tolist(), strict=True)
    return [value for value, n in sorted(pairs, key=lambda pair: (-pair[1], str(pair[0]))) if n]


def codes_in(column: pd.Series, categories: list[Any]) -> Array:
    """Each cell's position among the categories, or -1 for a gap or another value."""
    codes, distinct = pd.factorize(column)
    slots = {value: slot for slot, value in enumerate(categories)}
    return np.array([slots.get(value, -1) for value in distinct.tolist()] + [-1])[codes]
