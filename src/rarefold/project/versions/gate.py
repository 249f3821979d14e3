"""The update gate, which checks on held-out rows that a new model is no worse than the live one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.evaluation.events import independent_cases
from rarefold.evaluation.evidence import TINY, paired_differences
from rarefold.evaluation.promises import MISCALIBRATED, MORE_ERRORS, Rate, rates
from rarefold.evaluation.values import loss_ratios, row_losses
from rarefold.history.censoring import as_if_followed
from rarefold.model.building import threshold_rule
from rarefold.model.table_model import TableModel
from rarefold.model.variants import Variant, score_variants, scores_or_raise
from rarefold.parameters.params import Threshold, Update, parse_params
from rarefold.project.data import held_out_rows
from rarefold.project.data.rows import BATCH
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.run.fits import Fits
from rarefold.project.versions.folders import read_stored_table
from rarefold.project.versions.old_columns import as_trained
from rarefold.schema.targets.extremes import VALUE

# With fewer rows of a class than this, a bootstrap says nothing about the metric's spread.
MIN_ROWS_PER_CLASS = 3
# To decline a model, the whole confidence interval must show at least this fraction of the allowed
# loss. Excluding zero is not enough: an interval from a few rare rows is too narrow, and two sets
# of rows are tested.
MIN_CERTAIN_LOSS_FRACTION = 0.5
# A model of values may have this fraction more pinball loss, which refits stay within.
MORE_PINBALL = 0.05
# For each set of rows, the key under `update` that limits the loss on it.
LIMITS = {"earlier": "max_forgetting", "recent": "tolerance"}
FAULTS = {
    "calibration": "mean probability misses the real rate",
    "promise": "errors pass the limit of train.threshold",
}
Comparison = dict[str, dict[str, float]]


@dataclass
class LiveModel:
    """The model that is being served, with what is known about the rows that it was trained on.

    Attributes
    ----------
    fits : Fits
        Its published model, and the tested one with which a new model is compared.
    rows : DataFrame or None
        Its version's record of each row's side and held-out probabilities. Format 1 has none.
    batches : int
        The number of batches that it has learned.
    same_split : bool
        Whether the present parameters give the train/test split that it was trained with.
    """

    fits: Fits
    rows: pd.DataFrame | None
    batches: int
    same_split: bool

    @classmethod
    def of(cls, fits: Fits, folder: Path, batches: int, same_split: bool) -> "LiveModel":
        """Return the live model with the record of its rows, read from its version's `folder`."""
        path = folder / held_out_rows.SPLIT
        return cls(fits, read_stored_table(path) if path.exists() else None, batches, same_split)

    @property
    def model(self) -> TableModel:
        """Return the published model."""
        return self.fits.published.model


def compare(live: LiveModel, new: TableModel, split: TrainTestSplit, metric: str) -> Comparison:
    """Return both models' metric on the "earlier" rows, and on the new batches' "recent" rows.

    Each entry has the "old" and "new" metric, the "low" and "high" ends of a paired interval for
    the new model's gain, the number of "rows", and each model's `_faults`. It is absent if too few
    rows could be scored.

    A test row is scored by the final models, and an earlier training row by each model's fold that
    left it out. A fold's model is weaker than a final one, so the two kinds are never compared.
    `new` is the tested fit, and so is the live model that it is compared with.
    """
    rows = held_out_rows.distinct_rows(split)
    names = held_out_rows.probability_names(new)
    new_record = held_out_rows.answers(split, new, new.held_out)
    is_recent = (rows[BATCH] > live.batches).to_numpy()
    if split.schema.timeline and live.rows is not None:
        is_recent = is_recent | _has_new_outcome(new_record["key"], rows, live.rows, split)
    is_test = (new_record["side"] == "test").to_numpy()

    if live.rows is None:
        old_scores = np.full((len(rows), len(names)), np.nan)
        was_test = is_test & live.same_split
    else:
        old_record = live.rows.drop_duplicates("key").set_index("key").reindex(new_record["key"])
        old_scores = old_record[names].to_numpy(copy=True)
        was_test = (old_record["side"] == "test").to_numpy()
    if split.method == "time":
        # The earlier rows' folds come before the batch in time, so they cannot show its harm.
        old_scores[~was_test] = np.nan
    groups = _split_groups(rows, is_test)
    is_unseen = ~np.isin(groups, groups[~is_recent & ~was_test])
    needs_scoring = is_recent & is_unseen
    if live.rows is None:
        needs_scoring |= was_test
    old_scores[is_recent] = np.nan
    old = live.fits.tested.model
    unscored = as_trained(old.schema_, rows[needs_scoring])
    old_scores[needs_scoring] = held_out_rows.recorded_for(old, unscored)

    new_scores = new_record[names].to_numpy(copy=True)
    new_scores[is_recent & ~is_test] = np.nan
    is_earlier_test = ~is_recent & ~np.isnan(old_scores[:, 0])
    if split.method == "time":
        new_scores[is_earlier_test] = _probabilities_without(new, split, rows, is_earlier_test)
    # Cross-fitting refits on every row, which an incremental update must not do.
    elif not (split.later or (is_recent & is_test).any()):
        new_scores[is_recent] = _cross_fitted_probabilities(new, split, rows.index[is_recent])

    n_classes = len(split.schema.classes)
    old_scores, old_forecasts = np.hsplit(old_scores, [n_classes])
    new_scores, new_forecasts = np.hsplit(new_scores, [n_classes])
    class_indices = rows[split.schema.target].to_numpy()
    groups = independent_cases(rows, split.schema, groups)
    is_scored = ~np.isnan(old_scores[:, 0] + new_scores[:, 0])
    comparison = {}
    params = parse_params(new.about_["params"])
    rule = threshold_rule(params, new.schema_, split.training_rows(split.train))
    for name, is_chosen in (("earlier", is_scored & ~is_recent), ("recent", is_scored & is_recent)):
        chosen = np.flatnonzero(is_chosen)
        chosen = chosen[
            as_if_followed(rows.iloc[chosen], class_indices[chosen], new_scores[chosen, -1])
        ]
        if (np.bincount(class_indices[chosen]) >= MIN_ROWS_PER_CLASS).sum() < 2:
            continue
        new_metrics, old_metrics = paired_differences(
            class_indices[chosen], groups[chosen], new_scores[chosen], [old_scores[chosen]], 0
        )
        comparison[name] = {
            "old": old_metrics[metric]["value"],
            "new": new_metrics[metric]["value"],
            "low": old_metrics[metric]["low"],
            "high": old_metrics[metric]["high"],
            "rows": int(is_chosen.sum()),
        }
        if name == "recent" and split.method == "time" and is_test[is_recent].all():
            # The tested fit has learned none of the batch, so a loss here is not the batch's doing.
            comparison[name]["only_shown"] = True
        if split.schema.predicts_value:
            values = rows[VALUE].to_numpy()[chosen]
            losses = (
                row_losses(values, side[chosen], 1) for side in (new_forecasts, old_forecasts)
            )
            ratio = loss_ratios(next(losses), next(losses), groups[chosen])["pinball"]
            comparison[name] |= {"pinball_ratio": ratio["value"], "pinball_ratio_low": ratio["low"]}
        truth = np.isin(class_indices[chosen], new.schema_.rare)
        for side, model, scores in (("old", old, old_scores), ("new", new, new_scores)):
            faults = _faults(model, scores[chosen], rows.iloc[chosen], truth, groups[chosen], rule)
            comparison[name] |= {f"{side}_{fault}": size for fault, size in faults.items()}
    return comparison


def _has_new_outcome(
    keys: pd.Series, rows: pd.DataFrame, live_record: pd.DataFrame, split: TrainTestSplit
) -> Array:
    """Return whether each row's outcome has become known since the live model was trained.

    Such a row is missing from that model's record. So are the rows of the gap before its test,
    whose outcomes are not new.
    """
    is_missing = ~np.isin(keys, live_record["key"])
    if split.method != "time":
        return is_missing
    times = rows[split.schema.time]
    last_trained, first_tested = (
        times[np.isin(keys, live_record["key"][live_record["side"] == side])].agg(end)
        for side, end in (("train", "max"), ("test", "min"))
    )
    return is_missing & ~times.between(last_trained, first_tested).to_numpy()


def _faults(
    model: TableModel,
    probabilities: Array,
    rows: pd.DataFrame,
    truth: Array,
    groups: Array,
    rule: Threshold,
) -> dict[str, float]:
    """Return by what factor a model misses its "calibration", and the "promise" of its rule.

    A factor is 1 if the miss is small, or chance explains it. Only a rule with a limit on the
    recall, the false alarms or the alarms makes a promise.
    """
    schema = model.schema_
    alarms = np.isin(model.decide(probabilities, rows), schema.rare)
    seen = rates(truth, alarms, groups)
    expected = Rate(probabilities[:, schema.rare].sum(axis=1).mean(), schema.training_rows)
    faults = {"calibration": 1.0, "promise": 1.0}
    if seen["rare_rate"].differs(expected, MISCALIBRATED):
        ratio = seen["rare_rate"].share / expected.share
        faults["calibration"] = max(ratio, 1 / max(ratio, TINY))
    limits = {
        "false_alarm_rate": (seen["false_alarm_rate"], rule.max_false_alarm_rate, 1),
        "share": (seen["alarm_share"], rule.max_share, 1),
        "recall": (seen["recall"].rest, 1 - rule.min_recall, expected.share),
    }
    if rule.rule in limits and len(schema.classes) == 2:
        errors, limit, fraction_of_rows = limits[rule.rule]
        if errors.exceeds(Rate(limit, fraction_of_rows * schema.training_rows), MORE_ERRORS):
            faults["promise"] = errors.share / max(limit, TINY)
    return {name: float(factor) for name, factor in faults.items()}


def _probabilities_without(
    new: TableModel, split: TrainTestSplit, rows: pd.DataFrame, is_left_out: Array
) -> Array:
    """Return some rows' probabilities from a refit on all of the others, the latest included.

    In a split by time the tested model may have learned none of a new batch, while the published
    one learns all of it. This fit shows whether the batch harms what was known. It reads later
    rows than it scores, so it decides only that, and gives no figure of the report.
    """
    if not is_left_out.any():
        return np.empty((0, len(held_out_rows.probability_names(new))))
    others = rows[~is_left_out]
    if split.whole:  # it has the batches' weights, and the rows of the gap before the test
        others = split.whole.train[~split.whole.train.index.isin(rows.index[is_left_out])]
    train = split.training_rows(others)
    variant = Variant.of(parse_params(new.about_["params"]), new.schema_, blend_like=new)
    [by_fold] = score_variants([variant], [(train, rows[is_left_out])])
    return held_out_rows.recorded(new, scores_or_raise(by_fold)[0])


def _cross_fitted_probabilities(new: TableModel, split: TrainTestSplit, recent: pd.Index) -> Array:
    """Return held-out probabilities for the recent rows, when all of them are training rows.

    Each half of them is scored by a model that is refitted on every other row. The result is NaN
    if they are too few, or if some are not training rows.
    """
    rows = split.training_rows(split.train)
    positions = np.flatnonzero(split.train.index.isin(recent))
    if len(positions) < 2 * MIN_ROWS_PER_CLASS or not recent.isin(split.train.index).all():
        return np.full((len(recent), len(held_out_rows.probability_names(new))), np.nan)
    half = rows.splitter.take(positions).fold_numbers(2, 0)
    tests = [positions[half == number] for number in np.unique(half)]
    folds = [(np.flatnonzero(~np.isin(rows.units, rows.units[test])), test) for test in tests]
    variant = Variant.of(parse_params(new.about_["params"]), new.schema_, blend_like=new)
    [by_fold] = score_variants([variant], list(rows.in_folds(folds)))
    probabilities = held_out_rows.recorded(new, np.concatenate(scores_or_raise(by_fold)))
    by_row = pd.DataFrame(probabilities, rows.X.index[np.concatenate(tests)])
    return by_row[~by_row.index.duplicated()].loc[recent].to_numpy()


def _split_groups(rows: pd.DataFrame, is_test: Array) -> Array:
    """Return split group numbers that are unique across the training and the test rows."""
    return 2 * rows[UNIT].to_numpy() + is_test


def objection(comparison: Comparison, rule: Update) -> str:
    """Return the reason to decline the new model, or "" if there is none.

    It is declined if it is worse by more than `rule` allows, and chance does not explain that.
    It is also declined if it misses its calibration or its threshold's promise by more than the old
    one, unless it does better there on the recent rows. With no `rule.max_rate_change`, which the
    user lifts to insist, only the ranking is judged.
    """
    comparison = {name: result for name, result in comparison.items() if "only_shown" not in result}
    for name, result in comparison.items():
        allowed = getattr(rule, LIMITS[name])
        is_worse = result["old"] - result["new"] > allowed
        is_significant = result["high"] < -MIN_CERTAIN_LOSS_FRACTION * allowed
        if is_worse and is_significant:
            return (
                f"The new model's {rule.metric} is worse on {name} rows by more than "
                f"update.{LIMITS[name]}, and chance does not explain it, so the old one stays."
            )
    for name, result in comparison.items() if rule.max_rate_change else ():
        rise = result.get("pinball_ratio", 1) - 1
        is_significant = (
            result.get("pinball_ratio_low", 1) - 1 > MIN_CERTAIN_LOSS_FRACTION * MORE_PINBALL
        )
        if rise > MORE_PINBALL and is_significant:
            return (
                f"On {name} rows the new model's quantiles have {rise:.0%} more pinball loss, and "
                "chance does not explain it, so the old one stays. If the batch's values are right "
                "and in the usual unit, use `rarefold update --force`."
            )
    for fault, wording in FAULTS.items() if rule.max_rate_change else ():
        growth = {
            name: result.get(f"new_{fault}", 1) / result.get(f"old_{fault}", 1)
            for name, result in comparison.items()
        }
        worse_on = [name for name in growth if growth[name] > MORE_ERRORS]
        if worse_on and growth.get("recent", 1) >= 1:
            factor = comparison[worse_on[0]][f"new_{fault}"]
            return (
                f"On {worse_on[0]} rows the new model's {wording} by a factor of {factor:.1f}, and "
                "chance does not explain it, so the old one stays. If the batch's labels are "
                "complete and right, use `rarefold update --force`."
            )
    return ""
