"""What the report says of the gaps: their signal, how well they are filled, and if it matters."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import hypergeom
from sklearn.base import clone

from rarefold._core.errors import RarefoldError, muted
from rarefold._core.numerics import Array, evenly, generator, is_number
from rarefold._core.parallel import fitting_on
from rarefold.evaluation.importance import (
    Importances,
    band_name,
    permutation_importances,
    top_importances,
)
from rarefold.impute.auto import HIDDEN_FRACTION, cell_errors
from rarefold.impute.linear import LinearImputer
from rarefold.impute.simple import TypicalImputer
from rarefold.metrics.classification import ranking
from rarefold.model.fitted import FittedModel
from rarefold.schema.splits import VALUE, TrainingRows

# The report lists this many columns: first those whose gaps carry a signal, then the emptiest.
MOST_COLUMNS = 12
# The chance of finding a signal in any column when there is none.
SIGNIFICANCE = 0.05
# The trial of the imputer has at most this many cells, and a column needs this many hidden ones.
TRIAL_CELLS = 100_000
MIN_TRIAL_ROWS = 500
MIN_HIDDEN = 10
# Another fill is tried in at most this many columns, and this many leading ones are ranked again.
REFILLED_COLUMNS = 40
LEADING_COLUMNS = 5
# Another column leads only if its importance is higher by this much.
CLEAR_LEAD = 0.05


def imputation_report(model: FittedModel, rows: TrainingRows, seed: int) -> dict[str, Any]:
    """Return the model's description of its imputer, with `describe_gaps` of its training rows."""
    gaps = []
    if (imputer := model.steps.imputer) is not None:
        is_rare = model.is_rare(rows.codes) & model.task.has_rare_rows
        with fitting_on(rows.X):
            gaps = describe_gaps(
                imputer,
                model.steps.imputer_columns(rows.X),
                is_rare,
                rows.units,
                seed,
                rows.weights,
            )
    return model.describe_imputation() | {"gaps": gaps}


def describe_gaps(
    imputer: Any, X: pd.DataFrame, is_rare: Array, units: Array, seed: int, weights: Any = None
) -> list[dict[str, Any]]:
    """Return a line for each of the columns with gaps that matter most, of the imputer's input.

    A line has the column's `name`, its `share` of gaps, the rare class's rate `if_missing` and
    `if_known`, whether that difference is a `signal`, and the `error` of `hidden_errors`.
    The rates are those of the cohort that any `weights` make of the rows.
    """
    gaps = X.isna()
    gaps = gaps.loc[:, gaps.any() & ~gaps.all()]
    if gaps.empty:
        return []
    # Copies, and a group's rows, are no separate evidence. One row of each stands for them.
    order = generator(seed).permutation(len(X))
    cases = order[np.unique(units[order], return_index=True)[1]]
    weights = np.ones(len(X)) if weights is None else weights
    lines = pd.DataFrame(
        {
            "name": gaps.columns,
            "share": gaps.mean(),
            "if_missing": (weights * is_rare) @ gaps / (weights @ gaps),
            "if_known": (weights * is_rare) @ ~gaps / (weights @ ~gaps),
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


@dataclass
class Refilled:
    """A fitted imputer, some of whose columns are filled by an `other`. Its indicators stay."""

    own: Any
    other: Any

    def transform(self, X: pd.DataFrame) -> pd.DataFrame:
        filled = self.other.transform(X[self.other.feature_names_in_])
        return self.own.transform(X).assign(**{name: filled[name].array for name in filled})


def under_another_fill(
    model: FittedModel, rows: pd.DataFrame, importances: Importances, in_time: bool
) -> dict[str, Any]:
    """Return under "another_fill" the folds' figures and leading columns, by either of two fills.

    The other fill is the median, or a regression where that is the model's own. No classifier is
    fitted again. `rows` are the model's examples, and the result is empty if they have no gaps.
    """
    folds, imputer = model.without_each_fold(), model.steps.imputer
    if not folds or imputer is None or model.schema.spectrum:
        return {}
    leading = [list(names) for names in top_importances(importances)]
    numbers = model.steps.imputer_columns(rows).select_dtypes(np.float64)
    names = dict.fromkeys([*(name for band in leading for name in band), *numbers])
    given = model.schema.given.keys() - set(model.steps.context)  # a history's gaps are no fault
    numbers = numbers[[name for name in names if name in numbers and name in given]]
    numbers = numbers.iloc[:, :REFILLED_COLUMNS]
    if not numbers.isna().any(axis=None):
        return {}
    is_typical = type(getattr(imputer, "imputer_", imputer)) is TypicalImputer
    assert model.cross_fit is not None
    own = model.cross_fit.predictions
    other = replace(own, probabilities=own.probabilities.copy(), forecasts=own.forecasts.copy())
    tests: dict[str, list[tuple[FittedModel, pd.DataFrame]]] = {"own": [], "other": []}
    for fold, held in folds:
        is_known = ~np.isin(np.arange(len(rows)), held)
        if in_time:
            is_known &= rows[model.schema.time] <= rows[model.schema.time].iloc[held].min()
        with muted():
            filler = (LinearImputer() if is_typical else TypicalImputer()).fit(numbers[is_known])
        steps = replace(fold.steps, imputer=Refilled(fold.steps.imputer, filler))
        refilled = replace(fold, steps=steps)
        tests["own"].append((fold, rows.iloc[held]))
        tests["other"].append((refilled, rows.iloc[held]))
        columns = [formula["column"] for formula in getattr(filler, "formulas_", [])]
        differing = np.array(filler.columns_)[columns] if is_typical else slice(None)
        changed = held[numbers.iloc[held, differing].isna().any(axis=1)]
        if len(changed):
            entries = pd.Index(own.positions).get_indexer(changed)
            scores = refilled.scores(rows.iloc[changed])
            other.probabilities[entries] = fold.head.probabilities(scores)
            other.forecasts[entries] = fold.head.forecasts(scores)
    found: dict[str, Any] = {"method": "regression" if is_typical else "median"}
    if np.array_equal(own.probabilities, other.probabilities):
        return {"another_fill": found}
    judged = rows.iloc[own.positions]
    weights = model.task.row_weights(judged)
    bands, ranked = leading[:LEADING_COLUMNS], {}
    for side, answers in (("own", own), ("other", other)):
        found[side] = ranking(model.task.codes(judged), answers.probabilities, weights)
        if model.task.forecast_names:
            squares = np.square(answers.forecasts[:, 0] - judged[VALUE])
            found[side]["rmse"] = float(np.sqrt(np.average(squares, weights=weights)))
        lost = permutation_importances(tests[side], rows, bands) if bands else {}
        ranked[side] = top_importances(lost)
        found[side]["leading"] = [band_name(band, model.schema) for band in ranked[side]]
    former = ranked["other"].get(next(iter(ranked["own"]), ()), 0)
    found["has_other_leader"] = any(lost > former + CLEAR_LEAD for lost in ranked["other"].values())
    return {"another_fill": found}
