"""A statistical model of background counts, and matched filters for signals above it."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logsumexp
from scipy.stats import poisson
from sklearn.mixture import GaussianMixture

from rarefold._core.disclosure import POOLED_ROWS
from rarefold._core.numerics import Array, evenly
from rarefold._core.parallel import quietly
from rarefold.mixture.subspace import principal_axes

# The model is fitted on a subsample, to bound its time.
FIT_ROWS = 5_000
# The most principal axes of background variation. Each further one could absorb part of a source.
MAX_AXES = 12
# An axis is kept if its variance is this many times the largest that noise alone should give.
NOISE_EDGE_MARGIN = 1.15
# A background has states, such as sites or weather, each a component of a Gaussian mixture. More
# states fit it more closely, but each needs enough rows for its own covariance.
MAX_STATES = 12
ROWS_PER_STATE = 70
# Added to each state's variances, in units of Poisson noise, so that a small one cannot collapse.
STATE_REG_COVAR = 0.3
# The states need only be rough, so EM is stopped early.
STATE_MAX_ITER = 30
# One more state, twice as wide as all the rows together, stands for conditions that training never
# saw. A larger weight means fewer false alarms there, and less sensitivity everywhere.
UNSEEN_STATE_WEIGHT = 0.05
UNSEEN_STATE_VARIANCE = 4.0
# To save time, a state is skipped for a row whose probability of being in it is under about 0.1%.
MIN_LOG_PROBABILITY = -7.0
# A channel that is nearly always empty gets this much noise, so that one count cannot decide.
MIN_NOISE = 0.55
# Rows are scored in chunks of about this many rows × shapes, to bound memory.
CHUNK_CELLS = 1_000_000
# Rounds of filling missing channels from the principal axes. Each brings less than the last.
IMPUTATION_ROUNDS = 4
# A detector's gain drifts with its temperature. The unseen state allows for these gains, along a
# few more axes, with this multiple of the variance that they cause.
GAINS = (0.94, 0.97, 1.03, 1.06)
MAX_DRIFT_AXES = 4
DRIFT_VARIANCE = 2.0
# At most this fraction of the channels, below where the counts rise, is ignored as electronic
# noise.
ELECTRONIC_NOISE_FRACTION = 0.012


def stabilised(counts: Array) -> Array:
    """Return the Anscombe transform of counts, whose Poisson noise has a variance of about 1."""
    return 2 * np.sqrt(np.maximum(counts, 0) + 0.375)


@cache
def _poisson_table() -> tuple[Array, Array, Array]:
    """Return a grid of Poisson rates, and the Anscombe transform's bias and noise at each.

    Below about 5 counts, its mean is not 2 × sqrt(rate + 1/8), and its standard deviation not 1.
    """
    rates = np.linspace(0, np.sqrt(20), 100) ** 2
    counts = np.arange(80)
    probabilities = poisson.pmf(counts, rates[:, None])
    means = probabilities @ stabilised(counts)
    variances = np.maximum(probabilities @ stabilised(counts) ** 2 - means**2, 0)
    return rates, means - 2 * np.sqrt(rates + 0.125), np.sqrt(variances)


def _anscombe_moments(counts: Array) -> tuple[Array, Array]:
    """Return the mean and standard deviation of the Anscombe transform at these expected counts."""
    rates, bias, noise = _poisson_table()
    mean = 2 * np.sqrt(counts + 0.125) + np.interp(counts, rates, bias)
    return mean, np.maximum(np.interp(counts, rates, noise), MIN_NOISE)


class CountsBackground:
    """A model of background spectra: Poisson noise round a mean that varies along a few axes.

    The position along those principal axes follows a Gaussian mixture, whose components are states
    of the background, such as sites or weather. It is fitted on construction, from `counts` of
    shape (n_rows, n_channels), with NaN for missing values. A row's exposure is its live time
    divided by the median one, or 1 if that is not known.
    """

    def __init__(self, counts: Array, exposures: Array, seed: int = 0) -> None:
        rows = evenly(len(counts), FIT_ROWS)
        counts = counts[rows]
        exposures = exposures[rows]
        total_exposure = (~np.isnan(counts) * exposures[:, None]).sum(axis=0)
        self.rates = np.nansum(counts, axis=0) / np.maximum(total_exposure, 1e-12)
        rise_channel = np.argmax(self.rates >= self.rates.max() / 2)
        self.first_channel = min(
            int(rise_channel), round(ELECTRONIC_NOISE_FRACTION * counts.shape[1])
        )
        self.centre = np.zeros(counts.shape[1])
        self.axes = np.zeros((counts.shape[1], 0))
        self.centre = (self.whitened(counts, exposures) / np.sqrt(exposures)[:, None]).mean(axis=0)
        white = self.whitened(counts, exposures)
        variances, axes = principal_axes(white)
        # Noise alone gives variances up to the upper edge of the Marchenko-Pastur distribution.
        edge = NOISE_EDGE_MARGIN * (1 + np.sqrt(counts.shape[1] / len(counts))) ** 2
        n_axes = np.clip((variances > edge).sum(), 1, MAX_AXES)
        self.axes = np.ascontiguousarray(axes[:n_axes].T)
        if not self.axes.size:
            self.axes = np.eye(counts.shape[1], 1)
        drifts = self._gain_drifts()
        _, drift_sizes, drift_axes = np.linalg.svd(self.residuals(drifts), full_matrices=False)
        self.axes = np.hstack([self.axes, drift_axes[drift_sizes > 1][:MAX_DRIFT_AXES].T])
        coordinates = white @ self.axes / np.sqrt(exposures)[:, None]
        self._fit_states(coordinates, drifts @ self.axes, seed)

    def _gain_drifts(self) -> Array:
        """Return how the Anscombe-transformed mean spectrum changes at each of `GAINS`."""
        edges = np.arange(len(self.rates) + 1)
        cumulative = np.append(0, np.cumsum(gaussian_filter1d(self.rates, 0.5)))
        shifted = [np.diff(np.interp(edges * gain, edges, cumulative)) for gain in GAINS]
        drifts = stabilised(np.array(shifted)) - stabilised(np.diff(cumulative))
        # At a higher gain the last channels would need counts from beyond the measured range.
        drifts[:, round(len(self.rates) / max(GAINS)) - 1 :] = 0
        drifts[:, : self.first_channel] = 0
        return drifts

    def _fit_states(self, coordinates: Array, drifts: Array, seed: int) -> None:
        """Fit the mixture of states to the rows' coordinates, and add the unseen state."""
        n_states = int(np.clip(len(coordinates) // ROWS_PER_STATE, 1, MAX_STATES))
        with quietly():
            states = GaussianMixture(
                n_states, reg_covar=STATE_REG_COVAR, max_iter=STATE_MAX_ITER, random_state=seed
            )
            states.fit(
                coordinates if len(coordinates) > 1 else np.vstack([coordinates, coordinates])
            )
        unseen_covariance = UNSEEN_STATE_VARIANCE * (
            coordinates.T @ coordinates / len(coordinates) + np.eye(coordinates.shape[1])
        )
        unseen_covariance += DRIFT_VARIANCE * drifts.T @ drifts
        # The state of a stray row would be that row, so it is left to the unseen state.
        kept = np.rint(states.weights_ * len(coordinates)) >= POOLED_ROWS
        covariances = np.concatenate([states.covariances_[kept], [unseen_covariance]])
        weights = np.append(states.weights_[kept] * (1 - UNSEEN_STATE_WEIGHT), UNSEEN_STATE_WEIGHT)
        self.means = np.vstack([states.means_[kept], np.zeros(coordinates.shape[1])])
        self.precisions = np.linalg.inv(covariances)
        self.log_shares = np.log(weights) - np.linalg.slogdet(covariances)[1] / 2

    def whitened(self, counts: Array, exposures: Array) -> Array:
        """Return each channel's deviation from the mean background, as a z-score of its noise.

        A missing channel is imputed from the rest of its row, by projecting onto the principal
        axes.
        """
        distinct, exposure_index = np.unique(exposures, return_inverse=True)
        mean, noise = _anscombe_moments(distinct[:, None] * self.rates)
        white = (stabilised(counts) - mean[exposure_index]) / noise[exposure_index]
        white = np.nan_to_num(white - np.sqrt(exposures)[:, None] * self.centre)
        white[:, : self.first_channel] = 0
        rows = np.flatnonzero(np.isnan(counts).any(axis=1))
        for _ in range(IMPUTATION_ROUNDS if len(rows) else 0):
            explained = white[rows] @ self.axes @ self.axes.T
            white[rows] = np.where(np.isnan(counts[rows]), explained, white[rows])
        return white

    @property
    def counts_per_unit(self) -> Array:
        """For each channel, the number of extra counts that raises `whitened` by 1."""
        rates = gaussian_filter1d(self.rates, 1)
        return np.sqrt(rates + 0.375) * _anscombe_moments(rates)[1]

    def residuals(self, white: Array) -> Array:
        """Return whitened rows without their projection onto the background's principal axes."""
        return white - white @ self.axes @ self.axes.T

    def evidence(self, white: Array, exposures: Array, shapes: Array) -> Array:
        """Return the log-likelihood ratio of "background plus this shape" to "background alone".

        `white` and `shapes` are whitened spectra, and the result has the shape (n_rows, n_shapes).
        A shape's amplitude is the best one that is not negative. Ratios are averaged over the
        states.
        """
        total = np.full((len(white), len(shapes)), -np.inf)
        for rows, log_probability, log_ratio in self._by_state(white, exposures, shapes):
            total[rows] = np.logaddexp(total[rows], log_probability[:, None] + log_ratio)
        return total

    def significance(self, counts: Array, exposures: Array, shapes: Array, priors: Array) -> Array:
        """Return, for each row, the approximate z-score of its containing any one of the shapes.

        This is sqrt(2 × log-likelihood ratio), with the ratio averaged over the whitened `shapes`
        by their `priors`. Unlike `evidence`, it takes raw counts.
        """
        total = np.full(len(counts), -np.inf)
        chunk_rows = max(1, CHUNK_CELLS // len(shapes))
        for start in range(0, len(counts), chunk_rows):
            chunk_exposures = exposures[start : start + chunk_rows]
            white = self.whitened(counts[start : start + chunk_rows], chunk_exposures)
            for rows, log_probability, log_ratio in self._by_state(white, chunk_exposures, shapes):
                # SciPy's logsumexp takes several times as long, and this is most of the work.
                best = log_ratio.max(axis=1)
                log_ratio -= best[:, None]
                summed = np.exp(log_ratio, out=log_ratio) @ (priors / priors.sum())
                positions = start + rows
                total[positions] = np.logaddexp(
                    total[positions], log_probability + best + np.log(summed)
                )
        return np.sqrt(2 * np.maximum(total, 0))

    def _by_state(
        self, white: Array, exposures: Array, shapes: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yield, for each state, the rows that may be in it and two arrays about those rows.

        The first is each row's log-probability of being in the state. The second is the
        log-likelihood ratio for each row and shape, given that state.
        """
        on_axes = shapes @ self.axes
        off_axes = self.residuals(shapes)
        correlations = white @ off_axes.T
        squared_norms = np.square(off_axes).sum(axis=1) + 1e-12
        # A long exposure magnifies the background's variation, and not the noise.
        scale = np.sqrt(np.maximum(exposures, 1))[:, None]
        offsets = (white @ self.axes - np.sqrt(exposures)[:, None] * self.means[:, None]) / scale
        gradients = offsets @ self.precisions
        log_probabilities = self.log_shares[:, None] - (gradients * offsets).sum(axis=2) / 2
        log_probabilities -= logsumexp(log_probabilities, axis=0)
        for gradient, precision, log_probability in zip(
            gradients, self.precisions, log_probabilities, strict=True
        ):
            rows = np.flatnonzero(log_probability > MIN_LOG_PROBABILITY)
            log_ratio = (gradient[rows] / scale[rows]) @ on_axes.T
            log_ratio += correlations[rows]
            np.square(np.maximum(log_ratio, 0, out=log_ratio), out=log_ratio)
            variance_scale = scale[rows] ** 2 if scale.max() > 1 else 1
            log_ratio /= 2 * (
                squared_norms + (on_axes @ precision * on_axes).sum(axis=1) / variance_scale
            )
            yield rows, log_probability[rows], log_ratio
