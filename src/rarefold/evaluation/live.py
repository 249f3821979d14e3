"""The figures of scored rows by period and version, and whether they call for action.

`scored` has a row for each answer, in order, with the columns "period", "version", "probability",
"alarm", "unit" (rows that are one case) and "truth" (1, 0, or NaN if that is not known yet).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from rarefold.evaluation.metrics import ranking
from rarefold.evaluation.promises import Rate, Rates, broken_promises, percent, rates

# With fewer of a stretch of rows labelled than this, the labels must be shown to be a fair sample.
NEARLY_ALL = 0.95
# They are not if alarms are this many times more, or less, frequent among them than in the rest.
UNFAIR_SAMPLE = 1.25
# Without labels, a change in the number of alarms is worth a look from this factor on.
ALARM_SURGE = 2.0
LABELLED_FIGURES = ("recall", "precision", "false_alarm_rate", "rare_rate", "roc_auc")


def _rates(labelled: pd.DataFrame) -> Rates:
    truth = labelled["truth"].to_numpy() == 1
    return rates(truth, labelled["alarm"].to_numpy(), labelled["unit"].to_numpy())


def _alarm_rate(scored: pd.DataFrame) -> Rate:
    return Rate.of(scored["alarm"].to_numpy(), scored["unit"].to_numpy())


def fairly_labelled(scored: pd.DataFrame) -> pd.DataFrame:
    """Return the labelled rows, or none if they were picked by the model's answer.

    Alarms are often reviewed first. Their labels alone would show a false-alarm rate of 100%.
    """
    is_labelled = scored["truth"].notna()
    labelled = scored[is_labelled]
    positions = np.flatnonzero(is_labelled)
    # One file's rows may all be labelled, while those before and after it are not.
    is_whole_stretch = len(positions) and len(positions) >= NEARLY_ALL * (np.ptp(positions) + 1)
    if labelled.empty or (is_whole_stretch and not labelled["alarm"].all()):
        return labelled
    is_unfair = _alarm_rate(labelled).differs(_alarm_rate(scored[~is_labelled]), UNFAIR_SAMPLE)
    return labelled.iloc[:0] if is_unfair or labelled["alarm"].all() else labelled


def labelled_figures(labelled: pd.DataFrame) -> dict[str, float | None]:
    """Return the `LABELLED_FIGURES` and the mean probability, with None where rows are lacking."""
    figures = {name: rate.share for name, rate in _rates(labelled).items()}
    risk = labelled["probability"].to_numpy()
    if labelled["truth"].nunique() == 2:
        figures |= ranking(labelled["truth"].to_numpy(int), np.column_stack([1 - risk, risk]))
    figures = {name: figures.get(name, np.nan) for name in LABELLED_FIGURES}
    figures["mean_probability"] = labelled["probability"].mean()
    return {name: None if np.isnan(value) else float(value) for name, value in figures.items()}


def broken_by(labelled: pd.DataFrame, promise: Rates) -> list[str]:
    """Return a sentence for each promise that these labelled rows break."""
    if labelled.empty:
        return []
    return broken_promises(_rates(labelled), labelled["probability"].mean(), promise)


def by_period(scored: pd.DataFrame, promises: Mapping[int, Rates]) -> list[dict[str, Any]]:
    """Return the figures of each period and version, in order.

    "broken" lists the promises that its labels break, alone or with those of the version's period
    before. "watch" lists what has changed in the rows themselves.
    """
    periods = []
    previous: dict[int, tuple[pd.DataFrame, list[str]]] = {}
    key: Any
    for key, rows in scored.groupby(["period", "version"]):
        period, version = key[0], int(key[1])
        promise = promises.get(version, {})
        labelled = fairly_labelled(rows)
        broken = broken_alone = broken_by(labelled, promise)
        earlier, broken_earlier = previous.get(version, (labelled.iloc[:0], []))
        # A period that failed alone has been reported, and must not hide a recovery.
        if len(labelled) and len(earlier) and not broken and not broken_earlier:
            together = broken_by(pd.concat([earlier, labelled]), promise)
            broken = [f"Over two periods: {sentence}" for sentence in together]
        if len(labelled):
            previous[version] = labelled, broken_alone
        alarms = _alarm_rate(rows)
        watch = []
        if "alarm_share" in promise and alarms.differs(promise["alarm_share"], ALARM_SURGE):
            watch.append(
                f"Alarms were {percent(alarms.share)} of the rows, and "
                f"{percent(promise['alarm_share'].share)} in the report."
            )
        periods.append(
            {
                "period": period,
                "version": version,
                "rows": len(rows),
                "alarms": int(rows["alarm"].sum()),
                "labelled": int(rows["truth"].notna().sum()),
                "judged": len(labelled),
                **labelled_figures(labelled),
                "promised": {name: rate.share for name, rate in promise.items()},
                "broken": broken,
                "watch": watch,
            }
        )
    return periods


def verdict(periods: list[dict[str, Any]], live_version: int | None) -> tuple[str, list[str]]:
    """Return the status ("act", "watch", "ok" or "waiting"), and the sentences that explain it."""
    if not periods:
        return "waiting", ["No row with an id or an entity has been scored yet."]
    judged = [period for period in periods if period["judged"]]
    latest_judged = [period for period in judged if period["period"] == judged[-1]["period"]]
    # Within one period, the live version's own labels say more than those of one that it replaced.
    of_live = [period for period in latest_judged if period["version"] == live_version]
    for period in of_live or latest_judged:
        if period["broken"]:
            version = period["version"]
            advice = (
                "Learn from the latest labels with `rarefold update`, and check what has changed."
                if version == live_version
                else f"Version {live_version} is live now, and no later labels show how it does."
            )
            opening = (
                f"Act: version {version} broke its promise in the period from {period['period']}."
            )
            return "act", [opening, *period["broken"], advice]
    kept = (
        f"The promises held in the period from {judged[-1]['period']}, the latest with labels."
        if judged
        else "Too few labels have come to judge the model. Give them to `rarefold update`."
    )
    latest = [period for period in periods if period["period"] == periods[-1]["period"]]
    if changes := [sentence for period in latest for sentence in period["watch"]]:
        opening = f"Watch: the rows have changed in the period from {periods[-1]['period']}."
        return "watch", [opening, *changes, kept]
    return ("ok", ["No action is needed.", kept]) if judged else ("waiting", [kept])
