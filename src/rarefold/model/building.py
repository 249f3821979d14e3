"""From parameters, and any estimators given in their place, to unfitted steps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from rarefold._core.errors import RarefoldError
from rarefold._core.files import step_seed
from rarefold._core.numerics import Array
from rarefold.classify.scores import WeightedScorer
from rarefold.features.encode import Encoder
from rarefold.features.spectrum import ContinuousFeatures, CountsFeatures
from rarefold.impute.adapted import AdaptedImputer
from rarefold.impute.auto import AutoImputer
from rarefold.impute.base import Imputer
from rarefold.parameters.methods import (
    CLASSIFIERS,
    DOWNSAMPLERS,
    IMPUTERS,
    SAMPLERS,
    class_path,
    method_named,
    options_for,
)
from rarefold.parameters.params import Params, Threshold
from rarefold.sampling.adapted import AdaptedOverSampler
from rarefold.sampling.augment import ManifoldAugmenter
from rarefold.sampling.base import Resampling
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import FREE_TEXT
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows
from rarefold.spectra.exposure import rate_for_limit

# For each section of the parameters: its table of methods, its key, and what a method must have.
SLOTS = {
    "impute": (IMPUTERS, "method", ("transform",)),
    "oversample": (SAMPLERS, "method", ("fit_resample",)),
    "train": (CLASSIFIERS, "classifier", ("decision_function", "predict_proba")),
}


def threshold_rule(params: Params, schema: Schema, rows: TrainingRows) -> Threshold:
    """With a limit for each period turned into a share of the rows."""
    rule = params.train.threshold
    times = rows.X[schema.time].to_numpy() if schema.time else None
    if rule.rule == "alarms_per":
        share = rate_for_limit(times, rule.max_alarms * schema.training_share, rule.period, True)
        return rule.model_copy(update={"rule": "share", "max_share": share})
    if rule.rule == "false_alarms_per":
        # Test rows that were set aside by time leave pauses, which are not counted anyway.
        thinned = schema.training_share if rows.times is None else 1
        rate = rate_for_limit(times, rule.max_false_alarms * thinned, rule.period)
        return rule.model_copy(update={"rule": "false_alarm_rate", "max_false_alarm_rate": rate})
    return rule


def encoder(params: Params, schema: Schema) -> Encoder:
    seed, wanted = step_seed(params.seed, "encode"), params.train.spectra
    corrections = wanted.model_dump(exclude={"resolution"})
    spectrum: Any = None
    idle = [key for key, value in corrections.items() if value != "auto"]
    if schema.spectrum == COUNTS:
        spectrum = CountsFeatures(schema.channels, schema.live_time, wanted.resolution, seed)
    elif schema.spectrum:
        spectrum, idle = ContinuousFeatures(schema.channels, corrections, seed), []
    if idle := idle + ["resolution"] * bool(wanted.resolution and schema.spectrum != COUNTS):
        held = f"{schema.spectrum} spectra" if schema.spectrum else "no spectra"
        raise RarefoldError(
            f"train.spectra.{idle[0]} would have no effect, since the table holds {held}. Leave it "
            "out, or say what the table holds with data.spectrum."
        )
    return Encoder(params.train.scaling, schema.of_kind(FREE_TEXT), seed, spectrum)


def _estimator(params: Params, section: str, given: Any, seed_name: str) -> Any:
    """The section's method, or a copy of the estimator given, with a seed where it has none."""
    _, key, needs = SLOTS[section]
    name, options = getattr(getattr(params, section), key), getattr(params, section).options
    if given is None:
        estimator = named_estimator(params, section)
    else:
        estimator = clone(given).set_params(**options_for(options, name))
    if not any(hasattr(estimator, method) for method in needs):
        raise RarefoldError(f"{section}.{key} is {name}, which has no {' or '.join(needs)}.")
    unseeded = [
        option
        for option, value in estimator.get_params().items()
        if value is None and (option == "random_state" or option.endswith("__random_state"))
    ]
    # Our own estimators seed those that they hold.
    if class_path(estimator).startswith("rarefold."):
        unseeded = [option for option in unseeded if option == "random_state"]
    return estimator.set_params(**dict.fromkeys(unseeded, step_seed(params.seed, seed_name)))


def named_estimator(params: Params, section: str) -> Any:
    """The section's method as the steps would have it, but with its seed still open."""
    table, key, _ = SLOTS[section]
    name, options = getattr(getattr(params, section), key), getattr(params, section).options
    if name in ("none", "auto"):
        raise RarefoldError(f"{section}.{key} is {name}, which has no parameters to set.")
    shared: dict[str, Any] = {"add_indicator": params.impute.indicators} if name in IMPUTERS else {}
    if name == "time_series":
        shared |= {"time": params.data.time, "group": params.data.group}
    method = method_named(table, name)
    return method.build(f"{section}.options.{name}", options_for(options, name), **shared)


def imputer(params: Params, schema: Schema, given: Any) -> Any:
    name, indicators = params.impute.method, params.impute.indicators
    if name == "auto":
        suits = {"channels": schema.is_spectrum, "time_series": schema.time, "most_frequent": False}
        candidates = {
            method: imputer(params.changed({"impute.method": method}), schema, None)
            for method in IMPUTERS
            if suits.get(method, True)
        }
        context = schema.context if schema.time else []
        return AutoImputer(candidates, context, step_seed(params.seed, "impute"))
    estimator = _estimator(params, "impute", given, "impute")
    if name == "time_series":
        if not schema.time:
            raise RarefoldError("impute.method is time_series, so data.time must name a column.")
        estimator.set_params(time=schema.time, group=schema.group)
    if not isinstance(estimator, Imputer):
        return AdaptedImputer(estimator, add_indicator=indicators)
    if not indicators:
        estimator.set_params(add_indicator=False)
    if unknown := set(context_of(estimator)) - {*schema.context, *schema.columns}:
        raise RarefoldError(f"The imputer reads {unknown.pop()!r}. Name it as data.time or .group.")
    if set(context_of(estimator)) & set(schema.context):
        estimator.set_params(keep_context=False)
    return estimator


def context_of(imputer: Any) -> list[str]:
    """The columns by which an imputer orders and groups the rows."""
    own = [getattr(imputer, role, None) for role in ("time", "group")]
    return list(getattr(imputer, "context", [name for name in own if name is not None]))


def augmenter(params: Params) -> ManifoldAugmenter:
    return ManifoldAugmenter(params.augment.p, random_state=step_seed(params.seed, "augment"))


def downsampler(params: Params) -> Any:
    if (name := params.oversample.downsample) == "none":
        return None
    ratio, seed = params.oversample.downsample_ratio, step_seed(params.seed, "downsample")
    return DOWNSAMPLERS[name].build(sampling_strategy=ratio, random_state=seed)


def oversampler(params: Params, schema: Schema | None = None, given: Any = None) -> Any:
    wanted = params.oversample
    if wanted.method == "none":
        return None
    sampler = _estimator(params, "oversample", given, "oversample")
    taken = sampler.get_params()
    # At the default ratio a sampler keeps its own strategy, which may be one for removing rows.
    if wanted.ratio != 1:
        if "sampling_strategy" not in taken:
            raise RarefoldError(f"oversample.ratio cannot apply to {wanted.method}. Leave it at 1.")
        sampler.set_params(sampling_strategy=wanted.ratio)
    elif schema and isinstance(sizes := taken.get("sampling_strategy"), Mapping):
        by_code = _by_code("sampling_strategy", sizes, schema)
        sampler.set_params(sampling_strategy={schema.classes[c]: n for c, n in by_code.items()})
    if not isinstance(sampler, Resampling):
        sampler = AdaptedOverSampler(sampler)
    if wanted.skip_noise:
        if "skip_noise" not in sampler.get_params():
            raise RarefoldError(f"oversample.skip_noise cannot apply to {wanted.method}.")
        sampler.set_params(skip_noise=True)
    return sampler


def classifier(
    params: Params, schema: Schema | None = None, counts: Array | None = None, given: Any = None
) -> WeightedScorer:
    """Which classes are rare, and how rare, is settled here, before a sampler can hide it."""
    estimator, weight = _estimator(params, "train", given, "classify"), params.train.class_weight
    if (own := estimator.get_params().get("class_weight")) is not None:
        if weight not in ("none", "balanced"):
            raise RarefoldError("Both the classifier and train.class_weight set weights. Keep one.")
        weight = "none" if isinstance(own, str) else own
        estimator.set_params(class_weight=own if isinstance(own, str) else None)
    if schema and isinstance(weight, Mapping):
        weight = _by_code("train.class_weight", weight, schema)
    elif schema and not isinstance(weight, str):
        weight = dict.fromkeys(schema.rare, weight)
    if counts is not None and "rare_rows" in estimator.get_params():
        estimator.set_params(rare_rows=float(np.median(np.sort(counts)[:-1])))
    # A balanced forest already gives the classes equal weight.
    is_balanced = class_path(estimator).startswith("imblearn.") and weight == "balanced"
    return WeightedScorer(estimator, None if weight == "none" or is_balanced else weight)


def _by_code(key: str, by_label: Mapping[Any, Any], schema: Schema) -> dict[int, Any]:
    classes = schema.classes
    return {
        classes.index(schema.reading.require(key, str(label), classes, "class")): value
        for label, value in by_label.items()
    }


def check_options(params: Params) -> None:
    """Raise for an option that its method does not take, whether or not the method is in use."""
    for section, (table, _, _) in SLOTS.items():
        for name, options in getattr(params, section).options.items():
            if name in table:
                estimator = table[name].build(f"{section}.options.{name}", options)
                if section == "oversample":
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
