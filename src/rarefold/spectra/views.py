"""Preprocessing of continuous spectra with chemotools. No row's result depends on another row."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rarefold._core.numerics import Array

# The Savitzky-Golay window for a first and a second derivative: its fraction of the axis, and its
# least number of channels. A second derivative amplifies noise more, so it is smoothed more.
WINDOWS = {1: (1 / 45, 5), 2: (1 / 20, 9)}


@dataclass(frozen=True)
class View:
    """One way to preprocess spectra: baseline removal, scatter correction, then a derivative."""

    baseline: str = "none"
    scatter: str = "none"
    derivative: int = 0

    def __str__(self) -> str:
        steps = []
        if self.baseline != "none":
            steps.append(f"{self.baseline} baseline")
        if self.scatter != "none":
            steps.append(f"{self.scatter.upper()} scatter correction")
        if self.derivative:
            steps.append("first derivative" if self.derivative == 1 else "second derivative")
        return ", ".join(steps) or "no correction"

    def __call__(self, spectra: Array, reference: Array) -> Array:
        """Return the corrected spectra. `reference` is the mean training spectrum."""
        rows = np.vstack([reference, spectra])
        for step in self._steps(len(reference)):
            rows = _corrected(step, rows)
        return rows[1:]

    def _steps(self, n_channels: int) -> list[Any]:
        """Return this view's unfitted chemotools transformers, in order."""
        # Imported here, so that tables without spectra do not wait for the import.
        from chemotools.baseline import AsLs, PolynomialCorrection, RubberbandCorrection
        from chemotools.derivative import SavitzkyGolay
        from chemotools.scatter import MultiplicativeScatterCorrection, StandardNormalVariate

        baselines = {
            "polynomial": [PolynomialCorrection(order=3)],
            # This penalty smooths over about a twentieth of the axis, whatever its length.
            "asls": [AsLs(lam=(n_channels / 20) ** 4)],
            "rubberband": [RubberbandCorrection()],
        }
        scatters = {"snv": [StandardNormalVariate()], "msc": [MultiplicativeScatterCorrection()]}
        steps = baselines.get(self.baseline, []) + scatters.get(self.scatter, [])
        if self.derivative:
            fraction, min_window = WINDOWS[self.derivative]
            # The window must be odd, and no longer than the spectrum.
            window = min(
                max(min_window, int(fraction * n_channels) | 1), n_channels - 1 + n_channels % 2
            )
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
    """Return the distinct default views, overridden by each setting in `fixed` but "auto"."""
    overrides = {key: value for key, value in fixed.items() if value != "auto"}
    return list(dict.fromkeys(View(**{**vars(view), **overrides}) for view in CANDIDATES))
