"""The gate, which checks on held-out rows that a new model is no worse than the live one."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from rarefold._core.numerics import Array
from rarefold._core.parallel import run_fits
from rarefold.history.censoring import as_if_followed
from rarefold.metrics.intervals import TINY, gains_over
from rarefold.metrics.predictions import HeldOutPredictions
from rarefold.metrics.promises import MISCALIBRATED, MORE_ERRORS, Rate, rates
from rarefold.model.fitted import FittedModel
from rarefold.model.held_out import HeldOut, fold_jobs
from rarefold.parameters.params import Params, Threshold, Update
from rarefold.project.data import held_out_rows
from rarefold.project.data.overlap import row_keys
from rarefold.project.data.rows import BATCH
from rarefold.project.data.split import UNIT, TrainTestSplit
from rarefold.project.run.training import Trained
from rarefold.project.versions.folders import read_stored_table
from rarefold.schema.infer import NUMBERED, REPEATED, UNIQUE
from rarefold.schema.parsing import parse
from rarefold.schema.sampled import stands_for
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold, TrainingRows, first_test_time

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
TOO_FEW = (
    "Too few rare rows are held out from both models to compare them, so the batch waits for "
    "more. To publish without that check, use `rarefold update --force`."
)
FORCE = "If the batch's labels are complete and right, use `rarefold update --force`."
RANDOM_LABELS = (
    "The new labels have little to do with their rows, as if they had been shuffled or joined "
    "wrongly, or a column were reversed, so the old model stays."
)
# A skill has been lost if it is this many standard errors short, and is there from this many.
CERTAIN_Z, LIKELY_Z = 3.0, 2.5
# Fewer rare rows may be one burst that the live model missed, and cannot predict each other.
MIN_RARE_TO_FIT = 20
RISK = "rarefold:risk"
Comparison = dict[str, dict[str, float]]


@dataclass
class LiveModel:
    """The model that is being served, with what is known about the rows that it was trained on.

    Attributes
    ----------
    trained : Trained
        Its published model, and the tested one with which a new model is compared.
    rows : DataFrame or None
        Its version's record of each row's side and held-out probabilities. Format 1 has none.
    batches : int
        The number of batches that it has learned.
    same_split : bool
        Whether the present parameters give the train/test split that it was trained with.
    has_grown : bool
        Whether the project's own table has new rows, which are then recent as a batch's are.
    """

    trained: Trained
    rows: pd.DataFrame | None
    batches: int
    same_split: bool
    has_grown: bool = False

    @classmethod
    def of(cls, trained: Trained, folder: Path, batches: int, same_split: bool) -> "LiveModel":
        """Return the live model with the record of its rows, read from its version's `folder`."""
        path = folder / held_out_rows.SPLIT
        return cls(trained, read_stored_table(path) if path.exists() else None, batches, same_split)

    @property
    def model(self) -> FittedModel:
        """Return the published model."""
        return self.trained.model


def compare(live: LiveModel, new: FittedModel, split: TrainTestSplit, params: Params) -> Comparison:
    """Return both models' metric on the "earlier" rows, and on the new batches' "recent" rows.

    Each entry has the "old" and "new" metric, the "low" and "high" ends of a paired interval for
    the new model's gain, the number of "rows", and each model's `_faults`. It is absent if too few
    rows could be scored. `new` is the tested fit, and is compared with the live one's.
    """
    task = new.task
    old = live.trained.tested
    rows = held_out_rows.distinct_rows(split)
    old_scores, new_scores, is_recent, is_test = _held_out_scores(live, new, split, params, rows)
    codes = rows[split.schema.target].to_numpy()
    cases = task.cases(rows, _split_groups(rows, is_test))
    is_scored = ~np.isnan(old_scores[:, 0] + new_scores[:, 0])
    rule = task.threshold_rule(params, split.training_rows(split.train))

    def predictions(model: FittedModel, scores: Array, chosen: Array) -> HeldOutPredictions:
        probabilities, forecasts = np.hsplit(scores[chosen], [len(split.schema.classes)])
        table = rows.iloc[chosen]
        answers = probabilities, model.decide(probabilities, table), model.schema.rare, forecasts
        return HeldOutPredictions(table, codes[chosen], cases[chosen], *answers)

    comparison = {}
    is_in_time = split.method == "time"
    for name, is_chosen in (("earlier", is_scored & ~is_recent), ("recent", is_scored & is_recent)):
        chosen = np.flatnonzero(is_chosen)
        chosen = chosen[as_if_followed(rows.iloc[chosen], codes[chosen], new_scores[chosen, 1])]
        if (np.bincount(codes[chosen]) >= MIN_ROWS_PER_CLASS).sum() < 2:
            continue
        of_old, of_new = predictions(old, old_scores, chosen), predictions(new, new_scores, chosen)
        gains = gains_over(of_new, {"old": of_old})
        gain = gains["others"]["old"][params.update.metric]
        comparison[name] = {
            "old": gain["value"],
            "new": gains["own"][params.update.metric]["value"],
            "low": gain["low"],
            "high": gain["high"],
            "rows": int(is_chosen.sum()),
            **task.losses_over(of_new, of_old),
        }
        is_same_fit = gain["low"] == gain["high"] == 0
        if name == "recent" and is_in_time and (is_test[is_recent].all() or is_same_fit):
            # The tested fit has learned none of the batch, so a loss here is not the batch's doing.
            comparison[name]["only_shown"] = True
        seasons = _rates_in_time(rows[~is_recent], of_new.weights.sum(), new) if is_in_time else []
        for side, model, judged in (("old", old, of_old), ("new", new, of_new)):
            faults = _faults(model.schema, judged, rule, seasons)
            comparison[name] |= {f"{side}_{fault}": size for fault, size in faults.items()}
    if comparison and _has_random_labels(live, new, split, params, old_scores, is_recent):
        next(iter(comparison.values()))["random_labels"] = True
    return comparison


def _held_out_scores(
    live: LiveModel, new: FittedModel, split: TrainTestSplit, params: Params, rows: pd.DataFrame
) -> tuple[Array, Array, Array, Array]:
    """Return the old and the new model's stored columns for the rows, or NaN for a row with none.

    A test row is scored by the final models, and an earlier training row by each model's fold that
    left it out. A fold's model is weaker than a final one, so the two kinds are never compared.
    The other two results mark the recent rows and the test rows.
    """
    names = held_out_rows.probability_names(new)
    new_record = held_out_rows.answers(split, new)
    is_recent = (rows[BATCH] > live.batches).to_numpy()
    if (split.history or live.has_grown) and live.rows is not None:
        is_recent = is_recent | _has_new_outcome(new_record["key"], rows, live.rows, split)
    is_test = (new_record["side"] == "test").to_numpy()
    if live.rows is None:
        old_scores = np.full((len(rows), len(names)), np.nan)
        was_test = is_test & live.same_split
    else:
        old_record = live.rows.drop_duplicates("key").set_index("key").reindex(new_record["key"])
        old_scores = old_record[names].to_numpy(copy=True)
        was_test = (old_record["side"] == "test").to_numpy()
    groups = _split_groups(rows, is_test)
    needs_scoring = is_recent & ~np.isin(groups, groups[~is_recent & ~was_test])
    if live.rows is None:
        needs_scoring |= was_test
    old_scores[is_recent] = np.nan
    old = live.trained.tested
    unscored = as_trained(old.schema, rows[needs_scoring])
    old_scores[needs_scoring] = held_out_rows.recorded_for(old, unscored)
    new_scores = new_record[names].to_numpy(copy=True)
    new_scores[is_recent & ~is_test] = np.nan

    learned = split.published.train
    training = split.training_rows(learned)
    folds = []
    if split.method == "time":
        if not was_test.any():  # the latest rows of its folds take a test's place
            times = rows[split.schema.time].to_numpy()
            was_test = times >= first_test_time(times[~is_recent], params.split.test_size)
        # The folds of the other earlier rows come before the batch, so they cannot show its harm.
        old_scores[~was_test & ~is_recent] = np.nan
        # A fit on all the rows but these shows whether the batch harms what was known. It reads
        # later rows than it scores, so it decides only that, and gives no figure of the report.
        is_earlier = learned.index.isin(rows.index[~is_recent & ~np.isnan(old_scores[:, 0])])
        folds.append((np.flatnonzero(~is_earlier), np.flatnonzero(is_earlier)))
    # These folds refit on every row, which an incremental update must not do.
    if not (split.later or (is_recent & is_test).any()):
        folds += _folds_of_batch(training, learned.index.isin(rows.index[is_recent]))
    refitted = _refitted(new, split, params, training, folds)
    new_scores[rows.index.get_indexer(refitted.index)] = refitted
    return old_scores, new_scores, is_recent, is_test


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


def _rates_in_time(rows: pd.DataFrame, n_rows: float, model: FittedModel) -> list[float]:
    """Return the lowest and the highest rate of rare rows in any stretch of this many rows."""
    rows = rows.sort_values(str(model.schema.time))
    weights = stands_for(rows)
    seen = np.append(0, weights.cumsum())
    rare = np.append(0, (weights * model.is_rare(rows[model.schema.target])).cumsum())
    length = max(min(n_rows, seen[-1] // 2), 1)
    shares = ((np.interp(seen + length, seen, rare) - rare) / length)[seen + length <= seen[-1]]
    return [shares.min(), shares.max()] if len(shares) else []


def _skill(truth: Array, risk: Array, cases: Array) -> tuple[float, float]:
    """Return the AUC less a half, and its standard error if the labels were random."""
    sizes = np.array([len(np.unique(cases[truth == side])) for side in (True, False)])
    if sizes.min() < MIN_ROWS_PER_CLASS:
        return 0.0, np.inf
    return roc_auc_score(truth, risk) - 0.5, np.sqrt((1 / sizes).sum() / 12)


def _has_random_labels(
    live: LiveModel,
    new: FittedModel,
    split: TrainTestSplit,
    params: Params,
    old_scores: Array,
    is_recent: Array,
) -> bool:
    """Return whether a batch's labels follow neither the live model nor a fit on that batch alone.

    Such labels flatten every probability, and hardly harm a ranking. After a real change the live
    model may fail too, but the batch's own rows then predict each other.
    """
    rows, rare = held_out_rows.distinct_rows(split), new.schema.rare
    usual = live.model.about["cross_validation"].get("roc_auc", 0.5) - 0.5
    rows = rows.assign(**{RISK: old_scores[:, rare].sum(axis=1)})[is_recent].dropna(subset=RISK)
    # Earlier rows whose outcomes have only now become known count with the first new batch.
    for _, batch in rows.groupby(rows[BATCH].clip(lower=live.batches + 1)):
        truth = new.is_rare(batch[split.schema.target].to_numpy())
        skill, error = _skill(truth, batch[RISK], new.task.cases(batch, batch[UNIT].to_numpy()))
        if truth.sum() < MIN_RARE_TO_FIT or skill >= min(usual / 2, usual - CERTAIN_Z * error):
            continue
        if skill < -CERTAIN_Z * error:  # unlike a new cause, a reversed column goes below chance
            return True
        training = split.training_rows(batch)
        half = pd.Series(truth).groupby(truth).cumcount().to_numpy() % 2
        folds = [(np.flatnonzero(half != side), np.flatnonzero(half == side)) for side in (0, 1)]
        own = _refitted(new, split, params, training, folds).reindex(batch.index)[rare].sum(axis=1)
        skill, error = _skill(truth, own.groupby(half).rank(pct=True), np.arange(len(batch)))
        if skill < LIKELY_Z * error:
            return True
    return False


def has_random_corrections(live: LiveModel, known: pd.DataFrame, rows: pd.DataFrame) -> bool:
    """Return whether `rows` move the rare labels of `known` rows to ones that look less rare.

    That is so if a file's labels were shuffled. A real correction tends to agree with the model.
    """
    model, task = live.model, live.model.task
    if live.rows is None:
        return False
    names = [f"probability_{code}" for code in model.schema.rare]
    held_out = live.rows.drop_duplicates("key").set_index("key")[names].sum(axis=1, min_count=1)
    known = known.assign(**{RISK: held_out.reindex(row_keys(known, task.schema)).to_numpy()})
    known = known[task.is_labelled(known) & known[RISK].notna() & known.index.isin(rows.index)]
    before, now = (model.is_rare(task.codes(table)) for table in (known, rows.loc[known.index]))
    changed = np.flatnonzero(before != now)
    skill, error = _skill(now[changed], known[RISK].iloc[changed], changed)
    return skill < -CERTAIN_Z * error


def _faults(
    schema: Schema, judged: HeldOutPredictions, rule: Threshold, seasons: list[float]
) -> dict[str, float]:
    """Return by what factor a model misses its "calibration", and the "promise" of its rule.

    A factor is 1 if the miss is small, or chance explains it. Only a rule with a limit on the
    recall, the false alarms or the alarms makes a promise. A mean probability between the rates of
    the `seasons` is no miss, since a sound model cannot know each stretch's own.
    """
    seen = rates(judged.truth, judged.alarms, judged.units, judged.weights)
    expected = Rate(np.average(judged.risk, weights=judged.weights), schema.training_rows)
    faults = {"calibration": 1.0, "promise": 1.0}
    is_seasonal = bool(seasons) and seasons[0] <= expected.share <= seasons[1]
    if seen["rare_rate"].differs(expected, MISCALIBRATED) and not is_seasonal:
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


def _folds_of_batch(rows: TrainingRows, is_recent: Array) -> list[Fold]:
    """Return folds that each test half of the recent rows, and learn the other half and the rest.

    In time, only the later half can be tested. There are none for too few rows.
    """
    recent = np.flatnonzero(is_recent)
    if len(recent) < 2 * MIN_ROWS_PER_CLASS:
        return []
    if rows.times is not None:
        train, test = rows.splitter.holdout_from(first_test_time(rows.times[recent], 0.5))
        return [(train, test[is_recent[test]])]
    half = rows.splitter.take(recent).fold_numbers(2, 0)
    tests = [recent[half == number] for number in np.unique(half)]
    return [(np.flatnonzero(~np.isin(rows.units, rows.units[test])), test) for test in tests]


def _refitted(
    new: FittedModel, split: TrainTestSplit, params: Params, rows: TrainingRows, folds: list[Fold]
) -> pd.DataFrame:
    """Return the stored columns of the folds' test rows, by the new model's steps fitted again."""
    task = new.task
    folds = [
        (train, test) for train, test in folds if len(test) and task.can_fit_head(rows.codes[train])
    ]
    if not folds:
        return pd.DataFrame(np.empty((0, len(held_out_rows.probability_names(new)))))
    # Built for the new model's own rows, the steps get its members and its scale.
    jobs = fold_jobs(task.steps(params, split.training_rows(split.train)), rows, folds)
    held_out = HeldOut.of_fits(folds, run_fits(jobs, rows.X, "Comparing", params.side_by_side))
    columns = held_out_rows.recorded(new, held_out.blended(new.steps.member_weights))
    by_row = pd.DataFrame(columns, rows.X.index[held_out.positions])
    return by_row[~by_row.index.duplicated()]


def _split_groups(rows: pd.DataFrame, is_test: Array) -> Array:
    """Return split group numbers that are unique across the training and the test rows."""
    return 2 * rows[UNIT].to_numpy() + is_test


def can_judge(comparison: Comparison) -> bool:
    """Return whether any set of rows had enough rare ones to show that a batch does harm."""
    return any("only_shown" not in result for result in comparison.values())


def objection(
    comparison: Comparison, rule: Update, force: bool = False, remedy: str = FORCE
) -> str:
    """Return the reason to decline the new model, or "" if there is none.

    It is declined if it is worse by more than `rule` allows, and chance does not explain that.
    It is also declined if it misses its calibration or its threshold's promise by more than the old
    one, unless it does better there on the recent rows. With `force`, by which the user
    insists, only the ranking is judged. `remedy` says how to insist.
    """
    if any("random_labels" in result for result in comparison.values()) and not force:
        return f"{RANDOM_LABELS} {remedy}".strip()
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
    if force:
        return ""
    for name, result in comparison.items():
        rise = result.get("pinball_ratio", 1) - 1
        is_significant = (
            result.get("pinball_ratio_low", 1) - 1 > MIN_CERTAIN_LOSS_FRACTION * MORE_PINBALL
        )
        if rise > MORE_PINBALL and is_significant:
            return (
                f"On {name} rows the new model's quantiles have {rise:.0%} more pinball loss, and "
                f"chance does not explain it, so the old one stays. {remedy}"
            ).strip()
    for fault, wording in FAULTS.items():
        growth = {
            name: result.get(f"new_{fault}", 1) / result.get(f"old_{fault}", 1)
            for name, result in comparison.items()
        }
        worse_on = [name for name in growth if growth[name] > MORE_ERRORS]
        if worse_on and growth.get("recent", 1) >= 1:
            factor = comparison[worse_on[0]][f"new_{fault}"]
            return (
                f"On {worse_on[0]} rows the new model's {wording} by a factor of {factor:.1f}, and "
                f"chance does not explain it, so the old one stays. {remedy}"
            ).strip()
    return ""


# Letting a model of format 1 score a table that this release reads differently.
# Release 0.1 read codes such as 007, and identifiers, as numbers. This release reads them as
# categories or leaves them out. The table is the same, so the model can be updated, and the update
# must score the old model to compare the two.


def has_same_columns(trained: Schema, now: Schema, table: pd.DataFrame) -> bool:
    """Return whether `table`, whose schema is `now`, has the feature columns of `trained`."""
    if trained.training_rows:  # format 1 did not record them
        return trained.features == now.features
    # Format 1 left dates and text out, so the same table may give more columns.
    return all(
        now.features.get(name) == cell_type
        or now.left_out.get(name) in (UNIQUE, NUMBERED, REPEATED)
        or (cell_type == parse.NUMBER and _holds_numeric_codes(name, now, table))
        for name, cell_type in trained.features.items()
    )


def _holds_numeric_codes(name: str, schema: Schema, table: pd.DataFrame) -> bool:
    """Return whether a column is read as text although all of its values look like numbers."""
    if schema.features.get(name) != parse.TEXT:
        return False
    return bool(_as_numbers(table[name].dropna()).notna().all())


def as_trained(trained: Schema, rows: pd.DataFrame) -> pd.DataFrame:
    """Return conformed rows with the column types of the schema that a model was trained with.

    Only a model of format 1 needs any change.
    """
    if trained.training_rows:
        return rows
    columns = {}
    for name, cell_type in trained.features.items():
        if name not in rows:
            # This release leaves the identifier out, so the model imputes it as a missing value.
            dtype = np.float64 if cell_type == parse.NUMBER else "str"
            columns[name] = pd.Series(np.nan, rows.index, dtype)
        elif cell_type == parse.NUMBER:
            columns[name] = _as_numbers(rows[name])
    return rows.assign(**columns)


def _as_numbers(codes: pd.Series) -> pd.Series:
    """Convert codes such as "007" to floats. A code that is not a number becomes NaN."""
    return pd.to_numeric(codes.astype(object), errors="coerce").astype(np.float64)
