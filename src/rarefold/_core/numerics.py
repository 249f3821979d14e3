"""Small numerical helpers for arrays, columns and random numbers."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types
from threadpoolctl import ThreadpoolController

from rarefold._core.errors import RarefoldError, listing

Array = NDArray[Any]
# Squares of larger numbers, summed over a table, overflow.
LARGEST_NUMBER = 1e100
# On so few rows, plain Python is quicker than a call to pandas.
FEW_ROWS = 64


@cache
def thread_pools() -> ThreadpoolController:
    """Looking for them takes a few milliseconds, so it is done once."""
    return ThreadpoolController()


def is_number(dtype: Any) -> bool:
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiuc"
    return types.is_numeric_dtype(dtype) and not types.is_bool_dtype(dtype)


def number_positions(frame: pd.DataFrame) -> Array:
    return np.flatnonzero([is_number(dtype) for dtype in frame.dtypes])


def as_floats(frame: pd.DataFrame, dtype: Any = np.float64) -> Array:
    try:
        return frame.to_numpy(dtype=dtype)
    except (TypeError, ValueError):  # pandas' own kind of gap
        return frame.to_numpy(dtype=dtype, na_value=np.nan)


def columns_of(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    """`frame[names]`, which in pandas takes a third of a millisecond however small the frame."""
    if (present := frame.columns.tolist()) == names:
        return frame
    places = {name: place for place, name in enumerate(present)}
    return frame.take(np.array([places[name] for name in names], np.intp), axis=1)


def without_columns(frame: pd.DataFrame, names: Iterable[Any]) -> pd.DataFrame:
    """`drop` would leave each other column in a block of its own, and all later work slow."""
    left_out = set(names)
    return columns_of(frame, [name for name in frame.columns.tolist() if name not in left_out])


def float_columns(frame: pd.DataFrame) -> dict[Any, Array]:
    """The columns of float64 as arrays, since making thousands of Series takes seconds."""
    places = [place for place, dtype in enumerate(frame.dtypes) if dtype == np.float64]
    floats = frame if len(places) == frame.shape[1] else frame.take(places, axis=1)
    return dict(zip(floats.columns.tolist(), floats.to_numpy(np.float64).T, strict=True))


def side_by_side(parts: list[pd.DataFrame], names: list[Any] | None = None) -> pd.DataFrame:
    """Frames with the same index as one, with its columns in the order of `names`."""
    filled = [part for part in parts if part.shape[1]] or parts[:1]
    joined = filled[0] if len(filled) == 1 else pd.concat(filled, axis=1)
    return joined if names is None else columns_of(joined, names)


def spread(values: Array) -> Array:
    """Each column's standard deviation, or 1 where only rounding error would be left."""
    deviation = values.std(axis=0, dtype=np.float64)
    floor = 4 * np.finfo(values.dtype).eps * np.abs(values).max(axis=0, initial=0)
    return np.where(deviation > floor, deviation, 1).astype(values.dtype)


def column_quantiles(values: Array, shares: list[float]) -> Array:
    """`np.nanquantile` down the columns, without its loop over them. NaN for an empty one."""
    ordered, last = np.sort(values, axis=0), np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    places = np.outer(shares, last)
    below, above = (
        np.take_along_axis(ordered, at(places).astype(np.intp), 0) for at in (np.floor, np.ceil)
    )
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + (above - below) * (places % 1))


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
    slots = {value: slot for slot, value in enumerate(categories)}
    if len(column) <= FEW_ROWS:
        return np.array([slots.get(value, -1) for value in column.tolist()], np.intp)
    codes, distinct = pd.factorize(column)
    return np.array([slots.get(value, -1) for value in distinct.tolist()] + [-1])[codes]
