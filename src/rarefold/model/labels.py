"""Checking and encoding the labels and sample weights given to `RareClassifier.fit`."""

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
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.targets.classes import find_classes, refuse_numeric_target
from rarefold.schema.targets.extremes import with_cut
from rarefold.schema.targets.value import with_value


@dataclass
class Labels:
    """The user's labels, encoded as class indices.

    Attributes
    ----------
    schema : Schema
        The schema with its classes set. Of two classes, the rare one is second there.
    codes : ndarray
        Each row's index in `schema.classes`.
    classes : ndarray
        The labels in the user's own type and in sorted order, as in `classes_`.
    order : ndarray
        For each of `classes`, its index in `schema.classes`.
    extremity : ndarray, optional
        With a cut, the target's values, signed so that the rare end is the high one.
    """

    schema: Schema
    codes: Array
    classes: Array
    order: Array
    extremity: Array | None = None


def label_array(y: Any) -> Array:
    """Return `y` as a 1-D NumPy array, or raise if any label is missing.

    A pandas extension type becomes its plain NumPy type, so that nullable booleans stay booleans.
    """
    if y is None:
        raise RarefoldError("RareClassifier requires y to be passed, but the target y is None.")
    y = as_pandas(y) if is_polars(y) else y
    if np.asarray(pd.isna(y if hasattr(y, "shape") else np.asarray(y, object))).any():
        raise RarefoldError("Some labels are missing (NaN). Leave those rows out.")
    if isinstance(y, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        y = pd.Series(y).astype(object).infer_objects() if y.dtype.kind == "O" else y
        y = y.to_numpy(getattr(y.dtype, "numpy_dtype", None))
    return column_or_1d(y, warn=True)


def known_labels(y: Any) -> tuple[Array, Array]:
    """Return the labels that are not missing, as `label_array` does, and a mask of their rows."""
    y = as_pandas(y) if is_polars(y) else y
    if y is None or np.ndim(y) != 1:
        labels = label_array(y)
        return labels, np.ones(len(labels), bool)
    y = pd.Series(y)
    return label_array(y.dropna()), y.notna().to_numpy()


def later_codes(y: Any, schema: Schema) -> Array:
    """Return the class indices of labels like those of training, and `UNKNOWN` for missing ones."""
    labels, is_known = known_labels(y)
    codes = np.full(len(is_known), UNKNOWN)
    if schema.cut:
        codes[is_known] = schema.cut.codes(labels.astype(np.float64))
        return codes
    # With gaps among them, the labels 0 and 1 become 0.0 and 1.0.
    spellings = {as_level(label): label for label in schema.labels}
    positions, distinct = pd.factorize(labels)
    names = np.array([spellings.get(as_level(label), str(label)) for label in distinct], object)
    codes[is_known] = schema.class_codes(pd.Series(names[positions], np.flatnonzero(is_known)))
    return codes


def as_level(label: Any) -> str:
    """Return a label as text, in which 1, 1.0 and True are the same."""
    text = str(label).removesuffix(".0")
    return {"True": "1", "False": "0"}.get(text, text)


def read_labels(y: Array, schema: Schema, roles: Roles, pos_label: Any) -> Labels:
    """Encode `y` as class indices, and record the classes in a copy of the schema.

    The rare class is defined by `roles.cut`, `roles.positive` or `pos_label`. If none is given
    and there are two classes, it is the one with fewer rows.
    """
    if pos_label is not None and (roles.cut or roles.positive):
        raise RarefoldError("pos_label names the rare class, and so does cut or data.positive.")
    if roles.cut or roles.value:
        return _labels_from_cut(y, schema, roles)
    if y.dtype.kind in "fiu" and not roles.positive:
        check_array(y[:, None], input_name="y", ensure_min_samples=0)
        refuse_numeric_target(pd.Series(y, name="y"), "Unknown label type: ")
    check_classification_targets(y)
    classes, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(counts) < 2:
        raise RarefoldError("The labels hold one class or none, and a classifier needs two.")
    names = [str(label) for label in classes]
    order = np.arange(len(counts))
    if roles.positive:
        tidied = pd.Series([tidy(name) for name in names])[codes]
        merged, class_of_label = find_classes(tidied, roles.positive, schema.reading)
        rare = [code for code, name in enumerate(names) if class_of_label[tidy(name)] == merged[1]]
        if len(counts) > 2:
            schema = replace(schema, classes=merged, labels=class_of_label)
            return Labels(schema, np.isin(codes, rare).astype(int), np.array(merged), np.arange(2))
        pos_label = classes[rare[0]]
    if len(counts) == 2:
        labels = classes.tolist()
        if pos_label is None:
            pos_label = labels[1] if counts[1] <= counts[0] else labels[0]
        if pos_label not in labels:
            raise RarefoldError(
                f"pos_label cannot be {pos_label!r}. {suggestion(pos_label, labels)}"
            )
        order = np.array([0, 1] if pos_label == labels[1] else [1, 0])
    names = [names[position] for position in order]
    schema = replace(schema, classes=names, labels={name: name for name in names})
    return Labels(schema, order[codes], classes, order)


def _labels_from_cut(y: Array, schema: Schema, roles: Roles) -> Labels:
    """Label the numbers beyond `roles.cut` as class 1, and the others as class 0."""
    if y.dtype.kind not in "fiu":
        raise RarefoldError("cut needs a target of numbers, and y holds text or flags.")
    values = y.astype(np.float64)
    schema = (with_value if roles.value else with_cut)(schema, roles, values)
    assert schema.cut is not None
    classes = np.arange(2)
    extremity = schema.cut.direction * values
    return Labels(schema, schema.cut.codes(values), classes, order=classes, extremity=extremity)


def read_weights(sample_weight: Any, codes: Array, classes: list[str]) -> Array | None:
    """Return the checked sample weights, or None if they are absent or all 1.

    Whole numbers count as copies of a row. Other weights are relative, and those above zero are
    scaled to a mean of 1. Raise if a class has no weight at all.
    """
    if sample_weight is None:
        return None
    weights = checked_weights(sample_weight, len(codes))
    totals = np.bincount(codes, weights)
    if not totals.all():
        raise RarefoldError(
            f"Every sample_weight is zero in class {classes[totals.argmin()]!r}. Give each class "
            "some weight."
        )
    if (weights % 1).any():
        weights /= weights[weights > 0].mean()
    return None if (weights == 1).all() else weights
