"""The values that `compare --tune` tries for each method's options."""

from typing import Any

from rarefold.parameters.params import Params

Space = dict[str, list[Any]]
# The grids are judgements: a few values around each default, mostly on a log scale. Finer grids
# would cost search time for differences that a few rare rows cannot resolve.
_C_VALUES = [0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0]
_KERNEL: Space = {"C": _C_VALUES[2:], "gamma": ["scale", 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0]}
_FOREST: Space = {
    "min_samples_leaf": [1, 2, 4, 8, 16],
    "max_features": ["sqrt", 0.2, 0.4, 0.7, 1.0],
}
_NEIGHBOURS = {"k_neighbors": [2, 3, 5, 8, 12]}
_NOISE = {"beta": [0.02, 0.05, 0.1, 0.2, 0.5]}
_EMBEDDING: Space = {**_NOISE, "n_components": [2, 4, 8]}

SPACES: dict[str, Space] = {
    "em": {"n_components": [None, 1, 3], "fill": ["mean", "draw"]},
    "regression": {"n_predictors": [5, 10, 20, 40]},
    **dict.fromkeys(("smote", "smote_tomek", "smote_enn", "smote_nc"), _NEIGHBOURS),
    **dict.fromkeys(("borderline_smote", "adasyn"), _NEIGHBOURS),
    **dict.fromkeys(("kernel_pca", "lle", "isomap"), _EMBEDDING),
    "pca": {**_NOISE, "n_components": [0.8, 0.9, 0.95, 0.99]},
    "autoencoder": {"sigma": [0.2, 0.4, 0.6, 0.9]},
    "gmm": {"n_components": [None, 1, 2, 4], "fill_sparse": [False, True]},
    "tangent": {"shrink": [0.3, 0.6, 0.9], "borrowed": [0.03, 0.1, 0.3], "doubt": [0.0, 2.0, 8.0]},
    "blend": {"n_estimators": [100, 200, 400], "boosting_rounds": [40, 80, 150, 300, 600]},
    **dict.fromkeys(("svm", "incremental_svc"), _KERNEL),
    **dict.fromkeys(("random_forest", "extra_trees", "balanced_forest"), _FOREST),
    "mlp": {"hidden_layer_sizes": [[20], [50], [100], [50, 50]], "alpha": [1e-4, 0.01, 0.1, 1.0]},
    "knn": {"n_neighbors": [3, 5, 9, 15, 25, 45], "weights": ["uniform", "distance"]},
    "naive_bayes": {"var_smoothing": [1e-9, 1e-4, 0.01, 0.1, 1.0]},
    "decision_tree": {"max_depth": [2, 3, 5, 8, None], "min_samples_leaf": [1, 5, 10, 25, 50]},
    "logistic_regression": {"C": [0.001, 0.003, *_C_VALUES]},
    "additive": {"flexibility": [0.25, 0.5, 1.0, 2.0, 4.0]},
    "gradient_boosting": {
        "learning_rate": [0.02, 0.05, 0.1],
        "max_iter": [50, 100, 300],
        "max_leaf_nodes": [4, 8, 16, 31],
        "l2_regularization": [0.0, 3.0, 10.0],
    },
    "incremental_gmm": {"n_components": [1, 2, 4], "shrinkage": [0.1, 1.0, 10.0]},
}


def search_space(params: Params) -> Space:
    """Return the values to try for the options of the project's methods, by dotted key."""
    method_by_section = {
        "impute": params.impute.method,
        "oversample": params.oversample.method,
        "train": params.train.classifier,
    }
    space = {
        f"{section}.options.{method}.{option}": values
        for section, method in method_by_section.items()
        for option, values in SPACES.get(method, {}).items()
    }
    if params.oversample.method != "none":
        space["oversample.ratio"] = [0.1, 0.25, 0.5, 1.0]
    return space
