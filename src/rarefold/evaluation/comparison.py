"""Cross-validating candidate pipelines on a project's training rows, and ranking them."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.stats import t as student

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array
from rarefold._core.parallel import fitting_on, quietly
from rarefold.evaluation.trials import Cache, Candidate, Split, Trial, cached, chained_keys
from rarefold.parameters.params import Params, rebalancing
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows
from rarefold.tasks.base import Task

# The columns of the results that together name a candidate.
NAME_COLUMNS = ["imputer", "sampler", "classifier", "options"]
# The sampler's name for a project whose rebalancing is none of the standard choices.
OWN_REBALANCING = "as in params.yaml"


class ModelCandidate(Candidate):
    """The project's `RareClassifier` with some keys changed. Its scores are not calibrated."""

    def __init__(
        self, names: dict[str, str], params: Params, changes: dict[str, Any], task: Task
    ) -> None:
        self.names = names
        self.changes = changes
        self.task = task
        self.params = params.changed(changes)
        sections = self.params.to_dict()
        filling = [sections[name] for name in ("seed", "impute", "manifold-augment")]
        filling.append(task.schema.to_dict())
        self.keys = chained_keys([filling, sections["oversample"], sections["train"]])

    def scores(self, trial_names: Any, split: Split, prepared: Cache) -> Array:
        """Fit on the split's training rows, and return the scores of its test rows."""
        # Each trial has its own seed, so that the trials' random errors are independent.
        params = self.params.changed({"seed": step_seed(self.params.seed, trial_names)})
        steps = self.task.steps(params, split.train)

        def fill() -> tuple[TrainingRows, pd.DataFrame]:
            return steps.fit_augmenter(steps.fit_imputer(split.train)), steps.prepare(split.test)

        with fitting_on(split.train.X, n_jobs=1), quietly():
            train, test = cached(prepared, self.keys[0], fill)
            steps.fit_classifier(cached(prepared, self.keys[1], lambda: steps.resample(train)[0]))
            return steps.prepared_scores(test)


def changes(imputer: str, sampler: str, classifier: str) -> dict[str, str]:
    """Return the keys and values of `params.yaml` that select these three methods."""
    keys = {"impute.method": imputer, "train.classifier": classifier}
    if sampler == OWN_REBALANCING:
        return keys
    no_downsampling = (
        {"oversample.downsample": "none"} if sampler in ("none", "class_weights") else {}
    )
    return keys | rebalancing(sampler) | no_downsampling


def baseline_names(params: Params) -> dict[str, str]:
    """Return the names under which the project's own settings appear among the candidates."""
    imputer = params.impute.method
    classifier = params.train.classifier
    matching_samplers = (
        sampler
        for sampler in ("class_weights", params.oversample.method)
        if params.changed(changes(imputer, sampler, classifier)) == params
    )
    sampler = next(matching_samplers, OWN_REBALANCING)
    return {"imputer": imputer, "sampler": sampler, "classifier": classifier, "options": ""}


def candidates(params: Params, task: Task) -> list[ModelCandidate]:
    """Return a candidate for each combination of the methods that `params.compare` lists.

    The first is the baseline, which has the project's own settings.
    """
    compare = params.compare
    imputer, sampler, classifier, _ = baseline_names(params).values()
    samplers = [sampler, "none", "class_weights", params.oversample.method, *compare.samplers]
    combinations = product(
        compare.imputers or [imputer], samplers, compare.classifiers or [classifier]
    )
    return [
        ModelCandidate(
            dict(zip(NAME_COLUMNS, [*names, ""], strict=True)), params, changes(*names), task
        )
        for names in dict.fromkeys([(imputer, sampler, classifier), *combinations])
    ]


def plan(
    rows: TrainingRows, schema: Schema, params: Params, code: str
) -> tuple[list[Trial], float]:
    """Return a trial for each fold and repeat, and the mean ratio of test rows to training rows.

    The trials have no candidates yet. `code` is a fingerprint of the user's own methods, so that
    stored results are not reused once those change. `corrected_margin` needs the ratio.
    """
    compare = params.compare
    codes = rows.codes
    source = digest(joblib.hash((row_hashes(rows.X), codes, rows.units, rows.extremity)), code)

    def split(fold: Fold) -> Split:
        train, test = fold
        return Split(rows.take(train), codes[train], rows.X.iloc[test], codes[test])

    trials = []
    ratios = []
    # Folds in time are the same every time, so repeating them would add nothing.
    for repeat in range(compare.repeats if rows.times is None else 1):
        seed = step_seed(params.seed, "compare", repeat)
        folds = rows.splitter.folds(compare.folds, seed, schema.classes)
        for number, fold in enumerate(folds):
            train, test = fold
            counts = np.bincount(codes[test], minlength=len(schema.classes))
            if len(folds) < compare.folds or counts.min() == 0:
                rarest = counts.argmin() if counts.min() == 0 else np.bincount(codes).argmin()
                raise RarefoldError(
                    f"Not every one of {compare.folds} folds would have rows of "
                    f"{schema.classes[rarest]!r}, which has {(codes == rarest).sum()} training "
                    "rows. Lower compare.folds (--folds)."
                )
            names = {"repeat": repeat, "fold": number}
            trials.append(Trial(names, digest(source, joblib.hash(fold)), partial(split, fold), []))
            ratios.append(len(test) / len(train))
    return trials, float(np.mean(ratios))


def corrected_margin(differences: Array, ratio: float, rivals: int = 1) -> float:
    """Return the half-width of a 95% interval for the mean of paired differences between folds.

    This is Nadeau and Bengio's corrected t interval. Folds share training rows, so `ratio` (test
    rows to training rows) is added to the 1/n of the variance. The 5% is divided among the `rivals`
    (Bonferroni), so that trying many candidates does not make one win by luck.
    """
    standard_error = np.sqrt((1 / len(differences) + ratio) * differences.var(ddof=1))
    return float(student.ppf(1 - 0.025 / rivals, len(differences) - 1) * standard_error)


@dataclass
class Standings:
    """The outcome of a comparison.

    Attributes
    ----------
    table : DataFrame
        A row for each candidate, the best first and any failures last.
    metric : str
        The metric by which they are ranked.
    winner : dict
        The winner's imputer, sampler and classifier. It is the baseline unless one beats that.
    verdict : str
        The result in one sentence.
    changes : dict
        The keys of `params.yaml` to change for the winner. It is empty if the baseline won.
    """

    table: pd.DataFrame
    metric: str
    winner: dict[str, str]
    verdict: str
    changes: dict[str, Any]


def rank(
    results: pd.DataFrame, entrants: list[ModelCandidate], metric: str, ratio: float
) -> Standings:
    """Rank the candidates (`entrants`) by their mean `metric` over the trials in `results`.

    The first candidate is the baseline. Another wins only if the interval for its difference
    from the baseline is above zero. `ratio` comes from `plan`.
    """
    by_candidate = dict(list(results.groupby(NAME_COLUMNS, sort=False)))
    baseline = next(iter(by_candidate.values()))
    errors = baseline["error"].dropna()
    if len(errors):
        raise RarefoldError(f"The baseline failed, so nothing can be compared: {errors.iloc[0]}")
    records = []
    for names, trials in by_candidate.items():
        differences = trials[metric].to_numpy() - baseline[metric].to_numpy()
        gain = differences.mean()
        margin = corrected_margin(differences, ratio, max(1, len(by_candidate) - 1))
        records.append(
            {
                **dict(zip(NAME_COLUMNS, names, strict=True)),
                "average_precision": trials["average_precision"].mean(skipna=False),
                "roc_auc": trials["roc_auc"].mean(skipna=False),
                "difference": gain,
                "low": np.maximum(gain - margin, -1),
                "high": np.minimum(gain + margin, 1),
                "baseline": trials is baseline,
                "error": next(iter(trials["error"].dropna()), ""),
            }
        )
    table = pd.DataFrame(records).sort_values(
        metric, ascending=False, kind="stable", ignore_index=True
    )
    better = table[table["low"] > 0]
    best = (better if len(better) else table[table["baseline"]]).iloc[0]
    name = " + ".join(method for method in best[NAME_COLUMNS] if method)
    if len(better):
        verdict = (
            f"{name} beats the baseline by {best.difference:+.3f} in {metric} ({best.low:+.3f} to "
            f"{best.high:+.3f})."
        )
    else:
        verdict = (
            f"Nothing beats the baseline, the project's own {name}, by more than chance could "
            "explain."
        )
    best_names = best[NAME_COLUMNS].to_dict()
    winner = next(candidate for candidate in entrants if candidate.names == best_names)
    winning_changes = winner.changes if len(better) else {}
    return Standings(table, metric, best[NAME_COLUMNS[:3]].to_dict(), verdict, winning_changes)
