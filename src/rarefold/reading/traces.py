"""The traces in a spectrometer's file, and which of them are the sample's own."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array

# Naming the unit of a spectrum's signal, so that spectra in different units are never mixed.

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


def declared_unit(spelling: str, values: Array) -> str | None:
    """Return the unit in a format's own field for it, or None if that is empty or arbitrary."""
    text = " ".join(spelling.lower().split())
    if unit := unit_in_header(text, values):
        return unit
    if not text or re.search(r"arb|unknown|none|^a\.? ?u\.?$", text):
        return None
    is_intensity = re.search(r"intensity|abundance|single.?(beam|channel)|raman|emiss", text)
    return INTENSITY if is_intensity else text


def common_unit(spectra: list[tuple[Path, "Spectrum"]]) -> str | None:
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


# Choosing among a file's traces.

# The role of a step towards the spectrum that a format always stores, such as an interferogram.
INTERMEDIATE = "intermediate"
# The whole name must match, since "dark roast" and "reference 12" may well be samples.
_ROLE_NAME = re.compile(
    r"(?i)(dark|(?:white )?ref(?:erence)?|background|bkg|baseline)"
    r"( (spectrum|signal|scan|current|counts|intensity))?\.? ?([(\[].*[)\]])?"
)
# Formats and libraries write a date up to this one where there is none.
_NO_DATE_UNTIL = datetime(1970, 1, 2)


@dataclass
class Spectrum:
    """One trace, and what its file says about it.

    Attributes
    ----------
    axis : ndarray
        Each channel's position, which for counts is its lower edge. With no calibration it is
        0, 1, 2, …
    is_counts : bool, optional
        True if the format holds detector counts. None if it does not say.
    name : str, optional
        The name of its column, in a table of several spectra.
    live_time : float, optional
        The seconds for which the detector was counting.
    trace : str
        What the file calls it, such as a block's title. It is empty if the file has no such names.
    role : str, optional
        What it is if it is not the sample's own, such as "dark" or "background".
    unit : str, optional
        The unit of its values, as `declared_unit` names it.
    is_peak_table : bool
        Whether it lists only peaks, so that the signal between them is zero.
    notes : dict
        What the rows above its column say of it, such as its sample and its class.
    """

    axis: Array
    values: Array
    is_counts: bool | None = None
    name: str | None = None
    detector: str | None = None
    time: datetime | None = None
    live_time: float | None = None
    trace: str = ""
    role: str | None = None
    unit: str | None = None
    is_peak_table: bool = False
    notes: dict[str, Any] = field(default_factory=dict)


class UnsupportedVariant(Exception):
    """A file may be sound, but is of a form that no reader here decodes."""


def real_date(value: Any) -> datetime | None:
    """Return a date without its time zone, or None if the value is a placeholder or not a date."""
    is_real = isinstance(value, datetime) and value.replace(tzinfo=None) > _NO_DATE_UNTIL
    return value.replace(tzinfo=None) if is_real else None


def role_named(name: str) -> str | None:
    """Return the role that a trace's name declares, or None if it may be the sample.

    >>> role_named("DARK SPECTRUM"), role_named("Reference_Signal (V)"), role_named("dark roast")
    ('dark', 'reference', None)
    """
    match = _ROLE_NAME.fullmatch(name.replace("_", " ").strip())
    return match[1].lower() if match else None


def named_traces(path: Path, traces: list[Spectrum], wanted: list[str]) -> list[int]:
    """Return the positions of the traces that `data.trace` names, or raise if there are none."""
    if not any(spectrum.trace for spectrum in traces):
        return list(range(len(traces)))
    positions = {position for name in wanted for position in _matches(traces, name.casefold())}
    if not positions:
        raise RarefoldError(
            f"data.trace (--trace) is {listing(wanted)}, and {path} has no such trace. It has "
            f"{_names(traces)}."
        )
    return sorted(positions)


def _matches(traces: list[Spectrum], wanted: str) -> list[int]:
    """Return the positions of the traces with this name, or else pattern, role, unit or word."""
    tests: list[Callable[[Spectrum, str], Any]] = [
        lambda _, name: name == wanted,
        lambda _, name: fnmatchcase(name, wanted),
        lambda spectrum, _: wanted in (spectrum.role, spectrum.unit),
        # A name without its unit or its last word: "Sample" for "Sample Signal (V)".
        lambda _, name: re.match(rf"{re.escape(wanted)}\b", name),
    ]
    for test in tests:
        positions = [
            position
            for position, spectrum in enumerate(traces)
            if test(spectrum, spectrum.trace.casefold())
        ]
        if positions:
            return positions
    return []


def own_traces(path: Path, traces: list[Spectrum], has_label: bool) -> list[int]:
    """Return the positions of the sample's own traces, or raise if the file does not say.

    Several traces are replicates if their names differ only in a number. Otherwise they may be
    different samples, but not in a file that has one label (`has_label`), that mixes units, or
    that also holds a dark or reference trace.
    """
    positions = [position for position, spectrum in enumerate(traces) if spectrum.role is None]
    # A file that holds only a background, say, was measured for that.
    positions = positions or list(range(len(traces)))
    own = [traces[position] for position in positions]
    are_replicates = len({re.sub(r"\d+", "", spectrum.trace.casefold()) for spectrum in own}) == 1
    # Columns without a header may as well be a signal and its error.
    are_replicates &= not any(re.fullmatch(r"column \d+", spectrum.trace) for spectrum in own)
    is_one_measurement = has_label or any(spectrum.role for spectrum in traces)
    has_one_unit = len({spectrum.unit for spectrum in own}) == 1
    if len(own) > 1 and (not has_one_unit or (is_one_measurement and not are_replicates)):
        raise RarefoldError(
            f"{path} has several traces, and does not say which is the sample's own: "
            f"{_names(traces)}. Set data.trace (--trace, or trace= in Python) to the one to read, "
            "or to '*' if each is a sample."
        )
    return positions


def _names(traces: list[Spectrum]) -> str:
    """Return the traces' distinct names for a message, with their units if those differ."""
    shows_units = len({spectrum.unit for spectrum in traces} - {None}) > 1
    descriptions = (
        f"{spectrum.trace!r} ({spectrum.unit})"
        if shows_units and spectrum.unit not in (None, spectrum.trace.casefold())
        else repr(spectrum.trace)
        for spectrum in traces
    )
    distinct = list(dict.fromkeys(descriptions))
    return ", ".join(distinct[:12]) + (", …" if len(distinct) > 12 else "")
