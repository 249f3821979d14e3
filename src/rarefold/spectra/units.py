"""Noticing transmittance where a model has learned absorbance, and the reverse, by the values."""

import numpy as np

from rarefold._core.numerics import Array

# A spectrum in the other unit is upside down. Its correlation with the typical one is below this.
MAX_CORRELATION = -0.5
# Converted, it must be this many times nearer to the typical spectrum than it is as given.
NEARER = 2.0
# The rest of the difference may be this fraction of the larger absorbance: a factor of four.
MAX_DIFFERENCE = 0.75
# Noise takes a transmittance to zero or below where no light comes through.
LEAST_LIGHT = 1e-8
SCALES = {"transmittance": 1, "transmittance in %": 100}
# Near 0.4 a transmittance equals its absorbance, so there the values cannot tell which is which.
EITHER = "transmittance given to a model of absorbance, or the reverse"


def swapped_units(spectra: Array, typical: Array) -> Array:
    """Return a phrase for each spectrum that is in the other unit than `typical`, and else "".

    >>> typical = np.array([0.02, 0.1, 1.2, 0.3, 0.05])
    >>> swapped_units(np.array([1.1 * typical, 100 * 10**-typical]), typical).tolist()
    ['', 'transmittance in % given to a model of absorbance']
    """
    centred = spectra - spectra.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(centred, axis=1) * np.linalg.norm(typical - typical.mean())
    is_inverted = centred @ (typical - typical.mean()) < MAX_CORRELATION * sizes
    rows = spectra[is_inverted]
    misfits = {}
    for unit, scale in SCALES.items():
        misfits[f"{unit} given to a model of absorbance"] = _misfit(rows, typical[None], scale)
        misfits[f"absorbance given to a model of {unit}"] = _misfit(typical[None], rows, scale)
    table = np.array(list(misfits.values()))
    best, of_reverse = np.sort([table[::2].min(axis=0), table[1::2].min(axis=0)], axis=0)
    names = np.array(list(misfits))[table.argmin(axis=0)]
    names = np.where(of_reverse < NEARER**2 * best, EITHER, names)
    phrases = np.full(len(spectra), "", object)
    phrases[is_inverted] = np.where(NEARER * best < np.abs(rows - typical).mean(axis=1), names, "")
    return phrases


def _misfit(transmittance: Array, absorbance: Array, scale: float) -> Array:
    """Return the rows' mean difference in absorbance, or infinity if they cannot be one thing."""
    converted = -np.log10(np.maximum(transmittance / scale, LEAST_LIGHT))
    difference = np.abs(converted - absorbance).mean(axis=1)
    larger = np.maximum(converted.mean(axis=1), absorbance.mean(axis=1))
    return np.where(difference < MAX_DIFFERENCE * larger, difference, np.inf)
