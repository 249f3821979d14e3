"""Storing fitted estimators with skops, which runs no code from a file."""

import sys
import zipfile
from functools import cache
from importlib import import_module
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
    "rarefold.classify.members.EllipsoidScorer",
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


def load_object(content: bytes, path: Path) -> Any:
    skops = import_skops()
    try:
        return skops.loads(content, trusted=TRUSTED)
    except skops.exceptions.UntrustedTypesFoundException:
        unknown = [name for name in skops.get_untrusted_types(data=content) if name not in TRUSTED]
        raise RarefoldError(
            f"{path} holds untrusted types, so it was not loaded: {listing(unknown)}. "
            "Use a model that Rarefold wrote."
        ) from None
