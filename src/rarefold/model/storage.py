"""Storing fitted estimators with skops, which runs no code from a file."""

import sys
import zipfile
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rarefold._core.errors import RarefoldError, listing
from rarefold._legacy.former_paths import FORMAT_1_CLASSES
from rarefold.model.soundness import check_trees
from rarefold.parameters.methods import CLASSIFIERS, DOWNSAMPLERS, IMPUTERS, SAMPLERS, class_path

# What a model may hold besides the types that skops itself trusts. Saved models name these
# paths, so a class that moves needs a line in `rarefold/moved.py`.
TRUSTED = [
    *(m.path for table in (IMPUTERS, SAMPLERS, DOWNSAMPLERS, CLASSIFIERS) for m in table.values()),
    "collections.OrderedDict",
    "imblearn.pipeline.Pipeline",
    "numpy.dtype",
    "rarefold.classify.extremes.ValueKernel",
    "rarefold.classify.extremes.ValueScorer",
    "rarefold.classify.linear.Ranks",
    "rarefold.classify.linear.SplineScorer",
    "rarefold.classify.margin.Kernel",
    "rarefold.classify.margin.Pair",
    "rarefold.classify.members.AdditiveScorer",
    "rarefold.classify.members.Distances",
    "rarefold.classify.members.EllipsoidScorer",
    "rarefold.classify.members.KernelScorer",
    "rarefold.classify.members.NeighbourScorer",
    "rarefold.classify.scores.WeightedScorer",
    "rarefold.classify.trees.ForestScorer",
    "rarefold.features.dates.DateParts",
    "rarefold.features.encode.Encoder",
    "rarefold.features.encode.TextLengths",
    "rarefold.features.grams.Grams",
    "rarefold.features.grams.OneHot",
    "rarefold.features.levels.LevelRates",
    "rarefold.features.sparse_score.SparseScore",
    "rarefold.classify.members.GivenScorer",
    "rarefold.features.spectrum.ContinuousFeatures",
    "rarefold.features.spectrum.CountsFeatures",
    "rarefold.features.spectrum.RidgeScores",
    "rarefold.model.unusual.DetectorScorer",
    "rarefold.model.unusual.ShareOfBackground",
    "rarefold.model.unusual.SpectraOnly",
    "rarefold.model.unusual.Unusual",
    "rarefold.spectra.background.CountsBackground",
    "rarefold.spectra.detector.BackgroundDetector",
    "rarefold.spectra.detector.PeakSearch",
    "rarefold.spectra.detector.SubspaceDistance",
    "rarefold.spectra.ridge.Member",
    "rarefold.spectra.sources.SourceFilter",
    "rarefold.impute.adapted.AdaptedImputer",
    "rarefold.impute.auto.AutoImputer",
    "rarefold.impute.standardised.StandardisedColumns",
    "rarefold.mixture.incomplete.Gaussians",
    "rarefold.mixture.incremental.IncrementalGaussianMixture",
    "rarefold.model.alarm_limit.AlarmLimit",
    "rarefold.model.decision.Calibration",
    "rarefold.model.decision.Decision",
    "rarefold.model.incremental.FoldModels",
    "rarefold.model.steps.Steps",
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


@cache
def import_skops() -> Any:
    """Import skops without torch.

    skops walks through scikit-learn's modules, among them adapters that import torch and Dask.
    The walk passes over a module that fails to import, which None in `sys.modules` brings about.
    """
    adapters = {f"sklearn.externals.array_api_compat.{name}" for name in ("torch", "dask")}
    blocked: dict[str, Any] = dict.fromkeys(adapters - sys.modules.keys())
    sys.modules.update(blocked)
    try:
        return import_module("skops.io")
    finally:
        for name in blocked:
            sys.modules.pop(name, None)


def dump_object(content: Any, path: Path) -> None:
    import_skops().dump(content, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def load_object(content: bytes, path: Path, trusted: Iterable[Any] = ()) -> Any:
    """`trusted` has further classes or their paths. Nothing else is imported."""
    skops = import_skops()
    allowed = [*TRUSTED, *FORMAT_1_CLASSES]
    try:
        stored = skops.loads(content, trusted=allowed)
    except skops.exceptions.UntrustedTypesFoundException:
        trusted = [trusted] if isinstance(trusted, str | type) else trusted
        named = [name if isinstance(name, str) else class_path(name) for name in trusted]
        others = [name for name in skops.get_untrusted_types(data=content) if name not in allowed]
        if refused := [name for name in others if not _is_trusted(name, named)]:
            raise Untrusted(
                f"{path} holds untrusted types, so it was not loaded: {listing(refused)}. If you "
                "would run their code, name each with --trust, in load_model's `trusted`, or "
                "under `trusted` in params.yaml."
            ) from None
        stored = skops.loads(content, trusted=allowed + others)
    check_trees(stored)
    return stored


def foreign_types(content: bytes) -> list[str]:
    """Those in a model's file that the user must say they trust."""
    known = {*TRUSTED, *FORMAT_1_CLASSES, *_library_estimators()}
    return [name for name in import_skops().get_untrusted_types(data=content) if name not in known]


def _is_trusted(name: str, named: list[str]) -> bool:
    """A package is trusted for the classes that it defines, and not for what it imports."""
    if name in named or name in _library_estimators():
        return True
    if not any(entry.endswith(".*") and name.startswith(entry[:-1]) for entry in named):
        return False
    module, _, attribute = name.rpartition(".")
    if "__main__" in module.split("."):
        return False
    kind = getattr(import_module(module), attribute, None)
    return isinstance(kind, type) and class_path(kind) == name


@cache
def _library_estimators() -> set[str]:
    """imbalanced-learn's estimators and scikit-learn's splitters, which a model may be given."""
    from imblearn import combine, ensemble, over_sampling, under_sampling
    from sklearn import model_selection

    modules = (combine, ensemble, over_sampling, under_sampling)
    samplers = [getattr(module, name) for module in modules for name in module.__all__]
    splitters = [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
    return {class_path(kind) for kind in samplers + splitters}
