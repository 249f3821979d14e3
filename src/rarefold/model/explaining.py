"""An explainer for a fitted `RareClassifier`."""

import weakref
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.explanation.explainer import Explainer
from rarefold.explanation.usual import usual_value
from rarefold.model.head import Head
from rarefold.model.probe import probe_rows
from rarefold.model.steps import Steps, working_on
from rarefold.schema.schema import Schema

# A probability rounds to 0 or 1 beyond these odds.
NEARLY_NEVER = 1e-15
_MADE: dict[int, dict[tuple[Any, ...], Explainer]] = {}


def explainer_for(model: Any, codes: list[int]) -> Explainer:
    """Of the log-odds that a row is of one of these classes."""
    # On a wide table one takes seconds to make, so it is kept while the model's decision lives.
    made = _MADE.setdefault(id(model.decision_), {})
    if not made:
        weakref.finalize(model.decision_, _MADE.pop, id(model.decision_), None)
    if (key := (*codes, model.n_jobs)) not in made:
        made[key] = _explainer(
            model.schema_, model.steps_, copy(model.decision_), codes, model.n_jobs
        )
    return made[key]


def _explainer(
    schema: Schema, steps: Steps, decision: Head, codes: list[int], n_jobs: int | None
) -> Explainer:
    if not decision.gives_odds:
        raise RarefoldError(
            "A model of background alone gives no odds, so there are none to explain."
        )

    def log_odds(filled: pd.DataFrame) -> Array:
        with working_on(filled, n_jobs):
            probabilities = decision.probabilities(steps.prepared_scores(filled))
        sides = probabilities[:, codes], np.delete(probabilities, codes, axis=1)
        inside, outside = (np.log(np.maximum(side.sum(axis=1), NEARLY_NEVER)) for side in sides)
        return inside - outside

    # A probe row gives every column its type. What a model does not record, its imputer fills.
    probe = schema.conform(pd.DataFrame(probe_rows(schema))).iloc[:1]
    values = {name: usual_value(column) for name, column in schema.columns.items()}
    row = pd.DataFrame([{name: values.get(name, probe[name].iloc[0]) for name in probe}])
    others = {name: dtype for name, dtype in probe.dtypes.items() if dtype != row[name].dtype}
    return Explainer(schema, steps.prepare(row.astype(others)), log_odds)
