"""Joining a file of labels to the journal's rows, and the outcomes that its facts then give."""

import json
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from rarefold._core.errors import RarefoldError, listing
from rarefold._core.numerics import Array
from rarefold.history.outcomes import EVENT_TIME, coverage_of, outcomes
from rarefold.metrics.promises import Promises, promised
from rarefold.model.live import version_folder
from rarefold.project.layout import Project
from rarefold.reading.inputs import read_cells
from rarefold.reading.sources import NoRows
from rarefold.schema.channels import MIN_CHANNELS
from rarefold.schema.conform import TRUTH
from rarefold.schema.infer import is_named_as_id
from rarefold.schema.parsing import parse
from rarefold.schema.parsing.cells import Cells
from rarefold.schema.parsing.dates import look_like_dates
from rarefold.schema.parsing.doubts import doubting
from rarefold.schema.parsing.parse import Parser
from rarefold.schema.schema import Schema
from rarefold.schema.splits import UNKNOWN
from rarefold.schema.timeline import TICKS_PER_UNIT, later, ticks
from rarefold.serving.journal.cells import (
    counts_in_dates,
    id_column,
    label_delay,
    normal_ids,
    parsed_labels,
)
from rarefold.tasks.base import Task
from rarefold.tasks.registry import task_of

# A few rows may share an entity and a time. Past this fraction, the keys do not tell rows apart.
MAX_REPEATED_KEYS = 0.1
# A column with no more values than this may hold verdicts.
MAX_VERDICTS = 10
# A time is mistyped if the silence before it is this many times the longest of the usual ones. So
# many silences may be unusual, and the rows after one are few: this many, or this fraction of those
# that have come since.
STRAY_SILENCE = 5
MAX_STRAYS = 3
STRAY_FRACTION = 0.1


@dataclass
class LabelFile:
    """A file that names rows, before its labels are parsed.

    `id` is its spelling of the id column, or None if it names rows by entity and time. It `is_list`
    if it has too few of the model's columns to be a table of rows. `set_aside` gets the cause for
    each row that cannot be read.
    """

    cells: Cells
    parser: Parser
    schema: Schema
    id: str | None
    is_list: bool
    set_aside: dict[int, str] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path, schema: Schema, reading: dict[str, Any]) -> "LabelFile | None":
        """Return the file, or None if it cannot be read or does not name its rows."""
        keys = [name for name in (id_column(schema), *schema.context) if name]
        parser = schema.parser(**reading, expected=[*keys, schema.target, *schema.given])
        try:
            cells = read_cells(path, parser.reading, schema.axis)
        except NoRows as error:  # a week with no case
            empty = pa.table({name: pa.array([], pa.string()) for name in error.names})
            cells = Cells(str(path), empty, np.empty(0, int))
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
        task = task_of(schema)
        has_entity = schema.entity and find(schema.entity, cells.names)
        has_place = bool(has_entity and (task.needs_log or find(schema.time, cells.names)))
        has_place = has_place or (task.needs_log and is_list)  # a log has names of its own
        is_labelled_in_one_column = task.needs_log or list(task.label_types) == [schema.target]
        if not (is_labelled_in_one_column and (id or has_place)):
            return None
        return cls(cells, parser, schema, id, is_list)

    @property
    def keys(self) -> list[str]:
        """The journal's columns by which it names rows."""
        return ["id"] if self.id else ["entity", "time"]

    @property
    def key_names(self) -> str:
        """Those columns, as a message names them."""
        return repr(self.id) if self.id else f"{self.schema.entity!r} and {self.schema.time!r}"

    def ids(self) -> pd.Series:
        """Return each row's id as the journal has it, or None, by its number in the file."""
        written = self.cells.text(self.id).to_pylist() if self.id else [None] * len(self.cells.rows)
        return pd.Series(normal_ids(written), self.cells.rows, object)

    def labels(self) -> pd.DataFrame:
        """Return each labelled row's `keys`, its "label", and whether it is "rare"."""
        schema = self.schema
        task = task_of(schema)
        needed = schema.needed(context=True) | task.label_types
        names = [schema.target, *(() if self.id else (schema.entity, schema.time, schema.clock))]
        spellings = {name: schema.reading.find(name, self.cells.names) for name in names if name}
        found = {name: spelling for name, spelling in spellings.items() if spelling}
        kinds = {spelling: needed[name] for name, spelling in found.items()}
        table = pd.DataFrame(index=self.cells.rows)
        if schema.target not in found:
            self._refuse_verdicts()
        if not len(table):
            return pd.DataFrame(columns=[*self.keys, "label", "rare"])
        with doubting() as doubts:
            if kinds:
                table = self.parser.parse(self.cells, kinds).set_axis(list(found), axis=1)
            keys = self.ids().astype("str").to_frame("id") if self.id else places(table, schema)
        if schema.target not in table:
            table[schema.target] = label_of_rare_class(schema)
        is_labelled = table[schema.target].notna()
        self.set_aside = dict.fromkeys(
            table.index[is_labelled & keys.isna().any(axis=1)], f"it has no {self.key_names}"
        )
        self.set_aside |= bad_labels(table[schema.target], task)
        self.set_aside |= {row: doubt.cause for doubt in doubts for row in doubt.rows}
        table = table[is_labelled & ~table.index.isin(list(self.set_aside))]
        return keys.loc[table.index].join(label_facts(table[schema.target], task))

    def _refuse_verdicts(self) -> None:
        """Raise if a file without the label column may say which of its rows are no case."""
        schema = self.schema
        fold = schema.reading.fold
        own = [self.id, "version", schema.clock, *schema.given, *schema.context, *schema.left_out]
        rare = {label for label, name in schema.labels.items() if name != schema.classes[0]}
        denials = {fold(label) for label in schema.labels.keys() - rare}
        denials |= {word for word, meaning in TRUTH.items() if meaning == "false"}
        for name in self.cells.names:
            texts = self.cells.text(name).to_pandas().astype("str")
            values = texts.dropna().drop_duplicates()
            if schema.reading.find(name, filter(None, own)) or values.empty:
                continue
            is_few = 1 < texts.nunique(dropna=False) <= min(MAX_VERDICTS, len(texts) - 1)
            has_denial = len(values) <= MAX_VERDICTS and denials & set(map(fold, values))
            if has_denial or (is_few and not look_like_dates(values).all()):
                raise RarefoldError(
                    f"It has no {schema.target!r}, so each of its rows would be a confirmed case, "
                    f"but {name!r} has {listing(values, 3)}. If those are the verdicts, give them "
                    f"as {schema.target!r}, whose labels are {listing(schema.labels)}. If every "
                    "row is a case, remove that column."
                )


def places(table: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Return the "entity" and the "time" of a parsed table's rows, as the journal has them."""
    context = schema.conform_context(table)
    entities, times = (context[str(name)] for name in (schema.entity, schema.time))
    return pd.DataFrame({"entity": entities.array, "time": ticks(times)}, table.index)


def bad_labels(labels: pd.Series, task: Task) -> dict[int, str]:
    """Return the cause for each row of a parsed label column that the model cannot have."""
    bad = labels[labels.notna() & parsed_labels(labels, task).isna().to_numpy()]
    if task.label_type == parse.NUMBER:
        return {row: f"its label is {value:g}" for row, value in bad.items()}
    cause = (
        "it has the label {!r}, which the model has never seen. Its labels are {}. To add a class, "
        "put its rows in the table and use `rarefold run --accept`"
    )
    return {row: cause.format(text, listing(task.schema.labels, 20)) for row, text in bad.items()}


def label_facts(labels: pd.Series, task: Task) -> pd.DataFrame:
    """Return a parsed label column without gaps as the journal's "label" and "rare"."""
    codes = task.encode(labels.to_frame(task.schema.target))[task.schema.target]
    texts = labels.astype(float) if task.label_type == parse.NUMBER else labels
    return texts.astype("str").to_frame("label").assign(rare=np.isin(codes, task.schema.rare))


def label_of_rare_class(schema: Schema) -> str:
    """Return the label that a list of confirmed cases without a label column means."""
    if len(schema.classes) > 2 or not schema.labels or schema.cut:
        raise RarefoldError(f"The file has no {schema.target!r}. Add that column to the ids.")
    return _label_of_class(schema, schema.rare[0])


def label_of_majority(schema: Schema) -> str:
    """Return the label of the rows that a list of confirmed cases does not name."""
    majority = next(code for code in range(len(schema.classes)) if code not in schema.rare)
    return _label_of_class(schema, majority)


def _label_of_class(schema: Schema, code: int) -> str:
    return next(label for label, name in schema.labels.items() if name == schema.classes[code])


def undisputed(file: LabelFile, labels: pd.DataFrame) -> pd.DataFrame:
    """Return one label for each row that is named. A list with two for a row is refused."""
    labels = labels.drop_duplicates([*file.keys, "label"])
    is_disputed = labels.duplicated(file.keys, keep=False)
    if is_disputed.any() and file.is_list:
        raise RarefoldError(
            f"Row {labels.index[is_disputed][0]} has the same {file.key_names} as a row with "
            "another label. Keep one label for each row, and name rows by an id if they share a "
            "time."
        )
    return labels[~is_disputed]


def join(file: LabelFile, labels: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Return the labels by the numbers of the journal's `rows`, each with its "row" in the file."""
    labels = labels.reset_index(names="row")
    if labels.empty:
        return labels
    if file.id:
        folded = labels["id"].str.casefold()
        is_folded = folded.isin(rows["id"][rows["folded"]]) & ~labels["id"].isin(rows["id"])
        labels["id"] = labels["id"].mask(is_folded, folded)
    found = rows[file.keys].reset_index().merge(labels, on=file.keys).drop_duplicates("number")
    n_shared = found["row"][found["row"].duplicated()].nunique()
    if n_shared > MAX_REPEATED_KEYS * found["row"].nunique():
        raise RarefoldError(
            f"Many scored rows share their {file.key_names}, so it is not clear which a label is "
            "for. Give each row its own id, give whole labelled rows, or take out a wrong file "
            "with `rarefold journal withdraw FILE`."
        )
    return found.set_index("number")


# The journal's present, and the known outcome of each of its rows.


def is_stray(times: Array, arrivals: Array, schema: Schema) -> Array:
    """Return which times lie so far from the others that they must be mistyped.

    `arrivals` says when each became known. After a real silence, later arrivals follow it too.
    """
    strays = np.zeros(len(times), bool)
    if schema.timeline and not schema.timeline.shared_calendar:
        return strays
    if schema.time_kind == parse.DATE:
        is_future = times > time.time() * TICKS_PER_UNIT["second"] + 365 * TICKS_PER_UNIT["day"]
        strays |= is_future & (2 * is_future.sum() < len(times))
    distinct = np.unique(times[np.isfinite(times)])
    gaps = np.diff(distinct)
    usual = np.sort(gaps)[-MAX_STRAYS - 1 :][:1]
    for last in distinct[:-1][gaps > STRAY_SILENCE * usual]:
        is_after = times > last
        n_since = ((times <= last) & (arrivals >= arrivals[is_after].min())).sum()
        if is_after.sum() <= max(
            min(MAX_STRAYS, STRAY_FRACTION * len(times)), STRAY_FRACTION * n_since
        ):
            strays |= is_after
        elif (times <= last).sum() <= min(MAX_STRAYS, STRAY_FRACTION * len(times)):
            strays |= times <= last
    return strays


def usable_labels(versions: pd.DataFrame) -> pd.Series:
    """Return the labels of the journal's rows, without those that are too young or doubtful."""
    return versions["label"].where(versions["settled"] & ~versions["suspect"])


def strays_among(rows: pd.DataFrame, schema: Schema) -> Array:
    """Return `is_stray` for the journal's rows."""
    return is_stray(rows["time"].to_numpy(), rows["file"].to_numpy(), schema)


def is_old_enough(rows: pd.DataFrame, schema: Schema, delay: float) -> pd.Series:
    """Return whether the delay of each of the journal's rows has passed.

    The present is the latest row's own time, so that a replay of old rows works as they did live.
    Where rows have no time, each is as old as its answer.
    """
    times = rows["time"].mask(strays_among(rows, schema))
    if times.isna().all():
        now = time.time() * TICKS_PER_UNIT["second"]
        is_old = rows["scored_at"] * TICKS_PER_UNIT["second"] + delay <= now
        return is_old & counts_in_dates(schema)
    latest: Any = times.max()
    if schema.timeline and not schema.timeline.shared_calendar:
        latest = times.groupby(rows["entity"]).transform("max")
    return pd.Series(later(times.to_numpy(), delay), times.index) <= latest


def with_truth(
    scored: pd.DataFrame, task: Task, log: pd.DataFrame | None, delay: str | None = None
) -> pd.DataFrame:
    """Return `Journal.table` with the columns "truth", "value", "unit", "stray" and "overdue".

    The labels that are doubtful count too. A row is overdue if it has no label, or the log
    does not reach it, although `data.label_delay` and the horizon have passed.
    """
    schema = task.schema
    wait = label_delay(schema, delay) + (schema.timeline.horizon if schema.timeline else 0)
    is_due = is_old_enough(scored, schema, wait)
    labels = scored["label"].where(scored["settled"] & (task.label_type == parse.NUMBER))
    scored = scored.assign(
        truth=scored["rare"].where(scored["settled"]),
        value=pd.to_numeric(labels, errors="coerce").astype(float),
        unit=np.arange(len(scored)),
        stray=strays_among(scored, schema),
        overdue=is_due & ~scored["settled"] & (log is None),
    )
    timeline = schema.timeline
    dated = scored[scored["time"].notna() & ~scored["stray"]]
    if not timeline or dated.empty:
        return scored
    rows = pd.DataFrame({schema.entity: dated["entity"], schema.time: dated["time"]})
    known = dated["truth"].fillna(UNKNOWN if log is None else 0).to_numpy(int)
    followed = rows
    if log is not None and timeline.shared_calendar:
        # Every entity is followed to the log's last event, and none further: the log may not have
        # been kept up, and every later alarm would then look false.
        events = ticks(log[schema.time])
        end = events[~is_stray(events, np.zeros(len(events)), schema)].max(initial=-np.inf)
        if timeline.every and len(log):
            end = coverage_of(log, schema).end
        known = np.where(later(dated["time"].to_numpy(), timeline.horizon) > end, UNKNOWN, known)
        scored.loc[dated.index, "overdue"] = is_due[dated.index] & (known == UNKNOWN)
        if (known != UNKNOWN).any():
            ends = rows.drop_duplicates(schema.entity).assign(**{str(schema.time): end})
            followed = pd.concat([rows, ends])
    codes, event_times = outcomes(
        followed, schema, np.pad(known, (0, len(followed) - len(rows))), log
    )
    is_known = (codes[: len(rows)] != UNKNOWN) & ((known != UNKNOWN) | (log is None))
    rows[EVENT_TIME] = np.where(is_known, event_times[: len(rows)], np.nan)
    scored.loc[dated.index, "truth"] = np.where(is_known, codes[: len(rows)], np.nan)
    scored.loc[dated.index, "unit"] = len(scored) + task.cases(rows, np.arange(len(rows)))
    return scored


def promise_of_version(project: Project, version: int) -> Promises:
    """Return what a version's report promised, or nothing if this machine lacks its metrics."""
    try:
        path = version_folder(project.models, version) / "metrics.json"
        return promised(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
