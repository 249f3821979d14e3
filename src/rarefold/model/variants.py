"""Scoring several variants of a model on the same folds, without repeating the steps they share.

The report's baselines, `rarefold compare` and the update gate all refit through this module.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any, Self

import pandas as pd

from rarefold._core.cross_fit import cross_fit
from rarefold._core.errors import RarefoldError
from rarefold._core.files import digest
from rarefold._core.numerics import Array
from rarefold.model.engine import ModelEngine
from rarefold.model.held_out import quietly
from rarefold.model.procedure import Procedure, procedure_for
from rarefold.model.steps import Steps, fitting_on
from rarefold.parameters.params import Params
from rarefold.regress.scorer import ValueScorer
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows

# The results of finished work, or its errors, by key.
Cache = dict[str, Any]


def chained_keys(descriptions: Iterable[Any]) -> list[str]:
    """Return a key for each step, which is equal wherever it and all earlier steps are equal."""
    return list(accumulate(descriptions, digest, initial=""))[1:]


def cached(cache: Cache, key: str, work: Callable[[], Any]) -> Any:
    """Return the work's result or raise its error, doing the work only once for each key."""
    if key not in cache:
        try:
            cache[key] = work()
        except Exception as error:
            cache[key] = error
    if isinstance(cache[key], Exception):
        raise cache[key]
    return cache[key]


@dataclass
class Variant:
    """A model's parameters, with the keys under which its filled and resampled rows are cached.

    Attributes
    ----------
    blend : WeightedScorer, optional
        A fitted blend. The variant then gets the same members, with the same weights.
    """

    procedure: Procedure
    keys: list[str]
    blend: Any = None

    @classmethod
    def of(cls, params: Params, schema: Schema, blend_like: ModelEngine | None = None) -> Self:
        """Return the variant with these parameters, whose blend may copy a fitted model's."""
        sections = params.to_dict()
        filling = [sections[name] for name in ("seed", "impute", "manifold-augment")]
        filling.append(schema.to_dict())
        keys = chained_keys([filling, sections["oversample"], sections["train"]])
        blend = None if blend_like is None else blend_like.steps_.classifier
        return cls(procedure_for(params, schema), keys, blend)

    def with_seed(self, seed: int) -> Self:
        """Return the same variant, under the same keys, with another root seed."""
        params = self.procedure.params.changed({"seed": seed})
        return type(self)(procedure_for(params, self.procedure.schema), self.keys, self.blend)

    def fit(self, train: TrainingRows, cache: Cache) -> Steps:
        """Return fitted steps, reusing any imputed or resampled rows that `cache` has."""
        steps = self.procedure.steps(train)
        copies_blend = self.blend is not None and steps.classifier.has_members
        if copies_blend:
            steps.classifier.choose_members_like(self.blend)
        if isinstance(self.blend, ValueScorer):  # its head reads scores on that scale
            steps.classifier.set_params(scale=self.blend.scale, support=self.blend.support)

        def fill() -> tuple[TrainingRows, Any, Any]:
            return steps.fit_augmenter(steps.fit_imputer(train)), steps.imputer, steps.augmenter

        filled, steps.imputer, steps.augmenter = cached(cache, self.keys[0], fill)
        steps.fit_classifier(cached(cache, self.keys[1], lambda: steps.resample(filled)[0]))
        if copies_blend:
            steps.classifier.take_shares_of(self.blend)
        return steps


def score_variants(
    variants: list[Variant],
    folds: list[tuple[TrainingRows, pd.DataFrame]],
    *,
    cache: Cache | None = None,
    n_jobs: int | None = None,
    title: str | None = None,
) -> list[list[Array | RarefoldError]]:
    """Return each variant's uncalibrated test scores in each fold, or the error that stopped it.

    `cache` carries shared steps from one call to the next. It suits calls on one and the same fold.
    """
    allow_processes = len(folds) > 1 and all(
        variant.procedure.allows_processes(folds[0][0]) for variant in variants
    )
    by_fold = cross_fit(
        partial(_fit_all, variants, cache, n_jobs),
        partial(_score_all, variants, n_jobs),
        folds,
        title=title,
        allow_processes=allow_processes,
    )
    return [list(by_variant) for by_variant in zip(*by_fold, strict=True)]


def _fit_all(
    variants: list[Variant], cache: Cache | None, n_jobs: int | None, train: TrainingRows
) -> list[Steps | RarefoldError]:
    """Return each variant's fitted steps for one fold, or the error that stopped it."""
    cache = {} if cache is None else cache
    fitted: list[Steps | RarefoldError] = []
    for variant in variants:
        try:
            with fitting_on(train.X, n_jobs), quietly():
                fitted.append(variant.fit(train, cache))
        except RarefoldError as error:
            fitted.append(error)
    return fitted


def _score_all(
    variants: list[Variant],
    n_jobs: int | None,
    fitted: list[Steps | RarefoldError],
    test: pd.DataFrame,
) -> list[Array | RarefoldError]:
    """Return each variant's scores for one fold's test rows, or the error that stopped it."""
    filled_tests: Cache = {}
    scores: list[Array | RarefoldError] = []
    for variant, steps in zip(variants, fitted, strict=True):
        if isinstance(steps, RarefoldError):
            scores.append(steps)
            continue
        try:
            with fitting_on(test, n_jobs), quietly():
                filled = cached(filled_tests, variant.keys[0], partial(steps.prepare, test))
                scores.append(steps.prepared_scores(filled))
        except RarefoldError as error:
            scores.append(error)
    return scores


def scores_or_raise(by_fold: list[Array | RarefoldError]) -> list[Array]:
    """Return one variant's scores from `score_variants`, or raise its first error."""
    scores = []
    for result in by_fold:
        if isinstance(result, RarefoldError):
            raise result
        scores.append(result)
    return scores
