"""The baselines of a model of values: itself without its sampler, and a plain regression."""

from typing import Any

import numpy as np

from rarefold._core.numerics import Array
from rarefold.evaluation.baselines import Pair, baseline_params, stratified_subsample
from rarefold.evaluation.values import loss_ratios, row_losses
from rarefold.model.choice import model_for
from rarefold.model.held_out import quietly
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import parse_params

RIDGE = "sklearn.linear_model.RidgeCV"


def baseline_forecasts(model: TableModel, pairs: list[Pair]) -> dict[str, Array]:
    """Fit and calibrate each baseline on the (train, test) pairs, and return its forecasts."""
    params = parse_params(model.about_["params"])
    unsampled = {"oversample.method": "none", "oversample.downsample": "none"}
    baselines = {
        "no sampler": baseline_params(params, unsampled),
        "a plain ridge regression": baseline_params(
            params, unsampled | {"train.classifier": RIDGE}
        ),
    }
    forecasts = {}
    for name, changed in baselines.items():
        if changed == params:
            continue
        changed = changed.changed({"data.value": True})
        parts = []
        for train, test in pairs:
            rows = train if name == "no sampler" else stratified_subsample(train, params.seed)
            with quietly():
                fitted = model_for(changed).fit_rows(model.schema_, rows, params=changed)
            parts.append(fitted.forecasts(fitted.scores(test.X)))
        forecasts[name] = np.vstack(parts)
    return forecasts


def compare_forecasts(
    own: Array, others: dict[str, Array], values: Array, units: Array, direction: int
) -> dict[str, Any]:
    """Return the model's losses over each baseline's, on the same rows."""
    losses = row_losses(values, own, direction)
    return {
        name: loss_ratios(losses, row_losses(values, forecasts, direction), units)
        for name, forecasts in others.items()
    }
