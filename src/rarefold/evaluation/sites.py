"""Each site's figures, and pooling them by a random-effects meta-analysis."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import t as student

from rarefold._core.numerics import Array
from rarefold.evaluation.evidence import Z_95
from rarefold.evaluation.intervals import Estimate, calibration_line, ranking_intervals
from rarefold.evaluation.judged import HeldOutPredictions

# With fewer cases of either outcome, a site's figures are too rough to be pooled.
MIN_CASES = 3
# The differences between sites cannot be estimated from fewer.
MIN_SITES = 3


def pooled(values: Array, variances: Array) -> dict[str, float]:
    """Return the sites' mean "value", and the "margin" of it and of a "new_site" at 95%.

    The variance between sites is Paule and Mandel's, the mean's interval is Hartung and Knapp's,
    and a new site's is that of Higgins, Thompson and Spiegelhalter.
    """
    n_sites = len(values)

    def scatter(between: float) -> float:
        weights = 1 / (variances + between)
        return float(weights @ (values - np.average(values, weights=weights)) ** 2 / (n_sites - 1))

    between = 0.0
    if scatter(0) > 1:
        between = brentq(lambda between: scatter(between) - 1, 0, 2 * values.var(ddof=1))
    weights = 1 / (variances + between)
    variance = 1 / weights.sum()
    margin = student.ppf(0.975, n_sites - 1) * np.sqrt(scatter(between) * variance)
    # Sites that agree by luck must not give less doubt than their patients leave.
    margin = max(margin, Z_95 * np.sqrt(variance))
    # A few sites often show no differences by luck. In simulations the usual range then held 90%
    # of new sites, so the mean's variance is counted twice.
    new_site = student.ppf(0.975, max(n_sites - 2, 2)) * np.sqrt(between + 2 * variance)
    mean = np.average(values, weights=weights)
    return {"value": float(mean), "margin": float(margin), "new_site": float(max(new_site, margin))}


def around_auc(value: float, margin: float) -> tuple[float, float]:
    """Return an interval for an AUC with this margin, bent so that it stays between 0 and 1."""
    value = float(np.clip(value, 1e-6, 1 - 1e-6))
    low, high = expit(logit(value) + np.array([-1, 1]) * margin / (value * (1 - value)))
    return max(float(low), value - 2 * margin), float(high)


def by_site(judged: HeldOutPredictions) -> dict[str, Any]:
    """Return the "table" of each site's figures, and for three or more the "pooled" ones.

    The figures are the ROC AUC, the observed cases over the expected, and the calibration slope.
    """
    assert judged.sites is not None
    sites = judged.sites[: len(judged.rows)]
    table = pd.DataFrame(
        [_site_row(name, judged.where(sites == name)) for name in sorted(set(sites))]
    )
    results: dict[str, Any] = {}
    usable = table[table["roc_auc"].notna() & (table["cases"] >= MIN_CASES)]
    if len(usable) >= MIN_SITES:
        # A site's own variance is lower where its figure is luckily high, which would bias the
        # mean. So the variances follow the sites' sizes, on their common scale.
        sizes = (1 / usable["cases"] + 1 / (usable["rows"] - usable["rare"])).to_numpy()
        auc = pooled(usable["roc_auc"].to_numpy(), sizes * (usable["variance"] / sizes).mean())
        ratio = pooled(np.log(usable["observed_over_expected"].to_numpy()), _log_variance(usable))
        results["roc_auc"] = _ends(auc, around_auc) | {"margin": auc["margin"]}
        results["observed_over_expected"] = _ends(
            ratio, lambda value, margin: np.exp([value - margin, value + margin])
        ) | {"value": float(np.exp(ratio["value"]))}
    return {"table": table.drop(columns=["variance", "cases"]), "pooled": results}


def _ends(result: dict[str, float], interval: Any) -> dict[str, float]:
    ends = [
        *interval(result["value"], result["margin"]),
        *interval(result["value"], result["new_site"]),
    ]
    names = ("low", "high", "new_site_low", "new_site_high")
    return {"value": result["value"], **dict(zip(names, map(float, ends), strict=True))}


def _log_variance(table: pd.DataFrame) -> Array:
    """Return the variance of the log of each site's count of cases."""
    return ((1 - table["rare"] / table["rows"]) / table["cases"]).to_numpy()


def _site_row(name: str, judged: HeldOutPredictions) -> dict[str, Any]:
    truth, risk, units = judged.truth, judged.risk, judged.units
    n_cases = len(np.unique(units[truth]))
    row = {"site": name, "rows": len(judged.rows), "rare": int(truth.sum()) // judged.rounds}
    estimates: dict[str, Estimate] = {}
    variance = np.nan
    if 0 < truth.sum() < len(truth):
        ratio = truth.sum() / risk.sum()
        low, high = ratio * np.exp(np.array([-Z_95, Z_95]) * np.sqrt((1 - truth.mean()) / n_cases))
        estimates = ranking_intervals(truth.astype(int), risk, units)
        estimates |= calibration_line(truth, risk, units)
        estimates["observed_over_expected"] = {"value": ratio, "low": low, "high": high}
        variance = _auc_variance(truth, risk, units)
    figures = {
        figure + suffix: estimates.get(figure, {}).get(part, np.nan)
        for figure in ("roc_auc", "observed_over_expected", "calibration_slope")
        for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
    return row | figures | {"cases": n_cases, "variance": variance}


def _auc_variance(truth: Array, risk: Array, units: Array) -> float:
    """Return DeLong's variance of the AUC, in which the rows of a unit count together."""
    ranks = pd.Series(risk).rank()
    others_below = (ranks - pd.Series(risk).groupby(truth).rank()).to_numpy()
    n_others = np.where(truth, (~truth).sum(), truth.sum())
    placement = np.where(truth, others_below / n_others, 1 - others_below / n_others)
    influence = (placement - placement[truth].mean()) / (len(truth) - n_others)
    n_cases = len(np.unique(units[truth]))
    by_unit = np.bincount(pd.factorize(units)[0], influence)
    return max(float(by_unit @ by_unit) * n_cases / max(n_cases - 1, 1), 1e-9)
