"""The table of tasks, and the one place that chooses among them."""

import re
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from rarefold._core.errors import RarefoldError
from rarefold._core.findings import Question, ask
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.infer import REPEATED, UNIQUE, identifier_reason, infer_columns
from rarefold.schema.names import is_named_as_time, is_personal, names_a_subject, without_replicate
from rarefold.schema.parsing import parse
from rarefold.schema.repeats import MIN_CASE_TIE, case_tie, label_tie, mostly_return
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.schema.splits import FOLLOWED
from rarefold.schema.timeline import duration_in_ticks
from rarefold.tasks.background import BackgroundTask
from rarefold.tasks.base import Task
from rarefold.tasks.classes import ClassTask, CutTask
from rarefold.tasks.entities import EntityClassTask, EntityCutTask, EntityValueTask, EventLogTask
from rarefold.tasks.follow_up import REVERSED, Course, FollowUpTask
from rarefold.tasks.register import RegisterTask
from rarefold.tasks.value import ValueTask

# For each key of `data`, the task that it asks for. The first that is set decides.
TASKS: dict[str, type[Task]] = {
    "value": ValueTask,
    "background": BackgroundTask,
    "every": RegisterTask,
    "events": EventLogTask,
    "follow_up": FollowUpTask,
    "cut": CutTask,
    "target": ClassTask,
}
# What a task becomes with `data.entity`.
WITH_ENTITIES: dict[type[Task], type[Task]] = {
    ValueTask: EntityValueTask,
    EventLogTask: EventLogTask,
    RegisterTask: RegisterTask,
    CutTask: EntityCutTask,
    ClassTask: EntityClassTask,
}
_BY_KIND = {task.kind: task for task in TASKS.values()}
# An identifier of single rows is a group all the same if this fraction of the rare rows share it.
MIN_SHARED = 0.1
# Named replicates are grouped if every class then has this many samples.
MIN_SAMPLES = 3
# From this `label_tie`, a label belongs to the patient or the customer more than to the row.
FIXED_LABEL = 0.5
MOST_ANSWERS = 5
# Follow-up that ends this often in the event, and later than it otherwise does, seems reversed.
MOSTLY_EVENTS = 2 / 3
_NO_EVENT_LABEL = re.compile(
    r"(right.?)?censor\w*|alive|living|surviv(ed|or)|no.?event|event.?free"
)
_NO_EVENT_NAME = re.compile(
    r"\b((right|un)?cens\w*|cnsr|alive|living|surviv(ed|or|es|al)|free|active|retained|no|not)\b"
)


def task_class(roles: RoleKeys) -> type[Task]:
    """Return the kind of label that the keys of `data` ask for."""
    return next((task for key, task in TASKS.items() if getattr(roles, key)), ClassTask)


def infer_task(
    source: Source, merge_case: bool = False, find_group: bool = True, repeats: str = "auto"
) -> Task:
    """Return the task of a training table, whose schema has its columns and its classes.

    With `find_group`, an identifier that repeats becomes the group, unless the user named one. So
    does one that is dropped, unless `repeats`, which is `split.repeats`, is "independent".
    """
    roles = source.roles
    kind = task_class(roles)
    if kind.label_type and roles.target is None:
        raise RarefoldError("Set data.target to the column that holds the label.")
    if roles.exposure and not roles.value:
        raise RarefoldError(
            "data.exposure needs a model of values. Set data.value (--value), or leave it out."
        )
    if roles.follow_up and not roles.positive:
        ask_for_event(roles.target, source.table[roles.target])
    task = task_of(kind.define(infer_columns(source, merge_case), source))
    if roles.follow_up and roles.target not in roles.keep:
        _question_event(task, source.table)
    if roles.entity or not task.has_rare_rows:
        return task
    if roles.time and not roles.follow_up:
        of_dates = task.schema.time_kind == parse.DATE
        delay = duration_in_ticks("data.label_delay", roles.label_delay, of_dates)
        task = task.changed(label_delay=delay)
    if find_group and not roles.group:
        dropped = [] if repeats == "independent" else roles.dropped_subjects
        task = task.changed(group=_found_group(task, source.table, dropped))
        if not (task.schema.group or roles.time or repeats == "independent"):
            name = _named_replicates(task, source.table)
            task = task.changed(group=name, names_replicates=name is not None)
    return task


def ask_for_event(name: Any, labels: Any) -> None:
    """Ask which label is the event, if the name of a follow-up's label says that 1 may be none."""
    if _NO_EVENT_NAME.search(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", str(name)).lower()):
        distinct = sorted(pd.Series(labels).dropna().astype("str").unique())[:MOST_ANSWERS]
        text = (
            f"By its name, {name!r} may mark the rows without the event. Which label is the event?"
        )
        ask(Question(text, {f"If it is {one!r}": {"data.positive": [one]} for one in distinct}))


def _question_event(task: Task, table: pd.DataFrame) -> None:
    """Stop if the event's label seems to be the censored rows', by its words or by its times."""
    schema = task.schema
    followed = task.encode(table)[FOLLOWED]
    is_event, times = np.signbit(followed), followed.abs()
    others, event = schema.classes
    is_later = times[is_event].median() > times[~is_event].median()
    is_reversed = is_later and is_event.mean() > MOSTLY_EVENTS
    is_reversed |= Course(*schema.usual_follow_up).lateness > REVERSED
    if not (_NO_EVENT_LABEL.fullmatch(event.lower()) or is_reversed):
        return
    labels = [label for label, name in schema.labels.items() if name == others][:MOST_ANSWERS]
    text = (
        f"{event!r} is taken as the event, but looks like the label of the censored rows. "
        f"{is_event.mean():.0%} of the rows have it, with a median {schema.follow_up!r} of "
        f"{times[is_event].median():g} against the others' {times[~is_event].median():g}. "
        "Which label is the event?"
    )
    answers = {f"If it is {one!r}": {"data.positive": [one]} for one in labels}
    ask(Question(text, answers | {f"If it is {event!r}": {"data.keep": [schema.target]}}))
    raise RarefoldError(text)  # any further question would follow from the wrong label


def _found_group(task: Task, table: pd.DataFrame, dropped: list[str]) -> str | None:
    """Return the identifier whose rows must stay on one side of every split, if one repeats.

    Of several, it is the one with the fewest values among those that the labels follow.
    """
    schema = task.schema
    named = [name for name in dropped if names_a_subject(name) or is_personal(name)]
    reasons = schema.left_out | {name: identifier_reason(table[name]) for name in named}
    names = [name for name, why in reasons.items() if why in (REPEATED, UNIQUE)]
    names += [schema.id] if schema.id and schema.id in table else []
    names = [name for name in names if table[name].dropna().duplicated().any()]
    if not (names or dropped):
        return None
    codes = task.label_codes(table[schema.target])
    is_rare = np.isin(codes, schema.with_rare_classes(np.bincount(codes[codes >= 0])).rare)
    ties = {}
    for name in names:
        values = table[name]
        is_shared = (values.duplicated(keep=False) & values.notna()).to_numpy()
        if reasons.get(name) != REPEATED and is_shared[is_rare].mean() < MIN_SHARED:
            continue
        tie = max(0.0, label_tie(values, is_rare))
        # In time, those who return in the test will return in use too, and their labels change.
        if not schema.time or tie >= FIXED_LABEL or not mostly_return(values, table[schema.time]):
            ties[name] = tie
    if not (ties or schema.time):  # a dropped column is no feature, so a wrong guess costs little
        rows = np.arange(len(table))
        for name in dropped:
            tie = 0 if is_named_as_time(name) else case_tie(table[name], is_rare, rows, True)
            if tie >= MIN_CASE_TIE:
                ties[name] = tie
    followed = [name for name, tie in ties.items() if tie >= max(ties.values()) / 2]
    return min(followed, key=lambda name: table[name].nunique(), default=None)


def _named_replicates(task: Task, table: pd.DataFrame) -> str | None:
    """Return a left-out column whose names, such as "S12_run2", show each sample's replicates."""
    schema = task.schema
    for name in filter(table.__contains__, [*schema.left_out, schema.id]):
        if not is_string_dtype(table[name].dropna()):
            continue
        names = table[name].astype("str")
        samples = names.map(without_replicate, na_action="ignore")
        # Names such as "Cs137_run12" number the rows of a class, and not those of a sample.
        is_shared = samples.duplicated(keep=False) & (samples != names)
        if is_shared[names.notna()].mean() >= MIN_SHARED:
            codes = task.label_codes(table[schema.target])
            if samples.groupby(codes).nunique().min() >= MIN_SAMPLES:
                return name
    return None


def task_of(schema: Schema) -> Task:
    """Return the task that a schema was made for."""
    kind = _BY_KIND[schema.target_kind]
    return (WITH_ENTITIES[kind] if schema.timeline else kind)(schema)
