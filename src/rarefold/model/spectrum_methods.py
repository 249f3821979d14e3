"""The methods of `RareClassifier` that say what a spectrum holds."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.model.table_model import TableModel


class SpectrumMethods(TableModel):
    """The part of a model that asks the checks of its spectra."""

    def is_unknown(self, X: Any) -> Array:
        """Return whether each spectrum holds something that none of the classes explains.

        Among counts, a known source is not unknown at any strength, and nor are two together.
        """
        return self.unknown_scores(X) > 1

    def unknown_scores(self, X: Any) -> Array:
        """Return how poorly the classes explain each spectrum. It is unknown above 1."""
        return self._contents(X)[0]

    def find_sources(self, X: Any) -> pd.DataFrame:
        """Return whether each spectrum of counts holds each rare class, with a column for each.

        Unlike `predict`, this can name several classes in one spectrum.
        """
        is_present = self._contents(X)[1]
        if is_present is None:
            raise RarefoldError(
                "find_sources needs counts, and this model's spectra are continuous."
            )
        names = np.array(self.schema_.classes, object)[self.schema_.rare]
        index = X.index if isinstance(X, pd.DataFrame) else None
        return pd.DataFrame(is_present, index, names)

    def _contents(self, X: Any) -> tuple[Array, Array | None]:
        rows = self._conformed(X)
        if self.spectrum_checks_ is None or self.spectrum_checks_.unknown is None:
            raise RarefoldError(
                "This needs a model of spectra that was trained by release 0.4 or later, with a "
                "rare class and a dozen rows or more."
            )
        return self.spectrum_checks_.contents(rows)
