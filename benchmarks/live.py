"""What the journal costs the service."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx
import numpy as np
import pandas as pd
from common import arguments, report
from service import running, wait_for

from rarefold import RareClassifier
from rarefold.orchestration.server import free_port
from rarefold.serving.journal.access import JournalAccess, entries_for

REQUESTS = 1_000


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


def fill_journal(model: RareClassifier, rows: pd.DataFrame, path: Path) -> None:
    """Record the rows. Their answers are left at 0, since the service does not read them."""
    with JournalAccess(str(path)) as access:
        for start in range(0, len(rows), 100_000):
            chunk = model.schema_.conform(model.schema_.select(rows[start : start + 100_000]))
            nothing = np.zeros(len(chunk))
            access.record(
                entries_for(model, chunk, None, [None] * len(chunk), nothing, nothing > 0)
            )


def service_times(folder: Path) -> Iterator[dict[str, Any]]:
    """Yield the time of a request with one row, for three services that are asked in turn."""
    n_train = 20_000
    table = card_payments(n_train + 1_000_000 + REQUESTS)
    labels = table.pop("fraud")[:n_train]
    RareClassifier(time="paid").fit(table[:n_train].drop(columns="card"), labels).save(
        folder / "rows"
    )
    model = RareClassifier(time="paid", entity="card").fit(table[:n_train], labels)
    model.save(folder / "history")
    services = {}
    with ExitStack() as stack:
        for n_recorded in (0, 10_000, 1_000_000):
            flags: list[Any] = ["--model", "rows"]
            if n_recorded:
                fill_journal(model, table[n_train:][:n_recorded], folder / f"{n_recorded}.db")
                flags = ["--model", "history", "--journal", f"{n_recorded}.db"]
            port = free_port()
            start = time.perf_counter()
            stack.enter_context(running(folder, "serve", "--port", port, *flags))
            client = stack.enter_context(
                httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300)
            )
            wait_for(lambda client=client: client.get("/health"))
            later = table[n_train + n_recorded :][:REQUESTS]
            rows = json.loads(later.to_json(orient="records", date_format="iso"))
            services[n_recorded] = client, rows, time.perf_counter() - start, []
        for number in range(REQUESTS):
            for client, rows, _, seconds in services.values():
                start = time.perf_counter()
                client.post("/predict", json={"rows": [rows[number]]}).raise_for_status()
                seconds.append(time.perf_counter() - start)
    for n_recorded, (_, _, startup, seconds) in services.items():
        yield {
            "rows in the journal": n_recorded or "no history or journal",
            "mean ms": 1e3 * np.mean(seconds),
            "median ms": 1e3 * np.median(seconds),
            "over none": np.mean(seconds) / np.mean(services[0][3]),
            "start s": startup,
        }


if __name__ == "__main__":
    options = arguments(__doc__, data=False)
    with TemporaryDirectory() as scratch:
        report(pd.DataFrame(service_times(Path(scratch))), options.out, "journal")
