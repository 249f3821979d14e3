"""Reading what is given to an estimator in Python: its table, labels, weights and folds."""

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.validation import validate_data

from rarefold._core.errors import RarefoldError, counted, is_muted, listing, warn
from rarefold._core.findings import Keys, ask, mended, questions_among
from rarefold._core.frames import as_pandas, is_polars
from rarefold._core.numerics import Array, unused_name, without_columns
from rarefold.classify.scores import checked_weights
from rarefold.parameters.params import Params, changed_keys
from rarefold.quality.advice import about_labels, about_mends
from rarefold.quality.leaks import MIN_ROWS
from rarefold.schema.infer import EMPTY, NUMBERED
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source, frame_source, settings_of
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.tasks.base import Task


def input_frame(model: Any, X: Any, reset: bool) -> pd.DataFrame:
    """Return `X` as a pandas frame whose columns can be matched with those of training.

    Columns match by name, or by position if either table has no names. `reset` is True in `fit`,
    where the names and the number of columns are recorded on the model.
    """
    frame = as_pandas(X)
    is_frame = isinstance(frame, pd.DataFrame)
    if reset:
        model.input_names_ = [str(name) for name in frame.columns] if is_frame else None
    names = getattr(model, "input_names_", model.model_.given_columns if not reset else None)
    if is_frame and reset:
        if frame.empty:
            raise RarefoldError(f"The table is empty: its shape is {frame.shape}.")
        has_text_names = frame.columns.inferred_type == "string"
        validate_data(
            model,
            frame if has_text_names else frame.set_axis(range(frame.shape[1]), axis=1),
            skip_check_array=True,
        )
    elif not is_frame:
        array = validate_data(model, X, reset=reset, ensure_all_finite="allow-nan")
        frame = pd.DataFrame(array, columns=names, copy=False)
    elif names is None:
        validate_data(model, frame, reset=False, skip_check_array=True)
        frame = frame.set_axis(range(frame.shape[1]), axis=1)
    return frame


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


def known_labels(y: Any, allow_missing: bool) -> tuple[Array, Array]:
    """Return the labels that are not missing, as `label_array` does, and a mask of their rows."""
    y = as_pandas(y) if is_polars(y) else y
    if y is None or not allow_missing or np.ndim(y) != 1:
        labels = label_array(y)
        return labels, np.ones(len(labels), bool)
    y = pd.Series(y)
    return label_array(y.dropna()), y.notna().to_numpy()


def label_column(
    labels: Array, is_known: Array, label_type: str | None, spellings: Collection[str] = ()
) -> Any:
    """Return the known labels as a file's column would be read, with gaps for the other rows.

    With gaps among them, 0 and 1 have become 0.0 and 1.0, so any `spellings` are restored.
    """
    if label_type == parse.NUMBER:
        if labels.dtype.kind not in "fiu":
            raise RarefoldError("cut needs a target of numbers, and y holds text or flags.")
        values = np.full(len(is_known), np.nan)
        values[is_known] = labels
        return values
    spelled = {as_level(label): label for label in spellings}
    positions, distinct = pd.factorize(labels)
    names = [str(label) for label in distinct]
    names = [name if name in spellings else spelled.get(as_level(name), name) for name in names]
    cells = np.full(len(is_known), None, object)
    cells[is_known] = np.array(names, object)[positions]
    return pd.array(cells, "str")


def as_level(label: Any) -> str:
    """Return a label as text, in which 1, 1.0 and True are the same."""
    text = str(label).removesuffix(".0")
    return {"True": "1", "False": "0"}.get(text, text)


def source_of(frame: pd.DataFrame, labels: Any, params: Params) -> Source:
    """Return the frame as a project would have read it from a file, with these labels as a column.

    They take the place of any column that `data.target` names.
    """
    check_consistent_length(frame, labels)
    reading, roles = settings_of(params.data)
    names = [str(name) for name in frame.columns]
    is_named = "data.target" in changed_keys(params)
    roles.target = reading.find(roles.target, names) if is_named else None
    target = params.data.target if is_named else unused_name("class", names)
    # `data.keep` may name the target, which the frame lacks.
    vouched = [name for name in roles.keep if name == target]
    roles.keep = [name for name in roles.keep if name != target]
    source = frame_source(frame, reading, roles)
    table = without_columns(source.table, [source.roles.target])
    table = pd.concat([table, pd.Series(labels, table.index, name=target)], axis=1)
    roles = replace(source.roles, target=target, keep=[*source.roles.keep, *vouched])
    return replace(source, table=table, roles=roles)


def warn_of_left_out(schema: Schema) -> None:
    """Warn about the columns that were left out as empty, or as numbering the rows."""
    for reason in (EMPTY, NUMBERED):
        names = [name for name, why in schema.left_out.items() if why == reason]
        if names:
            subject = counted(len(names), "column is", "columns are")
            warn(f"{subject} left out. For {listing(names)}, {reason}.")


def say_findings(source: Source, task: Task, rows: pd.DataFrame, repeats: str) -> None:
    """Say what is mended in these conformed rows, and warn of what would stop a project.

    A fit publishes nothing, and separable data are legitimate in Python.
    """
    known = task.with_outcomes(rows)
    task.require_both_outcomes(known)
    for finding in about_mends(source.roles, rows, known, task.schema):
        if finding.kind != "near_copies" or repeats != "independent":
            mended(finding.message)
    # Neither one class nor a handful of rows can show a leak.
    if not is_muted() and np.bincount(task.codes(known), minlength=2).min() >= MIN_ROWS // 2:
        findings = list(about_labels(rows, task, source.roles))
        for question in questions_among(one for one in findings if one.kind == "giant"):
            ask(question)
        for question in questions_among(findings):
            warn(f"Possible leak. {question.with_answers(_as_settings)}")


def _as_settings(keys: Keys) -> list[str]:
    return [f"settings={keys!r}"]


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


def rows_and_folds(
    task: Task, params: Params, examples: pd.DataFrame, groups: Any, weights: Any, cv: Any = None
) -> tuple[TrainingRows, list[Fold]]:
    """Return a task's examples as a fit takes them, and the folds over those rows.

    The examples are indexed by their positions in the user's `groups` and `weights`. Unless `cv` is
    a splitter or a list of folds, the first method of `split.method` that gives folds is taken.
    """
    schema = task.schema
    groups, weights = (
        None if values is None else np.asarray(values)[examples.index]
        for values in (groups, weights)
    )
    if schema.group and groups is not None:
        raise RarefoldError("Both groups and data.group say which rows belong together.")
    groups = examples.get(schema.group) if groups is None else pd.Series(groups)
    has_own_folds = cv is not None and not isinstance(cv, int | np.integer | str)
    if has_own_folds and schema.timeline:
        raise RarefoldError(
            "With entity, the folds must follow time and leave out the rows whose outcome is not "
            "known, so cv cannot be a splitter. Give a number of folds, 'time' or 'grouped'."
        )
    codes = task.codes(examples)
    if (own_weights := task.row_weights(examples)) is not None:
        weights = own_weights * (1 if weights is None else weights)
    weights = read_weights(weights, codes, schema.classes)
    methods = task.split_methods_for(examples, params.split.method, groups is not None)
    for method in methods:
        units = task.split_groups(examples, codes, method, params.split.repeats, groups)
        rows = replace(task.training_rows(examples, units, method), weights=weights)
        if has_own_folds:
            return rows, _user_folds(cv, rows, groups, task)
        try:
            return rows, task.folds(params, rows)
        except RarefoldError:
            if method == methods[-1]:
                raise
    raise AssertionError("There is always a method.")


def _user_folds(cv: Any, rows: TrainingRows, groups: Any, task: Task) -> list[Fold]:
    """Return the folds of the user's scikit-learn splitter or list, as (train, test) positions.

    Raise if a fold tests on rows that it trains on, or if a class is absent from a fold's training
    rows or from all the test rows. A group that a fold tests on leaves its training rows.
    """
    splitter = check_cv(cv, rows.codes, classifier=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The groups parameter is ignored")
        pairs = list(splitter.split(rows.X, rows.codes, groups))
    positions = np.arange(len(rows))
    folds = [(positions[train], positions[test]) for train, test in pairs]
    if any(np.intersect1d(train, test).size for train, test in folds):
        raise RarefoldError("A fold of cv scores rows that it also fits on. Keep them apart.")
    if groups is not None:
        whole = [
            (train[~np.isin(rows.units[train], rows.units[test])], test) for train, test in folds
        ]
        if sum(len(train) for train, _ in whole) < sum(len(train) for train, _ in folds):
            mended(
                "cv puts one group on both sides, so each fold is fitted without the groups that "
                "it tests on. StratifiedGroupKFold would lose no rows."
            )
        folds = whole
    tested = np.concatenate([positions[:0], *(test for _, test in folds)])
    classes = task.schema.classes
    for side in (*(train for train, _ in folds), tested):
        if not task.can_fit_head(rows.codes[side]):
            counts = np.bincount(rows.codes[side], minlength=len(classes))
            raise RarefoldError(
                f"The folds of cv leave no row of {classes[counts.argmin()]!r} to fit on or to "
                "score. Use fewer folds, or a stratified splitter such as StratifiedGroupKFold."
            )
    return folds
