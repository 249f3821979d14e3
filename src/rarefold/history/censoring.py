"""Inverse-probability-of-censoring weights (Robins and Rotnitzky, 1992).

A row that left before the horizon has no outcome. Its weight passes to the rows like it that were
still followed, so that those stand for the whole cohort.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import chi2

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.schema.column import CATEGORY, DURATION, FLAG, NUMBER
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.splits import FOLLOWED, UNKNOWN

# The column of a conformed table with these weights.
WEIGHT = "rarefold:weight"
# Who leaves early is modelled by the columns only if they explain it at this level of significance.
SIGNIFICANCE = 0.05
# That model has a term for each this many censored rows at most, and a standard normal prior.
ROWS_PER_TERM = 10
# A level of a category gets a term if it has this fraction of the rows.
MIN_LEVEL_FRACTION = 0.05
# No row stands for more than this many, since one such row would rule every figure.
MAX_WEIGHT = 50.0


def with_censoring_weights(rows: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return the conformed rows whose outcome at the horizon is known, with the column `WEIGHT`."""
    codes = rows[schema.target].to_numpy()
    if not (codes == 0).any():
        raise RarefoldError(
            f"No row was followed to the horizon of {schema.horizon:g} without an event, so the "
            f"risk by then cannot be known. Shorten data.horizon, which is in the unit of "
            f"{schema.follow_up!r}."
        )
    times = np.minimum(rows[FOLLOWED].abs().to_numpy(), schema.horizon)
    weights = censoring_weights(times, codes == UNKNOWN, codes == 1, _design(rows, schema))
    return rows.assign(**{WEIGHT: weights})[codes != UNKNOWN]


def censoring_weights(times: Array, is_censored: Array, is_event: Array, design: Array) -> Array:
    """Return for each row 1 over its chance of still being followed just before its time.

    The chance is Kaplan and Meier's or, if the `design` predicts censoring, a Cox regression's. At
    equal times an event comes before a censoring.
    """
    distinct, step = np.unique(times, return_inverse=True)
    n_censored = np.bincount(step, is_censored)

    def at_risk(hazards: Array) -> Array:
        later = np.bincount(step, hazards)[::-1].cumsum()[::-1]
        return np.maximum(later - np.bincount(step, hazards * is_event), 1e-12)

    def loss(slopes: Array) -> tuple[float, Array]:
        """Return the negative partial log-likelihood with its prior, and the gradient."""
        hazards = np.exp((design @ slopes).clip(-30, 30))
        totals = at_risk(hazards)
        jumps = n_censored / totals
        expected = hazards * (jumps.cumsum()[step] - is_event * jumps[step])
        value = n_censored @ np.log(totals) - np.log(hazards[is_censored]).sum()
        return value + slopes @ slopes / 2, design.T @ (expected - is_censored) + slopes

    # The terms that are most related to leaving come first.
    n_candidates = design.shape[1]
    strongest = np.argsort(-np.abs(loss(np.zeros(n_candidates))[1]), kind="stable")
    design = design[:, strongest[: is_censored.sum() // ROWS_PER_TERM]]
    slopes = np.zeros(design.shape[1])
    if len(slopes):
        fit = minimize(loss, slopes, jac=True, method="L-BFGS-B")
        if chi2.sf(2 * (loss(slopes)[0] - fit.fun), n_candidates) < SIGNIFICANCE:
            slopes = fit.x
    hazards = np.exp(design @ slopes)
    jumps = (n_censored / at_risk(hazards)).clip(max=1 - 1e-12)
    log_staying = np.append(0, np.log1p(-jumps).cumsum())[: len(distinct)]
    return np.exp(np.minimum(-hazards * log_staying[step], np.log(MAX_WEIGHT)))


def _design(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return the standardised numbers and frequent levels that may predict who leaves early."""
    columns = []
    for name in [*schema.of_kind(NUMBER, DURATION, FLAG, CATEGORY), schema.site]:
        if name is None or name not in rows:
            continue
        values = rows[name]
        if name != schema.site and (schema.features[name] == parse.NUMBER):
            columns.append(values.where(np.isfinite(values)))
        else:
            fractions = values.value_counts(normalize=True)[1:]
            columns += [
                values == level for level in fractions.index[fractions > MIN_LEVEL_FRACTION]
            ]
    table = pd.DataFrame(dict(enumerate(columns)), rows.index, dtype=float)
    table = table.loc[:, table.std() > 0]
    return ((table - table.mean()) / table.std()).fillna(0).clip(-4, 4).to_numpy()


def weights_of(rows: pd.DataFrame) -> Array | None:
    """Return the rows' censoring weights, scaled to a mean of 1, or None if they have none."""
    return (rows[WEIGHT] / rows[WEIGHT].mean()).to_numpy() if WEIGHT in rows else None


def as_if_followed(rows: pd.DataFrame, codes: Array, risk: Array) -> Array:
    """Return positions in which each row occurs about as often as its weight says, or once each.

    Rounding runs along each class in order of risk. So the weight above any threshold is right to
    within one row, and the figures that count rows hold for the whole cohort.
    """
    if WEIGHT not in rows:
        return np.arange(len(rows))
    order = np.lexsort((risk, codes))
    copies = np.diff(np.round(rows[WEIGHT].to_numpy()[order].cumsum()), prepend=0)
    return np.sort(np.repeat(order, copies.astype(int)))
