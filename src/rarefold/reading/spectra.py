"""Reading a file or a folder of spectra into one table, with a row for each spectrum."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, counted, listing, warn
from rarefold._core.numerics import Array
from rarefold.reading.instruments import (
    EXPORT_ADVICE,
    UNREAD_FORMATS,
    read_instrument,
    reader_for,
    refuse_unread_format,
)
from rarefold.reading.parquet import dataset_files
from rarefold.reading.read import typed_table
from rarefold.reading.signal_units import common_unit
from rarefold.reading.sources import PARQUET, read_table_pieces
from rarefold.reading.spectra_axis import channel_names, on_one_axis
from rarefold.reading.spectra_labels import LABEL, join_labels, read_labels
from rarefold.reading.spectra_text import from_columns, read_columns_of_text
from rarefold.reading.traces import INTERMEDIATE, Spectrum, named_traces, own_traces, role_named
from rarefold.reading.workbooks import WORKBOOKS
from rarefold.schema import channels
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import UNIT, Reading, refuse_size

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
    table = None if holds_spectra(path, reading) else _read_spectra_in_rows(path, reading)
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
    a Parquet dataset, and for any table if `spectra_in_columns` is set.
    """
    if path.is_dir():
        return reading.spectra_in_columns or not dataset_files(path)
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
    if path.suffix.lower() in {*WORKBOOKS, *PARQUET}:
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
        warn(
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
            LABEL: _subfolder(relative),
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
    """Warn once about all the traces that were left out, but for a format's intermediate ones."""
    named = [(file, spectrum.trace) for file, spectrum in left_out if spectrum.role != INTERMEDIATE]
    if named:
        files, traces = (dict.fromkeys(column) for column in zip(*named, strict=True))
        warn(
            f"Left out {counted(len(named), 'trace')} declared not to be the sample's own: "
            f"{listing(traces)}, in {listing(files, 3)} of {root}. To choose the traces yourself, "
            "set data.trace (--trace, or trace= in Python)."
        )
