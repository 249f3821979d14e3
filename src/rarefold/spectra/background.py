"""A model of background counts, and how strongly a spectrum holds a given shape above it."""

import warnings
from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logsumexp
from scipy.stats import poisson
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from rarefold._core.numerics import Array, evenly
from rarefold.mixture.subspace import principal_axes

FIT_ROWS, MOST_AXES = 5_000, 12
# A background has states, such as sites or weather. Each needs this many rows to be learned.
MOST_STATES, ROWS_FOR_EACH_STATE = 12, 70
# One more state, twice as wide as all the rows, stands for those that training never had.
UNSEEN_STATE_SHARE, UNSEEN_STATE_VARIANCE = 0.05, 4.0
# States less likely than this for a row are not worked out for it.
LEAST_LOG_SHARE = -7.0
# A channel that is nearly always empty gets this much noise, so that one count cannot decide.
LEAST_NOISE = 0.55
CHUNK_CELLS = 1_000_000
GAP_ROUNDS = 4
# A detector's gain drifts with its temperature. The unseen state allows for these gains.
GAINS, MOST_DRIFT_AXES, DRIFT_VARIANCE = (0.94, 0.97, 1.03, 1.06), 4, 2.0
# At most this share of the axis, below where the counts rise, is electronic noise and is ignored.
NOISY_SHARE = 0.012


def stabilised(counts: Array) -> Array:
    """Anscombe's transform, after which Poisson noise has a spread near 1 at any rate."""
    return 2 * np.sqrt(np.maximum(counts, 0) + 0.375)


@cache
def _poisson_table() -> tuple[Array, Array, Array]:
    """Rates, and the bias and spread of the transform at each. Both matter below 5 counts."""
    rates, counts = np.linspace(0, np.sqrt(20), 100) ** 2, np.arange(80)
    chances = poisson.pmf(counts, rates[:, None])
    means = chances @ stabilised(counts)
    variances = np.maximum(chances @ stabilised(counts) ** 2 - means**2, 0)
    return rates, means - 2 * np.sqrt(rates + 0.125), np.sqrt(variances)


def _expected(counts: Array) -> tuple[Array, Array]:
    """The mean and spread of the transform, for Poisson noise round these counts."""
    rates, bias, noise = _poisson_table()
    mean = 2 * np.sqrt(counts + 0.125) + np.interp(counts, rates, bias)
    return mean, np.maximum(np.interp(counts, rates, noise), LEAST_NOISE)


class CountsBackground:
    """Poisson noise round a mean spectrum that varies along a few axes, among several states.

    An exposure is a row's live time over the usual one, and is 1 where none is known.
    """

    def __init__(self, counts: Array, exposures: Array, seed: int = 0) -> None:
        rows = evenly(len(counts), FIT_ROWS)
        counts, exposures = counts[rows], exposures[rows]
        exposed = (~np.isnan(counts) * exposures[:, None]).sum(axis=0)
        self.rates = np.nansum(counts, axis=0) / np.maximum(exposed, 1e-12)
        risen = np.argmax(self.rates >= self.rates.max() / 2)
        self.first_channel = min(int(risen), round(NOISY_SHARE * counts.shape[1]))
        self.centre, self.axes = np.zeros(counts.shape[1]), np.zeros((counts.shape[1], 0))
        self.centre = (self.whitened(counts, exposures) / np.sqrt(exposures)[:, None]).mean(axis=0)
        white = self.whitened(counts, exposures)
        variances, axes = principal_axes(white)
        # Noise alone gives variances up to this (Marchenko and Pastur).
        edge = 1.15 * (1 + np.sqrt(counts.shape[1] / len(counts))) ** 2
        self.axes = np.ascontiguousarray(axes[: np.clip((variances > edge).sum(), 1, MOST_AXES)].T)
        if not self.axes.size:
            self.axes = np.eye(counts.shape[1], 1)
        drifts = self._drifts()
        _, sizes, further = np.linalg.svd(self.residuals(drifts), full_matrices=False)
        self.axes = np.hstack([self.axes, further[sizes > 1][:MOST_DRIFT_AXES].T])
        places = white @ self.axes / np.sqrt(exposures)[:, None]
        self._fit_states(places, drifts @ self.axes, seed)

    def _drifts(self) -> Array:
        """How the mean spectrum looks, whitened, once the detector's gain has moved."""
        edges = np.arange(len(self.rates) + 1)
        below = np.append(0, np.cumsum(gaussian_filter1d(self.rates, 0.5)))
        moved = [np.diff(np.interp(edges * gain, edges, below)) for gain in GAINS]
        drifts = stabilised(np.array(moved)) - stabilised(np.diff(below))
        drifts[:, round(len(self.rates) / max(GAINS)) - 1 :] = 0
        drifts[:, : self.first_channel] = 0
        return drifts

    def _fit_states(self, places: Array, drifts: Array, seed: int) -> None:
        count = int(np.clip(len(places) // ROWS_FOR_EACH_STATE, 1, MOST_STATES))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            states = GaussianMixture(count, reg_covar=0.3, max_iter=30, random_state=seed)
            states.fit(places if len(places) > 1 else np.vstack([places, places]))
        wide = UNSEEN_STATE_VARIANCE * (places.T @ places / len(places) + np.eye(places.shape[1]))
        wide += DRIFT_VARIANCE * drifts.T @ drifts
        covariances = np.concatenate([states.covariances_, [wide]])
        shares = np.append(states.weights_ * (1 - UNSEEN_STATE_SHARE), UNSEEN_STATE_SHARE)
        self.means = np.vstack([states.means_, np.zeros(places.shape[1])])
        self.precisions = np.linalg.inv(covariances)
        self.log_shares = np.log(shares) - np.linalg.slogdet(covariances)[1] / 2

    def whitened(self, counts: Array, exposures: Array) -> Array:
        """The distance from the mean spectrum, in units of noise. A gap follows its row."""
        distinct, row = np.unique(exposures, return_inverse=True)
        mean, noise = _expected(distinct[:, None] * self.rates)
        white = (stabilised(counts) - mean[row]) / noise[row]
        white = np.nan_to_num(white - np.sqrt(exposures)[:, None] * self.centre)
        white[:, : self.first_channel] = 0
        rows = np.flatnonzero(np.isnan(counts).any(axis=1))
        for _ in range(GAP_ROUNDS if len(rows) else 0):
            explained = white[rows] @ self.axes @ self.axes.T
            white[rows] = np.where(np.isnan(counts[rows]), explained, white[rows])
        return white

    @property
    def counts_per_unit(self) -> Array:
        """For each channel, how many more counts move `whitened` by 1."""
        rates = gaussian_filter1d(self.rates, 1)
        return np.sqrt(rates + 0.375) * _expected(rates)[1]

    def residuals(self, white: Array) -> Array:
        """What the background's own variation cannot explain."""
        return white - white @ self.axes @ self.axes.T

    def evidence(self, white: Array, exposures: Array, shapes: Array) -> Array:
        """For each row and each whitened shape, the log-likelihood gained by adding some of it."""
        total = np.full((len(white), len(shapes)), -np.inf)
        for rows, log_share, gained in self._by_state(white, exposures, shapes):
            total[rows] = np.logaddexp(total[rows], log_share[:, None] + gained)
        return total

    def significance(self, counts: Array, exposures: Array, shapes: Array, priors: Array) -> Array:
        """Roughly, how many standard deviations of some one of the shapes each row holds."""
        total, step = np.full(len(counts), -np.inf), max(1, CHUNK_CELLS // len(shapes))
        for start in range(0, len(counts), step):
            own = exposures[start : start + step]
            white = self.whitened(counts[start : start + step], own)
            for rows, log_share, gained in self._by_state(white, own, shapes):
                # SciPy's logsumexp takes several times as long, and this is most of the work.
                best = gained.max(axis=1)
                gained -= best[:, None]
                summed = np.exp(gained, out=gained) @ (priors / priors.sum())
                at = start + rows
                total[at] = np.logaddexp(total[at], log_share + best + np.log(summed))
        return np.sqrt(2 * np.maximum(total, 0))

    def _by_state(
        self, white: Array, exposures: Array, shapes: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        """The rows that may be in each state, the log of that chance, and each shape's gain."""
        along, across = shapes @ self.axes, self.residuals(shapes)
        matches, lengths = white @ across.T, np.square(across).sum(axis=1) + 1e-12
        # A long exposure magnifies the background's variation, and not the noise.
        scale = np.sqrt(np.maximum(exposures, 1))[:, None]
        offsets = (white @ self.axes - np.sqrt(exposures)[:, None] * self.means[:, None]) / scale
        pulls = offsets @ self.precisions
        log_shares = self.log_shares[:, None] - (pulls * offsets).sum(axis=2) / 2
        log_shares -= logsumexp(log_shares, axis=0)
        for pull, precision, log_share in zip(pulls, self.precisions, log_shares, strict=True):
            rows = np.flatnonzero(log_share > LEAST_LOG_SHARE)
            gained = (pull[rows] / scale[rows]) @ along.T
            gained += matches[rows]
            np.square(np.maximum(gained, 0, out=gained), out=gained)
            shrinking = scale[rows] ** 2 if scale.max() > 1 else 1
            gained /= 2 * (lengths + (along @ precision * along).sum(axis=1) / shrinking)
            yield rows, log_share[rows], gained
