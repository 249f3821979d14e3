"""The test rows' ROC AUC with each imputer and classifier, under three causes of gaps.

Three in ten of the values are hidden, in half of each table's numeric columns.
"""

import warnings
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, labelled, report
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from rarefold import RareClassifier

MOST_ROWS = 3_000


def with_gaps(table: pd.DataFrame, cause: str, rng: np.random.Generator) -> pd.DataFrame:
    """Return the table with gaps that depend on nothing, on another column, or on the value."""
    names = rng.permutation(table.select_dtypes("number").columns)
    hidden, kept = np.array_split(names, 2)
    table = table.copy()
    for name in hidden:
        driver = {"random": None, "other column": rng.choice(kept), "own value": name}[cause]
        rank = table[driver].rank(pct=True).fillna(0.5) if driver else None
        chance = 0.3 if rank is None else expit(6 * rank - 4.3)
        table[name] = table[name].mask(rng.random(len(table)) < chance)
    return table


def auc(X: pd.DataFrame, y: Any, seed: int, **methods: str) -> float:
    train, test = train_test_split(np.arange(len(y)), test_size=0.5, stratify=y, random_state=seed)
    model = RareClassifier(folds=2, settings={"impute.draws": 0}, **methods)
    model.fit(X.iloc[train[:MOST_ROWS]], y[train[:MOST_ROWS]])
    return float(roc_auc_score(y[test], model.predict_proba(X.iloc[test])[:, 1]))


if __name__ == "__main__":
    args = arguments(
        __doc__,
        tables="pima,vehicle,satlog,segment,waveform,ozone1hr,sick,noaa_weather",
        classifiers="logistic_regression,additive,blend",
        imputers="median,linear,em",
        seeds=1,
    )
    warnings.simplefilter("ignore")
    causes = ("random", "other column", "own value")
    results = {}
    for name, cause, seed in product(args.tables.split(","), causes, range(args.seeds)):
        table, y = labelled(args.data_dir, name)
        X = with_gaps(table, cause, np.random.default_rng(seed))
        for classifier, imputer in product(args.classifiers.split(","), args.imputers.split(",")):
            key = classifier, cause, name, seed, imputer
            results[key] = auc(X, y, seed, classifier=classifier, imputer=imputer)
    by_table = pd.Series(results).unstack()
    report(by_table.groupby(level=[0, 2]).mean(), args.out, "default_imputer_by_table")
    report(by_table.groupby(level=[0, 1]).mean(), args.out, "default_imputer")
