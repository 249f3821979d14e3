"""Imputation by one short formula for each column, which an equation can print."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, evenly
from rarefold.impute.base import pooled_range
from rarefold.impute.simple import TypicalImputer

# The formulas are fitted on at most this many cells, unless that would leave too few rows.
FIT_CELLS = 1_000_000
MIN_FIT_ROWS = 2_000
# A formula is harder to work by hand than a median, so it must be of use. Its column needs this
# fraction of gaps, and it must explain this fraction of the variance.
MIN_GAPS = 0.01
MIN_EXPLAINED = 0.1
# A formula takes one more column if that explains this much more, and more than chance would.
MOST_PREDICTORS = 5
MIN_GAIN = 0.01
MIN_ROWS = 30
# The coefficients are rounded, so that the printed formula is the exact one.
DIGITS = 6


class LinearImputer(TypicalImputer):
    """Impute a number as a linear function of a few others, or with its median if none helps.

    The others' own gaps count as their medians, so a formula needs no other formula. Its result
    stays within the column's range, but for rounding. A category gets its most frequent value.

    Parameters
    ----------
    add_indicator : bool, default=False
        Append a 0/1 `<name>_was_missing` column for each column with missing training values.

    Attributes
    ----------
    statistics_ : ndarray
        For each column, the value that is imputed when nothing better is known.
    formulas_ : list of dict
        Each has the `column` that it fills, its `predictors` with their `slopes`, its `intercept`,
        and the `low` and `high` of its result. Columns are positions in `statistics_`.

    See Also
    --------
    EMImputer : More accurate where many columns are correlated, or several are missing together.

    References
    ----------
    .. [1] Rarefold's manual, "Methods": imputers.

    Examples
    --------
    >>> X = np.outer(np.arange(50.0), [1, 2])
    >>> X[10, 1] = np.nan
    >>> LinearImputer().fit_transform(X)[10].round().tolist()
    [10.0, 20.0]
    """

    strategy = "median"

    def __init__(self, *, add_indicator: bool = False) -> None:
        self.add_indicator = add_indicator

    def _learn(self, values: Array) -> None:
        self.formulas_: list[dict[str, Any]] = []
        numeric = self._numeric_columns()
        most_rows = max(MIN_FIT_ROWS, FIT_CELLS // values.shape[1])
        values = values[np.ix_(evenly(len(values), most_rows), numeric)]
        gaps = np.isnan(values)
        filled = np.where(gaps, self.statistics_[numeric], values)
        centred = filled - filled.mean(axis=0)
        is_wanted = (gaps.mean(axis=0) >= MIN_GAPS) & ((~gaps).sum(axis=0) >= MIN_ROWS)
        for column in np.flatnonzero(is_wanted).tolist():
            is_known = ~gaps[:, column]
            # A column that is missing in the same rows would tell nothing where it is needed.
            is_there = gaps[~is_known].mean(axis=0) <= 0.5
            chosen = _forward_selection(centred, is_known, column, is_there)
            if not chosen:
                continue
            known, target = filled[np.ix_(is_known, chosen)], filled[is_known, column]
            means, scales = known.mean(axis=0), known.std(axis=0)
            slopes = np.linalg.lstsq((known - means) / scales, target - target.mean())[0] / scales
            slopes = np.array([float(f"{slope:.{DIGITS}g}") for slope in slopes])
            decimals = DIGITS - 1 - int(np.ceil(np.log10(target.std())))
            low, high = pooled_range(target[:, None])
            self.formulas_.append(
                {
                    "column": int(numeric[column]),
                    "predictors": numeric[chosen],
                    "slopes": slopes,
                    "intercept": round(float(target.mean() - means @ slopes), decimals),
                    "low": round(float(low[0]), decimals),
                    "high": round(float(high[0]), decimals),
                }
            )

    def _fill(self, values: Array, frame: pd.DataFrame) -> Array:
        gaps = np.isnan(values)
        filled = np.where(gaps, self.statistics_, values)
        for formula in self.formulas_:
            rows = np.flatnonzero(gaps[:, formula["column"]])
            sums = (filled[np.ix_(rows, formula["predictors"])] * formula["slopes"]).sum(axis=1)
            estimates = np.clip(formula["intercept"] + sums, formula["low"], formula["high"])
            values[rows, formula["column"]] = estimates
        return values

    def written(self, names: list[str]) -> dict[str, str]:
        """Return each formula as text, by its column's name.

        Parameters
        ----------
        names : list of str
            The names of the input columns.

        Returns
        -------
        dict
            In "(1.5 + 0.7 × [age, or 61]), kept from 0 to 90", 61 stands for a missing age.
        """
        names = [names[position] for position in self.columns_]
        texts = {}
        for formula in self.formulas_:
            terms = "".join(
                f" {'-' if slope < 0 else '+'} {abs(slope):.12g} × "
                f"[{names[column]}, or {self.statistics_[column]:.12g}]"
                for column, slope in zip(formula["predictors"], formula["slopes"], strict=True)
            )
            text = "({intercept:.12g}{terms}), kept from {low:.12g} to {high:.12g}"
            texts[names[formula["column"]]] = text.format(terms=terms, **formula)
        return texts


def _forward_selection(centred: Array, is_known: Array, column: int, allowed: Array) -> list[int]:
    """Return the `allowed` columns that best predict `column` in the known rows, one after another.

    There are none if together they explain too little.
    """
    n_known = is_known.sum()
    sums = is_known @ centred
    squares = np.einsum("i,ij,ij->j", is_known, centred, centred)
    spreads = squares - sums**2 / n_known
    if spreads[column] <= 1e-9 * squares[column]:
        return []

    def products_with(other: int) -> Array:
        return (centred[:, other] * is_known) @ centred - sums * sums[other] / n_known

    # These are kept net of the chosen columns, as in a Cholesky factorisation.
    left, products = spreads.copy(), products_with(column)
    factors: list[Array] = []
    chosen: list[int] = []
    chance = 2 * np.log(n_known * len(sums)) / n_known
    for _ in range(MOST_PREDICTORS):
        is_free = allowed & (left > 1e-3 * squares)
        is_free[column] = False
        gains = np.divide(products**2, left, out=np.zeros(len(left)), where=is_free)
        best = int(gains.argmax())
        if gains[best] <= max(MIN_GAIN * spreads[column], chance * left[column]):
            break
        factor = products_with(best) - sum(earlier * earlier[best] for earlier in factors)
        factor /= np.sqrt(left[best])
        left -= factor**2
        products -= factor * factor[column]
        factors.append(factor)
        chosen.append(best)
    return chosen if left[column] <= (1 - MIN_EXPLAINED) * spreads[column] else []
