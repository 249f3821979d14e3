"""One prediction for each sample, from the predictions for its replicates."""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold.model.answers import Answers, class_columns, spectrum_columns
from rarefold.model.replicates import log_probabilities, pooled
from rarefold.model.scorer import Scorer


class BySample:
    """Sums up the answers for each value of the column `name`, over the chunks of a file.

    A mark, such as "unusual", is true of a sample if it is of at least half of its replicates.
    """

    def __init__(self, scorer: Scorer, name: str) -> None:
        self.scorer = scorer
        self.name = name
        self.sums: list[pd.DataFrame] = []
        self.mark_shapes: dict[str, tuple[int, ...]] = {}

    def add(self, identifiers: pd.DataFrame, answers: Answers) -> None:
        """Add one chunk's answers. `identifiers` has each row's number and its sample's name."""
        samples = identifiers[self.name].astype("str").str.strip()
        is_blank = (samples.isna() | (samples == "")).to_numpy()
        if is_blank.any():
            raise RarefoldError(
                f"Row {identifiers['row'].to_numpy()[is_blank][0]} has no {self.name!r}. "
                "With --by, every row must name its sample."
            )
        self.mark_shapes = {name: marks.shape[1:] for name, marks in answers.marks.items()}
        parts = {"count": np.ones(len(samples), int), **answers.marks}
        parts["log"] = log_probabilities(answers.probabilities)
        table = pd.concat({key: pd.DataFrame(part) for key, part in parts.items()}, axis=1)
        self.sums.append(table.groupby(samples.to_numpy(), sort=False).sum())

    def answers(self, threshold: float | None) -> tuple[pd.DataFrame, Answers]:
        """Return the samples, in the order of their first rows, and the answer for each."""
        sums = pd.concat(self.sums).groupby(level=0, sort=False).sum()
        counts = sums["count", 0].to_numpy()
        means = sums.div(counts, axis=0)
        mean_logs = means["log"].to_numpy()
        answers = self.scorer.decide(mean_logs, pooled(mean_logs), threshold)
        for name, shape in self.mark_shapes.items():
            answers.marks[name] = means[name].to_numpy().reshape(-1, *shape) >= 0.5
        task = self.scorer.model.task
        answers.columns = class_columns(task, answers) | spectrum_columns(task.schema, answers)
        return pd.DataFrame({self.name: sums.index.astype("str"), "replicates": counts}), answers
