"""Measure how often an update at the default settings declines a good batch, and a harmful one.

A good batch is drawn from the project's own table. A harmful one has its rare labels on the rows
that the live model finds least likely. Each new model's real loss is measured on held-out rows.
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
from rarefold.model.fitted import FittedModel
from rarefold.model.scorer import Scorer
from rarefold.project.data.ledger import Batch
from rarefold.project.layout import Project
from rarefold.project.run.running import run
from rarefold.project.scaffold import init_table
from rarefold.project.versions.publishing import recovered_history
from rarefold.project.versions.update import learner_for

# Each table's rows in the project, and the fraction of them that is rare.
TABLES = {
    "simulated": (600, 0.12),
    "adult": (1_000, 0.05),
    "satlog": (600, 0.1),
    "waveform": (400, 0.1),
}
GOOD_SIZES = (50, 200, 1_000)
HARMFUL_SIZES = (100, 200, 400)


def table_of(folder: Path, name: str, rate: float) -> pd.DataFrame:
    """Return a table with a `label` column, and rare rows thinned to the fraction `rate`."""
    if name == "simulated":
        return numbers(20_000, 12, rate)
    table, rare = labelled(folder, name)
    table = table.assign(label=np.where(rare, "rare", "usual")).drop_duplicates()
    majority, rare_rows = (table[table["label"] == label] for label in ("usual", "rare"))
    return pd.concat([majority, rare_rows.iloc[: round(len(majority) * rate / (1 - rate))]])


def risk_of(model: FittedModel, table: pd.DataFrame) -> np.ndarray:
    return model.probabilities(Scorer(model).read(table).conformed)[:, 1]


def trials(
    project: Project, held_out: pd.DataFrame, count: int, rng: np.random.Generator
) -> list[dict]:
    """Try good and harmful batches in turn, and return each one's loss of AUC and the verdict."""
    learner = learner_for(recovered_history(project), project.params())
    outcomes = []

    def auc(model: FittedModel, rows: pd.DataFrame) -> float:
        return roc_auc_score(rows["label"] == "rare", risk_of(model, rows))

    for trial in range(count):
        is_good = trial % 2 == 0
        batch = held_out.sample(
            (GOOD_SIZES if is_good else HARMFUL_SIZES)[trial // 2 % 3], random_state=rng
        )
        rest = held_out.drop(batch.index).iloc[:4_000]
        if not is_good:
            risk = risk_of(learner.live.model, batch)
            rare_fraction = rng.uniform(20, 90) / len(batch)
            batch = batch.assign(
                label=np.where(risk < np.quantile(risk, rare_fraction), "rare", "usual")
            )
        path = project.batches / f"{trial}.csv"
        batch.to_csv(path, index=False)
        new = learner.candidate([Batch(str(trial), path.name, file_digest(path), {})])
        loss = auc(learner.live.model, rest) - auc(new.trained.model, rest)
        outcomes.append(
            {"good": is_good, "rows": len(batch), "loss": loss, "declined": bool(new.objection)}
        )
    return outcomes


def main() -> None:
    args = arguments(__doc__, projects=2, seed=2, batches=18, classifier="blend")
    warnings.simplefilter("ignore")
    for name, (rows, rate) in TABLES.items():
        for seed in range(args.seed, args.seed + args.projects):
            stored = args.out / f"gate-{args.classifier}-{name}-{seed}.csv"
            if stored.exists():
                continue
            table = table_of(args.data_dir, name, rate).sample(frac=1, random_state=seed)
            with TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
                data = Path(folder, "table.csv")
                table.iloc[:rows].to_csv(data, index=False)
                # The report plays no part in the decision, so it is kept cheap.
                keys = {"data.target": "label", "train.classifier": args.classifier}
                keys |= {
                    "evaluate.baselines": False,
                    "split.evaluation": ["holdout", "cross_validation"][seed % 2],
                    "split.rounds": 1,
                    "split.folds": 3,
                }
                project = init_table(Path(folder, "project"), data, keys)[0]
                run(project, "--quiet")
                outcomes = trials(
                    project, table.iloc[rows:], args.batches, np.random.default_rng(seed)
                )
            pd.DataFrame(outcomes).assign(table=name).to_csv(stored, index=False)
    results = pd.concat(map(pd.read_csv, args.out.glob(f"gate-{args.classifier}-*.csv")))
    good = results[results["good"]]
    harmful = results[~results["good"]]
    report(good.groupby("rows")["declined"].agg(["size", "sum", "mean"]), args.out, "gate_good")
    bands = pd.cut(harmful["loss"], [-1, 0.04, 0.08, 0.12, 1])
    report(
        harmful.groupby(bands)["declined"].agg(["size", "sum", "mean"]), args.out, "gate_harmful"
    )


if __name__ == "__main__":
    main()
