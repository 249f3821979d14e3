"""Draw SMOTE's and the manifold sampler's points on a curve, as in the paper's Figure 2."""

from pathlib import Path
from typing import Any

import numpy as np
from imblearn.over_sampling import SMOTE

from rarefold import ManifoldOverSampler
from rarefold.report import plots


def draw(axes: Any) -> None:
    """Plot each sampler's synthetic rows on an arc, with their mean distance from it."""
    rng = np.random.default_rng(3)
    arc = np.linspace(0, 4.7, 200)
    angles = np.linspace(0.1, 4.6, 14) + rng.normal(0, 0.06, 14)
    rare = np.column_stack([np.cos(angles), np.sin(angles)])
    X = np.vstack([rng.normal(size=(200, 2)), rare])
    y = np.arange(214) >= 200
    for shift, sampler in ((0, SMOTE(random_state=0)), (2.6, ManifoldOverSampler(random_state=0))):
        synthetic = sampler.fit_resample(X, y)[0][len(X) :]
        axes.plot(np.cos(arc) + shift, np.sin(arc), **plots.GUIDE)
        for kind, rows, size in (("synthetic", synthetic, 4), ("rare", rare, 9)):
            axes.plot(rows[:, 0] + shift, rows[:, 1], ".", color=plots.KINDS[kind][1], ms=size)
        mean_distance = np.abs(np.hypot(*synthetic.T) - 1).mean()
        axes.text(
            shift, 1.15, f"{type(sampler).__name__}\nmean distance {mean_distance:.3f}", ha="center"
        )
    axes.set(aspect="equal", ylim=(-1.1, 1.5))
    axes.axis("off")


if __name__ == "__main__":
    Path("docs/curve.svg").write_text(plots.svg(draw, size=(6.4, 3.3)))
