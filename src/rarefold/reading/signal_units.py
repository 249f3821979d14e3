"""Naming the unit of a spectrum's signal, so that spectra in different units are never mixed."""

import re
from pathlib import Path

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.reading.traces import Spectrum

INTENSITY = "intensity"
# Each unit, and the ways in which files spell it. The first match decides.
_SPELLINGS = {
    "Kubelka-Munk": r"kubelka",
    # Near-infrared software calls log(1/R) absorbance.
    "absorbance": r"absorbance|\babs\b|log(10)? ?\(?1/[rt]\b|log reflectance",
    "transmittance": r"transmittance|transmission|% ?t\b|\bt ?\(?%",
    "reflectance in %": r"% ?r\b|\br ?\(?%|%.*reflectance|reflectance.*%",
    "reflectance": r"reflectance",
    "counts per second": r"\bcps\b|count ?rate|counts? ?(/|per) ?s(ec(ond)?)?\b",
    INTENSITY: r"\bcounts\b",
}
# A fraction of transmitted light passes 1 only by noise, so values above this are percentages.
MAX_FRACTION = 2


def unit_in_header(header: str, values: Array) -> str | None:
    """Return the unit that a column's header names, or None.

    "Intensity" and "signal" name none here, since programs put them above any kind of spectrum.

    >>> unit_in_header("Abs.", np.ones(3)), unit_in_header("%T", np.full(3, 80.0))
    ('absorbance', 'transmittance in %')
    """
    text = header.lower().replace("_", " ")
    unit = next((unit for unit, pattern in _SPELLINGS.items() if re.search(pattern, text)), None)
    # Formats have one word for both scales of transmittance.
    if unit == "transmittance" and np.mean(values > MAX_FRACTION) > 0.25:
        return "transmittance in %"
    return unit


def declared_unit(field: str, values: Array) -> str | None:
    """Return the unit in a format's own field for it, or None if that is empty or arbitrary."""
    text = " ".join(field.lower().split())
    if unit := unit_in_header(text, values):
        return unit
    if not text or re.search(r"arb|unknown|none|^a\.? ?u\.?$", text):
        return None
    is_intensity = re.search(r"intensity|abundance|single.?(beam|channel)|raman|emiss", text)
    return INTENSITY if is_intensity else text


def common_unit(spectra: list[tuple[Path, Spectrum]]) -> str | None:
    """Return the one unit that the spectra declare, or None. Raise if they declare several."""
    first_files: dict[str, Path] = {}
    for file, spectrum in spectra:
        if spectrum.unit:
            first_files.setdefault(spectrum.unit, file)
    if len(first_files) > 1:
        (unit, file), (other_unit, other_file), *_ = first_files.items()
        raise RarefoldError(
            f"{other_file} is in {other_unit}, and {file} is in {unit}. Units cannot be mixed. "
            "Export all the spectra in one unit or, if each file has several, choose one with "
            "data.trace (--trace)."
        )
    return next(iter(first_files), None)
