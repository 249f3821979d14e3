"""Cells that may not be what they say.

In a training table they are questions, which stop the work. In rows to score they are doubts, which
mark those rows and let the others be answered.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.findings import Question, ask, mended
from rarefold._core.numerics import Array
from rarefold.schema.parsing.options import Reading

# A spelling is no slip of the hand if it has this many rows, and this fraction of its word's rows.
COMMON_ROWS = 5
COMMON_FRACTION = 0.02
# Among free text, some short phrases always recur in both cases. Each is rarer than this.
MIN_WORD_FRACTION = 0.01
# Sales regions, beside which NA is North America.
_REGIONS = {"EMEA", "APAC", "LATAM"}


class Doubt(NamedTuple):
    """The rows, by their labels in the table's index, whose cells in `column` are in doubt."""

    rows: Array
    column: str
    cause: str


_DOUBTS: ContextVar[list[Doubt] | None] = ContextVar("doubts", default=None)


@contextmanager
def doubting() -> Iterator[list[Doubt]]:
    """Let the block read on past bad cells, and list them. An unreadable cell becomes missing."""
    doubts: list[Doubt] = []
    token = _DOUBTS.set(doubts)
    try:
        yield doubts
    finally:
        _DOUBTS.reset(token)


def is_doubting() -> bool:
    """Return whether this thread is inside `doubting`."""
    return _DOUBTS.get() is not None


def doubt(found: Doubt, error: RarefoldError | None = None) -> None:
    """List a doubt. Outside `doubting`, raise its `error`, or say its cause if it has none."""
    if (doubts := _DOUBTS.get()) is not None:
        doubts.append(found)
    elif error:
        raise error
    else:
        mended(f"{found.cause}, first in row {found.rows[0]}.")


def ask_of_na(name: str, texts: Collection[str], reading: Reading) -> None:
    """Ask what NA means in a column whose other distinct `texts` are codes like it.

    Among countries it is Namibia, among regions North America, and among elements sodium.
    """
    is_declared = "na" in reading.gap_words([]) or "na" not in reading.gap_words(["na"], name)
    for word, form in (("NA", "[A-Z]{2}"), ("Na", "[A-Z][a-z]")):
        if word not in texts or is_declared:
            continue
        others = sorted(set(texts) - {word, "NO", "No"})
        alike = [text for text in others if re.fullmatch(form, text) or text in _REGIONS]
        if 2 * len(alike) >= len(others) > 1:
            text = f"Column {name!r} has {word!r} among codes such as {listing(alike[:3])}."
            answers = {
                "If it is a code too": {"data.not_missing": [f"{name}={word}"]},
                "If it means a missing value": {"data.missing": [word]},
            }
            ask(Question(text, answers))


def common_spellings(counts: Mapping[str, int]) -> list[list[str]]:
    """Return the sets of common spellings that differ only in letter case.

    >>> common_spellings({"AA": 50, "Aa": 40, "north": 1, "North": 60})
    [['AA', 'Aa']]
    """
    by_word = defaultdict(list)
    for spelling in counts:
        by_word[spelling.casefold()].append(spelling)
    n_rows = sum(counts.values())
    found = []
    for spellings in (spellings for spellings in by_word.values() if len(spellings) > 1):
        total = sum(counts[spelling] for spelling in spellings)
        fewest = max(COMMON_ROWS, COMMON_FRACTION * total)
        common = [spelling for spelling in spellings if counts[spelling] >= fewest]
        if len(common) > 1 and total >= MIN_WORD_FRACTION * n_rows:
            found.append(sorted(common))
    return found


def is_plain_word(text: str) -> bool:
    """Return whether a text is written as words are, and not as a code in which case may count.

    >>> [is_plain_word(text) for text in ("Fraud", "NO", "y", "Aaa", "mW", "Co")]
    [True, True, True, False, False, False]
    """
    is_word = len(set(filter(str.isalpha, text.lower()))) > 2
    is_answer = text.lower() in ("y", "n", "t", "f", "no", "ok", "on", "off")
    styles = (text.lower(), text.upper(), text.title(), text.capitalize())
    return (is_word or is_answer) and text in styles
