"""PCA, and a Gaussian mixture in the PCA subspace that works with few rows and many columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.mixture import GaussianMixture

from rarefold._core.numerics import Array

# The subspace explains this fraction of the variance, within the next two limits. More dimensions
# fit more closely, but each component's covariance needs rows, and time, in their square.
VARIANCE_FRACTION = 0.99
MAX_DIMENSIONS = 24
ROWS_PER_DIMENSION = 3
# The search for the mixture's size ends here, or after this many sizes in a row without a better
# BIC, since each size is one more fit.
MAX_COMPONENTS = 10
PATIENCE = 2
# Both are looser than scikit-learn's defaults: few rows need more regularisation, and drawing
# samples does not need a tightly converged fit.
REG_COVAR = 1e-3
TOLERANCE = 1e-2


def principal_axes(centred: Array) -> tuple[Array, Array]:
    """Return the variances and the axes (as rows) of centred data's principal components.

    They are sorted by variance, largest first. Components with no variance are left out.
    """
    n_rows, n_columns = centred.shape
    if n_rows > n_columns:
        variances, vectors = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        variances = variances[::-1]
        axes = vectors.T[::-1]
    else:
        _, singular, axes = np.linalg.svd(centred.astype(np.float64), full_matrices=False)
        variances = singular**2
    rank = min(n_rows - 1, int((variances > max(variances[0] * 1e-10, 1e-20)).sum()))
    axes = axes[:rank]
    # An axis's sign is arbitrary; fixing it lets a seed repeat across units and machines.
    signs = np.sign(axes @ np.sqrt(np.arange(1, n_columns + 1)))
    return variances[:rank] / max(n_rows - 1, 1), axes * np.where(signs < 0, -1, 1)[:, None]


def components_for(variances: Array, share: float) -> int:
    """Return the fewest leading components that explain the fraction `share` of the variance."""
    if len(variances) == 0:
        return 0
    explained = np.cumsum(variances) / variances.sum()
    return min(len(variances), int(np.searchsorted(explained, share - 1e-12)) + 1)


@dataclass
class SubspaceMixture:
    """A Gaussian mixture in the leading principal components, plus independent noise by column.

    The noise, whose standard deviations are `residual`, carries the variance that the components
    leave. So no d × d covariance is estimated from fewer than d rows. `mixture` is fitted on the
    principal component scores divided by `unit`.
    """

    mean: Array
    axes: Array
    unit: float
    residual: Array
    mixture: Any

    def _scores(self, rows: Array) -> Array:
        """Return the rows' scaled principal component scores, on which the mixture is fitted."""
        return (rows - self.mean) @ self.axes.T / self.unit

    def assign(self, rows: Array) -> Array:
        """Return the index of each row's likeliest mixture component."""
        return self.mixture.predict(self._scores(rows))

    def log_density(self, rows: Array) -> Array:
        """Return each row's log-likelihood, up to a constant."""
        scores = self._scores(rows)
        residuals = (rows - self.mean - scores * self.unit @ self.axes) / np.maximum(
            self.residual, 1e-3
        )
        return self.mixture.score_samples(scores) - 0.5 * (residuals**2).sum(axis=1)

    def log_volumes(self) -> Array:
        """Return each component's log-volume: half the log-determinant of its covariance."""
        return 0.5 * np.linalg.slogdet(self.mixture.covariances_)[1]

    def sample(self, components: Array, rng: np.random.Generator) -> Array:
        """Return one random row for each of the given mixture component indices."""
        dtype = self.mean.dtype
        scores = rng.standard_normal((len(components), len(self.axes)))
        for component in np.unique(components):
            in_component = components == component
            cholesky = np.linalg.cholesky(self.mixture.covariances_[component])
            scores[in_component] = (
                scores[in_component] @ cholesky.T + self.mixture.means_[component]
            )
        rows = rng.standard_normal((len(components), len(self.mean)), dtype=dtype)
        rows *= self.residual
        rows += (scores * self.unit).astype(dtype) @ self.axes.astype(dtype) + self.mean
        return rows


def fit_subspace_mixture(rows: Array, n_components: int | None, seed: int) -> SubspaceMixture:
    """Fit a `SubspaceMixture` to the rows. Without `n_components`, BIC chooses its size."""
    mean = rows.mean(axis=0)
    centred = rows - mean
    variances, axes = principal_axes(centred)
    n_dimensions = min(
        components_for(variances, VARIANCE_FRACTION),
        max(1, len(rows) // ROWS_PER_DIMENSION),
        MAX_DIMENSIONS,
    )
    axes = axes[:n_dimensions] if n_dimensions else np.zeros((1, rows.shape[1]))
    scale = float(np.sqrt(variances[:n_dimensions].mean())) if n_dimensions else 1.0
    scores = centred @ axes.T
    residual = (centred - scores @ axes).std(axis=0).astype(rows.dtype)
    scores /= scale

    n_distinct = len(np.unique(scores.round(9), axis=0))
    # A component with fewer rows than dimensions has a likelihood without bound.
    sizes = range(1, min(MAX_COMPONENTS, n_distinct, max(1, len(rows) // (n_dimensions + 2))) + 1)
    best = None
    best_bic = np.inf
    misses = 0
    for size in [min(n_components, n_distinct)] if n_components else sizes:
        mixture = GaussianMixture(size, reg_covar=REG_COVAR, tol=TOLERANCE, random_state=seed).fit(
            scores
        )
        has_enough_rows = (
            size == 1 or n_components or mixture.weights_.min() * len(rows) > n_dimensions + 1
        )
        bic = mixture.bic(scores) if has_enough_rows else np.inf
        if bic < best_bic:
            best = mixture
            best_bic = bic
            misses = 0
            continue
        misses += 1
        if misses == PATIENCE:
            break
    return SubspaceMixture(mean, axes, scale, residual, best)
