"""How often an update at the default settings declines a good batch, and a harmful one.

A good batch is drawn from the project's own table. A harmful one has its rare labels on the rows
that the live model finds least likely. Each new model's real loss is measured on rows kept aside.
"""

import contextlib
import io
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from simulated import numbers
from sklearn.metrics import roc_auc_score

from rarefold._core.files import file_digest
from rarefold.project.data.ledger import Batch
from rarefold.project.layout import Project
from rarefold.project.run.running import run
from rarefold.project.scaffold import init_table
from rarefold.project.versions.publishing import settled
from rarefold.project.versions.update import learner_for

# Each table's rows in the project, and the share of them that is rare.
TABLES = {
    "simulated": (600, 0.12),
    "adult": (1_000, 0.05),
    "satlog": (600, 0.1),
    "waveform": (400, 0.1),
}
GOOD_SIZES, HARMFUL_SIZES = (50, 200, 1_000), (100, 200, 400)


def table_of(folder: Path, name: str, rate: float) -> pd.DataFrame:
    if name == "simulated":
        return numbers(20_000, 12, rate)
    table, rare = labelled(folder, name)
    table = table.assign(label=np.where(rare, "rare", "usual")).drop_duplicates()
    usual, rare_rows = (table[table["label"] == label] for label in ("usual", "rare"))
    return pd.concat([usual, rare_rows.iloc[: round(len(usual) * rate / (1 - rate))]])


def trials(
    project: Project, aside: pd.DataFrame, count: int, rng: np.random.Generator
) -> list[dict]:
    learner, found = learner_for(settled(project), project.params()), []

    def area(model: object, rows: pd.DataFrame) -> float:
        return roc_auc_score(rows["label"] == "rare", model.predict_proba(rows)[:, 1])

    for trial in range(count):
        is_good = trial % 2 == 0
        batch = aside.sample(
            (GOOD_SIZES if is_good else HARMFUL_SIZES)[trial // 2 % 3], random_state=rng
        )
        rest = aside.drop(batch.index).iloc[:4_000]
        if not is_good:
            risk = learner.live.model.predict_proba(batch)[:, 1]
            share = rng.uniform(20, 90) / len(batch)
            batch = batch.assign(label=np.where(risk < np.quantile(risk, share), "rare", "usual"))
        batch.to_csv(path := project.batches / f"{trial}.csv", index=False)
        new = learner.candidate([Batch(str(trial), path.name, file_digest(path), {})])
        loss = area(learner.live.model, rest) - area(new.model, rest)
        found.append(
            {"good": is_good, "rows": len(batch), "loss": loss, "declined": bool(new.objection)}
        )
    return found


def main() -> None:
    given = arguments(__doc__, projects=2, seed=2, batches=18, classifier="blend")
    warnings.simplefilter("ignore")
    for name, (rows, rate) in TABLES.items():
        for seed in range(given.seed, given.seed + given.projects):
            if (stored := given.out / f"gate-{given.classifier}-{name}-{seed}.csv").exists():
                continue
            table = table_of(given.data_dir, name, rate).sample(frac=1, random_state=seed)
            with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                table.iloc[:rows].to_csv(data := Path(folder, "table.csv"), index=False)
                # The report plays no part in the decision, so it is kept cheap.
                keys = {"data.target": "label", "train.classifier": given.classifier}
                keys |= {
                    "evaluate.baselines": False,
                    "split.evaluation": ["holdout", "cross_validation"][seed % 2],
                    "split.rounds": 1,
                    "split.folds": 3,
                }
                run(project := init_table(Path(folder, "project"), data, keys)[0], "--quiet")
                found = trials(
                    project, table.iloc[rows:], given.batches, np.random.default_rng(seed)
                )
            pd.DataFrame(found).assign(table=name).to_csv(stored, index=False)
    results = pd.concat(map(pd.read_csv, given.out.glob(f"gate-{given.classifier}-*.csv")))
    good, harmful = results[results["good"]], results[~results["good"]]
    report(good.groupby("rows")["declined"].agg(["size", "sum", "mean"]), given.out, "gate_good")
    bands = pd.cut(harmful["loss"], [-1, 0.04, 0.08, 0.12, 1])
    report(
        harmful.groupby(bands)["declined"].agg(["size", "sum", "mean"]), given.out, "gate_harmful"
    )


if __name__ == "__main__":
    main()
