"""Feeding an incremental learner."""

import numpy as np


def in_batches(model, *arrays, count=4):
    for batch in np.array_split(np.arange(len(arrays[0])), count):
        model.partial_fit(*(array[batch] for array in arrays))
    return model
