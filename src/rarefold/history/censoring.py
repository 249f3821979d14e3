"""Inverse-probability-of-censoring weights (Robins and Rotnitzky, 1992).

A row that left before the horizon has no outcome. Its weight passes to the rows like it that were
still followed, so that those stand for the whole cohort.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.stats import chi2
from sklearn.linear_model import LogisticRegression

from rarefold._core.numerics import Array
from rarefold.history.reach import Kind, kinds_of_rows
from rarefold.schema.column import CATEGORY, DATE, DURATION, FLAG, NUMBER
from rarefold.schema.repeats import are_sites
from rarefold.schema.schema import Schema
from rarefold.schema.splits import FOLLOWED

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
# Where leaving depends on the risk, each stratum is divided into at most this many bands of it.
MAX_BANDS = 10
# A site has its own censoring if this many of its rows reached the horizon. The others share one.
MIN_FOLLOWED = 5
# A kind of row is out of reach if no row stands for this many of its rows, and for this fraction.
MAX_LOST_ROWS, MAX_LOST_FRACTION = 5, 0.1


@dataclass(frozen=True)
class Censoring:
    """How long a cohort's rows were followed, and the weights that make up for those who left.

    Attributes
    ----------
    followed : ndarray
        Each row's length of follow-up, negated if it ended in the event.
    columns : DataFrame
        What may tell how long a row was followed.
    site : str or None
        The one of the `columns` whose levels each have their own censoring.
    """

    followed: Array
    horizon: float
    columns: pd.DataFrame
    site: str | None

    @classmethod
    def of(cls, rows: pd.DataFrame, schema: Schema) -> Self:
        """Return the censoring of conformed rows, among which are those that have no outcome."""
        site = schema.site
        if not site and schema.group in rows and are_sites(rows[schema.group], rows[schema.target]):
            site = schema.group
        names = [*schema.of_kind(NUMBER, DURATION, FLAG, CATEGORY, DATE), schema.time, site]
        columns = rows[[name for name in dict.fromkeys(names) if name in rows]]
        site = site if site in rows else None
        if site:
            columns = columns.astype({site: "str"})
        return cls(rows[FOLLOWED].to_numpy(), schema.horizon, columns, site)

    @cached_property
    def is_event(self) -> Array:
        return np.signbit(self.followed) & (-self.followed <= self.horizon)

    @cached_property
    def is_censored(self) -> Array:
        return ~self.is_event & (np.abs(self.followed) < self.horizon)

    @property
    def has_reached(self) -> Array:
        """Whether each row was followed to the horizon without an event."""
        return ~self.is_event & ~self.is_censored

    @cached_property
    def kinds(self) -> list[Kind]:
        """The kinds of rows that one curve for all would give too much weight, or too little."""
        if not self.is_censored.any():
            return [Kind(~self.is_censored, [])]
        # Where the curve suits a kind of row, these have a mean of 1, whatever its risk.
        return kinds_of_rows(self.columns, self._plain_weights(slice(None)), self._is_out_of_reach)

    @cached_property
    def out_of_reach(self) -> list[Kind]:
        """The kinds of rows whose risk cannot be known, since too few reached the horizon."""
        return [kind for kind in self.kinds if self._is_out_of_reach(kind.rows)]

    @cached_property
    def strata(self) -> Array:
        """Each row's censoring curve: that of its kind, at its site."""
        kinds = np.argmax([kind.rows for kind in self.kinds], axis=0)
        if not self.site:
            return kinds
        sites = pd.factorize(self.columns[self.site], use_na_sentinel=False)[0]
        cells = sites * len(self.kinds) + kinds
        has_own = np.bincount(cells, self.has_reached)[cells] >= MIN_FOLLOWED
        return pd.factorize(np.where(has_own, cells, -1 - kinds))[0]

    @cached_property
    def hazards(self) -> Array:
        """Each row's relative hazard of leaving, from a Cox regression. All are 1 without one."""
        return self._risk_sets(slice(None), self.strata).hazards(self._terms)

    @cached_property
    def is_unbalanced(self) -> bool:
        """Whether the weighted rows are significantly more or less at risk than the cohort.

        Cox's test misses that if, say, the old leave later at first and sooner in the end.
        """
        errors = (self._inverse_chances * ~self.is_censored - 1) * self._excess_risk
        return bool(errors.sum() ** 2 > chi2.isf(SIGNIFICANCE, 1) * (errors @ errors))

    def weights(self) -> Array:
        """Return for each row 1 over its chance of still being followed just before its time.

        If those are unbalanced, each band of risk gets its own curve.
        """
        if not self.is_unbalanced:
            return self._inverse_chances
        ranks = pd.Series(self._excess_risk).groupby(self.strata).rank(pct=True).to_numpy()
        bands = np.zeros(len(ranks), int)
        for n_bands in range(2, MAX_BANDS + 1):
            finer = np.minimum(ranks * n_bands, n_bands - 1).astype(int)
            reached = pd.Series(self.has_reached).groupby([self.strata, finer]).transform("sum")
            fewest = reached.groupby(self.strata).transform("min")
            bands = np.where(fewest >= MIN_FOLLOWED, finer, bands)
        return self._risk_sets(slice(None), self.strata * MAX_BANDS + bands).weights(self.hazards)

    def describe(self) -> str:
        """Return a paper's phrase for where the chance of still being followed came from."""
        divided_by = [self.site, *(name for kind in self.kinds for name, _ in kind.conditions)]
        names = " and ".join(", ".join(filter(None, dict.fromkeys(divided_by))).rsplit(", ", 1))
        is_cox = (self.hazards != 1).any()
        model = "a Cox regression on the predictors" if is_cox else "Kaplan and Meier's estimate"
        tree = ", as a regression tree divided them" * (len(self.kinds) > 1)
        strata = f", in strata by {names}{tree}" * bool(self.strata.any())
        bands = ", within bands of a logistic risk score"
        return model + strata + bands * self.is_unbalanced

    def at(self, horizon: float) -> Self:
        return replace(self, horizon=horizon)

    def without(self, names: list[str]) -> Self:
        return replace(self, columns=self.columns.drop(columns=names))

    @cached_property
    def _terms(self) -> Array:
        return _design(self.columns.drop(columns=self.site or []))

    @cached_property
    def _inverse_chances(self) -> Array:
        return self._risk_sets(slice(None), self.strata).weights(self.hazards)

    @cached_property
    def _excess_risk(self) -> Array:
        """Each row's risk by a small logistic regression, less its stratum's. Out of reach, 0."""
        is_in_reach = ~np.any([kind.rows for kind in self.out_of_reach], axis=0)
        is_known = ~self.is_censored & is_in_reach
        y, weights = self.is_event[is_known], self._inverse_chances[is_known]
        n_terms = min(self._terms.shape[1], min(y.sum(), (~y).sum()) // ROWS_PER_TERM)
        if not (n_terms and self.is_censored.any()):
            return np.zeros(len(is_known))
        scores = (weights * (y - np.average(y, weights=weights))) @ self._terms[is_known]
        terms = self._terms[:, np.argsort(-np.abs(scores), kind="stable")[:n_terms]]
        fit = LogisticRegression(solver="newton-cholesky").fit(terms[is_known], y, weights)
        risk = pd.Series(fit.predict_proba(terms)[:, 1])
        return (risk - risk.groupby(self.strata).transform("mean")).to_numpy() * is_in_reach

    def _is_out_of_reach(self, rows: Array) -> bool:
        n_lost = rows.sum() - self._plain_weights(rows).sum()
        if not self.has_reached[rows].any():  # a last death would take all the others' weight
            n_lost = self.is_censored[rows].sum()
        is_lost = n_lost >= max(MAX_LOST_ROWS, MAX_LOST_FRACTION * rows.sum())
        return is_lost or not self.has_reached.any()

    def _plain_weights(self, rows: Array | slice) -> Array:
        """Return some rows' weights by their own Kaplan-Meier curve, and 0 for the censored."""
        return self._risk_sets(rows).weights(1.0) * ~self.is_censored[rows]

    def _risk_sets(self, rows: Array | slice, strata: Array | None = None) -> "RiskSets":
        times = np.minimum(np.abs(self.followed[rows]), self.horizon)
        return RiskSets(times, self.is_censored[rows], self.is_event[rows], strata)


class RiskSets:
    """The rows that could leave at each time in each stratum. At equal times an event is first."""

    def __init__(
        self, times: Array, is_censored: Array, is_event: Array, strata: Array | None = None
    ) -> None:
        distinct, ranks = np.unique(times, return_inverse=True)
        keys = ranks if strata is None else strata * len(distinct) + ranks
        keys, self.step = np.unique(keys, return_inverse=True)
        self.stratum_of_step = keys // len(distinct)
        self.is_censored, self.is_event = is_censored, is_event
        self.n_censored = np.bincount(self.step, is_censored)

    def _running(self, by_step: Array, order: int = 1) -> Array:
        """Return the running totals within each stratum, forwards in time or with -1 backwards."""
        totals = pd.Series(by_step[::order]).groupby(self.stratum_of_step[::order]).cumsum()
        return totals.to_numpy()[::order]

    def _at_risk(self, hazards: Array) -> Array:
        later = self._running(np.bincount(self.step, hazards), -1)
        return np.maximum(later - np.bincount(self.step, hazards * self.is_event), 1e-12)

    def hazards(self, design: Array) -> Array:
        """Return a Cox regression's relative hazards, or ones if `design` does not predict them."""
        step, is_censored = self.step, self.is_censored

        def loss(slopes: Array) -> tuple[float, Array]:
            """Return the negative partial log-likelihood with its prior, and the gradient."""
            hazards = np.exp((design @ slopes).clip(-30, 30))
            totals = self._at_risk(hazards)
            jumps = self.n_censored / totals
            expected = hazards * (self._running(jumps)[step] - self.is_event * jumps[step])
            value = self.n_censored @ np.log(totals) - np.log(hazards[is_censored]).sum()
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
        return np.exp(design @ slopes)

    def weights(self, hazards: Array | float) -> Array:
        """Return 1 over each row's chance of staying. With equal `hazards` it is Kaplan-Meier's."""
        hazards = np.broadcast_to(hazards, len(self.step))
        jumps = np.log1p(-(self.n_censored / self._at_risk(hazards)).clip(max=1 - 1e-12))
        log_staying = (self._running(jumps) - jumps)[self.step]
        return np.exp(np.minimum(-hazards * log_staying, np.log(MAX_WEIGHT)))


def _design(given: pd.DataFrame) -> Array:
    """Return the standardised numbers and frequent levels that may predict who leaves early."""
    columns = []
    for _, values in given.items():
        if values.dtype.kind in "mM":
            columns.append((values - values.min()).dt.total_seconds())
        elif values.dtype.kind in "fiu":
            columns.append(values.where(np.isfinite(values)))
        else:
            fractions = values.value_counts(normalize=True)[1:]
            columns += [
                values == level for level in fractions.index[fractions > MIN_LEVEL_FRACTION]
            ]
    table = pd.DataFrame(dict(enumerate(columns)), given.index, dtype=float)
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
