"""The threshold rules that count events and runs of false alarms, and not rows."""

from rarefold._core.errors import RarefoldError
from rarefold._core.numerics import Array
from rarefold.history.alarms import Tracks, period_in_ticks
from rarefold.parameters.params import Threshold
from rarefold.schema.schema import Schema
from rarefold.schema.training_rows import TrainingRows

EVENT_RULES = ("events_caught", "false_alarms_per_entity")


def check_event_rule(rule: Threshold, schema: Schema) -> None:
    """Raise if the rule counts events, and this table has none to count."""
    if rule.rule in EVENT_RULES and (not schema.timeline or len(schema.classes) > 2):
        raise RarefoldError(f"The threshold rule {rule.rule} needs data.entity and two classes.")
    if rule.rule == "false_alarms_per_entity":
        period_in_ticks(rule.period, schema)


def as_fixed_threshold(
    rule: Threshold, probabilities: Array, rows: TrainingRows, schema: Schema
) -> Threshold:
    """Return the fixed threshold that meets one of `EVENT_RULES` on these held-out rows."""
    assert rows.event_times is not None
    tracks = Tracks.of(rows.X, schema, rows.event_times)
    if rule.rule == "events_caught":
        value = tracks.threshold_for_events(probabilities, rule.min_recall)
    else:
        runs_per_tick = rule.max_false_alarms / period_in_ticks(rule.period, schema)
        value = tracks.threshold_for_false_alarms(probabilities, runs_per_tick)
    return rule.model_copy(update={"rule": "fixed", "value": value})
