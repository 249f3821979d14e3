"""Reading a file or a folder of spectra into one table, with a row for each spectrum."""

from collections import Counter
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, counted, listing, warn
from rarefold._core.numerics import Array
from rarefold.reading.instruments import Spectrum, read_instrument, reader_for
from rarefold.reading.parquet import dataset_files
from rarefold.reading.read import typed_table
from rarefold.reading.sources import PARQUET, WORKBOOKS, read_table_pieces
from rarefold.reading.spectra_text import from_columns, read_columns_of_text
from rarefold.schema import channels
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size
from rarefold.schema.parsing.parse import TEXT, Parser

LABEL = "class"
# The name, without its suffix, of the table of labels in a folder of spectra.
SHEET_NAME = "labels"
# Suffixes of text with an axis and values, and of tables that may hold spectra.
TWO_COLUMNS = {".dpt", ".xy", ".asc", ".prn"}
TABLES = {".csv", ".tsv", ".txt", ".dat", ".gz", *WORKBOOKS, *PARQUET}
# Files with these names are left out of a folder without a warning.
_NOTES = ("readme", "license", "licence", "thumbs", "desktop")
# Whole numbers are taken for counts if some channel has fewer than this. A counting detector has
# nearly empty channels, while intensities stay far above zero.
LOW_COUNT = 10


def read_spectra(
    path: str | PathLike[str],
    labels: str | PathLike[str] | None = None,
    axis: Any = None,
    **settings: Any,
) -> pd.DataFrame:
    """Read a file or a folder of spectra, with a row for each spectrum.

    Parameters
    ----------
    path : path
        N42, Spe, Chn, CNF, ORTEC or Galactic SPC, JCAMP-DX, OPUS, text of two columns, or a table
        with a spectrum in each column or each row. Or a folder of any of these but the last, in
        which the name of each subfolder is the label of the files within it.
    labels : path, optional
        A table whose first column names the files, or a table's columns of spectra. Its other
        columns are added. By default a file named `labels` in the folder, such as `labels.csv`.
    axis : sequence of numbers, optional
        The axis to put the spectra on. By default the one that most of them have.
    **settings
        As for `read_table`.

    Returns
    -------
    DataFrame
        `file`; where known `spectrum`, `detector`, `time`, `live_time` and `class`; and the
        channels, each named by its axis value. Without a calibration those are 0, 1, 2, …

    Raises
    ------
    RarefoldError
        With the file's name, if one is damaged or its axis cannot be matched to the others'.
    """
    path = Path(path)
    reading = Reading(**settings)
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
    return channels.resampled_onto(table, _channel_names(target_axis), is_counts, path)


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
    return Cells.build(path, list(table), columns, np.arange(len(table)) + 1, keep_empty=True)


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
    """Return the spectra in an instrument's file, or in the columns of a table."""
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
        raise RarefoldError(
            f"{folder} is a folder, and holds no spectra. Name a file, or a folder of spectra."
        )
    others = sorted({*visible} - {*files, *sheets})
    if others:
        names = listing(path.relative_to(folder) for path in others)
        warn(
            f"{folder} has {counted(len(others), 'file')} in no known format of spectra, left "
            f"out: {names}."
        )
    return files, next(iter(sheets), None)


def _spectra_table(
    path: Path, reading: Reading, axis: Array | None, labels_path: Path | None
) -> pd.DataFrame:
    """Return a row for each spectrum in a file or folder: its metadata, and then its channels."""
    files, folder_labels = _files_in(path) if path.is_dir() else ([path], None)
    spectra = []
    records = []
    for file in files:
        relative = file.relative_to(path if path.is_dir() else path.parent)
        in_file = _read_file(file, reading)
        for number, spectrum in enumerate(in_file, start=1):
            spectra.append((file, spectrum))
            records.append(
                {
                    "file": relative.as_posix(),
                    "spectrum": spectrum.name or (str(number) if len(in_file) > 1 else None),
                    "detector": spectrum.detector,
                    "time": spectrum.time,
                    "live_time": spectrum.live_time,
                    LABEL: relative.parts[0] if len(relative.parts) > 1 else None,
                }
            )
        n_channels = len(in_file[0].axis)
        refuse_size(path, columns=n_channels, size=8 * len(spectra) * n_channels)
    metadata = pd.DataFrame(records).dropna(axis=1, how="all")
    labels_path = labels_path or folder_labels
    if labels_path:
        metadata = _join_labels(metadata, labels_path, reading)
    return pd.concat([metadata, _on_one_axis(spectra, axis)], axis=1)


def _on_one_axis(spectra: list[tuple[Path, Spectrum]], axis: Array | None) -> pd.DataFrame:
    """Resample the spectra onto `axis`, or onto the axis that most of them have."""
    if axis is None:
        axes = Counter(spectrum.axis.tobytes() for _, spectrum in spectra)
        axis = np.frombuffer(axes.most_common(1)[0][0])
    rows = []
    for file, spectrum in spectra:
        steps = np.diff(spectrum.axis)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise RarefoldError(
                f"The axis of {file} turns back or repeats a value. Check the file."
            )
        values = spectrum.values
        is_counts = spectrum.is_counts or _look_like_counts(values)
        rows.append(channels.regridded(values[None], spectrum.axis, axis, is_counts, file)[0])
    return pd.DataFrame(np.array(rows), columns=_channel_names(axis))


def _look_like_counts(values: Array) -> bool:
    """Return whether the values are whole numbers, none negative and some near zero."""
    present = values[~np.isnan(values)]
    return bool(len(present) and not (present % 1).any() and 0 <= present.min() < LOW_COUNT)


def _channel_names(axis: Array) -> list[str]:
    # Adding 0.0 turns -0.0 into 0.0.
    return [f"{value + 0.0:.10g}" for value in axis]


def _join_labels(metadata: pd.DataFrame, labels_path: Path, reading: Reading) -> pd.DataFrame:
    """Add the columns of a table of labels to the spectra's metadata, replacing any namesakes.

    The table's first column gives each spectrum's path, file name, file stem or own name.
    """
    reading = replace(reading, categorical=[], sentinels={}, header=None, skip=[], expected=[])
    fold = reading.fold
    cells = Cells.join(list(read_table_pieces(labels_path, reading)))
    key_column = cells.names[0]
    table = Parser(reading).parse(cells, dict.fromkeys(cells.names) | {key_column: TEXT})
    keys = pd.Index([fold(str(name).replace("\\", "/")) for name in table.pop(key_column)])
    if keys.has_duplicates:
        raise RarefoldError(
            f"{labels_path} names {listing(keys[keys.duplicated()])} twice. Keep one row."
        )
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
        warn(
            f"{labels_path} names {counted(len(unused), 'spectrum', 'spectra')} that could not be "
            f"found: {listing(unused)}."
        )
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    added = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
    # The subfolders' names are not the labels here, and as a column they could leak the labels.
    replaced = {*map(fold, added), LABEL}
    kept = [name for name in metadata if fold(name) not in replaced]
    return pd.concat([metadata[kept], added], axis=1)
