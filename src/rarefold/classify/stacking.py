"""Letting held-out rows move the shares of a blend's members."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rarefold._core.numerics import Array

# The price of moving a share, in units of one rare row's log-loss. With few rare rows it keeps
# the shares where they usually do best, and with hundreds it hardly counts.
STIFFNESS = 4.0
FEWEST_RARE_ROWS = 30


def weighted_sum(member_scores: Array, shares: Array) -> Array:
    """`member_scores` has a member in each position of its last axis."""
    return member_scores @ shares


def fit_shares(
    member_scores: Array, codes: Array, usual: Array, weights: Array | None = None
) -> Array:
    """Shares of at least 0, by a logistic regression that is pulled towards the usual ones.

    They give the blend the spread that the usual ones give it, so that shares fitted on
    different folds can be calibrated together.
    """
    scores = member_scores[:, None] if member_scores.ndim == 2 else member_scores
    truth = codes[:, None] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else [1])
    if min(truth.sum(), (~truth).sum()) <= FEWEST_RARE_ROWS or not truth.any(axis=0).all():
        return usual
    centred = scores - scores.mean(axis=0)
    spreads, blend_spread = centred.std(axis=(0, 1)) + 1e-12, (centred @ usual).std() + 1e-12
    members, start = centred / spreads, usual * spreads / blend_spread
    mass = (np.ones(len(codes)) if weights is None else weights / weights.mean())[:, None]

    def loss(point: Array) -> tuple[float, Array]:
        shares, scale, intercepts = np.split(point, [len(usual), len(usual) + 1])
        odds, moved = members @ shares + intercepts, shares - scale * start
        error = mass * (expit(odds) - truth)
        value = (mass * (np.logaddexp(0, odds) - truth * odds)).sum() + STIFFNESS * moved @ moved
        of_shares = np.tensordot(error, members, 2) + 2 * STIFFNESS * moved
        return value, np.r_[of_shares, -2 * STIFFNESS * moved @ start, error.sum(axis=0)]

    first = np.r_[start, 1, np.log(truth.mean(axis=0) + 1e-9)]
    bounds = [(0, None)] * (len(usual) + 1) + [(None, None)] * truth.shape[1]
    shares = minimize(loss, first, jac=True, bounds=bounds).x[: len(usual)] / spreads
    spread = (centred @ shares).std()
    return shares * blend_spread / spread if spread > 1e-3 else usual
