"""What the journal costs the service, for a punctual row and for a late one."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from fastapi.testclient import TestClient

from rarefold import RareClassifier
from rarefold.serving.journal.access import JournalAccess, entries_for
from rarefold.serving.opening import ModelSource
from rarefold.serving.service.app import LiveModelWatcher, build_app

TRAINING_ROWS = 10_000
REQUESTS = 150
LATE_BY = 500


def card_payments(n_rows: int) -> pd.DataFrame:
    """Return simulated payments in order of time, of 5,000 cards at 1,000 terminals."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n_rows, 8)).round(3)).add_prefix("x")
    return table.assign(
        card=np.char.add("c", rng.integers(5_000, size=n_rows).astype(str)),
        terminal=np.char.add("t", rng.integers(1_000, size=n_rows).astype(str)),
        country=rng.choice(list("abcdef"), n_rows),
        paid=pd.Timestamp("2024-01-01") + pd.to_timedelta(20 * np.arange(n_rows), "s"),
        fraud=rng.random(n_rows) < 0.02 * (1 + 3 * (table["x0"] > 1)),
    )


def fill_journal(model: RareClassifier, rows: pd.DataFrame, access: JournalAccess) -> None:
    """Record the rows. Their answers are left at 0, since the service does not read them."""
    schema = model.schema_
    for start in range(0, len(rows), 100_000):
        chunk = schema.conform(schema.select(rows[start : start + 100_000]))
        answers = np.zeros(len(chunk))
        access.journal.record(entries_for(schema, chunk, [None] * len(chunk), probability=answers))


def service_times(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the CPU time of requests with one row, which are punctual and late in turn."""
    table = card_payments(TRAINING_ROWS + 1_000_000 + REQUESTS)
    labels = table.pop("fraud")[:TRAINING_ROWS]
    model = RareClassifier(time="paid", entity="card").fit(table[:TRAINING_ROWS], labels)
    model.save(path := folder / "model.skops")
    for n_recorded in (10_000, 1_000_000):
        rows = table[TRAINING_ROWS:][: n_recorded + REQUESTS]
        sent = {"punctual": rows[n_recorded:], "late": rows[n_recorded - LATE_BY :][:REQUESTS]}
        with JournalAccess(str(folder / f"{n_recorded}.db")) as access:
            fill_journal(model, rows[:n_recorded].drop(sent["late"].index), access)
            watcher = LiveModelWatcher(ModelSource(path), access)
            client = TestClient(build_app(watcher), base_url="http://127.0.0.1")
            start = time.process_time()
            access.follower(watcher.now().scorer.model).catch_up()
            reading = time.process_time() - start
            seconds = defaultdict(list)
            for number in range(REQUESTS):
                for kind, part in sent.items():
                    row = part[number : number + 1].to_json(orient="records", date_format="iso")
                    start = time.process_time()
                    client.post("/predict", json={"rows": json.loads(row)}).raise_for_status()
                    seconds[kind].append(time.process_time() - start)
        yield {
            "rows in the journal": n_recorded,
            **{f"{kind} ms": 1e3 * np.mean(times) for kind, times in seconds.items()},
            "late over punctual": np.mean(seconds["late"]) / np.mean(seconds["punctual"]),
            "first reading s": reading,
        }


if __name__ == "__main__":
    options = arguments(__doc__, data=False)
    with TemporaryDirectory() as scratch:
        report(pd.DataFrame(service_times(Path(scratch))), options.out, "journal")
