"""A model's figures when each group's rows are replicates of one sample, and get one answer."""

from typing import Any

import numpy as np
import pandas as pd

from rarefold.evaluation.evidence import proportion
from rarefold.evaluation.intervals import ranking_intervals
from rarefold.evaluation.judged import HeldOutPredictions
from rarefold.model.fitted import FittedModel
from rarefold.model.replicates import log_probabilities, pooled


def figures_by_sample(model: FittedModel, judged: HeldOutPredictions) -> dict[str, Any] | None:
    """Return the figures of the answers that `predict --by` gives, or None without replicates.

    A group that holds several classes is no sample. "mixed" counts those, and if there are any the
    result has no figures, since parting a group by its labels would use them.
    """
    group = model.schema.group
    if not group or group not in judged.rows:
        return None
    # A row without a group is a sample of its own.
    numbers = pd.factorize(judged.rows[group])[0]
    numbers = np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers)
    distinct, sample_of_row = np.unique(numbers, return_inverse=True)
    if len(distinct) == len(numbers):
        return None
    rounds = np.repeat(np.arange(judged.rounds), len(numbers))
    keys = [rounds, np.tile(sample_of_row, judged.rounds)]
    n_classes = pd.Series(judged.codes).groupby(keys).nunique()
    result = {"group": group, "samples": len(distinct), "mixed": int((n_classes[0] > 1).sum())}
    if result["mixed"]:
        return result

    codes, units = (
        pd.Series(values).groupby(keys).first().to_numpy()
        for values in (judged.codes, judged.units)
    )
    logs = pd.DataFrame(log_probabilities(judged.probabilities))
    probabilities = pooled(logs.groupby(keys).mean().to_numpy())
    is_rare = np.isin(codes, judged.rare)
    alarms = np.isin(model.decide(probabilities), judged.rare)
    caught = proportion(alarms[is_rare], units[is_rare])
    false_alarms = proportion(alarms[~is_rare], units[~is_rare])
    if caught is None or false_alarms is None:
        return None
    auc = ranking_intervals(codes, probabilities, units)["roc_auc"]
    return result | {"roc_auc": auc, "caught": caught, "false_alarms": false_alarms}
