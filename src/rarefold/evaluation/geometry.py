"""Where synthetic rows lie among the real ones."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, at_most, evenly, generator
from rarefold.mixture.subspace import principal_axes
from rarefold.model.rare_classifier import RareClassifier
from rarefold.sampling.neighbourhood import NEIGHBOURS, NOISE, difficulty, nearest

REFERENCE_ROWS, JUDGED_ROWS, DRAWN_POINTS, DRAWN_CURVES = 20_000, 1_000, 400, 12
# A near-copy is this much closer to a real row than real rows are to each other.
NEAR = 0.1


def synthetic_rows(
    model: RareClassifier, rows: pd.DataFrame, codes: Array, synthetic: Array
) -> dict[str, Any]:
    """A projection, curves for spectra, and the shares of near-copies and of strays."""
    rng, counts = generator(0), np.bincount(codes[~synthetic])
    is_rare = codes != (0 if len(counts) == 2 else counts.argmax())
    masks = {"common": ~synthetic & ~is_rare, "rare": ~synthetic & is_rare, "synthetic": synthetic}
    limits = {"common": REFERENCE_ROWS, "rare": REFERENCE_ROWS, "synthetic": JUDGED_ROWS}
    chosen = {
        kind: at_most(np.flatnonzero(mask), limits[kind], rng)
        for kind, mask in masks.items()
        if mask.any()
    }
    encoded = {kind: model.feature_matrix(rows.iloc[at]) for kind, at in chosen.items()}
    drawn = {kind: matrix[evenly(len(matrix), DRAWN_POINTS)] for kind, matrix in encoded.items()}
    found: dict[str, Any] = {
        "count": int(synthetic.sum()),
        "points": _projected(drawn),
        "curves": None,
    }
    if model.schema_.is_spectrum:
        channels = rows[model.schema_.channels]
        found["curves"] = {
            kind: channels.iloc[at[evenly(len(at), DRAWN_CURVES)]].to_numpy()
            for kind, at in chosen.items()
        }
    if "synthetic" in chosen:
        real = np.vstack([encoded["common"], encoded["rare"]])
        labels = codes[np.concatenate([chosen["common"], chosen["rare"]])]
        rare = len(encoded["common"]) + evenly(len(encoded["rare"]), JUDGED_ROWS)
        distances, neighbours = nearest(real, encoded["synthetic"], NEIGHBOURS)
        spacing = nearest(encoded["rare"], real[rare], 2)[0][:, -1]
        found["near_copies"] = float((distances[:, 0] <= NEAR * np.median(spacing) + 1e-5).mean())
        found["strays"] = float(
            (labels[neighbours] != codes[chosen["synthetic"], None]).all(axis=1).mean()
        )
        found["real_strays"] = float((difficulty(real, labels, rare) == NOISE).mean())
    return found


def _projected(groups: dict[str, Array]) -> dict[str, Array]:
    """The real rows' two leading components, with rare and common rows weighing the same."""
    real = np.vstack(
        [
            np.resize(groups[kind], (DRAWN_POINTS, groups[kind].shape[1]))
            for kind in ("common", "rare")
        ]
    )
    centre = real.mean(axis=0)
    axes = np.vstack([principal_axes(real - centre)[1], np.zeros((2, len(centre)))])[:2]
    return {kind: (matrix - centre) @ axes.T for kind, matrix in groups.items()}
