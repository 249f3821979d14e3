"""A filled table as the matrix that a classifier takes."""

from collections.abc import Sequence
from copy import copy
from itertools import combinations, compress
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin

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
from rarefold._legacy.hook import ReadsOldStates
from rarefold.features.dates import DateParts, counts_the_calendar
from rarefold.features.folds import cross_fit
from rarefold.features.grams import Grams, OneHot
from rarefold.features.levels import LevelRates
from rarefold.features.scaling import SCALERS, Scaler
from rarefold.features.sparse_score import SparseScore
from rarefold.schema.conform import TRUTH
from rarefold.schema.training_rows import TrainingRows

# A category with more levels than this has a column only for those in this share of the rows.
FEW_LEVELS, COMMON_SHARE = 20, 0.02
# The lengths of the runs of characters that are read, and scikit-learn's C for their regression.
TEXT_GRAMS, TEXT_STRENGTH = (2, 3, 4, 5), 1.0
LEVEL_GRAMS, LEVEL_STRENGTH = (3, 4), 0.2
# Pairs of the first few such categories are levels too: this role, asking for that resource.
MOST_CROSSED = 10
FIT_ROWS = 200_000
# Far beyond any scaled value seen in training, and within what a tree's float32 holds.
LARGEST = 1e30


class Encoder(ReadsOldStates, CompactState, TransformerMixin, BaseEstimator):
    """Scale numbers, one-hot common levels, and derive numbers from text, dates and other levels.

    A column that was constant in training is left out, so that what it holds later changes no
    prediction. Columns of 0 and 1 are not scaled, since a rare 1 would otherwise outweigh every
    other column in a distance. `free_text` names the columns that are read as language.
    `spectrum` is an unfitted `CountsFeatures` or `ContinuousFeatures`, which takes the channels.

    Attributes
    ----------
    given_scores_ : dict, optional
        Columns of the matrix that are a score of the rare class, and each one's share in a blend.
    """

    # These stay empty unless the table calls for them.
    spectrum_: Any = None
    given_scores_: dict[int, float] | None = None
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
    ) -> None:
        self.scaling = scaling
        self.free_text = free_text
        self.random_state = random_state
        self.spectrum = spectrum

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without the features that read the label, which only `fit_rows` can make safely."""
        frame = pd.DataFrame(X, copy=False)
        self._sort_columns(frame)
        self.derivers_ = []
        self._fit_scaler(frame, np.empty((len(frame), 0)), None, None)
        return self

    def fit_rows(self, rows: TrainingRows) -> Array:
        """Fit, and return the training matrix. No row's features there know its own label."""
        X = rows.X
        many_levels, categories = self._sort_columns(X)
        texts, dates = list(self.free_text), [n for n, t in X.dtypes.items() if t.kind == "M"]
        self.derivers_ = [LevelRates(name) for name in many_levels]
        if many_levels:
            typed = [name for name in many_levels if _is_typed(X[name])]
            blocks = [OneHot(name) for name in dict.fromkeys(many_levels + categories)]
            blocks += [OneHot(*pair) for pair in combinations(many_levels[:MOST_CROSSED], 2)]
            blocks_of_words = [Grams(name, LEVEL_GRAMS) for name in typed]
            self.derivers_.append(
                SparseScore([*blocks, *blocks_of_words], LEVEL_STRENGTH, False, self.random_state)
            )
        if texts:
            words = [Grams(name, TEXT_GRAMS) for name in texts]
            self.derivers_ += [SparseScore(words, TEXT_STRENGTH, True, self.random_state)]
            self.derivers_ += [TextLengths(texts)]
        if self.spectrum:
            self.spectrum_ = copy(self.spectrum)
            self.derivers_.insert(0, self.spectrum_)
        folds = cross_fit(rows, self.random_state) if self.derivers_ else None
        if dates:
            self.derivers_.append(DateParts(dates, by_time=rows.times is not None))
        parts = [deriver.fit_transform(X, folds) for deriver in self.derivers_]
        derived = np.hstack([np.empty((len(X), 0)), *parts])
        self._fit_scaler(X, derived, rows.weights, rows.times)
        if self.spectrum and folds and folds.targets.shape[1] == 1:
            shares, end = self.spectrum_.score_shares, self.spectrum_.width
            self.given_scores_ = {
                len(self.numbers_) + self.derived_.index(slot): share
                for slot, share in enumerate(shares, start=end - len(shares))
                if slot in self.derived_
            }
        return self._matrix(X, derived)

    def _sort_columns(self, frame: pd.DataFrame) -> tuple[list[Any], list[Any]]:
        """Note the numbers, flags and levels. Returns the categories of many levels, and all."""
        self.numbers_: list[Any] = []
        self.flags_: list[Any] = []
        self.levels_: list[tuple[Any, list[Any]]] = []
        self.truths_, many_levels, categories = {}, [], []
        taken = {*self.free_text, *(self.spectrum.columns() if self.spectrum else [])}
        # A dropped channel is the instrument's fault, and says nothing of what it measured.
        taken |= {f"{name}_was_missing" for name in taken}
        names = [name for name in frame.columns.tolist() if name not in taken]
        types = dict(zip(names, columns_of(frame, names).dtypes, strict=True))
        numbers = [name for name in names if is_number(types[name])]
        values = as_floats(columns_of(frame, numbers))
        varies = values.min(axis=0) < values.max(axis=0)
        is_flag = ((values == 0) | (values == 1)).all(axis=0)
        self.flags_ += compress(numbers, varies & is_flag)
        self.numbers_ += compress(numbers, varies & ~is_flag)
        for name in (n for n in names if not is_number(types[n]) and types[n].kind != "M"):
            column = frame[name]
            levels = by_frequency(column)
            meanings = [TRUTH.get(str(level).lower()) for level in levels[:3]]
            if len(levels) == 2 and set(meanings) == {"true", "false"}:
                self.flags_.append(name)
                self.truths_[name] = levels[meanings.index("true")]
            elif len(levels) > FEW_LEVELS:
                common = int((column.value_counts() >= COMMON_SHARE * len(column)).sum())
                self.levels_.append((name, levels[: min(common, FEW_LEVELS)]))
                many_levels.append(name)
            elif len(levels) > 1:
                self.levels_.append((name, levels[1:] if len(levels) == 2 else levels))
                categories.append(name)
        flags = set(self.flags_)
        self.flags_ = [name for name in names if name in flags]
        return many_levels, categories

    def _fit_scaler(self, X: pd.DataFrame, derived: Array, weights: Any, times: Any) -> None:
        survey = evenly(len(X), FIT_ROWS)
        self.derived_ = [slot for slot, values in enumerate(derived.T) if np.ptp(values) > 0]
        if times is not None:
            surveyed, times = X.iloc[survey], times[survey]
            self.following_time_ = [
                name
                for name in (*self.numbers_, *self.flags_)
                if name not in self.truths_
                and counts_the_calendar(surveyed[name].to_numpy(), times)
            ]
            for names in (self.numbers_, self.flags_):
                names[:] = [name for name in names if name not in self.following_time_]
            self.derived_ = [
                slot
                for slot in self.derived_
                if not counts_the_calendar(derived[survey, slot], times)
            ]
        if not (self.numbers_ or self.derived_ or self.flags_ or self.levels_):
            raise RarefoldError(
                "Every column is constant or only follows time, so there is nothing to learn from."
            )
        if self.numbers_ or self.derived_:
            scaler = SCALERS[self.scaling]()
            is_weighted = weights is not None and self.scaling == "standard"
            extra = {"sample_weight": weights[survey]} if is_weighted else {}
            scaler.fit(self._unscaled(X.iloc[survey], derived[survey]), **extra)
            self.scaler_ = Scaler(self.scaling, scaler)

    def transform(self, X: Any) -> Array:
        frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X, copy=False)
        parts = [deriver.transform(frame) for deriver in self.derivers_]
        return self._matrix(frame, np.hstack([np.empty((len(frame), 0)), *parts]))

    def _unscaled(self, frame: pd.DataFrame, derived: Array) -> Array:
        numbers = as_floats(columns_of(frame, self.numbers_))
        return np.hstack([numbers, derived[:, self.derived_]]) if self.derived_ else numbers

    def _matrix(self, frame: pd.DataFrame, derived: Array) -> Array:
        scaled = len(self.numbers_) + len(self.derived_)
        start = scaled + len(self.flags_)
        matrix = np.zeros((len(frame), start + sum(len(levels) for _, levels in self.levels_)))
        if scaled:
            numbers = self.scaler_.transform(self._unscaled(frame, derived))
            np.clip(numbers, -LARGEST, LARGEST, out=matrix[:, :scaled])
        slots = {name: slot for slot, name in enumerate(self.flags_, start=scaled)}
        for name, truth in self.truths_.items():
            matrix[:, slots.pop(name)] = codes_in(frame[name], [truth]) == 0
        if slots:
            matrix[:, list(slots.values())] = as_floats(columns_of(frame, list(slots)))
        for name, levels in self.levels_:
            codes = codes_in(frame[name], levels)
            matrix[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1
            start += len(levels)
        return matrix

    def owners(self) -> list[Any]:
        """For each column of the matrix, the table's column that it comes from, or the first."""
        derived = [name for deriver in self.derivers_ for name in deriver.owners()]
        blocks = [name for name, levels in self.levels_ for _ in levels]
        return [*self.numbers_, *(derived[slot] for slot in self.derived_), *self.flags_, *blocks]


class TextLengths:
    """The log of each text's length, which its weighted words do not show."""

    def __init__(self, names: list[Any]) -> None:
        self.names = names

    def fit_transform(self, X: pd.DataFrame, cross_fit: Any = None) -> Array:
        return self.transform(X)

    def transform(self, X: pd.DataFrame) -> Array:
        return np.log1p(np.column_stack([X[name].str.len().to_numpy(float) for name in self.names]))

    def owners(self) -> list[Any]:
        return self.names


def _is_typed(values: pd.Series) -> bool:
    """Whether levels are made of words, as job titles are, so that like levels can pool."""
    levels = pd.Series(values.dropna().unique()).astype("str")
    return bool(levels.str.fullmatch(r"\S*\d\S*").mean() < 0.5)
