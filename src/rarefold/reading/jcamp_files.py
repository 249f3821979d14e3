"""Reading JCAMP-DX files, one block at a time."""

import re
from collections.abc import Iterator
from dataclasses import replace
from math import isclose
from pathlib import Path
from typing import Any

from rarefold.reading.signal_units import declared_unit
from rarefold.reading.traces import (
    INTERMEDIATE,
    Spectrum,
    UnsupportedVariant,
    real_date,
    role_named,
)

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
