"""Time the history on simulated readings, against an analyst's features in pandas."""

import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from events_protocol import analyst_features

from rarefold.history.state import History
from rarefold.schema.parsing.options import Reading
from rarefold.schema.source import Roles, frame_source
from rarefold.tasks.registry import infer_task


def readings(n_rows: int, n_entities: int, width: int = 20) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(0, 365 * 86_400, n_rows))
    return (
        pd.DataFrame(rng.normal(size=(n_rows, width)))
        .add_prefix("sensor ")
        .assign(
            machine=pd.Series(rng.integers(n_entities, size=n_rows)).astype("str"),
            time=pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds, "s"),
            **{"class": (rng.random(n_rows) < 0.01).astype(int)},
        )
    )


def history(table: pd.DataFrame) -> Any:
    """Plan the history and compute it, from the raw frame."""
    roles = Roles(target="class", time="time", entity="machine")
    source = frame_source(table.astype({"class": "category"}), Reading(), roles)
    source.table["class"] = source.table["class"].cat.rename_categories(str)
    schema = infer_task(source).schema
    return History.of(schema.conform(source.table), schema, table["class"].to_numpy())


def analyst(table: pd.DataFrame) -> Any:
    return analyst_features(table, "machine", "time", pd.Timedelta(0))


def cost(work: Callable[[pd.DataFrame], Any], table: pd.DataFrame) -> dict[str, float]:
    """Return the CPU time of one call, and the peak memory of another."""
    start = time.process_time()
    work(table)
    seconds = time.process_time() - start
    tracemalloc.start()
    work(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"CPU seconds": seconds, "peak MB": peak / 1e6}


if __name__ == "__main__":
    args = arguments(__doc__, data=False, rows=1_000_000)
    results = {}
    for work, n_rows, n_entities in (
        (history, args.rows // 10, 1_000),
        (history, args.rows, 1_000),
        (history, args.rows, 10_000),
        (analyst, args.rows, 1_000),
    ):
        results[work.__name__, n_rows, n_entities] = cost(work, readings(n_rows, n_entities))
    report(pd.DataFrame(results).T, args.out, "history_speed")
