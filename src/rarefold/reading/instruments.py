"""Reading the files that spectrometers write, each with its format's own library."""

import io
import logging
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array

# The libraries load a whole file into memory.
MAX_BYTES = 2**30
# The second byte of a Galactic SPC file. ORTEC's files share the suffix and nothing else.
_GALACTIC_VERSIONS = (b"\x4b", b"\x4c", b"\x4d")
# An OPUS file's blocks, from the finished spectrum down to the single beam.
_OPUS_BLOCKS = ("a", "t", "r", "km", "atr", "logr", "ra", "e", "pas", "sm")
_OPUS_SIGNATURE = b"\x0a\x0a\xfe\xfe"
_OPUS_DIRECTORY_ENTRY_BYTES = 12
# Formats and libraries write a date up to this one where there is none.
_NO_DATE_UNTIL = datetime(1970, 1, 2)


@dataclass
class Spectrum:
    """One spectrum, and what its file says about it.

    Attributes
    ----------
    axis : ndarray
        Each channel's position, which for counts is its lower edge. With no calibration it is
        0, 1, 2, …
    is_counts : bool, optional
        True if the format holds detector counts. None if it does not say.
    live_time : float, optional
        The seconds for which the detector was counting.
    """

    axis: Array
    values: Array
    is_counts: bool | None = None
    name: str | None = None
    detector: str | None = None
    time: datetime | None = None
    live_time: float | None = None


def reader_for(path: Path) -> Callable[[Path], list[Spectrum]] | None:
    """Return the function that reads this instrument's file, or None if it is no such file."""
    suffix = path.suffix.lower()
    if suffix == ".spc":
        return _read_spc
    if suffix in _GAMMA_PARSERS:
        return _read_gamma
    if suffix in (".dx", ".jdx", ".jcm", ".jcamp"):
        return _read_jcamp
    if re.fullmatch(r"\.\d+|\.opus", suffix) and path.is_file():
        # OPUS files have a number as their suffix, and so do rotated logs and dated exports.
        with path.open("rb") as file:
            return _read_opus if file.read(4) == _OPUS_SIGNATURE or suffix == ".0" else None
    return None


def read_instrument(path: Path) -> list[Spectrum]:
    """Return the spectra in an instrument's file, or raise an error if it is damaged."""
    reader = reader_for(path)
    assert reader is not None
    if path.stat().st_size > MAX_BYTES:
        raise RarefoldError(f"{path} is past the limit of {MAX_BYTES:,} bytes for one such file.")
    try:
        # The libraries print some of their complaints.
        with redirect_stdout(io.StringIO()) as printed:
            spectra = reader(path)
        if "Y-Check failed" in printed.getvalue():
            raise ValueError("its check values do not match")
        if not spectra or not all(map(_is_complete, spectra)):
            raise ValueError("it holds no whole spectrum")
        for spectrum in spectra:
            if not np.isfinite(spectrum.axis).all() or np.isinf(spectrum.values).any():
                raise ValueError("it holds values that are not numbers")
    except ImportError as error:
        raise RarefoldError(
            f"Reading {path.name} needs {error.name}. Install Rarefold's `spectra` extra: "
            "pip install '.[spectra]' in its folder."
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


def _is_complete(spectrum: Spectrum) -> bool:
    return len(spectrum.axis) == len(spectrum.values) >= 2


# Each suffix of a gamma-ray format, and its parser in SpecUtils.
_GAMMA_PARSERS = {
    ".n42": "N42_2012",
    ".spe": "SpeIaea",
    ".chn": "Chn",
    ".cnf": "Cnf",
    ".spc": "Spc",
}


def _read_gamma(path: Path) -> list[Spectrum]:
    """Read a gamma-ray file: N42, Spe, Chn, CNF or ORTEC SPC."""
    import SpecUtils

    suffix = path.suffix.lower()
    file = SpecUtils.SpecFile()
    file.loadFile(str(path), getattr(SpecUtils.ParserType, _GAMMA_PARSERS[suffix]))
    kinds = SpecUtils.EnergyCalType
    spectra = []
    for record in file.measurements():
        if record.numGammaChannels() <= 1:
            continue
        counts = np.array(record.gammaCounts(), dtype=np.float64)
        # The library makes up 0 to 3,000 keV for a file that has no calibration.
        made_up = (kinds.UnspecifiedUsingDefaultPolynomial, kinds.InvalidEquationType)
        is_calibrated = record.energyCalibrationModel() not in made_up
        axis = record.channelEnergies()[: len(counts)] if is_calibrated else range(len(counts))
        spectra.append(
            Spectrum(
                np.array(axis, dtype=np.float64),
                counts,
                is_counts=True,
                detector=record.detectorName().strip() or None,
                time=_real_date(record.startTime()),
                live_time=record.liveTime() or None,
            )
        )
    _refuse_cut_off(path, suffix, spectra)
    return spectra


def _refuse_cut_off(path: Path, suffix: str, spectra: list[Spectrum]) -> None:
    """Raise an error for a truncated N42 or Spe file, which SpecUtils would read silently."""
    if suffix == ".n42" and not re.search(
        rb"</\S*(InstrumentData|Event)\s*>", path.read_bytes()[-4_096:]
    ):
        raise ValueError("its last element is not closed")
    if suffix == ".spe" and spectra:
        data = re.search(rb"\$DATA:\s*(\d+)\s+(\d+)([^$]*)", path.read_bytes())
        # Some programs give the last channel's number, and some the count of channels.
        if data and len(data[3].split()) < int(data[2]) - int(data[1]):
            raise ValueError("it has fewer channels than it declares")


def _read_spc(path: Path) -> list[Spectrum]:
    """Read an SPC file, in either Galactic's format or ORTEC's."""
    content = path.read_bytes()
    if content[1:2] not in _GALACTIC_VERSIONS:
        return _read_gamma(path)
    from spc_io import SPC

    # It logs a complaint about every file without a date.
    logging.getLogger("spc_io").setLevel(logging.ERROR)
    file = SPC.from_bytes_io(io.BytesIO(content))
    return [
        Spectrum(_floats(part.xarray), _floats(part.yarray), time=_real_date(file.date))
        for part in file
    ]


def _read_jcamp(path: Path) -> list[Spectrum]:
    import jcamp

    text = path.read_text(encoding="latin-1")
    if "##END" not in text[text.rfind("##") :].upper():
        raise ValueError("it does not end with ##END")
    # The library fails on a comment within the data.
    content = jcamp.read([line.partition("$$")[0] + "\n" for line in text.splitlines()])
    blocks = [block for block in content.get("children", [content]) if len(block["y"])]
    if any(block.get("npoints", len(block["y"])) != len(block["y"]) for block in blocks):
        raise ValueError("its number of points differs from the number that it declares")
    return [
        Spectrum(_floats(block["x"]), _floats(block["y"]), time=_real_date(block.get("longdate")))
        for block in blocks
    ]


def _read_opus(path: Path) -> list[Spectrum]:
    """Read the most processed spectrum in a Bruker OPUS file."""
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
    blocks = [getattr(file, key) for key in _OPUS_BLOCKS if key in file.data_keys]
    return [
        Spectrum(_floats(block.x), _floats(block.y), time=_real_date(file.datetime))
        for block in blocks[:1]
    ]


def _floats(values: Any) -> Array:
    return np.array(values, dtype=np.float64)


def _real_date(value: Any) -> datetime | None:
    """Return a date without its time zone, or None if the value is a placeholder or not a date."""
    is_real = isinstance(value, datetime) and value.replace(tzinfo=None) > _NO_DATE_UNTIL
    return value.replace(tzinfo=None) if is_real else None
