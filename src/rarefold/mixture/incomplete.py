"""A Gaussian mixture on rows with gaps: conditional distributions, and one step of EM."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, ndtri

Array = NDArray[Any]
BATCH_CELLS = 1_000_000


@dataclass
class _Batch:
    """Rows with the same number of gaps. Rows with one pattern share its solve."""

    rows: Array
    patterns: Array  # the positions of the gaps, one row for each distinct pattern
    which: Array  # each row's pattern


class Incomplete:
    """Rows with NaN for gaps, batched so that their small solves run together."""

    def __init__(self, rows: Array) -> None:
        self.gaps = np.isnan(rows)
        self.rows = np.where(self.gaps, 0, rows)
        self.batches = list(self._batches())

    def _batches(self) -> Iterator[_Batch]:
        counts = self.gaps.sum(axis=1)
        for count in np.unique(counts[counts > 0]):
            rows = np.flatnonzero(counts == count)
            for part in np.array_split(
                rows, min(len(rows), 1 + len(rows) * count**2 // BATCH_CELLS)
            ):
                packed = np.ascontiguousarray(np.packbits(self.gaps[part], axis=1))
                keys = packed.view(f"V{packed.shape[1]}").ravel()
                _, first, which = np.unique(keys, return_index=True, return_inverse=True)
                yield _Batch(part, np.nonzero(self.gaps[part[first]])[1].reshape(-1, count), which)


@dataclass
class Conditional:
    """One component's view of the rows."""

    filled: Array
    log_density: Array  # of the observed cells, up to a constant for each row
    covariances: list[Array]  # of the gaps, for each batch and pattern


@dataclass
class Gaussians:
    """Weights, means and covariances. `ridge` is added to each diagonal wherever one is used."""

    weights: Array
    means: Array
    covariances: Array
    ridge: float

    def condition(self, data: Incomplete, component: int, full: bool) -> Conditional:
        """With precision P and gaps m, the gaps are N(μₘ − Pₘₘ⁻¹ Pₘₒ (xₒ − μₒ), Pₘₘ⁻¹)."""
        mean, identity = self.means[component], np.eye(self.means.shape[1])
        covariance = self.covariances[component] + self.ridge * identity
        # NumPy's routines throughout: SciPy's have a second pool of threads, and the two fight.
        precision = np.linalg.inv(covariance)
        precision = (precision + precision.T) / 2
        centred = np.where(data.gaps, 0, data.rows - mean)
        pull = centred @ precision
        log_det = np.full(len(centred), np.linalg.slogdet(covariance)[1])
        covariances = []
        for batch in data.batches:
            block = precision.take(_cells(batch.patterns, len(mean)))
            at = batch.rows[:, None], batch.patterns[batch.which]
            if full or 2 * len(batch.patterns) < len(batch.rows):
                covariances.append(np.linalg.inv(block))
                shift = covariances[-1][batch.which] @ pull[at][..., None]
            else:
                shift = np.linalg.solve(block[batch.which], pull[at][..., None])
            centred[at] = -shift[..., 0]
            if len(self.weights) > 1:
                log_det[batch.rows] += np.linalg.slogdet(block)[1][batch.which]
        distance = np.einsum("ij,ij->i", centred, pull)
        return Conditional(centred + mean, -0.5 * (distance + log_det), covariances)

    def expect(self, data: Incomplete, full: bool = False) -> tuple[list[Conditional], Array]:
        """Each component's view, and each row's probability of belonging to it."""
        views = [self.condition(data, k, full) for k in range(len(self.weights))]
        joint = np.column_stack([view.log_density for view in views]) + np.log(self.weights)
        return views, np.exp(joint - logsumexp(joint, axis=1, keepdims=True))

    def conditional_means(self, data: Incomplete) -> Array:
        return _average(*self.expect(data))

    def draws(self, data: Incomplete, uniform: Array) -> Array:
        """`uniform` has a number for each cell, and a last column that picks the component."""
        views, shares = self.expect(data, full=True)
        chosen = (shares.cumsum(axis=1)[:, :-1] < uniform[:, -1:]).sum(axis=1)
        for view in views:
            for batch, covariance in zip(data.batches, view.covariances, strict=True):
                gaps = batch.patterns[batch.which]
                noise = ndtri(np.maximum(uniform[batch.rows[:, None], gaps, None], 1e-16))
                roots = np.linalg.cholesky(covariance)[batch.which]
                view.filled[batch.rows[:, None], gaps] += (roots @ noise)[..., 0]
        return _average(views, np.eye(len(views))[chosen])

    def step(self, data: Incomplete) -> tuple["Gaussians", Array]:
        """One round of EM: the next mixture, and the rows as this one fills them."""
        views, shares = self.expect(data, full=True)
        width, scatters = self.means.shape[1], []
        for view, share in zip(views, shares.T, strict=True):
            # Without the gaps' own covariance, filled rows would shrink the variance.
            extra = np.zeros(width * width)
            for batch, covariance in zip(data.batches, view.covariances, strict=True):
                covariance *= np.bincount(batch.which, share[batch.rows])[:, None, None]
                np.add.at(extra, _cells(batch.patterns, width).ravel(), covariance.ravel())
            scatters.append(extra.reshape(width, width))
        filled = [view.filled for view in views]
        return estimate(filled, shares, self.ridge, scatters), _average(views, shares)


def estimate(filled: list[Array], shares: Array, ridge: float, extra: Any = 0) -> Gaussians:
    """The M-step, from each component's filled rows."""
    sizes = shares.sum(axis=0) + 1e-9
    means = np.array([share @ rows for share, rows in zip(shares.T, filled, strict=True)])
    means /= sizes[:, None]
    weighted = [(filled[k] - means[k]) * np.sqrt(shares[:, [k]]) for k in range(len(sizes))]
    scatters = np.array([rows.T @ rows for rows in weighted]) + extra
    # A small component leans on the pooled covariance, as if it had d rows of it.
    pooled, prior = scatters.sum(axis=0) / sizes.sum(), means.shape[1]
    covariances = (scatters + prior * pooled) / (sizes + prior)[:, None, None]
    return Gaussians(sizes / sizes.sum(), means, covariances, ridge)


def _cells(patterns: Array, width: int) -> Array:
    return patterns[:, :, None] * width + patterns[:, None, :]


def _average(views: list[Conditional], shares: Array) -> Array:
    return np.sum([view.filled * shares[:, [k]] for k, view in enumerate(views)], axis=0)
