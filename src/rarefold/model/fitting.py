"""The one fit of a whole model, which Python, the stages, updates and outer folds all use."""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from rarefold._core.environment import library_versions
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold._core.parallel import fitting_on, run_fits
from rarefold.history.state import History
from rarefold.model.fitted import FittedModel
from rarefold.model.held_out import CrossFit, FoldModels, HeldOut, calibrate, fold_jobs
from rarefold.model.settings import model_keys
from rarefold.model.sketch import sketch_of
from rarefold.parameters.params import Params
from rarefold.schema.sampled import SampledRows, described, to_learn
from rarefold.schema.splits import Fold, TrainingRows
from rarefold.spectra.detector import N_PERIODS
from rarefold.steps.capacity import TOP_PER, whole_period
from rarefold.steps.odds import record_odds
from rarefold.steps.spectrum_checks import SpectrumChecks, Unusual, with_chosen_kind
from rarefold.steps.steps import Steps
from rarefold.tasks.base import Estimators, Task

# The sections of the parameters that a model records in `about`.
RECORDED_SECTIONS = ("seed", "impute", "manifold-augment", "oversample", "train")

# Steps whose imputer and noise a project's stages have fitted, with the rows that they resampled.
Staged = tuple[Steps, TrainingRows]


def fit_model(
    task: Task,
    params: Params,
    rows: TrainingRows,
    history: History | None = None,
    *,
    folds: list[Fold] | None = None,
    staged: Staged | None = None,
    estimators: Estimators | None = None,
    with_odds: bool = True,
) -> FittedModel:
    """Fit the steps on all the rows and on each fold's, side by side, and then the head.

    Parameters
    ----------
    task, params : Task, Params
        What to predict, and how.
    rows : TrainingRows
        The task's examples.
    history : History, optional
        That from which entities' rows got their history columns.
    folds : list of (train, test), optional
        These take the place of the task's own.
    staged : tuple, optional
        What the stages have already done with these rows, which is not done again.
    estimators : mapping, optional
        Those that the user gave in place of named methods.
    with_odds : bool, default=True
        Whether to fit an equation's odds ratios too, which a model that is only tested can spare.

    Returns
    -------
    FittedModel
        With its `fold_models`, which only an incremental classifier needs to keep.
    """
    has_weight = rows.has_weight
    folds = task.folds(params, rows) if folds is None else folds
    folds = [(train[has_weight[train]], test[has_weight[test]]) for train, test in folds]
    folds = [(train, test) for train, test in folds if len(test)]
    weighted = rows.with_weight()
    unfitted = task.steps(params, weighted, estimators)
    whole = partial(_fit_whole, task, params, weighted, staged)
    jobs: list[Any] = [partial(whole, unfitted), *fold_jobs(unfitted, rows, folds)]
    model, *fits = run_fits(jobs, rows.X, "Cross-validating", params.side_by_side)
    if fits:
        held_out = HeldOut.of_fits(folds, fits)
        n_comparing = sum(bool(fit.steps.encoder.comparisons) for fit in fits)
        if model.steps.encoder.comparisons and 2 * n_comparing < len(fits):
            # The calibration would not suit a model with strong features that the folds lacked.
            plain = replace(unfitted, encoder=clone(unfitted.encoder).set_params(compared=()))
            with fitting_on(rows.X):
                model = whole(plain)
        model.fold_models = FoldModels([fit.steps for fit in fits], [test for _, test in folds])
    else:  # a detector, which has held out periods by itself
        scores = model.steps.classifier.held_out_scores
        held_out = HeldOut.of(np.array_split(rows.time_order(), N_PERIODS), [scores])
    model.history = history
    if with_odds:
        with fitting_on(rows.X):
            seed = step_seed(params.seed, "odds")
            record_odds(model.schema, model.steps, weighted, params.impute.draws, seed)
    return with_head(model, params, rows, held_out)


def _fit_whole(
    task: Task, params: Params, rows: TrainingRows, staged: Staged | None, unfitted: Steps
) -> FittedModel:
    """Return the model as far as it is fitted on all the rows: without its head."""
    if staged:
        steps = replace(unfitted, imputer=staged[0].imputer, augmenter=staged[0].augmenter)
        steps.fit_classifier(staged[1])
    else:
        steps = unfitted.fit(rows)
    schema = with_chosen_kind(described(task.schema, rows), steps.encoder)
    model = FittedModel(schema, steps, head=None)  # type: ignore[arg-type]
    resolution = params.train.spectra.resolution
    model.spectrum_checks = SpectrumChecks.fit(schema, to_learn(rows), resolution)
    model.unusual = Unusual.fit(schema, to_learn(rows), resolution)
    return model


def with_head(
    model: FittedModel,
    params: Params,
    rows: TrainingRows,
    held_out: HeldOut,
    thresholds: Array | None = None,
) -> FittedModel:
    """Return the model with a head for the held-out scores of `rows`. Its steps are not refitted.

    `params` has the calibration method and the threshold rule. Any `thresholds` are taken in place
    of the rule's.
    """
    task = model.task
    with fitting_on(rows.X):
        weights, head = calibrate(task, params, rows, held_out)
        cross_fit = CrossFit.of(task, params, rows, held_out)
    if thresholds is not None:
        head.thresholds = thresholds
    task.review(head, task.threshold_rule(params, rows), rows, rows.codes[held_out.positions])
    sections = params.to_dict()
    about = {
        "inputs": model.steps.inputs,
        "params": {name: sections[name] for name in RECORDED_SECTIONS},
        "versions": library_versions(),
        "sketch": sketch_of(rows.X, model.schema),
        **task.about(rows),
    }
    if (rule := sections["train"]["threshold"])["rule"] == TOP_PER:
        about["whole_period"] = whole_period(rows.X, model.schema, rule)
    if isinstance(rows, SampledRows):
        about["sampled_from"] = round(rows.weights.sum())
    model = replace(
        model,
        steps=model.steps.with_member_weights(weights),
        head=head,
        about=about,
        version=None,
        estimator={"settings": model_keys(params)},
        cross_fit=cross_fit,
    )
    scored = rows.take(held_out.positions)
    alarms = model.is_rare(model.decide(head.probabilities(held_out.blended(weights)), scored.X))
    about["alarm_share"] = float(np.average(alarms, weights=task.population_weights(scored)))
    about["cross_validation"] = {}
    if len((judged := cross_fit.predictions).positions):
        truth = rows.take(judged.positions, rows.X)
        answers = judged.probabilities, judged.predicted
        about["cross_validation"] = task.metrics(
            truth.codes, *answers, weights=task.population_weights(truth)
        )
    return model


def learned_further(
    model: FittedModel, params: Params, rows: TrainingRows, batches: list[Array]
) -> FittedModel:
    """Return a model whose incremental classifier has also learned these batches, with a new head.

    Each batch is given as positions in `rows`. The folds' models learn it too, so that every row
    can calibrate the result. In time they would then know the future of their own rows, so the
    batch becomes one more fold, which the model scores before it learns.
    """
    assert model.cross_fit is not None
    held_out, steps, folds = model.cross_fit.held_out, model.steps, model.fold_models
    with fitting_on(rows.X):
        for batch in batches:
            if rows.times is None:
                assert folds is not None
                folds = folds.learned_further(rows, batch, params.seed)
                held_out = folds.held_out(rows)
            else:
                is_later = rows.times[batch] > rows.times[: batch[0]].max()
                test = batch[is_later & ~np.isin(rows.units[batch], rows.units[: batch[0]])]
                if len(test):
                    held_out = held_out.with_fold(test, steps.scores(rows.X.iloc[test]))
            steps = deepcopy(steps)
            steps.learn_more(rows.take(batch))
    return with_head(replace(model, steps=steps, fold_models=folds), params, rows, held_out)
