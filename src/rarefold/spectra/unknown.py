"""Scores for spectra that hold something which none of the training classes explains."""

import numpy as np
from scipy.ndimage import gaussian_filter1d
from sklearn.metrics.pairwise import euclidean_distances

from rarefold._core.disclosure import Pools, pooled_mean
from rarefold._core.numerics import Array, generator, out_of_fold, spread, subsample_classes
from rarefold.schema.channels import binned
from rarefold.schema.splits import Fold
from rarefold.spectra.background import CountsBackground
from rarefold.spectra.library import SourceLibrary
from rarefold.spectra.ridge import View
from rarefold.spectra.sources import peak_shapes

# Counts. A spectrum holds something if a peak stands above the background with this significance,
# or with more if over `BACKGROUND_RATE` of the held-out background would be called unknown.
MIN_SIGNIFICANCE = 3.0
BACKGROUND_RATE = 0.005
# It is unknown if the known sources leave a misfit of this z-score, which noise gives in about 1%
# of simulated sources, or of more if over `SOURCE_RATE` of the held-out sources do.
MIN_MISFIT = 4.2
SOURCE_RATE = 0.04
# A class is named from this z-score. The others reach about 2.5 by chance.
MIN_PRESENCE = 3.5

# Continuous spectra. About this fraction of fresh spectra of the known classes is called unknown.
KNOWN_RATE = 0.05
# A limit is passed more often than by the few rows that set it, so fewer of those may pass it.
HELD_OUT_RATE = 0.8 * KNOWN_RATE
# Each view shows other differences: of level, of narrow bands, and of bands on a baseline.
VIEWS = (View(), View(scatter="snv", derivative=1), View(baseline="polynomial", scatter="snv"))
# The covariances and the neighbours' distances cost time in these two numbers.
MOST_CHANNELS = 128
MOST_ROWS = 600
# Ridges on the covariance, in units of a channel's variance. The fine one sees directions in which
# the classes hardly vary, and the coarse one the overall size of a difference.
FINE_RIDGE = 0.003
MEDIUM_RIDGE = 0.1
COARSE_RIDGE = 10.0
# This one sees a band on a baseline that varies a hundred times as much, as fluorescence does.
FINEST_RIDGE = 1e-4
NEIGHBOURS = 1
# Rows are scored in chunks, which bounds the size of their distance matrices.
CHUNK_ROWS = 2_000


class UnknownCounts:
    """Finds the known sources in spectra of counts, and any peak that they leave unexplained.

    It is fitted on construction. `targets` has a boolean column for each rare class, and `folds`
    give the held-out rows that set the limits.
    """

    def __init__(
        self,
        counts: Array,
        exposures: Array,
        targets: Array,
        folds: list[Fold],
        resolution: float | None,
    ) -> None:
        is_rare = np.asarray(targets.any(axis=1))

        def fit(rows: Array) -> SourceLibrary:
            majority = rows if is_rare[rows].all() else rows[~is_rare[rows]]
            background = CountsBackground(counts[majority], exposures[majority])
            return SourceLibrary(
                background, counts[rows], exposures[rows], targets[rows], resolution
            )

        def score(library: SourceLibrary, test: Array) -> Array:
            significance, _, misfit = self._search(library, counts[test], exposures[test])
            # A class that is wholly in the test fold really is unknown there.
            is_unseen = np.delete(targets[test], library.owners, axis=1).any(axis=1)
            return np.column_stack([significance, np.where(is_unseen, 0, misfit)])

        self.significance_limit = MIN_SIGNIFICANCE
        significance, misfit = out_of_fold(fit, score, folds).T
        self.library = fit(np.arange(len(counts)))
        source_limit = np.quantile(misfit[is_rare], 1 - SOURCE_RATE, method="lower")
        self.misfit_limit = max(MIN_MISFIT, float(source_limit))
        of_flagged = (significance * (misfit > self.misfit_limit))[~is_rare]
        background_limit = np.quantile(of_flagged, 1 - BACKGROUND_RATE, method="lower")
        self.significance_limit = max(MIN_SIGNIFICANCE, float(background_limit))

    def _search(
        self, library: SourceLibrary, counts: Array, exposures: Array
    ) -> tuple[Array, Array, Array]:
        """Return each row's significance above the background, its presences and its misfit."""
        background = library.background
        templates = library.shapes / background.counts_per_unit
        peaks = peak_shapes(background, library.resolution)
        # The templates together are as likely as all the generic peaks.
        priors = np.r_[
            np.full(len(peaks), len(templates) or 1), np.full(len(templates), len(peaks))
        ]
        significance = background.significance(
            counts, exposures, np.vstack([peaks, templates]), priors
        )
        presence, _, misfit = library(counts, exposures, significance > MIN_SIGNIFICANCE, True)
        return significance, presence, misfit

    def __call__(self, counts: Array, exposures: Array) -> tuple[Array, Array]:
        """Return each row's score, which is above 1 if it is unknown, and the classes in it.

        A class is named only if it stands out more than what is left unexplained, since its
        template may otherwise be standing in for that.
        """
        significance, presence, misfit = self._search(self.library, counts, exposures)
        scores = np.minimum(misfit / self.misfit_limit, significance / self.significance_limit)
        return scores, presence > np.maximum(misfit * (scores > 1), MIN_PRESENCE)[:, None]


class UnknownContinuous:
    """Scores a continuous spectrum by the largest of several distances from the known classes.

    Each distance is put on a common scale by the held-out rows of `folds`, which also set the
    limit. It is fitted on construction, from spectra without NaN and their class indices.
    """

    def __init__(self, spectra: Array, codes: Array, folds: list[Fold]) -> None:
        self.reference = spectra.mean(axis=0)
        views = self._views(spectra)

        def fit(rows: Array) -> list[ClassDistances]:
            rows = rows[subsample_classes(codes[rows], MOST_ROWS, generator(0))]
            # The views share their groups, since the centres of several groupings could be solved.
            pools = Pools(views[1][rows] / spread(views[1][rows]), codes[rows])
            return [ClassDistances(view[rows], codes[rows], pools) for view in views]

        held_out = out_of_fold(
            fit, lambda models, test: _log_distances(models, [view[test] for view in views]), folds
        )
        self.models = fit(np.arange(len(codes)))
        # A class that is wholly in a test fold really is unknown there.
        is_known = np.zeros(len(codes), bool)
        for train, test in folds:
            is_known[test] = np.isin(codes[test], codes[train])
        is_known |= not is_known.any()
        held_out = held_out[is_known]
        self.centres = np.median(held_out, axis=0)
        self.units = spread(held_out)
        # The rare classes count as much as the majority, or the limit would suit that alone.
        is_majority = codes[is_known] == np.bincount(codes).argmax()
        weights = 1 / np.where(is_majority, is_majority.sum(), (~is_majority).sum())
        largest = ((held_out - self.centres) / self.units).max(axis=1)
        self.limit = float(
            np.quantile(largest, 1 - HELD_OUT_RATE, weights=weights, method="inverted_cdf")
        )

    def _views(self, spectra: Array) -> list[Array]:
        return [binned(view(spectra, self.reference), MOST_CHANNELS) for view in VIEWS]

    def __call__(self, spectra: Array) -> Array:
        """Return each row's score, which is above 1 if it is unknown."""
        chunks = np.array_split(spectra, -(-len(spectra) // CHUNK_ROWS))
        distances = np.vstack([_log_distances(self.models, self._views(rows)) for rows in chunks])
        return 1 + ((distances - self.centres) / self.units).max(axis=1) - self.limit


class ClassDistances:
    """Mahalanobis distances from some classes, under their pooled covariance with several ridges.

    The covariance is pooled because a rare class has too few rows for one of its own. The
    centres of `pools` stand in for the training rows.
    """

    def __init__(self, rows: Array, codes: Array, pools: Pools) -> None:
        classes, indices = np.unique(codes, return_inverse=True)
        means = np.array([pooled_mean(rows, codes == code) for code in classes])
        residuals = rows - means[indices]
        # A channel that hardly varies must not turn rounding error into a distance.
        self.unit = np.maximum(spread(residuals), 0.1 * np.median(spread(residuals)))
        residuals /= self.unit
        variances, self.axes = np.linalg.eigh(residuals.T @ residuals / len(rows))
        self.variances = np.maximum(variances, 0)
        self.centre = rows.mean(axis=0)
        self.means = self._rotated(means)
        self.rows = self._rotated(pools.centres(rows))
        self.n_nearest = NEIGHBOURS

    def _rotated(self, rows: Array) -> Array:
        return (rows - self.centre) / self.unit @ self.axes

    def __call__(self, rows: Array) -> Array:
        """Return a column for each of six distances.

        Two are to the nearest centre, and three are the largest single band in the
        difference from the nearest class. The last is along the directions that separate the
        classes, and sees a spectrum that lies between them.
        """
        rotated = self._rotated(rows)
        return np.column_stack(
            [
                self._to_neighbours(rotated, FINE_RIDGE),
                self._to_neighbours(rotated, COARSE_RIDGE),
                self._largest_band(rotated, FINEST_RIDGE),
                self._largest_band(rotated, MEDIUM_RIDGE),
                self._largest_band(rotated, COARSE_RIDGE),
                self._between_classes(rotated, MEDIUM_RIDGE),
            ]
        )

    def _to_neighbours(self, rotated: Array, ridge: float) -> Array:
        scale = (self.variances + ridge) ** -0.5
        distances = euclidean_distances(rotated * scale, self.rows * scale)
        n_nearest = min(self.n_nearest, len(self.rows))
        return np.partition(distances, n_nearest - 1, axis=1)[:, :n_nearest].mean(axis=1)

    def _largest_band(self, rotated: Array, ridge: float) -> Array:
        scale = (self.variances + ridge) ** -0.5
        nearest = euclidean_distances(rotated * scale, self.means * scale).argmin(axis=1)
        bands = gaussian_filter1d(self.axes, 1, axis=0) * scale
        bands /= np.linalg.norm(bands, axis=1, keepdims=True)
        return np.abs((rotated - self.means[nearest]) * scale @ bands.T).max(axis=1)

    def _between_classes(self, rotated: Array, ridge: float) -> Array:
        scale = (self.variances + ridge) ** -0.5
        means = self.means * scale
        directions = np.linalg.svd(means - means.mean(axis=0), full_matrices=False)[2]
        directions = directions[: max(1, len(means) - 1)].T
        distances = euclidean_distances(rotated * scale @ directions, means @ directions)
        # With few directions the distance is often near 0, where its log would be erratic.
        return np.hypot(1, distances.min(axis=1))


def _log_distances(models: list[ClassDistances], views: list[Array]) -> Array:
    distances = np.hstack([model(view) for model, view in zip(models, views, strict=True)])
    return np.log(distances + 1e-6)
