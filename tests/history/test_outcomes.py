"""Outcomes within a horizon, and alarms counted by event."""

import numpy as np
import pandas as pd
import pytest

from rarefold.history.outcomes import Tracks, outcomes
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import Timeline, duration_in_ticks


def schema_with(**timeline):
    return Schema({}, "y", ["0", "1"], {}, time="t", timeline=Timeline("e", **timeline))


def series(**labels):
    rows = [(name, time, int(y)) for name, text in labels.items() for time, y in enumerate(text)]
    return pd.DataFrame(rows, columns=["e", "t", "y"])


def spelled(rows, codes):
    letters = pd.Series(np.array(["0", "1", "?"])[codes])
    return letters.groupby(rows["e"]).agg("".join).to_dict()


def test_rows_whose_horizon_has_not_been_seen_are_not_negatives():
    rows = series(a="0000100000", b="000000", c="0000000001")
    own = outcomes(rows, schema_with(horizon=2, shared_calendar=False), rows["y"].to_numpy())[0]
    assert spelled(rows, own) == {"a": "0011?000??", "b": "0000??", "c": "000000011?"}
    shared = outcomes(rows, schema_with(horizon=2, delay=1), rows["y"].to_numpy())[0]
    assert spelled(rows, shared) == {"a": "0011?00???", "b": "0000??", "c": "0000000???"}


def test_a_log_gives_the_outcomes_of_a_label_column_and_may_outlast_the_rows():
    rows = series(a="0000100000", b="000000")
    log = pd.DataFrame({"e": ["a", "b"], "t": [4, 6.5]})
    codes, event_times = outcomes(rows, schema_with(horizon=2), np.zeros(len(rows), int), log)
    assert spelled(rows, codes) == {"a": "0011?000??", "b": "000001"}
    assert event_times[codes == 1].tolist() == [4, 4, 6.5]


def test_a_run_of_rare_rows_is_one_event_and_a_run_of_alarms_one_false_alarm():
    rows = series(a="0011100011", b="1000000000")
    schema = schema_with()
    tracks = Tracks.of(rows, schema, outcomes(rows, schema, rows["y"].to_numpy())[1])
    scores = np.array([*map(int, "9902000900" + "5339039999")], float)
    assert tracks.event_peaks(scores).tolist() == [2, 0, 5]
    assert len(set(tracks.cases()[tracks.is_rare])) == 3
    assert tracks.false_alarm_runs(scores, np.array([9, 3, 0])).tolist() == [4, 4, 3]
    assert tracks.threshold_for_events(scores, 0.6) == 2
    assert tracks.exposure() == 20


@pytest.mark.parametrize("text", ["7D", "7d", "7 days", "1W", "168 h", "1 week"])
def test_a_duration_has_many_spellings(text):
    assert duration_in_ticks("key", text, of_dates=True) == pd.Timedelta(days=7).value / 1000


@pytest.mark.parametrize(
    ("text", "of_dates"), [("7", True), ("1m", True), ("-2D", True), ("7D", False), ("inf", False)]
)
def test_an_unclear_duration_is_refused(text, of_dates):
    with pytest.raises(ValueError, match="key cannot be"):
        duration_in_ticks("key", text, of_dates)
