"""Building the parts that are particular to a model of values: its regressor, scale and folds."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.model import building
from rarefold.model.folds import choose_folds
from rarefold.parameters.methods import OwnMethod, is_class_path, options_for
from rarefold.parameters.params import Params
from rarefold.regress.blend import ValueBlend
from rarefold.regress.scale import Scale, Support
from rarefold.regress.scorer import as_row_counts
from rarefold.schema.repeats import row_hashes
from rarefold.schema.schema import Schema
from rarefold.schema.splits import Fold
from rarefold.schema.training_rows import TrainingRows

# Fewer rows than this cannot be split in two and still leave a regressor anything to learn.
MIN_ROWS = 6


def regressor(params: Params, estimators: Mapping[str, Any]) -> Any:
    """Return the unfitted, seeded regressor: the user's own, or what `train.classifier` names."""
    name = params.train.classifier
    options = options_for(params.train.options, name)
    if "train" in estimators:
        estimator = clone(estimators["train"]).set_params(**options)
    elif name == "blend":
        estimator = ValueBlend().set_params(**options)
    else:
        require_regressor_name(name)
        estimator = OwnMethod(name).build(f"train.options.{name}", options)
    if is_classifier(estimator) or not (name == "blend" or _predicts(estimator)):
        raise RarefoldError(f"The regressor is {name}, which does not predict a number.")
    return building.seeded(estimator, step_seed(params.seed, "regress"))


def _predicts(estimator: Any) -> bool:
    return isinstance(estimator, ValueBlend) or hasattr(estimator, "predict")


def require_regressor_name(name: Any) -> None:
    """Raise unless this is the name of a regressor or the path of a class."""
    if name != "blend" and not is_class_path(name):
        raise RarefoldError(
            f"The regressor cannot be {name!r}. Give 'blend', a scikit-learn regressor, or the "
            "path of its class, such as 'sklearn.linear_model.Ridge'."
        )


def values_of(rows: TrainingRows, schema: Schema) -> Array:
    """Return the rows' values, in the target's own sign."""
    assert rows.extremity is not None and schema.cut is not None
    return schema.cut.direction * rows.extremity


def scale_and_support(rows: TrainingRows, schema: Schema) -> tuple[Scale, Support]:
    """Return the scale and the support of the training rows' values, which every fold shares."""
    rows = rows.with_weight()
    values = values_of(rows, schema)
    counts = as_row_counts(rows.weights, len(rows))
    support = Support.of(values, counts)
    regressed = support.regressed(values)
    return Scale.of(values[regressed], counts[regressed]), support


def value_folds(
    cv: Any, params: Params, schema: Schema, rows: TrainingRows, groups: Any
) -> tuple[TrainingRows, list[Fold]]:
    """Return what `choose_folds` does, but without strata if the tail has too few rows."""
    n_rows = int(rows.has_weight.sum())
    if n_rows < MIN_ROWS:
        raise RarefoldError(
            f"The table has n_samples = {n_rows}, and a distribution needs {MIN_ROWS} rows or more."
        )
    if params.split.repeats == "auto" and _equal_rows_differ_in_value(rows, schema):
        params = params.changed({"split.repeats": "independent"})
    with suppress(RarefoldError):
        return choose_folds(cv, params, schema, rows, groups)
    unstratified = replace(rows, codes=np.zeros_like(rows.codes))
    try:
        split, folds = choose_folds(
            cv, params, replace(schema, classes=["any"]), unstratified, groups
        )
    except RarefoldError as error:
        if not str(error).startswith("Class "):
            raise
        raise RarefoldError(
            "The rows cannot be cross-validated, since they have too few distinct rows, groups or "
            "times. The distribution is calibrated on held-out rows, so it needs more."
        ) from None
    return replace(split, codes=rows.codes), folds


def _equal_rows_differ_in_value(rows: TrainingRows, schema: Schema) -> bool:
    """Return whether most repeated rows are separate cases, since copies would share a value."""
    sets = pd.Series(rows.extremity).groupby(row_hashes(rows.X[schema.compared()]))
    sizes = sets.size()
    return bool(sizes[sets.nunique() > 1].sum() > sizes[sizes > 1].sum() / 2)
