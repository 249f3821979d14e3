"""Kernel ridge classifiers on several views of spectra, weighted by leave-one-group-out scores.

A view is one way of preprocessing the spectra; see `rarefold.spectra.views`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from rarefold._core.numerics import Array

# The ridge penalties tried with each kernel, in steps of ten.
PENALTIES = {"linear": 10.0 ** np.arange(-5, 3), "gaussian": 10.0 ** np.arange(-3, 1)}
# A constant in the kernel gives an intercept that is hardly penalised.
INTERCEPT = 10.0
# The softmax temperature: a member whose separation is this much lower gets 1/e of the weight.
TEMPERATURE = 0.15
# Averaging the best few is steadier than trusting the best, but each adds to the time to predict.
MAX_MEMBERS = 10
# The AUC is clipped to this range, since one of 0 or 1 would mean an infinite separation.
AUC_RANGE = (0.01, 0.998)


@dataclass
class Member:
    """One ridge regression in the ensemble: its view's index, its kernel and its penalty.

    `separation` is the distance between the classes' held-out scores, in standard deviations.
    `weight` is its weight in the ensemble, divided by the standard deviation of those scores.
    """

    view: int
    kernel: str
    penalty: float
    separation: float
    weight: float


def kernel_of(name: str, rows: Array, reference: Array) -> Array:
    """Return the "linear" or "gaussian" kernel matrix between standardised rows and `reference`.

    A constant is added, which gives the regression an intercept.
    """
    if name == "linear":
        return rows @ reference.T / rows.shape[1] + INTERCEPT
    squared_distances = euclidean_distances(rows, reference, squared=True)
    return np.exp(-0.5 * squared_distances / rows.shape[1]) + INTERCEPT


def _sqrt_row_weights(is_rare: Array) -> Array:
    """Return the square root of each row's weight.

    The weights are themselves the square roots of balanced class weights, so they go halfway to
    balancing the classes.
    """
    rare_fraction = np.clip(is_rare.mean(), 1e-6, 1 - 1e-6)
    return np.where(is_rare, 0.5 / rare_fraction, 0.5 / (1 - rare_fraction)) ** 0.25


def dual_coefficients(kernel: Array, is_rare: Array, penalty: float) -> Array:
    """Return the dual coefficients of a class-weighted kernel ridge regression on labels of ±1."""
    return np.linalg.solve(
        kernel + np.diag(penalty / _sqrt_row_weights(is_rare) ** 2), 2.0 * is_rare - 1
    )


def leave_one_group_out_scores(
    kernel: Array, is_rare: Array, units: Array, penalties: Array
) -> Array:
    """Return leave-one-group-out scores of kernel ridge regression, shaped (n_penalties, n_rows).

    `units` holds each row's split group as an integer. All scores come in closed form from one
    eigendecomposition, with no refitting.
    """
    sqrt_weights = _sqrt_row_weights(is_rare)
    targets = 2.0 * is_rare - 1
    eigenvalues, eigenvectors = np.linalg.eigh(kernel * sqrt_weights * sqrt_weights[:, None])
    larger_groups = [
        np.flatnonzero(units == group) for group in np.flatnonzero(np.bincount(units) > 1)
    ]
    scores = []
    for penalty in penalties:
        scaled = eigenvectors / (np.maximum(eigenvalues, 0) + penalty)
        dual = scaled @ (eigenvectors.T @ (targets * sqrt_weights))
        errors = dual / (scaled * eigenvectors).sum(axis=1)
        for rows in larger_groups:
            errors[rows] = np.linalg.solve(scaled[rows] @ eigenvectors[rows].T, dual[rows])
        scores.append(targets - errors / sqrt_weights)
    return np.array(scores)


def _separation(scores: Array, is_rare: Array) -> float:
    """Return the distance between the two classes' scores, in standard deviations (d′).

    It averages an estimate from the AUC and one from the means, since the AUC alone stops at 1.
    """
    rare = scores[is_rare]
    others = scores[~is_rare]
    auc = (rankdata(scores)[is_rare].mean() - (len(rare) + 1) / 2) / len(others)
    from_means = (rare.mean() - others.mean()) / np.sqrt((rare.var() + others.var()) / 2 + 1e-12)
    return float(np.sqrt(2) * ndtri(np.clip(auc, *AUC_RANGE)) + from_means) / 2


def choose_members(views: list[Array], is_rare: Array, units: Array) -> list[Member]:
    """Return the best combinations of view, kernel and penalty, best first, with their weights.

    `views` holds the standardised spectra under each preprocessing, and `units` each row's split
    group. Each combination is ranked by how well its leave-one-group-out scores separate the
    classes.
    """
    units = np.unique(units, return_inverse=True)[1]
    members = []
    for view, rows in enumerate(views):
        for name, penalties in PENALTIES.items():
            held_out = leave_one_group_out_scores(
                kernel_of(name, rows, rows), is_rare, units, penalties
            )
            for penalty, scores in zip(penalties, held_out, strict=True):
                separation = _separation(scores, is_rare)
                inverse_std = 1 / (scores.std() + 1e-9)
                members.append(Member(view, name, float(penalty), separation, inverse_std))
    members = sorted(members, key=lambda member: -member.separation)[:MAX_MEMBERS]
    weights = np.exp(
        [(member.separation - members[0].separation) / TEMPERATURE for member in members]
    )
    for member, weight in zip(members, weights / weights.sum(), strict=True):
        member.weight = float(member.weight * weight)
    return members
