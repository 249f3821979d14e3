"""Out-of-fold scores within one estimator's fit."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from rarefold._core.numerics import Array

Fitted = TypeVar("Fitted")


def out_of_fold(
    fit: Callable[[Array], Fitted],
    score: Callable[[Fitted, Array], Array],
    folds: Sequence[tuple[Array, Array]],
) -> Array:
    """Return each row's held-out score, in row order. Each row must be in exactly one test fold.

    >>> values = np.array([1.0, 2.0, 6.0])
    >>> folds = [([0, 1], [2]), ([2], [0, 1])]
    >>> out_of_fold(lambda rows: values[rows].mean(), lambda mean, rows: values[rows] - mean, folds)
    array([-5. , -4. ,  4.5])
    """
    scores = np.concatenate([score(fit(train), test) for train, test in folds])
    positions = np.concatenate([test for _, test in folds])
    return scores[np.argsort(positions)]
