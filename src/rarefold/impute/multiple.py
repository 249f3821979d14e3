"""Multiple imputation of the terms of a logistic regression, and Rubin's rules.

A gap is drawn from p(gap | the row's other terms) × p(outcome | all its terms). The second factor
is the regression itself, so the imputations cannot contradict it. In the first, the numbers have a
Gaussian mixture whose means are linear in the categories, and a category has a multinomial logit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import t as student
from sklearn.cluster import KMeans

from rarefold._core.numerics import Array, draw_seed
from rarefold.mixture.incomplete import Gaussians, Incomplete, estimate

# The chain forgets its state at about the rate of the missing information in each sweep.
BURN_IN = 15
SWEEPS_PER_DRAW = 3
# Several components follow skewed and clustered numbers. Each needs rows for its covariance.
MOST_COMPONENTS = 3
MIN_ROWS_PER_COMPONENT = 100
MIN_ROWS_PER_COLUMN = 10
COVARIANCE_RIDGE = 1e-4
# A rare outcome rejects more of the numbers that are proposed for its row, so it gets more.
RARE_PROPOSALS = 4
# A category's regression reads at most this many terms, which bounds the time.
MOST_PREDICTORS = 40
# A weak prior, in log-odds, keeps finite the effect of a level without a rare row.
PRIOR_PRECISION = 0.1
LONGEST_STEP = 2.0


def imputations(
    X: Array,
    y: Array,
    draws: int,
    rng: np.random.Generator,
    categories: Sequence[Array] = (),
    weights: Array | None = None,
    units: Array | None = None,
) -> Iterator[Array]:
    """Yield copies of `X` whose gaps are drawn anew, each under its own draw of the parameters.

    Parameters
    ----------
    X : ndarray of shape (n_samples, n_terms)
        NaN marks a gap. Every column varies. One with two values is only given those.
    y : ndarray of shape (n_samples,)
        1 for the rare outcome, and 0 for the other.
    draws : int
        The number of copies.
    rng : Generator
    categories : sequence of ndarray
        For each category, the positions of its 0/1 columns. Its reference level has none.
    weights : ndarray of shape (n_samples,), optional
    units : ndarray of shape (n_samples,), optional
        Rows with the same number count as one case in the parameters' uncertainty, and those of
        them that are equal share their draws. So do all of them, in a column that never varies
        within a case.

    Yields
    ------
    ndarray of shape (n_samples, n_terms)
    """
    case = np.arange(len(X)) if units is None else np.unique(units, return_inverse=True)[1]
    # Separate draws for a row's copies would average out, as if its gaps were nearly known.
    keys = np.column_stack([case, y, np.nan_to_num(X, nan=np.inf)])
    _, distinct, copy_of = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    chain = _Chain(X[distinct], y[distinct], categories, case[distinct], rng)
    weights = np.bincount(copy_of, weights)
    weights, case = weights / weights.mean(), case[distinct]
    for draw in range(draws):
        for _ in range(SWEEPS_PER_DRAW if draw else BURN_IN):
            # A fit under the weights of a Bayesian bootstrap is a draw of the parameters.
            chain.sweep(weights * rng.exponential(size=case.max() + 1)[case])
        yield np.where(np.isnan(X), chain.rows[copy_of, :-1] * chain.scale + chain.centre, X)


class _Category(NamedTuple):
    """A category with gaps, and the coefficients of each level's log-odds against the reference."""

    columns: Array
    missing: Array
    predictors: Array
    coefficients: Array


class _Chain:
    """A Gibbs sampler. `rows` has standardised numbers, 0/1 columns, and last a column of ones."""

    def __init__(
        self, X: Array, y: Array, categories: Sequence[Array], case: Array, rng: np.random.Generator
    ) -> None:
        self.y = y
        self.rng = rng
        # A patient's own value is one unknown, however many rows lack it. So those rows take the
        # same random numbers, while each keeps the distribution that its own terms give it.
        self.case = case
        by_case = pd.DataFrame(X).groupby(case)
        never_varies = ~(by_case.max() > by_case.min()).any()
        self.is_of_case = (never_varies & (by_case.count() > 1).any()).to_numpy()
        gaps = np.isnan(X)
        low, high = np.nanmin(X, axis=0), np.nanmax(X, axis=0)
        is_flag = (gaps | (low == X) | (high == X)).all(axis=0)
        self.centre = np.where(is_flag, low, np.nanmean(X, axis=0))
        self.scale = np.where(is_flag, high - low, np.nanstd(X, axis=0))
        self.rows = np.column_stack([(X - self.centre) / self.scale, np.ones(len(X))])
        self.numbers = np.flatnonzero(~is_flag)
        self.flags = np.flatnonzero(np.append(is_flag, True))
        alone = np.setdiff1d(np.arange(X.shape[1]), np.concatenate([[], *categories]))
        blocks = [block for block in (*categories, *alone[:, None]) if gaps[:, block].any()]
        for block in blocks:
            is_missing = gaps[:, block[0]]
            donors = rng.choice(np.flatnonzero(~is_missing), is_missing.sum())
            self.rows[np.ix_(is_missing, block)] = self.rows[np.ix_(donors, block)]
        self.categories = [
            self._category(block, gaps[:, block[0]]) for block in blocks if is_flag[block[0]]
        ]
        self.slopes = np.zeros(self.rows.shape[1])
        self.number_gaps = gaps[:, self.numbers]
        incomplete = np.flatnonzero(self.number_gaps.any(axis=1))
        self.turns = [incomplete, *[incomplete[y[incomplete] == 1]] * (RARE_PROPOSALS - 1)]
        self.proposed = np.concatenate(self.turns)
        self.leaders = [self._leaders(turn) for turn in self.turns]
        self.patterns = Incomplete(X[np.ix_(self.proposed, self.numbers)])
        self.mixture: Gaussians | None = None

    def sweep(self, weights: Array) -> None:
        """Refit every model to the rows as they stand, with these weights, and redraw every gap."""
        self.slopes += _newton_step(self.rows, self.y, weights, self.slopes)
        for category in self.categories:
            self._draw_levels(category, weights)
        if len(self.proposed):
            self._draw_numbers(weights)

    def _category(self, columns: Array, is_missing: Array) -> _Category:
        """Return a category that reads the terms most correlated with it, where it is known."""
        known = self.rows[~is_missing, :-1]
        known = (known - known.mean(axis=0)) / np.maximum(known.std(axis=0), 1e-9)
        order = np.argsort(-np.abs(known[:, columns].T @ known).max(axis=0), kind="stable")
        predictors = np.append(order[~np.isin(order, columns)][:MOST_PREDICTORS], known.shape[1])
        coefficients = np.zeros((len(columns), len(predictors)))
        return _Category(columns, np.flatnonzero(is_missing), predictors, coefficients)

    def _log_likelihood(self, log_odds: Array, positions: Array) -> Array:
        """Return that of the outcomes of the rows at `positions`, which lie along the last axis."""
        return -np.logaddexp(0, (1 - 2 * self.y[positions]) * log_odds)

    def _leaders(self, positions: Array) -> Array:
        """Return for each of these rows the index of the first among them that is of its case."""
        cases = self.case[positions]
        _, firsts, which = np.unique(cases, return_index=True, return_inverse=True)
        return firsts[which]

    def _draw_levels(self, category: _Category, weights: Array) -> None:
        columns, missing, predictors, coefficients = category
        known, levels = self.rows[:, predictors], self.rows[:, columns] == 1
        is_reference = ~levels.any(axis=1)
        # Each level against the reference alone estimates the multinomial logit (Begg and Gray).
        for is_level, own in zip(levels.T, coefficients, strict=True):
            pair = is_level | is_reference
            own += _newton_step(known[pair], is_level[pair], weights[pair], own)
        choices = np.eye(len(columns) + 1)[:, 1:]
        effects = self.slopes[columns]
        rest = self.rows[missing] @ self.slopes - levels[missing] @ effects
        log_chances = choices @ coefficients @ known[missing].T
        log_chances += self._log_likelihood(rest + (choices @ effects)[:, None], missing)
        noise = self.rng.gumbel(size=log_chances.shape)
        if self.is_of_case[columns].all():
            noise = noise[:, self._leaders(missing)]
        chosen = (log_chances + noise).argmax(axis=0)
        self.rows[np.ix_(missing, columns)] = choices[chosen]

    def _draw_numbers(self, weights: Array) -> None:
        """Propose the missing numbers from the mixture, and let the outcome accept or reject."""
        flags, numbers = self.rows[:, self.flags], self.rows[:, self.numbers]
        mixture = self._refitted_mixture(flags, numbers, weights)
        self.patterns.rows = numbers[self.proposed]
        uniform = np.vstack([*map(self._uniform, self.turns, self.leaders)])
        drawn = _given(mixture, flags[self.proposed]).draws(self.patterns, uniform[:, :-1])
        slopes = self.slopes[self.numbers]
        rest = flags @ self.slopes[self.flags]
        ends = np.cumsum([len(turn) for turn in self.turns])
        parts = np.split(drawn, ends[:-1]), np.split(uniform[:, -1], ends[:-1])
        for turn, proposal, chance in zip(self.turns, *parts, strict=True):
            old, new = (
                self._log_likelihood(rest[turn] + values @ slopes, turn)
                for values in (numbers[turn], proposal)
            )
            is_accepted = -np.log1p(-chance) > old - new
            numbers[turn[is_accepted]] = proposal[is_accepted]
        self.rows[:, self.numbers] = numbers

    def _uniform(self, turn: Array, leaders: Array) -> Array:
        """Return the rows' U(0, 1) draws: one for each number, for the component and to accept."""
        is_shared = self.number_gaps[turn] & self.is_of_case[self.numbers]
        is_shared = np.column_stack([is_shared, *[is_shared.any(axis=1)] * 2])
        uniform = self.rng.random(is_shared.shape)
        return np.where(is_shared, uniform[leaders], uniform)

    def _refitted_mixture(self, flags: Array, numbers: Array, weights: Array) -> Gaussians:
        """Run a round of EM, for a mixture whose `means` are regressions on the 0/1 columns."""
        if self.mixture is None:
            shares = self._clusters(numbers[:, self.number_gaps.any(axis=0)])
        else:
            shares = _given(self.mixture, flags).expect(Incomplete(numbers))[1]
        shares = shares * weights[:, None]
        weighted = [flags.T * share for share in shares.T]
        grams = np.array([own @ flags for own in weighted])
        products = np.array([own @ numbers for own in weighted])
        identity = np.eye(flags.shape[1])
        common = np.linalg.solve(
            grams.sum(axis=0) + PRIOR_PRECISION * identity, products.sum(axis=0)
        )
        # One row's worth of the common regression stands in for a level that a component lacks.
        slopes = np.linalg.solve(grams + identity, products + common)
        mixture = estimate(list(numbers - flags @ slopes), shares, COVARIANCE_RIDGE)
        self.mixture = replace(mixture, means=slopes)
        return self.mixture

    def _clusters(self, incomplete: Array) -> Array:
        """Return each row's membership of the first components, by the columns that have gaps."""
        needed = max(MIN_ROWS_PER_COMPONENT, MIN_ROWS_PER_COLUMN * self.rows.shape[1])
        size = max(1, min(MOST_COMPONENTS, len(incomplete) // needed))
        k_means = KMeans(size, n_init=1, max_iter=10, random_state=draw_seed(self.rng))
        return np.eye(size)[k_means.fit_predict(incomplete)]


def _given(mixture: Gaussians, flags: Array) -> Gaussians:
    """Return a mixture of regressions as that of the rows with these 0/1 columns."""
    return replace(mixture, means=flags @ mixture.means)


def _newton_step(X: Array, y: Array, weights: Array, coefficients: Array) -> Array:
    """Return one step towards a logistic regression's fit, which is enough from so near it."""
    probabilities = expit(X @ coefficients)
    weighted = X * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
    information = weighted.T @ weighted + PRIOR_PRECISION * np.eye(X.shape[1])
    gradient = X.T @ (weights * (y - probabilities)) - PRIOR_PRECISION * coefficients
    step = np.linalg.solve(information, gradient)
    return step / max(1, np.abs(step).max() / LONGEST_STEP)


def pooled(estimates: Array, variances: Array, freedom: float) -> tuple[Array, Array]:
    """Return 95% limits by Rubin's rules, and the fraction of missing information, for each term.

    The arrays have a row for each imputation, or one row if there are no gaps. `freedom` is the
    degrees of freedom without gaps, which Barnard and Rubin's rule lowers.
    """
    draws = len(estimates)
    between = (1 + 1 / draws) * estimates.var(axis=0, ddof=int(draws > 1))
    total = variances.mean(axis=0) + between
    share = between / total
    left = np.full(len(total), float(freedom))
    if draws > 1:
        observed = (freedom + 1) / (freedom + 3) * freedom * (1 - share)
        left = np.maximum(1, 1 / (share**2 / (draws - 1) + 1 / observed))
    margins = student.ppf(0.975, left) * np.sqrt(total)
    limits = estimates.mean(axis=0)[:, None] + np.outer(margins, [-1, 1])
    return limits, 1 - (1 - share) * ((left + 1) / (left + 3)) / ((freedom + 1) / (freedom + 3))
