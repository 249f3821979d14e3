"""The main reasons for a prediction, written with the user's own columns and values."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array, as_floats
from rarefold.explanation.explainer import Explainer, references
from rarefold.history.features import describe_history, topic_of
from rarefold.history.register import describe_register
from rarefold.schema.column import CHANNEL, DURATION, FREE_TEXT, HISTORY

# The number of reasons given for a row.
LEADING = 3
# A smaller contribution to the log-odds changes the odds by about 1% or less.
MIN_CONTRIBUTION = 0.01
# Each word or phrase that is tried costs one more row to score.
MAX_WORDS_TRIED = 24
# These two keep a reason short enough to read in a spreadsheet's cell.
MAX_WORDS_NAMED = 3
MAX_VALUE_LENGTH = 60


@dataclass
class Reason:
    """One column's contribution to a row's prediction, ready to be shown.

    `value` is the row's value and `usual` the typical one, both as text. For a band of channels
    they are means over the band. `part` is the contribution, in log-odds. For free text, `words`
    lists the words that mattered most. For a topic of a history, `value` is a phrase and `usual` is
    empty. `compared` is a phrase for any ratio or difference that the model makes of the column.
    """

    column: str
    value: str
    usual: str
    part: float
    words: list[str] = field(default_factory=list)
    compared: str = ""

    def __str__(self) -> str:
        """Return the reason as one line of text.

        >>> print(Reason("age", "81", "44", 1.234))
        age: 81 (usual: 44), +1.23
        """
        words = f"; words: {', '.join(self.words)}" if self.words else ""
        words += f"; {self.compared}" if self.compared else ""
        if not self.usual:
            return f"{self.column}: {self.value}, {self.part:+.2f}"
        return f"{self.column}: {self.value} (usual: {self.usual}{words}), {self.part:+.2f}"


def leading_reasons(
    explainer: Explainer,
    given: pd.DataFrame,
    filled: pd.DataFrame,
    alarms: Array,
    contributions: Array | None = None,
) -> list[list[Reason]]:
    """Return up to three reasons for each row's prediction, strongest first.

    Where `alarms` is true, they are the columns that most raised the risk. For other rows they are
    those that most moved it either way. `given` holds the rows as the user wrote them, with any
    history, and `filled` the same rows after imputation. Any `contributions` take the place of
    the rows' own.
    """
    contributions = explainer.by_group(filled) if contributions is None else contributions
    schema = explainer.schema
    strength = np.where(alarms[:, None], contributions, np.abs(contributions))
    order = np.argsort(-strength, axis=1, kind="stable")[:, :LEADING]
    typical_rows = references(schema, explainer.usual, filled)
    reasons: dict[tuple[int, int], Reason] = {}
    for group in np.unique(order).tolist():
        names = explainer.groups[group]
        positions = np.flatnonzero(
            (order == group).any(axis=1) & (strength[:, group] >= MIN_CONTRIBUTION)
        )
        column = names[0]
        kind = schema.columns[names[0]].kind
        if kind == HISTORY:
            topic = topic_of(column)
            facts = given[[name for name in given if topic_of(name) == topic]].iloc[positions]
            for row, values in zip(positions.tolist(), facts.to_dict("records"), strict=True):
                describe = describe_register if schema.is_register else describe_history
                phrase = describe(topic, values, schema)
                reasons[row, group] = Reason(topic, phrase, "", float(contributions[row, group]))
            continue
        if kind == CHANNEL:
            column = f"channels {names[0]} to {names[-1]}" if names[1:] else f"channel {names[0]}"
            values = as_floats(filled[names])[positions].mean(axis=1)
            typical_values = as_floats(typical_rows[names])[positions].mean(axis=1)
        else:
            values = given[column].iloc[positions]
            typical_values = [_typical_value(explainer, column)] * len(positions)
        for row, value, typical in zip(positions.tolist(), values, typical_values, strict=True):
            reasons[row, group] = Reason(
                column,
                _format_value(value),
                _format_value(typical),
                float(contributions[row, group]),
            )
        comparison = next((one for one in explainer.comparisons if column in one.columns), None)
        for row in positions.tolist() if comparison else ():
            assert comparison is not None
            reasons[row, group].compared = comparison.describe(filled.iloc[[row]])
        if kind == FREE_TEXT and len(positions):
            words_by_row = _influential_words(
                explainer, filled.iloc[positions], column, np.sign(contributions[positions, group])
            )
            for row, words in zip(positions.tolist(), words_by_row, strict=True):
                reasons[row, group].words = words
    return [
        [reasons[row, group] for group in groups if (row, group) in reasons]
        for row, groups in enumerate(order.tolist())
    ]


def _typical_value(explainer: Explainer, name: str) -> Any:
    """Return a column's value in the typical row, in the form that the user would recognise."""
    value = explainer.usual[name].iloc[0]
    schema = explainer.schema
    column = schema.columns[name]
    if column.kind == DURATION:
        return pd.Timedelta(seconds=round(value * 86_400))
    # A category is shown as the user spelt it, rather than in its normalised form.
    return column.commonest if schema.reading.fold(column.commonest) == value else value


def _format_value(value: Any) -> str:
    """Return a value as short text on one line, or "empty" if it is missing."""
    if pd.isna(value) or value == "":
        return "empty"
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 1e5 <= abs(float(value)) < 1e15 else f"{value:.6g}"
    text = " ".join(str(value).split())
    text = text.removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else text
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


def _influential_words(
    explainer: Explainer, rows: pd.DataFrame, name: str, signs: Array
) -> list[list[str]]:
    """Return, for each row, the words whose removal most reduces a text column's contribution.

    `signs` is +1 for a row whose text raised the risk, and -1 for one whose text lowered it.
    """
    variants = [_texts_without_each_word(text) for text in rows[name]]
    sizes = [len(texts) for texts in variants]
    table = rows.iloc[np.repeat(np.arange(len(rows)), sizes)]
    changed = pd.array([text for texts in variants for text in texts.values()], "str")
    log_odds = np.split(explainer.log_odds(table.assign(**{name: changed})), np.cumsum(sizes)[:-1])
    words_by_row = []
    for texts, scores, sign in zip(variants, log_odds, signs, strict=True):
        lost = sign * (scores[0] - scores)
        best = np.argsort(-lost, kind="stable")[:MAX_WORDS_NAMED]
        words_by_row.append(
            [list(texts)[index] for index in best if lost[index] >= MIN_CONTRIBUTION]
        )
    return words_by_row


def _texts_without_each_word(text: str) -> dict[str, str]:
    """Return the text without each of its words, keyed by that word. The key "" has the whole text.

    A text with too many distinct words is cut into phrases, and each of those is removed instead.
    """
    words = text.split()
    bare = [re.sub(r"^\W+|\W+$", "", word) or word for word in words]
    variants = {"": text}
    distinct = dict.fromkeys(bare)
    if len(distinct) <= MAX_WORDS_TRIED:
        for removed in distinct:
            variants[removed] = " ".join(
                word for word, key in zip(words, bare, strict=True) if key != removed
            )
        return variants
    for phrase in np.array_split(np.arange(len(words)), MAX_WORDS_TRIED):
        start = phrase[0]
        end = phrase[-1] + 1
        variants[_format_value(" ".join(bare[start:end]))] = " ".join(words[:start] + words[end:])
    return variants
