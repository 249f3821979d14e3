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
from rarefold.impute.base import Imputer
from rarefold.impute.standardised import StandardisedColumns
from rarefold.mixture.incomplete import Gaussians, Incomplete, estimate

RIDGES = (1e-5, 1e-4, 1e-3, 0.004, 0.015, 0.05, 0.15, 0.4, 1.2, 4.0)
FIT_ROWS = 20_000
CHOICE_ROWS = 4_000
MAX_COLUMNS = 3_000
CHUNK_CELLS = 2_000_000
# A larger mixture must lower the squared error by this share.
WORTH_GROWING = 0.04


class EMImputer(Imputer):
    """Fill gaps from a Gaussian mixture that EM fits to the incomplete rows.

    Categories join the mixture one-hot, and a gap gets the likeliest. Fills stay within the
    range seen in training.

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
        EM has converged when a round moves the fills by less than this many standard deviations.
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with gaps in training.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    n_components_, ridge_ : the values used.
    converged_ : bool
    n_iter_ : int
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
        self.design_, self.seed_ = StandardisedColumns(values, self.categories_), draw_seed(rng)
        self.converged_, self.n_iter_, self.mixture_ = True, 1, None
        if (width := len(self.design_.owner)) > MAX_COLUMNS:
            raise RarefoldError(
                f"EM cannot scale to {width:,} columns (the limit is {MAX_COLUMNS:,}). "
                "Use the regression imputer or the median."
            )
        if width == 0:
            return
        rows = self.design_.expand(values[at_most(np.arange(len(values)), FIT_ROWS, rng)])
        mixture, data, before = self._choose(rows, rng), Incomplete(rows), None
        for self.n_iter_ in range(1, self.max_iter + 1):  # noqa: B020
            mixture, filled = mixture.step(data)
            fills = filled[data.gaps] if data.gaps.any() else mixture.means
            self.converged_ = before is not None and _size(fills - before) <= self.tol
            if self.converged_:
                break
            before = fills
        else:
            message = f"EM did not converge in {self.max_iter} rounds. Raise max_iter or tol."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)
        self.mixture_, self.weights_ = mixture, mixture.weights
        self.n_components_, self.ridge_ = len(mixture.weights), mixture.ridge
        self.means_ = mixture.means * self.design_.scale + self.design_.centre
        self.covariances_ = mixture.covariances * np.outer(self.design_.scale, self.design_.scale)

    def _choose(self, rows: Array, rng: np.random.Generator) -> Gaussians:
        """A starting mixture, of the size and ridge that best fill cells hidden on purpose."""
        trial = _Trial(rng.permutation(rows)[:CHOICE_ROWS], self.design_.owner, rng)
        ridges = [self.ridge] if self.ridge else RIDGES
        everyone = np.ones((len(trial.fitted_on.rows), 1))
        best = estimate([trial.fitted_on.rows], everyone, self.ridge or 0.05)
        best, error, filled = trial.improve(best, ridges, rounds=2)
        best, error, filled = trial.improve(best, ridges, rounds=2)
        count, width = filled.shape
        sizes = [size for size in (3, 8) if count >= size * max(40, 4 * width)]
        for size in [self.n_components] if self.n_components else sizes:
            size = min(size, len(np.unique(filled.round(6), axis=0)))
            groups = KMeans(size, n_init=1, max_iter=10, random_state=self.seed_).fit_predict(
                filled
            )
            start = estimate([filled] * size, np.eye(size)[groups], best.ridge)
            larger, its_error, _ = trial.improve(start, ridges, rounds=3)
            if not self.n_components and its_error > (1 - WORTH_GROWING) * error:
                break
            best, error = larger, its_error
        return best

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        if self.mixture_ is None:
            return values
        wanting = np.flatnonzero(np.isnan(values).any(axis=1))
        step = max(1, CHUNK_CELLS // self.mixture_.means.size)
        for start in range(0, len(wanting), step):
            chosen = wanting[start : start + step]
            data = Incomplete(self.design_.expand(values[chosen]))
            if self.fill == "draw":
                # Infinity stands for the gaps, since NaNs differ in their bits.
                keys = pd.DataFrame(np.nan_to_num(values[chosen], nan=np.inf) + 0.0)
                uniform = row_noise(keys, self.seed_, data.rows.shape[1] + 1)
                values[chosen] = self.design_.collapse(self.mixture_.draws(data, uniform))
            else:
                values[chosen] = self.design_.collapse(self.mixture_.conditional_means(data))
        return values


class _Trial:
    """Rows to fit on, and held-out rows in which some observed cells are hidden."""

    def __init__(self, rows: Array, owner: Array, rng: np.random.Generator) -> None:
        held = min(max(1, len(rows) // 5), max(100, 60_000 // rows.shape[1]))
        self.fitted_on = Incomplete(rows[held:] if len(rows) > 4 else rows)
        self.low, self.high = self.fitted_on.rows.min(axis=0), self.fitted_on.rows.max(axis=0)
        # Few rows or columns are asked several times, with other cells hidden each time.
        truth = np.tile(rows[:held], (min(10, 1 + 20_000 // rows[:held].size), 1))
        self.hidden = (rng.random((len(truth), owner.max() + 1)) < 0.1)[:, owner] & ~np.isnan(truth)
        self.asked = Incomplete(np.where(self.hidden, np.nan, truth))
        self.truth = truth[self.hidden]

    def error(self, mixture: Gaussians) -> float:
        filled = np.clip(mixture.conditional_means(self.asked), self.low, self.high)
        # Capped, so that one wild cell does not make the choice.
        return _size(np.clip(filled[self.hidden] - self.truth, -4, 4)) ** 2

    def improve(
        self, mixture: Gaussians, ridges: Sequence[float], rounds: int
    ) -> tuple[Gaussians, float, Array]:
        """Run EM, then walk along the ridges while the error falls."""
        for _ in range(rounds):
            mixture, filled = mixture.step(self.fitted_on)
        error, start = self.error(mixture), ridges.index(mixture.ridge)
        # A ridge biases the covariance, so a tie goes to the smaller one.
        for direction, slack in ((ridges[:start][::-1], 1.001), (ridges[start + 1 :], 0.999)):
            for ridge in direction:
                if (found := self.error(replace(mixture, ridge=ridge))) > slack * error:
                    break
                mixture, error = replace(mixture, ridge=ridge), found
            if mixture.ridge != ridges[start]:
                break
        return mixture, error, filled


def _size(changes: Array) -> float:
    return float(np.sqrt(np.sum(changes**2) / max(changes.size, 1)))
