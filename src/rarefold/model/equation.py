"""A linear or additive model as a table, from which its probability can be worked out by hand."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.impute.simple import TypicalImputer
from rarefold.model.steps import Steps
from rarefold.model.terms import REFERENCE, Term, Terms, require_equation
from rarefold.schema.schema import Schema

# What `if_missing` says where the imputer's value depends on the row.
IMPUTED = "(Imputed)"


def equation_table(schema: Schema, steps: Steps, head: Any) -> pd.DataFrame:
    """Return the table of `RareClassifier.equation`, for these fitted steps and their head."""
    require_equation(schema, steps)
    [calibration] = head.calibrations
    if calibration.knots is not None:
        raise RarefoldError(
            "An isotonic calibration cannot be folded into an equation. Set it to sigmoid."
        )
    found = Terms(schema, steps)
    place = {name: position for position, name in enumerate(schema.columns)}
    terms = sorted(found.terms, key=lambda term: place.get(term.column or "", -1))
    terms += found.pairs()
    coefficients = calibration.slope * np.array([term.coefficient for term in terms])
    coefficients[0] += calibration.intercept
    terms[0].note = f"the terms add up to the log-odds of {schema.classes[1]}"
    limits = _limits(terms, getattr(steps.classifier, "odds_intervals_", {}))
    fills = _fills(schema, steps)
    with np.errstate(over="ignore"):
        table = {
            "coefficient": coefficients,
            "odds_ratio": np.exp(coefficients),
            # The model's own estimate is shrunk, and may lie outside an interval for the truth.
            "low": np.exp(np.minimum(limits[:, 0], coefficients)),
            "high": np.exp(np.maximum(limits[:, 1], coefficients)),
        }
    table |= {
        "kind": [term.kind for term in terms],
        "variable": [term.name for term in terms],
        "value": [term.value for term in terms],
        "if_missing": [None, *(fills.get(term.name, term.if_missing) for term in terms[1:])],
        "note": [term.note for term in terms],
    }
    return pd.DataFrame(table, pd.Index([term.label for term in terms], name="term"))


def _limits(terms: list[Term], by_label: dict[str, list[float]]) -> np.ndarray:
    """Return each term's limits in log-odds. They are 0 for a reference, and NaN if unknown."""
    limits = np.array([by_label.get(term.label, [np.nan, np.nan]) for term in terms])
    if by_label:
        limits[[term.note == REFERENCE for term in terms]] = 0
    return limits


def _fills(schema: Schema, steps: Steps) -> dict[str, Any]:
    """Return the value that takes the place of a missing one, for each column that is imputed."""
    names = [name for name in schema.columns if name not in steps.unfilled]
    imputer = getattr(steps.imputer, "imputer_", steps.imputer)
    if not isinstance(imputer, TypicalImputer):
        return dict.fromkeys(names, IMPUTED)
    fitted = zip(imputer.columns_, imputer.categories_, imputer.statistics_.tolist(), strict=True)
    return {
        imputer.feature_names_in_[position]: categories[0] if categories else typical
        for position, categories, typical in fitted
    }
