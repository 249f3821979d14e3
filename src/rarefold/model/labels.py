"""The labels and weights that are given to `RareClassifier.fit`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from rarefold._core.errors import RarefoldError, suggestion
from rarefold._core.frames import as_pandas, is_polars
from rarefold._core.numerics import Array
from rarefold.classify.weights import checked_weights
from rarefold.schema.parsing.options import tidy
from rarefold.schema.schema import Schema
from rarefold.schema.source import Roles
from rarefold.schema.targets.classes import find_classes, refuse_numeric_target
from rarefold.schema.targets.extremes import with_cut


@dataclass
class Labels:
    """`classes` are in the user's type and order, and `order` gives each one's code."""

    schema: Schema
    codes: Array
    classes: Array
    order: Array
    extremity: Array | None = None


def label_array(y: Any) -> Array:
    """In the plain type that the labels have, so that nullable booleans stay booleans."""
    if y is None:
        raise RarefoldError("RareClassifier requires y to be passed, but the target y is None.")
    y = as_pandas(y) if is_polars(y) else y
    if np.asarray(pd.isna(y if hasattr(y, "shape") else np.asarray(y, object))).any():
        raise RarefoldError("Some labels are missing (NaN). Leave those rows out.")
    if isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        y = pd.Series(y).astype(object).infer_objects() if y.dtype.kind == "O" else y
        y = y.to_numpy(getattr(y.dtype, "numpy_dtype", None))
    return column_or_1d(y, warn=True)


def read_labels(y: Array, schema: Schema, roles: Roles, pos_label: Any) -> Labels:
    if pos_label is not None and (roles.cut or roles.positive):
        raise RarefoldError("pos_label names the rare class, and so does cut or data.positive.")
    if roles.cut:
        if y.dtype.kind not in "fiu":
            raise RarefoldError("cut needs a target of numbers, and y holds text or flags.")
        schema = with_cut(schema, roles, values := y.astype(np.float64))
        assert schema.cut is not None
        both = np.arange(2)
        return Labels(schema, schema.cut.codes(values), both, both, schema.cut.direction * values)
    if y.dtype.kind in "fiu" and not roles.positive:
        check_array(y[:, None], input_name="y", ensure_min_samples=0)
        refuse_numeric_target(pd.Series(y, name="y"), "Unknown label type: ")
    check_classification_targets(y)
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        raise RarefoldError("The labels hold one class or none, and a classifier needs two.")
    names, order = [str(label) for label in classes], np.arange(len(counts))
    if roles.positive:
        tidied = pd.Series([tidy(name) for name in names])[codes]
        merged, mapping = find_classes(tidied, roles.positive, schema.reading)
        rare = [at for at, name in enumerate(names) if mapping[tidy(name)] == merged[1]]
        if len(counts) > 2:
            schema = replace(schema, classes=merged, labels=mapping)
            return Labels(schema, np.isin(codes, rare).astype(int), np.array(merged), np.arange(2))
        pos_label = classes[rare[0]]
    if len(counts) == 2:
        labels = classes.tolist()
        pos_label = labels[int(counts[1] <= counts[0])] if pos_label is None else pos_label
        if pos_label not in labels:
            raise RarefoldError(
                f"pos_label cannot be {pos_label!r}. {suggestion(pos_label, labels)}"
            )
        order = np.array([0, 1] if pos_label == labels[1] else [1, 0])
    names = [names[position] for position in order]
    schema = replace(schema, classes=names, labels={name: name for name in names})
    return Labels(schema, order[codes], classes, order)


def read_weights(sample_weight: Any, codes: Array, classes: list[str]) -> Array | None:
    """Whole numbers count rows. Other weights are relative, and are scaled to a mean of 1."""
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, len(codes))
    if not (totals := np.bincount(codes, weights)).all():
        raise RarefoldError(
            f"Every sample_weight is zero in class {classes[totals.argmin()]!r}. Give each class "
            "some weight."
        )
    if (weights % 1).any():
        weights /= weights[weights > 0].mean()
    return None if (weights == 1).all() else weights
