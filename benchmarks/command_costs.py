"""CPU seconds of the commands that use a model, beside a script of pandas and LightGBM."""

import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from commands import measure, project_of
from common import arguments, report

TRAINING_ROWS = 6_000
SIZES = {"small": 200, "large": 200_000}
# Reasons are asked for a hundredth as many rows, since people read them.
READ_BY_PEOPLE = 100
PEER = """
import pickle, sys
import lightgbm, pandas as pd
job, rows = sys.argv[1], pd.read_csv(sys.argv[2], index_col="row_id")
label = rows.pop("label")
X = rows.astype(dict.fromkeys(rows.select_dtypes("str"), "category"))
if job == "fit":
    pickle.dump(lightgbm.LGBMClassifier(n_estimators=300).fit(X, label), open("peer", "wb"))
    sys.exit()
answers = pickle.load(open("peer", "rb")).predict_proba(X, pred_contrib=job == "explain")
if job == "evaluate":
    from sklearn.metrics import average_precision_score, roc_auc_score
    print([score(label, answers[:, 1]) for score in (roc_auc_score, average_precision_score)])
else:
    pd.DataFrame(answers, rows.index).to_csv("peer.csv")
"""


def cpu(folder: Path, *command: Any) -> float:
    """Return the CPU seconds of a command and its child processes."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    measure(folder, *command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def with_ids(rows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    return rows.assign(row_id=[f"{prefix}{number}" for number in range(len(rows))])


def costs(folder: Path, table: pd.DataFrame) -> pd.DataFrame:
    """Train on part of the table, and time each command on rows drawn from the rest."""
    project = project_of(folder, with_ids(table[:TRAINING_ROWS], "t"))
    measure(project, "rarefold", "run")
    peer = (sys.executable, "-c", PEER)
    measure(project, *peer, "fit", "../table.csv")
    found = {"export": (cpu(project, "rarefold", "export", "../export"), np.nan)}
    for size, n_rows in SIZES.items():
        rows = with_ids(table[TRAINING_ROWS:].sample(n_rows, replace=True, random_state=0), size)
        rows.to_csv(project / "rows.csv", index=False)
        rows[: n_rows // READ_BY_PEOPLE].to_csv(project / "few.csv", index=False)
        commands = {
            "predict": ("predict", "rows.csv", "-o", "out.csv"),
            "explain": ("predict", "few.csv", "--explain", "--dry-run", "-o", "out.csv"),
            "evaluate": ("evaluate", "rows.csv", "--out", "../evaluation"),
        }
        for job, words in commands.items():
            own = cpu(project, "rarefold", *words)
            found[f"{job}, {size}"] = (own, cpu(project, *peer, job, words[1]))
        found[f"monitor, {size}"] = (cpu(project, "rarefold", "monitor"), np.nan)
    return pd.DataFrame.from_dict(found, "index", columns=["rarefold", "peer"])


if __name__ == "__main__":
    args = arguments(__doc__)
    adult = pd.read_csv(args.data_dir / "mixed/adult.csv.gz").sample(frac=1, random_state=0)
    adult["label"] = (adult.pop("class") == ">50K").astype(int)
    with TemporaryDirectory() as scratch:
        seconds = costs(Path(scratch), adult)
    report(seconds.eval("ratio = rarefold / peer"), args.out, "command_costs")
