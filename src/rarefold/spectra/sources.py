"""The shapes that a source can add to a spectrum of counts, and matched filters for them."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, softmax
from scipy.stats import chi2, norm

from rarefold._core.disclosure import POOLED_ROWS, Pools, distinct_rows
from rarefold._core.numerics import Array, evenly
from rarefold.spectra.background import CountsBackground

# Spectra with more channels are binned to this many, since the filters' cost grows faster than the
# number of channels.
MOST_CHANNELS = 1_024
# The full widths at half maximum that are tried, in the middle of the axis and as fractions of it.
# They run from germanium to sodium iodide, and grow as the square root of the channel.
RESOLUTIONS = (0.004, 0.0135, 0.023, 0.037, 0.062)
# A resolution that the user gives is tried at these multiples, since it is seldom exact.
RESOLUTION_FACTORS = (0.7, 1, 1.5)
# A Gaussian's full width at half maximum, in standard deviations.
FWHM_IN_SIGMAS = 2.355
# The sizes of Compton continuum that are tried, in counts for each count in the peak.
CONTINUA = (0, 1, 3)
# The prior probability kept for peaks that the rare rows do not show, so that new sources are
# found.
UNSEEN_SOURCE_PRIOR = 0.2
# The squared signal-to-noise ratio that a weak source is expected to have.
WEAK_SOURCE = 30.0
# At most this many rare rows make the templates, since each of those is one more filter to run.
MAX_TEMPLATES = 200
# The templates' total prior weight, against 1 for the generic peaks: a source seen is the likelier.
TEMPLATE_PRIOR = 2


def peak_shapes(
    background: CountsBackground,
    resolution: float | None = None,
    continua: tuple[float, ...] = CONTINUA,
) -> Array:
    """Return whitened peak shapes of unit length, with the shape (n_shapes, n_channels).

    They cover every position on the axis at several widths, with each size of Compton continuum.
    """
    shapes = _peaks_in_counts(len(background.rates), resolution, continua)
    shapes = shapes / background.counts_per_unit
    return shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


@lru_cache(maxsize=2)
def _peaks_in_counts(
    n_channels: int, resolution: float | None, continua: tuple[float, ...]
) -> Array:
    """Return the shapes of `peak_shapes` before whitening, which every fold shares."""
    widths = []
    centres = []
    for relative_fwhm in (
        RESOLUTIONS if resolution is None else resolution * np.array(RESOLUTION_FACTORS)
    ):
        centre = 1.0
        while centre < n_channels:
            widths.append(
                max(
                    0.5,
                    relative_fwhm * n_channels / FWHM_IN_SIGMAS * np.sqrt(2 * centre / n_channels),
                )
            )
            centres.append(centre)
            centre += max(1, widths[-1])
    channel = np.arange(n_channels)
    middle = np.array(centres)[:, None]
    width = np.array(widths)[:, None]
    peaks = np.exp(-0.5 * ((channel - middle) / width) ** 2)
    # Compton scattering ends at about four fifths of the peak's energy.
    plateaus = ndtr((0.8 * middle - channel) / (width + 0.05 * middle))
    peaks = peaks / peaks.sum(axis=1, keepdims=True)
    plateaus = plateaus / plateaus.sum(axis=1, keepdims=True)
    return np.vstack([peaks + continuum * plateaus for continuum in continua])


class SourceFilter:
    """Matched filters for the sources in the rare rows, against a model of the background.

    The rare rows give a prior over the positions and widths of peaks. With that prior, each rare
    row's excess over the background is denoised. The mean of a few like ones is a template for one
    more filter.
    """

    def __init__(
        self,
        background: CountsBackground,
        rare: Array,
        exposures: Array,
        resolution: float | None = None,
    ) -> None:
        self.background = background
        self.resolution = resolution
        peaks = peak_shapes(background, resolution)
        subsample = evenly(len(rare), MAX_TEMPLATES)
        white = background.whitened(rare[subsample], exposures[subsample])
        # Halved, so that a row's noise does not settle which peak it has.
        posteriors = softmax(background.evidence(white, exposures[subsample], peaks) / 2, axis=1)
        learned = posteriors.sum(axis=0) / max(1, len(white))
        self.priors = (1 - UNSEEN_SOURCE_PRIOR) * learned + UNSEEN_SOURCE_PRIOR / len(peaks)
        sources = white @ self._wiener_filter(peaks)
        shapes = sources / (np.linalg.norm(sources, axis=1, keepdims=True) + 1e-12)
        has_enough = len(distinct_rows(shapes, np.arange(len(shapes)))) >= POOLED_ROWS
        self.templates = Pools(shapes).centres(shapes) if has_enough else shapes[:0]

    def _wiener_filter(self, peaks: Array) -> Array:
        """Return the Wiener filter: the matrix that maps whitened rows to the sources in them."""
        signal = WEAK_SOURCE * (peaks.T * self.priors) @ peaks
        visible = self.background.residuals(signal).T
        noise = np.eye(len(signal))
        return np.linalg.solve(self.background.residuals(visible) + noise, visible)

    def excess(self, rare: Array, exposures: Array) -> Array:
        """Return the denoised counts that each row's source added to the background."""
        background = self.background
        denoiser = self._wiener_filter(peak_shapes(background, self.resolution))
        return background.whitened(rare, exposures) @ denoiser * background.counts_per_unit

    def __call__(self, counts: Array, exposures: Array) -> Array:
        """Return, for each row, the approximate z-score of its containing a source."""
        shapes = np.vstack([peak_shapes(self.background, self.resolution), self.templates])
        n_templates = len(self.templates)
        template_priors = np.full(n_templates, TEMPLATE_PRIOR / max(1, n_templates))
        priors = np.append(self.priors, template_priors)
        return self.background.significance(counts, exposures, shapes, priors)


# Learning the shapes that each class of source adds to a spectrum of counts.

# A class can hold several isotopes or shieldings, each with a template. Every one is a further
# term in each spectrum's fit.
MAX_TEMPLATES_PER_CLASS = 12
# A row gets a new template if it differs from the nearest by a peak of this many standard
# deviations. Noise alone does that in fewer than one row in a hundred.
NEW_TEMPLATE_SIGNIFICANCE = 4.5
# The background's variation can imitate most of some peaks. At least this much is taken to remain.
MIN_VISIBLE_PEAK = 0.3
# Spectra of one source differ by about this fraction in each channel, beyond their counting noise.
CHANNEL_TOLERANCE = 0.05
# A template is denoised at each of these scales, which are standard deviations in channels.
SCALES = (1, 2, 4, 8)
# Detail is dropped where its local power is under this many times that of the noise.
NOISE_MARGIN = 2.0


class Template(NamedTuple):
    """The mean counts that one source adds, with their variance and the rows behind them."""

    counts: Array
    variance: Array
    n_rows: int


def learn_templates(
    background: CountsBackground, counts: Array, exposures: Array, peaks: Array
) -> list[Template]:
    """Return a template for each distinct shape among one class's spectra, which have no NaN.

    The rows are clustered by shape, whatever their strength. The row that fits its cluster worst
    starts a new one, until all fit. `peaks` are the whitened shapes by which a row may differ.
    No template is of fewer than `POOLED_ROWS` rows, and there must be that many.
    """
    expected = exposures[:, None] * background.rates
    unit = background.counts_per_unit
    excess = (counts - expected) / unit
    excess[:, : background.first_channel] = 0
    excess = background.residuals(excess)
    noise = (np.maximum(gaussian_filter1d(counts, 1), expected) + 0.375) / unit**2
    peaks = background.residuals(peaks)
    peaks /= np.maximum(np.linalg.norm(peaks, axis=1, keepdims=True), MIN_VISIBLE_PEAK)
    clusters = np.zeros(len(counts), np.intp)
    for _ in range(MAX_TEMPLATES_PER_CLASS - 1):
        shapes = _cluster_shapes(excess, clusters)[clusters]
        fitted = (excess * shapes).sum(axis=1, keepdims=True) * shapes
        residuals = (excess - fitted) / np.sqrt(noise + (2 * CHANNEL_TOLERANCE * fitted) ** 2)
        outlier = _worst_row(np.square(residuals @ peaks.T), clusters)
        if outlier is None:
            break
        clusters[outlier] = clusters.max() + 1
        for _ in range(2):
            clusters = _nearest_clusters(excess, noise, clusters)
    clusters = _without_small_clusters(excess, clusters)
    return [
        _template(counts[clusters == cluster], expected[clusters == cluster])
        for cluster in range(clusters.max() + 1)
    ]


def _worst_row(misfits: Array, clusters: Array) -> int | None:
    """Return the row that should start a new cluster, or None if noise explains every misfit.

    `misfits` has a squared z-score for each row and peak. A peak counts if one row has it clearly,
    or if a cluster's rows together scatter too much along it, as two weak sources make them.
    """
    if misfits.max() > NEW_TEMPLATE_SIGNIFICANCE**2:
        return int(misfits.max(axis=1).argmax())
    membership = np.eye(clusters.max() + 1)[clusters].T
    limits = chi2.isf(2 * norm.sf(NEW_TEMPLATE_SIGNIFICANCE), membership.sum(axis=1))
    ratios = membership @ misfits / limits[:, None]
    cluster, peak = np.unravel_index(ratios.argmax(), ratios.shape)
    return int((misfits[:, peak] * membership[cluster]).argmax()) if ratios.max() > 1 else None


def _without_small_clusters(excess: Array, clusters: Array) -> Array:
    """Join each cluster of under `POOLED_ROWS` rows to the one most like it, smallest first."""
    while (sizes := np.bincount(clusters)).min() < POOLED_ROWS:
        shapes = _cluster_shapes(excess, clusters)
        likeness = shapes @ shapes[sizes.argmin()]
        likeness[sizes.argmin()] = -np.inf
        joined = np.where(clusters == sizes.argmin(), likeness.argmax(), clusters)
        clusters = np.unique(joined, return_inverse=True)[1]
    return clusters


def _cluster_shapes(excess: Array, clusters: Array) -> Array:
    """Return the sum of each cluster's rows, scaled to unit length."""
    sums = np.eye(clusters.max() + 1)[clusters].T @ excess
    return sums / (np.linalg.norm(sums, axis=1, keepdims=True) + 1e-12)


def _nearest_clusters(excess: Array, noise: Array, clusters: Array) -> Array:
    """Return the cluster whose shape is nearest to each row, numbered without gaps.

    The shapes are denoised, or a weak row would stay where its own noise is part of the sum.
    """
    membership = np.eye(clusters.max() + 1)[clusters].T
    shapes = denoised(membership @ excess, membership @ noise)
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True) + 1e-12
    return np.unique((excess @ shapes.T).argmax(axis=1), return_inverse=True)[1]


def _template(counts: Array, expected: Array) -> Template:
    """Return the template of these spectra, given the background counts expected in each."""
    n_rows = len(counts)
    total = counts.sum(axis=0)
    variance = np.maximum(gaussian_filter1d(total, 1), total / 2) + 1
    excess = denoised(total - expected.sum(axis=0), variance)
    return Template(excess / n_rows, variance / n_rows**2, n_rows)


def denoised(values: Array, variance: Array) -> Array:
    """Return curves without the detail that independent noise of this variance would explain.

    The detail at each of `SCALES` passes a local Wiener filter, so a clear peak keeps its height
    and width, and a stretch of noise becomes smooth.
    """
    impulse = np.eye(1, 16 * SCALES[-1] + 1, 8 * SCALES[-1])[0]
    finer = values
    finer_impulse = impulse
    result = np.zeros(values.shape)
    for scale in SCALES:
        coarser = gaussian_filter1d(values, scale)
        coarser_impulse = gaussian_filter1d(impulse, scale)
        detail = finer - coarser
        noise_gain = np.square(finer_impulse - coarser_impulse).sum()
        noise_power = NOISE_MARGIN * noise_gain * gaussian_filter1d(variance, scale)
        power = gaussian_filter1d(detail**2, 1.5 * scale)
        result += detail * np.maximum(1 - noise_power / (power + 1e-300), 0)
        finer = coarser
        finer_impulse = coarser_impulse
    return result + finer
