"""A column of free text that is broken, and not empty."""

import warnings

import numpy as np
import pytest

from helpers import LINEAR, claims
from rarefold import RareClassifier


@pytest.fixture(scope="module")
def marks():
    table, fraud = claims(300)
    model = RareClassifier(**LINEAR).fit(table[["note", "count"]], fraud)

    def of(change):
        rows = claims(80, seed=1)[0][["note", "count"]].dropna()
        with warnings.catch_warnings(action="ignore"):
            return model.doubtful(rows.assign(note=change(rows["note"])))

    return of


def test_texts_that_were_cut_are_marked_and_sound_ones_are_not(marks):
    assert set(marks(lambda notes: notes)) == {""}
    assert set(marks(lambda notes: notes.str[:15])) == {"note: cut short"}


def test_one_text_in_most_rows_marks_those_rows_unless_it_raises_alarms(marks):
    found = marks(lambda notes: notes.where(np.arange(len(notes)) < 10, "the car was hit"))
    assert set(found[:10]) == {""}
    assert set(found[10:]) == {"note: one text in most rows"}
    assert set(marks(lambda notes: "the car was hit near home by a van no witness")) == {""}
