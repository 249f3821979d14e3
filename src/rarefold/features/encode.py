"""Encoding an imputed table of any kinds of column as one numeric matrix."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from itertools import combinations, compress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler

from rarefold._core.compact import CompactState
from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import (
    Array,
    as_floats,
    by_frequency,
    codes_in,
    columns_of,
    evenly,
    is_number,
)
from rarefold.features.dates import DateParts, follows_time
from rarefold.features.embeddings import TextEncoder
from rarefold.features.levels import LevelRates, feature_folds, named_in
from rarefold.features.meaning import EmbeddingScore
from rarefold.features.ratios import Comparison, Comparisons, find_comparisons
from rarefold.features.sparse import Grams, OneHot, SparseScore, Words
from rarefold.schema.conform import TRUTH
from rarefold.schema.splits import TrainingRows

# The scaling of numeric columns, kept as plain arrays.

SCALERS = {
    "standard": StandardScaler,
    "minmax": MinMaxScaler,
    "robust": RobustScaler,
    "none": FunctionTransformer,
}


class Scaler:
    """The offsets and scales of a fitted scikit-learn scaler, which `scaling` names in `SCALERS`.

    It repeats that scaler's arithmetic, so it rounds in the same way.

    Attributes
    ----------
    offset_, scale_ : ndarray or float
        "minmax" multiplies by the scale and adds the offset. The others subtract the offset and
        divide by the scale.
    """

    def __init__(self, scaling: str, fitted: Any) -> None:
        self.scaling = scaling
        self.scale_: Any
        if scaling == "none":
            self.offset_ = 0.0
            self.scale_ = 1.0
        else:
            offset_name = {"standard": "mean_", "minmax": "min_", "robust": "center_"}[scaling]
            self.offset_ = getattr(fitted, offset_name)
            self.scale_ = fitted.scale_

    def transform(self, X: Array) -> Array:
        """Return the scaled columns."""
        if self.scaling == "minmax":
            return X * self.scale_ + self.offset_
        return (X - self.offset_) / self.scale_


# Encoding an imputed table of any kinds of column as one numeric matrix.

# A column with more categories than this is target-encoded, so that the matrix stays narrow. Only
# its categories that have at least `FREQUENT_FRACTION` of the rows are also one-hot encoded.
FEW_LEVELS = 20
FREQUENT_FRACTION = 0.02
# The lengths of the character n-grams of free text, and scikit-learn's C for their regression.
TEXT_GRAMS = (2, 3, 4, 5)
TEXT_C = 1.0
# The same for columns of many categories. Most categories have few rows, so the penalty is larger.
CATEGORY_GRAMS = (3, 4)
CATEGORY_C = 0.2
# Pairs of such columns are encoded too, such as a role with the resource that it asks for. Their
# number grows with the square of the columns, so only the first few are paired.
MOST_CROSSED = 10
# A subsample of this size is enough to fit the scaler.
FIT_ROWS = 200_000
# An early fold has seen few events, so their log-rates hardly vary. Scaled by that, the later ones
# would be huge outliers, whose scores would flatten the calibration.
MIN_LOG_RATE_SCALE = 0.5
# Far beyond any scaled value seen in training, and within what a tree's float32 holds.
LARGEST = 1e30


class Encoder(CompactState, TransformerMixin, BaseEstimator):
    """Scale numbers, one-hot encode categories, and derive features from text, dates and spectra.

    The matrix has the scaled numbers, the scaled derived features, the 0/1 flags and the one-hot
    columns, in that order. Flags are not scaled, since a rare 1 would otherwise outweigh every
    other column in a distance. A column that was constant in training is left out, so that what
    it holds later changes no prediction.

    Parameters
    ----------
    scaling : {"standard", "minmax", "robust", "none"}, default="standard"
        How numbers are scaled.
    free_text : sequence, default=()
        The names of the columns that hold free text.
    random_state : int, default=0
        The seed of the folds and subsamples.
    spectrum : CountsFeatures or ContinuousFeatures, optional
        An unfitted encoder for the columns that are a spectrum's channels.
    with_history : sequence, default=()
        The categories whose earlier labels are columns already. They are not target-encoded, which
        would show a row the labels of later ones.
    compared : sequence, optional
        The numbers among which ratios and differences are looked for.
    log_rates : sequence, optional
        The history's columns about earlier events, which are never scaled up by much.
    pools_rare_levels : bool, default=False
        Whether the categories that a model may not store all score alike, as an equation needs.
    text_encoder : str, optional
        The name or the folder of a pretrained encoder, which also reads the free text.

    Attributes
    ----------
    numbers_, flags_ : list
        The names of the numeric columns and of the 0/1 or true/false columns.
    truths_ : dict
        For each true/false column that is not numeric, the value that means true.
    levels_ : list of (name, list)
        Each categorical column, with its categories that are one-hot encoded. One that too few
        rows have to be stored is 0 in all those columns.
    derivers_ : list
        The encoders that derive features. Each has `fit_transform`, `transform` and `owners`.
    derived_ : list of int
        The positions, among all their features, of those that are used.
    following_time_ : list
        The columns that were left out because they only rise or fall with time.
    given_scores_ : dict, optional
        The matrix columns that already score the rare class, and each one's weight in a blend.
        It is for the classifier's fit, and is not stored.
    """

    # These stay empty unless the table calls for them.
    spectrum_: Any = None
    with_history: Sequence[Any] = ()
    compared: Sequence[Any] = ()
    log_rates: Sequence[Any] = ()
    pools_rare_levels = False
    text_encoder: str | None = None
    given_scores_: dict[Any, float] | None = None
    derivers_: Sequence[Any] = ()
    derived_: Sequence[int] = ()
    following_time_: Sequence[Any] = ()
    truths_: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        scaling: str = "standard",
        free_text: Sequence[Any] = (),
        random_state: int = 0,
        spectrum: Any = None,
        with_history: Sequence[Any] = (),
        compared: Sequence[Any] = (),
        log_rates: Sequence[Any] = (),
        pools_rare_levels: bool = False,
        text_encoder: str | None = None,
    ) -> None:
        self.scaling = scaling
        self.free_text = free_text
        self.random_state = random_state
        self.spectrum = spectrum
        self.with_history = with_history
        self.compared = compared
        self.log_rates = log_rates
        self.pools_rare_levels = pools_rare_levels
        self.text_encoder = text_encoder

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit as `fit_transform` does."""
        self.fit_transform(X, y)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit on rows that have no times or groups, and return their matrix as `fit_rows` does.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Rows without missing numbers.
        y : array-like of shape (n_samples,), optional
            Their classes. Without them, numbers and categories are encoded and nothing is derived.

        Returns
        -------
        ndarray of shape (n_samples, n_columns)
        """
        frame = pd.DataFrame(X, copy=False)
        if y is not None:
            _, codes, counts = np.unique(np.ravel(y), return_inverse=True, return_counts=True)
            if len(counts) == 2 and counts[1] > counts[0]:
                codes = 1 - codes
            return self.fit_rows(TrainingRows(frame, codes, np.arange(len(frame))))
        self._assign_columns(frame)
        self.derivers_ = []
        self._select_and_fit_scaler(frame, np.empty((len(frame), 0)), None, None)
        return self.transform(frame)

    def fit_rows(self, rows: TrainingRows) -> Array:
        """Fit everything, and return the training matrix.

        Features that are learned from the labels are out of fold in this matrix, so it differs
        from what `transform` gives for the same rows.
        """
        X = rows.X
        high_cardinality, low_cardinality = self._assign_columns(X)
        self.derivers_ = []
        if self.spectrum:
            self.spectrum_ = copy(self.spectrum)
            self.derivers_.append(self.spectrum_)
        if high_cardinality:
            blocks = self._category_blocks(X, high_cardinality, low_cardinality)
            score = SparseScore(blocks, CATEGORY_C, balanced=False, seed=self.random_state)
            self.derivers_ += [*map(LevelRates, high_cardinality), score]
        if len(self.free_text):
            self.derivers_ += [self._text_score(), TextLengths(list(self.free_text))]
            if self.text_encoder:
                encoder = TextEncoder(self.text_encoder)
                self.derivers_ += [
                    EmbeddingScore(name, encoder, self.random_state) for name in self.free_text
                ]
        folds = feature_folds(rows, self.random_state) if self.derivers_ else None
        dates = [name for name, dtype in X.dtypes.items() if dtype.kind == "M"]
        if dates:
            self.derivers_.append(DateParts(dates, by_time=rows.times is not None))
        if amounts := [name for name in self.compared if name in self.numbers_]:
            self.derivers_ += find_comparisons(rows, amounts, [name for name, _ in self.levels_])
        features = [deriver.fit_transform(X, folds) for deriver in self.derivers_]
        derived = np.hstack([np.empty((len(X), 0)), *features])
        self._select_and_fit_scaler(X, derived, rows.weights, rows.times)
        if self.spectrum and folds:
            self.given_scores_ = self._spectrum_score_weights(folds.targets.shape[1])
        return self._matrix(X, derived)

    def transform(self, X: Any) -> Array:
        """Return the numeric matrix for rows without missing numbers."""
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)
        features = [deriver.transform(frame) for deriver in self.derivers_]
        return self._matrix(frame, np.hstack([np.empty((len(frame), 0)), *features]))

    def owners(self) -> list[Any]:
        """Return, for each column of the matrix, the name of the table's column that it comes from.

        A feature that is made from several columns is credited to one of them.
        """
        sources = [name for deriver in self.derivers_ for name in deriver.owners()]
        derived = [sources[position] for position in self.derived_]
        one_hot = [name for name, categories in self.levels_ for _ in categories]
        return [*self.numbers_, *derived, *self.flags_, *one_hot]

    @property
    def comparisons(self) -> list[Comparison]:
        """The ratios and differences that are among the features."""
        found = [deriver for deriver in self.derivers_ if isinstance(deriver, Comparisons)]
        return found[0].kept if found else []

    def scaling_line(self, width: int) -> tuple[Array, Array]:
        """Return the factor and the shift that scaling applies to each of the `width` columns."""
        factor = np.ones(width)
        shift = np.zeros(width)
        if n_scaled := len(self.numbers_) + len(self.derived_):
            scale = self.scaler_.scale_
            factor[:n_scaled] = scale if self.scaling == "minmax" else 1 / scale
            shift[:n_scaled] = self.scaler_.transform(np.zeros(n_scaled))
        return factor, shift

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        state.pop("given_scores_", None)  # a model's file cannot hold its keys, which may be tuples
        return state

    def _category_blocks(
        self, X: pd.DataFrame, high_cardinality: list[Any], low_cardinality: list[Any]
    ) -> list[Any]:
        """Return the sparse encoders from which all the categories get one score."""
        one_hot = partial(OneHot, only_named=self.pools_rare_levels)
        blocks: list[Any] = [one_hot(name) for name in high_cardinality + low_cardinality]
        blocks += [one_hot(*pair) for pair in combinations(high_cardinality[:MOST_CROSSED], 2)]
        spelled = [] if self.pools_rare_levels else high_cardinality
        return blocks + [Grams(name, CATEGORY_GRAMS) for name in spelled if _has_words(X[name])]

    def _text_score(self) -> SparseScore:
        """Return the encoder that gives all the columns of free text one score."""
        blocks = [Grams(name, TEXT_GRAMS) for name in self.free_text]
        return SparseScore(blocks, TEXT_C, balanced=True, seed=self.random_state)

    def _spectrum_score_weights(self, n_rare_classes: int) -> dict[Any, float]:
        """Return the matrix column that holds the spectrum's score, with its weight in a blend.

        With several rare classes the key is a tuple, with a column for each class.
        """
        # The spectrum is the first deriver, and its scores are its last features.
        positions = range(self.spectrum_.width - self.spectrum_.n_scores, self.spectrum_.width)
        if not set(positions) <= set(self.derived_):
            return {}
        columns = tuple(len(self.numbers_) + self.derived_.index(index) for index in positions)
        if len(columns) < n_rare_classes:
            # One score for many classes names none. It stays, so that all folds have like members.
            return {columns * (n_rare_classes + 1): 0.0}
        return {columns if len(columns) > 1 else columns[0]: self.spectrum_.score_shares[0]}

    def _assign_columns(self, frame: pd.DataFrame) -> tuple[list[Any], list[Any]]:
        """Set `numbers_`, `flags_`, `truths_` and `levels_` from the columns' types and values.

        Return the names of the categorical columns with many categories, and of those with few.
        """
        self.levels_: list[tuple[Any, list[Any]]] = []
        self.truths_ = {}
        high_cardinality = []
        low_cardinality = []
        excluded = {*self.free_text, *(self.spectrum.columns() if self.spectrum else [])}
        # A dropped channel is the instrument's fault, and says nothing of what it measured.
        excluded |= {f"{name}_was_missing" for name in excluded}
        names = [name for name in frame.columns.tolist() if name not in excluded]
        dtypes = dict(zip(names, columns_of(frame, names).dtypes, strict=True))
        numeric = [name for name in names if is_number(dtypes[name])]
        values = as_floats(columns_of(frame, numeric))
        varies = values.min(axis=0) < values.max(axis=0)
        is_flag = ((values == 0) | (values == 1)).all(axis=0)
        flags = set(compress(numeric, varies & is_flag))
        self.numbers_: list[Any] = list(compress(numeric, varies & ~is_flag))
        for name in names:
            if is_number(dtypes[name]) or dtypes[name].kind == "M":
                continue
            column = frame[name]
            categories = by_frequency(column)
            meanings = [TRUTH.get(str(category).lower()) for category in categories[:2]]
            if len(categories) == 2 and set(meanings) == {"true", "false"}:
                flags.add(name)
                self.truths_[name] = categories[meanings.index("true")]
            elif len(categories) > FEW_LEVELS:
                n_frequent = int((column.value_counts() >= FREQUENT_FRACTION * len(column)).sum())
                self.levels_.append((name, named_in(column)[: min(n_frequent, FEW_LEVELS)]))
                if name not in self.with_history:
                    high_cardinality.append(name)
            elif len(categories) > 1:
                named = named_in(column)
                self.levels_.append(
                    (name, named[1:] if len(named) == len(categories) == 2 else named)
                )
                low_cardinality.append(name)
        self.flags_: list[Any] = [name for name in names if name in flags]
        return high_cardinality, low_cardinality

    def _select_and_fit_scaler(
        self, X: pd.DataFrame, derived: Array, weights: Any, times: Any
    ) -> None:
        """Drop constant derived features and whatever only follows `times`, and fit the scaler."""
        subsample = evenly(len(X), FIT_ROWS)
        self.derived_ = [index for index, values in enumerate(derived.T) if np.ptp(values) > 0]
        if times is not None:
            self._drop_time_followers(X.iloc[subsample], derived[subsample], times[subsample])
        if not (self.numbers_ or self.derived_ or self.flags_ or self.levels_):
            raise RarefoldError(
                "Every column is constant or only follows time, so there is nothing to learn from."
            )
        if self.numbers_ or self.derived_:
            scaler = SCALERS[self.scaling]()
            is_weighted = weights is not None and self.scaling == "standard"
            weighting = {"sample_weight": weights[subsample]} if is_weighted else {}
            scaler.fit(self._unscaled(X.iloc[subsample], derived[subsample]), **weighting)
            self.scaler_ = Scaler(self.scaling, scaler)
            if self.scaling in ("standard", "robust"):
                rates = np.flatnonzero([name in self.log_rates for name in self.numbers_])
                scale = self.scaler_.scale_
                scale[rates] = np.maximum(scale[rates], MIN_LOG_RATE_SCALE)

    def _drop_time_followers(self, X: pd.DataFrame, derived: Array, times: Array) -> None:
        """Leave out what only rises or falls with time, since later rows would be out of range."""
        self.following_time_ = [
            name
            for name in (*self.numbers_, *self.flags_)
            if name not in self.truths_ and follows_time(X[name].to_numpy(), times)
        ]
        self.numbers_ = [name for name in self.numbers_ if name not in self.following_time_]
        self.flags_ = [name for name in self.flags_ if name not in self.following_time_]
        self.derived_ = [
            index for index in self.derived_ if not follows_time(derived[:, index], times)
        ]

    def _unscaled(self, frame: pd.DataFrame, derived: Array) -> Array:
        """Return the scaler's input: the numeric columns, and the derived features in use."""
        numbers = as_floats(columns_of(frame, self.numbers_))
        return np.hstack([numbers, derived[:, self.derived_]]) if self.derived_ else numbers

    def _matrix(self, frame: pd.DataFrame, derived: Array) -> Array:
        """Assemble the matrix from a table and all the features that were derived from it."""
        n_scaled = len(self.numbers_) + len(self.derived_)
        n_one_hot = sum(len(categories) for _, categories in self.levels_)
        matrix = np.zeros((len(frame), n_scaled + len(self.flags_) + n_one_hot))
        if n_scaled:
            numbers = self.scaler_.transform(self._unscaled(frame, derived))
            np.clip(numbers, -LARGEST, LARGEST, out=matrix[:, :n_scaled])
        flag_columns = {name: column for column, name in enumerate(self.flags_, start=n_scaled)}
        for name, true_value in self.truths_.items():
            matrix[:, flag_columns.pop(name)] = codes_in(frame[name], [true_value]) == 0
        if flag_columns:
            numeric_flags = as_floats(columns_of(frame, list(flag_columns)))
            matrix[:, list(flag_columns.values())] = numeric_flags
        start = n_scaled + len(self.flags_)
        for name, categories in self.levels_:
            indices = codes_in(frame[name], categories)
            matrix[np.flatnonzero(indices >= 0), start + indices[indices >= 0]] = 1
            start += len(categories)
        return matrix


class TextLengths:
    """The log of the length of each text column in `names`, which TF-IDF normalises away."""

    def __init__(self, names: list[Any]) -> None:
        self.names = names

    def fit_transform(self, X: pd.DataFrame, folds: Any = None) -> Array:
        """Return `transform`, since there is nothing to learn."""
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        """Return log(1 + the number of characters), with a column for each text column."""
        return np.log1p(np.column_stack([X[name].str.len().to_numpy(float) for name in self.names]))

    def owners(self) -> list[Any]:
        """Return the name of each feature's source column."""
        return self.names


def _has_words(values: pd.Series) -> bool:
    """Return whether most categories are words, such as job titles, and not codes with digits.

    Similar words tend to mean similar things, so their character n-grams are worth encoding.
    """
    categories = pd.Series(values.dropna().unique()).astype("str")
    return bool(categories.str.fullmatch(r"\S*\d\S*").mean() < 0.5)


# The additive model's encoder, in which no feature joins one column with another.

# The C of the regression on words. Rows are not normalised, so it is far below that of n-grams.
WORDS_C = 0.0006


class AdditiveEncoder(Encoder):
    """An `Encoder` whose learned scores are sums of one number for each category and each word.

    It has no pairs of categories and no character n-grams. `given_scores_` marks those scores, so
    that the classifier gives each a straight line and the sums stay sums.
    """

    def fit_rows(self, rows: TrainingRows) -> Array:
        matrix = super().fit_rows(rows)
        sources = [deriver for deriver in self.derivers_ for _ in deriver.owners()]
        self.given_scores_ = {
            len(self.numbers_) + offset: 1.0
            for offset, position in enumerate(self.derived_)
            if isinstance(sources[position], SparseScore)
        }
        return matrix

    def _category_blocks(
        self, X: pd.DataFrame, high_cardinality: list[Any], low_cardinality: list[Any]
    ) -> list[Any]:
        return [OneHot(name, only_named=True) for name in high_cardinality + low_cardinality]

    def _text_score(self) -> SparseScore:
        blocks = [Words(name) for name in self.free_text]
        return SparseScore(blocks, WORDS_C, balanced=True, seed=self.random_state)
