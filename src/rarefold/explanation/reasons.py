"""A row's leading reasons, in the terms of the user's own table."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats
from rarefold.explanation.explainer import Explainer
from rarefold.explanation.usual import references
from rarefold.schema.column import CHANNEL, DURATION, FREE_TEXT

LEADING = 3
# A smaller part changes the odds by under one in a hundred.
LEAST_PART = 0.01
WORDS_TRIED, WORDS_NAMED, LONGEST_VALUE = 24, 3, 60


@dataclass
class Reason:
    """`part` is in log-odds. For a band of channels, the values are means over the band."""

    column: str
    value: str
    usual: str
    part: float
    words: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        """
        >>> print(Reason("age", "81", "44", 1.234))
        age: 81 (usual: 44), +1.23
        """
        words = f"; words: {', '.join(self.words)}" if self.words else ""
        return f"{self.column}: {self.value} (usual: {self.usual}{words}), {self.part:+.2f}"


def leading_reasons(
    explainer: Explainer, given: pd.DataFrame, filled: pd.DataFrame, alarms: Array
) -> list[list[Reason]]:
    """For an alarm, what most raised the risk. For another row, what most moved it either way.

    `given` has the rows as the user wrote them.
    """
    parts, schema = explainer.by_group(filled), explainer.schema
    strength = np.where(alarms[:, None], parts, np.abs(parts))
    order = np.argsort(-strength, axis=1, kind="stable")[:, :LEADING]
    usual, found = references(schema, explainer.usual, filled), dict[tuple[int, int], Reason]()
    for group in np.unique(order).tolist():
        names = explainer.groups[group]
        at = np.flatnonzero((order == group).any(axis=1) & (strength[:, group] >= LEAST_PART))
        column, kind = names[0], schema.columns[names[0]].kind
        if kind == CHANNEL:
            column = f"channels {names[0]} to {names[-1]}" if names[1:] else f"channel {names[0]}"
            values, usuals = (as_floats(rows[names])[at].mean(axis=1) for rows in (filled, usual))
        else:
            values, usuals = given[column].iloc[at], [_usual(explainer, column)] * len(at)
        for row, value, ordinary in zip(at.tolist(), values, usuals, strict=True):
            found[row, group] = Reason(
                column, _written(value), _written(ordinary), float(parts[row, group])
            )
        if kind == FREE_TEXT and len(at):
            telling = _telling_words(explainer, filled.iloc[at], column, np.sign(parts[at, group]))
            for row, words in zip(at.tolist(), telling, strict=True):
                found[row, group].words = words
    return [
        [found[row, group] for group in groups if (row, group) in found]
        for row, groups in enumerate(order.tolist())
    ]


def _usual(explainer: Explainer, name: str) -> Any:
    value, schema = explainer.usual[name].iloc[0], explainer.schema
    column = schema.columns[name]
    if column.kind == DURATION:
        return pd.Timedelta(seconds=round(value * 86_400))
    return column.commonest if schema.reading.fold(column.commonest) == value else value


def _written(value: Any) -> str:
    if pd.isna(value) or value == "":
        return "empty"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.6g}"
    text = " ".join(str(value).split())
    text = text.removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else text
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"


def _telling_words(
    explainer: Explainer, rows: pd.DataFrame, name: str, signs: Array
) -> list[list[str]]:
    """The words whose removal takes away most of the text's part."""
    trials = [_without_each(text) for text in rows[name]]
    sizes = [len(texts) for texts in trials]
    table = rows.iloc[np.repeat(np.arange(len(rows)), sizes)]
    changed = pd.array([text for texts in trials for text in texts.values()], "str")
    odds = np.split(explainer.log_odds(table.assign(**{name: changed})), np.cumsum(sizes)[:-1])
    found = []
    for texts, scores, sign in zip(trials, odds, signs, strict=True):
        lost = sign * (scores[0] - scores)
        best = np.argsort(-lost, kind="stable")[:WORDS_NAMED]
        found.append([list(texts)[slot] for slot in best if lost[slot] >= LEAST_PART])
    return found


def _without_each(text: str) -> dict[str, str]:
    """The whole text, and then the text without each word, or each run of words if it is long."""
    words = text.split()
    bare = [re.sub(r"^\W+|\W+$", "", word) or word for word in words]
    trials = {"": text}
    if len(distinct := dict.fromkeys(bare)) <= WORDS_TRIED:
        for left in distinct:
            trials[left] = " ".join(
                word for word, key in zip(words, bare, strict=True) if key != left
            )
        return trials
    for run in np.array_split(np.arange(len(words)), WORDS_TRIED):
        start, end = run[0], run[-1] + 1
        trials[_written(" ".join(bare[start:end]))] = " ".join(words[:start] + words[end:])
    return trials
