"""Small numerical helpers for arrays, columns and random numbers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, TypeVar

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
    """Return the controller of the BLAS and OpenMP thread pools, cached as it is slow to make."""
    return ThreadpoolController()


def is_number(dtype: Any) -> bool:
    """Return whether a NumPy or pandas dtype is numeric. Booleans do not count."""
    if isinstance(dtype, np.dtype):
        return dtype.kind in "fiuc"
    return types.is_numeric_dtype(dtype) and not types.is_bool_dtype(dtype)


def number_positions(frame: pd.DataFrame) -> Array:
    """Return the positions of a frame's numeric columns."""
    return np.flatnonzero([is_number(dtype) for dtype in frame.dtypes])


def as_floats(frame: pd.DataFrame, dtype: Any = np.float64) -> Array:
    """Return a frame's values as an array of floats, with NaN for missing values."""
    try:
        return frame.to_numpy(dtype=dtype)
    except (TypeError, ValueError):  # a nullable column holds pd.NA
        return frame.to_numpy(dtype=dtype, na_value=np.nan)


def columns_of(frame: pd.DataFrame, names: list[Any]) -> pd.DataFrame:
    """Return ``frame[names]`` quickly, or the frame itself if it has exactly those columns.

    pandas' own indexing takes a third of a millisecond, however small the frame.
    """
    present = frame.columns.tolist()
    if present == names:
        return frame
    position_of = {name: position for position, name in enumerate(present)}
    return frame.take(np.array([position_of[name] for name in names], np.intp), axis=1)


def without_columns(frame: pd.DataFrame, names: Iterable[Any]) -> pd.DataFrame:
    """Return the frame without the named columns, ignoring names that it lacks.

    `DataFrame.drop` would leave each remaining column in its own block, which slows later work.
    """
    left_out = set(names)
    return columns_of(frame, [name for name in frame.columns.tolist() if name not in left_out])


def float_columns(frame: pd.DataFrame) -> dict[Any, Array]:
    """Return a frame's float64 columns as arrays, by name.

    On a wide table this is much quicker than making a Series of each column.
    """
    positions = [position for position, dtype in enumerate(frame.dtypes) if dtype == np.float64]
    floats = frame if len(positions) == frame.shape[1] else frame.take(positions, axis=1)
    return dict(zip(floats.columns.tolist(), floats.to_numpy(np.float64).T, strict=True))


def side_by_side(parts: list[pd.DataFrame], names: list[Any] | None = None) -> pd.DataFrame:
    """Concatenate the columns of frames with the same index, in the order of `names` if given."""
    non_empty = [part for part in parts if part.shape[1]] or parts[:1]
    joined = non_empty[0] if len(non_empty) == 1 else pd.concat(non_empty, axis=1)
    return joined if names is None else columns_of(joined, names)


def spread(values: Array) -> Array:
    """Return each column's standard deviation, or 1 if it is constant up to rounding error."""
    deviation = values.std(axis=0, dtype=np.float64)
    floor = 4 * np.finfo(values.dtype).eps * np.abs(values).max(axis=0, initial=0)
    return np.where(deviation > floor, deviation, 1).astype(values.dtype)


def column_quantiles(values: Array, shares: list[float]) -> Array:
    """Return each column's quantiles, ignoring NaN, with a row for each probability in `shares`.

    This is `np.nanquantile` without its loop over the columns. An empty column gives NaN.
    """
    ordered = np.sort(values, axis=0)
    last = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0)
    ranks = np.outer(shares, last)
    below = np.take_along_axis(ordered, np.floor(ranks).astype(np.intp), 0)
    above = np.take_along_axis(ordered, np.ceil(ranks).astype(np.intp), 0)
    with np.errstate(invalid="ignore"):
        return np.where(below == above, below, below + (above - below) * (ranks % 1))


def evenly(count: int, most: int) -> Array:
    """Return at most `most` evenly spaced positions among `count` rows."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def at_most(positions: Array, most: int, rng: np.random.Generator) -> Array:
    """Return a sorted random subsample of `most` positions, or all of them if there are no more."""
    if len(positions) <= most:
        return positions
    return np.sort(rng.choice(positions, most, replace=False))


def subsample_classes(codes: Array, most: int, rng: np.random.Generator) -> Array:
    """Return the sorted positions of a random subsample of at most `most` rows.

    `codes` holds each row's class index. Every class is cut to the same maximum size, so the
    largest classes lose rows first. That maximum is at least 2, even if this exceeds `most`.
    """
    class_sizes = np.sort(np.bincount(codes))
    # The size limit that would use up `most` if only the classes before each one were kept whole.
    caps = (most - (class_sizes.cumsum() - class_sizes)) / np.arange(len(class_sizes), 0, -1)
    cap = max(2, int(caps.max()))
    kept = [at_most(np.flatnonzero(codes == code), cap, rng) for code in range(len(class_sizes))]
    return np.sort(np.concatenate(kept))


def refuse_infinity(values: Array, names: Any) -> None:
    """Raise a `RarefoldError` naming the columns that hold infinity or a number beyond ±1e100."""
    infinite = np.isinf(values).any(axis=0)
    if infinite.any():
        raise RarefoldError(
            f"There is infinity (inf) in {listing(np.asarray(names)[infinite])}. "
            "Replace it with a number or leave the cell empty."
        )
    refuse_huge(values, names)


def refuse_huge(values: Array, names: Any) -> None:
    """Raise a `RarefoldError` naming the columns that hold a finite number beyond ±1e100.

    Infinity is allowed, so that the data checks can report it.
    """
    if values.dtype != np.float64 or not values.size:
        return
    if not max(np.fmax.reduce(values, None), -np.fmin.reduce(values, None)) > LARGEST_NUMBER:
        return
    huge = (np.abs(values) > LARGEST_NUMBER) & np.isfinite(values)
    if huge.any():
        raise RarefoldError(
            f"There is {values[huge][0]:g} in {listing(np.asarray(names)[huge.any(axis=0)])}, and "
            f"the limit is {LARGEST_NUMBER:g}. Correct it, or list it under data.sentinels if it "
            "stands for a missing value."
        )


def generator(random_state: Any) -> np.random.Generator:
    """Return a fast NumPy `Generator` from anything that scikit-learn takes as `random_state`."""
    if isinstance(random_state, np.random.Generator):
        return random_state
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    return np.random.Generator(np.random.SFC64(random_state))


def draw_seed(rng: np.random.Generator) -> int:
    """Return a random integer that another library accepts as its seed."""
    return int(rng.integers(2**31))


def row_noise(rows: pd.DataFrame, seed: int, width: int) -> Array:
    """Return `width` columns of U(0, 1) noise, hashed from each row's own values and the seed.

    A row gets the same noise whatever its position and whichever rows come with it.
    """
    keys = pd.util.hash_pandas_object(rows, index=False).to_numpy()
    salts = generator(seed).integers(2**64, size=width, dtype=np.uint64)
    mixed = pd.util.hash_array((keys[:, None] ^ salts).ravel()).reshape(len(keys), width)
    # A float64 holds 53 bits exactly.
    return (mixed >> np.uint64(11)) / 2.0**53


def unused_name(name: str, taken: Any) -> str:
    """Return `name`, with underscores appended until it is not among the `taken` names."""
    while name in taken:
        name += "_"
    return name


def by_frequency(column: pd.Series) -> list[Any]:
    """Return a column's distinct values, most frequent first, with ties in alphabetical order."""
    counts = column.value_counts()
    pairs = zip(counts.index.tolist(), counts.tolist(), strict=True)
    ordered = sorted(pairs, key=lambda pair: (-pair[1], str(pair[0])))
    return [value for value, count in ordered if count]


def codes_in(column: pd.Series, categories: list[Any]) -> Array:
    """Return each value's index among the categories, or -1 if it is missing or not among them."""
    index_of = {value: index for index, value in enumerate(categories)}
    if len(column) <= FEW_ROWS:
        return np.array([index_of.get(value, -1) for value in column.tolist()], np.intp)
    codes, distinct = pd.factorize(column)
    return np.array([index_of.get(value, -1) for value in distinct.tolist()] + [-1])[codes]


# Out-of-fold scores within one estimator's fit.

Fitted = TypeVar("Fitted")


def out_of_fold(
    fit: Callable[[Array], Fitted],
    score: Callable[[Fitted, Array], Array],
    folds: Sequence[tuple[Array, Array]],
) -> Array:
    """Return each row's held-out score, in row order. Each row must be in exactly one test fold.

    >>> values = np.array([1.0, 2.0, 6.0])
    >>> folds = [([0, 1], [2]), ([2], [0, 1])]
    >>> out_of_fold(lambda rows: values[rows].mean(), lambda mean, rows: values[rows] - mean, folds)
    array([-5. , -4. ,  4.5])
    """
    scores = np.concatenate([score(fit(train), test) for train, test in folds])
    positions = np.concatenate([test for _, test in folds])
    return scores[np.argsort(positions)]
