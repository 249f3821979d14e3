"""How often the intervals of `equation()` hold the true odds ratio, on simulated tables."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from common import arguments, report
from scipy.special import expit, logit

from rarefold import RareClassifier

TRUTH = pd.Series({"age": 0.04, "marker": 0.6, "noise": 0, "smoker": 0.5, "stage=iii": 0.9})


class Setting(NamedTuple):
    """A kind of study. `gaps` is the fraction that is missing in each of three columns."""

    patients: int
    repeats: int = 1
    sampler: str = "none"
    gaps: float = 0
    is_skewed: bool = False
    has_visits: bool = False


SETTINGS = {
    "300 patients": Setting(300),
    "2,000 patients": Setting(2_000),
    "with SMOTE": Setting(600, sampler="smote"),
    "three rows a patient": Setting(600, repeats=3),
    "10% missing": Setting(1_000, gaps=0.1),
    "40% missing": Setting(1_000, gaps=0.4),
    "30% missing, skewed": Setting(1_000, gaps=0.3, is_skewed=True),
    "30% missing, three rows a patient": Setting(400, repeats=3, gaps=0.3),
    "40% missing, five visits a patient": Setting(400, repeats=5, gaps=0.4, has_visits=True),
}


def study(setting: Setting, rng: np.random.Generator) -> tuple[pd.DataFrame, Any]:
    """Return a table in which about a seventh of the patients have the event, and its labels.

    The harmless column follows the marker and the stage. Gaps follow age and the event.
    """
    size = setting.patients
    age = rng.normal(60, 12, size)
    own = rng.exponential(size=size) - 1 if setting.is_skewed else rng.normal(size=size)
    marker = (age - 60) / 24 + own
    stage = rng.choice(["i", "ii", "iii"], size, p=[0.6, 0.25, 0.15])
    table = pd.DataFrame(
        {
            "age": age,
            "marker": marker,
            "noise": marker + (stage == "iii") + rng.normal(size=size),
            "smoker": 1.0 * (rng.random(size) < 0.3),
            "stage": stage,
        }
    )
    terms = table.assign(stage=stage == "iii").to_numpy(float)
    y = rng.random(size) < expit(terms @ TRUTH.to_numpy() - 4.9)
    for name in ("marker", "smoker", "stage") if setting.gaps else ():
        chances = expit(logit(setting.gaps) + (age - 60) / 20 + 0.7 * y - 0.1)
        table[name] = table[name].mask(rng.random(size) < chances)
    return table, y


def coverage(setting: Setting, studies: int) -> Any:
    """Return, for each term, the fraction of studies whose interval holds its true odds ratio."""
    covered = []
    for seed in range(studies):
        X, y = study(setting, rng := np.random.default_rng(seed))
        patient = np.repeat(np.arange(setting.patients), setting.repeats)
        X = X.iloc[patient]
        if setting.has_visits:  # a harmless reading, so that a patient's rows are no copies
            X = X.assign(pulse=rng.normal(70, 10, len(X)))
        model = RareClassifier(
            classifier="logistic_regression", sampler=setting.sampler, folds=2, random_state=seed
        )
        found = model.fit(X, y[patient], patient).equation().loc[TRUTH.index]
        covered.append(np.exp(TRUTH).between(found["low"], found["high"]))
    return pd.DataFrame(covered).mean()


if __name__ == "__main__":
    args = arguments(__doc__, data=False, studies=200, containing="")
    chosen = {name: setting for name, setting in SETTINGS.items() if args.containing in name}
    table = pd.DataFrame({name: coverage(one, args.studies) for name, one in chosen.items()}).T
    report(table.assign(mean=table.mean(axis=1)), args.out, "odds_coverage")
