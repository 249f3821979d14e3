"""Building a model's unfitted steps from its parameters and any estimators that the user gave."""

from collections.abc import Mapping
from decimal import ROUND_UP, Context
from math import ceil
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier

from rarefold._core.errors import RarefoldError, is_muted, warn
from rarefold._core.files import step_seed
from rarefold._core.findings import Question, ask
from rarefold._core.numerics import Array
from rarefold._core.stored_classes import class_path
from rarefold.classify.scores import WeightedScorer
from rarefold.features.encode import AdditiveEncoder, Encoder
from rarefold.features.spectrum import ContinuousFeatures, CountsFeatures, EitherFeatures
from rarefold.history.features import event_columns, events_topic, topics
from rarefold.impute.auto import AutoImputer
from rarefold.impute.base import Imputer
from rarefold.impute.simple import AdaptedImputer
from rarefold.impute.timeseries import TimeSeriesImputer
from rarefold.parameters.methods import (
    ADDITIVE,
    CLASSIFIERS,
    DOWNSAMPLERS,
    IMPUTERS,
    SAMPLERS,
    OwnMethod,
    is_class_path,
    method_named,
    options_for,
)
from rarefold.parameters.params import Params, Threshold, rebalancing
from rarefold.regress.blend import ValueBlend
from rarefold.sampling.adapted import AdaptedOverSampler
from rarefold.sampling.augment import ManifoldAugmenter
from rarefold.sampling.base import Resampling
from rarefold.schema.channels import COUNTS
from rarefold.schema.column import FREE_TEXT, NUMBER
from rarefold.schema.sampled import SampledRows
from rarefold.schema.schema import Schema
from rarefold.schema.splits import TrainingRows
from rarefold.spectra.exposure import rate_for_limit
from rarefold.steps.capacity import TOP_PER, check_capacity

# For each section of the parameters that names a method: the table of built-in methods, the key
# that names one, and the Python methods of which the estimator must have at least one.
METHOD_SECTIONS = {
    "impute": (IMPUTERS, "method", ("transform",)),
    "oversample": (SAMPLERS, "method", ("fit_resample",)),
    "train": (CLASSIFIERS, "classifier", ("decision_function", "predict_proba")),
}
REGRESSION = "logistic_regression"
# The time to choose the formulas of the linear imputer grows with the square of the columns.
MOST_COLUMNS_FOR_FORMULAS = 1_000


def threshold_rule(params: Params, schema: Schema, rows: TrainingRows) -> Threshold:
    """Return `train.threshold`, with a limit of alarms per period converted to a rate per row.

    The training rows' times say how many rows arrive in a period. The limit is scaled down where
    only a fraction of those rows was used for training.
    """
    rule = params.train.threshold
    times = rows.X[schema.time].to_numpy() if schema.time else None
    if rule.rule == TOP_PER:  # it needs no threshold
        check_capacity(schema, rule.model_dump())
        return Threshold()
    in_sample = 1 / rows.weights.mean() if isinstance(rows, SampledRows) else 1
    if rule.rule == "alarms_per":
        max_fraction = rate_for_limit(
            times, rule.max_alarms * schema.training_share * in_sample, rule.period, True
        )
        return rule.model_copy(update={"rule": "share", "max_share": max_fraction})
    if rule.rule == "false_alarms_per":
        # A split by time removes whole periods, so the remaining rows arrive at the full rate.
        fraction_kept = schema.training_share if rows.times is None else 1
        rate = rate_for_limit(times, rule.max_false_alarms * fraction_kept * in_sample, rule.period)
        return rule.model_copy(update={"rule": "false_alarm_rate", "max_false_alarm_rate": rate})
    return rule


def require_rows_for_limit(rule: Threshold, n_ordinary: int, is_sample: bool = False) -> None:
    """Stop if a false-alarm limit is below the least that this many held-out rows can set.

    A fit that is only tested is spared, since it has fewer rows than the published one.
    """
    rate = rule.max_false_alarm_rate
    if rule.rule != "false_alarm_rate" or is_muted() or not 0 < rate * (n_ordinary + 1) < 1:
        return
    least = float(Context(2, ROUND_UP).divide(1, n_ordinary))
    text = (
        f"{n_ordinary:,} held-out ordinary rows cannot set a false-alarm rate of {rate:.2g}: later "
        f"rows would have about {least}."
    )
    limit = {"rule": "false_alarm_rate", "max_false_alarm_rate": least}
    more = "raise data.max_rows, to train" if is_sample else "train"
    answers: dict[str, dict[str, Any]] = {
        "If that will do, under `train:`": {"train.threshold": limit},
        f"Or {more} on {ceil(1 / rate):,} ordinary rows, and in time on half as many again": {},
    }
    ask(Question(text, answers))


def encoder(params: Params, schema: Schema, compares: bool) -> Encoder:
    """Return the unfitted step that turns columns into the classifier's numeric features.

    If it `compares`, it looks for ratios and differences of numbers. Raise if a key of
    `train.spectra` is set that does not apply to this kind of table.
    """
    seed = step_seed(params.seed, "encode")
    options = params.train.spectra
    corrections = options.model_dump(exclude={"resolution"})
    spectrum_features: Any = None
    unused_keys = [key for key, value in corrections.items() if value != "auto"]
    if schema.spectrum == COUNTS:
        spectrum_features = CountsFeatures(
            schema.channels, schema.live_time, options.resolution, seed
        )
        if not (params.data.spectrum == COUNTS or schema.live_time or options.resolution):
            continuous = ContinuousFeatures(schema.channels, corrections, seed)
            spectrum_features = EitherFeatures(spectrum_features, continuous)
    elif schema.spectrum:
        spectrum_features = ContinuousFeatures(schema.channels, corrections, seed)
        unused_keys = []
    if options.resolution and schema.spectrum != COUNTS:
        unused_keys.append("resolution")
    if unused_keys:
        contents = f"{schema.spectrum} spectra" if schema.spectrum else "no spectra"
        raise RarefoldError(
            f"train.spectra.{unused_keys[0]} would have no effect, since the table holds "
            f"{contents}. Leave it out, or say what the table holds with data.spectrum."
        )
    keys = schema.timeline.shared_keys if schema.timeline else []
    keys = [key for key in keys if events_topic(key) in topics(schema)]
    kind = AdditiveEncoder if params.train.classifier in ADDITIVE else Encoder
    compared = schema.of_kind(NUMBER) if compares else []
    text = schema.of_kind(FREE_TEXT)
    rates = event_columns(schema)
    unfitted = kind(params.train.scaling, text, seed, spectrum_features, keys, compared, rates)
    name = params.train.text_encoder
    if name and (not text or kind is AdditiveEncoder):
        why = "additive lists words" if text else "no column is free text. Name one under data.text"
        warn(f"train.text_encoder has no effect, since {why}.")
        name = None
    return unfitted.set_params(pools_rare_levels=params.has_equation, text_encoder=name)


def _seeded_estimator(params: Params, section: str, user_estimator: Any, seed_name: str) -> Any:
    """Return a clone of the user's estimator, or else the method that the section names.

    Any `random_state` that is None gets a seed derived from `params.seed` and `seed_name`.
    """
    _, key, required_methods = METHOD_SECTIONS[section]
    name = getattr(getattr(params, section), key)
    options = getattr(params, section).options
    if user_estimator is None:
        estimator = named_estimator(params, section)
    else:
        estimator = clone(user_estimator).set_params(**options_for(options, name))
    if not any(hasattr(estimator, method) for method in required_methods):
        raise RarefoldError(
            f"{section}.{key} is {name}, which has no {' or '.join(required_methods)}."
        )
    return seeded(estimator, step_seed(params.seed, seed_name))


def seeded(estimator: Any, seed: int) -> Any:
    """Return the estimator, with this seed for each `random_state` that is None."""
    unseeded = [
        option
        for option, value in estimator.get_params().items()
        if value is None and (option == "random_state" or option.endswith("__random_state"))
    ]
    # Rarefold's estimators pass their seed on to the estimators nested in them.
    if class_path(estimator).startswith("rarefold."):
        unseeded = [option for option in unseeded if option == "random_state"]
    return estimator.set_params(**dict.fromkeys(unseeded, seed))


def named_estimator(params: Params, section: str) -> Any:
    """Return the unfitted estimator that a section of the parameters names, with no seed set.

    `section` is "impute", "oversample" or "train". The section's options are applied.
    """
    table, key, _ = METHOD_SECTIONS[section]
    name = getattr(getattr(params, section), key)
    options = getattr(params, section).options
    if name == "default":  # no table is known, and only this imputer has parameters to set
        name = "median"
    if name in ("none", "auto"):
        raise RarefoldError(f"{section}.{key} is {name}, which has no parameters to set.")
    defaults: dict[str, Any] = (
        {"add_indicator": params.impute.indicators} if name in IMPUTERS else {}
    )
    if name == "time_series":
        defaults |= {"time": params.data.time, "group": params.data.group}
    method = method_named(table, name)
    return method.build(f"{section}.options.{name}", options_for(options, name), **defaults)


def default_imputer(params: Params, schema: Schema) -> str:
    """Return the name of the imputer that suits the classifier.

    A sum of terms cannot lean on other columns in only those rows where one is missing, as trees
    can. So its imputer must do that for it.
    """
    is_narrow = not schema.spectrum and len(schema.columns) <= MOST_COLUMNS_FOR_FORMULAS
    return "linear" if params.has_equation and is_narrow else "median"


def imputer(params: Params, schema: Schema, given: Any) -> Any:
    """Return the unfitted imputer: `given` if it is not None, or else `impute.method`.

    An imputer from another library is wrapped, so that it can take tables with categories.
    """
    if params.impute.method == "default":
        section = params.impute.model_copy(update={"method": default_imputer(params, schema)})
        params = params.model_copy(update={"impute": section})
    name = params.impute.method
    indicators = params.impute.indicators
    if name == "auto":
        is_suitable = {
            "channels": schema.is_spectrum,
            "time_series": schema.time,
            "most_frequent": False,
            "linear": False,
        }
        candidates = {
            method: imputer(params.changed({"impute.method": method}), schema, None)
            for method in IMPUTERS
            if is_suitable.get(method, True)
        }
        context = schema.context if schema.time else []
        return AutoImputer(candidates, context, step_seed(params.seed, "impute"))
    estimator = _seeded_estimator(params, "impute", given, "impute")
    if name == "time_series":
        if not schema.time:
            raise RarefoldError("impute.method is time_series, so data.time must name a column.")
        estimator.set_params(time=schema.time, group=schema.entity or schema.group)
    if schema.entity and isinstance(estimator, TimeSeriesImputer) and estimator.along == "time":
        estimator.set_params(time=schema.time, group=schema.entity, past_only=True)
    if not isinstance(estimator, Imputer):
        return AdaptedImputer(estimator, add_indicator=indicators)
    if not indicators:
        estimator.set_params(add_indicator=False)
    if unknown_columns := set(context_of(estimator)) - {*schema.context, *schema.columns}:
        raise RarefoldError(
            f"The imputer reads {unknown_columns.pop()!r}. Name it as data.time or .group."
        )
    if set(context_of(estimator)) & set(schema.context):
        estimator.set_params(keep_context=False)
    return estimator


def context_of(imputer: Any) -> list[str]:
    """Return the names of the time and group columns that an imputer reads, if any."""
    time_and_group = [getattr(imputer, role, None) for role in ("time", "group")]
    return list(getattr(imputer, "context", [name for name in time_and_group if name is not None]))


def augmenter(params: Params) -> ManifoldAugmenter:
    """Return the unfitted step that adds columns of pure noise for the paper's experiments."""
    return ManifoldAugmenter(params.augment.p, random_state=step_seed(params.seed, "augment"))


def downsampler(params: Params) -> Any:
    """Return the sampler that removes majority rows before oversampling, or None."""
    name = params.oversample.downsample
    if name == "none":
        return None
    return DOWNSAMPLERS[name].build(
        sampling_strategy=params.oversample.downsample_ratio,
        random_state=step_seed(params.seed, "downsample"),
    )


def oversampler(params: Params, schema: Schema | None = None, given: Any = None) -> Any:
    """Return the unfitted oversampler, or None if `oversample.method` is "none".

    `given` is the user's own sampler, if any. One from another library is wrapped, so that it can
    take tables with categories and report the real row behind each synthetic one.
    """
    sampling = params.oversample
    if sampling.method == "none":
        return None
    sampler = _seeded_estimator(params, "oversample", given, "oversample")
    sampler_params = sampler.get_params()
    # At the default ratio a sampler keeps its own strategy, which may be one for removing rows.
    if sampling.ratio != 1:
        if "sampling_strategy" not in sampler_params:
            raise RarefoldError(
                f"oversample.ratio cannot apply to {sampling.method}. Leave it at 1."
            )
        sampler.set_params(sampling_strategy=sampling.ratio)
    elif schema and isinstance(sizes := sampler_params.get("sampling_strategy"), Mapping):
        by_index = _by_class_index("sampling_strategy", sizes, schema)
        sampler.set_params(
            sampling_strategy={schema.classes[index]: size for index, size in by_index.items()}
        )
    if not isinstance(sampler, Resampling):
        sampler = AdaptedOverSampler(sampler)
    if sampling.skip_noise:
        if "skip_noise" not in sampler.get_params():
            raise RarefoldError(f"oversample.skip_noise cannot apply to {sampling.method}.")
        sampler.set_params(skip_noise=True)
    return sampler


def classifier(
    params: Params, schema: Schema | None = None, counts: Array | None = None, given: Any = None
) -> WeightedScorer:
    """Return the unfitted classifier, wrapped so that it applies the class weights.

    `counts` are the class counts of the real training rows. They are passed on here because the
    classifier cannot tell how rare a class is after resampling. `given` is the user's own
    estimator, if any.
    """
    estimator = _seeded_estimator(params, "train", given, "classify")
    weight = params.train.class_weight
    estimator_weight = estimator.get_params().get("class_weight")
    if estimator_weight is not None:
        if weight not in ("none", "balanced"):
            raise RarefoldError("Both the classifier and train.class_weight set weights. Keep one.")
        if isinstance(estimator_weight, str):
            weight = "none"
        else:
            # Weights by label move to the wrapper, since the estimator sees only class indices.
            weight = estimator_weight
            estimator.set_params(class_weight=None)
    if schema and isinstance(weight, Mapping):
        weight = _by_class_index("train.class_weight", weight, schema)
    elif schema and not isinstance(weight, str):
        weight = dict.fromkeys(schema.rare, weight)
    if counts is not None and "rare_rows" in estimator.get_params():
        rare_counts = np.sort(counts)[:-1]
        estimator.set_params(rare_rows=float(np.median(rare_counts)))
    # A balanced forest already gives the classes equal weight.
    is_balanced = class_path(estimator).startswith("imblearn.") and weight == "balanced"
    return WeightedScorer(estimator, None if weight == "none" or is_balanced else weight)


def regressor(params: Params, given: Any = None) -> Any:
    """Return the unfitted, seeded regressor: the user's own, or what `train.classifier` names."""
    name = params.train.classifier
    options = options_for(params.train.options, name)
    if given is not None:
        estimator = clone(given).set_params(**options)
    elif name == "blend":
        estimator = ValueBlend().set_params(**options)
    else:
        require_regressor_name(name)
        estimator = OwnMethod(name).build(f"train.options.{name}", options)
    if is_classifier(estimator) or not (name == "blend" or _predicts(estimator)):
        raise RarefoldError(f"The regressor is {name}, which does not predict a number.")
    return seeded(estimator, step_seed(params.seed, "regress"))


def _predicts(estimator: Any) -> bool:
    return isinstance(estimator, ValueBlend) or hasattr(estimator, "predict")


def require_regressor_name(name: Any) -> None:
    """Raise unless this is the name of a regressor or the path of a class."""
    if name != "blend" and not is_class_path(name):
        raise RarefoldError(
            f"The regressor cannot be {name!r}. Give 'blend', a scikit-learn regressor, or the "
            "path of its class, such as 'sklearn.linear_model.Ridge'."
        )


def classifier_baselines(params: Params, every: bool) -> dict[str, dict[str, str]]:
    """Return the changes to the parameters that give each baseline of a classifier, by its name.

    Unless `every` one is wanted, they are those that a user may switch to: without the sampler,
    with one where the classifier is a plain one, and a model that can be read or the blend.
    """
    sampling = params.oversample
    is_sampled = (sampling.method, sampling.downsample) != ("none", "none")
    is_wanted = {
        "none": every,
        "class_weights": every or is_sampled,
        "smote": every or not (is_sampled or params.train.classifier == "blend"),
    }
    baselines = {name: rebalancing(name) for name, wanted in is_wanted.items() if wanted}
    if every or params.train.classifier != REGRESSION:
        baselines[REGRESSION] = rebalancing("none") | {"train.classifier": REGRESSION}
        if params.impute.method == "default" and not params.has_equation:
            baselines[REGRESSION]["impute.method"] = "median"  # the same rows as the model has
    baselines = {name: keys | {"oversample.downsample": "none"} for name, keys in baselines.items()}
    if params.train.classifier in ADDITIVE:  # to show what being readable costs
        baselines["blend"] = {"train.classifier": "blend"}
    return baselines


def _by_class_index(key: str, by_label: Mapping[Any, Any], schema: Schema) -> dict[int, Any]:
    """Return the mapping with class indices in place of labels. `key` names it in errors."""
    classes = schema.classes
    return {
        classes.index(schema.reading.require(key, str(label), classes, "class")): value
        for label, value in by_label.items()
    }


def check_options(params: Params) -> None:
    """Raise for an option that its method does not take, whether or not the method is in use."""
    for section, (table, _, _) in METHOD_SECTIONS.items():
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
    for key, name, table, alternatives in (
        ("oversample.method", sampling.method, SAMPLERS, "tangent, pca or smote"),
        ("train.classifier", params.train.classifier, CLASSIFIERS, "blend or gradient_boosting"),
    ):
        limit = table[name].max_rows if name in table else None
        if limit and counts.sum() > limit:
            raise RarefoldError(
                f"{key} is {name}, which does not scale to {counts.sum():,.0f} rows (its limit is "
                f"{limit:,}). Use {alternatives}, or set oversample.downsample."
            )
