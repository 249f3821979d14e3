"""Measure both sides of the batch check: sound files that it marks, and broken ones."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from mixed_protocol import TEST_ROWS, TRAIN_ROWS, at_most, catalogue, halves, splits

from rarefold import RareClassifier
from rarefold._core.errors import muted
from rarefold._core.findings import OpenQuestions, gathering
from rarefold.schema.column import NUMBER

LARGEST_BATCH = 1_000
# A failing entity's file has its rows up to an event: a day of hourly readings.
FILE_ROWS = 24
BREAKS = {
    **{
        f"× {factor:.3g}": lambda values, factor=factor: values * factor
        for factor in (1_000, 0.001, 100, 0.01, 10, 0.1, 2.2, 1 / 2.2)
    },
    **{
        f"{code} in a tenth": lambda values, code=code: values.mask(
            np.arange(len(values)) % 10 == 0, code
        )
        for code in (-999, 9999)
    },
}
# Each break is tried on this many columns of a table, and this many failing entities' files.
TRIALS = 10
# These are in order of time, as are the tables with a `time` in their list.
IN_TIME = ("secom", "ozone1hr", "seismic_bumps", "elec2", "noaa_weather")
Table = tuple[str, pd.DataFrame, Any, pd.DataFrame, Any]


def fitted(X: pd.DataFrame, y: Any, **settings: Any) -> RareClassifier:
    """Return a model that is quick to fit."""
    model = RareClassifier(classifier="logistic_regression", imputer="median", folds=2, **settings)
    # Any question about the table is answered with Rarefold's own guess.
    with muted(), suppress(OpenQuestions), gathering():
        model.fit(X, y)
    return model


def tables(args: Any) -> Iterator[Table]:
    """Yield each table's name, training rows and labels, and test rows and labels."""
    mixed: Path = args.data_dir / "business"
    for name in catalogue(mixed).index:
        yield name, *next(splits(mixed, name, args.seed))
    for name in catalogue(args.data_dir).dropna(subset="minority").index:
        X, y = labelled(args.data_dir, name)
        train, test = halves(y, None, args.seed)
        train = at_most(train, TRAIN_ROWS, args.seed)
        test = at_most(test, TEST_ROWS, args.seed)
        yield name, X.iloc[train], y[train], X.iloc[test], y[test]


def later_periods(args: Any) -> Iterator[Table]:
    """Yield `tables` for those with an order in time, whose last quarter is the test."""
    for folder in (args.data_dir, args.data_dir / "business", args.data_dir / "events"):
        for name, entry in catalogue(folder).iterrows():
            time = entry.get("time") if entry.get("split") != "entity" else None
            if name not in IN_TIME and pd.isna(time):
                continue
            X = pd.read_csv(folder / entry["path"], low_memory=False)
            if pd.notna(time):
                is_text = X[time].dtype.kind not in "if"
                X = X.sort_values(time, key=pd.to_datetime if is_text else None, kind="stable")
            y = (X.pop("class").astype(str) == str(entry.get("minority", 1))).to_numpy(int)
            X = X.drop(columns=[time, entry.get("entity")], errors="ignore")
            end = len(y) * 3 // 4
            yield name, X[:end], y[:end], X[end:], y[end:]


def simulated_fleet(seed: int, machines: int = 200, hours: int = 120) -> pd.DataFrame:
    """Return hourly readings of machines with levels of their own, of which half wear out."""
    rng = np.random.default_rng(seed)
    machine = np.repeat(np.arange(machines), hours)
    hour = np.tile(np.arange(hours), machines)
    fails = machine % 2 == 0
    wear = fails * np.exp((hour - hours + 1) / 24) * rng.lognormal(0, 0.3, machines)[machine]

    def reading(between: float, within: float) -> Any:
        return rng.normal(0, between, machines)[machine] + rng.normal(0, within, len(hour))

    readings = {
        "vibration": np.exp(1 + reading(0.2, 0.1) + wear),
        "temperature": 60 + reading(4, 1) + 20 * wear,
        "pressure": 8 + reading(0.5, 0.3) - 2 * wear,
        "imbalance": reading(1, 0.5),
        "age": rng.integers(1, 20, machines)[machine],
        "class": (fails & (hour == hours - 1)).astype(int),
    }
    return pd.DataFrame({"machine": machine.astype(str), "hour": hour, **readings})


def series(args: Any) -> Iterator[tuple[str, pd.DataFrame, str, str, float]]:
    """Yield each set's name, rows in time order, entity and time columns, and horizon."""
    yield "simulated fleet", simulated_fleet(args.seed), "machine", "hour", FILE_ROWS
    folder = args.data_dir / "events"
    for name, entry in catalogue(folder).iterrows():
        table = pd.read_csv(folder / entry["path"])
        table = table.sort_values([entry["entity"], entry["time"]], ignore_index=True)
        yield name, table, entry["entity"], entry["time"], np.nan_to_num(entry["horizon"])


def is_marked(model: RareClassifier, rows: pd.DataFrame) -> Any:
    """Return whether each of a file's conformed rows is marked as doubtful."""
    return model.model_.checked(rows, np.zeros(len(rows), bool)).marks(rows) != ""


def files_marked(model: RareClassifier, files: list[pd.DataFrame]) -> float:
    """Return the fraction of the files that have any mark."""
    return np.mean([is_marked(model, file).any() for file in files]) if files else np.nan


def broken_marked(model: RareClassifier, files: list[pd.DataFrame]) -> dict[str, float]:
    """Return, for each way to break a column, the fraction of the changed rows that are marked.

    Columns that are mostly zero or empty in a file are not tried, since they hardly change.
    """
    rng = np.random.default_rng(0)
    schema = model.schema_
    names = [name for name in schema.of_kind(NUMBER) if schema.columns[name].varies]
    fractions: dict[str, list[float]] = {}
    for file in files[:TRIALS]:
        if len(filled := np.array(names)[(file[names].abs() > 0).mean() > 0.5]):
            name = str(rng.choice(filled))
            for kind, broken in BREAKS.items():
                values = broken(file[name])
                is_changed = (values != file[name]) & values.notna()
                marks = is_marked(model, file.assign(**{name: values}))[is_changed]
                fractions.setdefault(kind, []).append(marks.mean())
    return {kind: np.mean(found) for kind, found in fractions.items()}


def table_rates(table: Table, batches: int, in_order: bool = False) -> dict[str, dict[str, Any]]:
    """Return the rates of marks in sound batches of any size, and in broken ones of 100 and 1."""
    _, X, y, test, test_y = table
    model = fitted(X, y)
    rng = np.random.default_rng(0)
    rows = model.schema_.conform(model.schema_.select(test))

    def drawn(rows: pd.DataFrame, size: int) -> pd.DataFrame:
        if not in_order:
            return rows.iloc[rng.permutation(len(rows))[:size]]
        start = rng.integers(max(len(rows) - size, 0) + 1)
        return rows.iloc[start : start + size]

    sizes = np.geomspace(1, LARGEST_BATCH, batches).astype(int)
    marks = [is_marked(model, drawn(rows, size)) for size in sizes]
    sound = {
        "batches": np.mean([marked.any() for marked in marks]),
        "rows": np.mean([marked.mean() for marked in marks]),
        "rare batches": files_marked(model, [drawn(rows[test_y == 1], n) for n in sizes[::2]]),
        "whole": files_marked(model, [rows]),
    }
    if in_order:
        return {"later": sound}
    return {"sound": sound} | {
        f"broken_{size}": broken_marked(model, [drawn(rows, size) for _ in range(TRIALS)])
        for size in (100, 1)
    }


def fitted_on_half(
    table: pd.DataFrame, entity: str, time: str, horizon: float, seed: int
) -> tuple[RareClassifier, pd.DataFrame]:
    """Return a model of half of the entities that warns `horizon` ahead, and the others' rows."""
    y = table["class"]
    if horizon:
        next_event = table[time].where(y == 1).groupby(table[entity]).bfill()
        y = (next_event - table[time] < horizon).astype(int)
    train, test = halves(y.to_numpy(), table[entity], seed)
    X = table.drop(columns=["class", time]).iloc[train]
    return fitted(X, y[train], settings={"data.group": entity}), table.iloc[test]


def entity_rates(model: RareClassifier, test: pd.DataFrame, entity: str) -> dict[str, Any]:
    """Return how often one entity's file is marked: before its last event, and with no event."""
    rows = model.schema_.conform(model.schema_.select(test))
    failing, healthy = [], []
    for _, events in test["class"].groupby(test[entity]):
        end = events[::-1].idxmax()  # the last event, or the last row if there is none
        (failing if events.any() else healthy).append(events.loc[:end].index[-FILE_ROWS:])
    files = [rows.loc[index] for index in failing]
    return {
        "failing files": len(files),
        "failing": files_marked(model, files),
        "healthy": files_marked(model, [rows.loc[index] for index in healthy[:200]]),
    } | broken_marked(model, [file for file in files if len(file) >= FILE_ROWS // 2])


def with_mean(rates: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rates).T
    table.loc["mean"] = table.mean()
    return table


if __name__ == "__main__":
    args = arguments(__doc__, batches=60, seed=0)
    results: dict[str, dict[str, Any]] = {}
    for source, in_order in ((tables, False), (later_periods, True)):
        for table in source(args):
            for kind, rates in table_rates(table, args.batches, in_order).items():
                results.setdefault(kind, {})[table[0]] = rates
    for kind, by_table in results.items():
        report(with_mean(by_table), args.out, f"batch_check_{kind}")
    by_series = {
        name: entity_rates(*fitted_on_half(table, entity, time, horizon, args.seed), entity)
        for name, table, entity, time, horizon in series(args)
    }
    report(with_mean(by_series), args.out, "batch_check_entities")
