"""Fitting a spectrum of counts as background plus any of the known sources, at any strength."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.ndimage import gaussian_filter1d
from scipy.optimize import nnls

from rarefold._core.disclosure import POOLED_ROWS, distinct_rows
from rarefold._core.numerics import Array, evenly
from rarefold.schema.channels import gaps_interpolated
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.sources import CHANNEL_TOLERANCE, learn_templates, peak_shapes

# A class's templates are learned from a subsample, to bound the time.
FIT_ROWS_PER_CLASS = 300
# The weights of a fit depend on its result. A third round hardly changes them.
REWEIGHTING_ROUNDS = 2
# The standard deviations by which a source may differ from its template: in gain, and smoothly in
# efficiency, as shielding and distance make it. The efficiency can differ in this many regions.
GAIN_TOLERANCE = 0.01
EFFICIENCY_TOLERANCE = 0.1
EFFICIENCY_REGIONS = 6
# The same for the background's overall level, beyond the variation that training showed.
LEVEL_TOLERANCE = 0.2
# Denoising adds a bias to a template's error, so its variance is taken to be this many times that
# of its counts.
TEMPLATE_VARIANCE = 3.0
# The background's wide state allows for twice the variation of training. This much of it is used,
# since more would hide weak sources at low energies.
BACKGROUND_SPREAD = 0.5
# A peak that the other terms imitate almost wholly is taken to keep this fraction of its power.
MIN_VISIBLE = 0.05
# Among so many shapes, noise alone makes a peak of about this z-score. A second peak adds to a
# misfit only by what it has beyond that.
CHANCE_PEAK = 2.7


class Composition(NamedTuple):
    """What the fits of some spectra found.

    Attributes
    ----------
    presence : ndarray of shape (n_rows, n_classes)
        The z-score of each class's being present, when all the other classes may be too.
    strength : ndarray of shape (n_rows,)
        The sources' count rate, as a multiple of their mean in training.
    misfit : ndarray of shape (n_rows,)
        The z-score of the one or two largest peaks that are left over.
    """

    presence: Array
    strength: Array
    misfit: Array


class SourceLibrary:
    """The templates of the known sources, and a generalised least-squares fit of them to spectra.

    A template is itself measured with noise, and a source never repeats exactly. Both errors grow
    with the fitted amplitude, so a source fits as well at 300 times its training strength as at
    that strength. It is fitted on construction. `targets` has a boolean column for each class.
    """

    def __init__(
        self,
        background: CountsBackground,
        counts: Array,
        exposures: Array,
        targets: Array,
        resolution: float | None = None,
    ) -> None:
        self.background = background
        self.resolution = resolution
        self.n_classes = targets.shape[1]
        self.background_exposure = max(float(exposures[~targets.any(axis=1)].sum()), 1.0)
        peaks = peak_shapes(background, resolution, continua=(0,))
        templates = []
        owners = []
        for index, is_member in enumerate(targets.T):
            rows = distinct_rows(counts, np.flatnonzero(is_member))
            rows = rows[evenly(len(rows), FIT_ROWS_PER_CLASS)]
            if len(rows) >= POOLED_ROWS:
                learned = learn_templates(background, _filled(counts[rows]), exposures[rows], peaks)
                templates += learned
                owners += [index] * len(learned)
        n_channels = counts.shape[1]
        self.owners = np.array(owners, np.intp)
        self.shapes = np.reshape([template.counts for template in templates], (-1, n_channels))
        self.variances = np.reshape([template.variance for template in templates], (-1, n_channels))
        self.n_rows = np.array([template.n_rows for template in templates])

    def __call__(
        self, counts: Array, exposures: Array, is_wanted: Array, search: bool = False
    ) -> Composition:
        """Fit the rows where `is_wanted`, and give 0 for the others. `search` adds the misfit."""
        result = Composition(
            np.zeros((len(counts), self.n_classes)), np.zeros(len(counts)), np.zeros(len(counts))
        )
        if not is_wanted.any():
            return result
        background = self.background
        # The last state of the background is the wide one, which covers all the others.
        covariance_root = np.linalg.cholesky(np.linalg.inv(background.precisions[-1]))
        variation = background.counts_per_unit[:, None] * background.axes @ covariance_root
        level = LEVEL_TOLERANCE * background.rates
        variation = np.column_stack([BACKGROUND_SPREAD * variation, level])
        if search:
            peaks = peak_shapes(background, self.resolution)
            peaks = (peaks * background.counts_per_unit).astype(np.float32)
            squared_peaks = np.square(peaks)
        for row in np.flatnonzero(is_wanted):
            fit = _SpectrumFit(self, variation, counts[row], exposures[row])
            result.presence[row] = fit.presence()
            result.strength[row] = fit.amplitudes.sum() / exposures[row]
            if search:
                result.misfit[row] = fit.misfit(peaks, squared_peaks)
        return result


class _SpectrumFit:
    """One spectrum, fitted with non-negative amplitudes of a library's templates.

    The columns of `variation` are the ways in which the background varies, each by one standard
    deviation. Those, and the ways in which the fitted source may differ from its templates, are
    nuisance terms with Gaussian priors, and are integrated out.
    """

    def __init__(
        self, library: SourceLibrary, variation: Array, counts: Array, exposure: float
    ) -> None:
        self.library = library
        self.is_used = ~np.isnan(counts)
        self.is_used[: library.background.first_channel] = False
        self.counts = _filled(counts[None])[0]
        self.baseline = exposure * library.background.rates
        self.poisson_variance = np.maximum(gaussian_filter1d(self.counts, 1), self.baseline) + 0.375
        self.amplitudes = np.zeros(len(library.shapes))
        for _ in range(REWEIGHTING_ROUNDS + 1):
            self._weigh(variation, exposure)
            self.amplitudes, self.explained = self._solve(np.ones(len(library.shapes), bool))

    def _weigh(self, variation: Array, exposure: float) -> None:
        """Set the weights and the normal equations that follow from the present amplitudes."""
        library = self.library
        squares = self.amplitudes**2
        source = self.amplitudes @ library.shapes
        self.model_variance = (
            TEMPLATE_VARIANCE * squares @ library.variances
            + (CHANNEL_TOLERANCE * source) ** 2
            + self.baseline * exposure / library.background_exposure
        )
        self.weights = self.is_used / np.sqrt(self.poisson_variance + self.model_variance)
        # A template also holds the chance variation of the background in its own few rows.
        background_scale = np.sqrt(exposure**2 + (squares / library.n_rows).sum())
        nuisance = np.column_stack([background_scale * variation, _distortions(source)])
        self.nuisance = nuisance * self.weights[:, None]
        self.design = library.shapes.T * self.weights[:, None]
        self.excess = (self.counts - self.baseline) * self.weights
        self.absorbed = _ridge_basis(self.nuisance, np.ones(nuisance.shape[1]))
        visible = self.design - self.absorbed @ (self.absorbed.T @ self.design)
        self.gram = visible.T @ self.design
        self.correlations = visible.T @ self.excess

    def _solve(self, is_allowed: Array) -> tuple[Array, float]:
        """Return the best amplitudes of the allowed templates, and the chi-square they remove."""
        amplitudes = np.zeros(len(is_allowed))
        if not is_allowed.any():
            return amplitudes, 0.0
        gram = self.gram[np.ix_(is_allowed, is_allowed)]
        # The jitter keeps two equal templates, or an empty one, from making it singular.
        root = np.linalg.cholesky(gram + np.diag(1e-6 * np.abs(gram.diagonal()) + 1e-12))
        target = solve_triangular(root, self.correlations[is_allowed], lower=True)
        amplitudes[is_allowed] = nnls(root.T, target, maxiter=100 * len(target))[0]
        return amplitudes, float(amplitudes @ self.correlations)

    def presence(self) -> Array:
        """Return for each class the root of the chi-square that only its templates can remove."""
        owners = self.library.owners
        losses = np.zeros(self.library.n_classes)
        for index in np.unique(owners[self.amplitudes > 0]):
            losses[index] = self.explained - self._solve(owners != index)[1]
        return np.sqrt(np.maximum(losses, 0))

    def misfit(self, peaks: Array, squared_peaks: Array) -> float:
        """Return the z-score of the best one or two of `peaks` (in counts) in the residual."""
        residual = self.excess - self.design @ self.amplitudes
        residual -= self.absorbed @ (self.absorbed.T @ residual)
        # Where counts are few, their noise is skewed. The square root makes it nearly normal.
        offset = self.model_variance + 0.375
        fitted = np.maximum(self.counts - residual / np.where(self.is_used, self.weights, 1), 0)
        residual = 2 * (np.sqrt(self.counts + offset) - np.sqrt(fitted + offset)) * self.is_used
        in_use = self.design[:, self.amplitudes > 0]
        in_use = in_use / (np.linalg.norm(in_use, axis=0) + 1e-300)
        penalties = np.r_[np.ones(self.nuisance.shape[1]), np.full(in_use.shape[1], 1e-6)]
        absorbed = _ridge_basis(np.column_stack([self.nuisance, in_use]), penalties)
        weights = self.weights.astype(np.float32)
        products = peaks @ (np.column_stack([residual, absorbed]).astype(np.float32).T * weights).T
        correlations = products[:, 0]
        overlaps = products[:, 1:]
        norms = squared_peaks @ np.square(weights) + 1e-30
        visible = norms - np.square(overlaps).sum(axis=1)
        scores = correlations / np.sqrt(np.maximum(visible, MIN_VISIBLE * norms))
        best = scores.argmax()
        # A source may have two lines, neither clear alone, so the search is repeated without one.
        shared = peaks @ (peaks[best] * np.square(weights)) - overlaps @ overlaps[best]
        shared /= np.sqrt(max(visible[best], MIN_VISIBLE * norms[best]))
        remaining = np.maximum(visible - shared**2, MIN_VISIBLE * norms)
        second = ((correlations - shared * scores[best]) / np.sqrt(remaining)).max()
        return float(np.sqrt(scores[best] ** 2 + max(second**2 - CHANCE_PEAK**2, 0)))


def _filled(counts: Array) -> Array:
    return np.maximum(gaps_interpolated(counts), 0)


def _ridge_basis(columns: Array, penalties: Array) -> Array:
    """Return a matrix B such that B Bᵀ y is the fit of a ridge regression of y on `columns`."""
    root = np.linalg.cholesky(columns.T @ columns + np.diag(penalties))
    return solve_triangular(root, columns.T, lower=True, check_finite=False).T


def _distortions(source: Array) -> Array:
    """Return a column for each way in which a source may differ, by one standard deviation."""
    channel = np.arange(len(source))
    shift = GAIN_TOLERANCE * channel
    slope = np.gradient(source)
    # A detector's efficiency changes fastest at low energies, so the regions widen from there.
    position = (EFFICIENCY_REGIONS - 1) * np.sqrt(channel / len(source))
    regions = np.maximum(1 - np.abs(position[:, None] - np.arange(EFFICIENCY_REGIONS)), 0)
    efficiency = EFFICIENCY_TOLERANCE * source[:, None] * regions
    return np.column_stack([shift * slope, shift**2 * np.gradient(slope), efficiency])
