"""Reading the files that spectrometers write, each with its format's own library."""

import io
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.reading.traces import (
    INTENSITY,
    INTERMEDIATE,
    Spectrum,
    UnsupportedVariant,
    declared_unit,
    real_date,
    role_named,
)

# Reading the files of gamma-ray and X-ray detectors, which hold counts.

# Each suffix of a format that SpecUtils reads from its path, and its parser there.
PARSERS = {".spe": "SpeIaea", ".chn": "Chn", ".cnf": "Cnf", ".spc": "Spc"}
# The root elements of N42 (2012, 2006 and its wrapper) and of RadiaCode's XML.
_XML_ROOT = re.compile(r"<(?:\w+:)?(RadInstrumentData|N42InstrumentData|Event|ResultDataFile)\b")
_DURATION_WITH_DAYS = re.compile(r">\s*(P(?:0Y)?(?:0M)?\d+D(?:T[\d.HMS]+)?)\s*<")
_TIME_WITH_OFFSET = re.compile(r">\s*(\d{4}-\d\d-\d\dT[\d:.]+[-+]\d\d:?\d\d)\s*<")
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
    # And it drops a time's offset from UTC.
    text = _TIME_WITH_OFFSET.sub(
        lambda match: f">{pd.Timestamp(match[1]).tz_convert(None).isoformat()}Z<", text
    )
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


# Reading JCAMP-DX files, one block at a time.

# The labels that are used, without the spaces and dashes that the standard ignores, and as the
# library spells them. Others are left out, since it fails on some that run over several lines.
_LABELS = {
    label.replace(" ", ""): label
    for label in (
        "TITLE", "SAMPLE DESCRIPTION", "DATA TYPE", "LONGDATE", "XUNITS", "YUNITS", "XFACTOR",
        "YFACTOR", "FIRSTX", "LASTX", "NPOINTS", "XYDATA", "XYPOINTS", "PEAK TABLE",
    )
}  # fmt: skip
_TABLES = ("XYDATA", "XYPOINTS", "PEAK TABLE")
_FORMS = ("(X++(Y..Y))", "(XY..XY)")
# In compressed rows, one character stands for a number's sign and first digit, and says whether it
# is a value, a difference from the last value, or a count of repeats.
_VALUES = dict(zip("ihgfedcba@ABCDEFGHI", range(-9, 10), strict=True))
_DIFFERENCES = dict(zip("rqponmlkj%JKLMNOPQR", range(-9, 10), strict=True))
_REPEATS = dict(zip("STUVWXYZs", range(1, 10), strict=True))
_FIRST_DIGITS = _VALUES | _DIFFERENCES | _REPEATS
# An E may be an exponent, and so does not show compression.
_COMPRESSED = re.compile(r"[@%A-DF-Za-df-s]")
_NUMBER = re.compile(r"[^\d.,\s][\d.]*|[\d.]+")
# A few characters can declare any number of repeats. No instrument writes this many points.
MAX_POINTS = 2**24


def read_jcamp(path: Path) -> list[Spectrum]:
    """Return a trace for each block of a JCAMP-DX file that has a table of points."""
    text = path.read_text(encoding="latin-1").removeprefix("\xef\xbb\xbf")
    blocks = list(_blocks(text))
    if not blocks or not re.match(r"(?i)##\s*END\b", text[text.rfind("##") :]):
        raise ValueError("it does not end with ##END")
    spectra = [_spectrum(block) for block in blocks if block.keys() & _TABLES]
    if not spectra:
        raise UnsupportedVariant("JCAMP-DX with no table of points")
    if all(spectrum.is_peak_table for spectrum in spectra):
        return spectra
    # Beside a whole spectrum, a table of peaks was picked from it.
    return [
        replace(spectrum, role="peak table", trace="peak table")
        if spectrum.is_peak_table
        else spectrum
        for spectrum in spectra
    ]


def _blocks(text: str) -> Iterator[dict[str, list[str]]]:
    """Yield the lines under each used label of each block, without comments or indentation."""
    block: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in text.split("\n"):
        line = line.partition("$$")[0].strip()
        if not line.startswith("##"):
            lines += [line] if line else []
            continue
        label, _, value = line[2:].partition("=")
        label = re.sub(r"[\s/_-]", "", label).upper()
        if label == "NTUPLES":
            raise UnsupportedVariant("JCAMP-DX in the NTUPLES form")
        if block and label in ("TITLE", "END"):
            yield block
            block = {}
        lines = [value.strip()]
        if label in _LABELS:
            block[_LABELS[label]] = lines


def _spectrum(block: dict[str, list[str]]) -> Spectrum:
    """Return the trace in one block. A table of peaks is used only if it has no other."""
    fields = {label: lines[0] for label, lines in block.items() if label not in _TABLES}
    table = next(label for label in _TABLES if label in block)
    content = _decoded(fields, block[table])
    title = fields.get("TITLE", "")
    description = fields.get("SAMPLE DESCRIPTION", "")
    # Some programs give all the blocks one title, and say in the description what each is.
    trace = description if role_named(description) else title
    is_interferogram = "INTERFEROGRAM" in fields.get("DATA TYPE", "").upper()
    is_whole_masses = fields.get("XUNITS", "").upper() == "M/Z" and not (content["x"] % 1).any()
    return Spectrum(
        content["x"],
        content["y"],
        time=real_date(content.get("longdate")),
        trace=trace,
        role=INTERMEDIATE if is_interferogram else role_named(trace),
        unit=declared_unit(fields.get("YUNITS", ""), content["y"]),
        is_peak_table=table == "PEAK TABLE" or is_whole_masses,
    )


def _decoded(fields: dict[str, str], lines: list[str]) -> dict[str, Any]:
    """Return what the library reads from a block's `fields` and the `lines` of one table."""
    import jcamp

    form, *rows = lines
    form = form.replace(" ", "").upper()
    if form not in _FORMS:
        raise UnsupportedVariant(f"JCAMP-DX with points in the form {form:.20}")
    if form == _FORMS[0] and any(map(_COMPRESSED.search, rows)):
        rows = [" ".join(f"{value:f}" for value in [0, *_uncompressed(rows)])]
    header = [f"##{label}={value}" for label, value in fields.items() if value]
    content = jcamp.read([*header, f"##XYDATA={form}", *rows])
    if content.get("npoints", len(content["y"])) != len(content["y"]):
        raise ValueError("its number of points differs from the number that it declares")
    return dict(content)


def _uncompressed(rows: list[str]) -> list[float]:
    """Return the values in compressed rows, each of which starts with its axis position.

    The library miscounts repeats above 9 and repeats of a value, and silently misreads a
    difference that is followed by a value.
    """
    values: list[float] = []
    step = None  # the last difference, or None after a value
    for row_number, row in enumerate(rows, start=1):
        # After a difference, the next row starts with the last value again, as a check.
        is_check = step is not None
        for text in _NUMBER.findall(row)[1:]:
            letter = text[0]
            number = float(f"{_FIRST_DIGITS.get(letter, letter)}{text[1:]}")
            if letter in _REPEATS:
                if len(values) + number > MAX_POINTS:
                    raise ValueError(f"it has more than {MAX_POINTS:,} points")
                values += [values[-1] + (step or 0) * count for count in range(1, int(number))]
                continue
            step = number if letter in _DIFFERENCES else None
            if not is_check:
                values.append(number if step is None else values[-1] + step)
            # Some programs write 0 for the very last check.
            elif not isclose(number, values[-1]) and (number or row_number < len(rows)):
                raise ValueError("its check values do not match")
            is_check = False
    return values


# The other spectrometers' files, and the choice of a reader.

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
    ".asp": "Agilent ASP",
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
    if suffix in PARSERS:
        return read_gamma
    if suffix == ".n42" or (suffix == ".xml" and path.is_file() and is_gamma_xml(path)):
        return read_gamma_xml
    if suffix == ".mca":
        return read_amptek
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
        return read_gamma(path)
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
