"""Functions of release 0.3 that the table of members replaced, for programs that import them."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array, draw_seed
from rarefold.classify.boosting import Boosting
from rarefold.classify.member_samples import Task
from rarefold.classify.member_table import MEMBERS, fit_members, has_values
from rarefold.classify.trees import deep_booster, shallow_booster


def boosted_members(
    shape: tuple[int, ...], rare: float, rounds: int, rng: np.random.Generator
) -> list[Boosting]:
    """Return the blend's deep and shallow boosters, unfitted."""
    makers = (deep_booster, shallow_booster)
    return [make(shape[1], rare, rounds, draw_seed(rng)) for make in makers]


def fit_value_members(
    X: Array, codes: Array, values: Array, weights: Array, rng: np.random.Generator
) -> list[tuple[float, Any]]:
    """Fit the blend's members for a numeric target, and return each with its weight."""
    task = Task(
        X,
        np.arange(len(X)),
        codes,
        weights,
        class_masses=np.bincount(codes, weights),
        rare_rows=codes.sum(),
        rng=rng,
        # These members have sizes of their own.
        n_estimators=0,
        boosting_rounds=0,
        values=values,
    )
    lines = [line for line in MEMBERS if line.when is has_values]
    return [(fitted.weight, fitted.member) for fitted in fit_members(task, lines)]
