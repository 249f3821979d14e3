"""The report on one trained model."""

from pathlib import Path
from typing import Any

from rarefold.model.rare_classifier import RareClassifier
from rarefold.report import plots
from rarefold.report.findings import conclusion, data_warnings, findings
from rarefold.report.page import write_page

BASELINES = {
    "none": "No rebalancing",
    "class_weights": "Class weights",
    "smote": "SMOTE",
    "logistic_regression": "A plain logistic regression",
}
RULES = {
    "balanced_accuracy": "the best balanced accuracy",
    "fbeta": "the best F-beta, with beta {beta:g}",
    "cost": (
        "the least cost, where a miss costs {miss_cost:g} and a false alarm {false_alarm_cost:g}"
    ),
    "recall": "catching at least {min_recall:.0%} of rare cases",
    "false_alarm_rate": "false alarms on at most {max_false_alarm_rate:.2%} of other cases",
    "false_alarms_per": "at most {max_false_alarms:g} false alarm(s) per {period}",
    "share": "alarms on at most {max_share:.1%} of all rows",
    "alarms_per": "at most {max_alarms:g} alarm(s) per {period}",
    "fixed": "a fixed value",
}


def write_report(path: Path, model: RareClassifier, data: str, summary: dict[str, Any]) -> None:
    """Write the HTML report. For rows from another cohort, `summary` says nothing of training."""
    template, own_values = PAGES[summary["page"]]
    write_page(path, template, **_shared(model, data, summary), **own_values(model, summary))


def _classifier_values(model: RareClassifier, summary: dict[str, Any]) -> dict[str, Any]:
    others = summary["helped"]["others"] if summary["helped"] else {}
    return findings(summary) | {
        "figures": _classifier_figures(model, summary),
        "rebalancing": _rebalancing(model.about_["params"]),
        "baselines": BASELINES,
        "conclusions": {name: conclusion(name, scores) for name, scores in others.items()},
    }


def _detector_values(model: RareClassifier, summary: dict[str, Any]) -> dict[str, Any]:
    scores = _draw(plots.scores_in_order, summary["scores"], summary["limit"], size=(7, 3))
    return {"figures": {"scores": scores}}


# For each kind of summary, its template and the function that gives that template's own values.
PAGES = {
    "classifier": ("model.html", _classifier_values),
    "detector": ("background.html", _detector_values),
}


def _shared(model: RareClassifier, data: str, summary: dict[str, Any]) -> dict[str, Any]:
    params, columns = model.about_["params"], (summary["profile"] or {}).get("columns", [])
    rule, with_gaps = params["train"]["threshold"], [c for c in columns if c["missing"]]
    return summary | {
        "data": Path(data).name,
        "schema": model.schema_,
        "about": model.about_,
        "rule": RULES[rule["rule"]].format(**rule),
        "gaps": sorted(with_gaps, key=lambda column: -column["missing"]),
        "data_warnings": data_warnings(summary),
        "uses": _uses(model, columns),
        "settings": dict(_flat(params)),
    }


def _uses(model: RareClassifier, columns: list[dict[str, Any]]) -> dict[str, list[str]]:
    """The columns' names, under the way that the fitted model uses them."""
    uses: dict[str, list[str]] = {}
    for column in columns:
        use = column.get("use", column["type"])
        if column["name"] in model.columns_following_time:
            use = "left out: it only rises or falls with time"
        uses.setdefault(use, []).append(column["name"])
    return uses


def _rebalancing(params: dict[str, Any]) -> str:
    sampling = params["oversample"]
    used = [
        text
        for text, setting in (
            (f"{sampling['downsample']} down-sampling", sampling["downsample"]),
            (f"{sampling['method']} oversampling", sampling["method"]),
            ("class weights", params["train"]["class_weight"]),
        )
        if setting != "none"
    ]
    return " and ".join(used) or "no rebalancing"


def _draw(*figure: Any, **options: Any) -> str:
    return plots.embedded(plots.svg(*figure, **options))


def _draw_shares(*figure: Any, **margins: float) -> str:
    return _draw(*figure, margins=plots.SHARE_MARGINS | margins)


def _classifier_figures(model: RareClassifier, summary: dict[str, Any]) -> dict[str, str]:
    points = summary["plots"]["thresholds"]
    metrics = summary["metrics"]
    synthetic = summary["synthetic"]
    binary = len(model.classes_) == 2
    figures = {
        "precision_recall": _draw_shares(
            plots.precision_recall,
            points,
            [(metrics["recall"], metrics["precision"])] if binary else [],
        ),
        "roc": _draw_shares(
            plots.roc, points, [(metrics["false_alarm_rate"], metrics["recall"])] if binary else []
        ),
        "calibration": _draw(plots.calibration, summary["plots"]["calibration"]),
        "decision_curve": _draw(plots.decision_curve, summary["plots"]["decision_curve"]),
    }
    judged = [verdict["label"] for verdict in summary["verdicts"] if verdict["caught"]]
    for slot, label in enumerate(judged[:6]):
        threshold = model.class_thresholds[model.schema_.classes.index(label)]
        figures[f"trade_off_{slot}"] = _draw_shares(
            plots.trade_off, points[points["label"] == label], threshold, top=0.87
        )
    if spectra := summary["spectra"]:
        figures["along_axis"] = _draw(plots.importance_along_axis, spectra["importance"])
        figures["excess"] = _draw(plots.excess, spectra["excess"])
    if synthetic:
        figures["projection"] = _draw(plots.projection, synthetic["points"])
    if synthetic and synthetic["curves"]:
        figures["spectra"] = _draw(plots.spectra, synthetic["curves"])
    return figures


def _flat(tree: dict[str, Any], prefix: str = "") -> Any:
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
