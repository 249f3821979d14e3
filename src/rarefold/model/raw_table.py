"""From the table and the labels that are given to `RareClassifier.fit`, to rows to train on."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length

from rarefold._core.errors import RarefoldError, counted, listing, warn
from rarefold._core.numerics import without_columns
from rarefold.history.censoring import weights_of
from rarefold.history.examples import examples, with_calendar
from rarefold.history.state import History
from rarefold.model import settings
from rarefold.model.labels import Labels, known_labels, label_array, read_labels, read_weights
from rarefold.parameters.params import Params
from rarefold.schema.identifiers import NUMBERED, REPEATED
from rarefold.schema.infer import EMPTY, infer_columns
from rarefold.schema.schema import Schema
from rarefold.schema.source import frame_source, settings_of
from rarefold.schema.targets.base import UNKNOWN
from rarefold.schema.targets.extremes import VALUE
from rarefold.schema.targets.follow_up import FOLLOWED, FollowUpTarget, event_labels, with_follow_up
from rarefold.schema.targets.registry import target_class
from rarefold.schema.training_rows import TrainingRows


def read_training_table(
    frame: pd.DataFrame, y: Any, groups: Any, params: Params, pos_label: Any, merge_case: bool
) -> tuple[pd.DataFrame, Labels]:
    """Return the conformed rows and their labels, whose schema has the columns and the classes.

    `merge_case` makes one category of those that differ only in letter case.
    """
    reading, roles = settings_of(params.data)
    y, is_known = known_labels(y) if roles.entity else (label_array(y), None)
    check_consistent_length(frame, y if is_known is None else is_known, groups)
    if not target_class(roles).has_rare_rows:
        raise RarefoldError("data.background is for projects. In Python, use BackgroundDetector.")
    names_target = "data.target" in settings.changed_keys(params)
    roles.target = reading.find(roles.target, map(str, frame.columns)) if names_target else None
    source = frame_source(frame, reading, roles)
    if roles.follow_up and pos_label is None and not roles.positive:
        [pos_label] = event_labels(np.unique(y).tolist())
    labels = read_labels(y, infer_columns(source, merge_case), source.roles, pos_label)
    if names_target:
        labels.schema = replace(labels.schema, target=params.data.target)
    if is_known is not None:
        codes = np.full(len(frame), UNKNOWN)
        codes[is_known] = labels.codes
        extremity = np.full(len(frame), np.nan)
        if labels.extremity is not None:
            extremity[is_known] = labels.extremity
        labels = replace(labels, codes=codes, extremity=extremity if roles.value else None)
    _warn_of_left_out(labels.schema, groups)
    settings.warn_of_unused_keys(params)
    table = labels.schema.conform(without_columns(source.table, [labels.schema.target]))
    if roles.value and labels.schema.cut and labels.extremity is not None:
        table[VALUE] = labels.schema.cut.direction * labels.extremity
    if roles.follow_up:
        labels.schema = schema = with_follow_up(labels.schema, source.roles, source.table)
        outcome = FollowUpTarget(schema).by_horizon(labels.codes, source.table, schema.parser())
        labels.codes = outcome[schema.target].to_numpy()
        table[FOLLOWED] = outcome[FOLLOWED].to_numpy()
    return table, labels


def training_rows(
    table: pd.DataFrame, labels: Labels, params: Params, groups: Any, sample_weight: Any
) -> tuple[TrainingRows, Schema, History | None, Any]:
    """Return the rows to fit on, their schema, any history of entities, and the rows' groups."""
    schema = with_calendar(labels.schema, params.split.method)
    if schema.group and groups is not None:
        raise RarefoldError("Both groups and data.group say which rows belong together.")
    groups = table[schema.group] if schema.group else groups
    codes = labels.codes
    history = None
    if schema.timeline or schema.follow_up:
        check_consistent_length(table, sample_weight)
        labelled = table.reset_index(drop=True).assign(**{schema.target: codes})
        table, schema, history = examples(labelled, schema)
        codes = table.pop(schema.target).to_numpy()
        groups, sample_weight = (
            None if values is None else np.asarray(values)[table.index]
            for values in (groups, sample_weight)
        )
    if (censoring_weights := weights_of(table)) is not None:
        sample_weight = censoring_weights * (1 if sample_weight is None else sample_weight)
    weights = read_weights(sample_weight, codes, schema.classes)
    extremity = schema.target_type.extremity(table) if VALUE in table else labels.extremity
    rows = TrainingRows(without_columns(table, [VALUE]), codes, codes, weights, extremity=extremity)
    return rows, schema, history, groups


def _warn_of_left_out(schema: Schema, groups: Any) -> None:
    """Warn about the columns that were left out as empty, or as possible identifiers."""
    reasons = [EMPTY, NUMBERED] if groups is not None else [EMPTY, NUMBERED, REPEATED]
    for reason in reasons:
        names = [name for name, why in schema.left_out.items() if why == reason]
        if names:
            subject = counted(len(names), "column is", "columns are")
            warn(f"{subject} left out. For {listing(names)}, {reason}.")
