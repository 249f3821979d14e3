"""The steps from conformed rows to an uncalibrated score."""

from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from rarefold._core.compact import CompactState
from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, columns_of
from rarefold.classify.scores import StrongSources
from rarefold.features.embeddings import TextEncoder
from rarefold.features.meaning import EmbeddingScore
from rarefold.schema.channels import COUNTS
from rarefold.schema.sampled import hard_table, to_learn
from rarefold.schema.splits import VALUE, TrainingRows

# Rows are scored in chunks of at most this size, to bound the memory that their features take.
CHUNK_CELLS = 2_000_000
CHUNK_ROWS = 100_000


@dataclass
class Steps(CompactState):
    """The steps that impute, add noise, resample, encode and classify. An unused step is None.

    Attributes
    ----------
    classes : list of str
        The classes' names, in the order of the class indices.
    inputs : list of str
        The columns that the steps read.
    unfilled : list of str
        The text and date columns. They are not imputed, since the encoder uses their missingness.
    context : list of str
        The time and group columns, if the imputer reads them.
    pools_rows : bool
        Whether they were fitted by a release whose own methods store no row and no rare level.
    """

    classes: list[str]
    inputs: list[str]
    unfilled: list[str]
    context: list[str]
    imputer: Any
    augmenter: Any
    downsampler: Any
    oversampler: Any
    encoder: Any
    classifier: Any
    pools_rows: bool = field(default=False, kw_only=True)

    # The record of each network that `resample` has just trained. It is not stored.
    searches_ = ()

    def fit(self, rows: TrainingRows) -> Self:
        """Return a fitted copy. These steps stay unfitted."""
        steps = replace(self)
        imputed = steps.fit_imputer(rows)
        augmented = steps.fit_augmenter(imputed)
        resampled, _ = steps.resample(augmented)
        steps.fit_classifier(resampled)
        return steps

    @property
    def member_weights(self) -> Array | None:
        """The weights of a fitted blend's members, or None for any other classifier."""
        return self.classifier.estimator_.shares_ if self.classifier.has_members else None

    @property
    def text_encoder(self) -> TextEncoder | None:
        """The pretrained encoder that the fitted steps need, if any."""
        derivers = getattr(self.encoder, "derivers_", ())
        return next((one.encoder for one in derivers if isinstance(one, EmbeddingScore)), None)

    def with_member_weights(self, weights: Array | None) -> Self:
        """Return the fitted steps with these weights for a blend's members, if any are given."""
        if weights is None:
            return self
        classifier = copy(self.classifier)
        classifier.estimator_ = copy(classifier.estimator_)
        classifier.estimator_.shares_ = weights
        return replace(self, classifier=classifier)

    def fit_imputer(self, rows: TrainingRows) -> TrainingRows:
        """Fit the imputer in place, and return the rows with their missing values imputed."""
        if self.imputer is not None:
            self.imputer = clone(self.imputer).fit(self.imputer_columns(rows.X))
        return replace(rows, X=self.fill(rows.X))

    def fit_augmenter(self, rows: TrainingRows) -> TrainingRows:
        """Fit the step that adds noise columns in place, and return the rows with those columns."""
        self.augmenter = clone(self.augmenter).fit(rows.X)
        return replace(rows, X=self.augmenter.transform(rows.X))

    def resample(self, rows: TrainingRows) -> tuple[TrainingRows, Array]:
        """Down-sample and then oversample the rows.

        Return the new rows, and for each the position in `rows` of the real row that it is or that
        it was made from.
        """
        source_rows = np.arange(len(rows))
        n_classes = rows.codes.max() + 1
        rows = replace(rows, synthetic=np.zeros(len(rows), bool))
        for unfitted in (self.downsampler, self.oversampler):
            if unfitted is None:
                continue
            sampler = clone(unfitted)
            # The sampler gets the classes' names, so that its messages can use them.
            labels = pd.Categorical.from_codes(rows.codes, self.classes)
            X, labels = sampler.fit_resample(rows.X, pd.Series(labels))
            rows = replace(
                rows.take(sampler.seed_indices_, X),
                codes=labels.cat.codes.to_numpy(np.intp),
                synthetic=sampler.is_synthetic_,
            )
            self.searches_ = getattr(sampler, "searches_", ())
            source_rows = source_rows[sampler.seed_indices_]
        counts = np.bincount(rows.codes, minlength=n_classes)
        if not counts.all():
            raise RarefoldError(
                f"The sampler removed every row of {self.classes[counts.argmin()]!r}. Choose one "
                "that removes fewer rows, such as smote or tangent."
            )
        return rows, source_rows

    def fit_classifier(self, rows: TrainingRows) -> None:
        """Fit the encoder and the classifier in place, on rows that are imputed and resampled."""
        sample, rows = rows, to_learn(rows)
        self.encoder = clone(self.encoder)
        matrix = self.encoder.fit_rows(rows)
        self.classifier = clone(self.classifier)
        hard = hard_table(sample, matrix, self.matrix) if self.classifier.has_members else None
        self.classifier.fit(
            matrix, rows.codes, rows.weights, rows.extremity, self.encoder.given_scores_, hard
        )
        spectrum = getattr(self.encoder, "spectrum_", None)
        if getattr(spectrum, "kind", None) == COUNTS and self.encoder.given_scores_:
            [columns] = self.encoder.given_scores_
            real = matrix[rows.is_real], rows.codes[rows.is_real]
            self.classifier.strong_sources_ = StrongSources.fit(*real, columns)
        # Samplers play no part in prediction, and are not stored.
        self.downsampler = self.oversampler = None
        vars(self).pop("searches_", None)
        self.pools_rows = True

    def learn_more(self, rows: TrainingRows) -> None:
        """Update an incremental classifier with these rows. The other steps are not refitted."""
        self.classifier.partial_fit(self.encoder.transform(self.prepare(rows.X)), rows.codes)

    def imputer_columns(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return the columns of `X` that the imputer reads."""
        skipped = set(self.unfilled) - set(self.context)
        return columns_of(X, [name for name in self.inputs if name not in skipped])

    def fill(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with missing values imputed. Text and dates pass through."""
        if self.imputer is None:
            return X[self.unfilled]
        filled = self.imputer.transform(self.imputer_columns(X))
        if not self.unfilled:
            return filled
        return filled.assign(**{name: X[name].array for name in self.unfilled})

    def prepare(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return conformed rows with missing values imputed and any noise columns added."""
        return self.augmenter.transform(self.fill(X)) if self.augmenter.n_added_ else self.fill(X)

    def scores(self, X: pd.DataFrame, by_member: bool = False) -> Array:
        """Return the uncalibrated scores of conformed rows.

        With two classes, each row has the rare class's score. With more, it has one for each class.
        `by_member` returns a blend's scores separately for each member.
        """
        # Imputation is not done in chunks, since interpolation reads neighbouring rows.
        return self.prepared_scores(self.prepare(X), by_member)

    def prepared_scores(self, X: pd.DataFrame, by_member: bool = False) -> Array:
        """Return the same as `scores`, for rows that have already been through `prepare`."""
        score = self.classifier.member_scores if by_member else self.classifier.decision_function
        chunk_rows = min(CHUNK_ROWS, max(1, CHUNK_CELLS // X.shape[1]))
        starts = range(0, len(X), chunk_rows)
        chunks = (
            [X]
            if len(X) <= chunk_rows
            else (X.iloc[start : start + chunk_rows] for start in starts)
        )
        return np.concatenate([score(self.matrix(chunk)) for chunk in chunks])

    def matrix(self, X: pd.DataFrame) -> Array:
        """Return prepared rows as the classifier takes them."""
        return self.encoder.transform(X)


def describe_imputer(imputer: Any, method: str) -> dict[str, Any]:
    """Return a fitted imputer's method, why it was chosen, and details such as its convergence."""
    chosen = getattr(imputer, "imputer_", imputer)
    details = {
        name: getattr(chosen, f"{name}_")
        for name in ("n_components", "ridge", "n_iter", "converged")
        if hasattr(chosen, f"{name}_")
    }
    if method == "default":
        method = "linear" if hasattr(imputer, "formulas_") else "median"
    return {
        "method": getattr(imputer, "chosen_", method),
        "reason": getattr(imputer, "reason_", ""),
        **details,
    }


# The steps of a model of values, where they differ from a classifier's.

# The encoders of text, of many categories and of spectra learn from classes. They get the low, the
# middle and the high values, and score the two ends. The high end is the one that is rare.
STRATA_LEVELS = (0.35, 0.8)


@dataclass
class ValueSteps(Steps):
    """Steps whose `classifier` is a `ValueScorer`.

    `direction` is the cut's: the rows' `extremity` is their value times this sign.
    """

    direction: int

    def resample(self, rows: TrainingRows) -> tuple[TrainingRows, Array]:
        """Resample the tail as a rare class, with the scaled value as one more coordinate.

        A synthetic value stays within the range of the tail. A row that is made from one at a
        point mass keeps that value.
        """
        if self.oversampler is None:
            return super().resample(rows)
        scale = self.classifier.scale
        values = self._values(rows)
        with_value = replace(rows, X=rows.X.assign(**{VALUE: scale(values)}))
        resampled, source_rows = super().resample(with_value)
        tail = values[rows.codes == 1]
        made = np.clip(scale.inverse(resampled.X[VALUE].to_numpy()), tail.min(), tail.max())
        values = values[source_rows]
        is_kept = resampled.is_real | self.classifier.support.at_mass(values)
        extremity = self.direction * np.where(is_kept, values, made)
        X = resampled.X.drop(columns=VALUE)
        return replace(resampled, X=X, extremity=extremity), source_rows

    def fit_classifier(self, rows: TrainingRows) -> None:
        """Fit the encoder and the regressor in place, on rows that are imputed and resampled."""
        self.encoder = clone(self.encoder)
        matrix = self.encoder.fit_rows(replace(rows, codes=strata(rows)))
        self.classifier = clone(self.classifier).fit(matrix, self._values(rows), rows.weights)
        self.downsampler = self.oversampler = None
        vars(self).pop("searches_", None)
        self.pools_rows = True

    def _values(self, rows: TrainingRows) -> Array:
        assert rows.extremity is not None
        return self.direction * rows.extremity


def strata(rows: TrainingRows) -> Array:
    """Return a class index for each row, by where its value lies among the real rows'."""
    assert rows.extremity is not None
    real = rows.extremity[rows.is_real]
    if not np.ptp(real):
        # The encoders need two classes, and a fold with one value has nothing to teach them.
        return np.arange(len(rows)) % 2
    bounds = np.quantile(real, STRATA_LEVELS, method="lower")
    # Each bound is a real row's value below the largest, so no class is empty.
    return np.unique(np.minimum(bounds, real[real < real.max()].max())).searchsorted(rows.extremity)
