"""Combining the predictions for one sample's replicates."""

import numpy as np
from scipy.special import softmax

from rarefold._core.numerics import Array

# A probability that has rounded to 0 must not outvote every other replicate.
SMALLEST_PROBABILITY = 1e-15


def log_probabilities(probabilities: Array) -> Array:
    """Return the logs that `pooled` takes the means of."""
    return np.log(np.maximum(probabilities, SMALLEST_PROBABILITY))


def pooled(mean_logs: Array) -> Array:
    """Return each sample's probabilities, from the means of its replicates' `log_probabilities`.

    This averages the log-odds. Adding them up would treat the replicates as independent, though
    they share whatever is odd about their sample. So copies of a row change nothing.
    """
    return softmax(mean_logs, axis=1)
