"""The real total of some rows' values, with a 95% interval, beside the total that was expected."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.stats import gamma

from rarefold._core.numerics import Array
from rarefold.metrics.intervals import Z_95

# A subgroup's variance is shrunk to its part of the whole table's by this many cases.
PRIOR_CASES = 10


def totals(
    values: Array, expected: Array, units: Array, subgroups: Mapping[tuple[str, str], Array]
) -> pd.DataFrame:
    """Return a line for all the rows, and one for each mask of `subgroups`, by column and name.

    The interval is for what such rows add up to on average, so a right `expected_total` lies in it.
    The rows of a unit are one case. If no value is negative, there is also the `total_ratio` of
    the real total to the expected one.
    """
    masks = {("", "All"): np.ones(len(values), bool), **subgroups}
    whole = np.square(_errors(values, expected, units)).sum()
    sizes = np.abs(expected) + np.finfo(float).tiny
    is_amount = values.min() >= 0 and expected.sum() > 0
    lines = []
    for (column, name), mask in masks.items():
        errors = _errors(values[mask], expected[mask], units[mask])
        pooled = whole * sizes[mask].sum() / sizes.sum()
        n_cases = len(errors)
        variance = (n_cases * (errors @ errors) + PRIOR_CASES * pooled) / (
            n_cases - 1 + PRIOR_CASES
        )
        total, wanted = values[mask].sum(), expected[mask].sum()
        low, high = total + np.array([-Z_95, Z_95]) * np.sqrt(variance)
        if is_amount and variance:
            unseen = max(errors.max(), whole / max(values.sum(), expected.sum()))
            low, high = _gamma_quantile(0.025, total, variance), total + unseen
            high = _gamma_quantile(0.975, high, variance + unseen**2)
        line = {"total": total, "total_low": low, "total_high": high}
        if is_amount and wanted > 0:
            line |= {key.replace("total", "total_ratio"): end / wanted for key, end in line.items()}
        lines.append({"column": column, "subgroup": name, "expected_total": wanted, **line})
    return pd.DataFrame(lines)


def _errors(values: Array, expected: Array, units: Array) -> Array:
    """Return each unit's error, once the gap between the two totals is shared among the rows."""
    sizes = np.abs(expected) + np.finfo(float).tiny
    errors = values - expected
    return np.bincount(pd.factorize(units)[0], errors - errors.sum() * (sizes / sizes.sum()))


def _gamma_quantile(level: float, mean: float, variance: float) -> float:
    """Return an end of Fay and Feuer's interval.

    Its upper end allows for one more giant, since rows that lack one also show too little variance.
    """
    return float(gamma.ppf(level, mean**2 / variance, scale=variance / mean)) if mean else 0.0
