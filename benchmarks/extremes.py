"""Compare learning a number's rare extremes from its values with learning from labels alone.

The rare class is the extreme 5% on each table's stated tail, with the cut set on the training rows.
"""

from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from joblib import Parallel, delayed
from mixed_protocol import TEST_ROWS, at_most, catalogue, halves
from sklearn.metrics import average_precision_score

from rarefold import RareClassifier
from rarefold.schema.cut import Cut

TRAIN_ROWS = 600


def trial(table: pd.DataFrame, cut: str, seed: int) -> dict[str, Any]:
    """Return the average precision on one split, of a model fitted on labels and one on values."""
    X = table.drop(columns="target")
    values = table["target"].to_numpy(float)
    train, test = halves(Cut.parse(cut).fixed_on(values).codes(values), None, seed)
    train = at_most(train, TRAIN_ROWS, seed)
    test = at_most(test, TEST_ROWS, seed)
    by_values = RareClassifier(cut=cut, n_jobs=1).fit(X.iloc[train], values[train])
    labels = by_values.schema_.cut.codes(values)
    by_labels = RareClassifier(n_jobs=1).fit(X.iloc[train], labels[train])
    return {
        name: average_precision_score(labels[test], model.predict_proba(X.iloc[test])[:, 1])
        for name, model in (("labels", by_labels), ("values", by_values))
    }


if __name__ == "__main__":
    args = arguments(__doc__, trials=6, seed=0)
    by_table = {}
    for name, entry in catalogue(args.data_dir).iterrows():
        table = pd.read_csv(args.data_dir / entry["path"]).drop_duplicates()
        cut = "top 5%" if entry["tail"] == "high" else "bottom 5%"
        seeds = np.arange(args.trials) + args.seed
        trials = Parallel(-1)(delayed(trial)(table, cut, int(seed)) for seed in seeds)
        by_table[name] = pd.DataFrame(trials).mean()
    results = pd.DataFrame(by_table).T
    results.loc["mean"] = results.mean()
    report(results.assign(gain=results["values"] - results["labels"]), args.out, "extremes")
