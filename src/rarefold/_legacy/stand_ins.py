"""Reading the scikit-learn objects in formats 1 to 3 without building them.

Those formats hold scikit-learn's private classes, which a later release may be unable to build.
Before such a file is loaded, those classes are renamed to the two inert ones here, and
`states.py` then copies their arrays. Only objects that Rarefold itself made are renamed, because
a user's own estimator needs the real ones. skops still audits every type that is left.
"""

import io
import json
import zipfile
from typing import Any

from rarefold._core.numerics import Array
from rarefold.classify.forests import FOREST_CLASSIFIERS

SCHEMA = "schema.json"

_FORESTS = {*FOREST_CLASSIFIERS, "ExtraTreeRegressor", "ExtraTreesRegressor", "Tree"}
_BOOSTERS = {"HistGradientBoostingRegressor", "TreePredictor"}
_SCALERS = {"FunctionTransformer", "MinMaxScaler", "RobustScaler", "StandardScaler"}
# For an attribute of one of our classes, the library classes that are renamed in it.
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


STAND_INS = [f"{__name__}.{kind.__name__}" for kind in (StoredObject, StoredTree)]


def with_stand_ins(content: bytes) -> bytes:
    """Return a skops file in which the stand-ins replace scikit-learn's classes."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        text = archive.read(SCHEMA)
        if b'"sklearn.' not in text:
            return content
        schema = json.loads(text)
        if not _rename(schema, set()):
            return content
        rewritten = io.BytesIO()
        with zipfile.ZipFile(rewritten, "w") as copy:
            copy.writestr(SCHEMA, json.dumps(schema))
            for name in sorted(set(archive.namelist()) - {SCHEMA}):
                copy.writestr(name, archive.read(name))
    return rewritten.getvalue()


def _rename(node: Any, renamed: set[str]) -> int:
    """Rename library classes to stand-ins under a node of skops's schema, and return their count.

    `renamed` has the class names that may be renamed at this place in the schema.
    """
    if isinstance(node, list):
        return sum(_rename(item, renamed) for item in node)
    if not isinstance(node, dict):
        return 0
    if node.get("__loader__") not in ("ObjectNode", "TreeNode"):
        return sum(_rename(value, renamed) for value in node.values())

    name = node["__class__"]
    package = node["__module__"].partition(".")[0]
    attributes = node.get("content", {}).get("content")
    if not isinstance(attributes, dict):
        return 0
    if package == "rarefold":
        if name == "Boosting":
            _forget_fitting(attributes)
        return sum(
            _rename(value, _RENAMED.get((name, attribute), set()))
            for attribute, value in attributes.items()
        )
    if (
        package not in ("sklearn", "imblearn")
        or name not in renamed
        or _has_categorical_splits(attributes)
    ):
        # It stays as it is, but it may hold estimators of ours.
        return _rename(list(attributes.values()), set())

    stand_in = StoredTree if name == "Tree" else StoredObject
    node.update(__module__=__name__, __class__=stand_in.__name__, __loader__="ObjectNode")
    _forget_fitting(attributes)
    return 1 + _rename(list(attributes.values()), renamed)


def _has_categorical_splits(attributes: dict[str, Any]) -> bool:
    """Return whether this is a tree with categorical splits, which `Forest` cannot copy."""
    setting = attributes.get("categorical_features", _NONE)
    return "tree_" in attributes and setting.get("content") != _NONE["content"]


def _forget_fitting(attributes: dict[str, Any]) -> None:
    """Replace the stored attributes that only fitting reads by None."""
    for name in attributes.keys() & _ONLY_FOR_FITTING:
        attributes[name] = dict(_NONE)
