"""Formats that declare their columns' types: ARFF, KEEL, LIBSVM, SPSS, Stata and SAS."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold.reading.header import column_names
from rarefold.reading.parquet import PIECE_CELLS
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size

# Each suffix, and its reader in pyreadstat.
STATISTICS = {
    ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por", ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport",
}  # fmt: skip
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*?)\s*$""")
# Java's letters for the parts of a date, which ARFF uses, and Python's.
_DATE_PARTS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d",
    "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f",
    "a": "%p", "EEE": "%a", "Z": "%z", "X": "%z", "XXX": "%z",
}  # fmt: skip


def read_arff(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """KEEL's files are ARFF with ranges, lists of inputs and outputs, and <null> for a gap."""
    import arff

    formats: dict[int, str] = {}
    try:
        content = arff.load(_plain_arff(text, formats))
    except arff.ArffException as error:
        raise RarefoldError(f"{path} is not valid ARFF or KEEL: {error}") from None
    names = column_names(path, [name for name, _ in content["attributes"]], reading)
    columns, declared = [], []
    for slot, (_, kind) in enumerate(content["attributes"]):
        values = [row[slot] for row in content["data"]]
        if slot in formats:
            columns.append(_dates(path, names[slot], values, formats[slot]))
        else:
            columns.append(pa.array(values, pa.float64() if kind == "NUMERIC" else pa.string()))
            declared += [] if kind == "NUMERIC" else [names[slot]]
    rows = 1 + np.arange(len(content["data"]))
    yield Cells.build(path, names, columns, rows, keep_empty=True, declared=declared)


def _plain_arff(text: IO[str], formats: dict[int, str]) -> Iterator[str]:
    """The parser knows no dates, whose formats go into `formats`, and would cut 17.3 to 17."""
    slot = 0
    for line in text:
        if attribute := _ATTRIBUTE.match(line):
            name, kind = attribute.groups()
            if kind.lower().startswith("date"):
                formats[slot], kind = kind[4:].strip(), "string"
            elif kind.lower().startswith(("integer", "real", "numeric")):
                kind = "numeric"
            line, slot = f"@attribute {name} {kind}", slot + 1
        if not line.lower().startswith(("@input", "@output")):
            yield line.replace("<null>", "?")


def _dates(path: Path, name: str, values: list[Any], pattern: str) -> Any:
    pattern = pattern[1:-1] if pattern[:1] in "\"'" else pattern
    parts = re.sub(
        r"'([^']*)'|([a-zA-Z])\2*", lambda run: run[1] or _DATE_PARTS.get(run[0], run[0]), pattern
    )
    try:
        return pa.array(
            pd.to_datetime(values, format=parts or "ISO8601", utc=True).tz_localize(None)
        )
    except ValueError as error:
        cause = str(error).partition(". You might")[0]
        raise RarefoldError(
            f"Column {name!r} of {path} is not in its declared format: {cause}."
        ) from None


def read_libsvm(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """The label is `class`, and each feature is named by its index. One that is absent is 0."""
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise RarefoldError(f"{path} is not valid LIBSVM: {error}") from None
    # A model's last features may be 0 in every row of a later file.
    known = [int(name[8:]) for name in reading.expected if re.fullmatch(r"feature_\d+", name)]
    width = max([matrix.shape[1] - 1, *known]) + 1
    refuse_size(path, len(labels), width, 8 * len(labels) * width)
    first = 0 if 0 in known or (matrix.indices == 0).any() else 1
    matrix.resize(len(labels), width)
    names = [*(f"feature_{index}" for index in range(first, width)), "class"]
    for start in range(0, len(labels), size := max(1, PIECE_CELLS // width)):
        columns = [
            *matrix[start : start + size].toarray(order="F").T[first:],
            labels[start : start + size],
        ]
        rows = start + 1 + np.arange(len(columns[-1]))
        yield Cells.build(path, names, list(map(pa.array, columns)), rows, keep_empty=True)


def read_statistics(path: Path, reading: Reading) -> Iterator[Cells]:
    """A column whose values all have labels becomes those. Values declared missing are gaps."""
    import pyreadstat

    read = getattr(pyreadstat, STATISTICS[path.suffix.lower()])
    settings = (
        {"encoding": reading.encoding}
        if reading.encoding and read is not pyreadstat.read_por
        else {}
    )
    try:
        about = read(path, metadataonly=True, **settings)[1]
        count, width = about.number_rows or 0, about.number_columns
        refuse_size(path, count, width, 8 * count * width)
        table, about = read(path, **settings)
    except (pyreadstat.ReadstatError, UnicodeError) as error:
        raise OSError(str(error)) from None
    for name, labels in about.variable_value_labels.items():
        if table[name].dropna().isin(labels).all():
            table[name] = table[name].map(labels)
    names = column_names(path, list(table), reading)
    columns = [pa.array(values, from_pandas=True) for _, values in table.items()]
    is_text = [
        pa.types.is_string(one.type) or pa.types.is_large_string(one.type) for one in columns
    ]
    declared = [name for name, flag in zip(names, is_text, strict=True) if flag]
    yield Cells.build(
        path, names, columns, 1 + np.arange(len(table)), keep_empty=True, declared=declared
    )
