"""Reading the formats that declare their columns' types."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError
from rarefold.reading.header import column_names
from rarefold.reading.parquet import CHUNK_CELLS
from rarefold.reading.workbooks import as_text
from rarefold.schema.parsing.calendar import Calendar
from rarefold.schema.parsing.cells import Cells, name_blanks
from rarefold.schema.parsing.options import Reading, refuse_size, tidy

# Reading text formats that declare their columns' types: ARFF, KEEL, LIBSVM and JSON Lines.

BYTES_PER_CELL = 8  # a float64
_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*?)\s*$""")
# Java's letters for the parts of a date, which ARFF uses, and Python's.
_DATE_PARTS = {
    "yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m", "dd": "%d",
    "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "h": "%I", "mm": "%M", "ss": "%S", "SSS": "%f",
    "a": "%p", "EEE": "%a", "Z": "%z", "X": "%z", "XXX": "%z",
}  # fmt: skip


def read_arff(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """Yield an ARFF or KEEL file as one chunk.

    KEEL's format is ARFF with ranges, lists of inputs and outputs, and <null> for a missing value.
    """
    import arff

    date_formats: dict[int, str] = {}
    try:
        content = arff.load(_simplified_arff(text, date_formats))
    except arff.ArffException as error:
        raise RarefoldError(f"{path} is not valid ARFF or KEEL: {error}") from None
    names = column_names(path, [name for name, _ in content["attributes"]], reading)
    columns = []
    declared_text = []
    for position, (_, kind) in enumerate(content["attributes"]):
        values = [row[position] for row in content["data"]]
        if position in date_formats:
            columns.append(
                _parse_dates(path, names[position], values, date_formats[position], reading)
            )
        elif kind == "NUMERIC":
            columns.append(pa.array(values, pa.float64()))
        else:
            columns.append(pa.array(values, pa.string()))
            declared_text.append(names[position])
    rows = 1 + np.arange(len(content["data"]))
    yield Cells.build(path, names, columns, rows, keep_empty=True, declared=declared_text)


def _simplified_arff(text: IO[str], date_formats: dict[int, str]) -> Iterator[str]:
    """Yield the lines of an ARFF or KEEL file in a form that the `arff` library reads correctly.

    The library knows no dates, so they become strings, and their formats are put in `date_formats`
    by column position. Integer columns become numeric, since it would truncate 17.3 to 17.
    """
    position = 0
    for line in text:
        attribute = _ATTRIBUTE.match(line)
        if attribute:
            name, kind = attribute.groups()
            if kind.lower().startswith("date"):
                date_formats[position] = kind[len("date") :].strip()
                kind = "string"
            elif kind.lower().startswith(("integer", "real", "numeric")):
                kind = "numeric"
            line = f"@attribute {name} {kind}"
            position += 1
        if not line.lower().startswith(("@input", "@output")):
            yield line.replace("<null>", "?")


def _parse_dates(
    path: Path, name: str, values: list[Any], java_format: str, reading: Reading
) -> Any:
    """Convert an ARFF column to an Arrow array of dates. An empty format means ISO 8601."""
    if java_format[:1] in "\"'":
        java_format = java_format[1:-1]
    # A match is either quoted literal text or a run of one letter.
    python_format = re.sub(
        r"'([^']*)'|([a-zA-Z])\2*",
        lambda match: match[1] or _DATE_PARTS.get(match[0], match[0]),
        java_format,
    )
    try:
        dates = pd.to_datetime(values, format=python_format or "ISO8601", utc=True)
    except ValueError as error:
        cause = str(error).partition(". You might")[0]
        raise RarefoldError(
            f"Column {name!r} of {path} is not in its declared format: {cause}."
        ) from None
    if "%y" in python_format and (declared := reading.entries_for("latest_year", name)):
        latest = int(declared[-1])
        dates = dates.map(
            lambda date: date.replace(year=latest - (latest - date.year) % 100), "ignore"
        )
    elif "%y" in python_format and not reading.expected:
        Calendar.ask_of_century(name, pd.Series(dates))
    return pa.array(dates if "%z" in python_format else dates.tz_localize(None))


def read_libsvm(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """Yield a sparse LIBSVM file in dense chunks, in which an absent value is 0.

    The label's column is named `class`, and the feature with index 7 is named `feature_7`.
    """
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text.read().encode()), zero_based=True)
    except (ValueError, OverflowError) as error:
        raise RarefoldError(f"{path} is not valid LIBSVM: {error}") from None
    # A model's last features may be 0, and so absent, in every row of a later file.
    expected_indices = [
        int(name.removeprefix("feature_"))
        for name in reading.expected
        if re.fullmatch(r"feature_\d+", name)
    ]
    n_columns = max([matrix.shape[1] - 1, *expected_indices]) + 1
    refuse_size(path, len(labels), n_columns, BYTES_PER_CELL * len(labels) * n_columns)
    first_index = 0 if 0 in expected_indices or (matrix.indices == 0).any() else 1
    matrix.resize(len(labels), n_columns)
    names = [*(f"feature_{index}" for index in range(first_index, n_columns)), "class"]
    chunk_rows = max(1, CHUNK_CELLS // n_columns)
    for start in range(0, len(labels), chunk_rows):
        chunk = slice(start, start + chunk_rows)
        columns = [*matrix[chunk].toarray(order="F").T[first_index:], labels[chunk]]
        rows = start + 1 + np.arange(len(columns[-1]))
        yield Cells.build(path, names, list(map(pa.array, columns)), rows, keep_empty=True)


def read_json_lines(path: Path, reading: Reading, text: IO[str]) -> Iterator[Cells]:
    """Yield a file with a JSON object on each line as one chunk. An absent key is a missing value.

    A nested record's fields are named like `address.town`. Arrow's reader would round long
    identifiers, and refuse a column of mixed types.
    """
    # A column that is declared to be text, or that a model has, stays whole.
    whole = {reading.fold(name) for name in (*reading.categorical, *reading.expected)}
    parents: set[str] = set()

    def flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            if isinstance(value, dict) and reading.fold(prefix + key) not in whole:
                parents.add(prefix + key)
                yield from flattened(value, f"{prefix}{key}.")
            else:
                yield prefix + key, value

    records = {}
    for line_number, line in enumerate(text, start=1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise RarefoldError(
                f"Row {line_number} of {path} is not a whole JSON object. Repair the row; perhaps "
                "the file was cut off."
            )
        if line.strip():
            records[line_number] = dict(flattened(record))
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    # A record that is null leaves its fields missing, and is no column itself.
    keys = [
        key
        for key in keys
        if key not in parents or any(record.get(key) is not None for record in records.values())
    ]
    names = column_names(path, keys, reading)
    if not names:
        raise RarefoldError(f"{path} has no fields: the table is empty.")
    refuse_size(path, size=BYTES_PER_CELL * len(records) * len(keys))
    columns = []
    nested = []
    for key, name in zip(keys, name_blanks(names), strict=True):
        values = [record.get(key) for record in records.values()]
        types = set(map(type, values)) - {type(None)}
        if float in types and types <= {int, float}:
            columns.append(pa.array(np.array(values, np.float64), from_pandas=True))
            continue
        nested += [name] if types & {list, dict} else []
        texts = [
            str(value).lower() if isinstance(value, bool) else as_text(value, reading.decimal)
            for value in values
        ]
        columns.append(pa.array(texts, pa.string()))
    cells = Cells.build(path, names, columns, np.array(list(records)), keep_empty=True)
    yield replace(cells, nested=nested)


# Reading SPSS, Stata and SAS files, with their value labels and their formats of dates.

# Each suffix, and its reader in pyreadstat.
STATISTICS = {
    ".sav": "read_sav", ".zsav": "read_sav", ".por": "read_por", ".dta": "read_dta",
    ".sas7bdat": "read_sas7bdat", ".xpt": "read_xport",
}  # fmt: skip
# Formats of dates that the library leaves as numbers. Each counts steps of so many NumPy units from
# an origin. Stata's weeks are 52 to a year, and so are converted apart.
_DATE_FORMATS = {
    r"%-?t[cC].*": (1, "ms", "1960"),
    r"%-?t?d.*|MONYY[\d.]*|YY(Q|MM|MON)[A-Z]?[\d.]*|WORDDAT[EX][\d.]*": (1, "D", "1960"),
    r"%-?tm.*": (1, "M", "1960"),
    r"%-?tq.*": (3, "M", "1960"),
    r"%-?th.*": (6, "M", "1960"),
    r"(MOYR|QYR|WKYR)\d*": (1, "s", "1582-10-14"),
}
# SPSS's and SAS's formats for a number of seconds, which the library wraps around at 24 hours.
_TIME_FORMAT = re.compile(r"(D?TIME|HHMM)[\d.]*")
_SECONDS_PER_DAY = 86_400


def read_statistics(path: Path, reading: Reading) -> Iterator[Cells]:
    """Yield an SPSS, Stata or SAS file as one chunk. Its declared missing values become missing."""
    import pyreadstat

    read = getattr(pyreadstat, STATISTICS[path.suffix.lower()])
    takes_encoding = read is not pyreadstat.read_por
    settings = {"encoding": reading.encoding} if reading.encoding and takes_encoding else {}
    try:
        _, metadata = read(path, metadataonly=True, **settings)
        n_rows = metadata.number_rows or 0
        n_columns = metadata.number_columns
        refuse_size(path, n_rows, n_columns, BYTES_PER_CELL * n_rows * n_columns)
        table, metadata = read(path, **settings)
        formats = {name: form or "" for name, form in metadata.original_variable_types.items()}
        if times := [name for name, form in formats.items() if _TIME_FORMAT.fullmatch(form)]:
            seconds, _ = read(path, usecols=times, disable_datetime_conversion=True, **settings)
    except (pyreadstat.ReadstatError, UnicodeError) as error:
        raise OSError(str(error)) from None
    for name in times:
        if not seconds[name].dropna().between(0, _SECONDS_PER_DAY, inclusive="left").all():
            table[name] = pd.to_timedelta(seconds[name], unit="s").dt.as_unit("us")
    known_levels = {reading.fold(name): levels for name, levels in reading.training_levels.items()}
    for name in table:
        levels = known_levels.get(reading.fold(name))
        if labels := metadata.variable_value_labels.get(name):
            table[name] = _labelled(table[name], labels, levels)
        elif table[name].dtype.kind in "fi" and levels != []:
            table[name] = _dated(table[name], formats.get(name, ""))
    names = column_names(path, list(table), reading)
    columns = [pa.array(values, from_pandas=True) for _, values in table.items()]
    declared_text = [
        name
        for name, column in zip(names, columns, strict=True)
        if column.type in (pa.string(), pa.large_string())
    ]
    rows = 1 + np.arange(len(table))
    yield Cells.build(path, names, columns, rows, keep_empty=True, declared=declared_text)


def _labelled(codes: pd.Series, labels: dict[Any, str], levels: list[str] | None) -> pd.Series:
    """Return a column with its value labels in place of its codes, or else as it is.

    In training, labels are used if every value has one, since a measurement may have a label for
    only its ends. A later file follows the model, whose `levels` for the column are given. There a
    code without a label stays a code, and so is an unseen category.
    """
    if levels is None:
        uses_labels = codes.dropna().isin(labels).all()
    else:
        fold = Reading().fold
        words = {*map(fold, labels.values())} - {*map(fold, labels)}
        uses_labels = not words.isdisjoint(map(fold, levels))
    if not uses_labels:
        return codes
    texts = {code: labels.get(code, tidy(code)) for code in codes.dropna().unique()}
    return codes.map(texts).astype("str")


def _dated(numbers: pd.Series, display_format: str) -> pd.Series:
    """Return a column as the first moments of its periods if it has a date format, or as it is."""
    counts = numbers.fillna(0).to_numpy(np.float64)
    if re.fullmatch(r"%-?tw.*", display_format):
        years, weeks = np.divmod(counts.astype(np.int64), 52)
        dates = np.datetime64("1960") + years.astype("m8[Y]") + (7 * weeks).astype("m8[D]")
    elif pattern := next((key for key in _DATE_FORMATS if re.fullmatch(key, display_format)), None):
        step, unit, origin = _DATE_FORMATS[pattern]
        dates = np.datetime64(origin) + (step * np.floor(counts)).astype(f"m8[{unit}]")
    else:
        return numbers
    return pd.Series(dates.astype("datetime64[us]"), numbers.index).where(numbers.notna())
