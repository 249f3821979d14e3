"""Saying in words what a row's history holds, for the reasons behind its prediction."""

import numpy as np

from rarefold.history.features import (
    FACTS,
    OVERALL,
    activity_topic,
    events_topic,
    number_topic,
)
from rarefold.history.series import timeline_of
from rarefold.schema.conform import TRUTH
from rarefold.schema.parsing import parse
from rarefold.schema.schema import Schema
from rarefold.schema.timeline import duration_text, restored


def describe_history(topic: str, row: dict[str, float], schema: Schema) -> str:
    """Return a phrase for one topic of a row's history columns."""
    timeline = timeline_of(schema)
    if topic == OVERALL:
        lift = np.exp(max(row[f"{topic}: just now"], row[f"{topic}: lately"], key=abs))
        if timeline.value_scale:
            return f"{schema.target} has lately been {'high' if lift > 1 else 'low'} overall"
        return f"events have been coming at {lift:.2g} times their usual rate"
    if topic == activity_topic(timeline.entity):
        return _describe_activity(topic, row, schema)
    for name in (timeline.entity, *timeline.keys):
        if topic == events_topic(name):
            labels, events = (round(row[f"{topic}: {fact}"]) for fact in FACTS)
            if not labels:
                return f"this {name} has no earlier row whose label is known"
            if timeline.value_scale:
                typical = restored(row[f"{topic}: {FACTS[1]}"] / labels, *timeline.value_scale)
                return (
                    f"this {name}'s last {labels:,} values of {schema.target} "
                    f"were about {typical:.4g}"
                )
            return (
                f"{events:,} of this {name}'s last {labels:,} labelled rows were {_event(schema)}"
            )
        if topic == activity_topic(name):
            return f"this {name} has had about {np.expm1(row[f'{topic}: lately']):,.0f} rows lately"
    name = next(name for name in timeline.numbers if topic == number_topic(name))
    phrase = f"this {timeline.entity}'s {name} has averaged {row[f'{topic}: mean']:.4g} lately"
    z_score = row.get(f"{topic}: z-score", 0)
    if abs(z_score) < 1:
        return phrase
    side = "above" if z_score > 0 else "below"
    return f"{phrase}, and is now {abs(z_score):.1f} standard deviations {side} its earlier mean"


def _describe_activity(topic: str, row: dict[str, float], schema: Schema) -> str:
    timeline = timeline_of(schema)
    n_rows = round(np.expm1(row[f"{topic}: ever"]))
    if not n_rows:
        return f"this is the first row of this {timeline.entity}"
    age, gap = (
        duration_text(length * timeline.gap, schema.time_kind == parse.DATE)
        for length in (np.expm1(row[f"{topic}: age"]), np.exp(row[f"{topic}: gap"]))
    )
    return f"this {timeline.entity} has had {n_rows:,} in {age}, the last of them {gap} before"


def _event(schema: Schema) -> str:
    """Return what to call the rare rows. For a label such as 1 or yes, it is the column's name."""
    if len(schema.classes) > 2:
        return "of a rare class"
    label = schema.classes[1]
    if schema.cut:
        return f"{schema.target} {label}"
    is_yes = TRUTH.get(label.lower().removesuffix(".0")) == "true"
    name = schema.target if is_yes else label
    return "events" if name.lower() in ("event", "class", "label", "target", "y") else name
