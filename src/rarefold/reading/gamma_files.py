"""Reading the files of gamma-ray and X-ray detectors, which hold counts."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.reading.signal_units import INTENSITY
from rarefold.reading.traces import Spectrum, real_date

# Each suffix of a format that SpecUtils reads from its path, and its parser there.
PARSERS = {".spe": "SpeIaea", ".chn": "Chn", ".cnf": "Cnf", ".spc": "Spc"}
# The root elements of N42 (2012, 2006 and its wrapper) and of RadiaCode's XML.
_XML_ROOT = re.compile(r"<(?:\w+:)?(RadInstrumentData|N42InstrumentData|Event|ResultDataFile)\b")
_DURATION_WITH_DAYS = re.compile(r">\s*(P(?:0Y)?(?:0M)?\d+D(?:T[\d.HMS]+)?)\s*<")
# The role of each of SpecUtils's source types that is not the sample.
_ROLES = {
    "Background": "background",
    "Calibration": "calibration",
    "IntrinsicActivity": "intrinsic",
}


def is_gamma_xml(path: Path) -> bool:
    """Return whether an XML file is N42 or RadiaCode's."""
    with path.open("rb") as file:
        head = file.read(8_192).replace(b"\0", b"").decode("latin-1")
    return bool(_XML_ROOT.search(head)) and ("InstrumentData" in head or "ResultDataFile" in head)


def read_gamma_xml(path: Path) -> list[Spectrum]:
    """Read an N42 file, or RadiaCode's XML."""
    import SpecUtils

    content = path.read_bytes()
    if b"\0" in content[:4]:
        is_big_endian = content.startswith((b"\xfe\xff", b"\0"))
        content = content.decode("utf-16-be" if is_big_endian else "utf-16-le").encode()
    # Latin-1 leaves every byte as it is.
    text = content.removeprefix("\ufeff".encode()).decode("latin-1")
    root = _XML_ROOT.search(text)
    # SpecUtils would read a truncated file silently.
    if not root or not re.search(rf"</(\w+:)?{root[1]}\s*>", text[-4_096:]):
        raise ValueError("its last element is not closed")
    # It also takes the days of a duration for seconds.
    text = _DURATION_WITH_DAYS.sub(lambda match: f">PT{_seconds(match[1]):.3f}S<", text)
    file = SpecUtils.SpecFile()
    if root[1] == "ResultDataFile":
        file.loadFile(str(path), SpecUtils.ParserType.RadiaCode)
    elif not file.loadFromN42(io.BytesIO(text.encode("latin-1"))):
        return []
    return _records(file)


def _seconds(duration: str) -> float:
    """Return the seconds in an ISO 8601 duration of days, hours, minutes and seconds."""
    lengths = {"D": 86_400, "H": 3_600, "M": 60, "S": 1}
    parts = re.findall(r"([\d.]+)([DHMS])", duration)
    return sum(float(number) * lengths[letter] for number, letter in parts)


def read_gamma(path: Path) -> list[Spectrum]:
    """Read a Spe, Chn, CNF or ORTEC SPC file."""
    import SpecUtils

    suffix = path.suffix.lower()
    file = SpecUtils.SpecFile()
    file.loadFile(str(path), getattr(SpecUtils.ParserType, PARSERS[suffix]))
    data = suffix == ".spe" and re.search(rb"\$DATA:\s*(\d+)\s+(\d+)([^$]*)", path.read_bytes())
    # Some programs give the last channel's number, and some the count of channels.
    if data and len(data[3].split()) < int(data[2]) - int(data[1]):
        raise ValueError("it has fewer channels than it declares")
    return _records(file)


def _records(file: Any) -> list[Spectrum]:
    """Return the gamma-ray records of a file that SpecUtils has loaded."""
    from SpecUtils import EnergyCalType

    # The library makes up 0 to 3,000 keV for a file that has no calibration.
    made_up = (EnergyCalType.UnspecifiedUsingDefaultPolynomial, EnergyCalType.InvalidEquationType)
    spectra = []
    for record in file.measurements():
        if record.numGammaChannels() <= 1:
            continue
        counts = np.array(record.gammaCounts(), dtype=np.float64)
        is_calibrated = record.energyCalibrationModel() not in made_up
        axis = record.channelEnergies()[: len(counts)] if is_calibrated else range(len(counts))
        role = _ROLES.get(record.sourceType().name)
        role = role or ("derived" if record.derivedDataProperties() else None)
        spectra.append(
            Spectrum(
                np.array(axis, dtype=np.float64),
                counts,
                is_counts=True,
                detector=record.detectorName().strip() or None,
                time=real_date(record.startTime()),
                live_time=record.liveTime() or None,
                trace=role or "foreground",
                role=role,
                unit=INTENSITY,
            )
        )
    return spectra


def read_amptek(path: Path) -> list[Spectrum]:
    """Read an Amptek MCA file, with a straight line through its calibration points as the axis.

    SpecUtils ignores those points, and takes GAIN, a code for the number of channels, for keV.
    """
    text = path.read_text(encoding="latin-1")
    sections = dict(re.findall(r"<<([^<>\n]+)>>([^<]*)", text))
    if "END" not in sections or "DATA" not in sections:
        raise ValueError("it has no counts between <<DATA>> and <<END>>")
    fields = dict(re.findall(r"(?m)^(\w+) - *(.*?)\s*$", text))
    counts = np.array(sections["DATA"].split(), dtype=np.float64)
    axis: Array = np.arange(len(counts), dtype=np.float64)
    calibration = sections.get("CALIBRATION", "").replace(",", ".")
    points = np.array(re.findall(r"(?m)^ *([\d.]+)[ \t]+([\d.]+)\s*$", calibration), np.float64)
    if len(points) >= 2:
        # Rounding keeps the fit's last digits out of the channels' names.
        axis = np.polyval(np.polyfit(points[:, 0], points[:, 1], 1), axis).round(9)
    start = pd.to_datetime(fields.get("START_TIME"), format="%m/%d/%Y %H:%M:%S", errors="coerce")
    return [
        Spectrum(
            axis,
            counts,
            is_counts=True,
            time=None if pd.isna(start) else real_date(start.to_pydatetime()),
            live_time=float(fields.get("LIVE_TIME", "").replace(",", ".") or 0) or None,
            unit=INTENSITY,
        )
    ]
