"""Collecting the metrics, plots and findings that a model's report shows."""

from collections.abc import Callable
from dataclasses import replace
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
) -> dict[str, Any]:
    """Return the metrics, plots and findings of a model's report.

    `train` has the rows on which the columns' effects are described. `read_columns` returns further
    columns of the `judged` rows, for the subgroups that `wanted` names.
    """
    task = model.task
    if not task.has_rare_rows:
        return spectra.on_background(model, judged)
    by = read_columns(list(dict.fromkeys([*wanted.by, *wanted.bands])))
    judged = judged.with_sites(model.schema)
    followed = judged.followed
    summary = summarise(model, judged.take(followed), wanted.beta, by.iloc[followed], wanted.bands)
    if (weights := task.row_weights(judged.rows)) is not None:
        # The repeated rows give these to within one row, and the weights give them exactly.
        answers = judged.codes, judged.probabilities, judged.predicted, wanted.beta
        exact = task.metrics(*answers, np.tile(weights, judged.rounds))
        summary["metrics"] |= {name: exact[name] for name in exact.keys() - {"confusion_matrix"}}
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
) -> dict[str, Any]:
    """Return a classifier's metrics with their intervals, its plots' tables and its subgroups.

    `beta` is that of the F-beta score. `by` has the columns whose subgroups are wanted, with a row
    for each of `judged.rows`, and `bands` has the edges at which to cut any of them.
    """
    schema = model.schema
    codes = judged.codes
    units = judged.units
    metrics = model.task.metrics(codes, judged.probabilities, judged.predicted, beta)
    # The confusion matrix is a mean over the rounds. Rounding its running totals, and not its
    # cells, keeps each class's number of rows.
    running = np.cumsum(metrics["confusion_matrix"], axis=1) / judged.rounds
    counts = np.diff(np.round(running).astype(int), axis=1, prepend=0)
    estimates = ranking_intervals(codes, judged.probabilities, units)
    if (published := judged.as_published()) is not None:
        others = ranking_intervals(codes, published.probabilities, units)
        estimates = {
            name: intervals.widened(estimate, others[name], intervals.WIDER_RANKING)
            for name, estimate in estimates.items()
        }
    estimates |= calibration_line(judged.truth, judged.risk, units)
    by_site = None if judged.sites is None else subgroups.by_site(judged)
    if by_site and by_site["pooled"]:  # the sites may differ by more than their patients explain
        auc = estimates["roc_auc"]
        low, high = subgroups.around_auc(auc["value"], by_site["pooled"]["roc_auc"]["margin"])
        auc |= {"low": min(auc["low"], low), "high": max(auc["high"], high)}
    # `metrics` comes twice, to keep both its order of keys and its own values.
    metrics = {**metrics, **flat(estimates), **metrics, "confusion_matrix": counts.tolist()}
    verdicts = intervals.verdicts(judged, schema.classes)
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
    by_column = {
        str(name): subgroups.by_subgroup(judged, column, (bands or {}).get(str(name)))
        for name, column in by.items()
    }
    plots = curves.all_curves(codes, judged.probabilities, counts, schema.classes)
    plots["budget"] = curves.by_budget(
        judged, schema.amounts(judged.rows) if schema.amount else None
    )
    plots["decision_curve"] = curves.decision_curve(judged.truth, judged.risk)
    plots["smooth_calibration"] = curves.smooth_calibration(judged.truth, judged.risk, units)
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
        "alarm_share": float(judged.alarms.mean()),
        "subgroups": by_column,
        "sites": by_site,
        "performance": intervals.performance(judged),
        "gaps_between_subgroups": [
            (column, rate, *pair)
            for column, groups in by_column.items()
            for rate in ("false_alarms", "caught")
            if (pair := subgroups.largest_difference(groups, rate))
        ],
    }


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
        summary["spectra"] = spectra.on_labelled_rows(model, train, judged, importances)
    return summary
