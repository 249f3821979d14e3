"""The classes that a model's file may hold, each under a name that never changes.

A file stores the name, so a class can move or be renamed: only its path here changes. Classes are
given by their paths, so that opening a model imports only those that it holds.
"""

import re
from importlib import import_module
from typing import Any


def class_path(estimator: Any) -> str:
    """Return the dotted path of a class, or of an instance's class."""
    estimator_class = estimator if isinstance(estimator, type) else type(estimator)
    return f"{estimator_class.__module__}.{estimator_class.__name__}"


# Never change or remove a key. Those under `_legacy` are held only by files of earlier releases.
STORED_CLASSES = {
    "ShareOfBackground": "rarefold._legacy.models.ShareOfBackground",
    "StoredObject": "rarefold._legacy.stand_ins.StoredObject",
    "StoredTree": "rarefold._legacy.stand_ins.StoredTree",
    "AdditiveClassifier": "rarefold.classify.additive.AdditiveClassifier",
    "BlendClassifier": "rarefold.classify.blend.BlendClassifier",
    "BoostedTrees": "rarefold.classify.tree_arrays.BoostedTrees",
    "Boosting": "rarefold.classify.boosting.Boosting",
    "ValueKernel": "rarefold.classify.extremes.ValueKernel",
    "ValueTrees": "rarefold.classify.extremes.ValueTrees",
    "Forest": "rarefold.classify.tree_arrays.Forest",
    "NamedForest": "rarefold.classify.tree_arrays.NamedForest",
    "IncrementalGMMClassifier": "rarefold.classify.incremental.IncrementalGMMClassifier",
    "IncrementalSVC": "rarefold.classify.incremental.IncrementalSVC",
    "Ranks": "rarefold.classify.linear.Ranks",
    "SplineScorer": "rarefold.classify.linear.SplineScorer",
    "Kernel": "rarefold.classify.margin.Kernel",
    "Pair": "rarefold.classify.margin.Pair",
    "AdditiveScorer": "rarefold.classify.members.AdditiveScorer",
    "Distances": "rarefold.classify.kernel_ridge.Distances",
    "EllipsoidScorer": "rarefold.classify.members.EllipsoidScorer",
    "GivenScorer": "rarefold.classify.members.GivenScorer",
    "KernelScorer": "rarefold.classify.members.KernelScorer",
    "NeighbourScorer": "rarefold.classify.members.NeighbourScorer",
    "WeightedScorer": "rarefold.classify.scores.WeightedScorer",
    "StrongSources": "rarefold.classify.scores.StrongSources",
    "Trees": "rarefold.classify.tree_arrays.Trees",
    "BoostedScorer": "rarefold.classify.trees.BoostedScorer",
    "ExtraTreesScorer": "rarefold.classify.trees.ExtraTreesScorer",
    "ForestScorer": "rarefold.classify.trees.ForestScorer",
    "AdditiveEncoder": "rarefold.features.encode.AdditiveEncoder",
    "DateParts": "rarefold.features.dates.DateParts",
    "Encoder": "rarefold.features.encode.Encoder",
    "TextLengths": "rarefold.features.encode.TextLengths",
    "TextEncoder": "rarefold.features.embeddings.TextEncoder",
    "EmbeddingScore": "rarefold.features.meaning.EmbeddingScore",
    "Grams": "rarefold.features.sparse.Grams",
    "OneHot": "rarefold.features.sparse.OneHot",
    "LevelRates": "rarefold.features.levels.LevelRates",
    "Comparison": "rarefold.features.ratios.Comparison",
    "Comparisons": "rarefold.features.ratios.Comparisons",
    "Scaler": "rarefold.features.encode.Scaler",
    "SparseScore": "rarefold.features.sparse.SparseScore",
    "ContinuousFeatures": "rarefold.features.spectrum.ContinuousFeatures",
    "CountsFeatures": "rarefold.features.spectrum.CountsFeatures",
    "RidgeScores": "rarefold.features.spectrum.RidgeScores",
    "EitherFeatures": "rarefold.features.spectrum.EitherFeatures",
    "Words": "rarefold.features.sparse.Words",
    "History": "rarefold.history.state.History",
    "RegisterHistory": "rarefold.history.register.RegisterHistory",
    "Stream": "rarefold.history.streams.Stream",
    "AdaptedImputer": "rarefold.impute.simple.AdaptedImputer",
    "AutoImputer": "rarefold.impute.auto.AutoImputer",
    "EMImputer": "rarefold.impute.em.EMImputer",
    "LinearImputer": "rarefold.impute.linear.LinearImputer",
    "LinearPredictor": "rarefold.impute.regression.LinearPredictor",
    "RegressionImputer": "rarefold.impute.regression.RegressionImputer",
    "TypicalImputer": "rarefold.impute.simple.TypicalImputer",
    "StandardisedColumns": "rarefold.impute.base.StandardisedColumns",
    "TimeSeriesImputer": "rarefold.impute.timeseries.TimeSeriesImputer",
    "Gaussians": "rarefold.mixture.incomplete.Gaussians",
    "IncrementalGaussianMixture": "rarefold.mixture.incremental.IncrementalGaussianMixture",
    "AlarmLimit": "rarefold.steps.heads.AlarmLimit",
    "Calibration": "rarefold.steps.heads.Calibration",
    "Lateness": "rarefold.steps.lateness.Lateness",
    "Decision": "rarefold.steps.heads.Decision",
    "FoldModels": "rarefold.model.held_out.FoldModels",
    "SpectrumChecks": "rarefold.steps.spectrum_checks.SpectrumChecks",
    "Steps": "rarefold.steps.steps.Steps",
    "DetectorScorer": "rarefold.steps.spectrum_checks.DetectorScorer",
    "SpectraOnly": "rarefold.steps.spectrum_checks.SpectraOnly",
    "Unusual": "rarefold.steps.spectrum_checks.Unusual",
    "ValueHead": "rarefold.steps.heads.ValueHead",
    "ValueSteps": "rarefold.steps.steps.ValueSteps",
    "ExposedSteps": "rarefold.steps.exposure.ExposedSteps",
    "ExposedCalibration": "rarefold.regress.exposure.ExposedCalibration",
    "ExposedScorer": "rarefold.regress.exposure.ExposedScorer",
    "Offset": "rarefold.regress.exposure.Offset",
    "LinearRegressor": "rarefold.regress.blend.LinearRegressor",
    "ValueBlend": "rarefold.regress.blend.ValueBlend",
    "Stack": "rarefold.regress.calibration.Stack",
    "Standardiser": "rarefold.regress.calibration.Standardiser",
    "ValueCalibration": "rarefold.regress.calibration.ValueCalibration",
    "GaussianProcess": "rarefold.regress.blend.GaussianProcess",
    "KernelRegressor": "rarefold.regress.blend.KernelRegressor",
    "Scale": "rarefold.regress.scale.Scale",
    "Support": "rarefold.regress.scale.Support",
    "ValueScorer": "rarefold.regress.blend.ValueScorer",
    "AdaptedOverSampler": "rarefold.sampling.adapted.AdaptedOverSampler",
    "ManifoldAugmenter": "rarefold.sampling.augment.ManifoldAugmenter",
    "AutoencoderOverSampler": "rarefold.sampling.autoencoder.AutoencoderOverSampler",
    "GMMOverSampler": "rarefold.sampling.gmm.GMMOverSampler",
    "ManifoldOverSampler": "rarefold.sampling.manifold.ManifoldOverSampler",
    "PCAOverSampler": "rarefold.sampling.manifold.PCAOverSampler",
    "TangentOverSampler": "rarefold.sampling.tangent.TangentOverSampler",
    "GMMUnderSampler": "rarefold.sampling.under.GMMUnderSampler",
    "RandomDownSampler": "rarefold.sampling.under.RandomDownSampler",
    "Cut": "rarefold.schema.cut.Cut",
    "CountsBackground": "rarefold.spectra.background.CountsBackground",
    "BackgroundDetector": "rarefold.spectra.detector.BackgroundDetector",
    "PeakSearch": "rarefold.spectra.detector.PeakSearch",
    "SubspaceDistance": "rarefold.spectra.detector.SubspaceDistance",
    "InstrumentCheck": "rarefold.spectra.instrument.InstrumentCheck",
    "SpectrumModel": "rarefold.spectra.instrument.SpectrumModel",
    "SourceLibrary": "rarefold.spectra.library.SourceLibrary",
    "RidgeModel": "rarefold.spectra.ridge.RidgeModel",
    "SourceFilter": "rarefold.spectra.sources.SourceFilter",
    "SpikeFilter": "rarefold.spectra.spikes.SpikeFilter",
    "ClassDistances": "rarefold.spectra.unknown.ClassDistances",
    "UnknownContinuous": "rarefold.spectra.unknown.UnknownContinuous",
    "UnknownCounts": "rarefold.spectra.unknown.UnknownCounts",
    # It holds only arrays too, and going through skops would add seconds to each run with it.
    "LogisticRegression": "sklearn.linear_model.LogisticRegression",
}
# Formats 1 to 4 stored each class's import path, which ends in its stable name, except for these.
_OTHER_NAMES = {
    ("scores", "Scored"): "WeightedScorer",
    ("design", "Design"): "StandardisedColumns",
    ("extremes", "ValueScorer"): "ValueTrees",
    ("ridge", "Member"): "RidgeModel",
}
_NAME_OF_PATH = {path: name for name, path in STORED_CLASSES.items()}


def stable_name(path: str) -> str | None:
    """Return the name under which the class at `path` is stored, or None if it has none."""
    # scikit-learn defines its classes in private modules, which it may rename.
    return _NAME_OF_PATH.get(re.sub(r"^(sklearn\.\w+)\._\w+", r"\1", path))


def present_path(stored: str) -> str | None:
    """Return the path of the class that a file of any format names, or None if it is unknown."""
    module, name = f".{stored}".split(".")[-2:]
    return STORED_CLASSES.get(_OTHER_NAMES.get((module, name), name))


def class_at(path: str) -> type:
    """Import and return the class at a dotted path."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(module), name)
