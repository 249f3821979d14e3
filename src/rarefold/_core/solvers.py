"""Logistic regressions, in the arguments that the installed scikit-learn takes.

Release 1.10 deprecates `C` for `alpha`, and the liblinear solver for new ones that 1.9 lacks.
"""

from inspect import signature
from threading import Lock
from typing import Any, Self

from sklearn.linear_model import LogisticRegression

_TAKES_ALPHA = "alpha" in signature(LogisticRegression).parameters


class _Liblinear(LogisticRegression):
    """One fit at a time, since liblinear's random numbers are shared by all threads."""

    _LOCK = Lock()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        with self._LOCK:
            return super().fit(X, y, sample_weight)


def logistic(C: float, **settings: Any) -> LogisticRegression:
    """Return a logistic regression whose penalty has the strength 1 / C."""
    penalty = {"alpha": 1 / C} if _TAKES_ALPHA else {"C": C}
    return LogisticRegression(**penalty, **settings)


def lasso_logistic(C: float) -> LogisticRegression:
    """Return a logistic regression with an L1 penalty. A rough fit is enough to rank rows."""
    if _TAKES_ALPHA:
        return logistic(C, l1_ratio=1, tol=1e-3, random_state=0)
    return _Liblinear(C=C, l1_ratio=1, solver="liblinear", tol=0.01, random_state=0)


def sparse_logistic(C: float, **settings: Any) -> LogisticRegression:
    """Return a logistic regression for a sparse matrix of very many columns, fitted roughly."""
    if _TAKES_ALPHA:
        return logistic(C, solver="newton-cg", **settings)
    return _Liblinear(C=C, solver="liblinear", dual=True, tol=0.5, max_iter=1_000, **settings)
