"""Collecting the metrics, plots and findings that a model's report shows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation import importance, spectra
from rarefold.metrics import curves, intervals, subgroups
from rarefold.metrics.intervals import calibration_line, flat, ranking_intervals
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.fitted import FittedModel
from rarefold.parameters.params import Evaluate
from rarefold.schema.sampled import evened
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN

# The metrics that are also reported from the training rows' folds.
CROSS_VALIDATED = (
    "roc_auc",
    "average_precision",
    "balanced_accuracy",
    "recall",
    "precision",
    "brier",
)
# The rates that have intervals, with their keys in a verdict.
RATES = {"recall": "caught", "false_alarm_rate": "false_alarms", "precision": "alarms_right"}


def evaluate(
    model: FittedModel,
    judged: HeldOutPredictions,
    train: pd.DataFrame,
    importances: importance.Importances,
    wanted: Evaluate,
    read_columns: Callable[[list[str]], pd.DataFrame],
    cohort: pd.DataFrame | None = None,
) -> dict[str, Any]:
    """Return the metrics, plots and findings of a model's report.

    `train` has the rows on which the columns' effects are described. `read_columns` returns further
    columns for the subgroups that `wanted` names. They are of the `judged` rows, or of any `cohort`
    that has the censored rows too.
    """
    task = model.task
    if not task.has_rare_rows:
        return spectra.on_background(model, judged)
    by = read_columns(list(dict.fromkeys([*wanted.by, *wanted.bands])))
    judged = judged.with_sites(model.schema)
    summary = summarise(model, judged, wanted.beta, by, wanted.bands, cohort)
    summary |= reasons(model, judged, train, importances)
    if summary["spectra"]:
        summary["metrics"] |= summary["spectra"]["metrics"]
    task.add_evidence(summary, judged, model.about)
    return summary


def summarise(
    model: FittedModel,
    judged: HeldOutPredictions,
    beta: float,
    by: pd.DataFrame,
    bands: dict[str, list[float]] | None = None,
    cohort: pd.DataFrame | None = None,
) -> dict[str, Any]:
    """Return a classifier's metrics with their intervals, its plots' tables and its subgroups.

    `beta` is that of the F-beta score. `by` has the columns whose subgroups are wanted, with a row
    for each of the `cohort`, which is by default `judged.rows`. `bands` has the edges at which to
    cut any of them.
    """
    schema = model.schema
    real = judged
    cohort = real.rows if cohort is None else cohort
    judged = real.take(real.followed)
    codes = judged.codes
    units, weights = judged.units, judged.weights
    metrics = model.task.metrics(codes, judged.probabilities, judged.predicted, beta, weights)
    if (censoring := model.task.row_weights(real.rows)) is not None:
        # The repeated rows give these to within one row, and the weights give them exactly.
        answers = real.codes, real.probabilities, real.predicted, beta
        exact = model.task.metrics(*answers, np.tile(censoring, real.rounds))
        metrics |= {name: exact[name] for name in exact.keys() - {"confusion_matrix"}}
    risks = _risks(model, real, cohort)
    if schema.follow_up:
        metrics["mean_probability"] = float(risks.mean())
    # The confusion matrix is a mean over the rounds. Rounding its running totals, and not its
    # cells, keeps each class's number of rows.
    n_classes = len(schema.classes)
    cells = np.bincount(codes * n_classes + judged.predicted, weights, n_classes**2)
    running = np.cumsum(cells.reshape(n_classes, -1), axis=1) / judged.rounds
    counts = np.diff(np.round(running).astype(int), axis=1, prepend=0)
    intervals_of = partial(ranking_intervals, codes, units=units, weights=weights)
    estimates = intervals_of(judged.probabilities)
    if (published := judged.as_published()) is not None:
        others = intervals_of(published.probabilities)
        estimates = {
            name: intervals.widened(estimate, others[name], intervals.WIDER_RANKING)
            for name, estimate in estimates.items()
        }
    estimates |= calibration_line(judged.truth, judged.risk, units, weights)
    by_site = None if real.sites is None else sites_of(real, cohort, schema)
    pooled = by_site["pooled"].get("roc_auc") if by_site else None
    auc = estimates["roc_auc"]
    is_pooled = judged.by_other_sites and len(schema.classes) == 2
    if judged.by_other_sites:  # each site had its own fit, so rows are compared within their site
        within = intervals_of(judged.probabilities, sites=judged.sites)
        auc |= {part: pooled[part] for part in auc} if pooled and is_pooled else within["roc_auc"]
        metrics["roc_auc"] = auc["value"]
    if pooled and not is_pooled:  # the sites may differ by more than their patients explain
        low, high = subgroups.around_auc(auc["value"], pooled["margin"])
        auc |= {"low": min(auc["low"], low), "high": max(auc["high"], high)}
    # `metrics` comes twice, to keep both its order of keys and its own values.
    metrics = {**metrics, **flat(estimates), **metrics, "confusion_matrix": counts.tolist()}
    verdicts = intervals.verdicts(judged, schema.classes)
    for verdict, code in zip(verdicts, real.rare, strict=True):
        verdict["rows"] = int((real.codes == code).sum()) // real.rounds
    if len(schema.classes) == 2:
        for name, key in RATES.items():
            if rate := verdicts[0][key]:
                metrics |= {f"{name}_{end}": rate[end] for end in ("low", "high")}
    if model.threshold is not None:
        metrics["threshold"] = model.threshold
    in_folds = model.about.get("cross_validation", {})
    metrics["cross_validation"] = {
        name: in_folds[name] for name in CROSS_VALIDATED if name in in_folds
    }
    known = cohort[schema.target].to_numpy(), risks
    by_column = {
        str(name): subgroups.by_subgroup(judged, column, *known, (bands or {}).get(str(name)))
        for name, column in by.items()
    }
    plots = curves.all_curves(judged, counts, schema.classes)
    plots["budget"] = curves.by_budget(
        judged, schema.amounts(judged.rows) if schema.amount else None
    )
    plots["decision_curve"] = curves.decision_curve(judged.truth, judged.risk, weights)
    plots["smooth_calibration"] = curves.smooth_calibration(
        judged.truth, judged.risk, units, weights
    )
    if by_column:
        plots["subgroups"] = subgroups.as_table(by_column)
        metrics["subgroups"] = _subgroup_tree(plots["subgroups"])
    if by_site:
        plots["sites"] = by_site["table"]
        metrics["sites"] = site_metrics(by_site)
    return {
        "page": "classifier",
        "metrics": metrics,
        "estimates": estimates,
        "plots": plots,
        "verdicts": verdicts,
        "alarm_share": float(np.average(judged.alarms, weights=weights)),
        "subgroups": by_column,
        "sites": by_site,
        "auc_is_widened": bool(pooled) and not is_pooled,
        "performance": intervals.performance(judged),
        "gaps_between_subgroups": [
            (column, rate, *pair)
            for column, groups in by_column.items()
            for rate in ("false_alarms", "caught")
            if (pair := subgroups.largest_difference(groups, rate))
        ],
    }


def _risks(model: FittedModel, judged: HeldOutPredictions, cohort: pd.DataFrame) -> pd.Series:
    """Return the risk of each row of the `cohort`, or NaN for one that the figures leave out.

    A censored row has no outcome, but it has a risk, and no model was fitted on it.
    """
    held_out = judged.risk.reshape(judged.rounds, -1).mean(axis=0)
    risks = pd.Series(held_out, judged.rows.index).reindex(cohort.index)
    is_censored = (cohort[model.schema.target] == UNKNOWN).to_numpy()
    if not (model.schema.follow_up and is_censored.any()):
        return risks
    risks[is_censored] = model.head.probabilities(model.scores(cohort[is_censored]))[:, 1]
    return risks


def sites_of(judged: HeldOutPredictions, cohort: pd.DataFrame, schema: Schema) -> dict[str, Any]:
    """Return `subgroups.by_site`, with the counts of the `cohort`."""
    site = schema.site if schema.site in cohort else schema.group
    return subgroups.by_site(
        judged, cohort[[site, schema.target]].set_axis(["site", "code"], axis=1)
    )


def with_published_head(
    judged: HeldOutPredictions, model: FittedModel, positions: Array
) -> HeldOutPredictions:
    """Add to the predictions of a model's own folds those of its final head.

    `positions` are those of the `judged` rows among the model's training rows.
    """
    assert model.cross_fit is not None
    held_out = model.cross_fit.held_out
    entries = pd.Index(held_out.positions).get_indexer(positions)
    probabilities = model.head.probabilities(held_out.blended(model.steps.member_weights)[entries])
    predicted = model.decide(probabilities, judged.rows)
    return replace(judged, published_probabilities=probabilities, published_predicted=predicted)


def site_metrics(by_site: dict[str, Any]) -> dict[str, Any]:
    """Return the result of `sites.by_site` as `metrics.json` holds it."""
    table = by_site["table"].rename(columns={"site": "subgroup"}).assign(column="by_site")
    return {"pooled": by_site["pooled"], **_subgroup_tree(table)}


def _subgroup_tree(table: pd.DataFrame) -> dict[str, Any]:
    """Return the table of subgroups as nested dicts, by column and then by subgroup."""
    tree: dict[str, Any] = {}
    for row in table.to_dict("records"):
        branch = tree.setdefault(row.pop("column"), {})
        name = row.pop("subgroup")
        branch[name] = {key: value for key, value in row.items() if not pd.isna(value)}
    return tree


def reasons(
    model: FittedModel,
    judged: HeldOutPredictions,
    train: pd.DataFrame,
    importances: importance.Importances,
) -> dict[str, Any]:
    """Return the most important columns, each with its importance and the direction of its effect.

    For spectra, the key "spectra" also has the results along their axis.
    """
    leading = importance.top_importances(importances)
    phrases = importance.directions(model, train, list(leading))
    summary: dict[str, Any] = {
        "importance": [
            (importance.band_name(names, model.schema), min(value, 1.0), phrases.get(names, ""))
            for names, value in leading.items()
        ],
        "spectra": None,
    }
    if model.schema.spectrum:
        first = judged.first_round()
        even = judged.take(evened(first.weights, first.codes))
        summary["spectra"] = spectra.on_labelled_rows(model, train, even, importances)
    return summary
