"""Measure how often the intervals under `split.evaluation: folds` hold a model's true figures.

Each trial fits a model on a simulated table. The truth is that model's figure on fresh rows.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from common import arguments, report
from joblib import Parallel, delayed
from scipy.special import expit

from rarefold import RareClassifier
from rarefold.evaluation.summary import summarise, with_published_head
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.model.fitted import FittedModel

FIGURES = ("roc_auc", "average_precision", "recall")
FRESH_RARE_ROWS = 2_500
RATE = 0.1
# The way of splitting, about how many independent rare cases there are, and the signal's strength.
SETTINGS = [
    ("stratified", 30, 1.0),
    ("stratified", 100, 0.5),
    ("stratified", 100, 1.6),
    ("grouped", 40, 1.0),
    ("time", 70, 1.0),
    ("time", 200, 1.0),
]
ROWS_PER_GROUP = 3


def table(n_cases: int, strength: float, rows_each: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return cases whose rows share their label and most of their values, in order of time."""
    values = rng.normal(size=(n_cases, 8))
    kind = rng.integers(4, size=n_cases)
    risk = values[:, :3] @ [1.0, 0.7, 0.4] + 0.6 * values[:, 3] * values[:, 4] + 0.5 * (kind == 0)
    # This offset keeps the rate near `RATE` at every strength.
    is_rare = rng.random(n_cases) < expit(strength * risk - 2.2 - 0.75 * strength**1.6)
    case = np.repeat(np.arange(n_cases), rows_each)
    values = values[case] + rng.normal(0, 0.3, (len(case), 8))
    values[rng.random(values.shape) < 0.03] = np.nan
    columns = {"kind": np.array([*"abcd"])[kind[case]], "case": case, "label": is_rare[case]}
    return pd.DataFrame(values, columns=[*"stuvwxyz"]).assign(**columns)


def fitted(
    setting: tuple[str, int, float], classifier: str, seed: int
) -> tuple[FittedModel, HeldOutPredictions, dict[str, Any]]:
    """Return one trial's model, the predictions of its folds, and its true figures."""
    method, n_rare, strength = setting
    rng = np.random.default_rng([seed, SETTINGS.index(setting)])
    rows_each = ROWS_PER_GROUP if method == "grouped" else 1
    X = table(round(n_rare / RATE), strength, rows_each, rng)
    y, cases = X.pop("label").to_numpy(int), X["case"].to_numpy()
    role = {"data.time" if method == "time" else "data.group": "case"}
    estimator = RareClassifier(classifier=classifier, settings=role, random_state=seed, n_jobs=1)
    with warnings.catch_warnings(action="ignore"):
        model = estimator.fit(X, y).model_
    fresh = table(round(FRESH_RARE_ROWS / RATE), strength, 1, rng)
    probabilities = model.probabilities(model.schema.conform(fresh))
    truth = model.task.metrics(
        fresh["label"].to_numpy(int), probabilities, model.decide(probabilities)
    )
    folds = model.cross_fit.predictions
    at = folds.positions
    answers = folds.probabilities, folds.predicted, [1], folds.forecasts
    judged = HeldOutPredictions(X.iloc[at], y[at], cases[at], *answers)
    return model, with_published_head(judged, model, at), truth


def trial(setting: tuple[str, int, float], classifier: str, seed: int) -> dict[str, float]:
    """Return whether each interval held the truth, and each figure's error and interval's width."""
    model, judged, truth = fitted(setting, classifier, seed)
    found = summarise(model, judged, 1.0, judged.rows[[]])["metrics"]
    results = {}
    for name in FIGURES:
        low, high = found[f"{name}_low"], found[f"{name}_high"]
        results[f"{name} held"] = low <= truth[name] <= high
        results[f"{name} error"] = found[name] - truth[name]
        results[f"{name} width"] = high - low
    return results


def main() -> None:
    args = arguments(__doc__, data=False, trials=200, first_seed=1_000, classifier="blend", jobs=-1)
    seeds = range(args.first_seed, args.first_seed + args.trials)
    means = {}
    for setting in SETTINGS:
        trials = (delayed(trial)(setting, args.classifier, seed) for seed in seeds)
        means["{}, {} rare, strength {}".format(*setting)] = pd.DataFrame(
            Parallel(args.jobs)(trials)
        ).mean()
        report(pd.DataFrame(means).T, args.out, f"fold_coverage_{args.classifier}")


if __name__ == "__main__":
    main()
