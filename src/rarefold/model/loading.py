"""`load_model`, which gives a stored model as a scikit-learn estimator."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from rarefold.model.model_file import read_model
from rarefold.model.rare_classifier import RareClassifier
from rarefold.model.rare_regressor import RareRegressor


def load_model(path: str | PathLike[str], trusted: Iterable[Any] = ()) -> Any:
    """Open a model file. It runs no code from the file.

    Parameters
    ----------
    path : path
        A file that a model's `save` or a project wrote.
    trusted : list of classes or of their paths, optional
        Types from outside Rarefold and scikit-learn that the model may hold. Their modules are
        imported, so name only those that you would run. "package.*" names a package's classes.

    Returns
    -------
    RareClassifier or RareRegressor
        Fitted, with the attributes and the order of classes that it was saved with.

    Raises
    ------
    RarefoldError
        If the file is missing, damaged, of a newer format or holds an untrusted type, or if the
        installed libraries make it predict differently from when it was saved.
    """
    model = read_model(Path(path), trusted)
    return (RareRegressor if model.task.forecast_names else RareClassifier)._of(model)
