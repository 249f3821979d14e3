"""A file or a folder of spectra as one table."""

from collections import Counter
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, listing, warn
from rarefold._core.numerics import Array
from rarefold.reading.instruments import Spectrum, read_instrument, reader_for
from rarefold.reading.parquet import parts_in
from rarefold.reading.read import typed_table
from rarefold.reading.sources import PARQUET, WORKBOOKS, read_table_pieces
from rarefold.reading.spectra_text import from_columns, read_columns_of_text
from rarefold.schema import channels
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.options import Reading, refuse_size
from rarefold.schema.parsing.parse import TEXT, Parser

LABEL, SHEET_NAME = "class", "labels"
TWO_COLUMNS = {".dpt", ".xy", ".asc", ".prn"}
TABLES = {".csv", ".tsv", ".txt", ".dat", ".gz", *WORKBOOKS, *PARQUET}
_NOTES = ("readme", "license", "licence", "thumbs", "desktop")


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
    path, reading = Path(path), Reading(**settings)
    if not path.exists():
        raise RarefoldError(f"{path} does not exist. Name a file or a folder of spectra.")
    target = None if axis is None else np.asarray(axis, dtype=np.float64)
    if (
        not holds_spectra(path, reading)
        and (table := _with_spectra_in_rows(path, reading)) is not None
    ):
        if labels is not None:
            raise RarefoldError(
                f"{path} has a spectrum in each row, so add its labels as a column."
            )
        if target is None:
            return table
        is_counts = channels.are_counts(table[channels.bare_numbers(table)])
        return channels.on_axis_of(table, _names(target), is_counts, path)
    return _table(path, reading, target, None if labels is None else Path(labels))


def holds_spectra(path: Path, reading: Reading) -> bool:
    """Whether a path is read as spectra by every command. A table needs `spectra_in_columns`."""
    is_text = path.suffix.lower() in TWO_COLUMNS or reading.spectra_in_columns
    if path.is_dir():
        return reading.spectra_in_columns or not parts_in(path)
    return path.is_file() and (is_text or reader_for(path) is not None)


def spectra_as_cells(path: Path, reading: Reading, axis: Array | None) -> Cells:
    table = _table(path, reading, axis, None)
    columns = [pa.array(values) for _, values in table.items()]
    return Cells.build(path, list(table), columns, np.arange(len(table)) + 1, keep_empty=True)


def _with_spectra_in_rows(path: Path, reading: Reading) -> pd.DataFrame | None:
    try:
        table = typed_table(Cells.join(list(read_table_pieces(path, reading))), reading)
    except RarefoldError:
        return None  # text with no header is no table, and may still be a spectrum
    names = channels.named_alike(table.select_dtypes("number"))
    first = table.iloc[:, 0]
    is_axis = first.name not in names and first.dtype.kind in "fi" and first.is_unique
    is_axis = is_axis and (first.is_monotonic_increasing or first.is_monotonic_decreasing)
    # Beside a column that could be an axis, only axis values as names make rows of the spectra.
    is_in_rows = (
        not is_axis or table.shape[1] > len(names) + 1 or len(table) < channels.MIN_CHANNELS
    )
    return table if len(names) >= channels.MIN_CHANNELS and is_in_rows else None


def _read_file(path: Path, reading: Reading) -> list[Spectrum]:
    if reader_for(path):
        return read_instrument(path)
    if path.suffix.lower() in {*WORKBOOKS, *PARQUET}:
        cells = Cells.join(list(read_table_pieces(path, replace(reading, expected=[]))))
        return from_columns(typed_table(cells, reading), path)
    return read_columns_of_text(path, reading)


def _files_in(folder: Path) -> tuple[list[Path], Path | None]:
    """The files of spectra, and the sheet of labels if there is one."""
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
    known = TABLES | TWO_COLUMNS
    files = [p for p in visible if p not in sheets and (p.suffix.lower() in known or reader_for(p))]
    if not files:
        raise RarefoldError(f"{folder} is a folder, and holds no spectra. Name a file, or theirs.")
    if others := sorted({*visible} - {*files, *sheets}):
        names = listing(path.relative_to(folder) for path in others)
        warn(
            f"{len(others):,} file(s) in {folder} are of no format of spectra, and are left "
            f"out: {names}."
        )
    return files, next(iter(sheets), None)


def _table(path: Path, reading: Reading, axis: Array | None, sheet: Path | None) -> pd.DataFrame:
    files, own_sheet = _files_in(path) if path.is_dir() else ([path], None)
    spectra, about = [], []
    for file in files:
        place = file.relative_to(path if path.is_dir() else path.parent)
        for number, spectrum in enumerate(held := _read_file(file, reading), start=1):
            spectra.append((file, spectrum))
            about.append(
                {
                    "file": place.as_posix(),
                    "spectrum": spectrum.name or (str(number) if len(held) > 1 else None),
                    "detector": spectrum.detector,
                    "time": spectrum.time,
                    "live_time": spectrum.live_time,
                    LABEL: place.parts[0] if len(place.parts) > 1 else None,
                }
            )
        refuse_size(path, columns=len(held[0].axis), size=8 * len(spectra) * len(held[0].axis))
    described = pd.DataFrame(about).dropna(axis=1, how="all")
    if sheet := sheet or own_sheet:
        described = _labelled(described, sheet, reading)
    return pd.concat([described, _on_one_axis(spectra, axis)], axis=1)


def _on_one_axis(spectra: list[tuple[Path, Spectrum]], axis: Array | None) -> pd.DataFrame:
    if axis is None:
        axes = Counter(spectrum.axis.tobytes() for _, spectrum in spectra)
        axis = np.frombuffer(axes.most_common(1)[0][0])
    rows = []
    for file, spectrum in spectra:
        values, steps = spectrum.values, np.diff(spectrum.axis)
        if not ((steps > 0).all() or (steps < 0).all()):
            raise RarefoldError(
                f"The axis of {file} turns back or repeats a value. Check the file."
            )
        is_counts = spectrum.is_counts or _look_counted(values)
        rows.append(channels.regridded(values[None], spectrum.axis, axis, is_counts, file)[0])
    return pd.DataFrame(np.array(rows), columns=_names(axis))


def _look_counted(values: Array) -> bool:
    """Whole numbers that fall to a few counts somewhere. Intensities stay far above that."""
    present = values[~np.isnan(values)]
    return bool(len(present) and not (present % 1).any() and 0 <= present.min() < 10)


def _names(axis: Array) -> list[str]:
    return [f"{value + 0.0:.10g}" for value in axis]


def _labelled(described: pd.DataFrame, sheet: Path, reading: Reading) -> pd.DataFrame:
    """The sheet's columns beside each spectrum. They take the place of any with the same name."""
    reading = replace(reading, categorical=[], sentinels={}, header=None, skip=[], expected=[])
    cells = Cells.join(list(read_table_pieces(sheet, reading)))
    key, fold = cells.names[0], reading.fold
    table = Parser(reading).parse(cells, dict.fromkeys(cells.names) | {key: TEXT})
    keys = pd.Index([fold(str(name).replace("\\", "/")) for name in table.pop(key)])
    if keys.has_duplicates:
        raise RarefoldError(
            f"{sheet} names {listing(keys[keys.duplicated()])} twice. Keep one row."
        )
    files = [Path(name) for name in described["file"]]
    spellings = [[f.as_posix() for f in files], [f.name for f in files], [f.stem for f in files]]
    spellings += [described["spectrum"].tolist()] if "spectrum" in described else []
    matches = np.array([keys.get_indexer([fold(name) for name in names]) for names in spellings])
    rows = matches[(matches >= 0).argmax(axis=0), np.arange(len(files))]
    if unused := sorted(set(keys) - set(keys[rows[rows >= 0]])):
        if len(unused) == len(keys):
            raise RarefoldError(
                f"The first column of {sheet} names none of the spectra: it has "
                f"{listing(unused, 3)}, and the files are "
                f"{listing(dict.fromkeys(described['file']), 3)}."
            )
        warn(f"{sheet} names {len(unused):,} spectra that are not there: {listing(unused)}.")
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), "str"))
    added = table.reset_index(drop=True).reindex(rows).reset_index(drop=True)
    # With a sheet, the folders' names are no labels, and as a column they would give them away.
    replaced = {*map(fold, added), LABEL}
    return pd.concat([described[[n for n in described if fold(n) not in replaced]], added], axis=1)
