"""The table of tasks, and the one place that chooses among them."""

from rarefold._core.errors import RarefoldError
from rarefold.schema.data_keys import RoleKeys
from rarefold.schema.infer import infer_columns
from rarefold.schema.schema import Schema
from rarefold.schema.source import Source
from rarefold.tasks.background import BackgroundTask
from rarefold.tasks.base import Task
from rarefold.tasks.classes import ClassTask, CutTask
from rarefold.tasks.entities import EntityClassTask, EntityCutTask, EntityValueTask, EventLogTask
from rarefold.tasks.follow_up import FollowUpTask
from rarefold.tasks.value import ValueTask

# For each key of `data`, the task that it asks for. The first that is set decides.
TASKS: dict[str, type[Task]] = {
    "value": ValueTask,
    "background": BackgroundTask,
    "events": EventLogTask,
    "follow_up": FollowUpTask,
    "cut": CutTask,
    "target": ClassTask,
}
# What a task becomes with `data.entity`.
WITH_ENTITIES: dict[type[Task], type[Task]] = {
    ValueTask: EntityValueTask,
    EventLogTask: EventLogTask,
    CutTask: EntityCutTask,
    ClassTask: EntityClassTask,
}
_BY_KIND = {task.kind: task for task in TASKS.values()}


def task_class(roles: RoleKeys) -> type[Task]:
    """Return the kind of label that the keys of `data` ask for."""
    return next((task for key, task in TASKS.items() if getattr(roles, key)), ClassTask)


def infer_task(source: Source, merge_case: bool = False) -> Task:
    """Return the task of a training table, whose schema has its columns and its classes."""
    kind = task_class(source.roles)
    if kind.label_type and source.roles.target is None:
        raise RarefoldError("Set data.target to the column that holds the label.")
    return task_of(kind.define(infer_columns(source, merge_case), source))


def task_of(schema: Schema) -> Task:
    """Return the task that a schema was made for."""
    kind = _BY_KIND[schema.target_kind]
    return (WITH_ENTITIES[kind] if schema.timeline else kind)(schema)
