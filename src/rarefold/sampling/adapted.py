"""imbalanced-learn's samplers, on tables with mixed types and units."""

from typing import Any

import numpy as np
import pandas as pd
from imblearn import over_sampling, under_sampling
from imblearn.base import BaseSampler
from sklearn.base import clone

from rarefold._core.errors import RarefoldError, require_choice, require_number, warn
from rarefold._core.numerics import Array, draw_seed, generator
from rarefold.sampling.base import Resampled, Resampling, require_rows, sound_rows
from rarefold.sampling.inputs import Labelled
from rarefold.sampling.neighbourhood import nearest
from rarefold.schema.repeats import row_hashes

CLEANERS = {
    "smote_tomek": under_sampling.TomekLinks,
    "smote_enn": under_sampling.EditedNearestNeighbours,
}
METHODS = ("random", "smote", "borderline_smote", "adasyn", "smote_nc", *CLEANERS)


class AdaptedOverSampler(Resampling, BaseSampler):
    """Run one of imbalanced-learn's samplers on standardised columns.

    Columns return in their own units and types. Those samplers do not tell which row a
    synthetic one came from, so its seed is taken to be the nearest real row of its class.
    Some also remove rows, as imbalanced-learn's combined samplers do.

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
        For each returned row, whether it was made up.
    seed_indices_ : ndarray of int
        For each returned row, the position in the input of that row, or of its seed.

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

    def _fit_resample(self, data: Labelled, wanted: dict[int, int]) -> Resampled:
        everyone, is_named = np.arange(len(data.codes)), isinstance(self.method, str)
        wanted = {code: count for code, count in wanted.items() if count}
        if is_named and not wanted:
            return Resampled.blank(data, everyone, np.empty(0))
        offered = np.ones(len(everyone), bool)
        for code in wanted if self.skip_noise else ():
            offered[data.codes == code] = False
            offered[sound_rows(data, code, 2)] = True
        offered = np.flatnonzero(offered)
        made = self._named(data, wanted, offered) if is_named else self._given(data, offered)
        self._warn_of_shortfall(data, made, wanted if is_named else {})
        return made

    def _named(self, data: Labelled, wanted: dict[int, int], offered: Array) -> Resampled:
        everyone, counts = np.arange(len(data.codes)), np.bincount(data.codes[offered])
        settings = {
            "sampling_strategy": {code: int(counts[code]) + n for code, n in wanted.items()},
            "random_state": draw_seed(generator(self.random_state)),
        }
        if self.method == "random":
            copier = over_sampling.RandomOverSampler(**settings)
            seeds = copier.fit_resample(offered[:, None], data.codes[offered])[0][len(offered) :, 0]
            made = Resampled.blank(data, everyone, seeds)
            made.values[made.n_real :] = data.matrix[seeds]
            return made

        for code in wanted:
            require_rows(self.method, data, code, 2)
        k = min(self.k_neighbors, int(counts[list(wanted)].min()) - 1)
        discrete = data.discrete_codes() if self.method == "smote_nc" else {}
        if discrete:
            rows = np.column_stack([data.standardised(), *discrete.values()])
        else:
            rows = data.with_indicators()
        width = len(data.continuous)
        sampler = self._sampler(k, range(width, width + len(discrete)), settings)
        new, codes = (
            part[len(offered) :] for part in self._run(sampler, rows, data.codes, offered)
        )
        kept = everyone
        if self.method in CLEANERS:
            cleaner = CLEANERS[self.method](sampling_strategy="all")
            cleaner.fit_resample(np.vstack([rows, new]), np.concatenate([data.codes, codes]))
            staying = np.sort(cleaner.sample_indices_)
            kept, staying = staying[staying < len(rows)], staying[staying >= len(rows)] - len(rows)
            new, codes = new[staying], codes[staying]
        made = _traced(data, rows, offered, kept, new, codes)
        for slot, (position, column) in enumerate(discrete.items(), start=width):
            first_with_code = np.unique(column, return_index=True)[1]
            made.donors[position] = first_with_code[new[:, slot].astype(np.intp)]
        return made

    def _sampler(self, k: int, categorical: range, settings: dict[str, Any]) -> Any:
        if self.method == "adasyn":
            return over_sampling.ADASYN(n_neighbors=k, **settings)
        if self.method == "borderline_smote":
            return over_sampling.BorderlineSMOTE(k_neighbors=k, **settings)
        if not categorical:
            return over_sampling.SMOTE(k_neighbors=k, **settings)
        if categorical.start == 0:
            return over_sampling.SMOTEN(k_neighbors=k, **settings)
        return over_sampling.SMOTENC(list(categorical), k_neighbors=k, **settings)

    def _given(self, data: Labelled, offered: Array) -> Resampled:
        """A returned row is real if it matches an input row that no earlier one has matched."""
        sampler, rows = clone(self.method), data.with_indicators()
        if isinstance(sampler, over_sampling.SMOTENC | over_sampling.SMOTEN):
            raise RarefoldError("For a table with categories, use the sampler named smote_nc.")
        if isinstance(sizes := sampler.get_params().get("sampling_strategy"), dict):
            by_code = {data.classes.index(label): size for label, size in sizes.items()}
            sampler.set_params(sampling_strategy=by_code)
        returned, codes = self._run(sampler, rows, data.codes, offered)
        if hasattr(sampler, "sample_indices_"):
            slots = np.asarray(sampler.sample_indices_)
            slots = np.where(pd.Series(slots).duplicated(), -1, slots)
        else:
            slots = _numbered(rows[offered], data.codes[offered]).get_indexer(
                _numbered(returned.astype(rows.dtype), codes)
            )
        withheld = np.setdiff1d(np.arange(len(rows)), offered)
        kept = np.union1d(offered[slots[slots >= 0]], withheld)
        return _traced(data, rows, offered, kept, returned[slots < 0], codes[slots < 0])

    def _run(self, sampler: Any, rows: Array, codes: Array, offered: Array) -> tuple[Array, Array]:
        try:
            returned, labels = sampler.fit_resample(rows[offered], codes[offered])
        except (RuntimeError, ValueError) as error:
            message = f"{self.method} cannot sample these rows: {error} Try smote or tangent."
            raise RarefoldError(message) from None
        if np.shape(returned)[1] != rows.shape[1]:
            raise RarefoldError(f"{self.method} changes the columns, which a sampler may not.")
        return np.asarray(returned), np.asarray(labels)

    def _warn_of_shortfall(self, data: Labelled, made: Resampled, wanted: dict[int, int]) -> None:
        real, new = (
            np.bincount(data.codes[sources], minlength=len(data.classes))
            for sources in np.split(made.sources, [made.n_real])
        )
        for code, label in enumerate(data.classes):
            if not real[code]:
                warn(
                    f"{self.method} removed all {data.counts[code]:,} real rows of class "
                    f"{str(label)!r}, and left {new[code]:,} synthetic ones. Try smote or tangent."
                )
            elif wanted.get(code) and not new[code]:
                warn(
                    f"{self.method} made none of the {wanted[code]:,} rows asked for class "
                    f"{str(label)!r}, since none of its rows lies where that method samples. "
                    "Try smote or tangent."
                )


def _numbered(rows: Array, codes: Array) -> pd.MultiIndex:
    """A key for each row: its values, its class, and how many equal rows came before it."""
    hashes = pd.Series(row_hashes(pd.DataFrame(rows).assign(code=codes.astype(np.int64))))
    return pd.MultiIndex.from_arrays([hashes, hashes.groupby(hashes).cumcount()])


def _traced(
    data: Labelled, rows: Array, offered: Array, kept: Array, new: Array, codes: Array
) -> Resampled:
    """The kept rows and the new ones, each new one with the nearest offered row as its seed."""
    seeds = np.empty(len(new), dtype=np.intp)
    for code in np.unique(codes):
        members, chosen = offered[data.codes[offered] == code], codes == code
        seeds[chosen] = members[nearest(rows[members], new[chosen])[1][:, 0]]
    made = Resampled.blank(data, kept, seeds)
    data.to_units(new[:, : len(data.continuous)], made.values[made.n_real :])
    return made
