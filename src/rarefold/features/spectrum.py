"""Features of spectra: preprocessed channels, and scores from models that are made for spectra.

A view is one way to preprocess a continuous spectrum, such as a baseline correction followed by a
derivative.
"""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.cross_fit import out_of_fold
from rarefold._core.numerics import Array, as_floats, spread
from rarefold.features.folds import CrossFit
from rarefold.schema.channels import binned
from rarefold.spectra import ridge
from rarefold.spectra.background import CountsBackground, stabilised
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.spectra.sources import MOST_CHANNELS, SourceFilter
from rarefold.spectra.views import candidate_views

# Each view and kernel costs an eigendecomposition, whose time is cubic in the number of rows.
RIDGE_ROWS = 600
# Rows are scored in chunks, which bounds the size of their kernel matrices.
CHUNK_ROWS = 2_000
# A standardised value is clipped here, so that its square cannot overflow in a kernel.
LARGEST_STANDARDISED = 1e6
# Counts reach the classifier smoothed, in at most this many bands.
BANDS = 128
# A band's Gaussian has this standard deviation, relative to the spacing of the bands, so that
# neighbouring bands overlap. The narrowest, in channels, keeps a band from being a bare channel.
BAND_WIDTH = 0.75
NARROWEST_BAND = 0.5
# Past a few standard deviations a source is certain, and its strength would dominate a
# calibration. So a matched filter's score grows only logarithmically beyond this.
CERTAIN_SIGNIFICANCE = 5
# Each scored class costs its own models. With more rare classes than this, they are scored as one.
MOST_SCORED_CLASSES = 8
# Each score's weight in the blend, for one standard deviation of it in the majority class.
RIDGE_WEIGHT = 0.4
FILTER_WEIGHT = 0.3


def _targets(cross_fit: CrossFit) -> Array:
    """Return a boolean column for each rare class, or one for all of them if there are many."""
    targets = cross_fit.targets > 0
    if targets.shape[1] <= MOST_SCORED_CLASSES:
        return targets
    return np.asarray(targets.any(axis=1, keepdims=True))


class RidgeScores:
    """For each rare class, a weighted sum of the best kernel ridge regressions on the views.

    Attributes
    ----------
    centres, units : list of ndarray
        The mean and standard deviation of each channel of each view.
    rows : list of ndarray
        The standardised training rows in each view. A view that no regression uses is empty.
    members : list of list
        For each rare class, the view, kernel, penalty and weight of each regression, best first.
    duals : list of ndarray
        For each rare class, a row of dual coefficients for each regression.
    """

    def fit_transform(self, views: list[Array], cross_fit: CrossFit, seed: int) -> Array:
        """Choose and fit the regressions on a subsample, and return the out-of-fold scores."""
        targets = _targets(cross_fit)
        subsample = cross_fit.thinned(targets, RIDGE_ROWS, seed)
        self.centres = [view[subsample].mean(axis=0) for view in views]
        self.units = [spread(view[subsample]) for view in views]
        self.rows = self._standardised([view[subsample] for view in views])
        self.members = [
            ridge.choose_members(self.rows, is_rare, cross_fit.units[subsample])
            for is_rare in targets[subsample].T
        ]
        used_views = {member.view for members in self.members for member in members}
        self.rows = [
            rows if view in used_views else rows[:0] for view, rows in enumerate(self.rows)
        ]
        kernels = self._kernels(self.rows)
        self.duals = self._duals(kernels, targets[subsample], np.ones(len(subsample), bool))
        return out_of_fold(
            lambda train: self._duals(kernels, targets[subsample], np.isin(subsample, train)),
            lambda duals, test: self._scores([view[test] for view in views], duals),
            cross_fit.folds,
        )

    def transform(self, views: list[Array]) -> Array:
        """Return the scores of new rows, given in every view, with a column for each rare class."""
        return self._scores(views, self.duals)

    def _standardised(self, views: list[Array]) -> list[Array]:
        return [
            np.clip((view - centre) / unit, -LARGEST_STANDARDISED, LARGEST_STANDARDISED)
            for view, centre, unit in zip(views, self.centres, self.units, strict=True)
        ]

    def _kernels(self, views: list[Array]) -> dict[tuple[int, str], Array]:
        """Return the kernel matrix with the training rows, for each view and kernel in use."""
        in_use = {(member.view, member.kernel) for members in self.members for member in members}
        return {
            (view, kernel): ridge.kernel_of(kernel, views[view], self.rows[view])
            for view, kernel in in_use
        }

    def _duals(self, kernels: dict[Any, Array], targets: Array, is_train: Array) -> list[Array]:
        """Fit the regressions on the rows where `is_train`, and return their dual coefficients.

        The result is shaped like `duals`, with 0 for every other row.
        """
        duals = [np.zeros((len(members), len(is_train))) for members in self.members]
        if not is_train.any():
            return duals
        for members, is_rare, class_duals in zip(self.members, targets.T, duals, strict=True):
            for member, dual in zip(members, class_duals, strict=True):
                kernel = kernels[member.view, member.kernel][np.ix_(is_train, is_train)]
                dual[is_train] = ridge.dual_coefficients(kernel, is_rare[is_train], member.penalty)
        return duals

    def _scores(self, views: list[Array], duals: list[Array]) -> Array:
        """Return each rare class's weighted sum of regressions, with these dual coefficients."""
        scores = np.zeros((len(views[0]), len(duals)))
        for start in range(0, len(scores), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            kernels = self._kernels(self._standardised([view[chunk] for view in views]))
            for column, members in enumerate(self.members):
                for member, dual in zip(members, duals[column], strict=True):
                    kernel = kernels[member.view, member.kernel]
                    scores[chunk, column] += member.weight * kernel @ dual
        return scores


class ContinuousFeatures:
    """Features of a continuous spectrum: the view that best separates the classes, and scores.

    The scores are those of `RidgeScores`, which uses all the good views. `channels` names the
    spectrum's columns, and `fixed` holds the preprocessing choices that the user has made.
    """

    def __init__(self, channels: list[Any], fixed: dict[str, Any], seed: int) -> None:
        self.channels = channels
        self.fixed = fixed
        self.seed = seed

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        """Choose the best view, and return it followed by the out-of-fold ridge scores."""
        self.reference = self._spectra(X.iloc[cross_fit.real]).mean(axis=0)
        views = self._views(X)
        self.ridge = RidgeScores()
        scores = self.ridge.fit_transform(views, cross_fit, self.seed)
        best_by_class = [members[0].view for members in self.ridge.members]
        self.best = max(best_by_class, key=best_by_class.count)
        self.score_shares = [RIDGE_WEIGHT]
        self.width = views[self.best].shape[1] + scores.shape[1]
        return np.hstack([views[self.best], scores])

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the best view of each spectrum, followed by its ridge scores."""
        views = self._views(X)
        return np.hstack([views[self.best], self.ridge.transform(views)])

    def owners(self) -> list[Any]:
        """Return the first channel's name once for each feature, to stand for the spectrum."""
        return self.channels[:1] * self.width

    def columns(self) -> list[Any]:
        """Return the names of the table's columns that these features replace."""
        return self.channels

    def __str__(self) -> str:
        return f"a continuous spectrum, with {candidate_views(self.fixed)[self.best]}"

    def _spectra(self, X: pd.DataFrame) -> Array:
        return binned(as_floats(X[self.channels]), MOST_CHANNELS)

    def _views(self, X: pd.DataFrame) -> list[Array]:
        """Return the spectra after each of the candidate ways to preprocess them."""
        spectra = self._spectra(X)
        return [view(spectra, self.reference) for view in candidate_views(self.fixed)]


class CountsFeatures:
    """Features of a spectrum of counts: smoothed count rates, and the scores of matched filters.

    Each rare class has a matched filter against a model of the background. `channels` names the
    spectrum's columns, and `live_time` the column of measuring times, if there is one.
    """

    def __init__(self, channels: list[Any], live_time: Any, resolution: Any, seed: int) -> None:
        self.channels = channels
        self.live_time = live_time
        self.resolution = resolution
        self.seed = seed

    def fit_transform(self, X: pd.DataFrame, cross_fit: CrossFit) -> Array:
        """Fit the filters, and return the smoothed bands followed by out-of-fold filter scores."""
        self.usual_time = median_live_time(X.iloc[cross_fit.real], self.live_time)
        counts, exposures = self._counts_and_exposures(X)
        targets = _targets(cross_fit)

        def fit_filters(rows: Array) -> list[SourceFilter]:
            majority = rows[~targets[rows].any(axis=1)]
            if not len(majority):
                majority = rows
            background = CountsBackground(counts[majority], exposures[majority], self.seed)
            rows_by_class = [rows[is_rare] for is_rare in targets[rows].T]
            return [
                SourceFilter(background, counts[rare], exposures[rare], self.resolution)
                for rare in rows_by_class
            ]

        scores = out_of_fold(
            fit_filters,
            lambda filters, test: _filter_scores(filters, counts[test], exposures[test]),
            [(train if len(train) else test, test) for train, test in cross_fit.folds],
        )
        self.filters = fit_filters(cross_fit.real)
        self.score_shares = [FILTER_WEIGHT]
        features = np.hstack([_bands(counts, exposures), scores])
        self.width = features.shape[1]
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the smoothed bands of each spectrum, followed by its filter scores."""
        counts, exposures = self._counts_and_exposures(X)
        scores = _filter_scores(self.filters, counts, exposures)
        return np.hstack([_bands(counts, exposures), scores])

    def owners(self) -> list[Any]:
        """Return the first channel's name once for each feature, to stand for the spectrum."""
        return self.channels[:1] * self.width

    def columns(self) -> list[Any]:
        """Return the names of the table's columns that these features replace."""
        return [*self.channels, self.live_time]

    def __str__(self) -> str:
        timed = " over their live time" if self.live_time else ""
        return f"a spectrum of counts{timed}, compared with a model of the background"

    def _counts_and_exposures(self, X: pd.DataFrame) -> tuple[Array, Array]:
        """Return the binned counts, and each row's live time relative to the typical one."""
        counts = binned(as_floats(X[self.channels]), MOST_CHANNELS)
        return counts, exposures_of(X, self.live_time, self.usual_time)


def _bands(counts: Array, exposures: Array) -> Array:
    """Return the variance-stabilised count rates, smoothed into Gaussian bands.

    The bands widen with the square root of the channel number, as a detector's peaks do.
    """
    n_channels = counts.shape[1]
    centres = np.unique(np.round((n_channels - 1) * np.linspace(0, 1, BANDS) ** 2))
    widths = np.maximum(BAND_WIDTH * np.gradient(centres), NARROWEST_BAND)
    weights = np.exp(-0.5 * ((np.arange(n_channels)[:, None] - centres) / widths) ** 2)
    # Smoothing comes before the square root, which would otherwise bias low counts downwards.
    return stabilised(counts @ (weights / weights.sum(axis=0)) / exposures[:, None])


def _filter_scores(filters: list[SourceFilter], counts: Array, exposures: Array) -> Array:
    """Return each filter's significance in standard deviations, with large ones compressed."""
    significances = np.column_stack([matched(counts, exposures) for matched in filters])
    return CERTAIN_SIGNIFICANCE * np.arcsinh(significances / CERTAIN_SIGNIFICANCE)
