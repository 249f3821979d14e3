"""The shapes that a source can add to a spectrum of counts: any, or those of the rare rows."""

import numpy as np
from scipy.special import ndtr, softmax

from rarefold._core.numerics import Array, evenly
from rarefold.spectra.background import CountsBackground

# Spectra with more channels are summed down to this many.
MOST_CHANNELS = 1_024
# Full widths at half height that are tried, at mid-axis and as shares of the axis. They run from
# germanium to sodium iodide, and grow as the root of the channel.
RESOLUTIONS = (0.004, 0.0135, 0.023, 0.037, 0.062)
# The counts scattered to below a peak, for each count in it.
CONTINUA = (0, 1, 3)
# The share of belief that is kept for sources unlike the rare rows'.
OPEN_SHARE = 0.2
# The squared signal-to-noise ratio that a weak source is expected to have.
WEAK_SOURCE = 30.0
MOST_TEMPLATES = 200


def peak_shapes(background: CountsBackground, resolution: float | None = None) -> Array:
    """Whitened peaks, with and without a continuum, at every place along the axis."""
    size, widths, centres = len(background.rates), [], []
    for share in RESOLUTIONS if resolution is None else resolution * np.array([0.7, 1, 1.5]):
        centre = 1.0
        while centre < size:
            widths.append(max(0.5, share * size / 2.355 * np.sqrt(2 * centre / size)))
            centres.append(centre)
            centre += max(1, widths[-1])
    channel, (middle, width) = np.arange(size), np.array([centres, widths])[:, :, None]
    peaks = np.exp(-0.5 * ((channel - middle) / width) ** 2)
    # Compton scattering ends at about four fifths of the peak's energy.
    plateaus = ndtr((0.8 * middle - channel) / (width + 0.05 * middle))
    peaks, plateaus = (shape / shape.sum(axis=1, keepdims=True) for shape in (peaks, plateaus))
    shapes = (
        np.vstack([peaks + share * plateaus for share in CONTINUA]) / background.counts_per_unit
    )
    return shapes / np.linalg.norm(shapes, axis=1, keepdims=True)


class SourceFilter:
    """Matched filters for the rare rows' sources, against a model of the background.

    The rare rows tell which peaks and widths are likely. With that belief each row's own excess
    is freed of most of its noise, and becomes a template too.
    """

    def __init__(
        self,
        background: CountsBackground,
        rare: Array,
        exposures: Array,
        resolution: float | None = None,
    ) -> None:
        self.background, self.resolution = background, resolution
        peaks, chosen = peak_shapes(background, resolution), evenly(len(rare), MOST_TEMPLATES)
        white = background.whitened(rare[chosen], exposures[chosen])
        # Halved, so that a row's noise does not settle which peak it has.
        beliefs = softmax(background.evidence(white, exposures[chosen], peaks) / 2, axis=1)
        learned = beliefs.sum(axis=0) / max(1, len(white))
        self.priors = (1 - OPEN_SHARE) * learned + OPEN_SHARE / len(peaks)
        self.templates = white @ self._denoiser(peaks)

    def _denoiser(self, peaks: Array) -> Array:
        """Wiener's filter, from whitened rows to the sources in them."""
        signal = WEAK_SOURCE * (peaks.T * self.priors) @ peaks
        visible = self.background.residuals(signal).T
        noise = np.eye(len(signal))
        return np.linalg.solve(self.background.residuals(visible) + noise, visible)

    def excess(self, rare: Array, exposures: Array) -> Array:
        """The counts that each row's source added, without their noise."""
        background = self.background
        denoiser = self._denoiser(peak_shapes(background, self.resolution))
        return background.whitened(rare, exposures) @ denoiser * background.counts_per_unit

    def __call__(self, counts: Array, exposures: Array) -> Array:
        shapes = np.vstack([peak_shapes(self.background, self.resolution), self.templates])
        priors = np.append(
            self.priors, np.full(len(self.templates), 2 / max(1, len(self.templates)))
        )
        return self.background.significance(counts, exposures, shapes, priors)
