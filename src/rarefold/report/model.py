"""The report on one trained model."""

import re
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, counted
from rarefold.metrics.classification import is_near_guessing
from rarefold.model.fitted import FittedModel
from rarefold.parameters.methods import ADDITIVE
from rarefold.reading.write import write_table
from rarefold.report import plots
from rarefold.report.page import write_page
from rarefold.steps.equation import LEVEL, OTHER, PAIR, PER_UNIT, POINT, WORD, is_readable
from rarefold.steps.odds import account_of_fits

# The conclusions that open a report: whether the model works, and what could mislead.

# A smaller difference would be printed as 0.000.
NEGLIGIBLE = 0.0005
# Miscalibration is reported only if the whole interval is this far from the ideal slope of 1 or
# intercept of 0. On many rows, even a harmless error would be significant.
MIN_CALIBRATION_SLOPE = 0.9
MAX_CALIBRATION_INTERCEPT = 0.1
# A baseline that is ahead by less than this is not worth a warning, however sure its lead.
WORTH_CHANGING = {"roc_auc": 0.01, "average_precision": 0.03}
BASELINE_PHRASES = {
    "none": "no rebalancing",
    "class_weights": "class weights",
    "smote": "SMOTE",
    "logistic_regression": "a plain logistic regression",
    "blend": "the blend",
}


def findings(summary: dict[str, Any]) -> dict[str, Any]:
    """Return what the report must warn of, from a classifier's summary.

    That is whether the model is near guessing, whether its probabilities are too extreme, whether
    they are too "low" or too "high" overall (the key "level"), and which baselines beat it.
    """
    estimates = summary["estimates"]
    auc = estimates["roc_auc"]
    slope = estimates.get("calibration_slope")
    intercept = estimates["calibration_intercept"]
    level = ""
    if intercept["low"] > MAX_CALIBRATION_INTERCEPT:
        level = "low"
    elif intercept["high"] < -MAX_CALIBRATION_INTERCEPT:
        level = "high"
    baselines = summary["helped"]["others"] if summary["helped"] else {}
    return {
        "is_guessing": is_near_guessing(auc["value"], auc["low"]),
        "is_too_sure": bool(slope and slope["high"] < MIN_CALIBRATION_SLOPE),
        "level": level,
        "beaten_by": [
            BASELINE_PHRASES[name]
            for name, gains in baselines.items()
            # Whoever chose a readable model expects the blend to do better.
            if _outcome(gains) == "worse"
            and name != "blend"
            and any(gains[metric]["gain"] < -size for metric, size in WORTH_CHANGING.items())
        ],
    }


def data_warnings(summary: dict[str, Any]) -> dict[str, list[str]]:
    """Return the warnings from the data's profile, checks and split, by rank.

    The ranks are "wrong" (the figures cannot be trusted), "change" and "note".
    """
    ranked: dict[str, list[str]] = {"wrong": [*summary.get("doubts", [])], "change": [], "note": []}
    ranked["note"] += [found["message"] for found in (summary["profile"] or {}).get("warnings", [])]
    ranked["change"] += [
        f"{check['check']}. Not met by: {check['detail']}."
        for checks in summary["checks"].values()
        for check in checks
        if not check["passed"]
    ]
    ranked["note"] += summary.get("notes", [])
    if count := summary["split"]["set_aside"]:
        ranked["note"].append(
            f"{counted(count, 'row was', 'rows were')} left out of the test, since the training "
            "rows hold a copy or a row of the same group."
        )
    return ranked


def _outcome(gains: dict[str, Any]) -> str:
    """Return how the model did against a baseline, from the intervals of its gain in each metric.

    It is "better" or "worse" if an interval excludes zero, "both" if two do so on opposite sides,
    and "" otherwise.
    """
    is_better = any(gain["low"] > NEGLIGIBLE for gain in gains.values())
    is_worse = any(gain["high"] < -NEGLIGIBLE for gain in gains.values())
    if is_better:
        return "both" if is_worse else "better"
    return "worse" if is_worse else ""


def conclusion(name: str, scores: dict[str, Any]) -> str:
    """Return a sentence on how the model did against the named baseline."""
    outcome = _outcome(scores)
    if outcome in ("better", "worse"):
        return f"It did {outcome} than {BASELINE_PHRASES[name]}."
    finding = "the two measures disagree" if outcome else "there is no clear difference"
    return f"Against {BASELINE_PHRASES[name]}, {finding}."


# The report's section on a model that can be read, and `equation.csv`.

# The page shows this much, and `equation.csv` has the rest.
MOST_LINES = 60
MOST_FIGURES = 24
MOST_BARS = 10
FIGURE_SIZE = (3.2, 2.3)


def write_equation(folder: Path, model: FittedModel) -> None:
    """Write `equation.csv` into the folder, if the model has an equation."""
    try:
        write_table([model.equation().reset_index()], folder / "equation.csv")
    except RarefoldError:
        (folder / "equation.csv").unlink(missing_ok=True)


def equation_section(model: FittedModel) -> dict[str, Any] | None:
    """Return the values of `equation.html`, or None for a classifier that is not meant to be read.

    They are the `refusal`, or else the equation's `figures` and its other `lines`.
    """
    if not is_readable(model.steps):
        return None
    try:
        table = model.equation()
    except RarefoldError as error:
        return {"refusal": str(error)}
    section = {"refusal": "", "figures": {}, "has_intervals": table["low"].notna().any()}
    if model.about["params"]["train"]["classifier"] in ADDITIVE:
        section["figures"] = _figures(table)
        lines = table[~table["kind"].isin([POINT, LEVEL, WORD])]
    else:
        lines = table[(table["kind"] != PAIR) & (table["value"] != OTHER)]
    lines = lines[:MOST_LINES]
    return (
        section
        | account_of_fits(model.steps)
        | {
            "lines": lines.reset_index().to_dict("records"),
            "n_terms": len(table),
            "has_slopes": (lines["kind"] == PER_UNIT).any(),
        }
    )


def _figures(table: pd.DataFrame) -> dict[str, str]:
    """Return a figure for each of the variables with the widest effects, by its name."""
    drawn = table[table["kind"].isin([POINT, LEVEL, WORD]) & (table["value"] != OTHER)]
    by_variable = {}
    for name, terms in drawn.groupby("variable", sort=False):
        if terms["kind"].iloc[0] != POINT:
            terms = terms[:MOST_BARS]
        by_variable[str(name)] = terms
    effects = [terms["coefficient"].to_numpy() for terms in by_variable.values()]
    widest = np.argsort([-np.ptp(np.append(values, 0)) for values in effects])[:MOST_FIGURES]
    every = np.concatenate([[0], *effects])
    # One scale for all, so that a flat curve looks flat.
    limits = np.array([every.min(), every.max()]) + 0.05 * max(np.ptp(every), 1) * np.array([-1, 1])
    names = [list(by_variable)[position] for position in widest]
    return {
        name: plots.embedded(plots.svg(_effects, by_variable[name], limits, size=FIGURE_SIZE))
        for name in names
    }


def _effects(axes: Any, terms: pd.DataFrame, limits: Any) -> None:
    """Draw one variable's log-odds: as a curve for a number, and as bars for levels or words."""
    if terms["kind"].iloc[0] == POINT:
        axes.axhline(0, **plots.GUIDE)
        axes.plot(terms["value"].astype(float), terms["coefficient"], marker="o", markersize=3)
        axes.set(ylim=limits, ylabel="Log-odds")
        axes.locator_params(axis="x", nbins=4)
        return
    labels = [value if len(value) <= 16 else f"{value[:15]}…" for value in terms["value"]]
    axes.axvline(0, **plots.GUIDE)
    axes.barh(range(len(terms)), terms["coefficient"], tick_label=labels, height=0.6)
    axes.set(xlim=limits, xlabel="Log-odds", ylim=(max(len(terms), 4) - 0.5, -0.5))
    axes.tick_params(axis="y", labelsize=8)


# The page and its figures.

# More figures of one kind, with one for each rare class, would crowd the page.
MAX_CLASS_FIGURES = 6
BASELINES = {
    "none": "No rebalancing",
    "class_weights": "Class weights",
    "smote": "SMOTE",
    "logistic_regression": "A plain logistic regression",
    "blend": "The blend",
}
# What each threshold rule aims for, as a phrase that follows "set on training rows, for".
RULES = {
    "balanced_accuracy": "the best balanced accuracy",
    "fbeta": "the best F-beta, with beta {beta:g}",
    "cost": (
        "the least cost, where a miss costs {miss_cost:g} and a false alarm {false_alarm_cost:g}"
    ),
    "recall": "catching at least {min_recall:.0%} of rare cases",
    "false_alarm_rate": "false alarms on at most {max_false_alarm_rate:.2%} of other cases",
    "false_alarms_per": "at most {max_false_alarms:g} false {alarms} per {period}",
    "share": "alarms on at most {max_share:.1%} of all rows",
    "alarms_per": "at most {max_alarms:g} {alarms} per {period}",
    "top_per": "the {max_alarms:g} riskiest rows of each {period}",
    "events_caught": "catching at least {min_recall:.0%} of the events",
    "false_alarms_per_entity": (
        "at most {max_false_alarms:g} runs of false alarms for each entity per {period}"
    ),
    "fixed": "a fixed value",
}


def write_report(
    path: Path, model: FittedModel, data: str, summary: dict[str, Any]
) -> dict[str, str]:
    """Write the HTML report on a model, from the `summary` of its evaluation on the file `data`.

    For rows from another cohort, `summary` has nothing about training, and those parts are left
    out. The result has the page's figures, as data URLs by name.
    """
    template, page_values = PAGES[summary["page"]]
    values = _common_values(model, data, summary) | page_values(model, summary)
    write_page(path, template, **values)
    return dict(values["figures"])


def _classifier_values(model: FittedModel, summary: dict[str, Any]) -> dict[str, Any]:
    others = summary["helped"]["others"] if summary["helped"] else {}
    return findings(summary) | {
        "figures": _classifier_figures(model, summary),
        "rebalancing": rebalancing(model.about["params"]),
        "equation": equation_section(summary.get("published", model)),
        "baselines": BASELINES,
        "weighs_amounts": model.task.weighs_amounts(model.rule),
        "conclusions": {name: conclusion(name, scores) for name, scores in others.items()},
    }


def _detector_values(model: FittedModel, summary: dict[str, Any]) -> dict[str, Any]:
    scores = _draw(plots.scores_in_order, summary["scores"], summary["limit"], size=(7, 3))
    return {"figures": {"scores": scores}}


# For each kind of summary, its template and the function that gives that template's own values.
PAGES = {
    "classifier": ("model.html", _classifier_values),
    "detector": ("background.html", _detector_values),
}


def _common_values(model: FittedModel, data: str, summary: dict[str, Any]) -> dict[str, Any]:
    """Return the values that the template of every kind of model needs."""
    params = model.about["params"]
    columns = (summary["profile"] or {}).get("columns", [])
    incomplete = [column for column in columns if column["missing"]]
    return (
        {"events": None, "of_values": None, "over_limit": None}
        | summary
        | {
            "data": Path(data).name,
            "schema": model.schema,
            "about": model.about,
            "rule": describe_rule(params["train"]["threshold"]),
            "gaps": sorted(incomplete, key=lambda column: -column["missing"]),
            "data_warnings": data_warnings(summary),
            "uses": _columns_by_use(model, columns),
            "settings": dict(_dotted_items(_settings_in_use(params, model))),
        }
    )


def describe_rule(rule: dict[str, Any]) -> str:
    """Return a phrase for what a threshold rule aims for."""
    limit = rule.get("max_alarms" if rule["rule"] == "alarms_per" else "max_false_alarms")
    return RULES[rule["rule"]].format(**rule, alarms="alarm" if limit == 1 else "alarms")


def _columns_by_use(model: FittedModel, columns: list[dict[str, Any]]) -> dict[str, list[str]]:
    """Return the columns' names, grouped by how the fitted model uses them."""
    uses: dict[str, list[str]] = {}
    for column in columns:
        use = column.get("use", column["type"])
        if column["name"] in model.steps.encoder.following_time_:
            use = "left out: it only rises or falls with time"
        uses.setdefault(use, []).append(column["name"])
    return uses


def rebalancing(params: dict[str, Any]) -> str:
    """Return a phrase for the model's rebalancing, such as "smote oversampling"."""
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
    """Draw a figure with the arguments of `plots.svg`, and return it as a data URL."""
    return plots.embedded(plots.svg(*figure, **options))


def _draw_rates(*figure: Any, **margins: float) -> str:
    """Draw a figure whose axes show rates, for which fixed margins will do."""
    return _draw(*figure, margins=plots.RATE_MARGINS | margins)


def _classifier_figures(model: FittedModel, summary: dict[str, Any]) -> dict[str, str]:
    """Return each figure of a classifier's report as a data URL, by its name in the templates."""
    points = summary["plots"]["thresholds"]
    metrics = summary["metrics"]
    synthetic = summary["synthetic"]
    is_binary = len(model.schema.classes) == 2
    figures = {
        "precision_recall": _draw_rates(
            plots.precision_recall,
            points,
            [(metrics["recall"], metrics["precision"])] if is_binary else [],
        ),
        "roc": _draw_rates(
            plots.roc,
            points,
            [(metrics["false_alarm_rate"], metrics["recall"])] if is_binary else [],
        ),
        "calibration": _draw(plots.calibration, summary["plots"]["calibration"]),
        "decision_curve": _draw(plots.decision_curve, summary["plots"]["decision_curve"]),
    }
    figures["smooth_calibration"] = _draw(
        plots.smooth_calibration, summary["plots"]["smooth_calibration"]
    )
    if (sites := summary["sites"]) and len(sites["table"]) > 1:
        size = (4.4, 1.6 + 0.22 * min(len(sites["table"]), plots.MAX_SITES_DRAWN))
        for name in ("roc_auc", "observed_over_expected"):
            figures[f"sites_{name}"] = _draw(
                plots.forest, sites["table"], sites["pooled"], name, size=size
            )
    tested_labels = [verdict["label"] for verdict in summary["verdicts"] if verdict["caught"]]
    if model.task.weighs_amounts(model.rule):  # there is no one threshold to move
        tested_labels = []
    for number, label in enumerate(tested_labels[:MAX_CLASS_FIGURES]):
        threshold = model.head.thresholds[model.schema.classes.index(label)]
        figures[f"trade_off_{number}"] = _draw_rates(
            plots.trade_off, points[points["label"] == label], threshold, top=0.87
        )
    if spectra := summary["spectra"]:
        figures["along_axis"] = _draw(plots.importance_along_axis, spectra["importance"])
        figures["excess"] = _draw(plots.excess, spectra["excess"])
    if events := summary.get("events"):
        figures["lead_up"] = _draw(plots.lead_up, events, metrics, size=(7, 3.2))
    if synthetic:
        figures["projection"] = _draw(plots.projection, synthetic["points"])
    if synthetic and synthetic["curves"]:
        figures["spectra"] = _draw(plots.spectra, synthetic["curves"])
    searches = synthetic.get("searches", []) if synthetic else []
    for number, search in enumerate(searches[:MAX_CLASS_FIGURES]):
        figures[f"losses_{number}"] = _draw(plots.losses, search)
    return figures


def _settings_in_use(params: dict[str, Any], model: FittedModel) -> dict[str, Any]:
    """Return the parameters without those of methods and rules that the model does not use."""
    used = deepcopy(params)
    for section, key in (("impute", "method"), ("oversample", "method"), ("train", "classifier")):
        method = used[section][key]
        options = used[section]["options"].items()
        used[section]["options"] = {name: own for name, own in options if method.endswith(name)}
    rule = used["train"]["threshold"]
    read = {
        "rule",
        *re.findall(r"{(\w+)", RULES[rule["rule"]]),
        *["value"] * (rule["rule"] == "fixed"),
    }
    used["train"]["threshold"] = {key: value for key, value in rule.items() if key in read}
    sampling = used["oversample"]
    unused = [("train", "spectra")] * (not model.schema.spectrum)
    unused += [("oversample", "ratio"), ("oversample", "skip_noise")] * (
        sampling["method"] == "none"
    )
    unused += [("oversample", "downsample_ratio")] * (sampling["downsample"] == "none")
    unused += [("manifold-augment", "p")] * (not used["manifold-augment"]["p"])
    for section, key in unused:
        used[section].pop(key, None)
    return used


def _dotted_items(tree: dict[str, Any], prefix: str = "") -> Any:
    """Yield (dotted key, value) for each leaf of a nested dict."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
