"""Where synthetic rows lie among the real ones."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, at_most, evenly, generator
from rarefold.mixture.subspace import principal_axes
from rarefold.model.fitted import FittedModel
from rarefold.sampling.base import NEIGHBOURS, NOISE, difficulty, nearest

# To save time, neighbours are sought among this many real rows of each kind, for this many rows.
REFERENCE_ROWS = 20_000
CHECKED_ROWS = 1_000
# More points or spectra of each kind would crowd the figures.
DRAWN_POINTS = 400
DRAWN_CURVES = 12
# A near-copy's distance to a real row is at most this fraction of that between real rare rows.
NEAR_COPY_RATIO = 0.1


def synthetic_rows(
    model: FittedModel, rows: pd.DataFrame, codes: Array, synthetic: Array
) -> dict[str, Any]:
    """Return what the report shows of the synthetic rows among the resampled `rows`.

    "points" is a 2-D projection, and "curves" has example spectra. "near_copies" is the fraction
    of synthetic rows that almost equal a real row. "strays" is the fraction with no neighbour of
    their own class, and "real_strays" is the same for real rare rows.
    """
    rng = generator(0)
    counts = np.bincount(codes[~synthetic])
    is_rare = codes != (0 if len(counts) == 2 else counts.argmax())
    masks = {"common": ~synthetic & ~is_rare, "rare": ~synthetic & is_rare, "synthetic": synthetic}
    limits = {"common": REFERENCE_ROWS, "rare": REFERENCE_ROWS, "synthetic": CHECKED_ROWS}
    chosen = {
        kind: at_most(np.flatnonzero(mask), limits[kind], rng)
        for kind, mask in masks.items()
        if mask.any()
    }
    encoded = {
        kind: model.steps.encoder.transform(rows.iloc[positions])
        for kind, positions in chosen.items()
    }
    drawn = {kind: matrix[evenly(len(matrix), DRAWN_POINTS)] for kind, matrix in encoded.items()}
    summary: dict[str, Any] = {
        "count": int(synthetic.sum()),
        "points": _projected(drawn),
        "curves": None,
    }
    if model.schema.is_spectrum:
        channels = rows[model.schema.channels]
        summary["curves"] = {
            kind: channels.iloc[positions[evenly(len(positions), DRAWN_CURVES)]].to_numpy()
            for kind, positions in chosen.items()
        }
    if "synthetic" in chosen:
        real = np.vstack([encoded["common"], encoded["rare"]])
        real_codes = codes[np.concatenate([chosen["common"], chosen["rare"]])]
        checked_rare = len(encoded["common"]) + evenly(len(encoded["rare"]), CHECKED_ROWS)
        distances, neighbours = nearest(real, encoded["synthetic"], NEIGHBOURS)
        # A real row's nearest row is itself, so the second nearest gives the spacing.
        spacing = nearest(encoded["rare"], real[checked_rare], 2)[0][:, -1]
        is_near_copy = distances[:, 0] <= NEAR_COPY_RATIO * np.median(spacing) + 1e-5
        is_stray = (real_codes[neighbours] != codes[chosen["synthetic"], None]).all(axis=1)
        summary["near_copies"] = float(is_near_copy.mean())
        summary["strays"] = float(is_stray.mean())
        summary["real_strays"] = float((difficulty(real, real_codes, checked_rare) == NOISE).mean())
    return summary


def _projected(groups: dict[str, Array]) -> dict[str, Array]:
    """Project each kind of row onto the first two principal components of the real rows.

    Rare and majority rows are repeated to the same number, so that they have equal weight.
    """
    real = np.vstack(
        [
            np.resize(groups[kind], (DRAWN_POINTS, groups[kind].shape[1]))
            for kind in ("common", "rare")
        ]
    )
    centre = real.mean(axis=0)
    axes = np.vstack([principal_axes(real - centre)[1], np.zeros((2, len(centre)))])[:2]
    return {kind: (matrix - centre) @ axes.T for kind, matrix in groups.items()}
