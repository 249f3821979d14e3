"""Novelty detection on spectra, beside a classifier or in place of one for background alone."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from rarefold._core.errors import muted
from rarefold._core.numerics import Array, evenly
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows
from rarefold.spectra.detector import FEWEST_ROWS, FIT_ROWS, BackgroundDetector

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
