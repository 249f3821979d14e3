"""Reading a file or a folder of spectra into one table, with a row for each spectrum."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from os import PathLike
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, counted, listing, muted
from rarefold._core.findings import mended
from rarefold._core.numerics import Array, is_number, unused_name
from rarefold.reading.delimited import Dialect, find_separator
from rarefold.reading.instruments import (
    EXPORT_ADVICE,
    UNREAD_FORMATS,
    read_instrument,
    reader_for,
    refuse_unread_format,
)
from rarefold.reading.read import typed_table
from rarefold.reading.sources import PARQUET, is_table_in_parts, read_table_pieces
from rarefold.reading.traces import (
    INTERMEDIATE,
    Spectrum,
    common_unit,
    named_traces,
    own_traces,
    role_named,
    unit_in_header,
)
from rarefold.reading.unpacking import open_text
from rarefold.reading.workbooks import WORKBOOKS, is_workbook
from rarefold.schema import channels
from rarefold.schema.channels import MIN_CHANNELS
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.layout_keys import NONE
from rarefold.schema.parsing.options import UNIT, Reading, refuse_size
from rarefold.schema.parsing.parse import NUMBER, TEXT, Parser

# Reading spectra from a table whose first column is the axis, and whose others are spectra.

_STARTS_WITH_NUMBER = re.compile(r"\s*\"?[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\"?([\s;|,]|$)")
_BAD_NUMBER = re.compile(r"\d[.,．]?\d|^(nan|n/?a|-?inf\w*|#.*[!?]|#n/a)?$", re.IGNORECASE)
# So many lines show whether a file has its spectra in columns. Another table may be very large.
HEAD_LINES = 64


class NoSpectrum(RarefoldError):
    """A file has no axis with columns of numbers beside it."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} holds no spectrum. That takes at least {MIN_CHANNELS} rows of numbers, with "
            "an axis that only rises or only falls in the first column."
        )


def read_columns_of_text(path: Path, reading: Reading) -> list[Spectrum]:
    """Return the spectra in a text file or a workbook that has an axis in its first column.

    The header is optional, and lines of notes above and below the numbers are ignored.
    """
    return _columns_in(_lines(path, reading), path, reading)


def _columns_in(lines: list[str], path: Path, reading: Reading) -> list[Spectrum]:
    numeric = [index for index, line in enumerate(lines) if _STARTS_WITH_NUMBER.match(line)]
    if len(numeric) < MIN_CHANNELS:
        raise NoSpectrum(path)
    sample = "\n".join(lines[index].strip() for index in numeric)
    separator = reading.separator or find_separator(sample, reading)
    dialect = Dialect(path, reading, separator)
    if separator == " ":
        lines = [line.strip() for line in lines]
    rows = {
        index: next(dialect.rows(line.rstrip(f"{separator} ")))
        for index, line in enumerate(lines)
        if line.strip(f'{separator} "')
    }
    first, last, names, headers = _table_among_notes(rows, numeric)

    columns = [f"column {number}" for number in range(1, len(names) + 1)]
    cells = dialect.cells("\n".join(lines[first : last + 1]), columns, first)
    if cells.faults:
        row_number = min(cells.faults)
        raise RarefoldError(
            f"Row {row_number} of {path} has {len(rows[row_number - 1])} cells and the others "
            f"have {len(names)}. Repair or delete the row; perhaps the file was cut off."
        )
    table = Parser(reading).parse(cells, dict.fromkeys(columns, NUMBER))
    table = table.set_axis(names if any(names) else columns, axis=1)
    spectra = from_columns(table, path, headers[0] if headers else names)
    notes = _notes_above(headers, names, is_later=bool(reading.expected))
    return [
        replace(spectrum, notes={title: cells[position] for title, cells in notes.items()})
        for position, spectrum in enumerate(spectra)
    ]


def _lines(path: Path, reading: Reading, most: int | None = None) -> list[str]:
    """Return the `most` first lines of a text file, or rows of a workbook with tabs between."""
    if is_workbook(path):
        [cells] = read_table_pieces(path, replace(reading, header=NONE, skip=NONE, expected=[]))
        rows = zip(*(cells.text(name)[:most].to_pylist() for name in cells.names), strict=True)
        return ["\t".join(" ".join((cell or "").split()) for cell in row) for row in rows]
    # A wrong guess at the encoding changes no number.
    with open_text(path, reading, for_numbers=True) as text:
        return [line.strip(" ") for line in "".join(islice(text, most)).splitlines()]


def has_labelled_columns(path: Path, reading: Reading) -> bool:
    """Return whether a file has spectra in columns, under a row such as that of their classes."""
    if path.suffix.lower() not in TABLES - {*PARQUET}:
        return False
    with suppress(RarefoldError, csv.Error, OSError), muted():
        lines = _lines(path, reading, HEAD_LINES)
        # Classes and samples repeat, and the names above spectra in rows do not.
        above = takewhile(lambda line: not _STARTS_WITH_NUMBER.match(line), lines)
        cells = re.split(r"[\s,;|]+", " ".join(above))
        return len(set(cells)) < len(cells) and bool(_columns_in(lines, path, reading)[0].notes)
    return False


def _notes_above(
    headers: list[list[str]], names: list[str], is_later: bool
) -> dict[str, list[Any]]:
    """Return the header rows that tell spectra apart, but for names and units, by their titles.

    A row's title is its first cell. In the lowest row that names the axis, so there it is "class".
    A file that `is_later` than training may well hold one class, or one sample's replicates.
    """
    notes: dict[str, list[Any]] = {}
    for height, row in reversed(list(enumerate(headers))):
        title, *cells = (cell.strip() for cell in row)
        are_units = all(unit_in_header(cell, np.zeros(1)) for cell in cells)
        if len(cells if is_later else set(cells)) < 2 or cells == names[1:] or are_units:
            continue
        is_titled = title.endswith(":") or (height and title)
        title = unused_name(title.rstrip(": ") if is_titled else LABEL, notes)
        are_whole = all(re.fullmatch(r"0|[1-9]\d{0,14}", cell) for cell in cells)
        notes[title] = [int(cell) if are_whole else cell or None for cell in cells]
    return notes


def _table_among_notes(
    rows: dict[int, list[str]], numeric: list[int]
) -> tuple[int, int, list[str], list[list[str]]]:
    """Return the line indices of the first and last rows of values, the names and the headers.

    `rows` has the cells of each line that is not empty, and `numeric` the indices of the lines
    that start with a number. The names are all "" if the file has no header. The headers are the
    full rows above the values, from the lowest up.
    """
    width = mode(len(rows[index]) for index in numeric)
    first = next(index for index in numeric if len(rows[index]) == width)
    last = numeric[-1]
    above = [index for index in reversed(rows) if index < first]
    headers = list(takewhile(lambda index: len(rows[index]) == width, above))
    below = [index for index in rows if index > last]
    # A mistake in the first or the last axis value must not pass for a line of notes.
    if len(headers) > 1 and _has_bad_axis_value(rows[headers[0]]):
        first = headers[0]
    if below and len(rows[below[0]]) == width and _has_bad_axis_value(rows[below[0]]):
        last = below[0]
    # A row of units may follow the names. Units repeat, and names do not.
    named = [rows[index] for index in headers[:2] if len(set(rows[index][1:])) == width - 1]
    names = [name.strip() for name in named[-1]] if named else [""] * width
    return first, last, names, [rows[index] for index in headers]


def _has_bad_axis_value(cells: list[str]) -> bool:
    """Return whether a row has numbers beside a mistyped or missing axis value."""
    return bool(_BAD_NUMBER.search(cells[0].strip())) and all(
        _STARTS_WITH_NUMBER.match(cell) for cell in cells[1:]
    )


def has_axis_first(table: pd.DataFrame) -> bool:
    """Return whether a table is all numbers, with a first column that only rises or only falls."""
    if len(table) < MIN_CHANNELS or table.shape[1] < 2 or not all(map(is_number, table.dtypes)):
        return False
    steps = np.diff(table.iloc[:, 0].to_numpy(np.float64))
    return bool(np.isfinite(steps).all() and ((steps > 0).all() or (steps < 0).all()))


def from_columns(table: pd.DataFrame, path: Path, units: Sequence[str] = ()) -> list[Spectrum]:
    """Return a trace for each column after the first, which is their axis.

    `units` has a second header for each column, if the file has one.
    """
    if not has_axis_first(table):
        raise NoSpectrum(path)
    numbers = table.to_numpy(np.float64)
    # An absorbance is infinite where no light came through.
    if (is_infinite := np.isinf(numbers)).any():
        mended(f"{path} has {counted(is_infinite.sum(), 'infinite value')}, read as missing.")
    axis, *columns = np.where(is_infinite, np.nan, numbers).T
    axis_name, *names = map(str, table.columns)
    is_peak_table = "m/z" in axis_name.lower() and not (axis % 1).any()
    is_lone = len(columns) == 1
    return [
        Spectrum(
            axis,
            values,
            name=None if is_lone else name,
            trace="" if is_lone and name == "column 2" else name,
            role=role_named(name),
            unit=unit_in_header(f"{name} {unit}", values),
            is_peak_table=is_peak_table,
        )
        for name, unit, values in zip(names, list(units[1:]) or names, columns, strict=True)
    ]


# Putting spectra on one axis, as the columns of a table.

# Whole numbers are taken for counts if some channel has fewer than this. A counting detector has
# nearly empty channels, while intensities stay far above zero.
LOW_COUNT = 10


def on_one_axis(spectra: list[tuple[Path, Spectrum]], axis: Array | None) -> pd.DataFrame:
    """Return a row for each spectrum, on `axis` or else on the one that suits most of them."""
    axis = _common_axis(spectra) if axis is None else axis
    rows = []
    for file, spectrum in spectra:
        if spectrum.is_peak_table:
            rows.append(_peaks_on(axis, spectrum))
            continue
        steps = np.diff(spectrum.axis)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise RarefoldError(
                f"The axis of {file} turns back or repeats a value. Check the file."
            )
        values = spectrum.values
        is_counts = spectrum.is_counts or _look_like_counts(values)
        rows.append(channels.regridded(values[None], spectrum.axis, axis, is_counts, file)[0])
    return pd.DataFrame(np.array(rows), columns=channel_names(axis))


def _common_axis(spectra: list[tuple[Path, Spectrum]]) -> Array:
    """Return the axis that most spectra have, or for peak tables one that has every peak."""
    tables = [file for file, spectrum in spectra if spectrum.is_peak_table]
    curves = [file for file, spectrum in spectra if not spectrum.is_peak_table]
    if tables and curves:
        raise RarefoldError(
            f"{tables[0]} is a table of peaks, and {curves[0]} is a whole spectrum. "
            "Keep them apart."
        )
    if curves:
        axes = Counter(spectrum.axis.tobytes() for _, spectrum in spectra)
        return np.frombuffer(axes.most_common(1)[0][0])
    positions = np.unique(np.concatenate([spectrum.axis for _, spectrum in spectra]))
    is_whole = not (positions % 1).any()
    n_channels = int(positions[-1] - positions[0]) + 1 if is_whole else len(positions)
    refuse_size(tables[0], columns=n_channels, size=8 * len(spectra) * n_channels)
    return positions[0] + np.arange(n_channels) if is_whole else positions


def _peaks_on(axis: Array, spectrum: Spectrum) -> Array:
    """Return zeros, with each peak added to its nearest channel unless it is beyond the axis."""
    order = np.argsort(axis)
    centres = axis[order]
    if len(axis) == 1:
        return np.array([spectrum.values[spectrum.axis == axis[0]].sum()])
    middles = (centres[1:] + centres[:-1]) / 2
    edges = [2 * centres[0] - middles[0], *middles, 2 * centres[-1] - middles[-1]]
    # A histogram with weights would subtract running sums, and so change the last digits.
    bins = np.digitize(spectrum.axis, edges)
    sums = np.bincount(bins, spectrum.values, minlength=len(axis) + 2)[1:-1]
    return sums[np.argsort(order)]


def _look_like_counts(values: Array) -> bool:
    """Return whether the values are whole numbers, none negative and some near zero."""
    present = values[~np.isnan(values)]
    return bool(len(present) and not (present % 1).any() and 0 <= present.min() < LOW_COUNT)


def channel_names(axis: Array) -> list[str]:
    # Adding 0.0 turns -0.0 into 0.0.
    return [f"{value + 0.0:.10g}" for value in axis]


# Joining a table of labels to the spectra that its first column names.

LABEL = "class"


def read_labels(path: Path, reading: Reading) -> pd.DataFrame:
    """Return a table of labels, indexed by the normal form of the names in its first column.

    That column gives each spectrum's path, file name, file stem or own name.
    """
    reading = replace(reading, categorical=[], sentinels={}, header=None, skip=[], expected=[])
    cells = Cells.join(list(read_table_pieces(path, reading)))
    key_column = cells.names[0]
    table = Parser(reading).parse(cells, dict.fromkeys(cells.names) | {key_column: TEXT})
    keys = pd.Index([reading.fold(str(name).replace("\\", "/")) for name in table.pop(key_column)])
    if keys.has_duplicates:
        raise RarefoldError(f"{path} names {listing(keys[keys.duplicated()])} twice. Keep one row.")
    return table.astype(dict.fromkeys(table.select_dtypes("category"), "str")).set_axis(keys)


def join_labels(
    metadata: pd.DataFrame, table: pd.DataFrame, labels_path: Path, reading: Reading
) -> pd.DataFrame:
    """Add the columns of a table of labels to the spectra's metadata, replacing any namesakes."""
    fold = reading.fold
    keys = table.index
    files = [Path(name) for name in metadata["file"]]
    spellings = [
        [file.as_posix() for file in files],
        [file.name for file in files],
        [file.stem for file in files],
    ]
    if "spectrum" in metadata:
        spellings.append(metadata["spectrum"].tolist())
    matches = np.array([keys.get_indexer([fold(name) for name in names]) for names in spellings])
    # Each spectrum takes its first spelling that matches, or -1 if none does.
    rows = matches[(matches >= 0).argmax(axis=0), np.arange(len(files))]
    unused = sorted(set(keys) - set(keys[rows[rows >= 0]]))
    if unused and len(unused) == len(keys):
        raise RarefoldError(
            f"The first column of {labels_path} names none of the spectra: it has "
            f"{listing(unused, 3)}, and the files are "
            f"{listing(dict.fromkeys(metadata['file']), 3)}."
        )
    if unused:
        mended(
            f"{labels_path} names {counted(len(unused), 'spectrum', 'spectra')} that could not be "
            f"found: {listing(unused)}."
        )
    added = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
    # The subfolders' names are not the labels here, and as a column they could leak the labels.
    replaced = {*map(fold, added), LABEL}
    kept = [name for name in metadata if fold(name) not in replaced]
    return pd.concat([metadata[kept], added], axis=1)


# Finding the files, and making one table of them.

# The name, without its suffix, of the table of labels in a folder of spectra.
SHEET_NAME = "labels"
# Suffixes of text with an axis and values, and of tables that may hold spectra.
TWO_COLUMNS = {".dpt", ".xy", ".asc", ".prn"}
TABLES = {".csv", ".tsv", ".txt", ".dat", ".gz", *WORKBOOKS, *PARQUET}
# Files with these names are left out of a folder without a warning.
_NOTES = ("readme", "license", "licence", "thumbs", "desktop")


def read_spectra(
    path: str | PathLike[str],
    labels: str | PathLike[str] | None = None,
    axis: Any = None,
    trace: Any = None,
    **settings: Any,
) -> pd.DataFrame:
    """Read a file or a folder of spectra, with a row for each spectrum.

    Parameters
    ----------
    path : path
        N42, RadiaCode XML, Spe, Chn, CNF, Amptek MCA, ORTEC or Galactic SPC, JCAMP-DX, OPUS, text
        of two columns, or a table with a spectrum in each column or each row. Or a folder of any of
        these but the last, in which the name of each subfolder is the label of the files within it.
    labels : path, optional
        A table whose first column names the files, or a table's columns of spectra. Its other
        columns are added. By default a file named `labels` in the folder, such as `labels.csv`.
    axis : sequence of numbers, optional
        The axis to put the spectra on. By default the one that most of them have.
    trace : str or list of str, optional
        Which of each file's traces to read: a name such as "Absorbance" or "background", a pattern
        such as "scan*", or "*" for all. By default those that the file declares to be the sample's.
    **settings
        As for `read_table`.

    Returns
    -------
    DataFrame
        `file`; where known `spectrum`, `detector`, `time`, `live_time` and `class`; and the
        channels, each named by its axis value. Without a calibration those are 0, 1, 2, …
        `attrs["signal_unit"]` is the unit of the signal, if the files declare one.

    Raises
    ------
    RarefoldError
        With the file's name, if one is damaged, does not say which trace is the sample's, or has
        an axis or a unit that does not match the others'.
    """
    path = Path(path)
    reading = Reading(trace=trace, **settings)
    if not path.exists():
        raise RarefoldError(f"{path} does not exist. Name a file or a folder of spectra.")
    target_axis = None if axis is None else np.asarray(axis, dtype=np.float64)
    is_in_columns = holds_spectra(path, reading) or has_labelled_columns(path, reading)
    table = None if is_in_columns else _read_spectra_in_rows(path, reading)
    if table is None:
        return _spectra_table(path, reading, target_axis, None if labels is None else Path(labels))
    if labels is not None:
        raise RarefoldError(f"{path} has a spectrum in each row, so add its labels as a column.")
    if target_axis is None:
        return table
    is_counts = channels.are_counts(table[channels.bare_numbers(table)])
    return channels.resampled_onto(table, channel_names(target_axis), is_counts, path)


def holds_spectra(path: Path, reading: Reading) -> bool:
    """Return whether the commands read this path as spectra, and not as an ordinary table.

    That holds for an instrument's file, for two-column text such as .xy, for a folder that is not
    a table in parts, and for any table if `spectra_in_columns` is set.
    """
    if path.is_dir():
        return reading.spectra_in_columns or not is_table_in_parts(path)
    has_axis_column = path.suffix.lower() in TWO_COLUMNS or reading.spectra_in_columns
    return path.is_file() and (has_axis_column or reader_for(path) is not None)


def spectra_as_cells(path: Path, reading: Reading, axis: Array | None) -> Cells:
    """Read a file or folder of spectra as one chunk of cells, resampled onto `axis` if given."""
    table = _spectra_table(path, reading, axis, None)
    columns = [pa.array(values) for _, values in table.items()]
    cells = Cells.build(path, list(table), columns, np.arange(len(table)) + 1, keep_empty=True)
    return replace(cells, unit=table.attrs.get(UNIT))


def _read_spectra_in_rows(path: Path, reading: Reading) -> pd.DataFrame | None:
    """Return the file's table if each of its rows is a spectrum, and otherwise None."""
    try:
        table = typed_table(Cells.join(list(read_table_pieces(path, reading))), reading)
    except RarefoldError:
        return None  # text with no header is not a table, and may still be a spectrum
    names = channels.named_alike(table.select_dtypes("number"))
    first = table.iloc[:, 0]
    is_axis = first.name not in names and first.dtype.kind in "fi" and first.is_unique
    is_axis = is_axis and (first.is_monotonic_increasing or first.is_monotonic_decreasing)
    # An axis and nothing but columns named alike, such as sample_1, has its spectra in columns.
    is_in_columns = (
        is_axis and table.shape[1] <= len(names) + 1 and len(table) >= channels.MIN_CHANNELS
    )
    return table if len(names) >= channels.MIN_CHANNELS and not is_in_columns else None


def _read_file(path: Path, reading: Reading) -> list[Spectrum]:
    """Return the traces in an instrument's file, or in the columns of a table."""
    refuse_unread_format(path)
    if reader_for(path):
        return read_instrument(path)
    if path.suffix.lower() in PARQUET:
        cells = Cells.join(list(read_table_pieces(path, replace(reading, expected=[]))))
        return from_columns(typed_table(cells, reading), path)
    return read_columns_of_text(path, reading)


def _files_in(folder: Path) -> tuple[list[Path], Path | None]:
    """Return a folder's files of spectra, and its table of labels if it has one."""
    visible = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "~$", "__")) for part in path.relative_to(folder).parts)
        and path.stem.lower() not in _NOTES
    )
    sheets = [path for path in visible if path.parent == folder and path.stem.lower() == SHEET_NAME]
    if len(sheets) > 1:
        raise RarefoldError(f"{folder} has several sheets of labels: {listing(sheets)}. Keep one.")
    suffixes = TABLES | TWO_COLUMNS
    files = [
        path
        for path in visible
        if path not in sheets and (path.suffix.lower() in suffixes or reader_for(path))
    ]
    if not files:
        for path in visible:
            refuse_unread_format(path)
        raise RarefoldError(
            f"{folder} is a folder, and holds no spectra. Name a file, or a folder of spectra."
        )
    others = sorted({*visible} - {*files, *sheets})
    if others:
        names = listing(path.relative_to(folder) for path in others)
        formats = {UNREAD_FORMATS.get(path.suffix.lower()) for path in others} - {None}
        advice = f" {listing(sorted(map(str, formats)))} is unsupported. {EXPORT_ADVICE}"
        mended(
            f"{folder} has {counted(len(others), 'file')} in no format of spectra that is read, "
            f"left out: {names}.{advice if formats else ''}"
        )
    return files, next(iter(sheets), None)


def _spectra_table(
    path: Path, reading: Reading, axis: Array | None, labels_path: Path | None
) -> pd.DataFrame:
    """Return a row for each spectrum in a file or folder: its metadata, and then its channels."""
    files, folder_labels = _files_in(path) if path.is_dir() else ([path], None)
    labels_path = labels_path or folder_labels
    labels = read_labels(labels_path, reading) if labels_path else pd.DataFrame()
    root = path if path.is_dir() else path.parent
    found = _chosen_traces(root, files, reading, set(labels.index))
    spectra = [(root / relative, spectrum) for relative, spectrum in found]
    unit = common_unit(spectra)
    reading.require_unit(unit, path)
    records = [
        {
            "file": relative.as_posix(),
            "spectrum": spectrum.name,
            "detector": spectrum.detector,
            "time": spectrum.time,
            "live_time": spectrum.live_time,
            **spectrum.notes,
            LABEL: _subfolder(relative) or spectrum.notes.get(LABEL),
        }
        for relative, spectrum in found
    ]
    metadata = pd.DataFrame(records).dropna(axis=1, how="all")
    if labels_path:
        metadata = join_labels(metadata, labels, labels_path, reading)
    table = pd.concat([metadata, on_one_axis(spectra, axis)], axis=1)
    table.attrs = {UNIT: unit} if unit else {}
    return table


def _subfolder(relative: Path) -> str | None:
    return relative.parts[0] if len(relative.parts) > 1 else None


def _chosen_traces(
    root: Path, files: list[Path], reading: Reading, labelled_names: set[str]
) -> list[tuple[Path, Spectrum]]:
    """Return each trace that gets a row, with its file's path below `root`, and name the others.

    `labelled_names` are the files or columns that a table of labels lists.
    """
    found: list[tuple[Path, Spectrum]] = []
    left_out: list[tuple[Path, Spectrum]] = []
    for file in files:
        relative = file.relative_to(root)
        traces = _read_file(file, reading)
        names_of_file = map(reading.fold, (relative.as_posix(), file.name, file.stem))
        names_of_columns = (reading.fold(trace.name) for trace in traces if trace.name)
        is_listed = not labelled_names.isdisjoint(names_of_file)
        if reading.trace:
            chosen = named_traces(file, traces, reading.trace)
        elif not is_listed and not labelled_names.isdisjoint(names_of_columns):
            chosen = list(range(len(traces)))  # each column has a label of its own, or none
        else:
            chosen = own_traces(file, traces, is_listed or bool(_subfolder(relative)))
            others = sorted(set(range(len(traces))) - set(chosen))
            left_out += [(relative, traces[position]) for position in others]
        for position in chosen:
            name = (traces[position].name or str(position + 1)) if len(chosen) > 1 else None
            found.append((relative, replace(traces[position], name=name)))
        n_channels = len(traces[chosen[0]].axis)
        refuse_size(file, columns=n_channels, size=8 * len(found) * n_channels)
    if not reading.trace:
        found, strays = _without_strays(found)
        _name_left_out(root, left_out + strays)
    return found


def _without_strays(
    found: list[tuple[Path, Spectrum]],
) -> tuple[list[tuple[Path, Spectrum]], list[tuple[Path, Spectrum]]]:
    """Return the traces to keep, and the strays: files of dark or background among a class's own.

    A class that has only such files, or that is named after them, keeps them.
    """
    classes = {_subfolder(relative) for relative, spectrum in found if not spectrum.role} - {None}
    kept: list[tuple[Path, Spectrum]] = []
    strays: list[tuple[Path, Spectrum]] = []
    for relative, spectrum in found:
        label = _subfolder(relative)
        is_stray = spectrum.role and label in classes and not role_named(label or "")
        (strays if is_stray else kept).append((relative, spectrum))
    return kept, strays


def _name_left_out(root: Path, left_out: list[tuple[Path, Spectrum]]) -> None:
    """Name all the traces that were left out, but for a format's intermediate ones."""
    named = [(file, spectrum.trace) for file, spectrum in left_out if spectrum.role != INTERMEDIATE]
    if named:
        files, traces = (dict.fromkeys(column) for column in zip(*named, strict=True))
        mended(
            f"Left out {counted(len(named), 'trace')} declared not to be the sample's own: "
            f"{listing(traces)}, in {listing(files, 3)} of {root}. To choose the traces yourself, "
            "set data.trace (--trace, or trace= in Python)."
        )
