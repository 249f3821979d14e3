"""Figures for each subgroup and each site, since an average can hide who is served badly."""

from itertools import pairwise, permutations
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit
from scipy.stats import t as student

from rarefold._core.disclosure import named_levels
from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, by_frequency, is_number
from rarefold.history.censoring import WEIGHT
from rarefold.metrics.intervals import (
    Z_95,
    Estimate,
    alarm_rates,
    calibration_line,
    ranking_intervals,
)
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.promises import MISCALIBRATED, Rate
from rarefold.schema.repeats import are_sites
from rarefold.schema.sampled import stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN

# Metrics for each subgroup of a column, since an average can hide who is served badly.

# The most frequent categories are shown, and the others are pooled, to keep the table readable.
MAX_CATEGORIES = 12
# A number or date with more distinct values than this is cut into quartiles.
FEW_NUMBERS = 6
N_QUANTILES = 4
# A smaller difference between two subgroups' rates is not worth a warning.
NOTABLE_DIFFERENCE = 0.1


def nameable(values: pd.Series, people: pd.Series | None = None) -> list[Any]:
    """Return the levels that enough people have for a report to name them, most frequent first.

    Without `people`, each row is one.
    """
    pairs = pd.DataFrame(
        {"level": values.array, "who": values.index if people is None else people.array}
    )
    counts = pairs.drop_duplicates()["level"].value_counts()
    named = set(named_levels(counts[counts > 0].to_dict()))
    return [level for level in by_frequency(values) if level in named]


def people_of(rows: pd.DataFrame, schema: Schema) -> pd.Series | None:
    """Return whose each row is, if one person or thing may have several."""
    if schema.entity in rows:
        return rows[schema.entity]
    is_grouped = schema.group in rows and not are_sites(rows[schema.group], rows[schema.target])
    return rows[schema.group] if is_grouped else None


def by_subgroup(
    judged: HeldOutPredictions,
    values: pd.Series,
    codes: Array,
    risks: pd.Series,
    edges: list[float] | None = None,
) -> list[dict[str, Any]]:
    """Return the recall, false-alarm rate, precision, ROC AUC and mean risk of each subgroup.

    `values` is the column that defines the subgroups, and `codes` has the class indices. They and
    the `risks` are of the real rows, the censored ones too. Numbers are cut at any `edges`.
    """
    results = []
    positions = values.index.get_indexer(judged.rows.index)
    sizes = np.ones(len(values))
    sizes[positions] = stands_for(judged.rows)
    for name, mask in _subgroups(values, edges).items():
        if not mask[positions].any():
            continue
        subgroup = judged.where(mask[positions])
        truth = subgroup.truth
        units, weights = subgroup.units, subgroup.weights
        is_scored = mask & risks.notna().to_numpy()
        mean_risk = float(np.average(risks[is_scored], weights=sizes[is_scored]))
        results.append(
            {
                "name": name,
                "mask": mask[positions],
                "rows": round(sizes[mask].sum()),
                "rare_rows": round(sizes[mask & np.isin(codes, judged.rare)].sum()),
                **alarm_rates(subgroup, truth, subgroup.alarms),
                "roc_auc": ranking_intervals(
                    truth.astype(int), subgroup.risk, units, weights=weights
                ).get("roc_auc"),
                "mean_probability": mean_risk,
                "rare_rate": float(np.average(truth, weights=weights)),
                "is_miscalibrated": Rate.of(truth, units, weights).differs(
                    Rate(mean_risk, len(judged.rows)), MISCALIBRATED
                ),
            }
        )
    return results


def _subgroups(values: pd.Series, edges: list[float] | None) -> dict[str, Array]:
    """Return a mask for each named subgroup: the categories, the bands, or else quartiles."""
    present = values.dropna()
    is_ordered = is_number(values.dtype) or values.dtype.kind in "mM"
    if edges:
        if not is_number(values.dtype):
            raise RarefoldError(f"evaluate.bands cuts numbers, and {values.name!r} holds none.")
        edges = sorted(set(edges))
        between = (f"{low:g} to under {high:g}" for low, high in pairwise(edges))
        names = [f"under {edges[0]:g}", *between, f"{edges[-1]:g} and over"]
        band = np.where(values.isna(), -1, np.digitize(values, edges))
        groups = {name: band == number for number, name in enumerate(names)}
    elif is_ordered and present.nunique() > FEW_NUMBERS:
        quartiles = pd.qcut(values.rank(method="min"), N_QUANTILES, labels=False, duplicates="drop")
        masks = [(quartiles == quartile).to_numpy() for quartile in np.unique(quartiles.dropna())]
        groups = {_range_label(values[mask]): mask for mask in masks}
    else:
        categories = sorted(nameable(present)) if is_ordered else nameable(present)[:MAX_CATEGORIES]
        masks = [values.isin([category]).to_numpy() for category in categories]
        groups = {_label(category): mask for category, mask in zip(categories, masks, strict=True)}
        groups["(all others)"] = (values.notna() & ~values.isin(categories)).to_numpy()
    groups["(empty)"] = values.isna().to_numpy()
    return {name: mask for name, mask in groups.items() if mask.any()}


def _range_label(values: pd.Series) -> str:
    return " to ".join(dict.fromkeys(map(_label, (values.min(), values.max()))))


def _label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


def largest_difference(subgroups: list[dict[str, Any]], rate: str) -> tuple[Any, Any] | None:
    """Return the two subgroups (lower, higher) that differ most in the named rate, or None.

    A pair counts only if its intervals do not overlap and the difference is at least
    `NOTABLE_DIFFERENCE`.
    """
    measured = [group for group in subgroups if group[rate]]
    differences = [
        (high[rate]["share"] - low[rate]["share"], low, high)
        for low, high in permutations(measured, 2)
        if low[rate]["high"] < high[rate]["low"]
    ]
    difference, low, high = max(differences, key=lambda entry: entry[0], default=(0, None, None))
    return (low, high) if difference >= NOTABLE_DIFFERENCE else None


def as_table(by_column: dict[str, list[dict[str, Any]]]) -> pd.DataFrame:
    """Return one flat table from the results of `by_subgroup` for each column."""
    column_of_key = {
        "caught": "recall",
        "false_alarms": "false_alarm_rate",
        "alarms_right": "precision",
    }
    rows = []
    for column, subgroups in by_column.items():
        for group in subgroups:
            row = {"column": column, "subgroup": group["name"]}
            for key, result in list(group.items())[1:]:
                name = column_of_key.get(key, key)
                if isinstance(result, dict):
                    row[name] = result.get("share", result.get("value"))
                    row |= {f"{name}_low": result["low"], f"{name}_high": result["high"]}
                elif result is not None and key not in ("mask", "is_miscalibrated"):
                    row[name] = result
            rows.append(row)
    return pd.DataFrame(rows)


# Each site's figures, and pooling them by a random-effects meta-analysis.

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


def by_site(judged: HeldOutPredictions, cohort: pd.DataFrame | None = None) -> dict[str, Any]:
    """Return the "table" of each site's figures, and for three or more the "pooled" ones.

    The figures are the ROC AUC, the observed cases over the expected, and the calibration slope.
    The counts are of the `cohort`, if there is one: every row's "site" and class "code".
    """
    assert judged.sites is not None
    if cohort is None:
        columns = {"site": judged.sites, "code": judged.codes}
        cohort = pd.DataFrame(columns)[: len(judged.rows)].set_axis(judged.rows.index)
    given = cohort["site"].fillna("(empty)")
    sites = given.astype(str).where(given.isin(nameable(given)), "(small sites)")
    of_judged = sites.loc[judged.rows.index].to_numpy()
    lines = []
    stood_for = (
        pd.Series(stands_for(judged.rows), judged.rows.index).reindex(cohort.index).fillna(1)
    )
    for name, codes in cohort["code"].groupby(sites):
        own = stood_for[codes.index]
        line = {
            "site": name,
            "rows": round(own.sum()),
            "rare": round(own @ codes.isin(judged.rare)),
        }
        if (cohort["code"] == UNKNOWN).any():
            line["censored"] = (codes == UNKNOWN).sum()
        lines.append(line | _site_figures(judged.where(of_judged == name)))
    table = pd.DataFrame(lines)
    # The expected cases of a site that was left out follow the other sites' luck.
    precision = 1 / table["log_variance"].fillna(np.inf)
    others = (precision.sum() - precision).where(lambda total: total > 0, np.inf)
    margin = Z_95 * np.sqrt(table["log_variance"] + judged.by_other_sites / others)
    for end, sign in (("low", -1), ("high", 1)):
        table[f"observed_over_expected_{end}"] = table["observed_over_expected"] * np.exp(
            sign * margin
        )
    results: dict[str, Any] = {}
    usable = table[table["roc_auc"].notna() & (table["cases"] >= MIN_CASES)]
    if len(usable) >= MIN_SITES:
        # A site's own variance is lower where its figure is luckily high, which would bias the
        # mean. So the variances follow the sites' sizes, on their common scale.
        sizes = (1 / usable["cases"] + 1 / usable["others"]).to_numpy()
        auc = pooled(usable["roc_auc"].to_numpy(), sizes * (usable["variance"] / sizes).mean())
        results["roc_auc"] = _ends(auc, around_auc) | {"margin": auc["margin"]}
        results["observed_over_expected"] = _pooled_ratio(table[table["expected"] > 0])
    workings = ["variance", "log_variance", "cases", "others", "observed", "expected"]
    return {"table": table.drop(columns=workings), "pooled": results}


def _pooled_ratio(sites: pd.DataFrame) -> dict[str, float]:
    """Return the observed cases over the expected, pooled over all sites, even those with none.

    To choose or weigh sites by their observed cases would raise it, and logarithms would lower it.
    """
    observed, expected = sites["observed"], sites["expected"].to_numpy()
    dispersion = (sites["log_variance"] * observed**2).sum() / expected.sum()
    ratio = pooled(observed.to_numpy() / expected, dispersion / expected)
    return _ends(ratio, lambda value, margin: value * np.exp(np.array([-margin, margin]) / value))


def _ends(result: dict[str, float], interval: Any) -> dict[str, float]:
    ends = [
        *interval(result["value"], result["margin"]),
        *interval(result["value"], result["new_site"]),
    ]
    names = ("low", "high", "new_site_low", "new_site_high")
    return {"value": result["value"], **dict(zip(names, map(float, ends), strict=True))}


def _site_figures(site: HeldOutPredictions) -> dict[str, Any]:
    """Return one site's figures, with the counts and the variances that pooling needs."""
    n_cases = len(np.unique(site.units[site.truth]))
    estimates: dict[str, Estimate] = {}
    variance = log_variance = np.nan
    weights = np.tile(site.rows.get(WEIGHT, np.ones(len(site.rows))), site.rounds) * site.weights
    observed, expected = weights @ site.truth, weights @ site.risk
    if 0 < site.truth.sum() < len(site.truth):
        by_unit = np.bincount(pd.factorize(site.units)[0], weights * site.truth)
        # That of the log of the observed cases, of which heavier ones are less sure.
        log_variance = (1 - observed / weights.sum()) * (by_unit @ by_unit) / observed**2
        followed = site.take(site.followed)
        truth, risk, units = followed.truth, followed.risk, followed.units
        estimates = ranking_intervals(truth.astype(int), risk, units, weights=followed.weights)
        estimates |= calibration_line(truth, risk, units, followed.weights)
        estimates["observed_over_expected"] = {"value": observed / expected}
        variance = auc_variance(truth, placements(truth, risk), units)
    figures = {
        figure + suffix: estimates.get(figure, {}).get(part, np.nan)
        for figure in ("roc_auc", "observed_over_expected", "calibration_slope")
        for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
    }
    counts = {"cases": n_cases, "others": (~site.truth).sum() / site.rounds}
    counts |= {"observed": observed, "expected": expected}
    return figures | counts | {"variance": variance, "log_variance": log_variance}


def placements(truth: Array, risk: Array) -> Array:
    """Return the fraction of the other class that each row is ranked rightly against."""
    ranks = pd.Series(risk).rank()
    others_below = (ranks - pd.Series(risk).groupby(truth).rank()).to_numpy()
    n_others = np.where(truth, (~truth).sum(), truth.sum())
    return np.where(truth, others_below / n_others, 1 - others_below / n_others)


def auc_variance(truth: Array, placed: Array, units: Array) -> float:
    """Return DeLong's variance of an AUC from its `placements`, or of a gain from their changes.

    The rows of a unit count together.
    """
    influence = (placed - placed[truth].mean()) / np.where(truth, truth.sum(), (~truth).sum())
    n_cases = len(np.unique(units[truth]))
    by_unit = np.bincount(pd.factorize(units)[0], influence)
    return max(float(by_unit @ by_unit) * n_cases / max(n_cases - 1, 1), 1e-9)
