"""What a model of spectra checks beside its prediction: unknown contents, and the instrument."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats, evenly, generator, subsample_classes
from rarefold.schema.channels import COUNTS, binned, gaps_interpolated
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.spectra.instrument import InstrumentCheck
from rarefold.spectra.sources import MOST_CHANNELS
from rarefold.spectra.spikes import SpikeFilter
from rarefold.spectra.unknown import UnknownContinuous, UnknownCounts

# Fewer rows than this cannot show how far the known spectra scatter.
FEWEST_CHECKED_ROWS = 12
# The checks are fitted on a subsample, to bound their time.
CHECKS_FIT_ROWS = 3_000
FOLDS = 4
# A batch's instrument is judged from about this many of its rows.
BATCH_ROWS = 500


def with_chosen_kind(schema: Schema, encoder: Any) -> Schema:
    """Return the schema with the kind of spectrum that a fitted encoder took its channels for."""
    kind = getattr(getattr(encoder, "spectrum_", None), "kind", schema.spectrum)
    return schema if kind == schema.spectrum else replace(schema, spectrum=kind)


@dataclass
class SpectrumChecks:
    """The fitted checks of a model's spectra. `unknown` is None if training had a single class."""

    channels: list[str]
    live_time: str | None
    typical_time: float
    is_counts: bool
    spikes: SpikeFilter | None = None
    instrument: InstrumentCheck | None = None
    unknown: UnknownCounts | UnknownContinuous | None = None

    @classmethod
    def fit(cls, schema: Schema, rows: TrainingRows, resolution: float | None) -> Self | None:
        """Fit the checks on real rows, or return None if there are no spectra or too few."""
        if not schema.spectrum or len(rows) < FEWEST_CHECKED_ROWS:
            return None
        rows = rows.take(rows.time_order())
        rows = rows.take(subsample_classes(rows.codes, CHECKS_FIT_ROWS, generator(0)))
        typical_time = median_live_time(rows.X, schema.live_time)
        checks = cls(schema.channels, schema.live_time, typical_time, schema.spectrum == COUNTS)
        if not checks.is_counts:
            checks.spikes = SpikeFilter.fit(gaps_interpolated(as_floats(rows.X[schema.channels])))
        spectra = checks.comparable(rows.X)
        step = None
        if schema.axis is not None:
            step = float(np.ptp(schema.axis) / (spectra.shape[1] - 1))
        checks.instrument = InstrumentCheck(spectra, rows.codes, checks.is_counts, step)

        fold_of_row = replace(rows, times=None).splitter.fold_numbers(FOLDS, 0)
        folds = [
            (np.flatnonzero(fold_of_row != fold), np.flatnonzero(fold_of_row == fold))
            for fold in np.unique(fold_of_row)
        ]
        if len(folds) < 2 or not np.ptp(rows.codes):
            return checks
        if checks.is_counts:
            targets = rows.codes[:, None] == np.array(schema.rare)
            checks.unknown = UnknownCounts(*checks._counts(rows.X), targets, folds, resolution)
        else:
            checks.unknown = UnknownContinuous(spectra, rows.codes, folds)
        return checks

    def _counts(self, rows: pd.DataFrame) -> tuple[Array, Array]:
        """Return the rows' binned counts, with their gaps, and their exposures."""
        counts = binned(as_floats(rows[self.channels]), MOST_CHANNELS)
        return counts, exposures_of(rows, self.live_time, self.typical_time)

    def comparable(self, rows: pd.DataFrame) -> Array:
        """Return the rows' spectra without gaps or spikes, and counts at the typical live time."""
        spectra = gaps_interpolated(as_floats(rows[self.channels]))
        spectra = binned(self.spikes(spectra) if self.spikes else spectra, MOST_CHANNELS)
        return spectra / exposures_of(rows, self.live_time, self.typical_time)[:, None]

    def contents(self, rows: pd.DataFrame) -> tuple[Array, Array | None]:
        """Return each row's score, which is above 1 if it is unknown, and the classes in it.

        The second array is for counts alone, and has a boolean column for each rare class.
        """
        assert self.unknown is not None
        if isinstance(self.unknown, UnknownCounts):
            return self.unknown(*self._counts(rows))
        return (self.unknown(self.comparable(rows)) if len(rows) else np.zeros(0)), None


class InstrumentWatch:
    """Keeps an even subsample of a batch's spectra as its chunks pass, and then judges them."""

    def __init__(self, checks: SpectrumChecks) -> None:
        self.checks = checks
        self.chunks: list[Array] = []
        self.stride = 1

    def add(self, rows: pd.DataFrame) -> None:
        """Take in a chunk of conformed rows."""
        while sum(map(len, self.chunks)) + len(rows) // self.stride > 2 * BATCH_ROWS:
            self.chunks = [np.vstack(self.chunks)[::2]] if self.chunks else []
            self.stride *= 2
        rows = rows.iloc[:: self.stride]
        # A spectrum that is mostly missing has a finding of its own.
        rows = rows[np.isnan(as_floats(rows[self.checks.channels])).mean(axis=1) < 0.2]
        if len(rows):
            self.chunks.append(self.checks.comparable(rows))

    def findings(self) -> list[str]:
        """Return a message if the spectra so far seem to come from another instrument."""
        if not self.chunks or self.checks.instrument is None:
            return []
        spectra = np.vstack(self.chunks)
        finding = self.checks.instrument.finding(spectra[evenly(len(spectra), BATCH_ROWS)])
        return [finding] if finding else []
