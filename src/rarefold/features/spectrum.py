"""Features of a spectrum: its corrected channels, and scores from models made for spectra."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array, as_floats, spread
from rarefold.features.folds import CrossFit
from rarefold.schema.channels import binned
from rarefold.spectra import ridge
from rarefold.spectra.background import CountsBackground, stabilised
from rarefold.spectra.exposure import exposures_of, usual_live_time
from rarefold.spectra.sources import MOST_CHANNELS, SourceFilter
from rarefold.spectra.views import candidate_views

RIDGE_ROWS = 600
# Counts reach the classifier smoothed, in at most this many bands.
BANDS = 128
# With more rare classes than this, the scores are of any rare class against the usual one.
MOST_SCORED_CLASSES = 8
# Each score's share in the blend, for one standard deviation of it among the usual rows.
RIDGE_SHARE, FILTER_SHARE = 0.4, 0.3


def _targets(cross_fit: CrossFit) -> Array:
    targets = cross_fit.targets > 0
    if targets.shape[1] <= MOST_SCORED_CLASSES:
        return targets
    return np.asarray(targets.any(axis=1, keepdims=True))


class RidgeScores:
    """For each rare class, the weighted score of the ridge regressions that did best."""

    def fit_transform(self, views: list[Array], cross_fit: CrossFit, seed: int) -> Array:
        targets = _targets(cross_fit)
        used = cross_fit.thinned(targets, RIDGE_ROWS, seed)
        self.centres = [view[used].mean(axis=0) for view in views]
        self.units = [spread(view[used]) for view in views]
        self.rows = self._standardised([view[used] for view in views])
        self.members = [
            ridge.choose_members(self.rows, is_rare, cross_fit.units[used])
            for is_rare in targets[used].T
        ]
        kept = {member.view for members in self.members for member in members}
        self.rows = [rows if view in kept else rows[:0] for view, rows in enumerate(self.rows)]
        kernels = self._kernels(self.rows)
        self.duals = self._duals(kernels, targets[used], np.ones(len(used), bool))
        return out_of_fold(
            lambda train: self._duals(kernels, targets[used], np.isin(used, train)),
            lambda duals, test: self._scores([view[test] for view in views], duals),
            cross_fit.folds,
        )

    def transform(self, views: list[Array]) -> Array:
        return self._scores(views, self.duals)

    def _standardised(self, views: list[Array]) -> list[Array]:
        scales = zip(views, self.centres, self.units, strict=True)
        return [np.clip((view - centre) / unit, -1e6, 1e6) for view, centre, unit in scales]

    def _kernels(self, views: list[Array]) -> dict[tuple[int, str], Array]:
        wanted = {(member.view, member.kernel) for members in self.members for member in members}
        return {(v, name): ridge.kernel_of(name, views[v], self.rows[v]) for v, name in wanted}

    def _duals(self, kernels: dict[Any, Array], targets: Array, fitted: Array) -> list[Array]:
        """For each class, a row of coefficients for each member, with 0 for the rows left out."""
        duals = [np.zeros((len(members), len(fitted))) for members in self.members]
        for members, is_rare, rows in zip(self.members, targets.T, duals, strict=True):
            for member, dual in zip(members, rows, strict=True) if fitted.any() else ():
                kernel = kernels[member.view, member.kernel][np.ix_(fitted, fitted)]
                dual[fitted] = ridge.dual_coefficients(kernel, is_rare[fitted], member.penalty)
        return duals

    def _scores(self, views: list[Array], duals: list[Array]) -> Array:
        scores = np.zeros((len(views[0]), len(duals)))
        for start in range(0, len(scores), 2_000):
            piece = slice(start, start + 2_000)
            kernels = self._kernels(self._standardised([view[piece] for view in views]))
            for slot, members in enumerate(self.members):
                for member, dual in zip(members, duals[slot], strict=True):
                    scores[piece, slot] += (
                        member.weight * kernels[member.view, member.kernel] @ dual
                    )
        return scores


class ContinuousFeatures:
    """The view in which the classes part best, and a score from all the good views."""

    def __init__(self, channels: list[Any], fixed: dict[str, Any], seed: int) -> None:
        self.channels, self.fixed, self.seed = channels, fixed, seed

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        self.reference = self._spectra(X.iloc[cross_fit.real]).mean(axis=0)
        views, self.ridge = self._views(X), RidgeScores()
        scores = self.ridge.fit_transform(views, cross_fit, self.seed)
        best = [members[0].view for members in self.ridge.members]
        self.best, self.score_shares = max(best, key=best.count), [RIDGE_SHARE]
        self.width = views[self.best].shape[1] + scores.shape[1]
        return np.hstack([views[self.best], scores])

    def transform(self, X: pd.DataFrame) -> Array:
        views = self._views(X)
        return np.hstack([views[self.best], self.ridge.transform(views)])

    def owners(self) -> list[Any]:
        return self.channels[:1] * self.width

    def columns(self) -> list[Any]:
        return self.channels

    def __str__(self) -> str:
        return f"a continuous spectrum, with {candidate_views(self.fixed)[self.best]}"

    def _spectra(self, X: pd.DataFrame) -> Array:
        return binned(as_floats(X[self.channels]), MOST_CHANNELS)

    def _views(self, X: pd.DataFrame) -> list[Array]:
        spectra = self._spectra(X)
        return [view(spectra, self.reference) for view in candidate_views(self.fixed)]


class CountsFeatures:
    """Smoothed roots of the count rates, and matched filters' scores."""

    def __init__(self, channels: list[Any], live_time: Any, resolution: Any, seed: int) -> None:
        self.channels, self.live_time = channels, live_time
        self.resolution, self.seed = resolution, seed

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        self.usual_time = usual_live_time(X.iloc[cross_fit.real], self.live_time)
        (counts, exposures), targets = self._counts(X), _targets(cross_fit)

        def filters_from(rows: Array) -> list[SourceFilter]:
            usual = rows[~targets[rows].any(axis=1)]
            usual = usual if len(usual) else rows
            background = CountsBackground(counts[usual], exposures[usual], self.seed)
            rare = [rows[is_rare] for is_rare in targets[rows].T]
            return [
                SourceFilter(background, counts[r], exposures[r], self.resolution) for r in rare
            ]

        filtered = out_of_fold(
            filters_from,
            lambda filters, test: _filtered(filters, counts[test], exposures[test]),
            [(train if len(train) else test, test) for train, test in cross_fit.folds],
        )
        self.filters, self.score_shares = filters_from(cross_fit.real), [FILTER_SHARE]
        features = np.hstack([_bands(counts, exposures), filtered])
        self.width = features.shape[1]
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        counts, exposures = self._counts(X)
        return np.hstack([_bands(counts, exposures), _filtered(self.filters, counts, exposures)])

    def owners(self) -> list[Any]:
        return self.channels[:1] * self.width

    def columns(self) -> list[Any]:
        return [*self.channels, self.live_time]

    def __str__(self) -> str:
        timed = " over their live time" if self.live_time else ""
        return f"a spectrum of counts{timed}, held against a model of the background"

    def _counts(self, X: pd.DataFrame) -> tuple[Array, Array]:
        counts = binned(as_floats(X[self.channels]), MOST_CHANNELS)
        return counts, exposures_of(X, self.live_time, self.usual_time)


def _bands(counts: Array, exposures: Array) -> Array:
    """They widen as the root of the channel, as a detector's peaks do."""
    size = counts.shape[1]
    centres = np.unique(np.round((size - 1) * np.linspace(0, 1, BANDS) ** 2))
    widths = np.maximum(0.75 * np.gradient(centres), 0.5)
    weights = np.exp(-0.5 * ((np.arange(size)[:, None] - centres) / widths) ** 2)
    # Smoothed before the root, which would otherwise read few counts as a lower rate.
    return stabilised(counts @ (weights / weights.sum(axis=0)) / exposures[:, None])


def _filtered(filters: list[SourceFilter], counts: Array, exposures: Array) -> Array:
    significances = np.column_stack([matched(counts, exposures) for matched in filters])
    # Past a few standard deviations a source is certain, and its strength would rule a calibration.
    return 5 * np.arcsinh(significances / 5)
