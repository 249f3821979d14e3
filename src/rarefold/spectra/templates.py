"""Learning the shapes that each class of source adds to a spectrum of counts."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.stats import chi2, norm

from rarefold._core.numerics import Array
from rarefold.spectra.background import CountsBackground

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
