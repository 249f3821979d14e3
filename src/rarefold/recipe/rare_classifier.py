"""The whole pipeline as one scikit-learn classifier."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from rarefold.errors import RarefoldError, suggestion
from rarefold.recipe.fitting import decide, fit_steps, held_out_scores, score_rows
from rarefold.recipe.params import Params
from rarefold.recipe.pipeline import build_pipeline, check_scale
from rarefold.recipe.splits import Splitter, find_units, row_hashes
from rarefold.tables.cells import Cells
from rarefold.tables.columns import Array, draw_seed, generator, unused_name
from rarefold.tables.options import Reading
from rarefold.tables.parse import TEXT, Parser
from rarefold.tables.roles import choose_features
from rarefold.tables.schema import Schema


class RareClassifier(ClassifierMixin, BaseEstimator):
    """Impute, rebalance, classify, calibrate and choose a threshold, on a raw DataFrame.

    Gaps and text columns are welcome; dates and identifiers are left out. The parameters take
    the values of their keys in `params.yaml`, and have the same defaults.

    Parameters
    ----------
    imputer : str, default="median"
    sampler : str, default="none"
    classifier : str, default="blend"
    class_weight : "balanced", dict, float or None, default="balanced"
        A number is the weight of a rare row against a common one.
    calibration : {"sigmoid", "isotonic"}, default="sigmoid"
    threshold : str, float or dict, default="balanced_accuracy"
        A rule, a fixed probability, or a rule with its settings, such as
        ``{"rule": "cost", "miss_cost": 20}``.
    folds : int, default=5
        The calibration and the threshold come from the held-out rows of these folds.
    pos_label : label, optional
        Of two classes, the one that the threshold rule speaks of. By default the rarer.
    settings : dict, optional
        Any other keys of `params.yaml`, such as ``{"oversample.ratio": 0.5}``.
    random_state : int, Generator or RandomState, default=0

    Attributes
    ----------
    threshold_ : float or ndarray
        With two classes, `pos_label_` is predicted from this probability of it. With more, one
        threshold for each class.
    pipeline_ : Pipeline
        The fitted steps, without the sampler.

    Examples
    --------
    >>> table = pd.DataFrame({"dose": [*range(59), None], "site": ["a", "b", None] * 20})
    >>> label = ["ill"] * 10 + ["well"] * 50
    >>> model = RareClassifier(classifier="logistic_regression").fit(table, label)
    >>> model.predict(table.iloc[[0, 40]]).tolist()
    ['ill', 'well']
    """

    def __init__(
        self,
        *,
        imputer: str = "median",
        sampler: str = "none",
        classifier: str = "blend",
        class_weight: Any = "balanced",
        calibration: str = "sigmoid",
        threshold: Any = "balanced_accuracy",
        folds: int = 5,
        pos_label: Any = None,
        settings: dict[str, Any] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.imputer = imputer
        self.sampler = sampler
        self.classifier = classifier
        self.class_weight = class_weight
        self.calibration = calibration
        self.threshold = threshold
        self.folds = folds
        self.pos_label = pos_label
        self.settings = settings
        self.random_state = random_state

    def _params(self) -> Params:
        rule, seed = _plain(self.threshold), _plain(self.random_state)
        if not isinstance(rule, dict):
            rule = {"rule": rule} if isinstance(rule, str) else {"rule": "fixed", "value": rule}
        chosen = {
            "seed": seed if isinstance(seed, int) else draw_seed(generator(seed)),
            "impute.method": self.imputer,
            "oversample.method": self.sampler,
            "train.classifier": self.classifier,
            "train.class_weight": self.class_weight,
            "train.calibration": self.calibration,
            "train.threshold": rule,
            "train.folds": self.folds,
        }
        return Params().changed(_plain({**chosen, **(self.settings or {})}))

    def _cells(self, X: Any, reset: bool) -> Cells:
        if isinstance(X, pd.DataFrame):
            validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = pd.DataFrame(validate_data(self, X, reset=reset, ensure_all_finite="allow-nan"))
        return Cells.from_frame(X)

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows that share one of `groups`, like repeated rows, stay in one fold."""
        params, cells = self._params(), self._cells(X, reset=True)
        codes = self._encode(y)
        check_consistent_length(cells.rows, codes, groups)
        declared = X.select_dtypes("category").columns if isinstance(X, pd.DataFrame) else []
        # Dates are left out, so the order of day and month is of no account.
        parser = Parser(Reading(dayfirst=True, keep_case=True))
        table = parser.parse(
            cells, dict.fromkeys(cells.names) | {str(one): TEXT for one in declared}
        )
        features, left_out = choose_features(table, keep=params.data.keep)
        names = [str(label) for label in self.classes_[self.order_]]
        self.schema_ = Schema(
            features,
            unused_name("class", table),
            names,
            {},
            left_out=left_out,
            reading=parser.reading,
        )

        rows = self.schema_.conform(table)
        check_scale(params, np.bincount(codes))
        pipeline = build_pipeline(params, self.schema_)
        units = find_units(
            row_hashes(rows), None if groups is None else pd.Series(np.asarray(groups))
        )
        held_out = held_out_scores(pipeline, rows, Splitter(codes, units), params, names)
        self.decision_ = decide(*held_out, params)
        self.pipeline_ = fit_steps(pipeline, rows, codes)
        thresholds = self.decision_.thresholds
        self.threshold_ = float(thresholds[1]) if len(names) == 2 else thresholds
        return self

    def _encode(self, y: Any) -> Array:
        """Class codes. Of two classes, the rare one is 1."""
        if y is None:
            raise RarefoldError("RareClassifier requires y to be passed, but the target y is None.")
        y = column_or_1d(y, warn=True)
        if pd.isna(y).any():
            raise RarefoldError("Some labels are missing (NaN). Leave those rows out.")
        check_classification_targets(y)
        self.classes_, codes, counts = np.unique(y, return_inverse=True, return_counts=True)
        if len(counts) < 2:
            raise RarefoldError("The labels hold one class or none, and a classifier needs two.")
        self.order_ = np.arange(len(counts))
        if len(counts) == 2:
            labels, rarer = self.classes_.tolist(), int(counts[1] <= counts[0])
            self.pos_label_ = labels[rarer] if self.pos_label is None else self.pos_label
            if self.pos_label_ not in labels:
                hint = suggestion(self.pos_label, labels)
                raise RarefoldError(f"pos_label cannot be {self.pos_label!r}. {hint}")
            self.order_ = np.array([0, 1] if self.pos_label_ == labels[1] else [1, 0])
        return self.order_[codes]

    def _probabilities(self, X: Any) -> Array:
        check_is_fitted(self, "pipeline_")
        schema = self.schema_
        if isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_"):
            known = list(self.feature_names_in_)
            X = X[known] if set(known) <= set(X.columns) else X
        cells = self._cells(X, reset=False)
        cells.table = cells.table.rename_columns(
            list(getattr(self, "feature_names_in_", cells.names))
        )
        rows = schema.conform(schema.typed(cells, schema.parser()))
        return self.decision_.probabilities(score_rows(self.pipeline_, rows))

    def predict_proba(self, X: Any) -> Array:
        """Calibrated probabilities, in the order of `classes_`."""
        return self._probabilities(X)[:, self.order_]

    def predict(self, X: Any) -> Array:
        """The class that follows from `predict_proba` and `threshold_`."""
        probabilities = self._probabilities(X)
        return self.classes_[self.order_[self.decision_.predict(probabilities)]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _plain(value: Any) -> Any:
    """NumPy's scalars, which a parameter search hands over, as Python's."""
    if isinstance(value, dict):
        return {_plain(key): _plain(one) for key, one in value.items()}
    return value.item() if isinstance(value, np.generic) else value
