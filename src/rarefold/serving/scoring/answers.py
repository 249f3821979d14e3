"""A model's answers for conformed rows, as the columns of a file of predictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rarefold._core.errors import require_number
from rarefold._core.numerics import Array
from rarefold.explanation.reasons import LEADING, Reason, leading_reasons
from rarefold.model.rare_classifier import RareClassifier


@dataclass
class Answers:
    """`usual_alarms` are those at the model's own threshold, which the batch check expects."""

    columns: dict[str, Array]
    risk: Array
    alarms: Array
    usual_alarms: Array


def check_threshold(threshold: float | None) -> None:
    if threshold is not None:
        require_number("The threshold", threshold, 0, 1)


def answer(model: RareClassifier, rows: pd.DataFrame, threshold: float | None = None) -> Answers:
    """With a `threshold`, an alarm is that probability or more of the rare classes together."""
    schema, probabilities = model.schema_, model.probabilities(rows)
    codes, risk = model.decide(probabilities), probabilities[:, schema.rare].sum(axis=1)
    alarms = usual_alarms = np.isin(codes, schema.rare)
    if threshold is not None:
        usual = next(code for code in range(len(schema.classes)) if code not in schema.rare)
        likeliest = np.array(schema.rare)[probabilities[:, schema.rare].argmax(axis=1)]
        codes = np.where(alarms := risk >= threshold, likeliest, usual)
    columns = {"prediction": np.array(schema.classes, object)[codes]}
    columns |= schema.probability_columns(probabilities)
    if (unusual := model.unusual_rows(rows, usual_alarms)) is not None:
        columns["unusual"] = unusual
    return Answers(columns, risk, alarms, usual_alarms)


def filled(model: RareClassifier, rows: pd.DataFrame) -> pd.DataFrame:
    return model.prepare(rows)


def reasons_for(
    model: RareClassifier, given: pd.DataFrame, rows: pd.DataFrame, alarms: Array
) -> list[list[Reason]]:
    """`given` are the rows as the user wrote them, and `rows` the same from `filled`."""
    return leading_reasons(model.explainer(), given, rows, alarms)


def reason_columns(reasons: list[list[Reason]]) -> dict[str, pd.api.extensions.ExtensionArray]:
    return {
        f"reason_{slot + 1}": pd.array(
            [str(row[slot]) if row[slot:] else None for row in reasons], "str"
        )
        for slot in range(LEADING)
    }
