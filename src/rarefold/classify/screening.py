"""Choosing the columns of a very wide table that the blend's members get to see."""

import numpy as np

from rarefold._core.numerics import Array

# With more columns than this, and many more than rows, most can only add noise and time.
SCREENED_FROM, COLUMNS_FOR_EACH_ROW = 2_000, 2
FEWEST_KEPT = 1_000


def telling_columns(X: Array, codes: Array, always: list[int]) -> Array | None:
    """Those in which a class's mean lies furthest from the rest's, or None to keep all."""
    if X.shape[1] <= max(SCREENED_FROM, COLUMNS_FOR_EACH_ROW * len(X)):
        return None
    centred, members = X - X.mean(axis=0), np.eye(codes.max() + 1)[codes]
    shifts = np.abs(members.T @ centred) / np.sqrt(members.sum(axis=0))[:, None]
    lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    strength = shifts.max(axis=0) / np.maximum(lengths, 1e-12)
    strength[always] = np.inf
    return np.sort(np.argsort(-strength, kind="stable")[: max(FEWEST_KEPT, len(X))])
