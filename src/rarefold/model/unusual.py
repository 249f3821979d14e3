"""Spectra that are like neither class, and the model of a project that has only background."""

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

# The share of usual rows, and of rare ones, that may be called unlike both classes.
USUAL_ROWS_FLAGGED, RARE_ROWS_FLAGGED = 0.002, 0.05


def detector_for(schema: Schema, rate: float, resolution: float | None) -> BackgroundDetector:
    assert schema.spectrum is not None
    return BackgroundDetector(rate, kind=schema.spectrum, resolution=resolution)


def spectra_of(rows: pd.DataFrame, channels: list[str], live_time: str | None) -> pd.DataFrame:
    """Under names that a detector cannot mistake, whatever the user's are."""
    names = [f"{slot}.5" for slot in range(len(channels))]
    spectra = rows[channels].set_axis(names, axis=1)
    return (
        pd.concat([spectra, rows[live_time].rename("live_time")], axis=1) if live_time else spectra
    )


@dataclass
class Unusual:
    """Two detectors: one of the usual class, and one of all the classes together."""

    channels: list[str]
    live_time: str | None
    of_usual: BackgroundDetector
    of_all: BackgroundDetector

    @classmethod
    def fit(cls, schema: Schema, rows: TrainingRows, resolution: float | None) -> Self | None:
        is_rare = np.isin(rows.codes, schema.rare)
        usual, rare = (np.flatnonzero(side) for side in (~is_rare, is_rare))
        usual, rare = usual[evenly(len(usual), FIT_ROWS)], rare[evenly(len(rare), FIT_ROWS // 5)]
        if len(usual) < FEWEST_ROWS:
            return None
        spectra = spectra_of(rows.X, schema.channels, schema.live_time)
        # Rare rows are spread among the others, so that every stretch is scored with some known.
        order = np.argsort(np.r_[np.linspace(0, 1, len(usual)), np.linspace(0, 1, len(rare))])
        mixed, detector = (
            np.r_[usual, rare][order],
            detector_for(schema, USUAL_ROWS_FLAGGED, resolution),
        )
        with muted():
            of_usual, of_all = (clone(detector).fit(spectra.iloc[at]) for at in (usual, mixed))
        known = np.quantile(of_all.held_out_scores_[is_rare[mixed]], RARE_ROWS_FLAGGED)
        of_all.offset_ = min(of_usual.offset_, float(known))
        return cls(schema.channels, schema.live_time, of_usual, of_all)

    def __call__(self, rows: pd.DataFrame, alarms: Array) -> Array:
        """A row with no alarm need only be unlike the usual class."""
        spectra, unusual = (
            spectra_of(rows, self.channels, self.live_time),
            np.zeros(len(rows), bool),
        )
        for detector, chosen in ((self.of_usual, ~alarms), (self.of_all, alarms)):
            if chosen.any():
                unusual[chosen] = detector.predict(spectra[chosen]) < 0
        return unusual


class SpectraOnly(BaseEstimator):
    """In the place of the features, where a detector takes the classifier's."""

    following_time_, given_scores_, spectrum_ = (), None, "held against the background"

    def __init__(self, channels: list[str], live_time: str | None) -> None:
        self.channels = channels
        self.live_time = live_time

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        return spectra_of(X, self.channels, self.live_time)

    def fit_rows(self, rows: TrainingRows) -> pd.DataFrame:
        return self.transform(rows.X.iloc[rows.time_order()])


class DetectorScorer(BaseEstimator):
    """A detector in the place of the classifier."""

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
