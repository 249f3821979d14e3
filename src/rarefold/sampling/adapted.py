"""imbalanced-learn's oversamplers, adapted to tables with mixed types and units."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn import over_sampling, under_sampling
from imblearn.base import BaseSampler
from sklearn.base import clone

from rarefold._core.errors import RarefoldError, require_choice, require_number, warn
from rarefold._core.numerics import Array, draw_seed, generator
from rarefold.sampling.base import Resampled, Resampling, nearest, require_rows, rows_without_noise
from rarefold.sampling.inputs import Labelled
from rarefold.schema.repeats import row_hashes

# The under-sampler that each combined method runs after SMOTE.
CLEANERS = {
    "smote_tomek": under_sampling.TomekLinks,
    "smote_enn": under_sampling.EditedNearestNeighbours,
}
METHODS = ("random", "smote", "borderline_smote", "adasyn", "smote_nc", *CLEANERS)


class AdaptedOverSampler(Resampling, BaseSampler):
    """Run one of imbalanced-learn's samplers on standardised columns.

    Columns come back in their own units and types. Those samplers do not report which real row a
    synthetic one was made from (its seed), so the nearest real row of its class is recorded. Some
    methods also remove rows, as imbalanced-learn's combined samplers do.

    Parameters
    ----------
    method : str or sampler, default="smote"
        One of `METHODS`, or anything with `fit_resample`, which then keeps its own settings.
    sampling_strategy : float, str, dict or callable, default="auto"
        As in imbalanced-learn. A ratio also works with more than two classes.
    k_neighbors : int, default=5
        Lowered where a class has too few rows for it.
    skip_noise : bool, default=False
        Make no rows from a rare row whose five nearest neighbours are all of other classes.
    random_state : int, Generator or RandomState, optional
        Makes the result repeatable.

    Attributes
    ----------
    is_synthetic_ : ndarray of bool
        For each returned row, whether it is synthetic.
    seed_indices_ : ndarray of int
        For each returned row, its position in the input, or that of the row it was made from.

    See Also
    --------
    TangentOverSampler : Usually better than any of these.

    References
    ----------
    .. [1] G. Lemaître, F. Nogueira and C. K. Aridas, "Imbalanced-learn: A Python Toolbox to
       Tackle the Curse of Imbalanced Datasets in Machine Learning", JMLR 18, 2017.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(100, 3)), np.arange(100) < 10
    >>> AdaptedOverSampler("smote", random_state=0).fit_resample(X, y)[0].shape
    (180, 3)
    """

    adds_rows = True

    def __init__(
        self,
        method: Any = "smote",
        *,
        sampling_strategy: Any = "auto",
        k_neighbors: int = 5,
        skip_noise: bool = False,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.skip_noise = skip_noise
        self.random_state = random_state

    def check_parameters(self) -> None:
        if not hasattr(self.method, "fit_resample"):
            require_choice("method", self.method, METHODS)
        require_number("k_neighbors", self.k_neighbors, 1, whole=True)

    def _fit_resample(self, data: Labelled, n_by_class: dict[int, int]) -> Resampled:
        all_rows = np.arange(len(data.codes))
        is_named = isinstance(self.method, str)
        n_by_class = {class_index: count for class_index, count in n_by_class.items() if count}
        if is_named and not n_by_class:
            return Resampled.blank(data, all_rows, np.empty(0))
        is_eligible = np.ones(len(all_rows), bool)
        if self.skip_noise:
            for class_index in n_by_class:
                is_eligible[data.codes == class_index] = False
                is_eligible[rows_without_noise(data, class_index, 2)] = True
        eligible = np.flatnonzero(is_eligible)
        if is_named:
            result = self._resample_by_name(data, n_by_class, eligible)
        else:
            result = self._resample_with_estimator(data, eligible)
        self._warn_of_shortfall(data, result, n_by_class if is_named else {})
        return result

    def _resample_by_name(
        self, data: Labelled, n_by_class: dict[int, int], eligible: Array
    ) -> Resampled:
        """Resample with one of `METHODS`, making new rows only from the `eligible` positions."""
        all_rows = np.arange(len(data.codes))
        counts = np.bincount(data.codes[eligible])
        settings = {
            "sampling_strategy": {
                class_index: int(counts[class_index]) + n for class_index, n in n_by_class.items()
            },
            "random_state": draw_seed(generator(self.random_state)),
        }
        if self.method == "random":
            copier = over_sampling.RandomOverSampler(**settings)
            positions, _ = copier.fit_resample(eligible[:, None], data.codes[eligible])
            seeds = positions[len(eligible) :, 0]
            result = Resampled.blank(data, all_rows, seeds)
            result.values[result.n_real :] = data.matrix[seeds]
            return result

        for class_index in n_by_class:
            require_rows(self.method, data, class_index, 2)
        k = min(self.k_neighbors, int(counts[list(n_by_class)].min()) - 1)
        discrete = data.discrete_codes() if self.method == "smote_nc" else {}
        if discrete:
            rows = np.column_stack([data.standardised(), *discrete.values()])
        else:
            rows = data.with_indicators()
        width = len(data.continuous)
        sampler = self._smote_variant(k, range(width, width + len(discrete)), settings)
        returned, returned_codes = self._run(sampler, rows, data.codes, eligible)
        synthetic = returned[len(eligible) :]
        synthetic_classes = returned_codes[len(eligible) :]
        kept = all_rows
        if self.method in CLEANERS:
            cleaner = CLEANERS[self.method](sampling_strategy="all")
            cleaner.fit_resample(
                np.vstack([rows, synthetic]), np.concatenate([data.codes, synthetic_classes])
            )
            staying = np.sort(cleaner.sample_indices_)
            kept = staying[staying < len(rows)]
            kept_new = staying[staying >= len(rows)] - len(rows)
            synthetic = synthetic[kept_new]
            synthetic_classes = synthetic_classes[kept_new]
        result = _with_nearest_seeds(data, rows, eligible, kept, synthetic, synthetic_classes)
        for index, (position, column) in enumerate(discrete.items(), start=width):
            first_with_code = np.unique(column, return_index=True)[1]
            result.donors[position] = first_with_code[synthetic[:, index].astype(np.intp)]
        return result

    def _smote_variant(self, k: int, categorical: range, settings: dict[str, Any]) -> Any:
        """Return the unfitted imbalanced-learn sampler for `method` and the categorical columns."""
        if self.method == "adasyn":
            return over_sampling.ADASYN(n_neighbors=k, **settings)
        if self.method == "borderline_smote":
            return over_sampling.BorderlineSMOTE(k_neighbors=k, **settings)
        if not categorical:
            return over_sampling.SMOTE(k_neighbors=k, **settings)
        if categorical.start == 0:
            return over_sampling.SMOTEN(k_neighbors=k, **settings)
        return over_sampling.SMOTENC(list(categorical), k_neighbors=k, **settings)

    def _resample_with_estimator(self, data: Labelled, eligible: Array) -> Resampled:
        """Resample with the user's own sampler, and work out which returned rows are real.

        Unless the sampler reports `sample_indices_`, a returned row is real if it equals an input
        row that no earlier returned row has matched.
        """
        sampler = clone(self.method)
        rows = data.with_indicators()
        if isinstance(sampler, over_sampling.SMOTENC | over_sampling.SMOTEN):
            raise RarefoldError("For a table with categories, use the sampler named smote_nc.")
        sizes = sampler.get_params().get("sampling_strategy")
        if isinstance(sizes, dict):
            by_index = {data.classes.index(label): size for label, size in sizes.items()}
            sampler.set_params(sampling_strategy=by_index)
        returned, returned_classes = self._run(sampler, rows, data.codes, eligible)
        if hasattr(sampler, "sample_indices_"):
            matches = np.asarray(sampler.sample_indices_)
            matches = np.where(pd.Series(matches).duplicated(), -1, matches)
        else:
            matches = _row_keys(rows[eligible], data.codes[eligible]).get_indexer(
                _row_keys(returned.astype(rows.dtype), returned_classes)
            )
        withheld = np.setdiff1d(np.arange(len(rows)), eligible)
        kept = np.union1d(eligible[matches[matches >= 0]], withheld)
        return _with_nearest_seeds(
            data, rows, eligible, kept, returned[matches < 0], returned_classes[matches < 0]
        )

    def _run(
        self, sampler: Any, rows: Array, class_indices: Array, eligible: Array
    ) -> tuple[Array, Array]:
        """Return the sampler's output for the eligible rows, rewording its errors for the user."""
        try:
            returned, labels = sampler.fit_resample(rows[eligible], class_indices[eligible])
        except (RuntimeError, ValueError) as error:
            message = f"{self.method} cannot sample these rows: {error} Try smote or tangent."
            raise RarefoldError(message) from None
        if np.shape(returned)[1] != rows.shape[1]:
            raise RarefoldError(f"{self.method} changes the columns, which a sampler may not.")
        return np.asarray(returned), np.asarray(labels)

    def _warn_of_shortfall(
        self, data: Labelled, result: Resampled, n_by_class: dict[int, int]
    ) -> None:
        """Warn of a class that lost all its real rows, or got none of the new rows asked for."""
        n_classes = len(data.classes)
        source_classes = data.codes[result.sources]
        n_real = np.bincount(source_classes[: result.n_real], minlength=n_classes)
        n_synthetic = np.bincount(source_classes[result.n_real :], minlength=n_classes)
        for index, label in enumerate(data.classes):
            if not n_real[index]:
                warn(
                    f"{self.method} removed all {data.counts[index]:,} real rows of class "
                    f"{str(label)!r}, and left {n_synthetic[index]:,} synthetic ones. "
                    "Try smote or tangent."
                )
            elif n_by_class.get(index) and not n_synthetic[index]:
                warn(
                    f"{self.method} made none of the {n_by_class[index]:,} rows asked for class "
                    f"{str(label)!r}, since none of its rows lies where that method samples. "
                    "Try smote or tangent."
                )


def _row_keys(rows: Array, class_indices: Array) -> pd.MultiIndex:
    """Return a unique key for each row: a hash of its values and class, and its copy's number."""
    hashes = pd.Series(row_hashes(pd.DataFrame(rows).assign(label=class_indices.astype(np.int64))))
    return pd.MultiIndex.from_arrays([hashes, hashes.groupby(hashes).cumcount()])


def _with_nearest_seeds(
    data: Labelled,
    rows: Array,
    eligible: Array,
    kept: Array,
    synthetic: Array,
    synthetic_classes: Array,
) -> Resampled:
    """Return the kept real rows and the synthetic rows as a `Resampled`.

    Each synthetic row's seed is taken to be the nearest eligible row of its class.
    """
    seeds = np.empty(len(synthetic), dtype=np.intp)
    for class_index in np.unique(synthetic_classes):
        members = eligible[data.codes[eligible] == class_index]
        in_class = synthetic_classes == class_index
        seeds[in_class] = members[nearest(rows[members], synthetic[in_class])[1][:, 0]]
    result = Resampled.blank(data, kept, seeds)
    data.to_units(synthetic[:, : len(data.continuous)], result.values[result.n_real :])
    return result
