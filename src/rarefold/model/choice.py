"""The choice between the two kinds of model."""

from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.rare_regressor import RareRegressor
from rarefold.model.table_model import TableModel
from rarefold.parameters.params import Params


def model_for(params: Params) -> TableModel:
    """Return the unfitted model that a project's parameters describe."""
    return (RareRegressor if params.data.value else RareClassifier).from_params(params)
