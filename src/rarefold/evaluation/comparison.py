"""Cross-validating candidate pipelines on a project's training rows, and ranking them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, product
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy.stats import t as student

from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest, step_seed
from rarefold._core.numerics import Array, generator
from rarefold._core.parallel import fitting_on, quietly
from rarefold.evaluation.trials import (
    OUT_OF_TIME,
    Cache,
    Candidate,
    Split,
    Trial,
    cached,
    chained_keys,
)
from rarefold.parameters.params import Params, rebalancing
from rarefold.schema.repeats import row_hashes
from rarefold.schema.splits import Fold, TrainingRows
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


def plan(rows: TrainingRows, task: Task, params: Params, code: str) -> tuple[list[Trial], float]:
    """Return a trial for each fold and repeat, and the mean ratio of test rows to training rows.

    The trials have no candidates yet. `code` is a fingerprint of the user's own methods, so that
    stored results are not reused once those change. `corrected_margin` needs the ratio.
    """
    compare = params.compare
    codes, schema, weights = rows.codes, task.schema, task.population_weights(rows)
    arrays = row_hashes(rows.X), codes, rows.units, rows.extremity, weights
    source = digest(joblib.hash(arrays), code)
    # The copies that give a batch its weight are for learning only.
    is_copy = rows.X.index.duplicated()

    def split(fold: Fold) -> Split:
        train, test = fold
        test = test[~is_copy[test]]
        parts = rows.take(train), codes[train], rows.X.iloc[test], codes[test]
        return Split(*parts, test_weights=None if weights is None else weights[test])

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


# Random search over the hyperparameters of a project's methods, within a time budget.

# Sixty random draws include one of the best 5% of settings with a probability of 95%.
MOST_CANDIDATES = 60
# A small search space repeats itself, so up to this many draws are made for each candidate.
DRAWS_PER_CANDIDATE = 20
# Each round scores this many candidates on every fold, so that the last round wastes little.
ROUND_SIZE = 2


def tune(
    params: Params, task: Task, score: Callable[[list[ModelCandidate]], pd.DataFrame]
) -> tuple[list[ModelCandidate], pd.DataFrame]:
    """Score random candidates until the time budget ends. Return those tried, and their results.

    `score` cross-validates a list of candidates. One that ran out of time has no results. The
    project's own settings are always scored. The others come in an order that the seed fixes, so a
    second search reuses the stored results and goes further.
    """
    deadline = time.time() + params.compare.budget_seconds
    waiting = islice(_random_candidates(params, task), MOST_CANDIDATES)
    tried = list(islice(waiting, 1))
    results = [score(tried)]
    while time.time() < deadline and (next_round := list(islice(waiting, ROUND_SIZE))):
        for candidate in next_round:
            candidate.deadline = deadline
        scored = score(next_round)
        unfinished = scored["options"][scored["error"] == OUT_OF_TIME]
        results.append(scored[~scored["options"].isin(unfinished)])
        tried += next_round
    return tried, pd.concat(results, ignore_index=True)


def _random_candidates(params: Params, task: Task) -> Iterator[ModelCandidate]:
    """Yield the project's own settings, and then distinct random draws from the search space."""
    space = search_space(params)
    if not space:
        raise RarefoldError(
            "None of the project's methods has options that --tune knows. For a class of your "
            "own, use `dvc exp run` or scikit-learn's GridSearchCV."
        )
    names = baseline_names(params)
    rng = generator(step_seed(params.seed, "tune"))
    yield ModelCandidate(names, params, {}, task)
    seen = set()
    for _ in range(DRAWS_PER_CANDIDATE * MOST_CANDIDATES):
        changes = {key: values[rng.integers(len(values))] for key, values in space.items()}
        label = ", ".join(f"{key.rsplit('.', 1)[1]}={value}" for key, value in changes.items())
        if label not in seen:
            seen.add(label)
            yield ModelCandidate(names | {"options": label}, params, changes, task)


# The values that `compare --tune` tries for each method's options.

Space = dict[str, list[Any]]
# The grids are judgements: a few values around each default, mostly on a log scale. Finer grids
# would cost search time for differences that a few rare rows cannot resolve.
_C_VALUES = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]
_KERNEL: Space = {"C": _C_VALUES[2:], "gamma": ["scale", 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]}
_FOREST: Space = {
    "min_samples_leaf": [1, 2, 4, 8, 16],
    "max_features": ["sqrt", 0.2, 0.4, 0.7, 1.0],
}
_NEIGHBOURS = {"k_neighbors": [2, 3, 5, 8, 12]}
_NOISE = {"beta": [0.02, 0.05, 0.1, 0.2, 0.5]}
_EMBEDDING: Space = {**_NOISE, "n_components": [2, 4, 8]}

SPACES: dict[str, Space] = {
    "em": {"n_components": [None, 1, 3], "fill": ["mean", "draw"]},
    "regression": {"n_predictors": [5, 10, 20, 40]},
    **dict.fromkeys(("smote", "smote_tomek", "smote_enn", "smote_nc"), _NEIGHBOURS),
    **dict.fromkeys(("borderline_smote", "adasyn"), _NEIGHBOURS),
    **dict.fromkeys(("kernel_pca", "lle", "isomap"), _EMBEDDING),
    "pca": {**_NOISE, "n_components": [0.8, 0.9, 0.95, 0.99]},
    "autoencoder": {"sigma": [0.2, 0.4, 0.6, 0.9]},
    "gmm": {"n_components": [None, 1, 2, 4], "fill_sparse": [False, True]},
    "tangent": {"shrink": [0.3, 0.6, 0.9], "borrowed": [0.03, 0.1, 0.3], "doubt": [0.0, 2.0, 8.0]},
    "blend": {"n_estimators": [100, 200, 400], "boosting_rounds": [40, 80, 150, 300, 600]},
    **dict.fromkeys(("svm", "incremental_svc"), _KERNEL),
    **dict.fromkeys(("random_forest", "extra_trees", "balanced_forest"), _FOREST),
    "mlp": {"hidden_layer_sizes": [[20], [50], [100], [50, 50]], "alpha": [1e-4, 0.01, 0.1, 1.0]},
    "knn": {"n_neighbors": [3, 5, 9, 15, 25, 45], "weights": ["uniform", "distance"]},
    "naive_bayes": {"var_smoothing": [1e-9, 1e-4, 0.01, 0.1, 1.0]},
    "decision_tree": {"max_depth": [2, 3, 5, 8, None], "min_samples_leaf": [1, 5, 10, 25, 50]},
    "logistic_regression": {"C": [0.001, 0.003, *_C_VALUES]},
    "additive": {"flexibility": [0.25, 0.5, 1.0, 2.0, 4.0]},
    "gradient_boosting": {
        "learning_rate": [0.02, 0.05, 0.1],
        "max_iter": [50, 100, 300],
        "max_leaf_nodes": [4, 8, 16, 31],
        "l2_regularization": [0.0, 3.0, 10.0],
    },
    "incremental_gmm": {"n_components": [1, 2, 4], "shrinkage": [0.1, 1.0, 10.0]},
}


def search_space(params: Params) -> Space:
    """Return the values to try for the options of the project's methods, by dotted key."""
    method_by_section = {
        "impute": params.impute.method,
        "oversample": params.oversample.method,
        "train": params.train.classifier,
    }
    space = {
        f"{section}.options.{method}.{option}": values
        for section, method in method_by_section.items()
        for option, values in SPACES.get(method, {}).items()
    }
    if params.oversample.method != "none":
        space["oversample.ratio"] = [0.1, 0.25, 0.5, 1.0]
    return space
