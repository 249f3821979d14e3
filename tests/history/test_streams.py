"""Decayed sums, against a direct sum over every pair of an item and a question."""

import numpy as np
import pytest

from rarefold.history.streams import Stream, places_of

HALF_LIVES = np.array([0.5, 6.0, np.inf])


def items(seed, count=300):
    rng = np.random.default_rng(seed)
    levels = rng.integers(1, 6, count).astype(float)
    return levels, rng.integers(0, 60, count).astype(float), rng.normal(size=(3, count))


def direct_sums(levels, times, values, asked, is_earlier=np.less):
    counts = (levels[:, None] == asked.real) & is_earlier(times[:, None], asked.imag)
    age = np.abs(asked.imag - times[:, None])
    pairs = zip(values, HALF_LIVES, strict=True)
    return np.array([row @ (counts * 0.5 ** (age / half_life)) for row, half_life in pairs])


@pytest.mark.parametrize("seed", range(5))
def test_sums_are_those_of_the_strictly_earlier_items_of_the_level(seed):
    levels, times, values = items(seed)
    asked = places_of(np.arange(200) % 7, np.arange(200) // 3)
    past = Stream.of(places_of(levels, times), values, HALF_LIVES).before(asked)
    np.testing.assert_allclose(past.sums, direct_sums(levels, times, values, asked), atol=1e-10)
    assert not np.allclose(past.sums, direct_sums(levels, times, values, asked, np.less_equal))


def test_recent_sums_cover_the_last_times_and_all_their_ties():
    times = np.array([1.0, 2, 3, 3, 4])
    stream = Stream.of(places_of(np.ones(5), times), np.array([[1.0, 2, 4, 8, 16]]), HALF_LIVES[2:])
    past = stream.before(places_of(np.ones(4), np.array([1.0, 2, 4, 9])), (2,))
    assert past.recent[2].tolist() == [[0, 1, 14, 28]]
    np.testing.assert_array_equal(past.since_last, [np.nan, 1, 1, 5])
    np.testing.assert_array_equal(past.since_first, [np.nan, 1, 3, 8])


@pytest.mark.parametrize("seed", range(5))
def test_a_tail_gives_the_same_past_wherever_it_says_that_it_can(seed):
    levels, times, values = items(seed)
    whole = Stream.of(places_of(levels, times), values, HALF_LIVES)
    tail = whole.tail(5)
    assert len(tail.places) == 5 * 6
    asked = places_of(np.arange(490) % 7, np.arange(490) // 7)
    is_kept = ~tail.has_lost(asked, 5)
    assert is_kept[asked.imag >= 59].all()
    short, full = tail.before(asked, (3,)), whole.before(asked, (3,))
    np.testing.assert_allclose(short.sums[:, is_kept], full.sums[:, is_kept], atol=1e-10)
    np.testing.assert_allclose(short.recent[3][:, is_kept], full.recent[3][:, is_kept], atol=1e-10)
    np.testing.assert_array_equal(short.since_first, full.since_first)
    assert not np.allclose(short.sums, full.sums)
