"""The one definition of the steps."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn.pipeline import Pipeline

from rarefold.classify.scores import Scored
from rarefold.errors import RarefoldError
from rarefold.files import step_seed
from rarefold.impute.auto import AutoImputer
from rarefold.recipe.encode import Encoder
from rarefold.recipe.methods import CLASSIFIERS, DOWNSAMPLERS, IMPUTERS, SAMPLERS
from rarefold.recipe.params import Params
from rarefold.sampling.augment import ManifoldAugmenter
from rarefold.tables.columns import Array
from rarefold.tables.schema import Schema

SKIP = "passthrough"
SAMPLING_STEPS = ("downsample", "oversample")


def build_pipeline(params: Params, schema: Schema) -> Pipeline:
    """Sampling works in the user's units, between imputation and encoding."""
    return Pipeline(
        [
            ("impute", _imputer(params, schema)),
            ("augment", augmenter(params)),
            ("downsample", _downsampler(params)),
            ("oversample", oversampler(params)),
            ("encode", Encoder(params.train.scaling)),
            ("classify", classifier(params, schema)),
        ]
    )


def _imputer(params: Params, schema: Schema) -> Any:
    seed = step_seed(params.seed, "impute")

    def build(name: str) -> Any:
        in_time = {"time": schema.time, "group": schema.group, "keep_context": False}
        return IMPUTERS[name].build(
            f"impute.options.{name}",
            params.impute.options.get(name),
            add_indicator=params.impute.indicators,
            random_state=seed,
            **(in_time if name == "time_series" else {}),
        )

    if params.impute.method == "time_series" and not schema.time:
        raise RarefoldError("impute.method is time_series, so data.time must name a column.")
    if params.impute.method != "auto":
        return build(params.impute.method)
    suits = {"channels": schema.is_spectrum, "time_series": schema.time, "most_frequent": False}
    candidates = {name: build(name) for name in IMPUTERS if suits.get(name, True)}
    return AutoImputer(candidates, context_columns(params, schema), seed)


def context_columns(params: Params, schema: Schema) -> list[str]:
    """The columns that the imputer reads besides the features."""
    return schema.context if schema.time and params.impute.method in ("auto", "time_series") else []


def inputs(table: pd.DataFrame, params: Params, schema: Schema) -> pd.DataFrame:
    """The pipeline's X."""
    return table[[*schema.features, *context_columns(params, schema)]]


def augmenter(params: Params) -> ManifoldAugmenter:
    return ManifoldAugmenter(params.augment.p, random_state=step_seed(params.seed, "augment"))


def _downsampler(params: Params) -> Any:
    if (name := params.oversample.downsample) == "none":
        return SKIP
    ratio, seed = params.oversample.downsample_ratio, step_seed(params.seed, "downsample")
    return DOWNSAMPLERS[name].build(sampling_strategy=ratio, random_state=seed)


def oversampler(params: Params) -> Any:
    if (name := params.oversample.method) == "none":
        return SKIP
    return SAMPLERS[name].build(
        f"oversample.options.{name}",
        params.oversample.options.get(name),
        sampling_strategy=params.oversample.ratio,
        skip_noise=params.oversample.skip_noise,
        random_state=step_seed(params.seed, "oversample"),
    )


def classifier(params: Params, schema: Schema | None = None) -> Scored:
    name, weight = params.train.classifier, params.train.class_weight
    if isinstance(weight, dict) and schema:
        key, classes = "train.class_weight", schema.classes
        found = {schema.reading.require(key, one, classes, "class"): w for one, w in weight.items()}
        weight = {classes.index(label): value for label, value in found.items()}
    estimator = CLASSIFIERS[name].build(
        f"train.options.{name}",
        params.train.options.get(name),
        random_state=step_seed(params.seed, "classify"),
    )
    # A balanced forest already gives the classes equal weight.
    unweighted = weight == "none" or (name, weight) == ("balanced_forest", "balanced")
    return Scored(estimator, None if unweighted else weight)


def check_options(params: Params) -> None:
    """Raise for an option that its method does not take, whether or not the method is in use."""
    for key, table in (("impute", IMPUTERS), ("oversample", SAMPLERS), ("train", CLASSIFIERS)):
        for name, options in getattr(params, key).options.items():
            estimator = table[name].build(f"{key}.options.{name}", options)
            if key == "oversample":
                estimator.check_parameters()


def check_scale(params: Params, counts: Array) -> None:
    """Refuse a method that would take hours on training rows with these class counts."""
    sampling = params.oversample
    if sampling.downsample != "none":
        counts = np.minimum(counts, counts.min() / sampling.downsample_ratio)
    if sampling.method != "none":
        counts = np.maximum(counts, counts.max() * sampling.ratio)
    for key, name, table, instead in (
        ("oversample.method", sampling.method, SAMPLERS, "tangent, pca or smote"),
        ("train.classifier", params.train.classifier, CLASSIFIERS, "blend or gradient_boosting"),
    ):
        if name in table and counts.sum() > (limit := table[name].max_rows or np.inf):
            raise RarefoldError(
                f"{key} is {name}, which does not scale to {counts.sum():,.0f} rows (its limit is "
                f"{limit:,}). Use {instead}, or set oversample.downsample."
            )
