"""What a model of spectra checks: novelty, unknown contents, and the instrument."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.stats import binom
from sklearn.base import BaseEstimator, clone

from rarefold._core.errors import counted, listing, muted, warn
from rarefold._core.numerics import Array, as_floats, evenly, generator, subsample_classes
from rarefold.schema.batch_check import OTHER_UNIT, Finding
from rarefold.schema.channels import COUNTS, binned, gaps_interpolated
from rarefold.schema.schema import Schema
from rarefold.schema.splits import TrainingRows
from rarefold.spectra.detector import FEWEST_ROWS, FIT_ROWS, BackgroundDetector
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.spectra.instrument import InstrumentCheck
from rarefold.spectra.sources import MOST_CHANNELS
from rarefold.spectra.spikes import SpikeFilter
from rarefold.spectra.units import swapped_units
from rarefold.spectra.unknown import KNOWN_RATE, UnknownContinuous, UnknownCounts

# The fractions of majority rows and of rare rows that may wrongly be flagged as unlike every class.
# Lower rates would miss more new kinds of spectrum. Few rare rows cannot support a low rate.
MAJORITY_FLAG_RATE = 0.002
RARE_FLAG_RATE = 0.05


def detector_for(schema: Schema, rate: float, resolution: float | None) -> BackgroundDetector:
    """Return an unfitted detector for the schema's kind of spectra, with this false-alarm rate."""
    assert schema.spectrum is not None
    return BackgroundDetector(rate, kind=schema.spectrum, resolution=resolution)


def spectra_of(rows: pd.DataFrame, channels: list[str], live_time: str | None) -> pd.DataFrame:
    """Return the channels and any live time, renamed so that a detector always recognises them."""
    names = [f"{position}.5" for position in range(len(channels))]
    spectra = rows[channels].set_axis(names, axis=1)
    if not live_time:
        return spectra
    return pd.concat([spectra, rows[live_time].rename("live_time")], axis=1)


@dataclass
class Unusual:
    """Flags spectra that are unlike every class of the training rows.

    `of_usual` is a detector fitted on the majority class, and `of_all` is one fitted on all the
    classes together.
    """

    channels: list[str]
    live_time: str | None
    of_usual: BackgroundDetector
    of_all: BackgroundDetector

    @classmethod
    def fit(cls, schema: Schema, rows: TrainingRows, resolution: float | None) -> Self | None:
        """Fit both detectors, or return None without spectra, rare rows or enough of the others."""
        is_rare = np.isin(rows.codes, schema.rare)
        if not (schema.spectrum and is_rare.any()):
            return None
        majority = np.flatnonzero(~is_rare)
        majority = majority[evenly(len(majority), FIT_ROWS)]
        rare = np.flatnonzero(is_rare)
        rare = rare[evenly(len(rare), FIT_ROWS // 5)]
        if len(majority) < FEWEST_ROWS:
            return None
        spectra = spectra_of(rows.X, schema.channels, schema.live_time)
        # The detector holds out consecutive rows. Interleaving puts rare rows in every fit.
        order = np.argsort(np.r_[np.linspace(0, 1, len(majority)), np.linspace(0, 1, len(rare))])
        interleaved = np.r_[majority, rare][order]
        detector = detector_for(schema, MAJORITY_FLAG_RATE, resolution)
        with muted():
            of_majority = clone(detector).fit(spectra.iloc[majority])
            of_all = clone(detector).fit(spectra.iloc[interleaved])
        rare_offset = np.quantile(of_all.held_out_scores_[is_rare[interleaved]], RARE_FLAG_RATE)
        of_all.offset_ = min(of_majority.offset_, float(rare_offset))
        return cls(schema.channels, schema.live_time, of_majority, of_all)

    def __call__(self, rows: pd.DataFrame, alarms: Array) -> Array:
        """Return whether each spectrum is unusual. `alarms` marks those predicted to be rare.

        A row with an alarm is compared with all the classes, and any other row with the majority.
        """
        spectra = spectra_of(rows, self.channels, self.live_time)
        is_unusual = np.zeros(len(rows), bool)
        for detector, mask in ((self.of_usual, ~alarms), (self.of_all, alarms)):
            if mask.any():
                is_unusual[mask] = detector.predict(spectra[mask]) < 0
        return is_unusual


class SpectraOnly(BaseEstimator):
    """The encoder step of a background-only model, which passes on just the spectra."""

    # The attributes that the model reads from any encoder.
    following_time_ = ()
    given_scores_ = None
    spectrum_ = "compared with the background"

    def __init__(self, channels: list[str], live_time: str | None) -> None:
        self.channels = channels
        self.live_time = live_time

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return spectra_of(X, self.channels, self.live_time)

    def fit_rows(self, rows: TrainingRows) -> pd.DataFrame:
        """Return the training spectra in time order, which the detector's folds rely on."""
        return self.transform(rows.X.iloc[rows.time_order()])


class DetectorScorer(BaseEstimator):
    """The classifier step of a background-only model: a detector whose score rises with novelty."""

    has_members = False

    def __init__(self, detector: BackgroundDetector) -> None:
        self.detector = detector

    def fit(self, X: pd.DataFrame, *labels_and_weights: Any) -> Self:
        self.detector_ = clone(self.detector).fit(X)
        return self

    def decision_function(self, X: pd.DataFrame) -> Array:
        return -self.detector_.score_samples(X)

    @property
    def held_out_scores(self) -> Array:
        """The training rows' scores, from the detector's own folds, in the order of `fit`."""
        return -self.detector_.held_out_scores_


# Unknown contents, units and the instrument.

# Fewer rows than this cannot show how far the known spectra scatter.
FEWEST_CHECKED_ROWS = 12
# The checks are fitted on a subsample, to bound their time.
CHECKS_FIT_ROWS = 3_000
# Distances shrink as groups are added, so a fold's model must have nearly all of them. The limits
# for counts depend on that far less, and their fits are slower.
CONTINUOUS_FOLDS = 10
COUNTS_FOLDS = 4
# Python's `predict` warns of a score this high, or of more unknown spectra than chance would give.
CLEAR_SCORE = 3.0
# A batch's instrument is judged from about this many of its rows.
BATCH_ROWS = 500
# A spectrum's unit is judged from this many of its channels.
UNIT_CHANNELS = 128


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

        n_folds = COUNTS_FOLDS if checks.is_counts else CONTINUOUS_FOLDS
        fold_of_row = replace(rows, times=None).splitter.fold_numbers(n_folds, 0)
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

    def units(self, rows: pd.DataFrame) -> Array:
        """Return `swapped_units` for conformed rows."""
        if self.is_counts or self.instrument is None:
            return np.full(len(rows), "", object)
        # The instrument's mean spectrum has the sums of this many neighbouring channels.
        step = -(-len(self.channels) // MOST_CHANNELS)
        typical = self.instrument.model.mean / step
        chosen = evenly(len(typical), UNIT_CHANNELS)
        spectra = gaps_interpolated(as_floats(rows[[self.channels[at] for at in step * chosen]]))
        return swapped_units(spectra, typical[chosen])

    def contents(self, rows: pd.DataFrame) -> tuple[Array, Array | None]:
        """Return each row's score, which is above 1 if it is unknown, and the classes in it.

        The second array is for counts alone, and has a boolean column for each rare class.
        """
        assert self.unknown is not None
        if isinstance(self.unknown, UnknownCounts):
            return self.unknown(*self._counts(rows))
        return (self.unknown(self.comparable(rows)) if len(rows) else np.zeros(0)), None

    def warn_of_unknown(self, rows: pd.DataFrame, doubtful: Array) -> None:
        """Name the unknown spectra to a caller that gets only classes, if they exceed chance."""
        if self.unknown is None:
            return
        # A doubtful row has had its warning.
        scores = np.where(doubtful == "", self.contents(rows)[0], 0)
        positions = np.flatnonzero(scores > 1).tolist()
        n_by_chance = max(
            binom.isf(2 * KNOWN_RATE, len(rows), KNOWN_RATE), 2 * KNOWN_RATE * len(rows)
        )
        if len(positions) > n_by_chance or (scores > CLEAR_SCORE).any():
            warn(
                f"Unknown spectra get only the nearest class: {len(positions):,} of {len(rows):,}, "
                f"at positions {listing(positions)}. Read is_unknown beside predict."
            )


class InstrumentWatch:
    """Keeps an even subsample of a batch's spectra as its chunks pass, and then judges them."""

    def __init__(self, checks: SpectrumChecks) -> None:
        self.checks = checks
        self.chunks: list[Array] = []
        self.stride = 1
        self.swapped: Counter[str] = Counter()
        self.lacked = np.ones(len(checks.channels), bool)  # by every spectrum so far

    def add(self, rows: pd.DataFrame) -> None:
        """Take in a chunk of conformed rows."""
        units = self.checks.units(rows)
        self.swapped.update(units[units != ""])
        rows = rows[units == ""]
        while sum(map(len, self.chunks)) + len(rows) // self.stride > 2 * BATCH_ROWS:
            self.chunks = [np.vstack(self.chunks)[::2]] if self.chunks else []
            self.stride *= 2
        rows = rows.iloc[:: self.stride]
        # A spectrum that is mostly missing has a finding of its own.
        gaps = np.isnan(as_floats(rows[self.checks.channels]))
        self.lacked &= gaps.all(axis=0)
        rows = rows[gaps.mean(axis=1) < 0.2]
        if len(rows):
            self.chunks.append(self.checks.comparable(rows))

    def unit_findings(self) -> list[Finding]:
        """Return a finding if some of the spectra so far are in the other unit."""
        return [
            Finding(
                "spectrum",
                f"{counted(self.swapped.total(), 'row looks', 'rows look')} like {phrase}. Export "
                "the spectra in the model's unit: absorbance is -log10 of the fraction of light "
                "that is transmitted or reflected.",
                OTHER_UNIT,
            )
            for phrase, _ in self.swapped.most_common(1)
        ]

    def unit_marks(self, rows: pd.DataFrame) -> Array:
        """Return the cause for each of some rows of the batch that is in the other unit, or ""."""
        if not self.swapped:
            return np.full(len(rows), "", object)
        phrase = self.swapped.most_common(1)[0][0]
        return np.where(self.checks.units(rows) == "", "", f"{phrase}: {OTHER_UNIT}").astype(object)

    def findings(self) -> list[str]:
        """Return a message if the spectra so far seem to come from another instrument."""
        if not self.chunks or self.checks.instrument is None:
            return []
        spectra = np.vstack(self.chunks)
        finding = self.checks.instrument.finding(spectra[evenly(len(spectra), BATCH_ROWS)])
        if finding and self.lacked[[0, -1]].any():
            finding = (
                f"The spectra's axis lacks {counted(int(self.lacked.sum()), 'channel')} of the "
                "model's. Export their whole range, or train on the range that they have."
            )
        return [finding] if finding else []
