"""How scored rows have fared, period by period, and how far they have drifted."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, evenly, generator, is_number
from rarefold.metrics.classification import ranking
from rarefold.metrics.over_time import OVER_LIMIT
from rarefold.metrics.promises import (
    MISCALIBRATED,
    MORE_ERRORS,
    Promise,
    Promises,
    Rate,
    Rates,
    Tally,
    percent,
    rates,
    tallies,
)
from rarefold.metrics.sequential import Check, Fault, SequentialTest
from rarefold.schema.column import CATEGORY, FLAG, MEASURED
from rarefold.schema.schema import Schema

# The figures of scored rows by period and version, and the faults that stand after each.
# `scored` has a row for each answer, in order, with "period", "version" and what `tallies` reads.

# With fewer of a stretch of rows labelled than this, the labels must be shown to be a fair sample.
NEARLY_ALL = 0.95
# They are not if alarms are this many times more, or less, frequent among them than in the rest.
UNFAIR_SAMPLE = 1.25
LABELLED_FIGURES = ("recall", "precision", "false_alarm_rate", "rare_rate", "roc_auc")
# The factors say what matters. The z-scores were chosen on simulations (`benchmarks/streams.py`,
# seeds under 200), and are lowest where evidence is scarce.
CHECKS = (
    Check("recall", -1, MORE_ERRORS, 2.8),
    Check("false_alarm_rate", 1, MORE_ERRORS, 3.0),
    Check("calibration", 1, MISCALIBRATED, 3.3, is_ratio=True),
    Check("calibration", -1, MISCALIBRATED, 3.3, is_ratio=True),
    Check("total", 1, 1.15, 2.8, is_ratio=True),
    Check("total", -1, 1.15, 3.3, is_ratio=True),
    Check("alarm_limit", 1, OVER_LIMIT, 3.0, is_ratio=True),
    Check("false_alarm_limit", 1, OVER_LIMIT, 3.0, is_ratio=True),
    Check("alarm_share", 1, 1.5, 3.3),
    Check("alarm_share", -1, 2.0, 3.3),
)
SENTENCES = {
    "recall": "Recall was {seen}",
    "false_alarm_rate": "False alarms were {seen} of the ordinary rows",
    "alarm_share": "Alarms were {seen} of the rows",
    "calibration": "Rare rows were {seen} what the probabilities expected",
    "total": "The values came to {seen} their expected total",
    "alarm_limit": "Alarms were {seen} the limit",
    "false_alarm_limit": "False alarms were {seen} the limit",
}
# A limit is the user's own number, so it is known exactly.
LIMITS = dict.fromkeys(("alarm_limit", "false_alarm_limit"), Promise(1.0, 1e12))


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


def broken_by(labelled: pd.DataFrame, promise: Promises) -> list[str]:
    """Return a sentence for each promise that these labelled rows break by themselves."""
    if labelled.empty:
        return []
    [faults] = _faults(labelled.assign(version=0), np.zeros(len(labelled), int), {0: promise}, [0])
    return [fault["sentence"] for fault in faults if fault["status"] == "act"]


def by_period(
    scored: pd.DataFrame, promises: Mapping[int, Promises], lineage: Sequence[int]
) -> list[dict[str, Any]]:
    """Return the figures of each version's periods, with the "faults" that stand after each.

    Evidence passes along the `lineage`, the versions that led to the live one, which come last.
    A version that was rolled back is judged alone.
    """
    versions = scored["version"].unique().tolist()
    lines = [[version] for version in sorted(versions) if version not in lineage]
    periods = []
    for line in [*lines, [version for version in lineage if version in versions]]:
        groups = [
            rows
            for version in line
            for _, rows in scored[scored["version"] == version].groupby("period")
        ]
        if not groups:
            continue
        fair = [fairly_labelled(rows) for rows in groups]
        rows = pd.concat(groups)
        rows["truth"] = pd.concat(fair)["truth"]
        numbers = np.repeat(np.arange(len(groups)), list(map(len, groups)))
        figures = [_figures(*pair, promises) for pair in zip(groups, fair, strict=True)]
        for period, faults in zip(figures, _faults(rows, numbers, promises, line), strict=True):
            for fault in faults:
                fault["since"] = figures[fault["since"]]["period"]
            periods.append(period | {"faults": faults})
    return periods


def overall(scored: pd.DataFrame) -> dict[str, Any]:
    """Return the counts and the figures of all the rows together."""
    fair = [fairly_labelled(rows) for _, rows in scored.groupby(["period", "version"])]
    return _counts(scored, pd.concat([scored.iloc[:0], *fair]))


def _counts(rows: pd.DataFrame, labelled: pd.DataFrame) -> dict[str, Any]:
    """Return the counts of some rows, and the figures of those that are fairly `labelled`."""
    amounts = labelled.reindex(columns=["value", "expected"]).dropna()
    return {
        "rows": len(rows),
        "alarms": int(rows["alarm"].sum()),
        "labelled": int(rows["truth"].notna().sum()),
        "overdue": int((rows.get("overdue", False) | rows["truth"].notna()).sum()) - len(labelled),
        "judged": len(labelled),
        "rare": int(labelled["truth"].sum()),
        **labelled_figures(labelled),
        "total": float(amounts["value"].sum()) if len(amounts) else None,
        "expected_total": float(amounts["expected"].sum()) if len(amounts) else None,
    }


def _figures(
    rows: pd.DataFrame, labelled: pd.DataFrame, promises: Mapping[int, Promises]
) -> dict[str, Any]:
    """Return the counts and the figures of one version's rows in one period."""
    version = int(rows["version"].iloc[0])
    limit = rows.get("alarm_limit", pd.Series()).sum()
    return {
        "period": rows["period"].iloc[:1].tolist()[0],
        "version": version,
        **_counts(rows, labelled),
        "alarm_limit": float(limit) or None,
        "promised": {name: one.share for name, one in promises.get(version, {}).items()},
    }


def _faults(
    scored: pd.DataFrame, numbers: Array, promises: Mapping[int, Promises], line: list[int]
) -> list[list[dict[str, Any]]]:
    """Return the faults that stand after each period. `numbers` count them along the `line`."""
    parts: dict[str, list[tuple[Tally, Array, Promise, int]]] = {}
    for version in line:
        is_own = (scored["version"] == version).to_numpy()
        own, promise = numbers[is_own], LIMITS | promises.get(version, {})
        for name, tally in tallies(scored[is_own], own - own[0], promise).items():
            parts.setdefault(name, []).append((tally, np.unique(own), promise[name], version))
    faults: list[list[dict[str, Any]]] = [[] for _ in range(numbers[-1] + 1)]
    for name, found in parts.items():
        checks = [check for check in CHECKS if check.measure == name]
        periods = [(number, *rest) for _, own, *rest in found for number in own.tolist()]
        places, promised, versions = map(list, zip(*periods, strict=True))
        test = SequentialTest(checks, Tally.joined([part[0] for part in found]), promised, versions)
        for place, one, fault in zip(places, promised, test.faults(), strict=True):
            if fault:
                faults[place].append(_described(fault, one) | {"since": places[fault.start]})
    return faults


def _described(fault: Fault, promise: Promise) -> dict[str, Any]:
    """Return a fault as `live.json` holds it. Other numbers of alarms break no promise."""
    check = fault.check
    seen, usual = (
        f"{level:.2f} times" if check.is_ratio else percent(level)
        for level in (fault.seen, fault.usual)
    )
    sentence = SENTENCES[check.measure].format(seen=seen)
    if not fault.is_breach:
        sentence += f", against {usual} before"
    elif not check.is_ratio:
        sentence += f", where the report promised {percent(promise.share)}"
    return {
        "measure": check.measure,
        "status": "act" if fault.is_breach and check.measure != "alarm_share" else "watch",
        "sentence": f"{sentence}.",
        "is_repeated": fault.is_repeated,
    }


# Data drift: how far a batch's columns have moved from the training rows.

# Drift is measured on at most this many rows and columns, to save time.
SUBSAMPLE_ROWS = 5_000
MAX_COLUMNS = 500
# The chance that any column of a batch without drift shows some.
SIGNIFICANCE = 0.05
# The file in a version's folder with the training rows that later batches are compared with.
SAMPLE = "sample.parquet"
# Numbers are compared at this many of the known rows' quantiles.
QUANTILES = np.linspace(0, 1, 101)
# How the training rows varied is measured on up to this many runs of consecutive rows.
RUNS, RUN_ROWS, MIN_RUNS = 50, 200, 8
# A column must drift if the runs' levels follow their order with this rank correlation, or if this
# fraction of its steps within an entity go one way.
TREND, ONE_WAY = 0.8, 0.95
# A column is dead if it has under this fraction of the usual number of filled cells, or of cells
# that differ from the commonest. That usual number must be at least `MIN_ALIVE`.
DEAD_FRACTION = 0.1
MIN_ALIVE = 15
# Many runs together show a habit with fewer, as of rain, which is 0 for days on end.
MIN_ALIVE_IN_RUN = 4
DEATHS = ("empty", "stuck at one value")
# What a column did in under this fraction of the runs was an accident, and no habit.
SELDOM = 0.1


def columns_checked_for_drift(schema: Schema) -> list[str]:
    """Return the columns to check for drift, or an evenly spaced subset if there are very many.

    Dates and free text are left out, since later rows are expected to have new values there.
    """
    names = schema.of_kind(*MEASURED, CATEGORY, FLAG)
    return [names[position] for position in evenly(len(names), MAX_COLUMNS)]


def drift(batch: pd.DataFrame, known: pd.DataFrame) -> pd.Series:
    """Return each column's distance between `batch` and the `known` rows, the largest first.

    It is the Kolmogorov–Smirnov distance for numbers, and the total variation distance for
    categories, or else the change in the fraction of gaps. The distance that chance could give is
    subtracted, and any that the `known` rows' `habits` allow, so 0 means no sign of drift.
    """
    batch = batch.iloc[evenly(len(batch), SUBSAMPLE_ROWS)]
    distances = drift_by_run(batch, np.zeros(len(batch), int), known)[0].iloc[0]
    return distances.sort_values(ascending=False, kind="stable").rename(None)


def drift_by_run(
    rows: pd.DataFrame, runs: Array, known: pd.DataFrame, min_alive: int = MIN_ALIVE
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each column's `drift` in each numbered run of the rows, and any of the `DEATHS`."""
    usual, dormant = known.attrs.get("usual_drift", {}), known.attrs.get("dormant", {})
    known = known.iloc[evenly(len(known), SUBSAMPLE_ROWS)]
    n_runs = runs.max(initial=0) + 1
    # The Kolmogorov–Smirnov critical value, with the level divided among the columns.
    critical = np.sqrt(np.log(2 * max(rows.shape[1], 1) / SIGNIFICANCE) / 2)
    distances, dead = {}, {}
    for name in rows.columns.intersection(known.columns) if len(known) else ():
        new_bins, old_bins = _bins(rows[name], known[name])
        width = max(new_bins.max(initial=1), old_bins.max()) + 1
        new = np.bincount(runs * width + new_bins, minlength=n_runs * width).reshape(n_runs, -1)
        old = np.bincount(old_bins, minlength=width)
        distance = _distance(new, old, is_number(known[name].dtype), critical)
        distances[name] = np.maximum(distance - usual.get(name, 0), 0)
        deaths = ["" if name in dormant.get(death, ()) else death for death in DEATHS]
        dead[name] = np.select(_is_dead(new, old, min_alive), deaths, "")
    index = pd.RangeIndex(n_runs)
    return pd.DataFrame(distances, index, dtype=float), pd.DataFrame(dead, index, dtype=object)


def _bins(new: pd.Series, old: pd.Series) -> tuple[Array, Array]:
    """Return the bin of each value, where 0 is a gap. A tied number has a bin to itself."""
    both = pd.concat([new, old], ignore_index=True)
    if is_number(new.dtype) and is_number(old.dtype):
        values, filled = both.to_numpy(float), np.sort(old.dropna().to_numpy(float))
        edges = np.unique(filled[evenly(len(filled), len(QUANTILES))])
        bins = 1 + np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
        bins[np.isnan(values)] = 0
    else:
        bins = 1 + pd.factorize(both)[0]
    return bins[: len(new)], bins[len(new) :]


def _distance(new: Array, old: Array, is_ordered: bool, critical: float) -> Array:
    """Return for each row of `new` counts its distance from the `old` ones, beyond chance."""
    n_new, n_filled = np.maximum(new.sum(axis=1), 1), new[:, 1:].sum(axis=1)
    in_gaps = abs(new[:, 0] / n_new - old[0] / old.sum())
    in_gaps -= critical * np.sqrt(1 / n_new + 1 / old.sum())
    if not old[1:].any():
        return in_gaps
    shares = old[1:] / old[1:].sum()
    changes = new[:, 1:] / np.maximum(n_filled, 1)[:, None] - shares
    error = np.sqrt(1 / np.maximum(n_filled, 1) + 1 / old[1:].sum())
    if is_ordered:
        distance = abs(changes.cumsum(axis=1)).max(axis=1)
    else:
        # Each category adds half of its mean absolute error, which is 0.8 standard errors.
        by_chance = 0.4 * np.sqrt(shares * (1 - shares)).sum() * error
        distance = abs(changes).sum(axis=1) / 2 - by_chance
    return np.maximum(distance - critical * error, in_gaps)


def _is_dead(new: Array, old: Array, min_alive: int) -> list[Array]:
    """Return for each of the `DEATHS` whether each row of `new` counts shows it."""
    n_filled, usual_filled = new[:, 1:].sum(axis=1), old[1:].sum()
    # All the values beyond the known range share a bin, and those need not be one value.
    n_varied = n_filled - (new[:, 1:] * (old[1:] > 0)).max(axis=1)
    pairs = (
        (n_filled, new.sum(axis=1) * usual_filled / old.sum()),
        (n_varied, n_filled * (1 - old[1:].max() / max(usual_filled, 1))),
    )
    return [(seen < DEAD_FRACTION * due) & (due >= min_alive) for seen, due in pairs]


def habits(rows: pd.DataFrame, order: Array, entities: Array | None) -> dict[str, Any]:
    """Return how the training rows' columns varied along an `order`, such as their time.

    "usual_drift" is how far runs of them drifted, as with the seasons. It is 1 for a column that
    must drift, such as an age. "dormant" lists, for each of the `DEATHS`, those that often seem so.
    """
    by_order = np.lexsort((generator(0).random(len(rows)), order))
    run_rows = min(RUN_ROWS, len(rows) // MIN_RUNS)
    if not run_rows or order.min() == order.max():
        return {}
    starts = evenly(len(rows) - run_rows + 1, min(RUNS, len(rows) // run_rows))
    runs = np.repeat(np.arange(len(starts)), run_rows)
    in_runs = rows.iloc[by_order[np.add.outer(starts, np.arange(run_rows)).ravel()]]
    distances, dead = drift_by_run(in_runs, runs, rows, MIN_ALIVE_IN_RUN)
    usual = distances.quantile(1 - SELDOM)
    numbers = rows.columns[[is_number(dtype) for dtype in rows.dtypes]]
    levels = in_runs[numbers].rank().groupby(runs).mean().rank()
    with np.errstate(invalid="ignore", divide="ignore"):
        must_drift = levels.corrwith(pd.Series(levels.index)).abs() > TREND
    if entities is not None:
        steps = rows[numbers].iloc[by_order].groupby(entities[by_order]).diff()
        up, down = (steps > 0).sum(), (steps < 0).sum()
        must_drift |= (np.maximum(up, down) >= ONE_WAY * (up + down)) & (up + down >= MIN_ALIVE)
    usual[numbers[must_drift]] = 1.0
    dormant = {}
    for death in DEATHS:
        is_dead = (dead == death).to_numpy()
        # A column that began or ended once has no such habit.
        is_habit = (is_dead.mean(axis=0) > SELDOM) & (np.diff(is_dead, axis=0).sum(axis=0) != 1)
        dormant[death] = dead.columns[is_habit].tolist()
    return {"usual_drift": usual[usual > 0].to_dict(), "dormant": dormant}
