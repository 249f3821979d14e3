"""Time whole commands on simulated tables, for this checkout and an earlier commit."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa
from commands import RELEASE_0_1, Cost, Variables, both_releases, measure, timed
from common import arguments, report
from pyarrow import csv
from simulated import numbers

Costs = dict[str, Cost]


def write(path: Path, rows: int, columns: int, rate: float, seed: int = 0) -> None:
    """Write a simulated CSV table in chunks, with the fraction `rate` of its rows rare."""
    with path.open("wb") as file:
        for start in range(0, rows, 100_000):
            table = numbers(min(rows - start, 100_000), columns, rate, seed + start)
            options = csv.WriteOptions(include_header=not start, quoting_style="none")
            csv.write_csv(pa.Table.from_pandas(table), file, options)


def project_of(folder: Path, env: Variables, rows: int, columns: int, rate: float) -> Path:
    """Create a project on a new simulated table, and return its folder."""
    write(folder / "table.csv", rows, columns, rate)
    measure(folder, "rarefold", "init", "p", "--data", "table.csv", "--target", "label", env=env)
    return folder / "p"


def edit(project: Path, old: str, new: str) -> None:
    """Replace text in a project's params.yaml."""
    text = (project / "params.yaml").read_text()
    assert old in text
    (project / "params.yaml").write_text(text.replace(old, new))


def small(folder: Path, env: Variables) -> Costs:
    """Return the costs of a first run and of reruns on a small table."""
    project = project_of(folder, env, 1_000, 20, 0.05)
    edit(project, "classifier: blend", "classifier: logistic_regression")
    costs = {"First run, 1,000 × 20": timed(project, "rarefold", "run", env=env)}
    edit(project, "class_weight: balanced", "class_weight: 5")
    costs["After editing train"] = timed(project, "rarefold", "run", env=env)
    costs["Nothing changed"] = timed(project, "rarefold", "run", env=env)
    # Release 0.1 always holds rows out, which takes far fewer fits.
    default = "evaluation: cross_validation"
    if default in (project / "params.yaml").read_text():
        edit(project, default, "evaluation: holdout")
        timed(project, "rarefold", "run", env=env)
    edit(project, "class_weight: 5", "class_weight: 3")
    return costs | {"The same edit under holdout": timed(project, "rarefold", "run", env=env)}


def wide(folder: Path, env: Variables, columns: int = 10_000) -> Costs:
    """Return the costs of a run on a very wide table, and of predicting one row."""
    project = project_of(folder, env, 200, columns, 0.15)
    costs = {f"Run, 200 × {columns:,}": measure(project, "rarefold", "run", env=env)}
    assert "roc_auc" in json.loads((project / "reports/metrics.json").read_text())
    write(folder / "row.csv", 1, columns, 0.5, seed=1)
    one_row = measure(project, "rarefold", "predict", "../row.csv", env=env)
    return costs | {f"Predict, 1 × {columns:,}": one_row}


def predict(folder: Path, env: Variables) -> Costs:
    """Return the costs of predicting large files."""
    project = project_of(folder, env, 10_000, 50, 0.02)
    costs = {}
    measure(project, "rarefold", "run", env=env)
    for rows in (250_000, 1_000_000):
        write(folder / "new.csv", rows, 50, 0.02, seed=1)
        command = ("rarefold", "predict", "../new.csv", "-o", "out.csv")
        costs[f"Predict, {rows:,} × 50"] = measure(project, *command, env=env)
    return costs


def main() -> None:
    args = arguments(__doc__, data=False, parts="small,wide,predict", commit=RELEASE_0_1)
    with TemporaryDirectory() as scratch:
        releases = both_releases(args.commit, Path(scratch))
        for part in args.parts.split(","):
            work = {"small": small, "wide": wide, "predict": predict}[part]
            records = []
            # A short command is timed five times, with the releases alternating, for a median.
            for name, env in list(releases.items()) * (5 if work is small else 1):
                with TemporaryDirectory() as folder:
                    costs = work(Path(folder), env).items()
                records += [{"work": key, "release": name, **cost._asdict()} for key, cost in costs]
            table = pd.DataFrame(records).pivot_table(
                ["seconds", "gigabytes"], "work", "release", "median"
            )
            table["times faster", ""] = table["seconds", "then"] / table["seconds", "now"]
            report(table, args.out, f"daily_loop_{part}")


if __name__ == "__main__":
    main()
