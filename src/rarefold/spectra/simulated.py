"""Simulated gamma-ray and Raman spectra."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from rarefold._core.errors import require_choice, require_number
from rarefold._core.numerics import Array, generator

# Simulated gamma-ray spectra from a NaI(Tl) monitoring station.

# (keV, photons per decay), as in ICRP Publication 107.
Lines = list[tuple[float, float]]
POTASSIUM: Lines = [(1460.8, 0.107)]
RADON_PROGENY: Lines = [
    *[(242.0, 0.074), (295.2, 0.193), (351.9, 0.376)],  # Pb-214
    *[(609.3, 0.461), (768.4, 0.049), (1120.3, 0.151)],  # Bi-214
    *[(1238.1, 0.058), (1764.5, 0.154), (2204.2, 0.051)],
]
THORIUM_SERIES: Lines = [
    (238.6, 0.433),  # Pb-212
    *[(338.3, 0.113), (463.0, 0.044), (794.9, 0.043), (911.2, 0.258), (969.0, 0.158)],  # Ac-228
    *[(510.8, 0.081), (583.2, 0.304), (860.6, 0.045), (2614.5, 0.357)],  # Tl-208, a 36% branch
]
ISOTOPES: dict[str, Lines] = {
    "Xe-133": [(81.0, 0.38)],
    "Xe-135": [(249.8, 0.90)],
    "Ar-41": [(1293.6, 0.992)],
    "I-131": [(284.3, 0.061), (364.5, 0.817), (637.0, 0.072)],
    "Tc-99m": [(140.5, 0.891)],
    "Cs-137": [(661.7, 0.85)],
    "Co-60": [(1173.2, 1.0), (1332.5, 1.0)],
}
TOP_KEV = 3_000.0
ELECTRON_KEV = 511.0
# The energies at which a spectrum is worked out. They pass `TOP_KEV`, to allow for a low gain.
_GRID = np.arange(0.0, 3_400.0, 2.0)
# The other figures in this module set a plausible station, and describe no particular detector.
GAIN_STD = 0.008
COSMIC_COUNTS = 60
MEAN_RAIN_COUNTS = 1_500
# Each natural source's lines, its median counts in a spectrum, and their standard deviation on a
# log scale. Radon varies most.
NATURAL_SOURCES = (
    (POTASSIUM, 6_000, 0.03),
    (RADON_PROGENY, 6_000, 0.08),
    (THORIUM_SERIES, 7_000, 0.03),
)


def make_gamma_spectra(
    n_samples: int = 4_000,
    *,
    n_channels: int = 250,
    rare_fraction: float = 0.01,
    snr: tuple[float, float] = (7.0, 14.0),
    rain_fraction: float = 0.15,
    dropout_fraction: float = 0.05,
    labels: str = "binary",
    return_X_y: bool = False,
    random_state: Any = None,
) -> Any:
    """Simulate background spectra, a few of which also hold a weak isotope.

    Parameters
    ----------
    n_samples : int, default=4000
        The number of spectra.
    n_channels : int, default=250
        Equal bins from 0 to 3 MeV.
    rare_fraction : float, default=0.01
        The fraction of rows that hold an isotope.
    snr : (float, float), default=(7, 14)
        The range of an isotope's signal-to-noise ratio: the norm of its counts over the channels,
        each in units of the background's Poisson noise.
    rain_fraction : float, default=0.15
        The fraction of rows in which rain brings down Pb-214 and Bi-214.
    dropout_fraction : float, default=0.05
        The fraction of rows in which a run of channels is missing.
    labels : {"binary", "isotope"}, default="binary"
        "background" and "isotope", or the isotope's name.
    return_X_y : bool, default=False
        Return the counts and the labels separately.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Returns
    -------
    DataFrame
        Counts in ch000, ch001, … and the label in `class`; or (X, y) with `return_X_y`.

    Examples
    --------
    >>> make_gamma_spectra(200, random_state=0)["class"].value_counts().to_dict()
    {'background': 198, 'isotope': 2}
    """
    require_number("n_samples", n_samples, 1, 5_000_000, whole=True)
    require_number("n_channels", n_channels, 8, 4_096, whole=True)
    require_number("n_samples × n_channels", n_samples * n_channels, 1, 500_000_000)
    for name, fraction in (
        ("rare", rare_fraction),
        ("rain", rain_fraction),
        ("dropout", dropout_fraction),
    ):
        require_number(f"{name}_fraction", fraction, 0, 1)
    require_choice("labels", labels, ("binary", "isotope"))
    rng = generator(random_state)
    gain = rng.normal(1, GAIN_STD, (n_samples, 1))
    edges = np.linspace(0, TOP_KEV, n_channels + 1) / gain

    is_raining = rng.random((n_samples, 1)) < rain_fraction
    rain = is_raining * rng.exponential(MEAN_RAIN_COUNTS, (n_samples, 1))
    expected = np.zeros((n_samples, n_channels))
    for lines, median_counts, log_std in NATURAL_SOURCES:
        total_counts = median_counts * rng.lognormal(0, log_std, (n_samples, 1))
        expected += total_counts * _detector_response(lines, edges, buried=True)
    expected += rain * _detector_response(RADON_PROGENY, edges) + COSMIC_COUNTS / n_channels

    names = np.full(n_samples, "background", dtype=object)
    rare = rng.permutation(n_samples)[: round(rare_fraction * n_samples)]
    for index, (isotope, lines) in enumerate(ISOTOPES.items()):
        rows = rare[index :: len(ISOTOPES)]
        shape = _detector_response(lines, edges[rows])
        shape_snr = np.sqrt((shape**2 / expected[rows]).sum(axis=1, keepdims=True))
        expected[rows] += shape / shape_snr * rng.uniform(*snr, size=(len(rows), 1))
        names[rows] = isotope if labels == "isotope" else "isotope"

    counts = rng.poisson(expected).astype(np.float64)
    for row in np.flatnonzero(rng.random(n_samples) < dropout_fraction):
        start = rng.integers(n_channels)
        counts[row, start : start + rng.integers(1, max(2, n_channels // 20))] = np.nan
    X = pd.DataFrame(counts, columns=[f"ch{channel:03d}" for channel in range(n_channels)])
    y = pd.Series(names, name="class", dtype="str")
    return (X, y) if return_X_y else pd.concat([X, y], axis=1)


def _detector_response(lines: Lines, edges: Array, buried: bool = False) -> Array:
    """Return the fraction of a source's counts in each channel, for each row of channel `edges`.

    Each gamma line gives a peak, a Compton continuum and low-energy scatter. A `buried` source has
    much more scatter, from the soil.
    """
    density = np.zeros(len(_GRID))
    for energy, photons in lines:
        # Both the efficiency and the fraction in the full-energy peak fall with the energy.
        detected = photons / (1 + (energy / 400) ** 0.8)
        in_peak = 1 / (1 + (energy / 550) ** 1.3)
        # 7% FWHM at 662 keV, widening as the root of the energy.
        width = 0.07 * np.sqrt(662 * energy) / 2.355
        compton_edge = energy / (1 + ELECTRON_KEV / (2 * energy))
        peak = np.exp(-0.5 * ((_GRID - energy) / width) ** 2)
        compton = ndtr((compton_edge - _GRID) / width)
        scattered = np.exp(-_GRID / 170) * (energy > _GRID) * expit(_GRID / 15 - 4)
        components = ((in_peak, peak), (1 - in_peak, compton), (2.5 if buried else 0.2, scattered))
        density += detected * sum(weight * shape / shape.sum() for weight, shape in components)
    # The electronics ignore pulses below about 30 keV.
    cumulative = np.cumsum(density * expit((_GRID - 30) / 4))
    return np.diff(np.interp(edges, _GRID + 1, cumulative / cumulative[-1]), axis=1)


# Simulated Raman spectra, as a camera counts them.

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
