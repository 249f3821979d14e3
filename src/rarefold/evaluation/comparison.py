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
from rarefold.evaluation.trials import Candidate, Split, Trial
from rarefold.model.variants import Variant, score_variants, scores_or_raise
from rarefold.parameters.params import Params, rebalancing
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

NAMES = ["imputer", "sampler", "classifier", "options"]
OWN_REBALANCING = "as in params.yaml"


class ModelCandidate(Candidate):
    """The project's `RareClassifier` with some keys changed. Its scores are not calibrated."""

    def __init__(
        self, names: dict[str, str], params: Params, changes: dict[str, Any], schema: Schema
    ) -> None:
        self.names, self.changes, self.schema = names, changes, schema
        self.params = params.changed(changes)
        self.variant = Variant.of(self.params, schema)
        self.keys = self.variant.keys

    def scores(self, trial_names: Any, split: Split, prepared: dict[str, Any]) -> Array:
        # Each trial has its own seed, so that the trials' random errors are independent.
        variant = self.variant.with_seed(step_seed(self.params.seed, trial_names))
        [by_fold] = score_variants([variant], [(split.train, split.test)], cache=prepared, n_jobs=1)
        return scores_or_raise(by_fold)[0]


def changes(imputer: str, sampler: str, classifier: str) -> dict[str, str]:
    """The keys of `params.yaml` that make a candidate."""
    keys = {"impute.method": imputer, "train.classifier": classifier}
    if sampler == OWN_REBALANCING:
        return keys
    plain = {"oversample.downsample": "none"} if sampler in ("none", "class_weights") else {}
    return keys | rebalancing(sampler) | plain


def own_names(params: Params) -> dict[str, str]:
    """What the project's own settings are called among the candidates."""
    imputer, classifier = params.impute.method, params.train.classifier
    plain = [
        sampler
        for sampler in ("class_weights", params.oversample.method)
        if params.changed(changes(imputer, sampler, classifier)) == params
    ]
    return dict(zip(NAMES, (imputer, [*plain, OWN_REBALANCING][0], classifier, ""), strict=True))


def candidates(params: Params, schema: Schema) -> list[ModelCandidate]:
    """The first is the baseline: the project's own settings."""
    wanted, (imputer, sampler, classifier, _) = params.compare, own_names(params).values()
    samplers = [sampler, "none", "class_weights", params.oversample.method, *wanted.samplers]
    tried = product(wanted.imputers or [imputer], samplers, wanted.classifiers or [classifier])
    return [
        ModelCandidate(dict(zip(NAMES, [*names, ""], strict=True)), params, changes(*names), schema)
        for names in dict.fromkeys([(imputer, sampler, classifier), *tried])
    ]


def plan(
    rows: TrainingRows, schema: Schema, params: Params, code: str
) -> tuple[list[Trial], float]:
    """Trials without candidates, and the folds' mean ratio of scored to fitted rows.

    `code` fingerprints the user's own methods.
    """
    wanted, codes, trials, ratios = params.compare, rows.codes, [], []
    source = digest(joblib.hash((row_hashes(rows.X), codes, rows.units, rows.extremity)), code)

    def split(fold: Fold) -> Split:
        return Split(rows.take(fold[0]), codes[fold[0]], rows.X.iloc[fold[1]], codes[fold[1]])

    # Folds in time are the same every time, so repeating them would add nothing.
    for repeat in range(wanted.repeats if rows.times is None else 1):
        seed = step_seed(params.seed, "compare", repeat)
        folds = rows.splitter.folds(wanted.folds, seed, schema.classes)
        for number, fold in enumerate(folds):
            counts = np.bincount(codes[fold[1]], minlength=len(schema.classes))
            if len(folds) < wanted.folds or counts.min() == 0:
                scarce = counts.argmin() if counts.min() == 0 else np.bincount(codes).argmin()
                raise RarefoldError(
                    f"Not every one of {wanted.folds} folds would have rows of "
                    f"{schema.classes[scarce]!r}, which has {(codes == scarce).sum()} training "
                    "rows. Lower compare.folds (--folds)."
                )
            names = {"repeat": repeat, "fold": number}
            trials.append(Trial(names, digest(source, joblib.hash(fold)), partial(split, fold), []))
            ratios.append(len(fold[1]) / len(fold[0]))
    return trials, float(np.mean(ratios))


def corrected_margin(differences: Array, ratio: float, rivals: int = 1) -> float:
    """Half of a 95% interval for the mean of paired differences over overlapping folds.

    Folds share training rows, so Nadeau and Bengio add `ratio` to the 1/n of the variance. The
    level is shared among the `rivals`, so that trying many does not make one win by luck.
    """
    error = np.sqrt((1 / len(differences) + ratio) * differences.var(ddof=1))
    return float(student.ppf(1 - 0.025 / rivals, len(differences) - 1) * error)


@dataclass
class Standings:
    """`table` is best first, with failures last. `winner` is the baseline unless one beats it.

    `changes` are the keys of `params.yaml` that make the winner, and none for the baseline.
    """

    table: pd.DataFrame
    metric: str
    winner: dict[str, str]
    verdict: str
    changes: dict[str, Any]


def rank(
    results: pd.DataFrame, entrants: list[ModelCandidate], metric: str, ratio: float
) -> Standings:
    groups = dict(list(results.groupby(NAMES, sort=False)))
    baseline = next(iter(groups.values()))
    if len(failed := baseline["error"].dropna()):
        raise RarefoldError(f"The baseline failed, so nothing can be compared: {failed.iloc[0]}")
    rows = []
    for names, group in groups.items():
        differences = group[metric].to_numpy() - baseline[metric].to_numpy()
        gain = differences.mean()
        margin = corrected_margin(differences, ratio, max(1, len(groups) - 1))
        means = {name: group[name].mean(skipna=False) for name in ("average_precision", "roc_auc")}
        about = {"baseline": group is baseline, "error": next(iter(group["error"].dropna()), "")}
        interval = {
            "difference": gain,
            "low": np.maximum(gain - margin, -1),
            "high": np.minimum(gain + margin, 1),
        }
        rows.append({**dict(zip(NAMES, names, strict=True)), **means, **interval, **about})
    table = pd.DataFrame(rows).sort_values(
        metric, ascending=False, kind="stable", ignore_index=True
    )
    better = table[table["low"] > 0]
    best = (better if len(better) else table[table["baseline"]]).iloc[0]
    name = " + ".join(part for part in best[NAMES] if part)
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
    winner = next(entrant for entrant in entrants if entrant.names == best[NAMES].to_dict())
    applied = winner.changes if len(better) else {}
    return Standings(table, metric, best[NAMES[:3]].to_dict(), verdict, applied)
