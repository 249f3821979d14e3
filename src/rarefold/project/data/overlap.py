"""Telling a batch's new rows from those that repeat or correct rows already known."""

import numpy as np
import pandas as pd
from scipy.stats import binom

from rarefold._core.numerics import Array
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema

# 0 for the project's own table, then a batch's place in the ledger from 1.
BATCH = "rarefold:batch"
# Where more rows than this repeat, a row seen before is no sign of an overlapping file.
USUAL_REPEATS = 0.1
# So many rows in the same order are the same file, however often rows repeat.
FEWEST_IN_ORDER = 20


def label_columns(schema: Schema) -> list[str]:
    return schema.target_type.label_columns


def case_keys(rows: pd.DataFrame, schema: Schema) -> Array:
    """Equal for rows that agree in all but the label, to the seven digits that any file keeps."""
    return row_hashes(rows[list(dict.fromkeys([*schema.columns, *schema.context]))], np.float32)


def row_keys(rows: pd.DataFrame, schema: Schema) -> Array:
    """Like `case_keys`, but the second of two equal rows has a key of its own."""
    keys = pd.Series(case_keys(rows, schema))
    return row_hashes(pd.DataFrame({"case": keys, "copy": keys.groupby(keys).cumcount()}))


def sort_batch(
    batch: pd.DataFrame, known: pd.DataFrame, schema: Schema
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The batch's new rows, and new labels by the number of the known row that each corrects."""
    labels = label_columns(schema)
    old, new = (
        pd.DataFrame(
            {"case": case_keys(rows, schema), "label": row_hashes(rows[labels[-1:]], np.float32)},
            rows.index,
        )
        for rows in (known, batch)
    )
    nothing = batch[labels].iloc[:0]
    for _, earlier in old.groupby(known[BATCH].to_numpy()):
        if len(earlier) != len(new):
            continue
        if np.array_equal(np.sort(row_hashes(earlier)), np.sort(row_hashes(new))):
            return batch.iloc[:0], nothing
        if len(new) >= FEWEST_IN_ORDER and np.array_equal(earlier["case"], new["case"]):
            differs = earlier["label"].to_numpy() != new["label"].to_numpy()
            return batch.iloc[:0], batch[labels].set_axis(earlier.index)[differs]
    if (repeats := old["case"].duplicated(keep=False).mean()) > 2 * USUAL_REPEATS:
        return batch, nothing
    is_repeat = pd.Series(row_hashes(new)).isin(row_hashes(old)).to_numpy()
    is_known = new["case"].isin(old["case"]).to_numpy()
    # Rows that are equal by chance may differ in their labels, and are no correction.
    if binom.sf(is_known.sum() - 1, len(new), 2 * repeats) > 0.01:
        return batch[~is_repeat], nothing
    corrects = is_known & (new.groupby("case")["label"].transform("nunique") == 1).to_numpy()
    corrects &= ~is_repeat
    by_case = batch[labels][corrects].groupby(new["case"].to_numpy()[corrects]).first()
    cases = old["case"][old["case"].isin(by_case.index)]
    return batch[~is_repeat & ~corrects], by_case.loc[cases].set_axis(cases.index)
