"""The registry of the methods that `params.yaml` can name. A new one needs one line here.

Classes are given by their dotted path, so that importing this module imports no library.
"""

import re
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from rarefold._core.errors import RarefoldError, suggestion
from rarefold._core.stored_classes import present_path

# The pipeline sets these arguments from other keys, so they are not offered under `options`.
_RESERVED = {
    "add_indicator", "along", "class_weight", "classifier", "group", "keep_context", "method",
    "random_state", "rare_rows", "regressor", "row_share", "sampling_strategy", "skip_noise",
    "strategy", "time",
}  # fmt: skip


@dataclass(frozen=True)
class Method:
    """A built-in imputer, sampler or classifier: its class's dotted `path`, and its `settings`.

    `max_rows` is the most rows that it may be fitted on. `learner` is the manifold learner of a
    `ManifoldOverSampler`.
    """

    path: str
    settings: dict[str, Any] = field(default_factory=dict)
    max_rows: int | None = None
    learner: "Method | None" = None

    def build(self, key: str = "", options: dict[str, Any] | None = None, **shared: Any) -> Any:
        """Return an unfitted estimator, with the user's `options` set on it.

        An unknown option raises an error that names `key`, the place in `params.yaml`. Of the
        arguments in `shared`, such as a seed, those that the estimator does not take are ignored.
        """
        module, name = self.path.rsplit(".", 1)
        estimator = getattr(import_module(module), name)(**self.settings)
        if self.learner:
            estimator.set_params(manifold=self.learner.build())
        accepted = estimator.get_params()
        # A manifold learner's arguments are offered without their prefix.
        offered = {full.removeprefix("manifold__"): full for full in accepted if full != "manifold"}
        offered = {short: full for short, full in offered.items() if short not in _RESERVED}
        for option, value in (options or {}).items():
            if option not in offered:
                raise RarefoldError(
                    f"{key} has no option {option!r}. {suggestion(option, offered)}"
                )
            estimator.set_params(**{offered[option]: value})
        return estimator.set_params(**{name: shared[name] for name in shared.keys() & accepted})


@dataclass(frozen=True)
class OwnMethod:
    """A class from a library or from the user's module, named by its path in `params.yaml`."""

    path: str

    def load(self) -> Any:
        """Import and return the class, or raise if it is not a scikit-learn estimator."""
        # Rarefold's own classes may have moved since a project or a model stored their paths.
        moved = present_path(self.path) if self.path.startswith("rarefold.") else None
        module, name = (moved or self.path).rsplit(".", 1)
        if name == "IterativeImputer":
            import_module("sklearn.experimental.enable_iterative_imputer")
        try:
            estimator_class = getattr(import_module(module), name)
        except (ImportError, AttributeError, SyntaxError) as error:
            raise RarefoldError(
                f"{self.path} cannot be imported: {error}. Install its package, or put your own "
                "module beside params.yaml."
            ) from None
        if not isinstance(estimator_class, type) or not hasattr(estimator_class, "get_params"):
            raise RarefoldError(f"{self.path} is not the class of a scikit-learn estimator.")
        return estimator_class

    def build(self, key: str = "", options: dict[str, Any] | None = None) -> Any:
        """Return an instance with `options` as its arguments. Errors name the parameter `key`."""
        try:
            return self.load()(**(options or {}))
        except TypeError as error:
            raise RarefoldError(f"{key} does not suit {self.path}: {error}") from None


def is_class_path(name: Any) -> bool:
    """Return whether the value is a dotted path, such as "my_module.MyClass"."""
    return isinstance(name, str) and bool(re.fullmatch(r"([^\W\d]\w*\.)+[^\W\d]\w*", name))


def method_named(table: dict[str, Method], name: str) -> Any:
    """Return the table's built-in method of this name, or else an `OwnMethod` for that path."""
    return table.get(name) or OwnMethod(name)


def options_for(options: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    """Return one method's options. A class's may be under its bare name or its full path."""
    return options.get(name.rsplit(".", 1)[-1], {}) | options.get(name, {})


def _simple_imputer(strategy: str) -> Method:
    return Method("rarefold.impute.simple.TypicalImputer", {"strategy": strategy})


def _imblearn_sampler(method: str, max_rows: int | None = None) -> Method:
    """Return the method that wraps the imbalanced-learn sampler of this name."""
    return Method("rarefold.sampling.adapted.AdaptedOverSampler", {"method": method}, max_rows)


def _manifold_sampler(path: str, **settings: Any) -> Method:
    """Return the method that oversamples in the embedding of the manifold learner at `path`."""
    return Method("rarefold.sampling.manifold.ManifoldOverSampler", learner=Method(path, settings))


# A `max_rows` refuses a method, before it starts, on tables where its time or memory would be
# impractical. docs/table.md lists the limits.
IMPUTERS = {
    "median": _simple_imputer("median"),
    "mean": _simple_imputer("mean"),
    "most_frequent": _simple_imputer("most_frequent"),
    "channels": Method("rarefold.impute.timeseries.TimeSeriesImputer", {"along": "channels"}),
    "time_series": Method("rarefold.impute.timeseries.TimeSeriesImputer"),
    "linear": Method("rarefold.impute.linear.LinearImputer"),
    "regression": Method("rarefold.impute.regression.RegressionImputer"),
    "em": Method("rarefold.impute.em.EMImputer"),
}

SAMPLERS = {
    "random": _imblearn_sampler("random"),
    "smote": _imblearn_sampler("smote"),
    "smote_tomek": _imblearn_sampler("smote_tomek", 300_000),
    "smote_enn": _imblearn_sampler("smote_enn", 300_000),
    "smote_nc": _imblearn_sampler("smote_nc"),
    "borderline_smote": _imblearn_sampler("borderline_smote"),
    "adasyn": _imblearn_sampler("adasyn"),
    "pca": Method("rarefold.sampling.manifold.PCAOverSampler"),
    "autoencoder": Method("rarefold.sampling.autoencoder.AutoencoderOverSampler"),
    "kernel_pca": _manifold_sampler(
        "sklearn.decomposition.KernelPCA", n_components=8, kernel="rbf"
    ),
    "lle": _manifold_sampler(
        "sklearn.manifold.LocallyLinearEmbedding", n_components=4, n_neighbors=10
    ),
    "isomap": _manifold_sampler("sklearn.manifold.Isomap", n_components=4, n_neighbors=10),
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
    "additive": Method("rarefold.classify.additive.AdditiveClassifier"),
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
    "incremental_gmm": Method("rarefold.classify.incremental.IncrementalGMMClassifier"),
    "incremental_svc": Method("rarefold.classify.incremental.IncrementalSVC", max_rows=100_000),
}

# A parameter that is set on the additive classifier in Python turns its name into its path.
ADDITIVE = ("additive", CLASSIFIERS["additive"].path)
# The classifiers that can learn a new batch without refitting on the old rows.
INCREMENTAL = ("incremental_gmm", "incremental_svc")
IMPUTER_NAMES = (*IMPUTERS, "auto", "default")
SAMPLER_NAMES = ("none", *SAMPLERS)
DOWNSAMPLER_NAMES = ("none", *DOWNSAMPLERS)
# In a comparison, class weights stand in the place of a sampler.
REBALANCING_NAMES = ("none", "class_weights", *SAMPLERS)
