"""Reading SPSS, Stata and SAS files, with their value labels and their formats of dates."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold.reading.declared import BYTES_PER_CELL
from rarefold.reading.header import column_names
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size, tidy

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
