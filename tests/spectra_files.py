"""Simulated spectra, written as instruments write them."""

import io
import struct
from datetime import datetime

import numpy as np
import SpecUtils
from spc_io import SPC
from spc_io.high_level.even_axis import EvenAxis

STARTED = datetime(2024, 3, 5, 14, 30)
GAMMA_FORMATS = {
    "a.n42": "N42_2012",
    "b.N42": "N42_2006",
    "c.Spe": "SpeIaea",
    "d.chn": "Chn",
    "e.cnf": "Cnf",
    "f.spc": "SpcBinaryInt",
}


def write_gamma(path, counts, kev_per_channel=3.0, live_time=58.0, kind="N42_2012"):
    record, file, content = SpecUtils.Measurement.new(), SpecUtils.SpecFile(), io.BytesIO()
    record.setGammaCounts([float(count) for count in counts], live_time, live_time + 2)
    calibration = SpecUtils.EnergyCalibration.fromPolynomial(len(counts), [0.0, kev_per_channel])
    record.setEnergyCalibration(calibration)
    record.setStartTime(STARTED)
    file.addMeasurement(record, True)
    form = getattr(SpecUtils.SaveSpectrumAsType, kind)
    file.writeToStream(content, list(file.sampleNumbers()), list(file.detectorNames()), form)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.getvalue())
    return path


def write_uncalibrated(path, counts):
    lines = ["$SPEC_ID:", "simulated", "$MEAS_TIM:", "60 60", "$DATA:", f"0 {len(counts) - 1}"]
    path.write_text("\n".join([*lines, *map(str, counts)]) + "\n")
    return path


def write_jcamp(path, axis, values):
    header = {"TITLE": "simulated", "JCAMP-DX": 4.24, "XFACTOR": 1, "YFACTOR": 1}
    header |= {"FIRSTX": axis[0], "LASTX": axis[-1], "NPOINTS": len(axis), "XYDATA": "(X++(Y..Y))"}
    lines = [f"##{key}={value}" for key, value in header.items()]
    lines += [f"{x} {y} $$ a comment in the data" for x, y in zip(axis, values, strict=True)]
    path.write_text("\n".join([*lines, "##END="]) + "\n")
    return path


def jcamp_block(axis, values, title="simulated", unit="ABSORBANCE", table="XYDATA"):
    """Return the text of one block, with its points as pairs."""
    header = {"TITLE": title, "YUNITS": unit, "NPOINTS": len(axis), table: "(XY..XY)"}
    lines = [f"##{key}={value}" for key, value in header.items()]
    lines += [f"{x},{y}" for x, y in zip(axis, values, strict=True)]
    return "\n".join([*lines, "##END="]) + "\n"


def n42_text(*records):
    """Return N42 (2012) with a record for each (class code, counts, live time)."""
    parts = []
    for number, (code, counts, live_time) in enumerate(records):
        tag = "DerivedData" if code == "Derived" else "RadMeasurement"
        parts.append(
            f'<{tag} id="m{number}"><MeasurementClassCode>{code.replace("Derived", "Foreground")}'
            f"</MeasurementClassCode><StartDateTime>2024-03-05T14:3{number}:00Z</StartDateTime>"
            f"<RealTimeDuration>{live_time}</RealTimeDuration>"
            f'<Spectrum id="s{number}" radDetectorInformationReference="d" '
            f'energyCalibrationReference="c"><LiveTimeDuration>{live_time}</LiveTimeDuration>'
            f"<ChannelData>{' '.join(map(str, counts))}</ChannelData></Spectrum></{tag}>"
        )
    return (
        '<?xml version="1.0"?>\n<RadInstrumentData xmlns="http://physics.nist.gov/N42/2011/N42">'
        '<RadDetectorInformation id="d"><RadDetectorCategoryCode>Gamma</RadDetectorCategoryCode>'
        '</RadDetectorInformation><EnergyCalibration id="c"><CoefficientValues>0 3 0'
        f"</CoefficientValues></EnergyCalibration>{''.join(parts)}</RadInstrumentData>\n"
    )


def write_galactic(path, axis, rows, unit_code=0):
    file = SPC(xarray=EvenAxis(axis[0], axis[-1], len(axis)))
    for values in rows:
        file.add_subfile(yarray=np.array(values, np.float32))
    content = bytearray(file.to_spc_raw().to_bytes())
    content[29] = unit_code  # the library does not write the unit of the signal
    path.write_bytes(content)
    return path


def write_opus(path, axis, values, **other_blocks):
    """A directory, and each block with its parameters. `values` are the absorbance, if not None."""
    codes = {"absorbance": 0x100F, "transmittance": 0x140F, "reference": 0x040B}
    blocks = other_blocks if values is None else {"absorbance": values, **other_blocks}
    count = 1 + 2 * len(blocks)
    entries = [(0x3400, 3 * count, 24)]
    body = b""
    for name, block in blocks.items():
        narrow = np.array(block, "<f4")
        numbers = {"FXV": axis[0], "LXV": axis[-1], "CSF": 1}
        numbers |= {"MXY": narrow.max(), "MNY": narrow.min()}
        status = b"".join(
            f"{key}\0".encode() + struct.pack("<hhd", 1, 4, value) for key, value in numbers.items()
        )
        status += b"NPT\0" + struct.pack("<hhi", 0, 2, len(axis))
        status += b"DPF\0" + struct.pack("<hhi", 0, 2, 1)
        for key, text in {"DXU": "WN", "DAT": "05/03/2024", "TIM": "14:30:00.000 (GMT+0)"}.items():
            padded = text.encode().ljust(len(text) // 4 * 4 + 4, b"\0")
            status += f"{key}\0".encode() + struct.pack("<hh", 2, len(padded) // 2) + padded
        status += b"END\0\0\0\0\0"
        start = 24 + 12 * count + len(body)
        entries.append((codes[name] + 0x10, len(status) // 4, start))
        entries.append((codes[name], len(axis), start + len(status)))
        body += status + narrow.tobytes()
    header = b"\x0a\x0a\xfe\xfe" + struct.pack("<d3i", 920622.0, 24, count, count)
    path.write_bytes(header + b"".join(struct.pack("<3i", *entry) for entry in entries) + body)
    return path


def write_text(path, axis, values, separator=",", header="", decimal="."):
    rows = (f"{x}{separator}{y}" for x, y in zip(axis, values, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "\n".join(rows).replace(".", decimal) + "\n")
    return path
