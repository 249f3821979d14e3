"""The methods that `params.yaml` can name. A new one needs one line here.

Classes are named by text, so that reading the tables imports nothing of weight.
"""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from rarefold.errors import RarefoldError, suggestion

# The pipeline sets these from other keys.
_RESERVED = {
    "add_indicator", "along", "class_weight", "classifier", "group", "keep_context", "method",
    "random_state", "regressor", "row_share", "sampling_strategy", "skip_noise", "strategy", "time",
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
        offered = {one.removeprefix("manifold__"): one for one in taken if one != "manifold"}
        offered = {one: full for one, full in offered.items() if one not in _RESERVED}
        for option, value in (options or {}).items():
            if option not in offered:
                raise RarefoldError(
                    f"{key} has no option {option!r}. {suggestion(option, offered)}"
                )
            estimator.set_params(**{offered[option]: value})
        return estimator.set_params(**{one: shared[one] for one in shared.keys() & taken})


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
