"""Whether a new model is worse than the live one, on rows that were held out from each."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation.evidence import paired_differences
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.variants import Variant, score_variants, scores_or_raise
from rarefold.parameters.params import Update, parse_params
from rarefold.project.data import held_out_rows
from rarefold.project.data.rows import BATCH
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.versions.old_columns import as_trained

# A resample of fewer rows of a class than this says nothing about its spread.
FEWEST_ROWS = 3
# The whole interval must show this share of the allowed loss. One from a few rare rows is
# too narrow, and two sets of rows are judged.
SURELY_LOST = 0.5
LIMITS = {"earlier": "max_forgetting", "recent": "tolerance"}
Comparison = dict[str, dict[str, float]]


@dataclass
class LiveModel:
    """`rows` is the version's record of its split, which format 1 did not keep.

    `same_split` says that the present settings give the split that it was trained with.
    """

    model: RareClassifier
    rows: pd.DataFrame | None
    batches: int
    same_split: bool

    @classmethod
    def of(cls, model: RareClassifier, folder: Path, batches: int, same_split: bool) -> "LiveModel":
        path = folder / held_out_rows.SPLIT
        return cls(model, pd.read_parquet(path) if path.exists() else None, batches, same_split)


def compare(live: LiveModel, new: RareClassifier, split: TrainTestSplit, metric: str) -> Comparison:
    """For the "earlier" and "recent" rows: both models' figures, and an interval of the gain.

    A test row is scored by the model itself, and an earlier training row by each model's fold that
    lacked it. A fold's model is weaker than a whole one, so the two kinds are never compared.
    """
    rows, names = held_out_rows.distinct_rows(split), held_out_rows.probability_names(new)
    ours = held_out_rows.answers(split, new, new.held_out)
    is_recent, is_test = (
        (rows[BATCH] > live.batches).to_numpy(),
        (ours["side"] == "test").to_numpy(),
    )
    theirs, was_test = np.full((len(rows), len(names)), np.nan), is_test & live.same_split
    if live.rows is not None:
        recorded = live.rows.drop_duplicates("key").set_index("key").reindex(ours["key"])
        theirs, was_test = (
            recorded[names].to_numpy(copy=True),
            (recorded["side"] == "test").to_numpy(),
        )
    if split.method == "time":
        # The earlier rows' folds come before the batch, so they cannot show its harm.
        theirs[~(is_test & was_test)] = np.nan
    cases = _cases(rows, is_test)
    is_unseen = ~np.isin(cases, cases[~is_recent & ~was_test])
    afresh = (is_recent & is_unseen) | (was_test if live.rows is None else False)
    theirs[is_recent] = np.nan
    theirs[afresh] = live.model.probabilities(as_trained(live.model.schema_, rows[afresh]))
    new_scores, codes = ours[names].to_numpy(copy=True), rows[split.schema.target].to_numpy()
    new_scores[is_recent & ~is_test] = np.nan
    # An incremental update must not refit on every row.
    if split.method != "time" and not (split.later or (is_recent & is_test).any()):
        new_scores[is_recent] = _cross_fitted(new, split, rows.index[is_recent])
    is_scored, found = ~np.isnan(theirs[:, 0] + new_scores[:, 0]), {}
    for name, chosen in (("earlier", is_scored & ~is_recent), ("recent", is_scored & is_recent)):
        if (np.bincount(codes[chosen]) >= FEWEST_ROWS).sum() < 2:
            continue
        own, other = (
            scores[metric]
            for scores in paired_differences(
                codes[chosen], cases[chosen], new_scores[chosen], [theirs[chosen]], 0
            )
        )
        interval = {"low": other["low"], "high": other["high"], "rows": int(chosen.sum())}
        found[name] = {"old": other["value"], "new": own["value"], **interval}
    return found


def _cross_fitted(new: RareClassifier, split: TrainTestSplit, recent: pd.Index) -> Array:
    """Where no recent row is set aside: each half's answers, from a model of all other rows."""
    rows = split.training_rows(split.train)
    at = np.flatnonzero(split.train.index.isin(recent))
    if len(at) < 2 * FEWEST_ROWS or not recent.isin(split.train.index).all():
        return np.full((len(recent), len(new.classes_)), np.nan)
    half = rows.splitter.take(at).fold_numbers(2, 0)
    tests = [at[half == number] for number in np.unique(half)]
    folds = [(np.flatnonzero(~np.isin(rows.units, rows.units[test])), test) for test in tests]
    variant = Variant.of(parse_params(new.about_["params"]), new.schema_, blend_like=new)
    [by_fold] = score_variants([variant], list(rows.in_folds(folds)))
    probabilities = new.calibrate(np.concatenate(scores_or_raise(by_fold)))
    answers = pd.DataFrame(probabilities, rows.X.index[np.concatenate(tests)])
    return answers[~answers.index.duplicated()].loc[recent].to_numpy()


def _cases(rows: pd.DataFrame, is_test: Array) -> Array:
    """The units, which the split numbers afresh on the training side."""
    return 2 * rows[UNIT].to_numpy() + is_test


def objection(comparison: Comparison, rule: Update) -> str:
    """Why the new model is declined: it is worse by more than is allowed, and not by chance."""
    for name, found in comparison.items():
        allowed = getattr(rule, LIMITS[name])
        if found["old"] - found["new"] > allowed and found["high"] < -SURELY_LOST * allowed:
            return (
                f"The new model's {rule.metric} is worse on {name} rows by more than "
                f"update.{LIMITS[name]}, and chance does not explain it, so the old one stays."
            )
    return ""
