"""Simulated Raman spectra, as a camera counts them."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array, generator

# The figures in this module set a plausible measurement, and describe no particular material.
SHIFT_RANGE = (400.0, 1_800.0)
# The bands that every sample has, as (Raman shift in 1/cm, half width, median height in counts).
MATRIX_BANDS = np.array(
    [(620, 9, 250), (850, 14, 500), (1003, 6, 900), (1250, 25, 600), (1450, 14, 1100),
     (1660, 18, 1000)]
)  # fmt: skip
# The contaminant's bands, with heights relative to its tallest. One lies on a band of the matrix.
CONTAMINANT_BANDS = np.array([(730, 9, 0.6), (1275, 12, 1.0), (1585, 10, 0.7)])
# The standard deviations, on a log scale, of a band's height between samples, of the fluorescence
# between samples, and of the collected light between replicates.
BAND_SPREAD = 0.25
FLUORESCENCE_SPREAD = 0.6
FOCUS_SPREAD = 0.1
# The fluorescence's median height in counts, and the ranges of its centre and width in 1/cm.
FLUORESCENCE_COUNTS = 15_000
FLUORESCENCE_CENTRES = (0, 1_200)
FLUORESCENCE_WIDTHS = (700, 1_600)
# The laser bleaches this fraction of the fluorescence between one replicate and the next.
BLEACHING = 0.1
SPIKE_COUNTS = (2_000, 30_000)


def make_raman_spectra(
    n_samples: int = 200,
    *,
    replicates: int = 3,
    n_channels: int = 400,
    rare_fraction: float = 0.1,
    height: tuple[float, float] = (60.0, 180.0),
    spike_fraction: float = 0.1,
    random_state: Any = None,
) -> pd.DataFrame:
    """Simulate Raman spectra on a fluorescent baseline, a few of which hold a contaminant.

    Parameters
    ----------
    n_samples : int, default=200
        The number of samples. Each has its own band heights and fluorescence.
    replicates : int, default=3
        The number of spectra of each sample. They differ in focus, bleaching and shot noise.
    n_channels : int, default=400
        Equal steps from 400 to 1,800 1/cm.
    rare_fraction : float, default=0.1
        The fraction of samples that hold the contaminant.
    height : (float, float), default=(60, 180)
        The range of the contaminant's tallest band, in counts. The shot noise is about 110.
    spike_fraction : float, default=0.1
        The fraction of spectra in which a cosmic ray hits one or two neighbouring channels.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Returns
    -------
    DataFrame
        The name of the `sample`, whole counts in columns named by their Raman shift, and "clean"
        or "contaminated" in `class`.

    Examples
    --------
    >>> make_raman_spectra(20, random_state=0)["class"].value_counts().to_dict()
    {'clean': 54, 'contaminated': 6}
    """
    require_number("n_samples", n_samples, 1, whole=True)
    require_number("replicates", replicates, 1, whole=True)
    require_number("n_channels", n_channels, 20, 4_096, whole=True)
    require_number("The number of values", n_samples * replicates * n_channels, 1, 500_000_000)
    require_number("rare_fraction", rare_fraction, 0, 1)
    require_number("spike_fraction", spike_fraction, 0, 1)
    rng = generator(random_state)
    shift = np.linspace(*SHIFT_RANGE, n_channels)

    is_rare = rng.permutation(n_samples) < round(rare_fraction * n_samples)
    amounts = rng.lognormal(0, BAND_SPREAD, (n_samples, len(MATRIX_BANDS)))
    contaminant = _lorentzians(CONTAMINANT_BANDS, shift).sum(axis=0)
    bands = amounts @ _lorentzians(MATRIX_BANDS, shift)
    bands += np.outer(is_rare * rng.uniform(*height, size=n_samples), contaminant)
    centres = rng.uniform(*FLUORESCENCE_CENTRES, size=(n_samples, 1))
    widths = rng.uniform(*FLUORESCENCE_WIDTHS, size=(n_samples, 1))
    fluorescence = FLUORESCENCE_COUNTS * rng.lognormal(0, FLUORESCENCE_SPREAD, (n_samples, 1))
    fluorescence = fluorescence * np.exp(-0.5 * ((shift - centres) / widths) ** 2)

    sample, replicate = np.divmod(np.arange(n_samples * replicates), replicates)
    expected = bands[sample] + (1 - BLEACHING) ** replicate[:, None] * fluorescence[sample]
    counts = rng.poisson(expected * rng.lognormal(0, FOCUS_SPREAD, (len(sample), 1)))
    for row in np.flatnonzero(rng.random(len(sample)) < spike_fraction):
        start = rng.integers(n_channels)
        counts[row, start : start + rng.integers(1, 3)] += rng.integers(*SPIKE_COUNTS)

    names = pd.Series([f"S{number:04d}" for number in sample], name="sample")
    labels = pd.Series(np.where(is_rare[sample], "contaminated", "clean"), name="class")
    spectra = pd.DataFrame(counts, columns=[f"{value:.2f}" for value in shift])
    return pd.concat([names, spectra, labels], axis=1)


def _lorentzians(bands: Array, shift: Array) -> Array:
    """Return a row for each band: its Lorentzian profile at these Raman shifts."""
    centres, half_widths, heights = bands.T[:, :, None]
    return heights / (1 + ((shift - centres) / half_widths) ** 2)
