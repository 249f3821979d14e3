"""Turning a model's predictions into the output columns that files and the service use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError, require_number
from rarefold._core.numerics import Array
from rarefold.explanation.reasons import LEADING, Reason, leading_reasons
from rarefold.model.rare_regressor import checked_levels, checked_numbers
from rarefold.model.table_model import TableModel
from rarefold.model.value_head import forecast_names
from rarefold.schema.schema import Schema
from rarefold.serving.journal.access import JournalAccess, recall


@dataclass
class Answers:
    """A model's predictions for some rows.

    Attributes
    ----------
    columns : dict of arrays
        The output columns by name: the predicted label and the probabilities.
    risk : array of float
        Each row's probability of being in any rare class.
    alarms : array of bool
        The rows that are predicted to be rare, at the threshold that was asked for.
    usual_alarms : array of bool
        The same at the model's own threshold, which the batch check compares with training.
    probabilities : array of float
        A column for each class.
    sources : array of bool, optional
        For spectra of counts, a column for each rare class that says whether it is present.
    """

    columns: dict[str, Array]
    risk: Array
    alarms: Array
    usual_alarms: Array
    probabilities: Array
    sources: Array | None = None


class Asked(NamedTuple):
    """The levels of the quantiles, and the limits, that a model of values is asked for."""

    levels: Sequence[float] = (0.05, 0.5, 0.95)
    limits: Sequence[float] = ()

    @classmethod
    def of(cls, model: TableModel, quantiles: Any, above: Any) -> Self:
        """Return what the user asks for, or raise unless the model can answer it."""
        if (quantiles or above) and not model.schema_.predicts_value:
            raise RarefoldError(
                "quantiles and above need a model of values. Train one with data.value (--value)."
            )
        levels = checked_levels(quantiles).tolist() if quantiles else cls().levels
        return cls(levels, checked_numbers("above", above).tolist() if above else ())


def check_threshold(threshold: float | None) -> None:
    """Raise unless the threshold is None or a probability."""
    if threshold is not None:
        require_number("The threshold", threshold, 0, 1)


def conformed(
    model: TableModel, as_written: pd.DataFrame, journal: JournalAccess | None = None
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return typed rows as their reasons quote them, as the model takes them, and any warnings.

    For entities, both tables have the rows' history added, from the model and the `journal`.
    """
    rows = model.schema_.conform(as_written)
    if model.history_ is None:
        return as_written, rows, []
    past = recall(model, rows, journal)
    as_written = pd.concat([as_written, past.columns], axis=1)
    return as_written, pd.concat([rows, past.columns], axis=1), past.warnings


def answer(
    model: TableModel,
    rows: pd.DataFrame,
    threshold: float | None = None,
    asked: Asked | None = None,
) -> Answers:
    """Return the predicted labels and probabilities for rows that the model's schema conformed.

    A `threshold` replaces the model's own. A row whose rare classes together have at least that
    probability is then given the likeliest of them.
    """
    values = {}
    if model.schema_.predicts_value and len(rows):
        levels, limits = map(np.array, asked or Asked())
        scores = model.scores(rows)
        probabilities = model.calibrate(scores)
        forecasts = model.values(scores, levels, limits)
        values = dict(zip(forecast_names(levels, limits), forecasts.T, strict=True))
    else:
        probabilities = model.probabilities(rows)
    alarms = np.isin(model.decide(probabilities, rows), model.schema_.rare)
    unknown, sources = model.spectrum_contents(rows)
    flags = {"unusual": model.unusual_rows(rows, alarms), "unknown": unknown}
    flags = values | {name: marks for name, marks in flags.items() if marks is not None}
    return answer_from(model, probabilities, threshold, flags, sources, rows)


def answer_from(
    model: TableModel,
    probabilities: Array,
    threshold: float | None,
    flags: dict[str, Any],
    sources: Array | None,
    rows: pd.DataFrame | None = None,
) -> Answers:
    """Return the answers for these probabilities. `flags` are further output columns."""
    schema = model.schema_
    predicted = model.decide(probabilities, rows)
    risk = probabilities[:, schema.rare].sum(axis=1)
    default_alarms = np.isin(predicted, schema.rare)
    alarms = default_alarms
    if threshold is not None:
        majority = next(index for index in range(len(schema.classes)) if index not in schema.rare)
        likeliest_rare = np.array(schema.rare)[probabilities[:, schema.rare].argmax(axis=1)]
        alarms = risk >= threshold
        predicted = np.where(alarms, likeliest_rare, majority)
    columns = {"prediction": np.array(schema.classes, object)[predicted]}
    columns |= schema.probability_columns(probabilities)
    if schema.amount and rows is not None:
        columns["expected_loss"] = risk * schema.amounts(rows)
    columns |= flags
    if sources is not None and len(schema.rare) > 1:
        columns["sources"] = _source_names(schema, sources, predicted, flags["unknown"])
    return Answers(columns, risk, alarms, default_alarms, probabilities, sources)


def _source_names(schema: Schema, sources: Array, predicted: Array, unknown: Array) -> Array:
    """Return what each spectrum holds as text, such as "Co-60 + Cs-137" or "Cs-137 + unknown".

    An alarm that is too weak for its shape to tell gets its predicted class, and background none.
    """
    is_predicted = predicted[:, None] == schema.rare
    is_clear = unknown | (is_predicted.any(axis=1) & sources.any(axis=1))
    is_named = np.column_stack([np.where(is_clear[:, None], sources, is_predicted), unknown])
    names = np.array([*(schema.classes[code] for code in schema.rare), "unknown"], object)
    return np.array([" + ".join(names[row]) for row in is_named], object)


def filled(model: TableModel, rows: pd.DataFrame) -> pd.DataFrame:
    """Return conformed rows with their missing values imputed, as the explainer takes them."""
    return model.prepare(rows)


def reasons_for(
    model: TableModel, given: pd.DataFrame, rows: pd.DataFrame, alarms: Array
) -> list[list[Reason]]:
    """Return, for each row, the columns that contribute most to its prediction.

    `given` has the rows as the user wrote them, and `rows` has them after `filled`. Where `alarms`
    is true the reasons are what most raised the risk, and elsewhere what most moved it either way.
    """
    return leading_reasons(model.explainer(), given, rows, alarms)


def reason_columns(reasons: list[list[Reason]]) -> dict[str, pd.api.extensions.ExtensionArray]:
    """Return the text columns `reason_1`, `reason_2`, ..., empty where a row has fewer reasons."""
    columns = {}
    for rank in range(LEADING):
        texts = [str(row[rank]) if rank < len(row) else None for row in reasons]
        columns[f"reason_{rank + 1}"] = pd.array(texts, "str")
    return columns
