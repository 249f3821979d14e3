"""Storing fitted estimators in a form that runs no code when it is read.

Rarefold's own estimators go into a plain archive of arrays. Anything that holds another library's
objects goes through skops, as every model of formats 1 to 3 did.
"""

import zipfile
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from inspect import signature
from pathlib import Path
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from rarefold._core.errors import RarefoldError, listing
from rarefold._legacy.former_paths import FORMAT_1_CLASSES
from rarefold._legacy.stand_ins import STAND_INS, with_stand_ins
from rarefold.classify.member_table import member_types
from rarefold.model.plain_archive import NotPlain, is_plain, read_plain, write_plain
from rarefold.model.soundness import check_trees, parts_of
from rarefold.parameters.methods import CLASSIFIERS, DOWNSAMPLERS, IMPUTERS, SAMPLERS, class_path

_METHOD_TABLES = (IMPUTERS, SAMPLERS, DOWNSAMPLERS, CLASSIFIERS)
# What a model may hold besides the types that skops itself trusts. Saved models name these
# paths, so a class that moves needs a line in `_legacy/former_paths.py`. The classes of the
# blend's members come from their table.
TRUSTED = [
    *(method.path for table in _METHOD_TABLES for method in table.values()),
    "collections.OrderedDict",
    "imblearn.pipeline.Pipeline",
    "numpy.dtype",
    "rarefold.classify.boosted_trees.BoostedTrees",
    "rarefold.classify.forests.Forest",
    "rarefold.classify.forests.NamedForest",
    "rarefold.classify.linear.Ranks",
    "rarefold.classify.margin.Kernel",
    "rarefold.classify.margin.Pair",
    "rarefold.classify.members.Distances",
    "rarefold.classify.scores.WeightedScorer",
    "rarefold.classify.strong_sources.StrongSources",
    "rarefold.classify.tree_arrays.Trees",
    "rarefold.features.additive.AdditiveEncoder",
    "rarefold.features.dates.DateParts",
    "rarefold.features.encode.Encoder",
    "rarefold.features.encode.TextLengths",
    "rarefold.features.grams.Grams",
    "rarefold.features.grams.OneHot",
    "rarefold.features.levels.LevelRates",
    "rarefold.features.ratios.Comparison",
    "rarefold.features.ratios.Comparisons",
    "rarefold.features.scaling.Scaler",
    "rarefold.features.sparse_score.SparseScore",
    "rarefold.features.spectrum.ContinuousFeatures",
    "rarefold.features.spectrum.CountsFeatures",
    "rarefold.features.spectrum.RidgeScores",
    "rarefold.features.spectrum_choice.EitherFeatures",
    "rarefold.model.spectrum_checks.SpectrumChecks",
    "rarefold.features.words.Words",
    "rarefold.history.state.History",
    "rarefold.history.streams.Stream",
    "rarefold.model.unusual.DetectorScorer",
    "rarefold.model.unusual.ShareOfBackground",
    "rarefold.model.unusual.SpectraOnly",
    "rarefold.model.unusual.Unusual",
    "rarefold.spectra.background.CountsBackground",
    "rarefold.spectra.detector.BackgroundDetector",
    "rarefold.spectra.detector.PeakSearch",
    "rarefold.spectra.detector.SubspaceDistance",
    "rarefold.spectra.instrument.InstrumentCheck",
    "rarefold.spectra.instrument.SpectrumModel",
    "rarefold.spectra.library.SourceLibrary",
    "rarefold.spectra.ridge.Member",
    "rarefold.spectra.spikes.SpikeFilter",
    "rarefold.spectra.sources.SourceFilter",
    "rarefold.spectra.unknown.ClassDistances",
    "rarefold.spectra.unknown.UnknownContinuous",
    "rarefold.spectra.unknown.UnknownCounts",
    "rarefold.impute.adapted.AdaptedImputer",
    "rarefold.impute.auto.AutoImputer",
    "rarefold.impute.regression.LinearPredictor",
    "rarefold.impute.standardised.StandardisedColumns",
    "rarefold.mixture.incomplete.Gaussians",
    "rarefold.mixture.incremental.IncrementalGaussianMixture",
    "rarefold.model.alarm_limit.AlarmLimit",
    "rarefold.model.decision.Calibration",
    "rarefold.model.decision.Decision",
    "rarefold.model.incremental.FoldModels",
    "rarefold.model.steps.Steps",
    "rarefold.model.value_head.ValueHead",
    "rarefold.model.value_steps.ValueSteps",
    "rarefold.regress.blend.LinearRegressor",
    "rarefold.regress.blend.ValueBlend",
    "rarefold.regress.calibration.Stack",
    "rarefold.regress.calibration.Standardiser",
    "rarefold.regress.calibration.ValueCalibration",
    "rarefold.regress.kernels.GaussianProcess",
    "rarefold.regress.kernels.KernelRegressor",
    "rarefold.regress.scale.Scale",
    "rarefold.regress.scale.Support",
    "rarefold.regress.scorer.ValueScorer",
    "rarefold.schema.cut.Cut",
    "rarefold.sampling.augment.ManifoldAugmenter",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.impute._iterative.IterativeImputer",
    "sklearn.impute._iterative._ImputerTriplet",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]


class Untrusted(RarefoldError):
    """A file holds a type that the user has not said they trust."""


def import_skops() -> Any:
    """Return `skops.io`, which is imported on first use because that takes seconds.

    skops lists scikit-learn's estimators, and that walk imports torch if torch is installed.
    """
    return import_module("skops.io")


def dump_object(content: Any, path: Path) -> None:
    """Write any object to a zip archive, with the fastest level of compression."""
    try:
        write_plain(content, path, _plain_types())
    except NotPlain:
        import_skops().dump(content, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def load_object(content: bytes, path: Path, trusted: Iterable[Any] = ()) -> Any:
    """Return the object in the bytes of an archive, after checking its types and its trees.

    `path` only names the file in messages. `trusted` has classes, their paths or "package.*" that
    may be loaded besides those of Rarefold and scikit-learn. Any other type raises `Untrusted`.
    """
    if is_plain(content):
        stored = read_plain(content, _plain_types())
    else:
        stored = _load_with_skops(content, path, trusted)
    check_trees(stored)
    return stored


def _load_with_skops(content: bytes, path: Path, trusted: Iterable[Any]) -> Any:
    skops = import_skops()
    content = with_stand_ins(content)
    allowed = _own_types()
    try:
        return skops.loads(content, trusted=allowed)
    except skops.exceptions.UntrustedTypesFoundException:
        trusted = [trusted] if isinstance(trusted, str | type) else trusted
        trusted_paths = [name if isinstance(name, str) else class_path(name) for name in trusted]
        others = [name for name in skops.get_untrusted_types(data=content) if name not in allowed]
        refused = [name for name in others if not _is_trusted(name, trusted_paths)]
        if refused:
            raise Untrusted(
                f"{path} holds untrusted types, so it was not loaded: {listing(refused)}. If you "
                "would run their code, name each with --trust, in load_model's `trusted`, or "
                "under `trusted` in params.yaml."
            ) from None
        return skops.loads(content, trusted=allowed + others)


def foreign_types(content: bytes) -> list[str]:
    """Return the types in a model's file that the user must say they trust."""
    if is_plain(content):
        return []
    known = {*_own_types(), *_library_estimators()}
    untrusted = import_skops().get_untrusted_types(data=with_stand_ins(content))
    return [name for name in untrusted if name not in known]


def add_new_arguments(stored: Any) -> None:
    """Give stored estimators the defaults of arguments that their library has gained since.

    Without them, an estimator could be neither printed nor cloned.
    """
    for part, _ in parts_of(stored):
        if isinstance(part, BaseEstimator):
            for name, argument in signature(type(part)).parameters.items():
                if argument.default is not argument.empty and not hasattr(part, name):
                    setattr(part, name, argument.default)


def library_estimators_in(stored: Any) -> list[str]:
    """Return the class names of the fitted estimators in `stored` that are not Rarefold's own."""
    kinds = {
        type(part)
        for part, _ in parts_of(stored)
        if isinstance(part, BaseEstimator) and "n_features_in_" in vars(part)
    }
    return sorted(kind.__name__ for kind in kinds if not kind.__module__.startswith("rarefold."))


def _own_types() -> list[str]:
    """Return the paths of the types that every model may hold."""
    return [*TRUSTED, *map(class_path, member_types()), *FORMAT_1_CLASSES, *STAND_INS]


def _plain_types() -> list[str]:
    """Return the paths of Rarefold's own stored classes, and of the logistic regression.

    That holds only arrays too, and going through skops would add seconds to each run with it.
    """
    own = [path for path in _own_types() if path.startswith("rarefold.")]
    return [*own, class_path(LogisticRegression)]


def _is_trusted(name: str, trusted_paths: list[str]) -> bool:
    """Return whether the type at the path `name` may be loaded, given the paths that a user trusts.

    "package.*" covers the classes that the package defines, and not those that it imports.
    """
    if name in trusted_paths or name in _library_estimators():
        return True
    if not any(entry.endswith(".*") and name.startswith(entry[:-1]) for entry in trusted_paths):
        return False
    module, _, attribute = name.rpartition(".")
    if "__main__" in module.split("."):
        return False
    kind = getattr(import_module(module), attribute, None)
    return isinstance(kind, type) and class_path(kind) == name


@cache
def _library_estimators() -> set[str]:
    """Return the paths of imbalanced-learn's estimators and of scikit-learn's splitters."""
    from imblearn import combine, ensemble, over_sampling, under_sampling
    from sklearn import model_selection

    modules = (combine, ensemble, over_sampling, under_sampling)
    samplers = [getattr(module, name) for module in modules for name in module.__all__]
    splitters = [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
    return {class_path(kind) for kind in samplers + splitters}
