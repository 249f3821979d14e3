"""Measure how screening columns changes the blend's AUC on a very wide, simulated gene table."""

from collections.abc import Callable
from unittest import mock

import numpy as np
from common import arguments, report
from sklearn.metrics import roc_auc_score

from rarefold.classify import blend

ROWS = 200
COLUMNS = 10_000
FACTORS = 20
# Each gives the rare rows' shift in every column, from the columns' loadings on the factors.
SHIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "10 columns shift by 1": lambda _: 1.0 * (np.arange(COLUMNS) < 10),
    "200 columns shift by 0.4": lambda _: 0.4 * (np.arange(COLUMNS) < 200),
    "3,000 columns shift by 0.15": lambda _: 0.15 * (np.arange(COLUMNS) < 3_000),
    "A shared factor shifts by 1.5": lambda loadings: 1.5 * loadings[0],
}

if __name__ == "__main__":
    args = arguments(__doc__, data=False, trials=4)
    results = {}
    for name, shift in SHIFTS.items():
        aucs = []
        for seed in range(args.trials):
            rng = np.random.default_rng(seed)
            y = np.arange(4 * ROWS) % 7 == 0
            loadings = rng.normal(0, 0.5, (FACTORS, COLUMNS)) * (
                rng.random((FACTORS, COLUMNS)) < 0.1
            )
            X = rng.normal(size=(len(y), FACTORS)) @ loadings + rng.normal(size=(len(y), COLUMNS))
            X += np.outer(y, shift(loadings))
            for limit in (blend.SCREENED_FROM, COLUMNS):
                with mock.patch.object(blend, "SCREENED_FROM", limit):
                    model = blend.BlendClassifier(class_weight="balanced", random_state=0)
                    scores = model.fit(X[:ROWS], y[:ROWS]).decision_function(X[ROWS:])
                aucs.append(roc_auc_score(y[ROWS:], scores))
        results[name] = {"screened": np.mean(aucs[::2]), "every column": np.mean(aucs[1::2])}
    report(results, args.out, "screening")
