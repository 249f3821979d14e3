"""The methods that `params.yaml` can name. A new one needs one line here.

Classes are named by text, so that reading the tables imports nothing of weight.
"""

import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from rarefold._core.errors import RarefoldError, suggestion

# The pipeline sets these from other keys.
_RESERVED = {
    "add_indicator", "along", "class_weight", "classifier", "group", "keep_context", "method",
    "random_state", "rare_rows", "regressor", "row_share", "sampling_strategy", "skip_noise",
    "strategy", "time",
}  # fmt: skip


@dataclass(frozen=True)
class Method:
    """A class and its settings. `learner` is the embedding of a `ManifoldOverSampler`."""

    path: str
    settings: dict[str, Any] = field(default_factory=dict)
    max_rows: int | None = None
    learner: "Method | None" = None

    def build(self, key: str = "", options: dict[str, Any] | None = None, **shared: Any) -> Any:
        """The estimator with the user's options, and those of `shared` that it takes."""
        module, name = self.path.rsplit(".", 1)
        estimator = getattr(import_module(module), name)(**self.settings)
        if self.learner:
            estimator.set_params(manifold=self.learner.build())
        taken = estimator.get_params()
        offered = {full.removeprefix("manifold__"): full for full in taken if full != "manifold"}
        offered = {short: full for short, full in offered.items() if short not in _RESERVED}
        for option, value in (options or {}).items():
            if option not in offered:
                raise RarefoldError(
                    f"{key} has no option {option!r}. {suggestion(option, offered)}"
                )
            estimator.set_params(**{offered[option]: value})
        return estimator.set_params(**{name: shared[name] for name in shared.keys() & taken})


@dataclass(frozen=True)
class OwnMethod:
    """Any class that `params.yaml` names by its path. Its options are its arguments."""

    path: str

    def load(self) -> Any:
        module, name = self.path.rsplit(".", 1)
        if name == "IterativeImputer":
            import_module("sklearn.experimental.enable_iterative_imputer")
        try:
            kind = getattr(import_module(module), name)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise RarefoldError(
                f"{self.path} cannot be imported: {error}. Install its package, or put your own "
                "module beside params.yaml."
            ) from None
        if not isinstance(kind, type) or not hasattr(kind, "get_params"):
            raise RarefoldError(f"{self.path} is not the class of a scikit-learn estimator.")
        return kind

    def build(self, key: str = "", options: dict[str, Any] | None = None) -> Any:
        try:
            return self.load()(**(options or {}))
        except TypeError as error:
            raise RarefoldError(f"{key} does not suit {self.path}: {error}") from None


def is_class_path(name: Any) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"([^\W\d]\w*\.)+[^\W\d]\w*", name))


def class_path(estimator: Any) -> str:
    kind = estimator if isinstance(estimator, type) else type(estimator)
    return f"{kind.__module__}.{kind.__name__}"


def method_named(table: dict[str, Method], name: str) -> Any:
    return table.get(name) or OwnMethod(name)


def options_for(options: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    """A class's options stand under its path, or under its bare name."""
    return options.get(name.rsplit(".", 1)[-1], {}) | options.get(name, {})


def _typical(strategy: str) -> Method:
    return Method("rarefold.impute.simple.TypicalImputer", {"strategy": strategy})


def _adapted(method: str, max_rows: int | None = None) -> Method:
    return Method("rarefold.sampling.adapted.AdaptedOverSampler", {"method": method}, max_rows)


def _manifold(path: str, **settings: Any) -> Method:
    return Method("rarefold.sampling.manifold.ManifoldOverSampler", learner=Method(path, settings))


IMPUTERS = {
    "median": _typical("median"),
    "mean": _typical("mean"),
    "most_frequent": _typical("most_frequent"),
    "channels": Method("rarefold.impute.timeseries.TimeSeriesImputer", {"along": "channels"}),
    "time_series": Method("rarefold.impute.timeseries.TimeSeriesImputer"),
    "regression": Method("rarefold.impute.regression.RegressionImputer"),
    "em": Method("rarefold.impute.em.EMImputer"),
}

SAMPLERS = {
    "random": _adapted("random"),
    "smote": _adapted("smote"),
    "smote_tomek": _adapted("smote_tomek", 300_000),
    "smote_enn": _adapted("smote_enn", 300_000),
    "smote_nc": _adapted("smote_nc"),
    "borderline_smote": _adapted("borderline_smote"),
    "adasyn": _adapted("adasyn"),
    "pca": Method("rarefold.sampling.pca.PCAOverSampler"),
    "autoencoder": Method("rarefold.sampling.autoencoder.AutoencoderOverSampler"),
    "kernel_pca": _manifold("sklearn.decomposition.KernelPCA", n_components=8, kernel="rbf"),
    "lle": _manifold("sklearn.manifold.LocallyLinearEmbedding", n_components=4, n_neighbors=10),
    "isomap": _manifold("sklearn.manifold.Isomap", n_components=4, n_neighbors=10),
    "gmm": Method("rarefold.sampling.gmm.GMMOverSampler"),
    "tangent": Method("rarefold.sampling.tangent.TangentOverSampler"),
}

DOWNSAMPLERS = {
    "random": Method("rarefold.sampling.under.RandomDownSampler"),
    "gmm": Method("rarefold.sampling.under.GMMUnderSampler"),
}

CLASSIFIERS = {
    "blend": Method("rarefold.classify.blend.BlendClassifier"),
    "svm": Method("sklearn.svm.SVC", max_rows=100_000),
    "mlp": Method(
        "sklearn.neural_network.MLPClassifier",
        {
            "hidden_layer_sizes": [50],
            "learning_rate_init": 0.01,
            "tol": 1e-3,
            "n_iter_no_change": 5,
        },
    ),
    "knn": Method("sklearn.neighbors.KNeighborsClassifier", {"algorithm": "brute"}, 300_000),
    "naive_bayes": Method("sklearn.naive_bayes.GaussianNB"),
    "decision_tree": Method("sklearn.tree.DecisionTreeClassifier"),
    "logistic_regression": Method("sklearn.linear_model.LogisticRegression", {"max_iter": 1_000}),
    "random_forest": Method(
        "sklearn.ensemble.RandomForestClassifier", {"n_estimators": 200}, 500_000
    ),
    "extra_trees": Method("sklearn.ensemble.ExtraTreesClassifier", {"n_estimators": 200}, 500_000),
    "gradient_boosting": Method(
        # Early stopping would hold out rows at random, synthetic and repeated ones among them.
        "rarefold.classify.boosting.Boosting",
        {"early_stopping": False},
    ),
    "balanced_forest": Method(
        "imblearn.ensemble.BalancedRandomForestClassifier", {"n_estimators": 200}
    ),
    "incremental_gmm": Method("rarefold.classify.incremental_gmm.IncrementalGMMClassifier"),
    "incremental_svc": Method("rarefold.classify.incremental_svc.IncrementalSVC", max_rows=100_000),
}

INCREMENTAL = ("incremental_gmm", "incremental_svc")
IMPUTER_NAMES = (*IMPUTERS, "auto")
SAMPLER_NAMES = ("none", *SAMPLERS)
DOWNSAMPLER_NAMES = ("none", *DOWNSAMPLERS)
# In a comparison, class weights stand in the place of a sampler.
REBALANCING_NAMES = ("none", "class_weights", *SAMPLERS)
