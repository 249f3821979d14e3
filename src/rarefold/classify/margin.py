"""A solver for the dual problem of a two-class SVM that starts from a previous solution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dgesv

from rarefold._core.numerics import Array

# The most kernel values that the solver caches, which is 400 MB.
CACHED_KERNEL_VALUES = 50_000_000
# A Newton step takes time cubic in the number of free coefficients, so it is tried up to this many.
MOST_NEWTON_COEFFICIENTS = 300
# A chunk of the kernel matrix with this many values stays in the processor's cache.
CHUNK_KERNEL_VALUES = 200_000


@dataclass
class Kernel:
    """A "linear", "poly" or "rbf" kernel, whose parameters mean what they do in `SVC`."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def __call__(self, A: Array, B: Array, squares: Array | None = None) -> Array:
        """Return the kernel matrix K(A, B). `squares` may give the squared norms of B's rows.

        scikit-learn's kernels are not used, as their input checks cost more than one row of K.
        """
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
        """Return K(A, B) @ weights, without holding the whole kernel matrix in memory."""
        chunks = np.array_split(A, 1 + len(A) * len(B) // CHUNK_KERNEL_VALUES)
        return np.concatenate([self(chunk, B) @ weights for chunk in chunks])


@dataclass
class Pair:
    """The SVM for one pair of classes. Its decision function is Σ coefficient × K + bias.

    Attributes
    ----------
    members : ndarray
        The positions of the two classes' rows among the rows that the classifier retains.
    signs : ndarray
        For each of those rows, -1 in the first class and +1 in the second.
    coefficients : ndarray
        Each row's sign times its dual variable. They add up to zero.
    outputs : ndarray
        The decision function at each row, without the bias.
    """

    members: Array
    signs: Array
    coefficients: Array
    outputs: Array
    bias: float

    def margins(self) -> Array:
        """Return each row's sign times its decision value. Below 1, it violates the margin."""
        return self.signs * (self.outputs + self.bias)


def feasible_coefficients(coefficients: Array, limits: Array, margins: Array) -> Array:
    """Return the coefficients made feasible: each within ± its limit, and adding up to zero.

    After clipping, the excess is taken from the rows with the largest margins first, so that few
    coefficients change.
    """
    clipped = np.clip(coefficients, -limits, limits)
    excess = clipped.sum()
    donors = np.flatnonzero(clipped * excess > 0)
    donors = donors[np.argsort(-margins[donors], kind="stable")]
    sizes = np.abs(clipped[donors])
    taken_before = sizes.cumsum() - sizes
    clipped[donors] -= np.sign(excess) * np.clip(abs(excess) - taken_before, 0, sizes)
    return clipped


def solve(pair: Pair, rows: Array, limits: Array, kernel: Kernel, tol: float) -> None:
    """Optimise `pair` in place, until no row violates the KKT conditions by more than `tol`.

    `rows` are the pair's training rows, and `limits` holds each one's C. Each round moves the two
    coefficients that violate the conditions most, as SMO does, which guarantees progress. It then
    takes Newton steps on all the free coefficients (those strictly between their bounds), which
    SMO alone would need hundreds of rounds to settle.
    """
    squared_norms = np.einsum("ij,ij->i", rows, rows)

    @lru_cache(max(2 * MOST_NEWTON_COEFFICIENTS, CACHED_KERNEL_VALUES // len(rows)))
    def kernel_column(row: int) -> Array:
        return kernel(rows[row : row + 1], rows, squared_norms)[0]

    coefficients = pair.coefficients
    gradient = pair.signs - pair.outputs
    low = np.minimum(0, pair.signs * limits)
    high = np.maximum(0, pair.signs * limits)

    def free_positions() -> Array:
        return np.flatnonzero((coefficients > low) & (coefficients < high))

    def step(positions: Array, direction: Array | None) -> bool:
        return _line_search(positions, direction, kernel_column, coefficients, gradient, low, high)

    while True:
        can_rise = np.where(coefficients < high, gradient, -np.inf)
        can_fall = np.where(coefficients > low, gradient, np.inf)
        up = int(can_rise.argmax())
        down = int(can_fall.argmin())
        if can_rise[up] - can_fall[down] <= tol:
            break
        step(np.array([up, down]), np.array([1.0, -1.0]))
        free = free_positions()
        while 2 < len(free) <= MOST_NEWTON_COEFFICIENTS and step(free, None):
            free = free_positions()
    free = free_positions()
    pair.bias = float(gradient[free].mean() if len(free) else (can_rise[up] + can_fall[down]) / 2)
    pair.outputs = pair.signs - gradient


def _line_search(
    positions: Array,
    direction: Array | None,
    kernel_column: Callable[[int], Array],
    coefficients: Array,
    gradient: Array,
    low: Array,
    high: Array,
) -> bool:
    """Move the coefficients at `positions` along a direction, and return whether a bound was hit.

    The step goes to the best point within `low` and `high`. If `direction` is None, Newton's is
    used. `coefficients` and `gradient` are updated in place.
    """
    size = len(positions)
    columns = np.array([kernel_column(position) for position in positions.tolist()])
    hessian = columns[:, positions]
    if direction is None:
        # The border of ones keeps the sum of the coefficients at zero. The small ridge is there
        # because repeated rows make the Hessian singular.
        system = np.ones((size + 1, size + 1))
        system[:-1, :-1] = hessian + 1e-9 * hessian.max() * np.eye(size)
        system[-1, -1] = 0
        direction = dgesv(system, np.append(gradient[positions], 0))[2][:-1]
        direction = direction - direction.mean()
    gain = gradient[positions] @ direction
    if not gain > 1e-14:
        return False
    bounds = np.where(direction > 0, high[positions], low[positions])
    step_to_bound = np.full(size, np.inf)
    np.divide(bounds - coefficients[positions], direction, out=step_to_bound, where=direction != 0)
    step = min(gain / max(direction @ hessian @ direction, 1e-300), step_to_bound.min())
    moved = np.where(step_to_bound <= step, bounds, coefficients[positions] + step * direction)
    gradient -= (moved - coefficients[positions]) @ columns
    coefficients[positions] = moved
    return bool(step >= step_to_bound.min())
