"""Features of spectra: preprocessed channels, and scores from models that are made for spectra.

A view is one way to preprocess a continuous spectrum, such as a baseline correction followed by a
derivative.
"""

from collections.abc import Iterable
from copy import copy
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.disclosure import Pools
from rarefold._core.numerics import Array, as_floats, evenly, out_of_fold, spread
from rarefold.features.levels import FeatureFolds
from rarefold.schema.channels import CONTINUOUS, COUNTS, binned
from rarefold.spectra import ridge
from rarefold.spectra.background import CountsBackground, stabilised
from rarefold.spectra.exposure import exposures_of, median_live_time
from rarefold.spectra.library import SourceLibrary
from rarefold.spectra.ridge import candidate_views
from rarefold.spectra.sources import MOST_CHANNELS, SourceFilter
from rarefold.spectra.spikes import SpikeFilter

# Each view and kernel costs an eigendecomposition, whose time is cubic in the number of rows.
RIDGE_ROWS = 600
# Up to this many rows of short spectra, each centre gets several random points. Chosen on the UCI
# sets sonar and satlog, whose classes a kernel on few landmarks cannot follow.
MOST_ROWS_FOR_LANDMARKS = 300
NEAR_LANDMARKS = 4
# Rows are scored in chunks, which bounds the size of their kernel matrices.
CHUNK_ROWS = 2_000
# A standardised value is clipped here, so that its square cannot overflow in a kernel.
LARGEST_STANDARDISED = 1e6
# A continuous spectrum reaches the classifier in at most this many channels, which bounds its time.
SHOWN_CHANNELS = 256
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
# The ridge gets more where the table has nothing else, since only the other members see the rest.
RIDGE_WEIGHT = 0.4
SOLE_RIDGE_WEIGHT = 1.0
FILTER_WEIGHT = 0.3
# A spectrum is fitted with the known sources only above this significance. Below it there is too
# little to name, and most rows are background.
NAMED_FROM = 3.0
# A class whose presence has this z-score gets a source's whole significance, and so does the
# leading class. The others' shares fall with this power of their z-scores.
CLEAR_PRESENCE = 5.0
SHARE_POWER = 4
# The bands show a source at no more than this multiple of its training strength, since the
# classifier has seen nothing stronger.
STRONGEST_SHOWN = 1.25

Coefficients = list[list[Array]]


def _targets(folds: FeatureFolds) -> Array:
    """Return a boolean column for each rare class, or one for all of them if there are many."""
    targets = folds.targets > 0
    if targets.shape[1] <= MOST_SCORED_CLASSES:
        return targets
    return np.asarray(targets.any(axis=1, keepdims=True))


def _with_majority_score(scores: Array, evidence: Array, majority: int | None) -> Array:
    """Return the rare classes' scores, with minus `evidence` inserted as the majority class's."""
    return scores if majority is None else np.insert(scores, majority, -evidence, axis=1)


class RidgeScores:
    """For each rare class, a weighted sum of the best kernel ridge regressions on the views.

    Attributes
    ----------
    centres, units : list of ndarray
        The mean and standard deviation of each channel of each view.
    rows : list of ndarray
        The `Pools.landmarks` of the standardised training rows, in each view that a kernel reads.
        Before format 5 they were the rows themselves.
    members : list of list
        For each rare class, the view, kernel, penalty and weight of each regression, best first.
    coefficients : list of list
        For each rare class, each regression's coefficients of its `ridge.basis_of`.
    """

    def fit_transform(
        self, views: list[Array], folds: FeatureFolds, seed: int, most_rows: int = RIDGE_ROWS
    ) -> Array:
        """Choose and fit the regressions on a subsample, and return the out-of-fold scores."""
        targets = _targets(folds)
        subsample = folds.thinned(targets, most_rows, seed)
        self.centres = [view[subsample].mean(axis=0) for view in views]
        self.units = [spread(view[subsample]) for view in views]
        training = self._standardised([view[subsample] for view in views])
        # The views share their groups, since the centres of several groupings could be solved.
        pools = Pools(training[0], targets[subsample] @ np.arange(1, targets.shape[1] + 1))
        # Where rows outnumber the channels, more landmarks tell nothing about the rows' span.
        is_short = training[0].shape[1] < len(subsample) <= MOST_ROWS_FOR_LANDMARKS
        self.rows = [pools.landmarks(rows, NEAR_LANDMARKS if is_short else 1) for rows in training]
        bases = self._bases(training, product(range(len(views)), ridge.PENALTIES))
        lifts = {key: ridge.lift_of(key[1], bases[key], self.rows[key[0]]) for key in bases}
        kernels = {key: bases[key] @ lifts[key] for key in bases}
        self.members = [
            ridge.choose_members(kernels, is_rare, folds.units[subsample])
            for is_rare in targets[subsample].T
        ]
        read = {view for view, kernel in self._in_use if kernel != "linear"}
        self.rows = [rows if view in read else rows[:0] for view, rows in enumerate(self.rows)]

        def fit(train: Array) -> Coefficients:
            is_train = np.isin(subsample, train)

            def solved(member: ridge.RidgeModel, is_rare: Array) -> Array:
                key = member.view, member.kernel
                if not is_train.any():
                    return np.zeros(len(lifts[key]))
                kernel = kernels[key][np.ix_(is_train, is_train)]
                dual = ridge.dual_coefficients(kernel, is_rare[is_train], member.penalty)
                return lifts[key] @ np.bincount(np.flatnonzero(is_train), dual, len(is_train))

            by_class = zip(self.members, targets[subsample].T, strict=True)
            return [[solved(each, is_rare) for each in members] for members, is_rare in by_class]

        def score(coefficients: Coefficients, test: Array) -> Array:
            if np.array_equal(subsample, np.arange(len(targets))):
                return self._sums({key: bases[key][test] for key in self._in_use}, coefficients)
            return self._scores([view[test] for view in views], coefficients)

        self.coefficients = fit(subsample)
        return out_of_fold(fit, score, folds.splits)

    def transform(self, views: list[Array]) -> Array:
        """Return the scores of new rows, given in every view, with a column for each rare class."""
        return self._scores(views, self.coefficients)

    @property
    def _in_use(self) -> set[tuple[int, str]]:
        """The view and the kernel of each regression."""
        return {(member.view, member.kernel) for members in self.members for member in members}

    def _standardised(self, views: list[Array]) -> list[Array]:
        return [
            np.clip((view - centre) / unit, -LARGEST_STANDARDISED, LARGEST_STANDARDISED)
            for view, centre, unit in zip(views, self.centres, self.units, strict=True)
        ]

    def _bases(self, views: list[Array], keys: Iterable[tuple[int, str]]) -> dict[Any, Array]:
        """Return the standardised rows' basis, for each of these views and kernels."""
        return {
            (view, kernel): ridge.basis_of(kernel, views[view], self.rows[view])
            for view, kernel in keys
        }

    def _scores(self, views: list[Array], coefficients: Coefficients) -> Array:
        """Return each rare class's weighted sum of regressions, with these coefficients."""
        scores = np.zeros((len(views[0]), len(coefficients)))
        for start in range(0, len(scores), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            bases = self._bases(self._standardised([view[chunk] for view in views]), self._in_use)
            scores[chunk] = self._sums(bases, coefficients)
        return scores

    def _sums(self, bases: dict[Any, Array], coefficients: Coefficients) -> Array:
        """Return the same as `_scores`, from the rows' bases."""
        return np.column_stack(
            [
                sum(
                    member.weight * (bases[member.view, member.kernel] @ own)
                    for member, own in zip(members, of_class, strict=True)
                )
                for members, of_class in zip(self.members, coefficients, strict=True)
            ]
        )


class ContinuousFeatures:
    """Features of a continuous spectrum: the view that best separates the classes, and scores.

    The scores are those of `RidgeScores`, which uses all the good views. `channels` names the
    spectrum's columns, and `fixed` holds the preprocessing choices that the user has made.
    """

    kind = CONTINUOUS
    spikes: SpikeFilter | None = None
    shown_channels = MOST_CHANNELS
    # The position of the majority class's score, if each of several classes has one.
    majority: int | None = None

    def __init__(self, channels: list[Any], fixed: dict[str, Any], seed: int) -> None:
        self.channels = channels
        self.fixed = fixed
        self.seed = seed

    def fit_transform(
        self, X: pd.DataFrame, folds: FeatureFolds, most_rows: int = RIDGE_ROWS
    ) -> Array:
        """Choose the best view, and return it followed by the out-of-fold ridge scores."""
        spectra = as_floats(X[self.channels])
        self.spikes = SpikeFilter.fit(spectra[folds.real])
        self.reference = self._cleaned(spectra[folds.real]).mean(axis=0)
        views = self._views(spectra)
        self.ridge = RidgeScores()
        scores = self.ridge.fit_transform(views, folds, self.seed, most_rows)
        self.majority = folds.majority if scores.shape[1] > 1 else None
        best_by_class = [members[0].view for members in self.ridge.members]
        self.best = max(best_by_class, key=best_by_class.count)
        self.shown_channels = SHOWN_CHANNELS
        features = self._features(views, scores)
        sources = {str(name).removesuffix("_was_missing") for name in X.columns}
        is_alone = len(sources) == len(self.channels)
        self.score_shares = [SOLE_RIDGE_WEIGHT if is_alone else RIDGE_WEIGHT]
        self.width = features.shape[1]
        self.n_scores = scores.shape[1] + (self.majority is not None)
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the best view of each spectrum, followed by its ridge scores."""
        views = self._views(as_floats(X[self.channels]))
        return self._features(views, self.ridge.transform(views))

    def _features(self, views: list[Array], scores: Array) -> Array:
        scores = _with_majority_score(scores, scores.max(axis=1), self.majority)
        return np.hstack([binned(views[self.best], self.shown_channels), scores])

    def owners(self) -> list[Any]:
        """Return the first channel's name once for each feature, to stand for the spectrum."""
        return self.channels[:1] * self.width

    def columns(self) -> list[Any]:
        """Return the names of the table's columns that these features replace."""
        return self.channels

    def __str__(self) -> str:
        spikes = "spikes removed and " if self.spikes else ""
        return f"a continuous spectrum, with {spikes}{candidate_views(self.fixed)[self.best]}"

    def _cleaned(self, spectra: Array) -> Array:
        return binned(self.spikes(spectra) if self.spikes else spectra, MOST_CHANNELS)

    def _views(self, spectra: Array) -> list[Array]:
        """Return the spectra after each of the candidate ways to preprocess them."""
        spectra = self._cleaned(spectra)
        return [view(spectra, self.reference) for view in candidate_views(self.fixed)]


class CountsFeatures:
    """Features of a spectrum of counts: smoothed count rates, and the scores of matched filters.

    Matched filters against a model of the background say whether there is a source. With several
    rare classes, a `SourceLibrary` says by its shape which it is. `channels` names the spectrum's
    columns, and `live_time` the column of measuring times, if there is one.
    """

    kind = COUNTS
    library: SourceLibrary | None = None
    majority: int | None = None

    def __init__(self, channels: list[Any], live_time: Any, resolution: Any, seed: int) -> None:
        self.channels = channels
        self.live_time = live_time
        self.resolution = resolution
        self.seed = seed

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Fit the filters, and return the smoothed bands followed by out-of-fold scores."""
        self.usual_time = median_live_time(X.iloc[folds.real], self.live_time)
        counts, exposures = self._counts_and_exposures(X)
        targets = folds.targets > 0
        has_names = targets.shape[1] > 1
        self.majority = folds.majority if has_names else None

        def fit(rows: Array) -> tuple[list[SourceFilter], SourceLibrary | None]:
            is_rare = targets[rows].any(axis=1)
            majority = rows if is_rare.all() else rows[~is_rare]
            rare = rows[is_rare]
            background = CountsBackground(counts[majority], exposures[majority], self.seed)
            filters = [SourceFilter(background, counts[rare], exposures[rare], self.resolution)]
            if not has_names:
                return filters, None
            return filters, SourceLibrary(
                background, counts[rows], exposures[rows], targets[rows], self.resolution
            )

        features = out_of_fold(
            fit,
            lambda fitted, test: self._features(*fitted, counts[test], exposures[test]),
            [(train if len(train) else test, test) for train, test in folds.splits],
        )
        self.filters, self.library = fit(folds.real)
        self.score_shares = [FILTER_WEIGHT]
        self.width = features.shape[1]
        self.n_scores = targets.shape[1] + has_names
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        """Return the smoothed bands of each spectrum, followed by its scores."""
        return self._features(self.filters, self.library, *self._counts_and_exposures(X))

    def _features(
        self,
        filters: list[SourceFilter],
        library: SourceLibrary | None,
        counts: Array,
        exposures: Array,
    ) -> Array:
        scores = _filter_scores(filters, counts, exposures)
        if library is None:
            return np.hstack([_bands(counts, exposures), scores])
        is_named = scores[:, 0] > NAMED_FROM
        presence, strength, _ = library(counts, exposures, is_named)
        enough = np.clip(presence.max(axis=1, keepdims=True), 1, CLEAR_PRESENCE)
        shares = np.where(is_named[:, None], np.minimum(presence / enough, 1) ** SHARE_POWER, 1)
        scores = _with_majority_score(shares * scores, scores[:, 0], self.majority)
        baseline = exposures[:, None] * library.background.rates
        shown = STRONGEST_SHOWN / np.maximum(strength, STRONGEST_SHOWN)
        attenuated = baseline + shown[:, None] * (counts - baseline)
        return np.hstack([_bands(attenuated, exposures), scores])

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


# Letting held-out rows decide whether whole numbers are counts or a continuous spectrum.

# The likelier model is kept unless the other has at most this fraction of its misranked pairs, and
# this much more AUC. With few rare rows a smaller lead is chance, and the folds would disagree.
ERROR_RATIO = 0.7
MIN_AUC_GAIN = 0.02
# A background is steady if a typical row's chi-square for each channel, against the mean's shape,
# is under this. Gamma backgrounds have 1 to 2, and fluorescence gives tens or more.
STEADY_CHI_SQUARE = 4.0
# A gamma spectrum dies away: a tenth of its channels have under this fraction of its high counts.
TAIL_FRACTION = 0.03
# The continuous model is tried on this many rows, since its time is cubic in them.
TRIAL_ROWS = 300


class EitherFeatures:
    """The features of whichever model of spectra separates the held-out rows better.

    A camera's counts have Poisson noise, as a gamma detector's do. A steady background that dies
    away along the axis is a detector's. With one of those signs counts are likelier, and with
    neither a continuous spectrum is. Every fold makes its own choice, so no figure profits.
    """

    def __init__(self, counts: CountsFeatures, continuous: ContinuousFeatures) -> None:
        self.chosen: CountsFeatures | ContinuousFeatures = counts
        self.alternative: ContinuousFeatures | None = continuous

    def fit_transform(self, X: pd.DataFrame, folds: FeatureFolds) -> Array:
        """Choose the model by its out-of-fold scores, and return its features."""
        assert self.alternative is not None
        counts = copy(self.chosen)
        continuous = copy(self.alternative)
        self.alternative = None
        majority = folds.real[~folds.targets[folds.real].any(axis=1)]
        majority = majority[evenly(len(majority), TRIAL_ROWS)] if len(majority) else folds.real
        n_signs = _signs_of_counts(as_floats(X.iloc[majority][counts.channels]))

        def tried(model: Any) -> Array:
            limit = {"most_rows": TRIAL_ROWS} if model is continuous else {}
            return model.fit_transform(X, folds, **limit)

        self.chosen, rival = (counts, continuous) if n_signs else (continuous, counts)
        features = tried(self.chosen)
        error = _misranked(self.chosen, features, folds)
        error_to_beat = min(ERROR_RATIO * error, error - MIN_AUC_GAIN)
        if n_signs < 2 and error_to_beat > 0:
            rival_features = tried(rival)
            if _misranked(rival, rival_features, folds) < error_to_beat:
                self.chosen = rival
                features = rival_features
        if self.chosen is continuous and len(folds.real) > TRIAL_ROWS:
            return continuous.fit_transform(X, folds)
        return features

    def transform(self, X: pd.DataFrame) -> Array:
        return self.chosen.transform(X)

    def owners(self) -> list[Any]:
        return self.chosen.owners()

    def columns(self) -> list[Any]:
        return self.chosen.columns()

    kind = property(lambda self: self.chosen.kind)
    width = property(lambda self: self.chosen.width)
    score_shares = property(lambda self: self.chosen.score_shares)
    n_scores = property(lambda self: self.chosen.n_scores)

    def __str__(self) -> str:
        return str(self.chosen)


def _signs_of_counts(background: Array) -> int:
    """Return how many of two signs these spectra have: they are steady, and they die away."""
    background = np.maximum(background, 0)
    mean = background.mean(axis=0)
    expected = np.outer(background.sum(axis=1), mean / (mean.sum() + 1e-12))
    chi_square = np.median(((background - expected) ** 2 / (expected + 1)).mean(axis=1))
    low, high = np.quantile(mean, [0.1, 0.95])
    return int(chi_square < STEADY_CHI_SQUARE) + int(low < TAIL_FRACTION * high)


def _misranked(model: Any, features: Array, folds: FeatureFolds) -> float:
    """Return 1 minus the AUC with which a model's scores tell the real rare rows from the rest."""
    is_rare = folds.targets[folds.real].any(axis=1)
    scores = features[folds.real, -model.n_scores :]
    if scores.shape[1] > 1:
        scores = np.delete(scores, folds.majority, axis=1)
    return 1 - float(roc_auc_score(is_rare, scores.max(axis=1)))
