"""Putting spectra on one axis, as the columns of a table."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.reading.traces import Spectrum
from rarefold.schema import channels
from rarefold.schema.parsing.options import refuse_size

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
