"""Building the Shapley-value explainer of a fitted model."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array
from rarefold.explanation.explainer import Explainer
from rarefold.explanation.usual import typical_value
from rarefold.model.probe import probe_rows
from rarefold.model.steps import Steps
from rarefold.schema.schema import Schema

# Keeps the log-odds finite where a probability has rounded to 0 or 1.
MIN_PROBABILITY = 1e-15


def odds_explainer(
    schema: Schema, steps: Steps, probabilities: Callable[[pd.DataFrame], Array], codes: list[int]
) -> Explainer:
    """Return the explainer of the log-odds that a row is in any of the classes `codes`.

    `probabilities` gives those of prepared rows. The baseline is the `typical_row`.
    """

    def log_odds(prepared: pd.DataFrame) -> Array:
        by_class = probabilities(prepared)
        sides = by_class[:, codes].sum(axis=1), np.delete(by_class, codes, axis=1).sum(axis=1)
        chosen, rest = np.log(np.maximum(sides, MIN_PROBABILITY))
        return chosen - rest

    explainer = Explainer(schema, typical_row(schema, steps), log_odds)
    explainer.comparisons = steps.encoder.comparisons
    return explainer


def typical_row(schema: Schema, steps: Steps) -> pd.DataFrame:
    """Return one prepared row with each column's typical training value."""
    # A probe row supplies the dtypes. The imputer fills any typical value that is not recorded.
    probe = schema.conform(pd.DataFrame(probe_rows(schema))).iloc[:1]
    typical_values = {name: typical_value(column) for name, column in schema.columns.items()}
    row = pd.DataFrame([{name: typical_values.get(name, probe[name].iloc[0]) for name in probe}])
    dtypes = {name: dtype for name, dtype in probe.dtypes.items() if dtype != row[name].dtype}
    return steps.prepare(row.astype(dtypes))
