"""Imputation by a Gaussian mixture fitted on incomplete rows."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

from rarefold._core.errors import RarefoldError, require_choice, require_number
from rarefold._core.numerics import Array, at_most, draw_seed, generator, row_noise
from rarefold.impute.base import Imputer, StandardisedColumns
from rarefold.mixture.incomplete import Gaussians, Incomplete, estimate

# The constants are judgements. Most trade the accuracy of the imputed values against time.
# The ridges to choose from, in roughly even steps on a log scale, and the one to start at.
RIDGES = (1e-5, 1e-4, 1e-3, 0.004, 0.015, 0.05, 0.15, 0.4, 1.2, 4.0)
FIRST_RIDGE = 0.05
# The most rows on which the mixture is fitted, and on which its size and ridge are chosen.
FIT_ROWS = 20_000
CHOICE_ROWS = 4_000
# Inverting a covariance matrix takes time that grows with the cube of the number of columns.
MAX_COLUMNS = 3_000
# Rows are imputed in chunks of this many cells, over all components, to bound the memory used.
CHUNK_CELLS = 2_000_000
# The numbers of components that are tried after one. Each needs rows for its covariance matrix.
LARGER_SIZES = (3, 8)
MIN_ROWS_PER_COMPONENT = 40
MIN_ROWS_PER_COLUMN = 4
# A larger mixture costs more, so it must lower the squared error by at least this fraction.
MIN_IMPROVEMENT = 0.04
# A fifth of the rows are held out for validation. In a wide table fewer are enough: as many as
# have this many cells, but at least this many rows.
VALIDATION_CELLS = 60_000
MIN_VALIDATION_ROWS = 100
# A small validation set is repeated, with other cells hidden each time, up to about this size.
REPEATED_CELLS = 20_000
MAX_REPEATS = 10
HIDDEN_FRACTION = 0.1
# Errors are capped at this many standard deviations, so that one outlier cannot decide.
MAX_CELL_ERROR = 4
# A ridge biases the covariance, so errors within this fraction are a tie that the smaller wins.
RIDGE_TIE = 0.001


class EMImputer(Imputer):
    """Impute from a Gaussian mixture, fitted to the incomplete rows by expectation-maximisation.

    Categories are one-hot encoded in the mixture, and a missing one becomes the most likely.
    Imputed numbers stay within the range seen in training.

    Parameters
    ----------
    n_components : int, optional
        By default chosen, like `ridge`, by the error on hidden cells of held-out rows.
    ridge : float, optional
        Added to the diagonal of each covariance, on standardised columns.
    fill : {"mean", "draw"}, default="mean"
        Conditional means have the least error. Draws keep the columns' variance.
    max_iter : int, default=100
        The most rounds of EM.
    tol : float, default=0.015
        EM has converged when a round moves the imputed values by less than this many standard
        deviations.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    n_components_ : int
    ridge_ : float
        The values that were given or chosen.
    converged_ : bool
    n_iter_ : int
        The rounds of EM that were run.
    weights_, means_, covariances_ : ndarray
        The mixture in the columns' units, over the columns that vary, with categories one-hot.

    See Also
    --------
    RegressionImputer : For wider tables.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> X = np.outer(np.arange(50.0), [1, 2])
    >>> X[10, 1] = np.nan
    >>> EMImputer(random_state=0).fit_transform(X)[10].round().tolist()
    [10.0, 20.0]
    """

    def __init__(
        self,
        *,
        n_components: int | None = None,
        ridge: float | None = None,
        fill: str = "mean",
        max_iter: int = 100,
        tol: float = 0.015,
        add_indicator: bool = False,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.fill = fill
        self.max_iter = max_iter
        self.tol = tol
        self.add_indicator = add_indicator
        self.random_state = random_state

    def _check_parameters(self, frame: pd.DataFrame) -> None:
        if self.n_components is not None:
            require_number("n_components", self.n_components, 1, whole=True)
        if self.ridge is not None:
            require_number("ridge", self.ridge, above=True)
        require_choice("fill", self.fill, ("mean", "draw"))
        require_number("max_iter", self.max_iter, 1, whole=True)
        require_number("tol", self.tol)

    def _learn(self, values: Array) -> None:
        rng = generator(self.random_state)
        self.design_ = StandardisedColumns(values, self.categories_)
        self.seed_ = draw_seed(rng)
        self.converged_ = True
        self.n_iter_ = 1
        self.mixture_: Gaussians | None = None
        n_columns = len(self.design_.owner)
        if n_columns > MAX_COLUMNS:
            raise RarefoldError(
                f"EM cannot scale to {n_columns:,} columns (the limit is {MAX_COLUMNS:,}). "
                "Use the regression imputer or the median."
            )
        if n_columns == 0:
            return
        rows = self.design_.expand(values[at_most(np.arange(len(values)), FIT_ROWS, rng)])
        mixture = self._initial_mixture(rows, rng)
        data = Incomplete(rows)
        previous = None
        for n_rounds in range(1, self.max_iter + 1):
            mixture, filled = mixture.step(data)
            current = filled[data.gaps] if data.gaps.any() else mixture.means
            self.n_iter_ = n_rounds
            self.converged_ = previous is not None and _rms(current - previous) <= self.tol
            if self.converged_:
                break
            previous = current
        else:
            message = f"EM did not converge in {self.max_iter} rounds. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.mixture_ = mixture
        self.weights_ = mixture.weights
        self.n_components_ = len(mixture.weights)
        self.ridge_ = mixture.ridge
        self.means_ = mixture.means * self.design_.scale + self.design_.centre
        self.covariances_ = mixture.covariances * np.outer(self.design_.scale, self.design_.scale)

    def _initial_mixture(self, rows: Array, rng: np.random.Generator) -> Gaussians:
        """Return a mixture to start EM from, with the size and ridge that best impute hidden cells.

        It begins with one Gaussian, and tries larger mixtures for as long as they do better.
        """
        validation = _Validation(rng.permutation(rows)[:CHOICE_ROWS], self.design_.owner, rng)
        ridges = [self.ridge] if self.ridge else RIDGES
        memberships = np.ones((len(validation.train.rows), 1))
        best = estimate([validation.train.rows], memberships, self.ridge or FIRST_RIDGE)
        best, best_error, filled = validation.improve(best, ridges, rounds=2)
        best, best_error, filled = validation.improve(best, ridges, rounds=2)
        n_rows, n_columns = filled.shape
        rows_per_component = max(MIN_ROWS_PER_COMPONENT, MIN_ROWS_PER_COLUMN * n_columns)
        sizes = [size for size in LARGER_SIZES if n_rows >= size * rows_per_component]
        for size in [self.n_components] if self.n_components else sizes:
            size = min(size, len(np.unique(filled.round(6), axis=0)))
            k_means = KMeans(size, n_init=1, max_iter=10, random_state=self.seed_)
            memberships = np.eye(size)[k_means.fit_predict(filled)]
            start = estimate([filled] * size, memberships, best.ridge)
            larger, error, _ = validation.improve(start, ridges, rounds=3)
            if not self.n_components and error > (1 - MIN_IMPROVEMENT) * best_error:
                break
            best, best_error = larger, error
        return best

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        if self.mixture_ is None:
            return values
        incomplete_rows = np.flatnonzero(np.isnan(values).any(axis=1))
        chunk_rows = max(1, CHUNK_CELLS // self.mixture_.means.size)
        for start in range(0, len(incomplete_rows), chunk_rows):
            chunk = incomplete_rows[start : start + chunk_rows]
            data = Incomplete(self.design_.expand(values[chunk]))
            if self.fill == "draw":
                # A row's draw depends on a hash of its values, and so not on the other rows.
                # Infinity stands for a missing value there, since NaNs differ in their bits.
                keys = pd.DataFrame(np.nan_to_num(values[chunk], nan=np.inf) + 0.0)
                uniform = row_noise(keys, self.seed_, data.rows.shape[1] + 1)
                values[chunk] = self.design_.collapse(self.mixture_.draws(data, uniform))
            else:
                values[chunk] = self.design_.collapse(self.mixture_.conditional_means(data))
        return values


class _Validation:
    """Rows to fit a mixture on, and held-out rows with hidden cells to measure its error on.

    `owner` gives the input column of each column of `rows`, so that a one-hot block is hidden as a
    whole.
    """

    def __init__(self, rows: Array, owner: Array, rng: np.random.Generator) -> None:
        enough_rows = max(MIN_VALIDATION_ROWS, VALIDATION_CELLS // rows.shape[1])
        n_held_out = min(max(1, len(rows) // 5), enough_rows)
        # A handful of rows cannot spare one.
        self.train = Incomplete(rows[n_held_out:] if len(rows) > 4 else rows)
        self.low = self.train.rows.min(axis=0)
        self.high = self.train.rows.max(axis=0)
        held_out = rows[:n_held_out]
        truth = np.tile(held_out, (min(MAX_REPEATS, 1 + REPEATED_CELLS // held_out.size), 1))
        is_drawn = rng.random((len(truth), owner.max() + 1)) < HIDDEN_FRACTION
        self.is_hidden = is_drawn[:, owner] & ~np.isnan(truth)
        self.masked = Incomplete(np.where(self.is_hidden, np.nan, truth))
        self.hidden_values = truth[self.is_hidden]

    def error(self, mixture: Gaussians) -> float:
        """Return the mixture's mean squared error on the hidden cells, with outliers capped."""
        filled = np.clip(mixture.conditional_means(self.masked), self.low, self.high)
        errors = filled[self.is_hidden] - self.hidden_values
        return _rms(np.clip(errors, -MAX_CELL_ERROR, MAX_CELL_ERROR)) ** 2

    def improve(
        self, mixture: Gaussians, ridges: Sequence[float], rounds: int
    ) -> tuple[Gaussians, float, Array]:
        """Run some rounds of EM, and then step through `ridges` for as long as the error falls.

        Return the improved mixture, its error, and the training rows as it imputed them.
        """
        for _ in range(rounds):
            mixture, filled = mixture.step(self.train)
        error = self.error(mixture)
        start = ridges.index(mixture.ridge)
        smaller = (ridges[:start][::-1], 1 + RIDGE_TIE)
        larger = (ridges[start + 1 :], 1 - RIDGE_TIE)
        for candidates, max_ratio in (smaller, larger):
            for ridge in candidates:
                candidate = replace(mixture, ridge=ridge)
                candidate_error = self.error(candidate)
                if candidate_error > max_ratio * error:
                    break
                mixture, error = candidate, candidate_error
            if mixture.ridge != ridges[start]:
                break
        return mixture, error, filled


def _rms(values: Array) -> float:
    """Return the root mean square, which is 0 for an empty array."""
    return float(np.sqrt(np.sum(values**2) / max(values.size, 1)))
