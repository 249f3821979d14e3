"""Time whole runs on simulated tables that are larger than memory, beside LightGBM's fit.

`--cases` names those to measure. The files stay in `--folder`, and are written only once.
"""

import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
from common import arguments, report
from pyarrow import csv, parquet
from simulated import numbers
from sklearn.metrics import average_precision_score

from rarefold import load_model
from rarefold.project.layout import Project

CASES = "lightgbm,parquet,five_times,csv,entity"
COLUMNS = 50
PIECE_ROWS = 250_000
FALSE_ALARM_LIMIT = 1e-4
FRESH_SEED = 10_000


def pieces(rows: int, rate: float, seed: int = 0) -> Iterator[pd.DataFrame]:
    for number in range(rows // PIECE_ROWS):
        yield numbers(PIECE_ROWS, COLUMNS, rate, seed + number)


def payments(rows: int) -> Iterator[pd.DataFrame]:
    """Yield 100,000 cards' payments, out of order. A fraud is large for its card, or at night."""
    rng = np.random.default_rng(0)
    usual = rng.normal(3.5, 0.8, 100_000)
    for _ in range(rows // PIECE_ROWS):
        card = rng.integers(len(usual), size=PIECE_ROWS)
        second = rng.integers(365 * 86_400, size=PIECE_ROWS)
        excess, distance, speed = rng.normal(size=(3, PIECE_ROWS))
        log_odds = -9 + 1.8 * excess + 0.6 * distance + (second % 86_400 < 20_000)
        yield pd.DataFrame(
            {
                "card": np.char.add("C", card.astype(str)),
                "time": np.datetime64("2025-01-01") + second.astype("timedelta64[s]"),
                "amount": np.exp(usual[card] + 0.4 * excess).round(2),
                "distance": np.exp(2 + distance).round(1),
                "speed": speed.round(3),
                "channel": rng.choice(["shop", "web", "phone"], PIECE_ROWS),
                "label": np.where(rng.logistic(size=PIECE_ROWS) < log_odds, "rare", "usual"),
            }
        )


def written(path: Path, tables: Iterator[Any]) -> Path:
    """Write the tables as one Parquet or CSV file, unless it exists."""
    if not path.exists():
        tables = (pa.Table.from_pandas(table, preserve_index=False) for table in tables)
        first = next(tables)
        kind = csv.CSVWriter if path.suffix == ".csv" else parquet.ParquetWriter
        with kind(partial := path.with_suffix(".partial"), first.schema) as writer:
            writer.write_table(first)
            for table in tables:
                writer.write_table(table)
        partial.rename(path)
    return path


def measured(folder: Path, *command: Any) -> tuple[float, float]:
    """Run a command. Return the CPU seconds and the peak gigabytes of all its processes."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = psutil.Popen([sys.executable, "-m", "rarefold", *map(str, command)], cwd=folder)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.2)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, peak / 1e9


def on_fresh_rows(
    risk_of: Any, rows: int, rate: float, threshold: float | None = None
) -> dict[str, float]:
    truth, risk = [], []
    for table in pieces(rows, rate, FRESH_SEED):
        truth.append(table.pop("label").to_numpy() == "rare")
        risk.append(risk_of(table))
    truth, risk = np.concatenate(truth), np.concatenate(risk)
    return {
        "average precision": average_precision_score(truth, risk),
        "mean probability over the rate": risk.mean() / truth.mean(),
        "false alarms over the limit": threshold
        and (risk[~truth] >= threshold).mean() / FALSE_ALARM_LIMIT,
    }


def lightgbm(path: Path, fresh_rows: int, rate: float) -> dict[str, float]:
    from lightgbm import LGBMClassifier

    started = time.process_time()
    file = parquet.ParquetFile(path)
    names = file.schema_arrow.names[:-1]
    X = np.empty((file.metadata.num_rows, len(names)), np.float32, order="F")
    for position, name in enumerate(names):
        X[:, position] = file.read([name])[name].to_numpy()
    y = file.read(["label"])["label"].to_numpy() == "rare"
    model = LGBMClassifier(n_estimators=300, learning_rate=0.05, reg_lambda=5, n_jobs=1, verbose=-1)
    booster = model.fit(X, y).booster_
    seconds = time.process_time() - started
    del X
    fresh = on_fresh_rows(lambda table: booster.predict(table, num_threads=1), fresh_rows, rate)
    return {"run, CPU s": seconds} | fresh


def rarefold(
    path: Path, flags: list[str], fresh_rows: int = 0, rate: float = 0, first: Path | None = None
) -> dict[str, float]:
    """Measure `init` and `run`. To save time, `init` may be given a smaller table `first`."""
    folder = path.parent / "project"
    shutil.rmtree(folder, ignore_errors=True)
    init = measured(
        path.parent, "init", folder, "--data", first or path, "--target", "label", *flags
    )
    project = Project(folder)
    rule = {"rule": "false_alarm_rate", "max_false_alarm_rate": FALSE_ALARM_LIMIT}
    project.edit_params({f"train.threshold.{key}": value for key, value in rule.items()})
    if first:
        project.edit_params({"data.path": str(path)})
        init = np.nan, np.nan
    run = measured(folder, "run")
    figures = dict(
        zip(["init, CPU s", "init, GB", "run, CPU s", "run, GB"], init + run, strict=True)
    )
    if fresh_rows:
        model = load_model(project.model)
        rare = list(model.classes_).index("rare")
        figures |= on_fresh_rows(
            lambda table: model.predict_proba(table)[:, rare], fresh_rows, rate, model.threshold_
        )
    return figures


if __name__ == "__main__":
    args = arguments(
        __doc__,
        data=False,
        rows=6_000_000,
        entity_rows=10_000_000,
        fresh_rows=10_000_000,
        rate=0.001,
        cases=CASES,
        folder=Path(gettempdir(), "large_tables"),
    )
    args.folder.mkdir(exist_ok=True)

    def table(suffix: str, times: int = 1) -> Path:
        rows = times * args.rows
        return written(args.folder / f"{rows}{suffix}", pieces(rows, args.rate / times))

    small = written(args.folder / "small.parquet", iter([numbers(20_000, COLUMNS, 0.01)]))
    cases = {
        "lightgbm": lambda: lightgbm(table(".parquet"), args.fresh_rows, args.rate),
        "parquet": lambda: rarefold(table(".parquet"), [], args.fresh_rows, args.rate),
        "five_times": lambda: rarefold(table(".parquet", 5), [], first=small),
        "csv": lambda: rarefold(table(".csv"), [], first=small),
        "entity": lambda: rarefold(
            written(args.folder / f"{args.entity_rows}_cards.parquet", payments(args.entity_rows)),
            ["--entity", "card", "--time", "time", "--label-delay", "7D"],
        ),
    }
    results = {name: cases[name]() for name in args.cases.split(",")}
    report(pd.DataFrame(results).T, args.out, "large_tables")
