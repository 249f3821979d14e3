"""Separating a batch's new rows from those that repeat a known row or correct its label."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from rarefold._core.numerics import Array
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import ticks
from rarefold.tasks.base import Task

# The column with a row's batch number: 0 for the project's own table, then 1, 2, ... in the ledger.
BATCH = "rarefold:batch"
# If more than this fraction of a table's rows duplicate an earlier row, a row that was seen before
# is no evidence that two files overlap.
MAX_DUPLICATE_RATE = 0.1
# This many equal rows in the same order mean the same file, however often rows repeat by chance.
MIN_ROWS_IN_ORDER = 20
# A batch can correct labels only if chance explains its known rows with at most this p-value.
OVERLAP_P_VALUE = 0.01
# Rows are the same cases, whatever other columns say, if this fraction of unusual labels recur.
SAME_LABELS = 0.9
# A row is compared with at most this many known rows that equal it.
MAX_EQUAL_ROWS = 100
TOLD_APART, REPEAT = 1, 2


def case_keys(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return a hash of each row without its label.

    Numbers are compared in single precision, which is the seven digits that any file format keeps.
    """
    return row_hashes(rows[list(dict.fromkeys([*schema.given, *schema.context]))], np.float32)


def journal_keys(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return `case_keys` that are the same whether or not every time is a whole number."""
    if schema.time and schema.time_kind == parse.NUMBER:
        rows = rows.assign(**{schema.time: ticks(rows[schema.time])})
    return case_keys(rows, schema)


def row_keys(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return a hash of each row without its label, different for each copy of a duplicated row."""
    keys = pd.Series(case_keys(rows, schema))
    return row_hashes(pd.DataFrame({"case": keys, "copy": keys.groupby(keys).cumcount()}))


def are_often_equal(keys: Array) -> bool:
    """Return whether so many `case_keys` repeat that an equal row need not be the same case."""
    # This rate counts both rows of a pair, so the limit is doubled.
    return bool(pd.Series(keys).duplicated(keep=False).mean() > 2 * MAX_DUPLICATE_RATE)


def new_rows_and_corrections(
    batch: pd.DataFrame, known: pd.DataFrame, task: Task
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the batch's new rows, and the labels with which it corrects known rows.

    The corrections are indexed like the rows of `known` that they apply to. A row that repeats a
    known row with the same label is in neither table, unless such duplicates are common anyway.
    """
    labels = task.label_columns
    # A row that comes again without its label does not take the label away.
    if (is_unlabelled := ~task.is_labelled(batch)).any():
        is_known = np.isin(case_keys(batch, task.schema), case_keys(known, task.schema))
        batch = batch[~(is_known & is_unlabelled)]
    old = _case_and_label_hashes(known, task)
    new = _case_and_label_hashes(batch, task)
    no_rows = batch.iloc[:0]
    no_corrections = batch[labels].iloc[:0]

    # The batch may be an earlier file again, as it was or with some labels changed.
    for _, earlier in old.groupby(known[BATCH].to_numpy()):
        if len(earlier) != len(new):
            continue
        if np.array_equal(np.sort(row_hashes(earlier)), np.sort(row_hashes(new))):
            return no_rows, no_corrections
        if len(new) >= MIN_ROWS_IN_ORDER and np.array_equal(earlier["case"], new["case"]):
            differs = earlier["label"].to_numpy() != new["label"].to_numpy()
            return no_rows, batch[labels].set_axis(earlier.index)[differs]

    if are_often_equal(old["case"].to_numpy()):
        return batch, no_corrections
    twin_rate = old["case"].duplicated(keep=False).mean()
    is_repeat = pd.Series(row_hashes(new)).isin(row_hashes(old)).to_numpy()
    is_known = new["case"].isin(old["case"]).to_numpy()
    # Rows that are equal by chance may differ in their labels, and correct nothing.
    if binom.sf(is_known.sum() - 1, len(new), 2 * twin_rate) > OVERLAP_P_VALUE:
        return batch[~is_repeat], no_corrections

    has_one_label = (new.groupby("case")["label"].transform("nunique") == 1).to_numpy()
    is_correction = is_known & has_one_label & ~is_repeat
    corrected_cases = new["case"].to_numpy()[is_correction]
    label_by_case = batch[labels][is_correction].groupby(corrected_cases).first()
    old_cases = old["case"][old["case"].isin(label_by_case.index)]
    corrections = label_by_case.loc[old_cases].set_axis(old_cases.index)
    return batch[~is_repeat & ~is_correction], corrections


def told_apart(
    batch: pd.DataFrame, own: pd.DataFrame, known: pd.DataFrame, others: pd.DataFrame, task: Task
) -> Array:
    """Return `TOLD_APART`, `REPEAT` or 0 for each row of a batch, by the columns that are left out.

    Those, such as a year under `data.drop`, are in `own` and `others`. A distinct row equals known
    ones in all but them. A gap differs from nothing, since a row's file may have lacked the column.
    """
    new, old = (
        _case_and_label_hashes(rows, task).reset_index(names="at") for rows in (batch, known)
    )
    pairs = new.merge(old.groupby("case").tail(MAX_EQUAL_ROWS), on="case", suffixes=("", " known"))
    ours, theirs = own.loc[pairs["at"]], others.reindex(pairs["at known"], columns=own.columns)
    differs = (ours.to_numpy() != theirs.to_numpy()) & ours.notna().to_numpy()
    pairs["differs"] = (differs & theirs.notna().to_numpy()).any(axis=1)
    repeats = pairs["at"][~pairs["differs"] & (pairs["label"] == pairs["label known"])]
    pairs = pairs[pairs.groupby("at")["differs"].transform("all")]
    # A column such as the day of an export differs too, but the rows then keep their labels.
    telling = pairs[pairs["label known"] != old["label"].mode()[0]]
    is_same = (telling["label"] == telling["label known"]).mean() >= SAME_LABELS
    kinds = np.where(batch.index.isin(repeats), REPEAT, 0)
    return np.where(batch.index.isin(pairs["at"]) & ~is_same, TOLD_APART, kinds)


def _case_and_label_hashes(rows: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return two hashes for each row: "label" of its label, and "case" of everything else."""
    label_hashes = row_hashes(rows[task.label_columns[-1:]], np.float32)
    return pd.DataFrame({"case": case_keys(rows, task.schema), "label": label_hashes}, rows.index)
