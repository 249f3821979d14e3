"""imbalanced-learn's oversamplers, on tables with mixed types and units."""

from typing import Any

import numpy as np
from imblearn import over_sampling, under_sampling
from imblearn.over_sampling.base import BaseOverSampler

from rarefold.errors import RarefoldError, require_choice, require_number
from rarefold.sampling.base import Resampled, Resampling, require_rows
from rarefold.sampling.inputs import Labelled
from rarefold.sampling.neighbourhood import nearest
from rarefold.tables.columns import Array, draw_seed, generator

CLEANERS = {
    "smote_tomek": under_sampling.TomekLinks,
    "smote_enn": under_sampling.EditedNearestNeighbours,
}
METHODS = ("random", "smote", "borderline_smote", "adasyn", "smote_nc", *CLEANERS)


class AdaptedOverSampler(Resampling, BaseOverSampler):
    """Run one of imbalanced-learn's oversamplers on standardised columns.

    Columns return in their own units and types. Those samplers do not tell which row a
    synthetic one came from, so its seed is taken to be the nearest real row of its class.

    Parameters
    ----------
    method : str, default="smote"
        One of `METHODS`.
    sampling_strategy : float, str, dict or callable, default="auto"
    k_neighbors : int, default=5
        Lowered where a class has too few rows for it.
    random_state : int, Generator or RandomState, optional
    """

    adds_rows = True

    def __init__(
        self,
        method: str = "smote",
        *,
        sampling_strategy: Any = "auto",
        k_neighbors: int = 5,
        random_state: Any = None,
    ) -> None:
        self.method = method
        self.sampling_strategy = sampling_strategy
        self.k_neighbors = k_neighbors
        self.random_state = random_state

    def check_parameters(self) -> None:
        require_choice("method", self.method, METHODS)
        require_number("k_neighbors", self.k_neighbors, 1, whole=True)

    def _fit_resample(self, data: Labelled, wanted: dict[int, int]) -> Resampled:
        everyone = np.arange(len(data.codes))
        sizes = {code: int(data.counts[code]) + n for code, n in wanted.items() if n}
        settings = {
            "sampling_strategy": sizes,
            "random_state": draw_seed(generator(self.random_state)),
        }
        if not sizes:
            return Resampled.blank(data, everyone, np.empty(0))
        if self.method == "random":
            copier = over_sampling.RandomOverSampler(**settings)
            seeds = copier.fit_resample(everyone[:, None], data.codes)[0][len(everyone) :, 0]
            made = Resampled.blank(data, everyone, seeds)
            made.values[made.n_real :] = data.matrix[seeds]
            return made

        for code in sizes:
            require_rows(self.method, data, code, 2)
        k = min(self.k_neighbors, int(data.counts[list(sizes)].min()) - 1)
        discrete = data.discrete_codes() if self.method == "smote_nc" else {}
        if discrete:
            rows = np.column_stack([data.standardised(), *discrete.values()])
        else:
            rows = data.with_indicators()
        width = len(data.continuous)
        try:
            sampler = self._sampler(k, range(width, width + len(discrete)), settings)
            rows, codes = sampler.fit_resample(rows, data.codes)
        except (RuntimeError, ValueError) as error:
            message = f"{self.method} cannot sample these rows: {error} Try smote or tangent."
            raise RarefoldError(message) from None
        return self._trace(data, rows, codes, discrete)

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

    def _trace(
        self, data: Labelled, rows: Array, codes: Array, discrete: dict[int, Array]
    ) -> Resampled:
        """Clean the output if the method asks for it, and find each new row's seed."""
        n_given, width, kept = len(data.codes), len(data.continuous), np.arange(len(rows))
        if self.method in CLEANERS:
            cleaner = CLEANERS[self.method](sampling_strategy="all")
            cleaner.fit_resample(rows, codes)
            kept = np.sort(cleaner.sample_indices_)
        new = kept[kept >= n_given]
        seeds = np.empty(len(new), dtype=np.intp)
        for code in np.unique(codes[new]):
            members, chosen = np.flatnonzero(data.codes == code), codes[new] == code
            seeds[chosen] = members[nearest(rows[members], rows[new[chosen]])[1][:, 0]]
        made = Resampled.blank(data, kept[kept < n_given], seeds)
        data.to_units(rows[new, :width], made.values[made.n_real :])
        for slot, (position, column) in enumerate(discrete.items(), start=width):
            first_with_code = np.unique(column, return_index=True)[1]
            made.donors[position] = first_with_code[rows[new, slot].astype(np.intp)]
        return made
