"""A Gaussian mixture on rows with missing values: conditional distributions, and one EM step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, softmax

from rarefold._core.numerics import Array

# A batch's stacked covariance matrices have about this many cells, to bound memory.
BATCH_CELLS = 1_000_000


@dataclass
class _Batch:
    """Rows with the same number of missing values. Each distinct pattern is solved once."""

    rows: Array
    patterns: Array  # the positions of the missing values, one row for each distinct pattern
    pattern_index: Array  # each row's index in `patterns`


class Incomplete:
    """Rows with missing values (NaN), batched so that their small linear solves run together.

    `gaps` marks the missing cells, and `rows` has 0 in their place.
    """

    def __init__(self, rows: Array) -> None:
        self.gaps = np.isnan(rows)
        self.rows = np.where(self.gaps, 0, rows)
        self.batches = list(self._batches())

    def _batches(self) -> Iterator[_Batch]:
        """Yield the rows that have missing values, in batches with the same number of them."""
        counts = self.gaps.sum(axis=1)
        for n_missing in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == n_missing)
            n_batches = min(len(rows), 1 + len(rows) * n_missing**2 // BATCH_CELLS)
            for batch_rows in np.array_split(rows, n_batches):
                packed = np.ascontiguousarray(np.packbits(self.gaps[batch_rows], axis=1))
                keys = packed.view(f"V{packed.shape[1]}").ravel()
                _, first, pattern_index = np.unique(keys, return_index=True, return_inverse=True)
                patterns = np.nonzero(self.gaps[batch_rows[first]])[1].reshape(-1, n_missing)
                yield _Batch(batch_rows, patterns, pattern_index)


@dataclass
class Conditional:
    """The distribution of the rows' missing values given the observed ones, under one component."""

    filled: Array  # with each missing value replaced by its conditional mean
    log_density: Array  # of the observed cells, up to a constant for each row
    covariances: list[Array]  # of the missing values, for each batch and pattern


@dataclass
class Gaussians:
    """The parameters of a Gaussian mixture. `ridge` is added to a covariance's diagonal on use.

    For conditioning and drawing, a component's mean may be one for each row.
    """

    weights: Array
    means: Array
    covariances: Array
    ridge: float

    def condition(self, data: Incomplete, component: int, full: bool) -> Conditional:
        """Return the distribution of the missing values under one component.

        With precision P, missing columns m and observed columns o, it is N(μₘ − Pₘₘ⁻¹ Pₘₒ (xₒ −
        μₒ), Pₘₘ⁻¹). The covariances are complete only if `full` is true.
        """
        mean = self.means[component]
        identity = np.eye(mean.shape[-1])
        covariance = self.covariances[component] + self.ridge * identity
        # Only NumPy's routines are used: SciPy's have a second thread pool, which competes
        # with it.
        precision = np.linalg.inv(covariance)
        precision = (precision + precision.T) / 2
        centred = np.where(data.gaps, 0, data.rows - mean)
        gradient = centred @ precision
        log_det = np.full(len(centred), np.linalg.slogdet(covariance)[1])
        covariances = []
        for batch in data.batches:
            block = precision.take(_flat_block_indices(batch.patterns, len(identity)))
            missing_cells = batch.rows[:, None], batch.patterns[batch.pattern_index]
            if full or 2 * len(batch.patterns) < len(batch.rows):
                covariances.append(np.linalg.inv(block))
                shift = covariances[-1][batch.pattern_index] @ gradient[missing_cells][..., None]
            else:
                shift = np.linalg.solve(
                    block[batch.pattern_index], gradient[missing_cells][..., None]
                )
            centred[missing_cells] = -shift[..., 0]
            if len(self.weights) > 1:
                log_det[batch.rows] += np.linalg.slogdet(block)[1][batch.pattern_index]
        distance = np.einsum("ij,ij->i", centred, gradient)
        return Conditional(centred + mean, -0.5 * (distance + log_det), covariances)

    def expect(self, data: Incomplete, full: bool = False) -> tuple[list[Conditional], Array]:
        """Return the E-step: each component's `Conditional`, and the rows' responsibilities."""
        conditionals = [self.condition(data, k, full) for k in range(len(self.weights))]
        joint = np.column_stack([conditional.log_density for conditional in conditionals]) + np.log(
            self.weights
        )
        return conditionals, softmax(joint, axis=1)

    def conditional_means(self, data: Incomplete) -> Array:
        """Return the rows with each missing value replaced by its expectation under the mixture."""
        return _weighted_imputation(*self.expect(data))

    def draws(self, data: Incomplete, uniform: Array) -> Array:
        """Return the rows with their missing values drawn from their conditional distribution.

        The randomness comes from `uniform`, which has a U(0, 1) number for each cell, and a last
        column that picks each row's component.
        """
        conditionals, responsibilities = self.expect(data, full=True)
        chosen = (responsibilities.cumsum(axis=1)[:, :-1] < uniform[:, -1:]).sum(axis=1)
        drawn = np.array([each.filled for each in conditionals])[chosen, np.arange(len(chosen))]
        for number, batch in enumerate(data.batches):
            cells = batch.rows[:, None], batch.patterns[batch.pattern_index]
            noise = ndtri(np.maximum(uniform[cells], 1e-16))
            roots = np.linalg.cholesky([each.covariances[number] for each in conditionals])
            own = roots[chosen[batch.rows], batch.pattern_index]
            drawn[cells] += np.einsum("ijk,ik->ij", own, noise)
        return drawn

    def step(self, data: Incomplete) -> tuple["Gaussians", Array]:
        """Run one round of EM. Return the next mixture, and the rows as this one imputes them."""
        conditionals, responsibilities = self.expect(data, full=True)
        width = self.means.shape[1]
        scatters = []
        for conditional, responsibility in zip(conditionals, responsibilities.T, strict=True):
            # Without the missing values' own covariance, imputed rows would shrink the variance.
            extra = np.zeros(width * width)
            for batch, covariance in zip(data.batches, conditional.covariances, strict=True):
                covariance *= np.bincount(batch.pattern_index, responsibility[batch.rows])[
                    :, None, None
                ]
                np.add.at(
                    extra, _flat_block_indices(batch.patterns, width).ravel(), covariance.ravel()
                )
            scatters.append(extra.reshape(width, width))
        filled = [conditional.filled for conditional in conditionals]
        return estimate(filled, responsibilities, self.ridge, scatters), _weighted_imputation(
            conditionals, responsibilities
        )


def estimate(filled: list[Array], shares: Array, ridge: float, extra: Any = 0) -> Gaussians:
    """Return the mixture that the M-step of EM estimates.

    `filled` holds the rows as each component imputes them, and `shares` the responsibilities, with
    the shape (n_rows, n_components). `extra` is added to the components' scatter matrices, for the
    conditional covariance of the missing values.
    """
    sizes = shares.sum(axis=0) + 1e-9
    means = np.array(
        [responsibility @ rows for responsibility, rows in zip(shares.T, filled, strict=True)]
    )
    means /= sizes[:, None]
    weighted = [(filled[k] - means[k]) * np.sqrt(shares[:, [k]]) for k in range(len(sizes))]
    scatters = np.array([rows.T @ rows for rows in weighted]) + extra
    # Each covariance is shrunk towards the pooled one, with a prior worth one row for each column.
    pooled = scatters.sum(axis=0) / sizes.sum()
    prior_rows = means.shape[1]
    covariances = (scatters + prior_rows * pooled) / (sizes + prior_rows)[:, None, None]
    return Gaussians(sizes / sizes.sum(), means, covariances, ridge)


def _flat_block_indices(patterns: Array, width: int) -> Array:
    """Return the flat indices of each pattern's missing × missing block in a square matrix."""
    return patterns[:, :, None] * width + patterns[:, None, :]


def _weighted_imputation(conditionals: list[Conditional], responsibilities: Array) -> Array:
    """Return the components' imputed rows, averaged with each row's responsibilities."""
    return np.sum(
        [
            conditional.filled * responsibilities[:, [k]]
            for k, conditional in enumerate(conditionals)
        ],
        axis=0,
    )
