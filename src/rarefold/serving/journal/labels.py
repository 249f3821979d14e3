"""Joining a file of labels to the journal's rows, by id or by entity and time."""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, counted
from rarefold.history.outcomes import EVENT_TIME, outcomes
from rarefold.metrics.promises import Rates, promised
from rarefold.model.live import version_folder
from rarefold.project.layout import Project
from rarefold.reading.inputs import read_cells
from rarefold.schema.channels import MIN_CHANNELS
from rarefold.schema.infer import is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN
from rarefold.schema.timeline import TICKS_PER_UNIT, duration_in_ticks, ticks
from rarefold.serving.journal.cells import id_column, normal_ids
from rarefold.tasks.base import Task
from rarefold.tasks.registry import task_of

# A few ids name two rows because a row was corrected and sent again. Past this fraction, the column
# does not tell rows apart.
MAX_REPEATED_IDS = 0.1


@dataclass
class LabelFile:
    """A file that names rows, before its labels are parsed.

    `id` is its spelling of the id column, or None if it names rows by entity and time. It `is_list`
    if it has too few of the model's columns to be a table of rows.
    """

    cells: Cells
    parser: Parser
    schema: Schema
    id: str | None
    is_list: bool

    @classmethod
    def open(cls, path: Path, schema: Schema, reading: dict[str, Any]) -> "LabelFile | None":
        """Return the file, or None if it cannot be read or does not name its rows."""
        keys = [name for name in (id_column(schema), *schema.context) if name]
        parser = schema.parser(**reading, expected=[*keys, schema.target, *schema.given])
        try:
            cells = read_cells(path, parser.reading, schema.axis)
        except RarefoldError:
            return None  # the check of a batch says why
        find = schema.reading.find
        features = [name for name in schema.given if name not in keys]
        n_present = len(
            {*map(schema.reading.fold, features)} & {*map(schema.reading.fold, cells.names)}
        )
        # Spectra on another axis have none of the model's columns, but many of their own.
        is_list = 2 * n_present < len(features) and not (
            schema.channels and len(cells.names) >= MIN_CHANNELS
        )
        id = find(id_column(schema) or "", cells.names)
        if id is None and is_list:  # the rows may have been scored with `predict --id`
            others = [name for name in cells.names if not find(name, [*keys, *schema.given])]
            id = next(filter(is_named_as_id, others), None)
        has_place = (
            schema.entity and find(schema.entity, cells.names) and find(schema.time, cells.names)
        )
        if list(task_of(schema).label_types) != [schema.target] or not (id or has_place):
            return None
        return cls(cells, parser, schema, id, is_list)

    def labels(self) -> pd.DataFrame:
        """Return each labelled row's keys in the journal, its "label", and whether it is "rare"."""
        schema = self.schema
        task = task_of(schema)
        needed = schema.needed(context=True) | task.label_types
        names = [schema.target, *(() if self.id else (schema.entity, schema.time, schema.clock))]
        spellings = {name: schema.reading.find(name, self.cells.names) for name in names if name}
        found = {name: spelling for name, spelling in spellings.items() if spelling}
        kinds = {spelling: needed[name] for name, spelling in found.items()}
        table = pd.DataFrame(index=self.cells.rows)
        if kinds:
            table = self.parser.parse(self.cells, kinds).set_axis(list(found), axis=1)
        if schema.target not in table:
            table[schema.target] = _only_rare_label(schema)
        if self.id:
            ids = self.cells.table[self.id].cast(pa.string()).to_pylist()
            keys = pd.DataFrame({"id": pd.array(normal_ids(ids, schema), "str")}, table.index)
        else:
            context = schema.conform_context(table)
            entities, times = (context[str(name)] for name in (schema.entity, schema.time))
            keys = pd.DataFrame({"entity": entities.array, "time": ticks(times)}, table.index)
        table = table[table[schema.target].notna() & keys.notna().all(axis=1)]
        codes = task.encode(table)[schema.target]
        labels = table[schema.target].astype("str")
        return keys.loc[table.index].assign(label=labels, rare=np.isin(codes, schema.rare))


def _only_rare_label(schema: Schema) -> str:
    """Return the label that a list of confirmed cases without a label column means."""
    if len(schema.classes) > 2 or not schema.labels or schema.cut:
        raise RarefoldError(f"The file has no {schema.target!r}. Add that column to the ids.")
    return _label_of_class(schema, schema.rare[0])


def _label_of_class(schema: Schema, code: int) -> str:
    return next(label for label, name in schema.labels.items() if name == schema.classes[code])


@dataclass
class Joined:
    """The journal's table `before` and `after` a file's labels, and the rows that it `named`."""

    before: pd.DataFrame
    after: pd.DataFrame
    named: pd.Index
    only_confirmed: bool
    notes: list[str]

    @property
    def changed(self) -> pd.Index:
        """The numbers of the rows whose label, or whose being settled, is new."""
        old, new = self.before, self.after
        differs = (old["label"].fillna("") != new["label"].fillna("")) | (
            old["settled"] != new["settled"]
        )
        return new.index[differs]


def join(file: LabelFile, scored: pd.DataFrame, label_delay: str | None) -> Joined:
    """Give the journal's rows the file's labels, or raise if that cannot be done safely.

    If the file has only rare cases and there is a `label_delay`, it is a list of confirmed cases.
    Then every row that is old enough is settled, and is of the majority class unless confirmed.
    """
    schema = file.schema
    labels = file.labels()
    keys = ["id"] if file.id else ["entity", "time"]
    name = repr(file.id) if file.id else f"{schema.entity!r} and {schema.time!r}"
    labels = labels.drop_duplicates([*keys, "label"])
    is_disputed = labels.duplicated(keys, keep=False)
    if is_disputed.any() and file.is_list:
        raise RarefoldError(
            f"Row {labels.index[is_disputed][0]} has the same {name} as a row with another label. "
            "Keep one label for each row, and name rows by an id if they share a time."
        )
    labels = labels[~is_disputed]
    found = scored[keys].reset_index().merge(labels.reset_index(names="row"), on=keys)
    n_found = found["row"].nunique()
    if not n_found:
        raise RarefoldError(
            f"It lacks most of the model's columns, and no scored row has its {name}. "
            "Score the rows first, with their ids, or give whole labelled rows."
        )
    if found["row"][found["row"].duplicated()].nunique() > MAX_REPEATED_IDS * n_found:
        raise RarefoldError(
            f"Many scored rows share their {name}, so it is not clear which a label is for. Give "
            "each row its own id, or give whole labelled rows."
        )
    notes = []
    if len(labels) > n_found:
        notes.append(f"{counted(len(labels) - n_found, 'label')} matched no scored row.")
    named = pd.Index(found["number"])
    after = scored.copy()
    after.loc[named, "label"] = found["label"].to_numpy()
    after.loc[named, "rare"] = found["rare"].to_numpy(float)
    only_confirmed = bool(label_delay and labels["rare"].all() and not schema.cut)
    if not only_confirmed:
        after.loc[named, "settled"] = True
        return Joined(scored, after, named, False, notes)
    is_old = _is_old_enough(scored, schema, label_delay)
    is_assumed = is_old & after["label"].isna()
    majority = next(code for code in range(len(schema.classes)) if code not in schema.rare)
    after.loc[is_assumed, ["label", "rare"]] = [_label_of_class(schema, majority), 0.0]
    after.loc[is_old, "settled"] = True
    notes.append(
        f"{counted(int(is_assumed.sum()), 'other row')} passed data.label_delay with no case, and "
        f"count as {schema.classes[majority]!r}. {counted(int((~after['settled']).sum()), 'row')} "
        "will wait for a later list."
    )
    return Joined(scored, after, named, True, notes)


def _is_old_enough(scored: pd.DataFrame, schema: Schema, label_delay: str | None) -> pd.Series:
    """Return whether each row's delay has passed.

    The present is the latest row's own time, so that a replay of old rows works as they did live.
    Rows without a time are as old as their answer.
    """
    of_dates = schema.time_kind in (None, parse.DATE)
    delay = duration_in_ticks("data.label_delay", label_delay, of_dates)
    now = time.time() * TICKS_PER_UNIT["second"]
    times = scored["time"]
    latest: Any = times.max()
    if schema.timeline and not schema.timeline.shared_calendar:
        latest = times.groupby(scored["entity"]).transform("max")
    elif of_dates and latest > now:  # a mistyped year must not make every row old
        latest = now if (times <= now).mean() > 0.5 else latest
    answered_long_ago = scored["scored_at"] * TICKS_PER_UNIT["second"] + delay <= now
    return (times + delay <= latest).where(times.notna(), answered_long_ago & of_dates)


# The known outcome of each row in the journal, and the promise of the version that scored it.


def with_truth(scored: pd.DataFrame, task: Task, log: pd.DataFrame | None) -> pd.DataFrame:
    """Return `Journal.table` with the columns "truth" and "unit" that `evaluation.live` reads."""
    truth = scored["rare"].where(scored["settled"])
    scored = scored.assign(truth=truth, unit=np.arange(len(scored)))
    schema = task.schema
    timeline = schema.timeline
    dated = scored[scored["time"].notna()]
    if not timeline or dated.empty:
        return scored
    rows = pd.DataFrame({schema.entity: dated["entity"], schema.time: dated["time"]})
    labels = dated["truth"].fillna(UNKNOWN if log is None else 0).to_numpy(int)
    codes, rows[EVENT_TIME] = outcomes(rows, schema, labels, log)
    if log is not None and timeline.shared_calendar:
        # The log may not have been kept up, and every later alarm would then look false.
        is_past_log = dated["time"] + timeline.horizon > ticks(log[schema.time]).max()
        codes = np.where(is_past_log, UNKNOWN, codes)
    scored.loc[dated.index, "truth"] = np.where(codes == UNKNOWN, np.nan, codes)
    cases = task.cases(rows, np.arange(len(rows)))
    scored.loc[dated.index, "unit"] = len(scored) + cases
    return scored


def promise_of_version(project: Project, version: int) -> Rates:
    """Return what a version's report promised, or nothing if this machine lacks its metrics."""
    try:
        path = version_folder(project.models, version) / "metrics.json"
        return promised(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
