"""Ridge regressions on several views of the spectra, weighed by how they do on groups left out."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata
from sklearn.metrics.pairwise import euclidean_distances

from rarefold._core.numerics import Array

PENALTIES = {"linear": 10.0 ** np.arange(-5, 3), "gaussian": 10.0 ** np.arange(-3, 1)}
# A constant in the kernel gives an intercept that is hardly penalised.
INTERCEPT = 10.0
# A member whose classes lie this many standard deviations less apart weighs 1/e as much.
SOFTNESS = 0.15
MOST_MEMBERS = 10


@dataclass
class Member:
    """`separation` is in standard deviations, and `weight` allows for its scores' spread."""

    view: int
    kernel: str
    penalty: float
    separation: float
    weight: float


def kernel_of(name: str, rows: Array, reference: Array) -> Array:
    """For standardised views."""
    if name == "linear":
        return rows @ reference.T / rows.shape[1] + INTERCEPT
    return (
        np.exp(-0.5 * euclidean_distances(rows, reference, squared=True) / rows.shape[1])
        + INTERCEPT
    )


def _roots(is_rare: Array) -> Array:
    """Of the rows' weights, which go halfway to balancing the classes."""
    share = np.clip(is_rare.mean(), 1e-6, 1 - 1e-6)
    return np.where(is_rare, 0.5 / share, 0.5 / (1 - share)) ** 0.25


def dual_coefficients(kernel: Array, is_rare: Array, penalty: float) -> Array:
    return np.linalg.solve(kernel + np.diag(penalty / _roots(is_rare) ** 2), 2.0 * is_rare - 1)


def scores_with_units_left_out(
    kernel: Array, is_rare: Array, units: Array, penalties: Array
) -> Array:
    """For each penalty, each row's score from the regression fitted without its unit."""
    roots, targets = _roots(is_rare), 2.0 * is_rare - 1
    values, vectors = np.linalg.eigh(kernel * roots * roots[:, None])
    shared = [np.flatnonzero(units == unit) for unit in np.flatnonzero(np.bincount(units) > 1)]
    scores = []
    for penalty in penalties:
        scaled = vectors / (np.maximum(values, 0) + penalty)
        dual = scaled @ (vectors.T @ (targets * roots))
        errors = dual / (scaled * vectors).sum(axis=1)
        for rows in shared:
            errors[rows] = np.linalg.solve(scaled[rows] @ vectors[rows].T, dual[rows])
        scores.append(targets - errors / roots)
    return np.array(scores)


def _separation(scores: Array, is_rare: Array) -> float:
    """From the AUC and from the means, since the AUC alone stops at 1."""
    rare, others = scores[is_rare], scores[~is_rare]
    area = (rankdata(scores)[is_rare].mean() - (len(rare) + 1) / 2) / len(others)
    apart = (rare.mean() - others.mean()) / np.sqrt((rare.var() + others.var()) / 2 + 1e-12)
    return float(np.sqrt(2) * ndtri(np.clip(area, 0.01, 0.998)) + apart) / 2


def choose_members(views: list[Array], is_rare: Array, units: Array) -> list[Member]:
    """Best first."""
    units, members = np.unique(units, return_inverse=True)[1], []
    for view, rows in enumerate(views):
        for name, penalties in PENALTIES.items():
            left_out = scores_with_units_left_out(
                kernel_of(name, rows, rows), is_rare, units, penalties
            )
            members += [
                Member(
                    view,
                    name,
                    float(penalty),
                    _separation(scores, is_rare),
                    1 / (scores.std() + 1e-9),
                )
                for penalty, scores in zip(penalties, left_out, strict=True)
            ]
    members = sorted(members, key=lambda member: -member.separation)[:MOST_MEMBERS]
    shares = np.exp([(member.separation - members[0].separation) / SOFTNESS for member in members])
    for member, share in zip(members, shares / shares.sum(), strict=True):
        member.weight = float(member.weight * share)
    return members
