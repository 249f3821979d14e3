"""How scored rows have fared, period by period, and how far they have drifted."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from rarefold._core.numerics import evenly, is_number
from rarefold.metrics.classification import ranking
from rarefold.metrics.promises import Rate, Rates, broken_promises, percent, rates
from rarefold.schema.column import CATEGORY, FLAG, MEASURED
from rarefold.schema.schema import Schema

# The figures of scored rows by period and version, and whether they call for action.
# `scored` has a row for each answer, in order, with the columns "period", "version", "probability",
# "alarm", "unit" (rows that are one case) and "truth" (1, 0, or NaN if that is not known yet).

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


# Data drift: how far a batch's columns have moved from the training rows.

# Drift is measured on at most this many rows and columns, to save time.
SUBSAMPLE_ROWS = 5_000
MAX_COLUMNS = 500
# The chance that any column of a batch without drift shows some.
SIGNIFICANCE = 0.05
# The file in a version's folder with the training rows that later batches are compared with.
SAMPLE = "sample.parquet"


def columns_checked_for_drift(schema: Schema) -> list[str]:
    """Return the columns to check for drift, or an evenly spaced subset if there are very many.

    Dates and free text are left out, since later rows are expected to have new values there.
    """
    names = schema.of_kind(*MEASURED, CATEGORY, FLAG)
    return [names[position] for position in evenly(len(names), MAX_COLUMNS)]


def drift(batch: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """Return each column's distance between `batch` and the `known` rows, the largest first.

    It is the Kolmogorov–Smirnov distance for numbers, and the total variation distance for
    categories. The distance that chance could give is subtracted, so 0 means no sign of drift.
    """
    batch = batch.iloc[evenly(len(batch), SUBSAMPLE_ROWS)]
    known = known.iloc[evenly(len(known), SUBSAMPLE_ROWS)]
    distances = {}
    for name in batch:
        new = batch[name].dropna()
        old = known[name].dropna()
        if not len(new) or not len(old):
            continue
        inverse_sizes = 1 / len(new) + 1 / len(old)
        # The Kolmogorov–Smirnov critical value, with the level divided among the columns.
        by_chance = np.sqrt(np.log(2 * batch.shape[1] / SIGNIFICANCE) / 2 * inverse_sizes)
        if is_number(new.dtype):
            distance = ks_2samp(new, old, method="asymp").statistic
        else:
            rates = old.value_counts(normalize=True)
            distance = rates.sub(new.value_counts(normalize=True), fill_value=0).abs().sum() / 2
            # Each category adds half of its mean absolute error, which is 0.8 standard errors.
            by_chance += 0.4 * np.sqrt(rates * (1 - rates) * inverse_sizes).sum()
        distances[name] = max(float(distance - by_chance), 0.0)
    return pd.Series(distances, dtype=float).sort_values(ascending=False, kind="stable")
