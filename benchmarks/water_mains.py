"""A register of water mains and its log of breaks, beside pandas features with LightGBM.

    python benchmarks/water_mains.py --data-dir FOLDER

The folder has the City of Kitchener's water_mains.csv.gz and water_main_breaks.csv.gz. Each model
is fitted once, on the years before --first. Every later year is then ranked from the breaks before
it. Rarefold's "tested" figures are those of `rarefold evaluate`, and its "live" ones are of
`rarefold predict` on the register, year by year, judged here without Rarefold.
"""

import contextlib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from lightgbm import LGBMClassifier
from sklearn.metrics import average_precision_score, roc_auc_score

from rarefold._core.files import read_json
from rarefold.cli.main import main as rarefold
from rarefold.project.scaffold import init_table

CREW = 60
LOG_BEGINS = 1997
KEYS = {
    "data.entity": "WATMAINID",
    "data.since": "INSTALLATION_DATE",
    "data.every": "1Y",
    "data.horizon": "1Y",
    "data.drop": ["CONDITION_SCORE"],
    "train.threshold.rule": "top_per",
    "train.threshold.max_alarms": float(CREW),
    "evaluate.baselines": False,
}
PEERS: dict[str, dict[str, Any]] = {
    "LightGBM, defaults": {},
    "LightGBM, regularised": {
        "n_estimators": 300,
        "learning_rate": 0.02,
        "num_leaves": 12,
        "min_child_samples": 100,
        "reg_lambda": 10,
        "colsample_bytree": 0.7,
    },
}


def pipe_years(mains: pd.DataFrame, breaks: pd.DataFrame, last: int) -> pd.DataFrame:
    """Return the table that an analyst would build: each pipe in each year, with its past."""
    mains = mains.drop(columns="CONDITION_SCORE").set_index("WATMAINID")
    laid = pd.to_datetime(mains.pop("INSTALLATION_DATE").str[:10])
    mains = mains.astype(dict.fromkeys(mains.select_dtypes("str"), "category"))
    breaks = breaks.drop_duplicates()
    breaks = breaks[
        ~(breaks["INCIDENT_DATE"].str[:10] < breaks["ASSETID"].map(laid.dt.strftime("%Y/%m/%d")))
    ]
    years = []
    for year in range(LOG_BEGINS, last + 1):
        ago = year - breaks["year"]

        def count(chosen: pd.Series) -> pd.Series:
            return breaks["ASSETID"][chosen].value_counts().reindex(mains.index, fill_value=0)

        rows = mains.assign(
            age=(pd.Timestamp(year, 1, 1) - laid).dt.days / 365.25,
            laid=laid.dt.year,
            **{f"in_{n}": count(ago.between(1, n)) for n in (1, 3, 5, 10, 100)},
            since_last=ago[ago > 0].groupby(breaks["ASSETID"]).min(),
            year=year,
            breaks=count(ago == 0),
        )
        years.append(rows[~(rows["age"] < 0)])
    return pd.concat(years).reset_index()


def figures(rows: pd.DataFrame, risk: Any) -> dict[str, float]:
    """Return the ranking of all the years' rows, and the breaks on each year's top pipes."""
    ranks = pd.Series(risk, rows.index).groupby(rows["year"]).rank(method="first", ascending=False)
    return {
        "roc_auc": roc_auc_score(rows["breaks"] > 0, risk),
        "average_precision": average_precision_score(rows["breaks"] > 0, risk),
        "caught": rows["breaks"][ranks <= CREW].sum(),
        "breaks": rows["breaks"].sum(),
        "mean_risk_over_rate": np.mean(risk) / (rows["breaks"] > 0).mean(),
    }


def by_rarefold(register: Path, breaks: pd.DataFrame, later: pd.DataFrame) -> dict[str, Any]:
    """Train a project in the current folder, and return its tested and its live figures."""

    def write_log(path: Path, before: int) -> Path:
        breaks[breaks["year"] < before].drop(columns="year").to_csv(path, index=False)
        return path

    years = later["year"].unique()
    log = write_log(Path("breaks.csv"), years[0])
    project, _ = init_table(Path("pipes"), register, KEYS | {"data.events": str(log)})
    with contextlib.chdir(project.root):
        assert rarefold(["run"]) == 0
        whole = write_log(Path("later.csv"), years[-1] + 1)
        assert rarefold(["evaluate", str(register), "--events", str(whole), "--out", "later"]) == 0
        metrics = read_json(Path("later/metrics.json"))
        answers = []
        for year in years:
            write_log(Path(project.params().data.events), year)
            assert rarefold(["predict", str(register), "-o", "ranked.csv"]) == 0
            answers.append(pd.read_csv("ranked.csv"))
    ranked = pd.concat(answers).assign(year=lambda table: table["period"].str[:4].astype(int))
    events = metrics["events"]
    return {
        "Rarefold, tested": {name: metrics[name] for name in ("roc_auc", "average_precision")}
        | {"caught": round(events["caught"] * events["count"]), "breaks": events["count"]},
        "Rarefold, live": figures(
            later, later.merge(ranked, "left", ["WATMAINID", "year"])["probability"].to_numpy()
        ),
    }


def main() -> None:
    args = arguments(__doc__, first=2015, last=2022)
    register = (args.data_dir / "water_mains.csv.gz").resolve()
    breaks = pd.read_csv(args.data_dir / "water_main_breaks.csv.gz")
    breaks["year"] = breaks["INCIDENT_DATE"].str[:4].astype(int)
    rows = pipe_years(pd.read_csv(register), breaks, args.last)
    earlier, later = rows[rows["year"] < args.first], rows[rows["year"] >= args.first]
    columns = rows.columns.drop(["WATMAINID", "year", "breaks"])
    results = {}
    for name, options in PEERS.items():
        peer = LGBMClassifier(verbose=-1, random_state=0, **options)
        peer.fit(earlier[columns], earlier["breaks"] > 0)
        results[name] = figures(later, peer.predict_proba(later[columns])[:, 1])
    with TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        results |= by_rarefold(register, breaks, later)
    report(pd.DataFrame(results).T, args.out, "water_mains")


if __name__ == "__main__":
    main()
