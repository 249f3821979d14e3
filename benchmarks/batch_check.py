"""Measure both sides of the batch check: good files that it holds, and changes of unit it finds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from mixed_protocol import TEST_ROWS, TRAIN_ROWS, at_most, catalogue, halves, splits

from rarefold import RareClassifier
from rarefold.schema.batch_check import BatchCheck
from rarefold.schema.column import NUMBER

LARGEST_BATCH = 1_000
# A failing entity's file has its rows up to an event: a day of hourly readings.
FILE_ROWS = 24
FACTORS = (1_000, 0.001, 100, 0.01, 10, 0.1, 2.2, 1 / 2.2)
# Each factor is tried on this many columns of a table, and this many failing entities' files.
TRIALS = 40


def tables(args: Any) -> Iterator[tuple[str, pd.DataFrame, Any, pd.DataFrame, Any]]:
    """Yield each table's name, training rows and labels, and test rows and labels."""
    mixed: Path = args.data_dir / "business"
    for name in catalogue(mixed).index:
        yield name, *next(splits(mixed, name, args.seed))
    for name in args.others.split(","):
        X, y = labelled(args.data_dir, name)
        train, test = halves(y, None, args.seed)
        train = at_most(train, TRAIN_ROWS, args.seed)
        test = at_most(test, TEST_ROWS, args.seed)
        yield name, X.iloc[train], y[train], X.iloc[test], y[test]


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


def checked(model: RareClassifier, rows: pd.DataFrame) -> BatchCheck:
    """Return the check of a file of conformed rows, which are scored as `predict` would."""
    check = model.model_.batch_check()
    check.add(rows, model.model_.decide(model.model_.probabilities(rows)) == 1)
    return check


def units_held(model: RareClassifier, files: list[pd.DataFrame]) -> dict[str, float]:
    """Return, for each factor, the fraction of files that are held once a column is rescaled.

    Columns that are mostly zero or empty in a file are not tried, since they hardly change.
    """
    rng = np.random.default_rng(0)
    schema = model.schema_
    names = [name for name in schema.of_kind(NUMBER) if schema.columns[name].varies]
    trials = []
    for file in files[:TRIALS]:
        if filled := [name for name in names if (file[name].abs() > 0).mean() > 0.5]:
            trials.append((file, rng.choice(filled)))
    return {
        f"× {factor:.3g}": np.mean(
            [
                bool(checked(model, file.assign(**{name: file[name] * factor})).faults())
                for file, name in trials
            ]
        )
        for factor in (FACTORS if trials else ())
    }


def table_rates(model: RareClassifier, test: pd.DataFrame, y: Any, batches: int) -> dict[str, Any]:
    """Return how often random batches, batches of rare rows and rescaled batches are found out."""
    rng = np.random.default_rng(0)
    rows = model.schema_.conform(model.schema_.select(test))
    alarms = model.model_.decide(model.model_.probabilities(rows)) == 1

    def drawn(positions: Any, size: int) -> BatchCheck:
        chosen = rng.permutation(positions)[:size]
        check = model.model_.batch_check()
        check.add(rows.iloc[chosen], alarms[chosen])
        return check

    sizes = np.geomspace(1, LARGEST_BATCH, batches).astype(int)
    rates = {
        "warned, any rows": np.mean([bool(drawn(len(rows), size).findings()) for size in sizes]),
        "held, rare rows": np.mean([bool(drawn(np.flatnonzero(y), n).faults()) for n in sizes]),
    }
    files = [rows.iloc[rng.permutation(len(rows))[:100]] for _ in range(TRIALS)]
    return rates | units_held(model, files)


def fitted_on_half(
    table: pd.DataFrame, entity: str, time: str, horizon: float, seed: int
) -> tuple[RareClassifier, pd.DataFrame]:
    """Return a model of half of the entities that warns `horizon` ahead, and the others' rows."""
    y = table["class"]
    if horizon:
        next_event = table[time].where(y == 1).groupby(table[entity]).bfill()
        y = (next_event - table[time] < horizon).astype(int)
    train, test = halves(y.to_numpy(), table[entity], seed)
    model = RareClassifier(settings={"data.group": entity})
    return model.fit(table.drop(columns=["class", time]).iloc[train], y[train]), table.iloc[test]


def entity_rates(model: RareClassifier, test: pd.DataFrame, entity: str) -> dict[str, Any]:
    """Return how often one entity's file is held: before its last event, and with no event."""
    rows = model.schema_.conform(model.schema_.select(test))
    failing, healthy = [], []
    for _, events in test["class"].groupby(test[entity]):
        end = events[::-1].idxmax()  # the last event, or the last row if there is none
        (failing if events.any() else healthy).append(events.loc[:end].index[-FILE_ROWS:])
    files = [rows.loc[index] for index in failing]
    held_healthy = [bool(checked(model, rows.loc[index]).faults()) for index in healthy[:200]]
    return {
        "failing files": len(files),
        "held, failing": np.mean([bool(checked(model, file).faults()) for file in files]),
        "held, healthy": np.mean(held_healthy) if healthy else np.nan,
    } | units_held(model, [file for file in files if len(file) >= FILE_ROWS // 2])


def with_mean(rates: dict[str, dict[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(rates).T
    table.loc["mean"] = table.mean()
    return table


if __name__ == "__main__":
    args = arguments(__doc__, batches=200, seed=0, others="secom,sick,adult,ozone1hr,pima")
    by_table = {
        name: table_rates(RareClassifier().fit(X, y), test, test_y, args.batches)
        for name, X, y, test, test_y in tables(args)
    }
    report(with_mean(by_table), args.out, "batch_check")
    by_series = {
        name: entity_rates(*fitted_on_half(table, entity, time, horizon, args.seed), entity)
        for name, table, entity, time, horizon in series(args)
    }
    report(with_mean(by_series), args.out, "batch_check_entities")
