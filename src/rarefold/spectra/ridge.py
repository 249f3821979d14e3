"""Kernel ridge classifiers on several views of spectra, weighted by leave-one-group-out scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from rarefold._core.numerics import Array
from rarefold.classify.kernel_ridge import solve_ridge, whitening
from rarefold.schema.channels import binned

# Preprocessing of continuous spectra with chemotools. No row's result depends on another row.

# The Savitzky-Golay window for a first and a second derivative: its fraction of the axis, and its
# least number of channels. A second derivative amplifies noise more, so it is smoothed more.
WINDOWS = {1: (1 / 45, 5), 2: (1 / 20, 9)}


@dataclass(frozen=True)
class View:
    """One way to preprocess spectra: baseline removal, scatter correction, then a derivative."""

    baseline: str = "none"
    scatter: str = "none"
    derivative: int = 0

    def __str__(self) -> str:
        steps = []
        if self.baseline != "none":
            steps.append(f"{self.baseline} baseline")
        if self.scatter != "none":
            steps.append(f"{self.scatter.upper()} scatter correction")
        if self.derivative:
            steps.append("first derivative" if self.derivative == 1 else "second derivative")
        return ", ".join(steps) or "no correction"

    def __call__(self, spectra: Array, reference: Array) -> Array:
        """Return the corrected spectra. `reference` is the mean training spectrum."""
        rows = np.vstack([reference, spectra])
        for step in self._steps(len(reference)):
            rows = _corrected(step, rows)
        return rows[1:]

    def _steps(self, n_channels: int) -> list[Any]:
        """Return this view's unfitted chemotools transformers, in order."""
        # Imported here, so that tables without spectra do not wait for the import.
        from chemotools.baseline import AsLs, PolynomialCorrection, RubberbandCorrection
        from chemotools.derivative import SavitzkyGolay
        from chemotools.scatter import MultiplicativeScatterCorrection, StandardNormalVariate

        baselines = {
            "polynomial": [PolynomialCorrection(order=3)],
            # This penalty smooths over about a twentieth of the axis, whatever its length.
            "asls": [AsLs(lam=(n_channels / 20) ** 4)],
            "rubberband": [RubberbandCorrection()],
        }
        scatters = {"snv": [StandardNormalVariate()], "msc": [MultiplicativeScatterCorrection()]}
        steps = baselines.get(self.baseline, []) + scatters.get(self.scatter, [])
        if self.derivative:
            fraction, min_window = WINDOWS[self.derivative]
            # The window must be odd, and no longer than the spectrum.
            window = min(
                max(min_window, int(fraction * n_channels) | 1), n_channels - 1 + n_channels % 2
            )
            steps.append(SavitzkyGolay(window, polyorder=2, deriv=self.derivative, mode="interp"))
        return steps


def _corrected(step: Any, rows: Array) -> Array:
    """Fit a correction on the first row, and apply it to all.

    A flat spectrum has no spread for a scatter correction to divide by, and becomes zeros.
    """
    from chemotools.scatter import StandardNormalVariate

    step.fit(rows[:1])
    with np.errstate(all="ignore"):
        if isinstance(step, StandardNormalVariate):
            # SNV warns of flat rows, so it is not given them. Filtering the warning instead
            # would silence other threads, since Python's filters belong to the whole process.
            varies = rows.std(axis=1) != 0
            corrected = np.zeros(rows.shape)
            if varies.any():
                corrected[varies] = step.transform(rows[varies])
        else:
            corrected = step.transform(rows)
    return np.nan_to_num(corrected, posinf=0, neginf=0)


CANDIDATES = (
    View(scatter="snv", derivative=1),
    View(),
    View(scatter="snv"),
    View(scatter="snv", derivative=2),
    View(baseline="polynomial", scatter="snv"),
)


def candidate_views(fixed: dict[str, Any]) -> list[View]:
    """Return the distinct default views, overridden by each setting in `fixed` but "auto"."""
    overrides = {key: value for key, value in fixed.items() if value != "auto"}
    return list(dict.fromkeys(View(**{**vars(view), **overrides}) for view in CANDIDATES))


# The classifiers, and their weights.

# The ridge penalties tried with each kernel, in steps of ten.
PENALTIES = {
    "linear": 10.0 ** np.arange(-5, 2),
    "gaussian": 10.0 ** np.arange(-2, 1),
    "laplacian": 10.0 ** np.arange(-1, 0),
}
# The Laplacian kernel has no fast matrix product, so it sees the spectra binned to this length.
LAPLACIAN_CHANNELS = 128
# A constant in the kernel gives an intercept that is hardly penalised.
INTERCEPT = 10.0
# The softmax temperature: a model whose separation is this much lower gets 1/e of the weight.
# With a few dozen rare rows a separation is uncertain by about half of this.
TEMPERATURE = 0.8
# A model with less than this fraction of the best one's weight is not worth its time to predict.
MIN_WEIGHT = 0.1
# The AUC is clipped to this range, since one of 0 or 1 would mean an infinite separation.
AUC_RANGE = (0.01, 0.998)


@dataclass
class RidgeModel:
    """One ridge regression in the ensemble: its view's index, its kernel and its penalty.

    `separation` is the distance between the classes' held-out scores, in standard deviations.
    `weight` is its weight in the ensemble, divided by the standard deviation of those scores.
    """

    view: int
    kernel: str
    penalty: float
    separation: float
    weight: float


def basis_of(name: str, rows: Array, reference: Array) -> Array:
    """Return the features of standardised rows in which one of the `PENALTIES` kernels is linear.

    They are the channels for the linear one, and otherwise the kernels with the `reference` rows.
    A constant gives the regression an intercept.
    """
    if name == "linear":
        return np.column_stack([rows, np.ones(len(rows))])
    if name == "laplacian":
        rows = binned(rows, LAPLACIAN_CHANNELS)
        reference = binned(reference, LAPLACIAN_CHANNELS)
        # This is about the mean distance between two of the reference rows, whose mean is 0.
        bandwidth = np.sqrt(2) * np.abs(reference).mean(axis=0).sum() + 1e-12
        return np.exp(-cdist(rows, reference, "cityblock") / bandwidth) + INTERCEPT
    squared_distances = euclidean_distances(rows, reference, squared=True)
    return np.exp(-0.5 * squared_distances / rows.shape[1]) + INTERCEPT


def lift_of(name: str, basis: Array, centres: Array) -> Array:
    """Return the matrix that turns dual coefficients into those of the training rows' `basis`.

    `basis` times this is their kernel matrix: exactly if that is linear, and else by Nyström's
    approximation on the `centres`. So a regression needs no training row to score.
    """
    if name == "linear":
        return linear_lift(basis[:, :-1])
    to_features = whitening(basis_of(name, centres, centres))
    return to_features @ (basis @ to_features).T


def linear_lift(rows: Array) -> Array:
    """Return `lift_of` for the linear kernel of these rows."""
    return np.vstack([rows.T / rows.shape[1], np.full(len(rows), INTERCEPT)])


def _sqrt_row_weights(is_rare: Array) -> Array:
    """Return the square root of each row's weight.

    The weights are themselves the square roots of balanced class weights, so they go halfway to
    balancing the classes.
    """
    rare_fraction = np.clip(is_rare.mean(), 1e-6, 1 - 1e-6)
    return np.where(is_rare, 0.5 / rare_fraction, 0.5 / (1 - rare_fraction)) ** 0.25


def dual_coefficients(kernel: Array, is_rare: Array, penalty: float) -> Array:
    """Return the dual coefficients of a class-weighted kernel ridge regression on labels of ±1.

    The labels are centred, so that the scores do not move with a fold's share of rare rows.
    """
    weights = _sqrt_row_weights(is_rare) ** 2
    targets = 2.0 * is_rare - 1
    targets -= np.average(targets, weights=weights)
    return solve_ridge(kernel, targets, penalty, weights)


def leave_one_group_out_scores(
    kernel: Array, is_rare: Array, groups: Array, penalties: Array
) -> Array:
    """Return leave-one-group-out scores of kernel ridge regression, shaped (n_penalties, n_rows).

    `groups` holds each row's split group as an integer. All scores come in closed form from one
    eigendecomposition, with no refitting.
    """
    sqrt_weights = _sqrt_row_weights(is_rare)
    targets = 2.0 * is_rare - 1
    eigenvalues, eigenvectors = np.linalg.eigh(kernel * sqrt_weights * sqrt_weights[:, None])
    shrinkage = 1 / (np.maximum(eigenvalues, 0) + np.asarray(penalties)[:, None])
    duals = shrinkage * (eigenvectors.T @ (targets * sqrt_weights)) @ eigenvectors.T
    errors = duals / (shrinkage @ np.square(eigenvectors).T)
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    # The groups of one size are solved together, for all the penalties.
    for size in np.unique(sizes[sizes > 1]):
        rows = order[sizes == size].reshape(-1, size)
        blocks = (eigenvectors[rows] * shrinkage[:, None, None]) @ eigenvectors[rows].swapaxes(1, 2)
        errors[:, rows] = np.linalg.solve(blocks, duals[:, rows, None])[..., 0]
    return targets - errors / sqrt_weights


def _mean_without_group(is_rare: Array, groups: Array) -> Array:
    """Return for each row the weighted mean label of the rows in all other groups.

    Leaving out a rare group lowers this mean, and with it the group's scores. Unless it is taken
    off, a strong penalty looks worse than guessing.
    """
    weights = _sqrt_row_weights(is_rare) ** 2
    weighted = weights * (2.0 * is_rare - 1)
    remaining = weights.sum() - np.bincount(groups, weights)
    return ((weighted.sum() - np.bincount(groups, weighted)) / np.maximum(remaining, 1e-9))[groups]


def _separations(scores: Array, is_rare: Array) -> Array:
    """Return for each row of scores the distance between the classes, in standard deviations (d′).

    It averages an estimate from the AUC and one from the means, since the AUC alone stops at 1.
    """
    rare = scores[:, is_rare]
    others = scores[:, ~is_rare]
    mean_rank = rankdata(scores, axis=1)[:, is_rare].mean(axis=1)
    auc = (mean_rank - (is_rare.sum() + 1) / 2) / (~is_rare).sum()
    pooled_variance = (rare.var(axis=1) + others.var(axis=1)) / 2 + 1e-12
    from_means = (rare.mean(axis=1) - others.mean(axis=1)) / np.sqrt(pooled_variance)
    return (np.sqrt(2) * ndtri(np.clip(auc, *AUC_RANGE)) + from_means) / 2


def choose_members(
    kernels: dict[tuple[int, str], Array], is_rare: Array, groups: Array
) -> list[RidgeModel]:
    """Return a regression for each view and kernel that is good enough, best first, with weights.

    `kernels` has the training rows' kernel matrices by view and name, and `groups` each row's split
    group. Penalties and weights follow from how well leave-one-group-out scores separate the
    classes.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    intercepts = _mean_without_group(is_rare, groups)
    models = []
    for (view, name), kernel in kernels.items():
        held_out = leave_one_group_out_scores(kernel, is_rare, groups, PENALTIES[name]) - intercepts
        separations = _separations(held_out, is_rare)
        best = separations.argmax()
        inverse_std = 1 / (held_out[best].std() + 1e-9)
        penalty = float(PENALTIES[name][best])
        models.append(RidgeModel(view, name, penalty, float(separations[best]), inverse_std))
    models.sort(key=lambda model: -model.separation)
    weights = np.exp([(model.separation - models[0].separation) / TEMPERATURE for model in models])
    weights = weights[weights >= MIN_WEIGHT]
    models = models[: len(weights)]
    for model, weight in zip(models, weights / weights.sum(), strict=True):
        model.weight = float(model.weight * weight)
    return models
