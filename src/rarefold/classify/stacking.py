"""Stacking: adjusting the weights of a blend's members on their out-of-fold scores."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from rarefold._core.numerics import Array, generator, subsample_classes

# The L2 penalty on moving the weights from their defaults, against the log-loss summed over rows.
# With few rare rows it keeps the weights near the defaults, and with hundreds it hardly counts.
PENALTY = 4.0
# With no more rare rows than this, fitted weights would mostly follow noise.
FEWEST_RARE_ROWS = 30
# Fitted scores that vary less than this show that no member predicts the labels.
SMALLEST_SPREAD = 1e-3
# A few weights need no more rows than this. The largest classes are thinned, and weighted back up.
MOST_ROWS = 100_000


def weighted_sum(member_scores: Array, shares: Array) -> Array:
    """Return the blend's score: the members, along the last axis, weighted by `shares`."""
    return member_scores @ shares


def fit_shares(
    member_scores: Array, codes: Array, usual: Array, weights: Array | None = None
) -> Array:
    """Return a weight of at least 0 for each member, fitted by a penalised logistic regression.

    The penalty pulls the weights towards a multiple of the default weights, which are returned
    unchanged if there are too few rare rows. The result is rescaled so that the blend's scores
    have the same standard deviation as with the defaults. Weights fitted on different folds can
    then share one calibration.

    Parameters
    ----------
    member_scores : ndarray of shape (n_rows, n_members) or (n_rows, n_classes, n_members)
        Out-of-fold scores. The first shape is for two classes.
    codes : ndarray of shape (n_rows,)
        The class indices.
    usual : ndarray of shape (n_members,)
        The members' default weights.
    weights : ndarray of shape (n_rows,), optional
        The rows' weights.
    """
    scores = member_scores[:, None] if member_scores.ndim == 2 else member_scores
    scored_classes = np.arange(scores.shape[1]) if scores.shape[1] > 1 else [1]
    truth = codes[:, None] == scored_classes
    if min(truth.sum(), (~truth).sum()) <= FEWEST_RARE_ROWS or not truth.any(axis=0).all():
        return usual
    n_members = len(usual)
    centred = scores - scores.mean(axis=0)
    member_spreads = centred.std(axis=(0, 1)) + 1e-12
    default_spread = (centred @ usual).std() + 1e-12
    defaults = usual * member_spreads / default_spread
    class_rates = truth.mean(axis=0)
    # Only the search is thinned. The spreads come from every row, so that all folds share a scale.
    kept = subsample_classes(codes, MOST_ROWS, generator(0))
    rows_for_each_kept = np.bincount(codes) / np.maximum(np.bincount(codes[kept]), 1)
    all_weights = np.ones(len(codes)) if weights is None else weights / weights.mean()
    row_weights = (all_weights * rows_for_each_kept[codes])[kept, None]
    standardised = centred[kept] / member_spreads
    truth = truth[kept]

    def loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        slopes, default_scale, intercepts = np.split(parameters, [n_members, n_members + 1])
        log_odds = standardised @ slopes + intercepts
        deviation = slopes - default_scale * defaults
        residuals = row_weights * (expit(log_odds) - truth)
        log_loss = (row_weights * (np.logaddexp(0, log_odds) - truth * log_odds)).sum()
        gradient = np.r_[
            np.tensordot(residuals, standardised, 2) + 2 * PENALTY * deviation,
            -2 * PENALTY * deviation @ defaults,
            residuals.sum(axis=0),
        ]
        return log_loss + PENALTY * deviation @ deviation, gradient

    start = np.r_[defaults, 1, np.log(class_rates + 1e-9)]
    bounds = [(0, None)] * (n_members + 1) + [(None, None)] * truth.shape[1]
    optimum = minimize(loss_and_gradient, start, jac=True, bounds=bounds).x
    fitted = optimum[:n_members] / member_spreads
    fitted_spread = (centred @ fitted).std()
    return fitted * default_spread / fitted_spread if fitted_spread > SMALLEST_SPREAD else usual
