"""Reading the scikit-learn objects in formats 1 to 3 without building them.

Those formats hold scikit-learn's private classes, which a later release may be unable to build.
Before such a file is loaded, those classes are renamed to the two inert ones here, and
`states.py` then copies their arrays. Only objects that Rarefold itself made are renamed, because
a user's own estimator needs the real ones. skops still audits every type that is left.
"""

from typing import Any

from rarefold._core.numerics import Array
from rarefold.classify.tree_arrays import FOREST_CLASSIFIERS

_FORESTS = {*FOREST_CLASSIFIERS, "ExtraTreeRegressor", "ExtraTreesRegressor", "Tree"}
_BOOSTERS = {"HistGradientBoostingRegressor", "TreePredictor"}
_SCALERS = {"FunctionTransformer", "MinMaxScaler", "RobustScaler", "StandardScaler"}
# For an attribute of one of our classes, as those formats name it, the library classes in it.
_RENAMED = {
    ("BlendClassifier", "forest_"): _FORESTS,
    ("Boosting", "_predictors"): _BOOSTERS,
    ("Encoder", "scaler_"): _SCALERS,
    ("ForestScorer", "forest_"): _FORESTS,
    ("RegressionImputer", "models_"): {"LogisticRegression", "RidgeCV"},
    ("Scored", "estimator_"): _FORESTS,
    ("ValueScorer", "regressor"): _FORESTS | _BOOSTERS,
    ("WeightedScorer", "estimator_"): _FORESTS,
}
# Attributes of forests and boosters that only fitting reads. They are loaded as None.
_ONLY_FOR_FITTING = {
    "_bin_mapper",
    "_feature_subsample_rng",
    "_label_encoder",
    "_loss",
    "_preprocessor",
    "_scorer",
    "base_sampler_",
    "pipelines_",
    "samplers_",
}
_NONE = {
    "__class__": "str",
    "__module__": "builtins",
    "__loader__": "JsonNode",
    "content": "null",
    "is_json": True,
}


class StoredObject:
    """The attributes of a stored scikit-learn object, with none of its behaviour."""


class StoredTree:
    """The arrays of a stored scikit-learn `Tree`, under the names that a real one gives them."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        nodes = state["nodes"]
        if not state["node_count"] == len(nodes) == len(state["values"]):
            raise ValueError("a tree has the wrong count of nodes")
        self.value: Array = state["values"]
        self.children_left = nodes["left_child"]
        self.children_right = nodes["right_child"]
        self.feature = nodes["feature"]
        self.threshold = nodes["threshold"]
        self.impurity = nodes["impurity"]
        self.weighted_n_node_samples = nodes["weighted_n_node_samples"]


def use_stand_ins(schema: Any) -> None:
    """Replace scikit-learn's classes by the stand-ins, in the schema of a skops file."""
    _rename(schema, set())


def _rename(node: Any, renamed: set[str]) -> None:
    """Rename library classes to stand-ins under a node of skops's schema.

    `renamed` has the class names that may be renamed at this place in the schema.
    """
    if isinstance(node, dict) and node.get("__loader__") in ("ObjectNode", "TreeNode"):
        _rename_object(node, renamed)
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            _rename(part, renamed)


def _rename_object(node: dict[str, Any], renamed: set[str]) -> None:
    name = node["__class__"]
    package = node["__module__"].partition(".")[0]
    attributes = node.get("content", {}).get("content")
    if not isinstance(attributes, dict):
        return
    if package == "rarefold":
        if name == "Boosting":
            _forget_fitting(attributes)
        for attribute, value in attributes.items():
            _rename(value, _RENAMED.get((name, attribute), set()))
    elif (
        package in ("sklearn", "imblearn")
        and name in renamed
        and not _has_categorical_splits(attributes)
    ):
        stand_in = StoredTree if name == "Tree" else StoredObject
        node.update(__module__=__name__, __class__=stand_in.__name__, __loader__="ObjectNode")
        _forget_fitting(attributes)
        _rename(list(attributes.values()), renamed)
    else:
        # It stays as it is, but it may hold estimators of ours.
        _rename(list(attributes.values()), set())


def _has_categorical_splits(attributes: dict[str, Any]) -> bool:
    """Return whether this is a tree with categorical splits, which `Forest` cannot copy."""
    setting = attributes.get("categorical_features", _NONE)
    return "tree_" in attributes and setting.get("content") != _NONE["content"]


def _forget_fitting(attributes: dict[str, Any]) -> None:
    """Replace the stored attributes that only fitting reads by None."""
    for name in attributes.keys() & _ONLY_FOR_FITTING:
        attributes[name] = dict(_NONE)
