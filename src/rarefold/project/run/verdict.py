"""The few lines that end a run: how good the live model is, and what was mended."""

from collections.abc import Callable
from typing import Any

from rarefold._core.errors import counted
from rarefold._core.files import read_json
from rarefold._core.findings import MEND
from rarefold.metrics.classification import is_near_guessing
from rarefold.metrics.promises import percent
from rarefold.model.live import version_folder
from rarefold.parameters.params import Params
from rarefold.project.layout import Project

# These mends are undone by a key that the stage which finds them does not read.
OF_REPEATS = ("repeated_rows", "near_copies")
RATES = {"recall": "Recall", "false_alarm_rate": "false alarms", "precision": "precision"}


def closing_lines(project: Project, version: int) -> list[str]:
    """Return the verdict on the live `version`, any mends and failed checks, and the paths."""
    lines = verdict(read_json(version_folder(project.models, version) / "metrics.json"))
    lines += mends(read_json(project.reports / "profile.json"), project.params())
    lines += [
        f"Warning: {check['check']}. Not met by: {check['detail']}."
        for suite in ("raw", "imputed", "resampled")
        for check in read_json(project.check_report(suite))["checks"]
        if not check["passed"]
    ]
    lines.append(f"The model is {project.model} (version {version}).")
    return [*lines, f"The report is {project.reports / 'report.html'}."]


def mends(profile: dict[str, Any], params: Params) -> list[str]:
    """Return a line for each mend among a profile's findings."""
    undone = OF_REPEATS if params.split.repeats == "independent" else ()
    return [
        f"Mended: {found['message']}"
        for found in profile["warnings"]
        if found["action"] == MEND and found["kind"] not in undone
    ]


def verdict(metrics: dict[str, Any]) -> list[str]:
    """Return the main figures of a `metrics.json`, with their 95% intervals."""
    if "roc_auc" not in metrics:
        tested = f"On later background: false alarms {_figure(metrics, 'false_alarm_rate')}."
        return [tested + _promise(metrics)]
    auc, precision = (
        _figure(metrics, name, "{:.3f}".format) for name in ("roc_auc", "average_precision")
    )
    lines = [f"On held-out rows, with 95% intervals: ROC AUC {auc}, average precision {precision}."]
    if "recall_low" in metrics:
        rates = [
            f"{word} {_figure(metrics, name)}"
            for name, word in RATES.items()
            if metrics.get(name) is not None
        ]
        lines.append(f"{', '.join(rates)}.{_promise(metrics)}")
    if events := metrics.get("events"):
        lines.append(f"Caught {_figure(events, 'caught')} of {events['count']:,} events.")
        if each := events.get("per_period"):
            lines[-1] += (
                f" Per {events['period']}: {each['alarms']:,.1f} alarms, which catch "
                f"{each['caught']:,.1f} of {each['events']:,.1f} events."
            )
    if value := metrics.get("value"):
        lines.append(
            f"RMSE {value['rmse']:.4g}. The mean forecast is {value['mean_expected']:.4g}, for a "
            f"mean of {value['mean']:.4g}, and {value['beyond_95']:.1%} pass the 95% bound."
        )
    if periods := metrics.get("periods_learned"):
        lines.append(
            f"The rows span {counted(periods, 'period')}, too few for folds in time. These figures "
            "are of other entities in the same periods, and cannot show how the risk changes in "
            "the next."
        )
    if is_near_guessing(metrics["roc_auc"], metrics.get("roc_auc_low", 1)):
        lines.append("The model is near guessing. Do not act on it.")
    return lines


def _promise(metrics: dict[str, Any]) -> str:
    """Return a further sentence with the promise, or "" if it equals the tested figures."""
    promise = metrics.get("promise", {})
    names = [name for name in ("recall", "false_alarm_rate") if name in promise]
    shares = {name: _percent(promise[name]["share"]) for name in names}
    if all(share == _percent(metrics.get(name) or 0) for name, share in shares.items()):
        return ""
    rates = " and ".join(f"{RATES[name].lower()} {share}" for name, share in shares.items())
    return f" For the published model at its own threshold, the promise is {rates}."


def _figure(metrics: dict[str, Any], name: str, text: Callable[[float], str] | None = None) -> str:
    text = text or _percent
    low, high = metrics.get(f"{name}_low"), metrics.get(f"{name}_high")
    interval = "" if low is None or high is None else f" ({text(low)} to {text(high)})"
    return f"{text(metrics[name])}{interval}"


def _percent(share: float) -> str:
    """Return a percentage with one decimal, or a small one with two significant digits."""
    return percent(share) if 0 < share < 0.01 else f"{share:.1%}"
