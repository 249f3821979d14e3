"""Removing the spikes that cosmic rays leave in a camera's spectra."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import binary_dilation, median_filter
from scipy.stats import poisson

from rarefold._core.numerics import Array, evenly

# A running median of this many channels passes over a spike of one or two.
WINDOW = 5
# A spike stands this many times the row's median step above that median. Noise reaches about 4.
SPIKE_HEIGHT = 8
# It also stands that many times above this quantile of its own channel's distances from the median,
# since the channels of real peaks are rougher than the rest.
ROUGHNESS_QUANTILE = 0.9
# A real narrow line comes back at its own channel. It is kept if chance would hit one channel so
# often with less than this probability.
CHANCE = 1e-3
# Nothing is removed unless this many training rows have a spike, and this fraction of them.
MIN_ROWS = 3
MIN_FRACTION = 0.02
# Spikes are looked for in a subsample, to bound the time.
FIT_ROWS = 1_000


@dataclass
class SpikeFilter:
    """Replaces spikes by the running median. `limits` has each channel's least spike height."""

    limits: Array

    @classmethod
    def fit(cls, spectra: Array) -> Self | None:
        """Return a filter if these spectra have spikes at scattered channels, and else None."""
        heights, is_high = _above_running_median(spectra[evenly(len(spectra), FIT_ROWS)])
        limits = SPIKE_HEIGHT * np.quantile(np.abs(heights), ROUGHNESS_QUANTILE, axis=0)
        hits = is_high.sum(axis=0)
        # The mean is of clipped counts, so that the lines themselves do not raise it.
        rate = np.minimum(hits, np.median(hits) + 1).mean()
        limits[binary_dilation(hits > max(poisson.isf(CHANCE, rate + 1e-9), MIN_ROWS - 1))] = np.inf
        n_rows = (is_high & (heights > limits)).any(axis=1).sum()
        return cls(limits) if n_rows >= max(MIN_ROWS, MIN_FRACTION * len(heights)) else None

    def __call__(self, spectra: Array) -> Array:
        heights, is_high = _above_running_median(spectra)
        return spectra - np.where(is_high & (heights > self.limits), heights, 0)


def _above_running_median(spectra: Array) -> tuple[Array, Array]:
    """Return each value's height above the running median, and whether it is high for its row."""
    heights = spectra - median_filter(spectra, (1, WINDOW), mode="mirror")
    step = np.median(np.abs(np.diff(spectra, axis=1)), axis=1, keepdims=True)
    # A table of peaks is mostly zeros, and has no noise by which to judge a spike.
    return heights, (heights > SPIKE_HEIGHT * step) & (step > 0)
