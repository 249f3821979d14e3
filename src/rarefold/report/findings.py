"""The conclusions that open a report: whether the model works, and what could mislead."""

from typing import Any

from rarefold._core.errors import counted

# A smaller difference would be printed as 0.000.
NEGLIGIBLE = 0.0005
# Below this ROC AUC, a model is of little use even if it is surely better than chance.
NEAR_GUESSING = 0.6
# Miscalibration is reported only if the whole interval is this far from the ideal slope of 1 or
# intercept of 0. On many rows, even a harmless error would be significant.
MIN_CALIBRATION_SLOPE = 0.9
MAX_CALIBRATION_INTERCEPT = 0.1
# A baseline that is ahead by less than this is not worth a warning, however sure its lead.
WORTH_CHANGING = {"roc_auc": 0.01, "average_precision": 0.03}
# The rank of each kind of finding in a table's profile. Any other is something to change.
RANK_OF_KIND = {
    **dict.fromkeys(
        ("leak", "follow_up", "near_copies", "repeated_identifier", "stale_log"), "wrong"
    ),
    **dict.fromkeys(("identifier", "constant", "repeated_rows", "unlabelled", "no_entity"), "note"),
}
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
        "is_guessing": auc["low"] <= 0.5 or auc["value"] < NEAR_GUESSING,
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
    for warning in (summary["profile"] or {}).get("warnings", []):
        ranked[RANK_OF_KIND.get(warning["kind"], "change")].append(warning["message"])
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
