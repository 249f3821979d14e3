"""The dual problem of a two-class SVM, solved from a previous solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgesv

from rarefold._core.numerics import Array

CACHE_CELLS = 50_000_000
NEWTON_SIZE = 300


@dataclass
class Kernel:
    name: str
    gamma: float
    degree: int
    coef0: float

    def __call__(self, A: Array, B: Array, squares: Array | None = None) -> Array:
        """K(A, B). scikit-learn's checks would cost more than one row of it does."""
        products = A @ B.T
        if self.name == "linear":
            return products
        if self.name == "poly":
            return (self.gamma * products + self.coef0) ** self.degree
        products *= 2
        products -= np.einsum("ij,ij->i", B, B) if squares is None else squares
        products -= np.einsum("ij,ij->i", A, A)[:, None]
        products *= self.gamma
        return np.exp(products, out=products)

    def apply(self, A: Array, B: Array, weights: Array) -> Array:
        """K(A, B) @ weights, in pieces that stay in the processor's cache."""
        pieces = np.array_split(A, 1 + len(A) * len(B) // 200_000)
        return np.concatenate([self(piece, B) @ weights for piece in pieces])


@dataclass
class Pair:
    """One class against another. The decision is Σ coefficient × K + bias."""

    members: Array  # positions among the retained rows
    signs: Array
    coefficients: Array  # sign × alpha, summing to zero
    outputs: Array  # Σ coefficient × K at each member
    bias: float

    def margins(self) -> Array:
        return self.signs * (self.outputs + self.bias)


def fit_within(coefficients: Array, limits: Array, margins: Array) -> Array:
    """The coefficients within new limits and summing to zero, with few of them changed."""
    clipped = np.clip(coefficients, -limits, limits)
    excess = clipped.sum()
    side = np.flatnonzero(clipped * excess > 0)
    side = side[np.argsort(-margins[side], kind="stable")]
    sizes = np.abs(clipped[side])
    clipped[side] -= np.sign(excess) * np.clip(abs(excess) - (sizes.cumsum() - sizes), 0, sizes)
    return clipped


def solve(pair: Pair, rows: Array, limits: Array, kernel: Kernel, tol: float) -> None:
    """Move the pair to the optimum: until no row violates its conditions by more than `tol`.

    Each round moves the worst two coefficients, as SMO does, which guarantees progress. It
    then takes a Newton step on all those between their bounds, which SMO alone would need
    hundreds of rounds to settle.
    """
    squares = np.einsum("ij,ij->i", rows, rows)

    @lru_cache(max(2 * NEWTON_SIZE, CACHE_CELLS // len(rows)))
    def column(slot: int) -> Array:
        return kernel(rows[slot : slot + 1], rows, squares)[0]

    weights, slope = pair.coefficients, pair.signs - pair.outputs
    low, high = np.minimum(0, pair.signs * limits), np.maximum(0, pair.signs * limits)
    while True:
        rising = np.where(weights < high, slope, -np.inf)
        falling = np.where(weights > low, slope, np.inf)
        up, down = int(rising.argmax()), int(falling.argmin())
        if rising[up] - falling[down] <= tol:
            break
        _move(np.array([up, down]), np.array([1.0, -1.0]), column, weights, slope, low, high)
        while 2 < len(free := np.flatnonzero((weights > low) & (weights < high))) <= NEWTON_SIZE:
            if not _move(free, None, column, weights, slope, low, high):
                break
    free = np.flatnonzero((weights > low) & (weights < high))
    pair.bias = float(slope[free].mean() if len(free) else (rising[up] + falling[down]) / 2)
    pair.outputs = pair.signs - slope


def _move(
    slots: Array,
    direction: Array | None,
    column: Callable[[int], Array],
    weights: Array,
    slope: Array,
    low: Array,
    high: Array,
) -> bool:
    """Go as far as pays along a direction, Newton's by default. Tell if a bound stopped it."""
    columns = np.array([column(slot) for slot in slots.tolist()])
    block = columns[:, slots]
    if direction is None:
        system = np.ones((len(slots) + 1, len(slots) + 1))
        # Repeated rows make the block singular.
        system[:-1, :-1], system[-1, -1] = block + 1e-9 * block.max() * np.eye(len(slots)), 0
        direction = dgesv(system, np.append(slope[slots], 0))[2][:-1]
        direction = direction - direction.mean()
    if not (gain := slope[slots] @ direction) > 1e-14:
        return False
    bounds = np.where(direction > 0, high[slots], low[slots])
    room = np.full(len(slots), np.inf)
    np.divide(bounds - weights[slots], direction, out=room, where=direction != 0)
    step = min(gain / max(direction @ block @ direction, 1e-300), room.min())
    moved = np.where(room <= step, bounds, weights[slots] + step * direction)
    slope -= (moved - weights[slots]) @ columns
    weights[slots] = moved
    return bool(step >= room.min())
