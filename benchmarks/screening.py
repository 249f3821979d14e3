"""What the blend gains or loses by screening a very wide table, on simulated genes."""

from collections.abc import Callable
from unittest import mock

import numpy as np
from common import arguments, report
from sklearn.metrics import roc_auc_score

from rarefold.classify import blend

ROWS, COLUMNS, FACTORS = 200, 10_000, 20
# Each gives the rare rows' shift in every column, from the columns' loadings on the factors.
SHIFTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "10 columns shift by 1": lambda _: 1.0 * (np.arange(COLUMNS) < 10),
    "200 columns shift by 0.4": lambda _: 0.4 * (np.arange(COLUMNS) < 200),
    "3,000 columns shift by 0.15": lambda _: 0.15 * (np.arange(COLUMNS) < 3_000),
    "A shared factor shifts by 1.5": lambda loadings: 1.5 * loadings[0],
}

if __name__ == "__main__":
    given, found = arguments(__doc__, data=False, trials=4), {}
    for name, shift in SHIFTS.items():
        areas = []
        for seed in range(given.trials):
            rng, y = np.random.default_rng(seed), np.arange(4 * ROWS) % 7 == 0
            loadings = rng.normal(0, 0.5, (FACTORS, COLUMNS)) * (
                rng.random((FACTORS, COLUMNS)) < 0.1
            )
            X = rng.normal(size=(len(y), FACTORS)) @ loadings + rng.normal(size=(len(y), COLUMNS))
            X += np.outer(y, shift(loadings))
            for limit in (blend.SCREENED_FROM, COLUMNS):
                with mock.patch.object(blend, "SCREENED_FROM", limit):
                    model = blend.BlendClassifier(class_weight="balanced", random_state=0)
                    scores = model.fit(X[:ROWS], y[:ROWS]).decision_function(X[ROWS:])
                areas.append(roc_auc_score(y[ROWS:], scores))
        found[name] = {"screened": np.mean(areas[::2]), "every column": np.mean(areas[1::2])}
    report(found, given.out, "screening")
