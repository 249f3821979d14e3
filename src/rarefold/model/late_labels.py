"""Calibrating a model of entities on labels of mixed ages."""

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, generator, subsample_classes
from rarefold.history.features import follows_each_entity, late_column
from rarefold.model.fitted import FittedModel
from rarefold.schema.splits import VALUE
from rarefold.schema.timeline import ticks
from rarefold.steps.lateness import Lateness, ScoredTwice
from rarefold.tasks.entities import EntityTask

# The labels are stopped after these fractions of the rows. An early stop gives the oldest labels.
STOPS = (0.15, 0.35, 0.55, 0.75)
# Ages are pooled in bands that grow by this factor. A band needs so many rows, and so many of each
# class, and it scores at most so many.
BAND = 3
MIN_ROWS = 100
MIN_CLASS_ROWS = 10
MAX_ROWS = 1_500


def fit_lateness(
    model: FittedModel, examples: pd.DataFrame, series: pd.DataFrame, log: pd.DataFrame | None
) -> Lateness | None:
    """Return what a model's scores are worth when labels are late, if they can be.

    Parameters
    ----------
    model : FittedModel
        With its `fold_models`, which score their test rows again as if the labels had stopped.
    examples, series, log : DataFrame
        Its training rows in their order, and the conformed rows and events of their history.
    """
    task, folds = model.task, model.fold_models
    if not (isinstance(task, EntityTask) and folds and model.history):
        return None
    name = late_column(task.timeline)
    if model.history.assumes_quiet or name not in task.schema.columns:
        return None
    times = ticks(examples[task.schema.time])
    fold_of_row = np.full(len(examples), -1)
    for fold, held in enumerate(folds.held):
        fold_of_row[held] = fold
    stops = np.unique(np.quantile(times, STOPS, method="higher"))
    stops = np.append(-np.inf, stops) if follows_each_entity(task.timeline) else stops
    stale, positions = [], []
    for stop in stops:
        columns = task.label_columns_until(series, log, stop).loc[examples.index]
        positions.append(np.flatnonzero((fold_of_row >= 0) & (columns[name] != 0)))
        stale.append(columns.iloc[positions[-1]])
    rows, late = np.concatenate(positions), pd.concat(stale)
    ages = late[name].to_numpy()
    bands = np.where(ages < 0, -1, np.round(np.log(np.abs(ages)) / np.log(BAND)))
    has_values = bool(task.timeline.value_scale)
    truth = examples[VALUE if has_values else task.schema.target].to_numpy()
    codes = np.zeros(len(truth), int) if has_values else truth
    own_weights = task.row_weights(examples)

    def scores(table: pd.DataFrame, folds_of: Array) -> Array:
        weights = model.steps.member_weights
        return np.concatenate(
            [
                folds.steps[fold].with_member_weights(weights).scores(table[folds_of == fold])
                for fold in np.unique(folds_of)
            ]
        )

    by_age = {}
    for band in np.unique(bands):
        entries = np.flatnonzero(bands == band)
        classes = codes[rows[entries]]
        counts = np.bincount(classes, minlength=codes.max() + 1)
        if len(entries) < MIN_ROWS or counts.min() < MIN_CLASS_ROWS:
            continue
        entries = entries[subsample_classes(classes, MAX_ROWS, generator(0))]
        entries = entries[np.argsort(fold_of_row[rows[entries]], kind="stable")]
        chosen = rows[entries]
        weights = (counts / np.bincount(codes[chosen]))[codes[chosen]]
        weights *= 1 if own_weights is None else own_weights[chosen]
        punctual = examples.iloc[chosen]
        held = punctual.assign(**{key: late[key].to_numpy()[entries] for key in late})
        before, after = (scores(table, fold_of_row[chosen]) for table in (punctual, held))
        by_age[float(ages[entries].mean())] = ScoredTwice(before, after, truth[chosen], weights)
    return Lateness.fit(model.head, by_age) if by_age else None
