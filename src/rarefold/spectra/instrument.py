"""Noticing that a batch of spectra comes from another instrument, and saying what moved."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from rarefold._core.disclosure import pooled_mean
from rarefold._core.numerics import Array, evenly, spread
from rarefold.schema.channels import binned

# The covariance costs time in these two numbers.
MOST_CHANNELS = 256
FIT_ROWS = 2_000
# The rows are cut into this many consecutive periods, each judged by a model of the others.
N_PERIODS = 4
BATCHES_PER_PERIOD = 25
# Fewer spectra cannot show that they share a difference.
MIN_BATCH_ROWS = 5
# A batch is judged against runs of this many training rows. One whose rows scatter less than those
# do may be replicates of one sample, and is judged against single rows.
RUN_ROWS = 10
# A change must remove this much chi-square, in the units of one spectrum, and this many times as
# much as nearly any held-out batch had.
MIN_CHI_SQUARE = 9.0
HELD_OUT_MARGIN = 1.5
HELD_OUT_QUANTILE = 0.98
# The best of the changes also removes about this much chi-square of pure noise, at worst.
CHANCE_CHI_SQUARE = 12.0
# Together the changes must explain this fraction of the batch's difference, or it is something
# in the samples. A change is named if it accounts for this fraction of what they explain.
MIN_EXPLAINED = 0.5
MIN_PART = 0.15
# A strong source distorts a spectrum too. A change must be this fraction of the classes' part.
MIN_BESIDE_CLASSES = 0.05
# No direction is taken to vary by less than this, in units of a channel's variance.
MIN_VARIANCE = 1e-3
# A row this many times as far from the batch's median as most is left out, such as a lone source.
OUTLYING = 3.0
# The changes that are tried: shifts and blurs in channels, and stretches as fractions.
SIZES = 2.0 ** np.arange(-1, 4.1, 0.5)
STRETCHES = 0.01 * 2.0 ** np.arange(0, 5.1, 0.25)
# A baseline is a polynomial of this degree, or a constant under counts.
BASELINE_DEGREE = 3


class Change(NamedTuple):
    """One way in which an instrument can differ, and the columns that it adds to a spectrum."""

    name: str
    size: float
    columns: Array


class Difference(NamedTuple):
    """How a batch's mean differs from training, in chi-square.

    `total` is without the batch's own noise, which is `noise` in each channel, and without
    `of_classes`, the part along the differences between classes. `parts` has each change's name,
    its size and what it explains. `of_peak` is what the best single peak would explain instead, and
    `scatter` is the rows' variance round their mean.
    """

    total: float
    noise: float
    scatter: float
    of_classes: float
    of_peak: float
    parts: list[tuple[str, float, float]]

    @property
    def explained(self) -> float:
        return sum(part for _, _, part in self.parts)


class SpectrumModel:
    """The mean and covariance of training spectra, apart from the differences between classes."""

    def __init__(self, spectra: Array, codes: Array, is_counts: bool) -> None:
        self.is_counts = is_counts
        classes, indices, sizes = np.unique(codes, return_inverse=True, return_counts=True)
        means = np.array([pooled_mean(spectra, codes == code) for code in classes])
        majority = sizes.argmax()
        self.mean = means[majority]
        residuals = spectra - means[indices]
        if is_counts:
            residuals = residuals[indices == majority]
        unit = spread(residuals)
        unit = np.maximum(unit, 0.5 if is_counts else 0.1 * np.median(unit))
        residuals = binned(residuals / unit, MOST_CHANNELS)
        variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
        # Few rows leave most directions unmeasured, and those get the variance of a typical one.
        floor = max(float(np.median(variances[-len(residuals) :])), MIN_VARIANCE)
        self.unit = unit
        self.whitening = axes / np.sqrt(np.maximum(variances, floor))
        # More of a class, or a higher count rate, says nothing about the instrument.
        free = np.delete(means - self.mean, majority, axis=0)
        free = np.vstack([free, self.mean]) if is_counts else free
        self.free = np.linalg.qr(self._whitened(free).T)[0] if len(free) else axes[:, :0]

    def _whitened(self, rows: Array) -> Array:
        return binned(rows / self.unit, MOST_CHANNELS) @ self.whitening

    def _visible(self, rows: Array) -> Array:
        white = self._whitened(rows)
        return white - white @ self.free @ self.free.T

    def differences(self, batches: list[Array]) -> list[Difference]:
        """Return how each batch's mean differs from training, and which changes explain it."""
        changes = [
            change._replace(columns=self._visible(change.columns).T)
            for change in _changes(self.mean, self.is_counts)
        ]
        peaks = self._visible(_peaks(len(self.mean))) if self.is_counts else None
        return [self._difference(batch, changes, peaks) for batch in batches]

    def _difference(self, batch: Array, changes: list[Change], peaks: Array | None) -> Difference:
        white = self._whitened(batch - self.mean)
        distances = np.linalg.norm(white - np.median(white, axis=0), axis=1)
        white = white[distances <= OUTLYING * np.median(distances)]
        on_classes = white @ self.free
        white = white - on_classes @ self.free.T
        mean = white.mean(axis=0)
        noise = white.var(axis=0).sum() / max(len(white) - 1, 1)
        of_peak = 0.0
        if peaks is not None:
            of_peak = (
                np.maximum(peaks @ mean, 0) ** 2 / (np.square(peaks).sum(axis=1) + 1e-9)
            ).max()
        of_classes = np.square(on_classes.mean(axis=0)).sum()
        parts = _forward_selection(mean, changes)
        total = mean @ mean - noise
        return Difference(total, noise / len(mean), noise * len(white), of_classes, of_peak, parts)


def _forward_selection(difference: Array, changes: list[Change]) -> list[tuple[str, float, float]]:
    """Fit one change of each name, best first. Return its size, and the chi-square that it adds."""
    chosen: list[Change] = []
    gains = []
    basis = np.zeros((len(difference), 0))
    while changes:
        columns = np.hstack([change.columns for change in changes])
        columns -= basis @ (basis.T @ columns)
        widths = np.array([change.columns.shape[1] for change in changes])
        starts = widths.cumsum() - widths
        explained = ((difference @ columns) ** 2 / (np.square(columns).sum(axis=0) + 1e-9))[starts]
        for index in np.flatnonzero(widths > 1):
            block = columns[:, starts[index] : starts[index] + widths[index]]
            explained[index] = np.square(difference @ np.linalg.qr(block)[0]).sum()
        chosen.append(changes[explained.argmax()])
        gains.append(float(explained.max()))
        design = np.hstack([change.columns for change in chosen])
        basis = np.linalg.qr(design)[0]
        changes = [change for change in changes if change.name != chosen[-1].name]
    starts = np.cumsum([0, *(change.columns.shape[1] for change in chosen[:-1])])
    amounts = np.linalg.lstsq(design, difference, rcond=None)[0][starts]
    return [
        (change.name, change.size * amount, gain)
        for change, amount, gain in zip(chosen, amounts.tolist(), gains, strict=True)
    ]


def _changes(mean: Array, is_counts: bool) -> list[Change]:
    """Return what each change of the instrument would add to the mean spectrum."""
    channel = np.arange(len(mean), dtype=np.float64)
    sizes = SIZES * max(1, len(mean) / MOST_CHANNELS)

    def added(name: str, size: float, changed: Array) -> Change:
        return Change(name, size, (changed - mean)[None])

    def read_at(positions: Array) -> Array:
        return np.interp(positions, channel, mean)

    changes = [added("axis", shift, read_at(channel - shift)) for shift in (*sizes, *-sizes)]
    for width in sizes[:-3]:
        blurred = gaussian_filter1d(mean, width, mode="nearest")
        changes.append(added("resolution", width, blurred))
        if is_counts:
            # A scintillator's peaks widen with their energy, and its threshold stays sharp.
            changes.append(
                added("resolution", width, mean + (blurred - mean) * channel / len(mean))
            )
    for stretch in (*(1 + STRETCHES), *(1 / (1 + STRETCHES))):
        if is_counts:
            changed = read_at((channel + 0.5) / stretch - 0.5) / stretch
            changes.append(added("gain", stretch - 1, changed))
        elif abs(stretch - 1) < 0.05:
            changes.append(added("axis", np.nan, read_at(channel / stretch)))
    if not is_counts:
        changes.append(added("gain", 1.0, 2 * mean))
    degree = 0 if is_counts else BASELINE_DEGREE
    polynomials = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(mean)), degree)
    return [*changes, Change("baseline", np.nan, polynomials.T * np.abs(mean).mean())]


def _peaks(n_channels: int) -> Array:
    """Return narrow and wide peaks all along the axis, each with and without a continuum."""
    channel = np.arange(n_channels)
    centres = evenly(n_channels, MOST_CHANNELS)[:, None]
    widths = [
        np.maximum(0.5, fraction * np.sqrt(centres * n_channels)) for fraction in (0.005, 0.015)
    ]
    peaks = [np.exp(-0.5 * ((channel - centres) / width) ** 2) for width in widths]
    return np.vstack([*peaks, peaks[-1] + 0.2 * (channel < 0.8 * centres)])


class InstrumentCheck:
    """Judges whether a batch shares a difference from training that an instrument would make.

    It is fitted on construction, from spectra without NaN in time order, and their class indices.
    Counts are rates at the typical live time. `step` is the width of a channel on the axis.
    """

    def __init__(self, spectra: Array, codes: Array, is_counts: bool, step: float | None) -> None:
        rows = evenly(len(spectra), FIT_ROWS)
        self.step = step
        self.model = SpectrumModel(spectra[rows], codes[rows], is_counts)

        def judge(model: SpectrumModel, test: Array) -> list[list[Difference]]:
            if is_counts:
                test = test[codes[test] == np.bincount(codes).argmax()]
            if not len(test):
                return [[], []]
            runs = np.array_split(test, max(1, len(test) // RUN_ROWS))
            runs = [runs[index] for index in evenly(len(runs), BATCHES_PER_PERIOD)]
            singles = test[evenly(len(test), BATCHES_PER_PERIOD), None]
            judged = model.differences([spectra[batch] for batch in (*runs, *singles)])
            return [judged[: len(runs)], judged[len(runs) :]]

        by_period = [
            judge(SpectrumModel(spectra[train], codes[train], is_counts), test)
            for train, test in _periods(rows, codes[rows])
        ]
        runs = [difference for period in by_period for difference in period[0]]
        singles = [difference for period in by_period for difference in period[1]]
        self.run_limit = _limit([difference.explained for difference in runs])
        self.row_limit = max(
            _limit([difference.explained for difference in singles]), self.run_limit
        )
        self.total_limit = _limit([difference.total for difference in singles])
        self.typical_scatter = float(np.median([difference.total for difference in singles])) + 1e-9

    def finding(self, batch: Array) -> str | None:
        """Return a message if these spectra seem to come from another instrument, or else None."""
        if len(batch) < MIN_BATCH_ROWS:
            return None
        (difference,) = self.model.differences([batch])
        explained = difference.explained
        moved = " and ".join(
            self._phrase(name, size)
            for name, size, part in difference.parts
            if part >= MIN_PART * explained
        )
        independence = min(1.0, difference.scatter / self.typical_scatter)
        limit = independence * self.run_limit + (1 - independence) * self.row_limit
        is_change = explained > limit + CHANCE_CHI_SQUARE * difference.noise
        rivals = MIN_EXPLAINED * difference.total, MIN_BESIDE_CLASSES * difference.of_classes
        if is_change and explained > max(*rivals, difference.of_peak):
            return (
                f"The spectra seem to come from another instrument or calibration: {moved}. Their "
                "predictions cannot be trusted. Recalibrate, or train on this instrument's spectra."
            )
        # Among counts, any other difference is a source, and its alarms are the answer.
        if self.model.is_counts or difference.total < max(self.total_limit, difference.of_classes):
            return None
        in_part = f" In part, {moved}." if is_change else ""
        return (
            "The spectra share a difference from those of every class in training, so they come "
            f"from another instrument or hold another material.{in_part} Measure a known sample to "
            "tell which."
        )

    def _phrase(self, name: str, size: float) -> str:
        """Return a clause that says what moved, and by how much where that is known."""
        if name == "gain":
            return f"the gain is about {abs(size):.0%} {'higher' if size > 0 else 'lower'}"
        if name == "resolution":
            return f"the resolution is {'coarser' if size > 0 else 'finer'}"
        if np.isnan(size):
            return f"the {name} has {'moved' if name == 'baseline' else 'stretched'}"
        amount = f"{size * self.step:+.2g}" if self.step else f"{size:+.2g} channels"
        return f"the axis has moved by about {amount}"


def _limit(held_out: list[float]) -> float:
    """Return the chi-square that a batch must exceed, given those of held-out training rows."""
    return max(MIN_CHI_SQUARE, HELD_OUT_MARGIN * float(np.quantile(held_out, HELD_OUT_QUANTILE)))


def _periods(rows: Array, codes: Array) -> list[tuple[Array, Array]]:
    """Return folds that each hold out a consecutive part of every class's rows."""
    period = np.zeros(len(rows), np.intp)
    for code in np.unique(codes):
        n_rows = int((codes == code).sum())
        period[codes == code] = np.arange(n_rows) * N_PERIODS // n_rows
    return [(rows[period != number], rows[period == number]) for number in np.unique(period)]
