"""The shapes that a source can add to a spectrum of counts, and matched filters for them."""

from functools import lru_cache

import numpy as np
from scipy.special import ndtr, softmax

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
# At most this many rare rows become templates, since each is one more filter to run.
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
    row's excess over the background is denoised, and becomes a template for one more filter.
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
        self.templates = white @ self._wiener_filter(peaks)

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
