"""Two ways in which a column of free text breaks without being empty: it is cut, or filled in."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from rarefold._core.numerics import Array

# A fault takes half of a batch's texts, and at least this many.
MIN_TEXTS = 30
# It is ruled out where this much of the training rows was like that, as a template's texts are.
USUAL_FRACTION = 0.2
# Only a batch's first so many distinct texts are counted, which bounds the memory.
MOST_DISTINCT = 1_000


def text_norms(values: pd.Series) -> dict[str, float]:
    """Return the norms of a training column's conformed texts.

    They are the median `length`, the fraction that are `repeats` of another, and the largest
    fraction, `pile`, that have one of two neighbouring lengths below the median.
    """
    texts = values[values != ""]
    if not len(texts):
        return {}
    lengths = texts.str.len().to_numpy(int)
    median = int(np.median(lengths))
    piles = np.convolve(np.bincount(lengths[lengths < median], minlength=1), [1, 1])
    return {
        "length": median,
        "repeats": float(texts.duplicated().mean()),
        "pile": float(piles.max() / len(texts)),
    }


class TextCounts:
    """A running summary of one text column of a batch."""

    def __init__(self) -> None:
        self.lengths: Counter[int] = Counter()
        self.texts: Counter[str] = Counter()

    def add(self, values: pd.Series) -> None:
        """Count a chunk of conformed texts."""
        for text in filter(None, values.tolist()):
            self.lengths[len(text)] += 1
            if text in self.texts or len(self.texts) < MOST_DISTINCT:
                self.texts[text] += 1

    def faults(
        self, name: str, norms: dict[str, Any], are_alarms: bool
    ) -> Iterator[tuple[str, str, Callable[[pd.Series], Array]]]:
        """Yield any fault's message, its cause, and a function that selects its rows.

        If most rows `are_alarms`, one text in all of them may be a campaign, and is no fault.
        """
        n_texts = self.lengths.total()
        needed = max(MIN_TEXTS, n_texts / 2)
        if "length" not in norms or n_texts < needed:
            return
        [(commonest, n_equal)] = self.texts.most_common(1)
        # A text that was cut after a space has lost that too.
        limit = max(self.lengths)
        n_cut = self.lengths[limit] + self.lengths[limit - 1]
        if n_equal >= needed:
            if norms["repeats"] < USUAL_FRACTION and not are_alarms:
                yield (
                    f"{name!r} has one and the same text in {n_equal:,} of {n_texts:,} rows, and "
                    "in training nearly all differed. Check the export or form that fills it.",
                    "one text in most rows",
                    lambda values: np.asarray(values.array == commonest),
                )
        elif n_cut >= needed and limit < norms["length"] and norms["pile"] < USUAL_FRACTION:
            yield (
                f"{name!r} ends at {limit:,} characters in {n_cut:,} of {n_texts:,} rows, and a "
                f"usual text in training had {norms['length']:,}. Check the width of its field.",
                "cut short",
                lambda values: values.str.len().to_numpy() >= limit - 1,
            )
