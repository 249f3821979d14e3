"""Shapley values as a weighted sum of a model's answers on a fixed set of mixed rows."""

from functools import cache
from itertools import product
from math import comb

import numpy as np

from rarefold._core.numerics import Array, generator

# About this many mixed rows are scored for each row that is explained.
BUDGET = 64
MOST_PLAYERS = BUDGET // 2


@cache
def design(players: int) -> tuple[Array, Array]:
    """Which players each mixed row takes from the real one, and its weight in each player's value.

    Up to six players the values are exact. More are averaged over a few orders and their
    reverses, which is exact where no three players interact. They always add up to the whole.

    >>> taken, weights = design(2)
    >>> (taken.prod(axis=1) @ weights).tolist()
    [0.5, 0.5]
    """
    if 2**players <= BUDGET:
        taken = np.array(list(product([False, True], repeat=players)), bool).reshape(2**players, -1)
        others = taken.sum(axis=1, keepdims=True) - taken
        chance = 1 / (players * np.vectorize(comb, otypes=[float])(players - 1, others))
        return taken, np.where(taken, chance, -chance)
    rng = generator(players)
    # The first order is the given one, in which a spectrum's bands leave a single seam.
    orders = [
        np.arange(players),
        *(rng.permutation(players) for _ in range(MOST_PLAYERS // players - 1)),
    ]
    places = np.array([*orders, *(players - 1 - order for order in orders)])
    steps = np.arange(players + 1)[None, :, None]
    taken = (places[:, None, :] < steps).reshape(-1, players)
    signs = (places[:, None, :] == steps - 1).astype(float) - (places[:, None, :] == steps)
    distinct, same = np.unique(taken, axis=0, return_inverse=True)
    weights = np.zeros(distinct.shape)
    np.add.at(weights, same, signs.reshape(-1, players) / len(places))
    return distinct, weights
