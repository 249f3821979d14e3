"""How often the intervals of `equation()` hold the true odds ratio, on simulated tables."""

from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from scipy.special import expit

from rarefold import RareClassifier

TRUTH = pd.Series({"age": 0.04, "marker": 0.6, "noise": 0, "smoker": 0.5, "stage=iii": 0.9})
# Each setting's patients, how often each is repeated, and the model's arguments.
SETTINGS: dict[str, tuple[int, int, dict[str, Any]]] = {
    "300 patients": (300, 1, {}),
    "2,000 patients": (2_000, 1, {}),
    "with SMOTE": (600, 1, {"sampler": "smote"}),
    "three rows a patient": (600, 3, {}),
}


def study(n_patients: int, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """Return a table in which about a tenth of the patients have the event, and its labels."""
    age = rng.normal(60, 12, n_patients)
    table = pd.DataFrame(
        {
            "age": age,
            "marker": (age - 60) / 24 + rng.normal(size=n_patients),
            "noise": rng.normal(size=n_patients),
            "smoker": rng.random(n_patients) < 0.3,
            "stage": rng.choice(["i", "ii", "iii"], n_patients, p=[0.6, 0.25, 0.15]),
        }
    )
    terms = table.assign(stage=table["stage"] == "iii").to_numpy(float)
    return table, rng.random(n_patients) < expit(terms @ TRUTH.to_numpy() - 5.3)


def coverage(n_patients: int, repeats: int, options: dict[str, Any], studies: int) -> Any:
    """Return, for each term, the fraction of studies whose interval holds its true odds ratio."""
    covered = []
    for seed in range(studies):
        X, y = study(n_patients, np.random.default_rng(seed))
        patient = np.repeat(np.arange(n_patients), repeats)
        model = RareClassifier(classifier="logistic_regression", **options)
        found = model.fit(X.iloc[patient], y[patient], patient).equation().loc[TRUTH.index]
        covered.append(np.exp(TRUTH).between(found["low"], found["high"]))
    return pd.DataFrame(covered).mean()


if __name__ == "__main__":
    args = arguments(__doc__, data=False, studies=200)
    table = pd.DataFrame({name: coverage(*one, args.studies) for name, one in SETTINGS.items()}).T
    report(table.assign(mean=table.mean(axis=1)), args.out, "odds_coverage")
