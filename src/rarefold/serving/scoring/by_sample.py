"""One prediction for each sample, from the predictions for its replicates."""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.replicates import log_probabilities, pooled
from rarefold.model.table_model import TableModel
from rarefold.serving.scoring.answers import Answers, answer_from

# These output columns are true of a sample if they are of at least half of its replicates.
FLAGS = ("unusual", "unknown")


class BySample:
    """Sums up the answers for each value of the column `name`, over the chunks of a file."""

    def __init__(self, model: TableModel, name: str) -> None:
        self.model = model
        self.name = name
        self.sums: list[pd.DataFrame] = []

    def add(self, identifiers: pd.DataFrame, answers: Answers) -> None:
        """Add one chunk's answers. `identifiers` has each row's number and its sample's name."""
        samples = identifiers[self.name].astype("str").str.strip()
        is_blank = (samples.isna() | (samples == "")).to_numpy()
        if is_blank.any():
            raise RarefoldError(
                f"Row {identifiers['row'].to_numpy()[is_blank][0]} has no {self.name!r}. "
                "With --by, every row must name its sample."
            )
        parts = {
            "count": pd.DataFrame({"replicates": np.ones(len(samples), int)}),
            "log": pd.DataFrame(log_probabilities(answers.probabilities)),
            "flag": pd.DataFrame(
                {key: answers.columns[key] for key in FLAGS if key in answers.columns}
            ),
            "source": pd.DataFrame(answers.sources),
        }
        table = pd.concat({key: part for key, part in parts.items() if part.shape[1]}, axis=1)
        self.sums.append(table.groupby(samples.to_numpy(), sort=False).sum())

    def answers(self, threshold: float | None) -> tuple[pd.DataFrame, Answers]:
        """Return the samples, in the order of their first rows, and the answer for each."""
        sums = pd.concat(self.sums).groupby(level=0, sort=False).sum()
        counts = sums["count", "replicates"].to_numpy()
        means = sums.div(counts, axis=0)
        flags = {
            key: means["flag", key].to_numpy() >= 0.5 for key in FLAGS if ("flag", key) in means
        }
        sources = means["source"].to_numpy() >= 0.5 if "source" in means else None
        probabilities = pooled(means["log"].to_numpy())
        samples = pd.DataFrame({self.name: sums.index.astype("str"), "replicates": counts})
        return samples, answer_from(self.model, probabilities, threshold, flags, sources)
