"""Collecting the metrics, plots and findings that a model's report shows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from rarefold.evaluation import (
    budgets,
    curves,
    effects,
    evidence,
    importance,
    sites,
    spectra,
    subgroups,
    values,
)
from rarefold.evaluation.events import by_event
from rarefold.evaluation.intervals import calibration_line, flat, ranking_intervals
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.history.censoring import weights_of
from rarefold.model.table_model import TableModel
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


def evaluate(
    model: TableModel,
    judged: HeldOutPredictions,
    train: pd.DataFrame,
    test: pd.DataFrame,
    wanted: Evaluate,
    read_columns: Callable[[list[str]], pd.DataFrame],
) -> dict[str, Any]:
    """Return the metrics, plots and findings that suit the model's target.

    `judged` has the predictions for the rows of `test`. `read_columns` returns further columns of
    those rows, for the subgroups that `wanted` names.
    """
    return EVALUATIONS[model.schema_.target_kind](model, judged, train, test, wanted, read_columns)


def _evaluate_classifier(
    model: TableModel,
    judged: HeldOutPredictions,
    train: pd.DataFrame,
    test: pd.DataFrame,
    wanted: Evaluate,
    read_columns: Callable[[list[str]], pd.DataFrame],
) -> dict[str, Any]:
    by = read_columns(list(dict.fromkeys([*wanted.by, *wanted.bands])))
    judged = judged.with_sites(model.schema_)
    followed = judged.followed
    summary = summarise(model, judged.take(followed), wanted.beta, by.iloc[followed], wanted.bands)
    if (weights := weights_of(judged.rows)) is not None:
        # The repeated rows give these to within one row, and the weights give them exactly.
        answers = judged.codes, judged.probabilities, judged.predicted, wanted.beta
        exact = model.schema_.target_type.metrics(*answers, np.tile(weights, judged.rounds))
        summary["metrics"] |= {name: exact[name] for name in exact.keys() - {"confusion_matrix"}}
    summary |= reasons(model, judged, train, test)
    if summary["spectra"]:
        summary["metrics"] |= summary["spectra"]["metrics"]
    if model.schema_.timeline:
        period = model.about_["params"]["train"]["threshold"]["period"]
        summary["events"] = by_event(judged, model.schema_, period)
        summary["metrics"]["events"] = summary["events"]["metrics"]
        summary["plots"]["lead_up"] = summary["events"]["lead_up"]
    return summary


def _evaluate_values(model: TableModel, judged: HeldOutPredictions, *others: Any) -> dict[str, Any]:
    """Evaluate the alarms as any classifier's, and then the forecasts of the value."""
    summary = _evaluate_classifier(model, judged, *others)
    assert model.schema_.cut is not None
    unskilled = np.array(model.about_["without_skill"])
    found = summary["of_values"] = values.on_values(judged, unskilled, model.schema_.cut.direction)
    summary["metrics"]["value"] = found["metrics"]
    summary["plots"]["bounds"] = found["bounds"]
    return summary


def _evaluate_detector(
    model: TableModel, judged: HeldOutPredictions, *unused: Any
) -> dict[str, Any]:
    return spectra.on_background(model, judged.rows, judged.units)


# How a model of each kind of target is evaluated.
EVALUATIONS: dict[str, Callable[..., dict[str, Any]]] = {
    "classes": _evaluate_classifier,
    "cut": _evaluate_classifier,
    "events": _evaluate_classifier,
    "follow_up": _evaluate_classifier,
    "value": _evaluate_values,
    "background": _evaluate_detector,
}


def summarise(
    model: TableModel,
    judged: HeldOutPredictions,
    beta: float,
    by: pd.DataFrame,
    bands: dict[str, list[float]] | None = None,
) -> dict[str, Any]:
    """Return a classifier's metrics with their intervals, its plots' tables and its subgroups.

    `beta` is that of the F-beta score. `by` has the columns whose subgroups are wanted, with a row
    for each of `judged.rows`, and `bands` has the edges at which to cut any of them.
    """
    schema = model.schema_
    codes = judged.codes
    units = judged.units
    metrics = schema.target_type.metrics(codes, judged.probabilities, judged.predicted, beta)
    # The confusion matrix is a mean over the rounds. Rounding its running totals, and not its
    # cells, keeps each class's number of rows.
    running = np.cumsum(metrics["confusion_matrix"], axis=1) / judged.rounds
    counts = np.diff(np.round(running).astype(int), axis=1, prepend=0)
    estimates = ranking_intervals(codes, judged.probabilities, units)
    estimates |= calibration_line(judged.truth, judged.risk, units)
    by_site = None if judged.sites is None else sites.by_site(judged)
    if by_site and by_site["pooled"]:  # the sites may differ by more than their patients explain
        auc = estimates["roc_auc"]
        low, high = sites.around_auc(auc["value"], by_site["pooled"]["roc_auc"]["margin"])
        auc |= {"low": min(auc["low"], low), "high": max(auc["high"], high)}
    # `metrics` comes twice, to keep both its order of keys and its own values.
    metrics = {**metrics, **flat(estimates), **metrics, "confusion_matrix": counts.tolist()}
    if len(schema.classes) == 2:
        metrics["threshold"] = model.threshold_
    in_folds = model.about_.get("cross_validation", {})
    metrics["cross_validation"] = {
        name: in_folds[name] for name in CROSS_VALIDATED if name in in_folds
    }
    by_column = {
        str(name): subgroups.by_subgroup(judged, column, (bands or {}).get(str(name)))
        for name, column in by.items()
    }
    plots = curves.all_curves(codes, judged.probabilities, counts, schema.classes)
    plots["budget"] = budgets.by_budget(
        judged, schema.amounts(judged.rows) if schema.amount else None
    )
    plots["decision_curve"] = budgets.decision_curve(judged.truth, judged.risk)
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
        "verdicts": evidence.verdicts(judged, schema.classes),
        "alarm_share": float(judged.alarms.mean()),
        "subgroups": by_column,
        "sites": by_site,
        "performance": evidence.performance(judged),
        "gaps_between_subgroups": [
            (column, rate, *pair)
            for column, groups in by_column.items()
            for rate in ("false_alarms", "caught")
            if (pair := subgroups.largest_difference(groups, rate))
        ],
    }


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
    model: TableModel, judged: HeldOutPredictions, train: pd.DataFrame, test: pd.DataFrame
) -> dict[str, Any]:
    """Return the most important columns, each with its importance and the direction of its effect.

    For spectra, the key "spectra" also has the results along their axis.
    """
    importances = importance.permutation_importances(model, train, test)
    leading = importance.top_importances(importances)
    phrases = effects.directions(model, train, list(leading))
    summary: dict[str, Any] = {
        "importance": [
            (importance.band_name(names, model.schema_), min(value, 1.0), phrases.get(names, ""))
            for names, value in leading.items()
        ],
        "spectra": None,
    }
    if model.schema_.spectrum:
        summary["spectra"] = spectra.on_labelled_rows(model, train, judged, importances)
    return summary
