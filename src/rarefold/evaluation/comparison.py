"""Cross-validating candidate pipelines on a project's training rows, and ranking them."""

from dataclasses import dataclass
from functools import partial
from itertools import product

import joblib
import numpy as np
import pandas as pd
from scipy.stats import t as student

from rarefold.errors import RarefoldError
from rarefold.evaluation.trials import Candidate, Split, Trial
from rarefold.files import digest, step_seed
from rarefold.recipe.params import Params, rebalancing
from rarefold.recipe.pipeline import build_pipeline, check_scale, context_columns
from rarefold.recipe.splits import Fold, Splitter, row_hashes
from rarefold.tables.columns import Array
from rarefold.tables.schema import Schema

NAMES = ["imputer", "sampler", "classifier"]


def changes(imputer: str, sampler: str, classifier: str) -> dict[str, str]:
    """The keys of `params.yaml` that make a candidate."""
    plain = {"oversample.downsample": "none"} if sampler in ("none", "class_weights") else {}
    return {
        "impute.method": imputer,
        **rebalancing(sampler),
        **plain,
        "train.classifier": classifier,
    }


def candidates(params: Params, schema: Schema, counts: Array) -> list[Candidate]:
    """The first is the baseline: the project's imputer and classifier, with no rebalancing."""
    wanted, found = params.compare, []
    imputers = wanted.imputers or [params.impute.method]
    classifiers = wanted.classifiers or [params.train.classifier]
    samplers = ["none", "class_weights", params.oversample.method, *wanted.samplers]
    baseline = (params.impute.method, "none", params.train.classifier)
    for names in dict.fromkeys([baseline, *product(imputers, samplers, classifiers)]):
        changed, labels = params.changed(changes(*names)), dict(zip(NAMES, names, strict=True))
        try:
            check_scale(changed, counts)
            steps = [step for _, step in build_pipeline(changed, schema).steps]
            found.append(
                Candidate(labels, steps, [*schema.features, *context_columns(changed, schema)])
            )
        except RarefoldError as error:
            found.append(Candidate(labels, [], refusal=str(error)))
    return found


def plan(
    rows: pd.DataFrame, splitter: Splitter, schema: Schema, params: Params
) -> tuple[list[Trial], float]:
    """The trials, and the folds' mean ratio of scored to fitted rows."""
    wanted, codes, trials, ratios = params.compare, splitter.codes, [], []
    entrants = candidates(params, schema, np.bincount(codes))
    source = joblib.hash(row_hashes(rows))

    def split(fold: Fold) -> Split:
        return Split(rows.iloc[fold[0]], codes[fold[0]], rows.iloc[fold[1]], codes[fold[1]])

    # Folds in time are the same every time, so repeating them would add nothing.
    for repeat in range(wanted.repeats if splitter.times is None else 1):
        folds = splitter.folds(
            wanted.folds, step_seed(params.seed, "compare", repeat), schema.classes
        )
        for number, fold in enumerate(folds):
            counts = np.bincount(codes[fold[1]], minlength=len(schema.classes))
            if len(folds) < wanted.folds or counts.min() == 0:
                scarce = counts.argmin() if counts.min() == 0 else np.bincount(codes).argmin()
                raise RarefoldError(
                    f"Not every one of {wanted.folds} folds would have rows of "
                    f"{schema.classes[scarce]!r}, "
                    f"which has {(codes == scarce).sum()} training rows. Lower compare.folds "
                    "(--folds)."
                )
            names = {"repeat": repeat, "fold": number}
            trials.append(
                Trial(names, digest(source, joblib.hash(fold)), partial(split, fold), entrants)
            )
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
    """`table` is best first, with failures last. `winner` is the baseline unless one beats it."""

    table: pd.DataFrame
    metric: str
    winner: dict[str, str]
    verdict: str


def rank(results: pd.DataFrame, metric: str, ratio: float) -> Standings:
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
    name = " + ".join(best[NAMES])
    if len(better):
        verdict = (
            f"{name} beats the baseline by {best.difference:+.3f} in {metric} ({best.low:+.3f} to "
            f"{best.high:+.3f})."
        )
    else:
        verdict = f"Nothing beats the baseline ({name}) by more than chance could explain."
    return Standings(table, metric, best[NAMES].to_dict(), verdict)
