"""One prediction for each sample, from the predictions for its replicates."""

import numpy as np
import pandas as pd

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array, side_by_side
from rarefold.explanation.reasons import Reason, leading_reasons
from rarefold.model.answers import (
    Answers,
    class_columns,
    log_probabilities,
    pooled,
    spectrum_columns,
)
from rarefold.model.scorer import Rows, Scorer


class BySample:
    """Sums up the answers for each value of the column `name`, over the chunks of a file.

    A mark, such as "unusual", is true of a sample if it is of at least half of its replicates, and
    a score is their mean. One doubtful replicate makes its sample doubtful. With `explain` the rows
    are kept, since only the end shows which samples need reasons.
    """

    def __init__(self, scorer: Scorer, name: str, explain: bool = False) -> None:
        self.scorer = scorer
        self.name = name
        self.explain = explain
        self.sums: list[pd.DataFrame] = []
        self.last_marks: dict[str, Array] = {}
        self.causes: dict[str, str] = {}
        self.kept: list[tuple[pd.DataFrame, pd.DataFrame]] = []

    def add(self, identifiers: pd.DataFrame, rows: Rows, answers: Answers) -> None:
        """Add one chunk's answers. `identifiers` has each row's number and its sample's name."""
        samples = identifiers[self.name].astype("str").str.strip()
        is_blank = (samples.isna() | (samples == "")).to_numpy()
        if is_blank.any():
            raise RarefoldError(
                f"Row {identifiers['row'].to_numpy()[is_blank][0]} has no {self.name!r}. "
                "With --by, every row must name its sample."
            )
        self.last_marks = answers.marks
        is_doubtful = answers.doubtful != ""
        self.causes.update(zip(samples[is_doubtful], answers.doubtful[is_doubtful], strict=True))
        parts = {"count": np.ones(len(samples), int), **answers.marks}
        parts["log"] = log_probabilities(answers.probabilities)
        table = pd.concat({key: pd.DataFrame(part) for key, part in parts.items()}, axis=1)
        self.sums.append(table.groupby(samples.to_numpy(), sort=False).sum())
        if self.explain:
            names, prepared = samples.to_numpy(), self.scorer.model.prepare(rows.conformed)
            self.kept.append((rows.given.set_axis(names), prepared.set_axis(names)))

    def answers(self, threshold: float | None, top: int | None) -> tuple[pd.DataFrame, Answers]:
        """Return the samples and the answer for each: the `top` riskiest, or all in their order."""
        sums = pd.concat(self.sums).groupby(level=0, sort=False).sum()
        means = sums.div(sums["count", 0], axis=0)
        if top:
            risk = pooled(means["log"].to_numpy())[:, self.scorer.schema.rare].sum(axis=1)
            means = means.iloc[np.argsort(-risk, kind="stable")[:top]]
        names, mean_logs = means.index, means["log"].to_numpy()
        answers = self.scorer.decide(mean_logs, pooled(mean_logs), threshold)
        for name, like in self.last_marks.items():
            values = means[name].to_numpy().reshape(-1, *like.shape[1:])
            answers.marks[name] = values >= 0.5 if like.dtype == bool else values
        answers.doubtful = np.array([self.causes.get(name, "") for name in names], object)
        task = self.scorer.model.task
        answers.columns = class_columns(task, answers) | spectrum_columns(task.schema, answers)
        if self.explain:
            # All of the top samples will be reviewed, so each is explained as if it were an alarm.
            answers.reasons = self._reasons(names, answers.alarms | bool(top))
        counts = sums["count", 0][names].to_numpy()
        return pd.DataFrame({self.name: names.astype("str"), "replicates": counts}), answers

    def _reasons(self, names: pd.Index, alarms: Array) -> list[list[Reason]]:
        """Return the named samples' reasons. Like the log-odds, the contributions are averaged."""
        given, prepared = (pd.concat(parts).loc[names] for parts in zip(*self.kept, strict=True))
        explainer = self.scorer.model.explainer()
        by_row = pd.DataFrame(explainer.by_group(prepared.reset_index(drop=True)), prepared.index)
        given, prepared, by_row = map(_mean_rows, (given, prepared, by_row))
        return leading_reasons(explainer, given, prepared, alarms, by_row.to_numpy())


def _mean_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each name in the index: the means of its floats, and its first of others."""
    means = rows.select_dtypes("float").groupby(level=0, sort=False).mean()
    others = rows.select_dtypes(exclude="float")[~rows.index.duplicated()]
    return side_by_side([means, others], list(rows)).reset_index(drop=True)
