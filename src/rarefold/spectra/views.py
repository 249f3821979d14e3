"""Corrections of continuous spectra, from chemotools. Each reads one row at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefold._core.numerics import Array

# The window of a first and of a second derivative, as a share of the axis and at least.
WINDOWS = {1: (1 / 45, 5), 2: (1 / 20, 9)}


@dataclass(frozen=True)
class View:
    """A baseline, a scatter correction and a derivative, applied in that order."""

    baseline: str = "none"
    scatter: str = "none"
    derivative: int = 0

    def __str__(self) -> str:
        parts = [
            f"{self.baseline} baseline" * (self.baseline != "none"),
            f"{self.scatter.upper()} scatter correction" * (self.scatter != "none"),
            ["", "first derivative", "second derivative"][self.derivative],
        ]
        return ", ".join(filter(None, parts)) or "no correction"

    def __call__(self, spectra: Array, reference: Array) -> Array:
        """Return the corrected spectra. `reference` is the mean training spectrum."""
        rows = np.vstack([reference, spectra])
        for step in self._steps(len(reference)):
            rows = _corrected(step, rows)
        return rows[1:]

    def _steps(self, size: int) -> list[Any]:
        # Imported here, since a table that is no spectrum would wait for them too.
        from chemotools.baseline import AsLs, PolynomialCorrection, RubberbandCorrection
        from chemotools.derivative import SavitzkyGolay
        from chemotools.scatter import MultiplicativeScatterCorrection, StandardNormalVariate

        baselines = {
            "polynomial": [PolynomialCorrection(order=3)],
            "asls": [AsLs(lam=(size / 20) ** 4)],
            "rubberband": [RubberbandCorrection()],
        }
        scatters = {"snv": [StandardNormalVariate()], "msc": [MultiplicativeScatterCorrection()]}
        steps = baselines.get(self.baseline, []) + scatters.get(self.scatter, [])
        if self.derivative:
            share, least = WINDOWS[self.derivative]
            window = min(max(least, int(share * size) | 1), size - 1 + size % 2)
            steps.append(SavitzkyGolay(window, polyorder=2, deriv=self.derivative, mode="interp"))
        return steps


def _corrected(step: Any, rows: Array) -> Array:
    """Fit a correction on the first row, and apply it to all.

    A flat spectrum has no spread for a scatter correction to divide by, and becomes zeros.
    """
    from chemotools.scatter import StandardNormalVariate

    step.fit(rows[:1])
    with np.errstate(all="ignore"):
        if isinstance(step, StandardNormalVariate):
            # SNV warns of flat rows, so it is not given them. Filtering the warning instead
            # would silence other threads, since Python's filters belong to the whole process.
            varies = rows.std(axis=1) != 0
            corrected = np.zeros(rows.shape)
            if varies.any():
                corrected[varies] = step.transform(rows[varies])
        else:
            corrected = step.transform(rows)
    return np.nan_to_num(corrected, posinf=0, neginf=0)


CANDIDATES = (
    View(scatter="snv", derivative=1),
    View(),
    View(scatter="snv"),
    View(scatter="snv", derivative=2),
    View(baseline="polynomial", scatter="snv"),
)


def candidate_views(fixed: dict[str, Any]) -> list[View]:
    """The usual views, each with the settings that the user has fixed."""
    given = {key: value for key, value in fixed.items() if value != "auto"}
    return list(dict.fromkeys(View(**{**vars(view), **given}) for view in CANDIDATES))
