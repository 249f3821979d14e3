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


def write_galactic(path, axis, rows):
    file = SPC(xarray=EvenAxis(axis[0], axis[-1], len(axis)))
    for values in rows:
        file.add_subfile(yarray=np.array(values, np.float32))
    path.write_bytes(file.to_spc_raw().to_bytes())
    return path


def write_opus(path, axis, values):
    """A directory, and an absorbance block with its parameters."""
    narrow = np.array(values, "<f4")
    numbers = {"FXV": axis[0], "LXV": axis[-1], "CSF": 1, "MXY": narrow.max(), "MNY": narrow.min()}
    status = b"".join(f"{k}\0".encode() + struct.pack("<hhd", 1, 4, v) for k, v in numbers.items())
    status += (
        b"NPT\0" + struct.pack("<hhi", 0, 2, len(axis)) + b"DPF\0" + struct.pack("<hhi", 0, 2, 1)
    )
    status += b"DXU\0" + struct.pack("<hh", 3, 2) + b"WN\0\0" + b"END\0\0\0\0\0"
    entries = [
        (0x3400, 9, 24),
        (0x101F, len(status) // 4, 60),
        (0x100F, len(axis), 60 + len(status)),
    ]
    header = b"\x0a\x0a\xfe\xfe" + struct.pack("<d3i", 920622.0, 24, 3, 3)
    directory = b"".join(struct.pack("<3i", *entry) for entry in entries)
    path.write_bytes(header + directory + status + narrow.tobytes())
    return path


def write_text(path, axis, values, separator=",", header="", decimal="."):
    rows = (f"{x}{separator}{y}" for x, y in zip(axis, values, strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(header + "\n".join(rows).replace(".", decimal) + "\n")
    return path
