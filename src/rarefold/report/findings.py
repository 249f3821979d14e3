"""What a reader must be told first: whether the model works, and what could mislead them."""

from typing import Any

# Less than this shows as 0.000.
NEGLIGIBLE = 0.0005
# Below this ROC AUC, a model is of little use even if it is surely better than chance.
NEAR_GUESSING = 0.6
RIVALS = {
    "none": "no rebalancing",
    "class_weights": "class weights",
    "smote": "SMOTE",
    "logistic_regression": "a plain logistic regression",
}


def findings(summary: dict[str, Any]) -> dict[str, Any]:
    estimates = summary["estimates"]
    area, slope = estimates["roc_auc"], estimates.get("calibration_slope")
    intercept, helped = estimates["calibration_intercept"], summary["helped"]
    others = helped["others"] if helped else {}
    return {
        "is_guessing": area["low"] <= 0.5 or area["value"] < NEAR_GUESSING,
        "is_too_sure": bool(slope and slope["high"] < 0.9),
        "level": "low" if intercept["low"] > 0.1 else "high" if intercept["high"] < -0.1 else "",
        "beaten_by": [RIVALS[name] for name, scores in others.items() if _side(scores) == "worse"],
    }


def data_warnings(summary: dict[str, Any]) -> list[str]:
    messages = [warning["message"] for warning in (summary["profile"] or {}).get("warnings", [])]
    messages += [
        f"{check['check']}. Not met by: {check['detail']}."
        for checks in summary["checks"].values()
        for check in checks
        if not check["passed"]
    ]
    if count := summary["split"]["set_aside"]:
        messages.append(
            f"{count:,} row(s) were left out of the test, since a copy of them or a row of their "
            "group is among the training rows."
        )
    return messages + summary.get("doubts", [])


def _side(scores: dict[str, Any]) -> str:
    """Better or worse only where an interval excludes zero, and the other does not disagree."""
    better = any(gain["low"] > NEGLIGIBLE for gain in scores.values())
    worse = any(gain["high"] < -NEGLIGIBLE for gain in scores.values())
    return "both" if better and worse else "better" if better else "worse" if worse else ""


def conclusion(name: str, scores: dict[str, Any]) -> str:
    if (side := _side(scores)) in ("better", "worse"):
        return f"It did {side} than {RIVALS[name]}."
    finding = "the two measures disagree" if side else "there is no clear difference"
    return f"Against {RIVALS[name]}, {finding}."
