"""Building and caching the Shapley-value explainer of a fitted `RareClassifier`."""

import weakref
from copy import copy
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.explanation.explainer import Explainer
from rarefold.explanation.usual import typical_value
from rarefold.model.head import Head
from rarefold.model.probe import probe_rows
from rarefold.model.steps import Steps, working_on
from rarefold.schema.schema import Schema

# Keeps the log-odds finite where a probability has rounded to 0 or 1.
MIN_PROBABILITY = 1e-15
# The cached explainers: by the id of a model's head, and then by the classes and `n_jobs`.
_EXPLAINERS: dict[int, dict[tuple[Any, ...], Explainer]] = {}


def explainer_for(model: Any, codes: list[int]) -> Explainer:
    """Return the explainer of the log-odds that a row is in any of the classes `codes`.

    On a wide table it takes seconds to build, so it is cached while the model's head exists.
    """
    cache = _EXPLAINERS.setdefault(id(model.decision_), {})
    if not cache:
        weakref.finalize(model.decision_, _EXPLAINERS.pop, id(model.decision_), None)
    key = (*codes, model.n_jobs)
    if key not in cache:
        # The explainer gets a copy of the head, or the cache would keep the original alive.
        head = copy(model.decision_)
        cache[key] = _build_explainer(model.schema_, model.steps_, head, codes, model.n_jobs)
    return cache[key]


def _build_explainer(
    schema: Schema, steps: Steps, head: Head, codes: list[int], n_jobs: int | None
) -> Explainer:
    """Return an explainer whose baseline is a row of each column's typical training value."""
    if not head.gives_odds:
        raise RarefoldError(
            "A model of background alone gives no odds, so there are none to explain."
        )

    def log_odds(filled: pd.DataFrame) -> Array:
        with working_on(filled, n_jobs):
            probabilities = head.probabilities(steps.prepared_scores(filled))
        chosen = probabilities[:, codes].sum(axis=1)
        rest = np.delete(probabilities, codes, axis=1).sum(axis=1)
        return np.log(np.maximum(chosen, MIN_PROBABILITY)) - np.log(
            np.maximum(rest, MIN_PROBABILITY)
        )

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
