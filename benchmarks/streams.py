"""How often `monitor` warns of fitted projects' simulated streams, with and without a fault.

Each project is trained by its stages. Its published model answers fresh rows, from which many
streams are drawn. A fault begins after `CALM` periods, or at once, and gives some rows the answers
of others: a rare row that now looks ordinary, or the reverse.
"""

import contextlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report

from rarefold._core.files import read_json
from rarefold.metrics import live
from rarefold.metrics.promises import Promises, promised
from rarefold.model.fitted import FittedModel
from rarefold.model.live import version_folder
from rarefold.model.model_file import read_model
from rarefold.model.scorer import Scorer
from rarefold.parameters.params import Params
from rarefold.project.layout import STAGES, Project, stage_module
from rarefold.project.scaffold import init_table
from rarefold.spectra.simulated import make_gamma_spectra

# A period has this many rows, of which 50 are rare.
PERIOD_ROWS = 1_000
TRAINING_ROWS = 3_000
PERIODS = 12
CALM = 4
# Streams of independent rows are drawn from this many answers.
POOL_ROWS = 30_000
Rows = Callable[[np.random.Generator, int], pd.DataFrame]


def patients(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Return rows of which 5% are ill, with three columns that say so and two that do not."""
    is_ill = rng.random(n_rows) < 0.05
    numbers = rng.normal(size=(n_rows, 5)) + np.outer(is_ill, [1.2, 0.8, 0.5, 0, 0])
    return pd.DataFrame(numbers.round(3)).add_prefix("x").assign(y=np.where(is_ill, "ill", "well"))


def claims(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Return policies, of which 30% have a gamma-distributed loss."""
    x = rng.normal(size=(n_rows, 2)).round(3)
    loss = (rng.random(n_rows) < 0.3) * rng.gamma(2, 500 * np.exp(0.7 * x[:, 0]))
    return pd.DataFrame(x).add_prefix("x").assign(line=rng.choice(["a", "b"], n_rows), y=loss)


def payments(rng: np.random.Generator, n_rows: int) -> pd.DataFrame:
    """Return 1,000 payments a week by 200 cards, each with its own usual amount."""
    card, is_fraud = rng.integers(200, size=n_rows), rng.random(n_rows) < 0.05
    weeks = (np.arange(n_rows) + rng.random(n_rows)) / PERIOD_ROWS
    columns = {
        "card": np.char.add("c", card.astype(str)),
        "paid": pd.Timestamp("2024-01-01") + pd.to_timedelta((604_800 * weeks).round(), "s"),
        "amount": rng.normal(50 + card % 30 + 18 * is_fraud, 10).round(2),
        "shop": rng.choice(["food", "fuel", "web"], n_rows),
    }
    return pd.DataFrame(columns).assign(y=is_fraud.astype(int))


def spectra(rng: np.random.Generator, n_rows: int, rare: float = 0.05) -> pd.DataFrame:
    """Return gamma spectra, of which a fraction hold a weak isotope."""
    table = make_gamma_spectra(
        n_rows, n_channels=48, rare_fraction=rare, snr=(3, 6), dropout_fraction=0, random_state=rng
    )
    return table.rename(columns={"class": "y"}).sample(frac=1, random_state=rng, ignore_index=True)


@dataclass
class Kind:
    """A kind of task: its rows, and the parameters that differ from those of a new project."""

    rows: Rows
    changes: dict[str, Any] = field(default_factory=dict)


def at_most(rate: float) -> dict[str, Any]:
    """Return the parameters that limit the false alarms to this rate."""
    return {
        "train.threshold.rule": "false_alarm_rate",
        "train.threshold.max_false_alarm_rate": rate,
    }


KINDS = {
    "classes": Kind(patients),
    "few alarms": Kind(
        patients, {"train.threshold.rule": "share", "train.threshold.max_share": 0.03}
    ),
    "cut": Kind(claims, {"data.cut": "top 5%"}),
    "values": Kind(claims, {"data.value": True}),
    "entities": Kind(payments, {"data.entity": "card", "data.time": "paid"}),
    "spectra": Kind(spectra),
    "background": Kind(
        lambda rng, n_rows: spectra(rng, n_rows, 0), {"data.background": True} | at_most(0.05)
    ),
}


def trained(folder: Path, table: pd.DataFrame, changes: dict[str, Any]) -> Project:
    """Return a new project of this table, after its stages have run."""
    table.to_csv(folder / "table.csv", index=False)
    changes = {
        "data.target": "y",
        "evaluate.baselines": False,
        "split.evaluation": "folds",
    } | changes
    project = init_table(folder / "project", folder / "table.csv", changes)[0]
    with contextlib.redirect_stdout(io.StringIO()):
        for stage in STAGES:
            import_module(stage_module(stage)).run(project, project.params())
    return project


def answered(model: FittedModel, table: pd.DataFrame) -> pd.DataFrame:
    """Return the model's answers and the truth, as the journal would hold them."""
    scorer, task = Scorer(model), model.task
    codes = (
        task.label_codes(table["y"].astype(float if task.schema.cut else "str"))
        if task.label_type
        else None
    )
    rows = scorer.read(table.drop(columns="y"), codes if model.history else None)
    answers = scorer.answer(rows.conformed)
    truth = model.is_rare(codes).astype(float) if task.has_rare_rows else np.nan
    scored = pd.DataFrame({"probability": answers.risk, "alarm": answers.alarms, "truth": truth})
    if task.forecast_names:
        expected = model.head.forecasts(answers.scores, [])[:, 0]
        scored = scored.assign(expected=expected, value=table["y"].to_numpy())
    if model.rule["rule"] == "share":
        scored["alarm_limit"] = model.rule["max_share"]
    elif not task.has_rare_rows:
        scored["alarm_limit"] = model.rule["max_false_alarm_rate"]
    columns = rows.conformed[live.columns_checked_for_drift(model.schema)]
    return scored.join(columns.reset_index(drop=True))


def swapped(rows: pd.DataFrame, givers: Any, takers: Any, share: float, rng: Any) -> pd.DataFrame:
    """Return the rows, in which this share of the `takers` have the answers of some `givers`."""
    chosen = np.flatnonzero(takers & (rng.random(len(rows)) < share))
    order = np.arange(len(rows))
    order[chosen] = rng.choice(np.flatnonzero(givers), len(chosen))
    return rows.assign(**{name: rows[name].to_numpy()[order] for name in ("alarm", "probability")})


def half_recall(rows: pd.DataFrame, rng: Any) -> pd.DataFrame:
    is_rare = rows["truth"] == 1
    return swapped(rows, ~is_rare & ~rows["alarm"], is_rare & rows["alarm"], 0.5, rng)


def twice_false_alarms(rows: pd.DataFrame, rng: Any) -> pd.DataFrame:
    is_ordinary = rows["truth"] != 1
    rate = rows["alarm"][is_ordinary].mean()
    givers, takers = is_ordinary & rows["alarm"], is_ordinary & ~rows["alarm"]
    return swapped(rows, givers, takers, rate / (1 - rate), rng)


def twice_the_limit(rows: pd.DataFrame, rng: Any) -> pd.DataFrame:
    return rows.assign(alarm_limit=rows["alarm"].mean() / 2)


def dearer(rows: pd.DataFrame, rng: Any) -> pd.DataFrame:
    """Return the rows with 40% higher values. Their classes stay, so only the total can tell."""
    return rows.assign(value=1.4 * rows["value"])


def dead_column(rows: pd.DataFrame, rng: Any) -> pd.DataFrame:
    """Return the rows with one of the model's numbers left empty. The answers stay as they were."""
    name = next(name for name in ("x1", "amount", "ch010") if name in rows)
    return rows.assign(**{name: np.nan})


def warned(rows: pd.DataFrame, promise: Promises, sample: pd.DataFrame) -> np.ndarray:
    """Return for each period whether a fault stands after it."""
    positions = np.arange(len(rows))
    rows = rows.reset_index(drop=True).assign(period=positions // PERIOD_ROWS, unit=positions)
    periods = live.by_period(rows.assign(version=1), {1: promise}, [1])
    distances, deaths = live.drift_by_run(rows[sample.columns], rows["period"].to_numpy(), sample)
    in_columns = ((distances > Params().update.max_drift) | (deaths != "")).any(axis=1)
    return in_columns.to_numpy() | [bool(period["faults"]) for period in periods]


def outcomes(
    stream: pd.DataFrame, promise: Promises, sample: pd.DataFrame, rng: Any
) -> dict[str, float]:
    """Return the share of a stream's periods with a warning, and whether each fault is seen."""
    found = {"periods warned, no fault": warned(stream, promise, sample).mean()}
    faults = {"false alarms ×2": twice_false_alarms, "limit ×2": twice_the_limit}
    faults |= {"dead column": dead_column}
    faults |= {"recall ÷2": half_recall} if "recall" in promise else {}
    faults |= {"total +40%": dearer} if "value" in stream else {}
    for name, fault in faults.items():
        n_periods = 6 if fault is half_recall and promise["recall"].share < 0.5 else 2
        faulty = fault(stream, rng)
        for n_calm, when in ((CALM, ""), (0, ", at once")):
            start, end = n_calm * PERIOD_ROWS, (n_calm + n_periods) * PERIOD_ROWS
            rows = pd.concat([stream[:start], faulty[start:end]])
            found[name + when] = float(warned(rows, promise, sample)[-1])
    return found


def streams_of(kind: Kind, model: FittedModel, n_streams: int, rng: Any) -> Iterator[pd.DataFrame]:
    """Yield streams of the model's answers to fresh rows."""
    n_rows = PERIODS * PERIOD_ROWS
    pool = None if model.history else answered(model, kind.rows(rng, POOL_ROWS))
    for _ in range(n_streams):
        if pool is None:
            later = kind.rows(rng, TRAINING_ROWS + n_rows)[TRAINING_ROWS:]
            yield answered(model, later.reset_index(drop=True))
        else:
            yield pool.sample(n_rows, random_state=rng, ignore_index=True)


def measured(name: str, seed: int, n_streams: int) -> Iterator[dict[str, Any]]:
    """Train one project of a kind, and yield the `outcomes` of its streams."""
    kind, rng = KINDS[name], np.random.default_rng(seed)
    with TemporaryDirectory() as folder:
        project = trained(Path(folder), kind.rows(rng, TRAINING_ROWS), kind.changes)
        model = read_model(project.model)
        promise = promised(read_json(project.reports / "metrics.json"))
        sample = pd.read_parquet(version_folder(project.models, 1) / live.SAMPLE)
    for stream in streams_of(kind, model, n_streams, rng):
        yield {"kind": name, **outcomes(stream, promise, sample, rng)}


if __name__ == "__main__":
    options = arguments(__doc__, data=False, seed=200, projects=4, streams=6, kinds=",".join(KINDS))
    seeds = range(options.seed, options.seed + options.projects)
    results = [
        result
        for name in options.kinds.split(",")
        for seed in seeds
        for result in measured(name, seed, options.streams)
    ]
    report(pd.DataFrame(results).groupby("kind", sort=False).mean(), options.out, "streams")
