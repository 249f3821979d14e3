"""Reading the files that spectrometers write, each with its format's own library."""

import io
import logging
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.reading import gamma_files
from rarefold.reading.jcamp_files import read_jcamp
from rarefold.reading.signal_units import declared_unit
from rarefold.reading.traces import INTERMEDIATE, Spectrum, UnsupportedVariant, real_date

# The libraries load a whole file into memory.
MAX_BYTES = 2**30
# The second byte of a Galactic SPC file. ORTEC's files share the suffix and nothing else.
_GALACTIC = b"\x4b"
_OTHER_GALACTIC = {b"\x4c": "big-endian Galactic SPC", b"\x4d": "Galactic SPC of the old form"}
# The library's names for Galactic's units. Its other names are left as undeclared.
_GALACTIC_UNITS = {
    "YABSRB": "absorbance", "YLOGDR": "absorbance", "YKMONK": "Kubelka-Munk", "YCOUNT": "counts",
    "YINTENS": "intensity", "YRELINT": "intensity", "YEMISN": "emission", "YENERGY": "intensity",
    "YTRANS": "transmittance", "YREFLEC": "reflectance", "YIGRAM": "interferogram",
}  # fmt: skip
# An OPUS file's blocks, from the finished spectrum down to the single beam.
_OPUS_BLOCKS = ("a", "t", "r", "km", "atr", "logr", "ra", "e", "pas", "sm")
_OPUS_SIGNATURE = b"\x0a\x0a\xfe\xfe"
_OPUS_DIRECTORY_ENTRY_BYTES = 12
# Instruments' formats that are not read, by suffix.
UNREAD_FORMATS = {
    ".spa": "Thermo OMNIC SPA", ".spg": "Thermo OMNIC SPG", ".srs": "Thermo OMNIC SRS",
    ".wdf": "Renishaw WiRE WDF", ".sp": "PerkinElmer SP", ".fsm": "PerkinElmer FSM",
    ".jws": "JASCO JWS", ".l6s": "HORIBA LabSpec L6S", ".ngs": "HORIBA LabSpec NGS",
    ".wip": "WITec WIP", ".asd": "ASD FieldSpec", ".sif": "Andor SIF", ".mzml": "mzML",
}  # fmt: skip
EXPORT_ADVICE = "Export the spectra from their software as JCAMP-DX, SPC or two columns of text."


def refuse_unread_format(path: Path) -> None:
    """Raise an error that names the format, if this is an instrument's file that is not read."""
    if format_name := UNREAD_FORMATS.get(path.suffix.lower()):
        raise RarefoldError(f"{path} is in the unsupported format {format_name}. {EXPORT_ADVICE}")


def reader_for(path: Path) -> Callable[[Path], list[Spectrum]] | None:
    """Return the function that reads this instrument's file, or None if it is no such file."""
    suffix = path.suffix.lower()
    if suffix == ".spc":
        return _read_spc
    if suffix in gamma_files.PARSERS:
        return gamma_files.read_gamma
    if suffix == ".n42" or (suffix == ".xml" and path.is_file() and gamma_files.is_gamma_xml(path)):
        return gamma_files.read_gamma_xml
    if suffix == ".mca":
        return gamma_files.read_amptek
    if suffix in (".dx", ".jdx", ".jcm", ".jcamp"):
        return read_jcamp
    if re.fullmatch(r"\.\d+|\.opus", suffix) and path.is_file():
        # OPUS files have a number as their suffix, and so do rotated logs and dated exports.
        with path.open("rb") as file:
            return _read_opus if file.read(4) == _OPUS_SIGNATURE or suffix == ".0" else None
    return None


def read_instrument(path: Path) -> list[Spectrum]:
    """Return the traces in an instrument's file, or raise an error if it is damaged."""
    reader = reader_for(path)
    assert reader is not None
    if path.stat().st_size > MAX_BYTES:
        raise RarefoldError(f"{path} is past the limit of {MAX_BYTES:,} bytes for one such file.")
    try:
        # The libraries print some of their complaints.
        with redirect_stdout(io.StringIO()):
            spectra = reader(path)
        # A step towards the spectrum that is not whole does not spoil the spectrum.
        spectra = [trace for trace in spectra if trace.role != INTERMEDIATE or _is_whole(trace)]
        if not spectra or not all(map(_is_whole, spectra)):
            raise ValueError("it holds no whole spectrum of finite numbers")
    except ImportError as error:
        raise RarefoldError(
            f"Reading {path.name} needs {error.name}. Install Rarefold's `spectra` extra: "
            "pip install '.[spectra]' in its folder."
        ) from None
    except UnsupportedVariant as variant:
        raise RarefoldError(
            f"{path} is {variant}, which is an unsupported variant. Export it in another form, "
            "such as two columns of text."
        ) from None
    except (PermissionError, MemoryError):
        raise
    # Each library raises its own kinds of error for a damaged file.
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise RarefoldError(
            f"{path} is cut off, damaged or not what its name says ({cause}). Copy it again, or "
            "take it out of its folder."
        ) from None
    return spectra


def _is_whole(spectrum: Spectrum) -> bool:
    """Return whether a trace has a value for each position, and none of them is infinite."""
    has_points = len(spectrum.axis) == len(spectrum.values) >= (1 if spectrum.is_peak_table else 2)
    return bool(
        has_points and np.isfinite(spectrum.axis).all() and not np.isinf(spectrum.values).any()
    )


def _read_spc(path: Path) -> list[Spectrum]:
    """Read an SPC file, in either Galactic's format or ORTEC's."""
    content = path.read_bytes()
    if variant := _OTHER_GALACTIC.get(content[1:2]):
        raise UnsupportedVariant(variant)
    if content[1:2] != _GALACTIC:
        return gamma_files.read_gamma(path)
    from spc_io import SPC

    # It logs a complaint about every file without a date.
    logging.getLogger("spc_io").setLevel(logging.ERROR)
    file = SPC.from_bytes_io(io.BytesIO(content))
    return [
        Spectrum(
            _floats(part.xarray),
            _floats(part.yarray),
            time=real_date(file.date),
            unit=declared_unit(_GALACTIC_UNITS.get(file.ytype, ""), _floats(part.yarray)),
            is_peak_table=file.xtype == "XMUNITS" and not (_floats(part.xarray) % 1).any(),
        )
        for part in file
    ]


def _read_opus(path: Path) -> list[Spectrum]:
    """Read the blocks of a Bruker OPUS file. The most processed one is the sample's own."""
    from brukeropus import read_opus
    from brukeropus.file.parse import parse_directory, parse_header

    file = read_opus(path)
    if not file.is_opus:
        return []
    # The library drops a block that is cut off, and another would take the spectrum's place.
    content = path.read_bytes()
    _, start, _, count = parse_header(content)
    directory = parse_directory(content[start:][: _OPUS_DIRECTORY_ENTRY_BYTES * count])
    if any(offset + size > len(content) for _, size, offset in directory):
        raise ValueError("a block lies past its end")
    finished = next((key for key in _OPUS_BLOCKS if key in file.data_keys), None)
    spectra = []
    for key in file.data_keys:
        block = getattr(file, key)
        values = _floats(block.y)
        unit = {"sm": "single beam", "rf": "single beam", "atr": "absorbance"}.get(key, block.label)
        spectra.append(
            Spectrum(
                _floats(block.x),
                values,
                time=real_date(block.datetime),
                trace=block.label,
                role=None if key == finished else INTERMEDIATE,
                unit=declared_unit(unit, values),
            )
        )
    return spectra


def _floats(values: Any) -> Array:
    return np.array(values, dtype=np.float64)
