"""Storing fitted estimators with skops, which runs no code from a file."""

import zipfile
from pathlib import Path
from typing import Any

from rarefold.errors import RarefoldError, listing

# What a model may hold besides the types that skops itself trusts. Saved models name these
# paths, so a class that moves must stay importable from its old one.
TRUSTED = [
    "imblearn.ensemble._forest.BalancedRandomForestClassifier",
    "imblearn.pipeline.Pipeline",
    "imblearn.under_sampling._prototype_selection._random_under_sampler.RandomUnderSampler",
    "collections.OrderedDict",
    "numpy.dtype",
    "rarefold.classify.blend.BlendClassifier",
    "rarefold.classify.boosting.Boosting",
    "rarefold.classify.incremental_gmm.IncrementalGMMClassifier",
    "rarefold.classify.incremental_svc.IncrementalSVC",
    "rarefold.classify.margin.Kernel",
    "rarefold.classify.margin.Pair",
    "rarefold.classify.members.AdditiveScorer",
    "rarefold.classify.members.Distances",
    "rarefold.classify.members.KernelScorer",
    "rarefold.classify.members.NeighbourScorer",
    "rarefold.classify.scores.Scored",
    "rarefold.impute.auto.AutoImputer",
    "rarefold.impute.design.Design",
    "rarefold.impute.em.EMImputer",
    "rarefold.impute.regression.RegressionImputer",
    "rarefold.impute.simple.TypicalImputer",
    "rarefold.impute.timeseries.TimeSeriesImputer",
    "rarefold.mixture.incomplete.Gaussians",
    "rarefold.mixture.incremental.IncrementalGaussianMixture",
    "rarefold.recipe.decision.Calibration",
    "rarefold.recipe.decision.Decision",
    "rarefold.recipe.encode.Encoder",
    "rarefold.sampling.augment.ManifoldAugmenter",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
]


def dump_object(content: Any, path: Path) -> None:
    from skops.io import dump

    dump(content, path, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


def load_object(content: bytes, path: Path) -> Any:
    from skops.io import get_untrusted_types, loads
    from skops.io.exceptions import UntrustedTypesFoundException

    try:
        return loads(content, trusted=TRUSTED)
    except UntrustedTypesFoundException:
        unknown = [name for name in get_untrusted_types(data=content) if name not in TRUSTED]
        raise RarefoldError(
            f"{path} holds untrusted types, so it was not loaded: {listing(unknown)}. "
            "Use a model that Rarefold wrote."
        ) from None
