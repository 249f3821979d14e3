"""Shapley values as a weighted sum of a model's outputs on a fixed set of coalitions."""

from functools import cache
from itertools import product
from math import comb

import numpy as np

from rarefold._core.numerics import Array, generator

# About this many coalitions are scored for each row that is explained. More would be more exact,
# and slower in proportion.
BUDGET = 64
# One permutation and its reverse cost two coalitions for each player.
MAX_PLAYERS = BUDGET // 2


@cache
def design(players: int) -> tuple[Array, Array]:
    """Return the coalitions to score, and the weights that turn their scores into Shapley values.

    Both have the shape (n_coalitions, players). A coalition is true for the players that take their
    value from the explained row, and false for those that keep the baseline's.

    Up to six players the values are exact. More are averaged over a few permutations and their
    reverses, which is exact if no three players interact. The values always sum to the difference
    between the row's score and the baseline's.

    >>> taken, weights = design(2)
    >>> (taken.prod(axis=1) @ weights).tolist()
    [0.5, 0.5]
    """
    if 2**players <= BUDGET:
        subsets = list(product([False, True], repeat=players))
        coalitions = np.array(subsets, bool).reshape(2**players, -1)
        n_others = coalitions.sum(axis=1, keepdims=True) - coalitions
        probability = 1 / (players * np.vectorize(comb, otypes=[float])(players - 1, n_others))
        return coalitions, np.where(coalitions, probability, -probability)
    rng = generator(players)
    # The first permutation is the identity. Its coalitions are runs of adjacent bands, so a mixed
    # spectrum has only one artificial jump.
    permutations = [
        np.arange(players),
        *(rng.permutation(players) for _ in range(MAX_PLAYERS // players - 1)),
    ]
    ranks = np.array([*permutations, *(players - 1 - permutation for permutation in permutations)])
    sizes = np.arange(players + 1)[None, :, None]
    coalitions = (ranks[:, None, :] < sizes).reshape(-1, players)
    signs = (ranks[:, None, :] == sizes - 1).astype(float) - (ranks[:, None, :] == sizes)
    distinct, inverse = np.unique(coalitions, axis=0, return_inverse=True)
    weights = np.zeros(distinct.shape)
    np.add.at(weights, inverse, signs.reshape(-1, players) / len(ranks))
    return distinct, weights
