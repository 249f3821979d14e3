"""What the report says of the gaps: which carry a signal, and how well they can be filled."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.base import clone

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.numerics import Array, evenly, generator, is_number
from rarefold._core.parallel import fitting_on
from rarefold.impute.auto import HIDDEN_FRACTION, cell_errors
from rarefold.model.fitted import FittedModel
from rarefold.schema.splits import TrainingRows

# The report lists this many columns: first those whose gaps carry a signal, then the emptiest.
MOST_COLUMNS = 12
# The chance of finding a signal in any column when there is none.
SIGNIFICANCE = 0.05
# The trial of the imputer has at most this many cells, and a column needs this many hidden ones.
TRIAL_CELLS = 100_000
MIN_TRIAL_ROWS = 500
MIN_HIDDEN = 10


def imputation_report(model: FittedModel, rows: TrainingRows, seed: int) -> dict[str, Any]:
    """Return the model's description of its imputer, with `describe_gaps` of its training rows."""
    gaps = []
    if (imputer := model.steps.imputer) is not None:
        is_rare = model.is_rare(rows.codes) & model.task.has_rare_rows
        with fitting_on(rows.X):
            gaps = describe_gaps(
                imputer, model.steps.imputer_columns(rows.X), is_rare, rows.units, seed
            )
    return model.describe_imputation() | {"gaps": gaps}


def describe_gaps(
    imputer: Any, X: pd.DataFrame, is_rare: Array, units: Array, seed: int
) -> list[dict[str, Any]]:
    """Return a line for each of the columns with gaps that matter most, of the imputer's input.

    A line has the column's `name`, its `share` of gaps, the rare class's rate `if_missing` and
    `if_known`, whether that difference is a `signal`, and the `error` of `hidden_errors`.
    """
    gaps = X.isna()
    gaps = gaps.loc[:, gaps.any() & ~gaps.all()]
    if gaps.empty:
        return []
    # Copies, and a group's rows, are no separate evidence. One row of each stands for them.
    order = generator(seed).permutation(len(X))
    cases = order[np.unique(units[order], return_index=True)[1]]
    lines = pd.DataFrame(
        {
            "name": gaps.columns,
            "share": gaps.mean(),
            "if_missing": gaps[is_rare].sum() / gaps.sum(),
            "if_known": (~gaps[is_rare]).sum() / (~gaps).sum(),
            "signal": _fishers_p(gaps.to_numpy()[cases], is_rare[cases])
            < SIGNIFICANCE / gaps.shape[1],
        }
    ).sort_values(["signal", "share"], ascending=False, kind="stable")[:MOST_COLUMNS]
    errors = hidden_errors(imputer, X, list(lines.index), seed)
    return [line | {"error": errors.get(line["name"])} for line in lines.to_dict("records")]


def _fishers_p(gaps: Array, is_rare: Array) -> Array:
    """Return each column's two-sided p-value for a rate that differs where it is missing."""
    n_both = gaps[is_rare].sum(axis=0)
    sizes = len(gaps), is_rare.sum(), gaps.sum(axis=0)
    # A wide table repeats few pairs of counts, and the exact tails are slow.
    pairs, index = np.unique([n_both, sizes[2]], axis=1, return_inverse=True)
    upper = hypergeom.sf(pairs[0] - 1, *sizes[:2], pairs[1])
    lower = 1 - upper + hypergeom.pmf(pairs[0], *sizes[:2], pairs[1])
    return 2 * np.minimum(upper, lower)[index.ravel()]


def hidden_errors(imputer: Any, X: pd.DataFrame, names: list[str], seed: int) -> dict[str, float]:
    """Hide some known cells of these columns, refit the imputer, and return its error in each.

    It is the root mean square in standard deviations, or for a category the fraction of mistakes.
    """
    n_rows = max(MIN_TRIAL_ROWS, TRIAL_CELLS // X.shape[1])
    # Interpolation in time needs neighbouring rows, which a subsample would lose.
    is_in_time = getattr(getattr(imputer, "imputer_", imputer), "time", None)
    rows = X.tail(n_rows) if is_in_time else X.iloc[evenly(len(X), n_rows)]
    rows = rows.reset_index(drop=True)
    truth = rows[names]
    is_hidden = truth.notna() & (generator(seed).random(truth.shape) < HIDDEN_FRACTION)
    masked = rows.copy()
    masked[names] = truth.mask(is_hidden)
    trial = clone(imputer)
    if hasattr(imputer, "chosen_"):  # the choice is not made again
        trial.set_params(candidates={imputer.chosen_: trial.candidates[imputer.chosen_]})
    try:
        with muted():  # the subsample may empty a column, which is no fault of the user's
            filled = trial.fit(masked).transform(masked)
    except RarefoldError:
        return {}
    errors = {}
    for name in truth.columns[is_hidden.sum() >= MIN_HIDDEN].intersection(filled.columns):
        hidden = truth[name][is_hidden[name]]
        # The unit is the hidden cells' own deviation, which any outlier among them raises too.
        squared = np.mean(cell_errors(hidden, filled[name][is_hidden[name]]) ** 2)
        errors[name] = float(np.sqrt(squared) if is_number(hidden.dtype) else squared)
    return errors
