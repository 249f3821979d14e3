"""Giving an object of an earlier release the attributes that it has today.

Objects are upgraded from the inside out, so an object's parts are already up to date. A part from
scikit-learn is a stand-in. Each function leaves an object of today as it is.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from rarefold._legacy.stand_ins import StoredObject
from rarefold.classify.blend import BlendClassifier
from rarefold.classify.boosting import Boosting
from rarefold.classify.extremes import ValueTrees, as_arrays
from rarefold.classify.members import KernelScorer, NeighbourScorer
from rarefold.classify.scores import WeightedScorer
from rarefold.classify.tree_arrays import BoostedTrees, Forest, NamedForest
from rarefold.classify.trees import BoostedScorer, ExtraTreesScorer, ForestScorer
from rarefold.features.encode import Encoder, Scaler
from rarefold.features.spectrum import RidgeScores
from rarefold.impute.regression import LinearPredictor, RegressionImputer
from rarefold.spectra.ridge import linear_lift
from rarefold.spectra.unknown import ClassDistances


def upgrade(loaded: Any) -> None:
    """Bring the attributes of an object that was just loaded up to date."""
    for kind, upgrade_attributes in _UPGRADES.items():
        if isinstance(loaded, kind):
            upgrade_attributes(loaded)


def _set_defaults(loaded: Any, **defaults: Any) -> None:
    for name, value in defaults.items():
        vars(loaded).setdefault(name, value)


def _blend(blend: Any) -> None:
    """Make members of the extra trees and the boosters, which up to format 3 were not members."""
    _set_defaults(blend, rare_rows=None)
    state = vars(blend)
    if "forest_" not in state:
        return
    _set_defaults(blend, kept_=None, ranks_=None)
    if "offset_" in state:
        # Format 1 added one offset to the sum, for its last member.
        weights = np.array([1, *(weight for weight, _ in blend.members_)])
        blend.offsets_ = [0.0] * (len(weights) - 2) + [state.pop("offset_") / weights[-1]]
        blend.shares_ = weights / blend.scale_
        blend.n_features_in_ = len(blend.centre_)
    forest = state.pop("forest_")
    extra_trees = ExtraTreesScorer(forest.n_estimators, forest.random_state, state.pop("ranks_"))
    extra_trees.forest_ = Forest(forest)
    extra_trees.centre_ = state.pop("centre_")
    extra_trees.axes_ = state.pop("axes_")
    others = [
        (weight, BoostedScorer(member) if isinstance(member, Boosting) else member)
        for weight, member in blend.members_
    ]
    blend.members_ = [(1.0, extra_trees), *others]
    blend.offsets_ = [0.0, *blend.offsets_]


def _boosting(boosting: Any) -> None:
    """Copy the trees into arrays. Up to format 3, it was a subclass of scikit-learn's booster."""
    _set_defaults(boosting, levels_={})
    state = vars(boosting)
    if "_predictors" not in state:
        return
    boosting.trees_ = BoostedTrees(boosting)
    boosting.n_iter_ = len(boosting._predictors)
    for name in [name for name in state if name.startswith("_")]:
        del state[name]


def _forest_scorer(member: Any) -> None:
    """Copy a scikit-learn forest into arrays."""
    if hasattr(member, "forest_") and not isinstance(member.forest_, Forest):
        member.forest_ = Forest(member.forest_)


def _value_trees(member: Any) -> None:
    """Copy a fitted scikit-learn regressor into arrays."""
    if hasattr(member, "ranks_"):
        member.regressor = as_arrays(member.regressor)


def _kernel_scorer(member: Any) -> None:
    """Set the kernel that was used before models recorded their own."""
    if hasattr(member, "dual_"):
        _set_defaults(member, rate_=2.1, power_=1)


def _neighbour_scorer(member: Any) -> None:
    """Set the numbers of neighbours that were used while those were training rows."""
    if hasattr(member, "codes_"):
        _set_defaults(member, counts_=(2, 5, 10, 20))


def _ridge_scores(scores: Any) -> None:
    """Turn dual coefficients, one for each training row, into those of `ridge.basis_of`."""
    if "duals" not in vars(scores):
        return
    scores.coefficients = [
        [
            linear_lift(scores.rows[member.view]) @ dual if member.kernel == "linear" else dual
            for member, dual in zip(members, duals, strict=True)
        ]
        for members, duals in zip(scores.members, vars(scores).pop("duals"), strict=True)
    ]


def _class_distances(distances: Any) -> None:
    """Set the number of neighbours that was used while those were training rows."""
    _set_defaults(distances, n_nearest=3)


def _weighted_scorer(scorer: Any) -> None:
    """Copy a stored forest or tree into arrays, and keep the scores that were calibrated."""
    if not hasattr(scorer, "estimator_"):
        return
    # Formats 1 and 2 were calibrated on the logits themselves.
    _set_defaults(scorer, gives_logits_=False)
    if isinstance(scorer.estimator_, StoredObject):
        scorer.estimator_ = NamedForest(scorer.estimator_)


def _encoder(encoder: Any) -> None:
    """Add the arguments that format 1 lacked, and copy a scikit-learn scaler into arrays."""
    _set_defaults(encoder, free_text=(), random_state=0, spectrum=None)
    if hasattr(encoder, "scaler_") and not isinstance(encoder.scaler_, Scaler):
        encoder.scaler_ = Scaler(encoder.scaling, encoder.scaler_)


def _regression_imputer(imputer: Any) -> None:
    """Copy the stored linear models into arrays."""
    models = getattr(imputer, "models_", [])
    for position, (column, predictors, model) in enumerate(models):
        if isinstance(model, StoredObject):
            models[position] = (column, predictors, LinearPredictor(model))


_UPGRADES: dict[type, Callable[[Any], None]] = {
    BlendClassifier: _blend,
    Boosting: _boosting,
    ClassDistances: _class_distances,
    Encoder: _encoder,
    ForestScorer: _forest_scorer,
    KernelScorer: _kernel_scorer,
    NeighbourScorer: _neighbour_scorer,
    RegressionImputer: _regression_imputer,
    RidgeScores: _ridge_scores,
    ValueTrees: _value_trees,
    WeightedScorer: _weighted_scorer,
}
