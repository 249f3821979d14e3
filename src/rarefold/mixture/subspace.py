"""Principal components, and a mixture within them that stays sound with few, wide rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.mixture import GaussianMixture

Array = NDArray[Any]


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """Variances and axes (as rows) of the non-degenerate components, largest first."""
    rows, columns = centred.shape
    if rows > columns:
        variances, vectors = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        variances, axes = variances[::-1], vectors.T[::-1]
    else:
        _, singular, axes = np.linalg.svd(centred.astype(np.float64), full_matrices=False)
        variances = singular**2
    rank = min(rows - 1, int((variances > max(variances[0] * 1e-10, 1e-20)).sum()))
    axes = axes[:rank]
    # An axis's sign is arbitrary; fixing it lets a seed repeat across units and machines.
    signs = np.sign(axes @ np.sqrt(np.arange(1, columns + 1)))
    return variances[:rank] / max(rows - 1, 1), axes * np.where(signs < 0, -1, 1)[:, None]


def components_for(variances: Array, share: float) -> int:
    """The fewest leading components that hold `share` of the variance."""
    if len(variances) == 0:
        return 0
    held = np.cumsum(variances) / variances.sum()
    return min(len(variances), int(np.searchsorted(held, share - 1e-12)) + 1)


@dataclass
class SubspaceMixture:
    """A Gaussian mixture in the leading components, plus independent noise in each column.

    The noise carries the variance that the components leave, so that no d × d covariance is
    estimated from fewer than d rows.
    """

    mean: Array
    axes: Array
    unit: float
    residual: Array
    mixture: Any

    def _scores(self, rows: Array) -> Array:
        return (rows - self.mean) @ self.axes.T / self.unit

    def assign(self, rows: Array) -> Array:
        return self.mixture.predict(self._scores(rows))

    def log_density(self, rows: Array) -> Array:
        """Log-likelihood of each row, up to a constant."""
        scores = self._scores(rows)
        left = (rows - self.mean - scores * self.unit @ self.axes) / np.maximum(self.residual, 1e-3)
        return self.mixture.score_samples(scores) - 0.5 * (left**2).sum(axis=1)

    def log_volumes(self) -> Array:
        return 0.5 * np.linalg.slogdet(self.mixture.covariances_)[1]

    def sample(self, components: Array, rng: np.random.Generator) -> Array:
        dtype = self.mean.dtype
        scores = rng.standard_normal((len(components), len(self.axes)))
        for component in np.unique(components):
            chosen = components == component
            root = np.linalg.cholesky(self.mixture.covariances_[component])
            scores[chosen] = scores[chosen] @ root.T + self.mixture.means_[component]
        rows = rng.standard_normal((len(components), len(self.mean)), dtype=dtype)
        rows *= self.residual
        rows += (scores * self.unit).astype(dtype) @ self.axes.astype(dtype) + self.mean
        return rows


def fit_subspace_mixture(rows: Array, n_components: int | None, seed: int) -> SubspaceMixture:
    """Fit the mixture. Without `n_components`, grow it while its BIC improves."""
    mean = rows.mean(axis=0)
    centred = rows - mean
    variances, axes = principal_axes(centred)
    kept = min(components_for(variances, 0.99), max(1, len(rows) // 3), 24)
    axes = axes[:kept] if kept else np.zeros((1, rows.shape[1]))
    unit = float(np.sqrt(variances[:kept].mean())) if kept else 1.0
    scores = centred @ axes.T
    residual = (centred - scores @ axes).std(axis=0).astype(rows.dtype)
    scores /= unit

    distinct = len(np.unique(scores.round(9), axis=0))
    # A component with fewer rows than dimensions has a likelihood without bound.
    sizes = range(1, min(10, distinct, max(1, len(rows) // (kept + 2))) + 1)
    best, best_bic, misses = None, np.inf, 0
    for size in [min(n_components, distinct)] if n_components else sizes:
        mixture = GaussianMixture(size, reg_covar=1e-3, tol=1e-2, random_state=seed).fit(scores)
        supported = size == 1 or n_components or mixture.weights_.min() * len(rows) > kept + 1
        if supported and (bic := mixture.bic(scores)) < best_bic:
            best, best_bic, misses = mixture, bic, 0
        elif (misses := misses + 1) == 2:
            break
    return SubspaceMixture(mean, axes, unit, residual, best)
