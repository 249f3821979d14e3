"""Calibrated models for tables with a rare class and missing values.

Names are imported on first use, so that ``import rarefold`` loads no numerical library.
"""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

_MODULES = {
    "AutoencoderOverSampler": "sampling.autoencoder",
    "BackgroundDetector": "spectra.detector",
    "BatchWarning": "_core.errors",
    "EMImputer": "impute.em",
    "GMMOverSampler": "sampling.gmm",
    "GMMUnderSampler": "sampling.under",
    "IncrementalGMMClassifier": "classify.incremental",
    "IncrementalGaussianMixture": "mixture.incremental",
    "IncrementalSVC": "classify.incremental",
    "LinearImputer": "impute.linear",
    "ManifoldAugmenter": "sampling.augment",
    "ManifoldOverSampler": "sampling.manifold",
    "PCAOverSampler": "sampling.manifold",
    "RareClassifier": "model.rare_classifier",
    "RareRegressor": "model.rare_regressor",
    "RarefoldError": "_core.errors",
    "RarefoldWarning": "_core.errors",
    "RegressionImputer": "impute.regression",
    "TangentOverSampler": "sampling.tangent",
    "TimeSeriesImputer": "impute.timeseries",
    "load_model": "model.loading",
    "make_gamma_spectra": "spectra.simulated",
    "make_raman_spectra": "spectra.simulated",
    "read_spectra": "reading.spectra",
    "read_table": "reading.read",
}

__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'rarefold' has no attribute {name!r}")
    return getattr(import_module(f"rarefold.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
